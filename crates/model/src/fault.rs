//! What can be wrong with a channel.

use std::fmt;

/// What is wrong with a channel.
#[derive(Debug, Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Fault {
    /// It holds one value most of the time, and that value is a limit of its sample type.
    Saturated,
    /// It holds one value most of the time.
    Flat,
    /// Its noise is this multiple of the median channel's, under a quarter.
    Quiet(f64),
    /// Its noise is this multiple of the median channel's, over 4.
    Noisy(f64),
    /// For a while, its noise is this multiple of its own usual noise.
    Louder(f64),
    /// It repeats this earlier channel.
    Duplicate(usize),
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Saturated => f.write_str("saturated"),
            Self::Flat => f.write_str("flat"),
            Self::Quiet(ratio) => write!(f, "quiet, with {ratio:.2} times the median noise"),
            Self::Noisy(ratio) => write!(f, "noisy, with {ratio:.1} times the median noise"),
            Self::Louder(ratio) => write!(f, "noisy, with {ratio:.1} times its usual noise"),
            Self::Duplicate(channel) => write!(f, "a duplicate of channel {channel}"),
        }
    }
}
