//! Statistics by channel.
//!
//! Each is of the whole buffer that it is given, and stays on the device. Unless a call says otherwise, a NaN makes its
//! channel's result NaN, as in NumPy, and no other channel's.

mod correlation;
mod envelope;
mod histogram;
pub(crate) mod moments;
mod quantiles;
mod welch;

use std::ops::Range;

pub use correlation::cross_correlation;
pub use envelope::{lower_quartiles, mean_squares};
pub use histogram::histogram;
pub use moments::{mean, variance};
pub use quantiles::{mad, median, noise_level, quantiles};
use spikecube_core::{Buffer, Real, Result, ensure};
pub use welch::{Detrend, Scaling, Taper, Welch, WelchOptions};

pub(crate) fn check_range(range: &Range<usize>, samples: usize) -> Result<()> {
    ensure!(
        range.start <= range.end && range.end <= samples,
        "the range {range:?} is not within the traces' 0..{samples}"
    );
    Ok(())
}

fn check_samples<F: Real>(traces: &Buffer<F, 2>) -> Result<()> {
    ensure!(traces.shape()[1] > 0, "traces with no samples have no statistics: give at least one");
    Ok(())
}
