//! What a few seconds from all through the recording say about it: its channels, its noise and its typical waveforms.

mod diagnose;
mod hum;
mod lapses;
mod levels;

use std::ops::Range;

use spikecube_core::Buffer;
use spikecube_model::Probe;
use spikecube_ops::{
    filter::Fir,
    linalg::Covariance,
    spatial::{ChannelMatrix, Row, local_whitening},
    stats::noise_level,
};
use spikecube_synapse::{
    Neighbourhoods, Spikes,
    channels::Fault,
    features::{Basis, BasisFit},
};

use crate::{
    Result,
    chunks::{Chunks, Reader},
    clean::{Cleaner, Finder},
    run::{Driver, Run},
};

/// The length of each piece. They do not depend on the chunks of the sort, so neither does the calibration.
const PIECE_S: f64 = 0.25;
/// No direction is amplified past this share of the mean variance: the reference leaves one with almost none.
const WHITENING_FLOOR: f64 = 0.05;
/// The peaks that the basis is learnt from, and how many of them each component takes.
const BASIS_THRESHOLD: f64 = 5.0;
const WAVEFORMS_PER_COMPONENT: usize = 8;

/// A warning for a sort, and an error for a validation.
pub(crate) const ALL_FLAT: &str =
    "every channel is flat or saturated: check the file, its sample type and its header offset";

pub(crate) struct Calibration {
    /// The indices among the recording's neural channels of those that are sorted, and the faults of the others.
    pub good: Vec<usize>,
    pub faults: Vec<(usize, Fault)>,
    /// The probe of every neural channel, and of the good ones.
    pub whole_probe: Probe,
    pub probe: Probe,
    pub near: Neighbourhoods,
    pub cleaner: Cleaner,
    /// The size of one unit of the cleaned traces, in µV, or in stored units where the gain is not known.
    pub unit_uv: f64,
    /// The noise level of each cleaned channel.
    pub noise: Vec<f64>,
    /// Makes the noise independent between channels, with a variance of 1 along the first component.
    pub whitening: ChannelMatrix<f32>,
    /// The noise level of each whitened channel, sample by sample.
    pub whitened_noise: Vec<f64>,
    pub basis: Basis<f32>,
}

/// The middle value, or the upper of the middle two.
pub(crate) fn middle<T: Into<f64>>(values: impl IntoIterator<Item = T>) -> Option<f64> {
    let mut values: Vec<f64> = values.into_iter().map(T::into).collect();
    let at = values.len() / 2;
    (!values.is_empty()).then(|| *values.select_nth_unstable_by(at, f64::total_cmp).1)
}

/// Each channel's median over the pieces; 0 with no pieces.
fn typical(pieces: &[Vec<f32>], channels: usize) -> Vec<f64> {
    (0..channels).map(|channel| middle(pieces.iter().map(|piece| piece[channel])).unwrap_or(0.0)).collect()
}

/// One pass over some pieces.
struct Pass<'a> {
    run: &'a Run<'a>,
    driver: &'a Driver<'a>,
    reader: &'a Reader<'a>,
    pieces: Vec<u64>,
}

impl Pass<'_> {
    /// The typical noise level of each channel of what `traces` gives for a piece. `also` sees each piece in turn.
    fn noise(
        &self,
        channels: usize,
        traces: impl Fn(u64) -> Result<Buffer<f32, 2>> + Sync,
        mut also: impl FnMut(&Buffer<f32, 2>, Range<usize>) -> Result<()>,
    ) -> Result<Vec<f64>> {
        let mut levels = Vec::new();
        let work = |piece: u64| traces(piece).and_then(|traces| Ok((noise_level(&traces)?.to_vec()?, traces)));
        self.driver.stream(&self.pieces, work, |piece, (noise, traces)| {
            levels.push(noise);
            also(&traces, self.reader.chunks.own(piece))
        })?;
        Ok(typical(&levels, channels))
    }

    /// As [`Pass::noise`], with the channels' covariance.
    fn noise_and_covariance(
        &self,
        channels: usize,
        traces: impl Fn(u64) -> Result<Buffer<f32, 2>> + Sync,
    ) -> Result<(Vec<f64>, Vec<f64>)> {
        let mut covariance = Covariance::new(self.run.device, channels)?;
        let noise = self.noise(channels, traces, |traces, own| Ok(covariance.add(traces, own)?))?;
        Ok((noise, if covariance.samples() > 1 { covariance.matrix()? } else { vec![0.0; channels * channels] }))
    }
}

