//! The sign of a peak.

use serde::{Deserialize, Serialize};

/// Which extremes are peaks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Polarity {
    /// Minima.
    Negative,
    /// Maxima.
    Positive,
    /// Maxima and minima.
    Both,
}
