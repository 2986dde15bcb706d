//! The whitening, in space and in time.

use spikecube_core::Buffer;
use spikecube_model::Preprocessing;
use spikecube_ops::{
    filter::Fir,
    linalg::Covariance,
    spatial::{ChannelMatrix, local_whitening},
    stats::noise_level,
};
use spikecube_synapse::Neighbourhoods;

use super::{
    basis,
    pieces::{CleanedPieces, Pieces, Traces, typical},
    quiet::Quiet,
    spectrum::whitening_taps,
};
use crate::{
    Polarity, Result,
    detect::{Finder, neighbourhoods},
    preprocess::{Meter, band_design, whitening_in_time, whitening_reach},
};

/// No direction is amplified past this share of the mean variance: the reference leaves one with almost none.
const WHITENING_FLOOR: f64 = 0.05;
/// Channels are whitened against the noise that a Gaussian of this width lets through, which is where spikes have their
/// energy. Slow noise is shared more widely than fast, so one matrix cannot suit both.
const SPIKE_BAND_MS: f64 = 0.08;
/// The peaks that the basis is learnt from.
const BASIS_THRESHOLD: f64 = 5.0;
/// A whitened channel with less noise than this is silent, and is not scaled up.
const SILENT: f64 = 1e-3;

/// Each channel's noise level once cleaned, and the covariance of the `smoothed` traces, spikes and all.
fn measure(pieces: &CleanedPieces, channels: usize, smoothed: impl Traces) -> Result<(Vec<f64>, Vec<f64>)> {
    let mut sums = Covariance::new(pieces.device(), channels)?;
    let mut levels = Vec::new();
    pieces.run(
        |piece, cleaned| Ok((noise_level(&cleaned.traces)?.to_vec()?, smoothed(&cleaned.traces)?, piece.own.clone())),
        |(noise, traces, own)| {
            levels.push(noise);
            Ok(sums.add(&traces, own)?)
        },
    )?;
    Ok((typical(&levels), if sums.samples() > 1 { sums.matrix()? } else { vec![0.0; channels * channels] }))
}

fn in_space(pieces: &CleanedPieces, covariance: &[f64], near: &Neighbourhoods) -> Result<ChannelMatrix<f32>> {
    let of_channel = |channel: usize| near.of(channel).iter().map(|&other| other as usize).collect();
    let neighbours: Vec<Vec<usize>> = (0..near.channels()).map(of_channel).collect();
    Ok(ChannelMatrix::new(
        pieces.device(),
        near.channels(),
        local_whitening(covariance, &neighbours, WHITENING_FLOOR)?,
    )?)
}

/// Fills in the whitening in time, the basis, and each channel's noise and whitening.
pub(super) fn learn(
    pieces: &Pieces,
    preprocessing: &mut Preprocessing,
    components: usize,
    polarity: Polarity,
) -> Result<()> {
    let device = pieces.stream.device();
    let near = neighbourhoods(device, preprocessing)?;
    let pieces = CleanedPieces::new(pieces, preprocessing)?;
    let smoothing = Fir::gaussian(device, SPIKE_BAND_MS * preprocessing.sample_rate / 1e3)?;
    let smoothed = |traces: &Buffer<f32, 2>| Ok(smoothing.apply(traces)?);
    let (noise, whole) = measure(&pieces, near.channels(), smoothed)?;
    let quiet = Quiet::find(&pieces, preprocessing, &near, &noise, &in_space(&pieces, &whole, &near)?)?;
    let across = in_space(&pieces, &quiet.covariance(&pieces, whole, smoothed)?, &near)?;
    let reach = whitening_reach(preprocessing);
    let autocorrelation =
        quiet.autocorrelation(&pieces, 2 * reach, |traces: &Buffer<f32, 2>| Ok(across.apply(traces)?))?;
    let band = band_design(preprocessing)?;
    // The filter runs forwards and backwards.
    preprocessing.whitening_taps =
        whitening_taps(&autocorrelation, |frequency| band.gain(frequency, 1.0).powi(4), reach);

    let in_time = whitening_in_time(device, preprocessing)?;
    let whitened = |traces: &Buffer<f32, 2>| Ok(across.apply(&in_time.apply(traces)?)?);
    let meter = Meter::new(preprocessing.sample_rate);
    let plain = Noise::of(&quiet, &pieces, meter, whitened)?;
    let heights = plain.levels.iter().map(|noise| noise * BASIS_THRESHOLD);
    let finder = Finder::new(device, preprocessing, heights, polarity)?;
    preprocessing.basis = basis::learn(&pieces, preprocessing, components, &finder, &near, whitened)?;

    let first = Fir::correlation(device, &preprocessing.basis[..preprocessing.samples()], preprocessing.before)?;
    let along = |traces: &Buffer<f32, 2>| Ok(first.apply(&whitened(traces)?)?);
    let along_first = Noise::of(&quiet, &pieces, meter.slower(), along)?;
    for (at, channel) in preprocessing.channels.iter_mut().enumerate() {
        let scale = if along_first.levels[at] > SILENT { 1.0 / along_first.levels[at] } else { 1.0 };
        channel.noise = noise[at];
        channel.whitening = across.rows()[at].iter().map(|&(source, weight)| (source, weight * scale)).collect();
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
    fn of(quiet: &Quiet, pieces: &CleanedPieces, meter: Meter, traces: impl Traces) -> Result<Self> {
        let seen = pieces.map(|piece, cleaned| {
            let traces = traces(&cleaned.traces)?;
            Ok((quiet.noise_level(piece, &traces)?, meter.floors(&traces)?.typical()))
        })?;
        let (levels, floors): (Vec<_>, Vec<_>) = seen.into_iter().unzip();
        Ok(Self { levels: typical(&levels), floors: typical(&floors) })
    }
}
