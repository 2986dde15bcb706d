//! The traces that units are found in: cleaned, moved back against the drift, and whitened.

use spikecube_core::Buffer;
use spikecube_model::Probe;
use spikecube_ops::spatial::ChannelMatrix;
use spikecube_synapse::{artefacts::Blanked, detect::MatchedFilter, features::Basis, motion::Interpolator};

use crate::{
    Detector, Result,
    calibrate::{Calibration, middle},
    chunks::{Chunks, Reader},
    clean::Finder,
    learn::unit::Layout,
    run::Run,
    track::{Motions, extent},
};

/// The matched filter's footprints: a unit at the probe, near it, and far from it.
const FOOTPRINTS_UM: [f64; 3] = [12.0, 25.0, 50.0];
/// The width of the interpolation kernel, in distances between nearest channels. A narrower one blurs more.
const KERNEL_SPACINGS: f64 = 1.4;
/// Knots are about this far apart, unless that takes more than the most.
const KNOT_UM: f64 = 4.0;
const MOST_KNOTS: usize = 11;

pub(crate) struct Prepared<'a> {
    pub run: &'a Run<'a>,
    pub calibration: &'a Calibration,
    reader: &'a Reader<'a>,
    motions: &'a Motions,
    interpolator: Option<Interpolator>,
    /// The displacements that the knots divide evenly, and their number.
    extent: (f64, f64),
    knots: usize,
    basis: Vec<f32>,
    filter: Option<MatchedFilter<f32>>,
    finder: Finder,
}

impl<'a> Prepared<'a> {
    pub fn new(
        run: &'a Run<'a>,
        calibration: &'a Calibration,
        reader: &'a Reader<'a>,
        motions: &'a Motions,
    ) -> Result<Self> {
        let Calibration { probe, basis, whitened_noise, .. } = calibration;
        let extent = extent(motions.iter().map(|(_, motion)| motion));
        let typical = &basis.components()[..run.window.samples()];
        let (filter, noise) = match run.settings.detector {
            Detector::Threshold => (None, whitened_noise.clone()),
            Detector::MatchedFilter => (
                Some(MatchedFilter::new(run.device, probe, typical, run.window.before(), &FOOTPRINTS_UM)?),
                vec![1.0; probe.channels()],
            ),
        };
        Ok(Self {
            interpolator: (!motions.is_empty())
                .then(|| Interpolator::new(probe, KERNEL_SPACINGS * spacing_um(probe)))
                .transpose()?,
            knots: (((extent.1 - extent.0) / KNOT_UM).ceil() as usize).clamp(1, MOST_KNOTS),
            basis: basis.components().iter().map(|&value| value as f32).collect(),
            finder: Finder::new(run, &noise, run.settings.detection_threshold)?,
            run,
            calibration,
            reader,
            motions,
            extent,
            filter,
        })
    }

    pub fn chunks(&self) -> &Chunks {
        &self.reader.chunks
    }

    pub fn probe(&self) -> &Probe {
        &self.calibration.probe
    }

    pub fn basis(&self) -> &Basis<f32> {
        &self.calibration.basis
    }

    pub fn layout(&self) -> Layout<'_> {
        let (near, window) = (&self.calibration.near, self.run.window);
        Layout { near, basis: &self.basis, len: window.samples(), before: window.before(), knots: self.knots }
    }

    /// How far the tissue at a channel has moved during a chunk.
    pub fn displacement_um(&self, chunk: u64, channel: usize) -> f64 {
        let (probe, time) = (self.probe(), self.chunks().middle_s(chunk, self.run.rate));
        let own = self.motions.iter().find(|(shank, _)| *shank == probe.shanks()[channel]);
        own.map_or(0.0, |(_, motion)| motion.at(time, probe.positions()[channel][1]))
    }

    /// Which of `bins` equal parts of the motion's extent that displacement is in.
    pub fn displacement_bin(&self, chunk: u64, channel: usize, bins: usize) -> usize {
        let place = (self.displacement_um(chunk, channel) - self.extent.0) / (self.extent.1 - self.extent.0).max(1.0);
        ((place * bins as f64) as usize).min(bins - 1)
    }

    /// The knot of each channel during a chunk.
    pub fn knots(&self, chunk: u64) -> Vec<usize> {
        (0..self.probe().channels()).map(|channel| self.displacement_bin(chunk, channel, self.knots)).collect()
    }

    pub fn whitened(&self, chunk: u64) -> Result<(Buffer<f32, 2>, Blanked)> {
        let (mut traces, blanked) = self.calibration.cleaner.clean(&*self.reader.read(chunk)?)?;
        if let Some(interpolator) = &self.interpolator {
            let (mut rows, shanks) =
                (interpolator.rows(|channel| self.displacement_um(chunk, channel)), self.probe().shanks());
            for (channel, row) in rows.iter_mut().enumerate() {
                if self.motions.iter().all(|(shank, _)| *shank != shanks[channel]) {
                    *row = vec![(channel, 1.0)];
                }
            }
            traces = ChannelMatrix::new(self.run.device, rows.len(), rows)?.apply(&traces)?;
        }
        Ok((self.calibration.whitening.apply(&traces)?, blanked))
    }

    /// The sample and channel of each of a chunk's own spikes in whitened traces.
    pub fn detect(&self, chunk: u64, traces: &Buffer<f32, 2>) -> Result<Vec<(u32, u32)>> {
        let response = self.filter.as_ref().map(|filter| filter.apply(traces)).transpose()?;
        self.finder.find(response.as_ref().unwrap_or(traces), &self.calibration.near, self.chunks().own(chunk))
    }
}

/// The median distance from a channel to the nearest other.
fn spacing_um(probe: &Probe) -> f64 {
    let nearest = |own: usize| {
        (0..probe.channels()).map(|other| probe.distance(own, other)).filter(|&d| d > 0.0).fold(f64::INFINITY, f64::min)
    };
    let spacings = (0..probe.channels()).step_by(probe.channels().div_ceil(101)).map(nearest);
    middle(spacings).unwrap_or(0.0).clamp(10.0, 50.0)
}
