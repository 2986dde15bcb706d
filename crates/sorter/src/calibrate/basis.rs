//! The temporal basis of a recording's spikes.

use spikecube_model::Preprocessing;
use spikecube_ops::linalg::dense;
use spikecube_synapse::{Neighbourhoods, Spikes, features::BasisFit};

use super::pieces::{CleanedPieces, Traces};
use crate::{
    Result,
    detect::{Finder, window},
};

/// The waveforms that each component takes to learn.
const WAVEFORMS_PER_COMPONENT: usize = 8;
/// The width of a typical trough, and how much wider the other components of a generic basis are.
const TROUGH_MS: f64 = 0.25;
const WIDER: f64 = 1.5;

/// The leading singular vectors of the peaks that `finder` finds; or a generic basis, if those are too few.
pub(super) fn learn(
    pieces: &CleanedPieces,
    preprocessing: &Preprocessing,
    components: usize,
    finder: &Finder,
    near: &Neighbourhoods,
    whitened: impl Traces,
) -> Result<Vec<f64>> {
    let device = pieces.device();
    let mut fit = BasisFit::new(window(preprocessing)?);
    // Nearer an end, a window holds the spike's mirror image, and rounding decides which of the two is its peak.
    let frames = pieces.frames();
    let whole = frames.start + preprocessing.before as u64..frames.end.saturating_sub(preprocessing.after as u64);
    pieces.run(
        |piece, cleaned| {
            let traces = whitened(&cleaned.traces)?;
            let mut peaks = finder.find(&traces, near, piece.own.clone())?;
            peaks.retain(|&(sample, _)| {
                !cleaned.is_spoilt(sample as usize) && whole.contains(&piece.frame(sample as usize))
            });
            Ok((peaks, traces))
        },
        |(peaks, traces)| Ok(fit.add(&traces, &Spikes::from_pairs(device, peaks)?)?),
    )?;
    if fit.waveforms() < WAVEFORMS_PER_COMPONENT * components {
        return Ok(wavelets(preprocessing, components, TROUGH_MS));
    }
    Ok(fit.finish::<f32>(device, components)?.components().to_vec())
}

/// A wavelet as wide as a trough of `trough_ms`, and its multiples by powers of time, made orthonormal.
pub(super) fn wavelets(preprocessing: &Preprocessing, components: usize, trough_ms: f64) -> Vec<f64> {
    let len = preprocessing.samples();
    let width = trough_ms * 1e-3 * preprocessing.sample_rate;
    let value = |at: usize| {
        let time = ((at % len) as f64 - preprocessing.before as f64) / width;
        let bell = |time: f64| (-0.5 * time * time).exp();
        match at / len {
            0 => (1.0 - time * time) * bell(time),
            power => (time / WIDER).powi(power as i32 - 1) * bell(time / WIDER),
        }
    };
    let orthonormal = dense::orthonormal(len, &(0..components * len).map(value).collect::<Vec<_>>());
    let sign = orthonormal[preprocessing.before].signum();
    orthonormal.iter().map(|value| value * sign).collect()
}
