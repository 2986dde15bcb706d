//! Common layouts of channels. Any other [`Probe`] can be simulated too.

use spikecube_model::{Error, MAX_CHANNELS, Probe, Result};

/// Four channels on the corners of a square of 20 µm.
pub fn tetrode() -> Probe {
    Probe::new(vec![[0.0, 0.0], [20.0, 0.0], [0.0, 20.0], [20.0, 20.0]]).expect("the positions are finite")
}

/// One column of channels. Fails on no channels, more than [`MAX_CHANNELS`], or a pitch that is not finite.
pub fn linear(channels: usize, pitch_um: f64) -> Result<Probe> {
    laid_out(channels, |channel| [0.0, channel as f64 * pitch_um])
}

/// The lowest channels of a Neuropixels 1.0 probe: staggered rows of two, 20 µm apart.
///
/// Fails on no channels or more than [`MAX_CHANNELS`].
pub fn neuropixels(channels: usize) -> Result<Probe> {
    laid_out(channels, |channel| [[16.0, 48.0, 0.0, 32.0][channel % 4], (channel / 2) as f64 * 20.0])
}

/// The sampling shifts of a Neuropixels 1.0 probe, whose converters each serve 12 channels in 13 cycles.
///
/// Fails as [`neuropixels`] does.
pub fn neuropixels_sample_shifts(channels: usize) -> Result<Vec<f64>> {
    Ok((0..neuropixels(channels)?.channels()).map(|channel| (channel / 2 % 12) as f64 / 13.0).collect())
}

fn laid_out(channels: usize, position: impl Fn(usize) -> [f64; 2]) -> Result<Probe> {
    if channels > MAX_CHANNELS {
        return Err(Error::invalid(format!("the channel count is {channels}: it must be from 1 to {MAX_CHANNELS}")));
    }
    Probe::new((0..channels).map(position).collect())
}
