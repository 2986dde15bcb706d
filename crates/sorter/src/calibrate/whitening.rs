//! The whitening, and the temporal basis of the spikes that it shows.

use spikecube_core::Buffer;
use spikecube_model::Preprocessing;
use spikecube_ops::{
    filter::Fir,
    linalg::dense,
    spatial::{ChannelMatrix, local_whitening},
    stats::noise_level,
};
use spikecube_synapse::{Neighbourhoods, Spikes, features::BasisFit};

use super::{
    pieces::{Pieces, typical},
    quiet,
};
use crate::{
    Polarity, Result,
    detect::{Finder, neighbourhoods, window},
    preprocess::{Cleaned, Cleaner, Meter},
    stream::Chunk,
};

/// No direction is amplified past this share of the mean variance: the reference leaves one with almost none.
const WHITENING_FLOOR: f64 = 0.05;
/// The peaks that the basis is learnt from, and how many of them each component takes.
const BASIS_THRESHOLD: f64 = 5.0;
const WAVEFORMS_PER_COMPONENT: usize = 8;
/// A whitened channel with less noise than this is silent, and is not scaled up.
const SILENT: f64 = 1e-3;
/// The width of a typical trough, and how much wider the other components of a generic basis are.
const TROUGH_MS: f64 = 0.25;
const WIDER: f64 = 1.5;

/// Fills in the basis, and each channel's noise and whitening.
pub(super) fn learn(
    pieces: &Pieces,
    preprocessing: &mut Preprocessing,
    components: usize,
    polarity: Polarity,
) -> Result<()> {
    let device = pieces.stream.device();
    let channels = preprocessing.channels.len();
    let near = neighbourhoods(device, preprocessing)?;
    let cleaner = Cleaner::new(device, preprocessing)?;
    let cleaned = |piece: &Chunk| Ok(cleaner.clean(piece)?.traces);
    let spread = pieces.spread(channels, cleaned)?;

    let covariance = quiet::covariance(pieces, preprocessing, &near, &spread, cleaned)?;
    let neighbours: Vec<Vec<usize>> =
        (0..channels).map(|channel| near.of(channel).iter().map(|&other| other as usize).collect()).collect();
    let rough = ChannelMatrix::new(device, channels, local_whitening(&covariance, &neighbours, WHITENING_FLOOR)?)?;
    let whitened = |piece: &Chunk| {
        let mut cleaned = cleaner.clean(piece)?;
        cleaned.traces = rough.apply(&cleaned.traces)?;
        Ok(cleaned)
    };
    let meter = Meter::new(preprocessing.sample_rate);
    let plain = Noise::of(pieces, meter, |piece| Ok(whitened(piece)?.traces))?;
    let heights = plain.levels.iter().map(|noise| noise * BASIS_THRESHOLD);
    let finder = Finder::new(device, preprocessing, heights, polarity)?;
    preprocessing.basis = basis(pieces, preprocessing, components, &finder, &near, whitened)?;

    let first = Fir::correlation(device, &preprocessing.basis[..preprocessing.samples()], preprocessing.before)?;
    let along_first = Noise::of(pieces, meter.slower(), |piece| Ok(first.apply(&whitened(piece)?.traces)?))?;
    for (at, channel) in preprocessing.channels.iter_mut().enumerate() {
        let scale = if along_first.levels[at] > SILENT { 1.0 / along_first.levels[at] } else { 1.0 };
        channel.noise = spread.noise[at];
        channel.whitening = rough.rows()[at].iter().map(|&(source, weight)| (source, weight * scale)).collect();
        channel.whitened_noise = plain.levels[at] * scale;
        channel.whitened_floor = plain.floors[at] * scale * scale;
        channel.component_floor = along_first.floors[at] * scale * scale;
    }
    Ok(())
}

/// The usual noise level and noise floor of each channel.
struct Noise {
    levels: Vec<f64>,
    floors: Vec<f64>,
}

impl Noise {
    fn of(pieces: &Pieces, meter: Meter, traces: impl Fn(&Chunk) -> Result<Buffer<f32, 2>> + Sync) -> Result<Self> {
        let seen = pieces.map(|piece| {
            let traces = traces(piece)?;
            Ok((noise_level(&traces)?.to_vec()?, meter.floors(&traces)?.typical()))
        })?;
        let (levels, floors): (Vec<_>, Vec<_>) = seen.into_iter().unzip();
        Ok(Self { levels: typical(&levels), floors: typical(&floors) })
    }
}

/// The leading singular vectors of the peaks that `finder` finds.
fn basis(
    pieces: &Pieces,
    preprocessing: &Preprocessing,
    components: usize,
    finder: &Finder,
    near: &Neighbourhoods,
    whitened: impl Fn(&Chunk) -> Result<Cleaned> + Sync,
) -> Result<Vec<f64>> {
    let device = pieces.stream.device();
    let mut fit = BasisFit::new(window(preprocessing)?);
    let work = |piece: &Chunk| {
        let whitened = whitened(piece)?;
        let mut peaks = finder.find(&whitened.traces, near, piece.own.clone())?;
        peaks.retain(|&(sample, _)| !whitened.is_spoilt(sample as usize));
        Ok((peaks, whitened.traces))
    };
    pieces
        .stream
        .run(&pieces.indices, work, |(peaks, traces)| Ok(fit.add(&traces, &Spikes::from_pairs(device, peaks)?)?))?;
    if fit.waveforms() < WAVEFORMS_PER_COMPONENT * components {
        return Ok(generic_basis(preprocessing, components));
    }
    Ok(fit.finish::<f32>(device, components)?.components().to_vec())
}

/// For a recording with too few spikes to learn from: a wavelet as wide as a spike, and its multiples by powers of time.
fn generic_basis(preprocessing: &Preprocessing, components: usize) -> Vec<f64> {
    let len = preprocessing.samples();
    let width = TROUGH_MS * 1e-3 * preprocessing.sample_rate;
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
