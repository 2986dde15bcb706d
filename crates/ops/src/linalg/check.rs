//! Checking a covariance that a caller gives.

use spikecube_core::{Error, Result, ensure};

/// Checks that `covariance` is `[channels, channels]` and finite.
pub(crate) fn check_covariance(covariance: &[f64], channels: usize) -> Result<()> {
    let len = covariance.len();
    ensure!(
        channels.checked_mul(channels) == Some(len),
        "the covariance has {len} entries, but that of {channels} channels has {channels} by {channels}"
    );
    // A bad channel spoils its whole row and column, so the diagonal names it best.
    let diagonal = (0..channels).map(|channel| channel * (channels + 1));
    match diagonal.chain(0..len).find(|&at| !covariance[at].is_finite()) {
        None => Ok(()),
        Some(at) => Err(Error::Invalid(format!(
            "the covariance of channel {} is {}: leave out channels that hold NaN or infinite samples",
            at / channels,
            covariance[at]
        ))),
    }
}

pub(super) fn check_components(components: usize, channels: usize) -> Result<()> {
    ensure!((1..=channels).contains(&components), "{components} components: use from 1 to {channels}, the channels");
    Ok(())
}