/// `keep` is how many chunks of the sort's own length may stay on the device.
pub(crate) fn calibrate(
    run: &Run,
    whole_probe: Probe,
    chunks: &Chunks,
    keep: usize,
    driver: &Driver,
) -> Result<Calibration> {
    let chunks = chunks.recut(run, PIECE_S);
    // Few channels see few spikes, and cost little.
    let pieces = chunks.spread((3_072 / whole_probe.channels() as u64).clamp(24, 120));
    let keep = (keep as f64 * run.settings.chunk_s / PIECE_S / 2.0) as usize;
    let reader = Reader::new(run, chunks, pieces.iter().copied().take(keep));
    let mut pass = Pass { run, driver, reader: &reader, pieces };
    let levels = levels::measure(&mut pass, &whole_probe)?;
    diagnose::look_at(run, reader.chunks.frames(pass.pieces.first().copied().unwrap_or(0)))?;

    let (probe, channels) = (whole_probe.select(&levels.good)?, levels.good.len());
    let near = Neighbourhoods::new(run.device, &probe, run.settings.radius_um, run.settings.max_channels)?;
    let cleaner = Cleaner::new(run, &levels.columns, &levels.good, &probe)?;
    let cleaned = |piece: u64| Ok(cleaner.clean(&*reader.read(piece)?)?.0);
    let (noise, covariance) = pass.noise_and_covariance(channels, cleaned)?;
    let heard = pass.pieces[pass.pieces.len() / 2];
    hum::listen(run, &cleaned(heard)?, reader.chunks.own(heard))?;
    let neighbours: Vec<Vec<usize>> =
        (0..channels).map(|channel| near.of(channel).iter().map(|&c| c as usize).collect()).collect();
    let rough = ChannelMatrix::new(run.device, channels, local_whitening(&covariance, &neighbours, WHITENING_FLOOR)?)?;
    let whitened = |piece: u64| Ok(rough.apply(&cleaned(piece)?)?);

    // Spikes add to the covariance, so the whitened noise is somewhat under 1.
    let rough_noise: Vec<f64> = pass.noise(channels, whitened, |_, _| Ok(()))?;
    let (finder, mut fit) = (Finder::new(run, &rough_noise, BASIS_THRESHOLD)?, BasisFit::new(run.window));
    let work = |piece: u64| {
        whitened(piece).and_then(|traces| Ok((finder.find(&traces, &near, reader.chunks.own(piece))?, traces)))
    };
    driver.stream(&pass.pieces, work, |_, (peaks, traces)| {
        Ok(fit.add(&traces, &Spikes::from_pairs(run.device, peaks)?)?)
    })?;
    let components = run.settings.components;
    let basis = match fit.waveforms() >= WAVEFORMS_PER_COMPONENT * components {
        true => fit.finish(run.device, components)?,
        false => Basis::new(run.device, run.window, &generic_components(run))?,
    };

    let first = Fir::correlation(run.device, &basis.components()[..run.window.samples()], run.window.before())?;
    let along = pass.noise(channels, |piece| Ok(first.apply(&whitened(piece)?)?), |_, _| Ok(()))?;
    let scales: Vec<f64> = along.iter().map(|&noise| if noise > 1e-3 { 1.0 / noise } else { 1.0 }).collect();
    let scaled = |(row, scale): (&Row, &f64)| row.iter().map(|&(channel, weight)| (channel, weight * scale)).collect();
    Ok(Calibration {
        whitening: ChannelMatrix::new(run.device, channels, rough.rows().iter().zip(&scales).map(scaled).collect())?,
        whitened_noise: rough_noise.iter().zip(&scales).map(|(noise, scale)| noise * scale).collect(),
        good: levels.good,
        faults: levels.faults,
        unit_uv: levels.unit_uv,
        whole_probe,
        probe,
        near,
        cleaner,
        noise,
        basis,
    })
}

/// For a recording with too few spikes to learn from: a wavelet as wide as a spike, and its multiples by powers of time.
fn generic_components(run: &Run) -> Vec<f64> {
    let (len, width) = (run.window.samples(), 0.25e-3 * run.rate);
    let shapes = faer::Mat::from_fn(len, run.settings.components, |sample, power| {
        let time = (sample as f64 - run.window.before() as f64) / width;
        let shape = if power == 0 { 1.0 - time * time } else { (time / 1.5).powi(power as i32 - 1) };
        shape * (-0.5 * (time / if power == 0 { 1.0 } else { 1.5 }).powi(2)).exp()
    });
    let orthonormal = shapes.qr().compute_thin_Q();
    let sign = orthonormal[(run.window.before(), 0)].signum();
    orthonormal.col_iter().flat_map(|column| column.iter().map(|value| value * sign)).collect()
}
