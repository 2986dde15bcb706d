//! The traces that units are found in: cleaned, moved back against the drift, and whitened.

use spikecube_base::median;
use spikecube_core::{Buffer, Device};
use spikecube_model::{Preprocessing, Probe, ProbeMotion};
use spikecube_ops::spatial::ChannelMatrix;
use spikecube_synapse::{artefacts::Blanked, motion::Interpolator};

pub use crate::clean::{Cleaned, Cleaner, margin};
use crate::{Result, stream::Chunk};

/// The width of the interpolation kernel, in distances between nearest channels. A narrower one blurs more.
const KERNEL_SPACINGS: f64 = 1.4;
/// That distance is the median over at most this many channels, and is held within these limits.
const SPACED_CHANNELS: usize = 101;
const SPACING_UM: [f64; 2] = [10.0, 50.0];

/// A chunk's whitened traces.
#[derive(Debug)]
#[non_exhaustive]
pub struct Whitened {
    /// `[sorted channel, sample]`.
    pub traces: Buffer<f32, 2>,
    /// The stretches that were set to 0.
    pub blanked: Blanked,
    /// How far the tissue at each channel had moved.
    pub displacement_um: Vec<f64>,
}

/// Turns chunks into whitened traces, from any thread.
pub struct Preprocessor<'a> {
    device: Device,
    preprocessing: &'a Preprocessing,
    motion: &'a ProbeMotion,
    probe: Probe,
    cleaner: Cleaner,
    interpolator: Option<Interpolator>,
    whitening: ChannelMatrix<f32>,
}

impl<'a> Preprocessor<'a> {
    /// Fails on a preprocessing whose fields disagree.
    pub fn new(device: &Device, preprocessing: &'a Preprocessing, motion: &'a ProbeMotion) -> Result<Self> {
        preprocessing.check()?;
        let probe = preprocessing.sorted_probe()?;
        let rows = preprocessing.channels.iter().map(|channel| channel.whitening.clone()).collect();
        let interpolator = || Interpolator::new(&probe, KERNEL_SPACINGS * spacing_um(&probe));
        Ok(Self {
            device: device.clone(),
            cleaner: Cleaner::new(device, preprocessing)?,
            interpolator: (!motion.shanks.is_empty()).then(interpolator).transpose()?,
            whitening: ChannelMatrix::new(device, probe.channels(), rows)?,
            preprocessing,
            motion,
            probe,
        })
    }

    /// The probe of the sorted channels.
    pub fn probe(&self) -> &Probe {
        &self.probe
    }

    /// Fails as [`Cleaner::clean`] does.
    pub fn whiten(&self, chunk: &Chunk) -> Result<Whitened> {
        let Cleaned { mut traces, blanked } = self.cleaner.clean(chunk)?;
        let time_s = chunk.middle_s(self.preprocessing.sample_rate);
        let shanks = self.probe.shanks();
        let places = shanks.iter().zip(self.probe.positions());
        let displacement_um: Vec<f64> =
            places.map(|(&shank, &[_, depth_um])| self.motion.displacement_um(shank, time_s, depth_um)).collect();
        if let Some(interpolator) = &self.interpolator {
            let mut rows = interpolator.rows(|channel| displacement_um[channel]);
            for (channel, row) in rows.iter_mut().enumerate() {
                if !self.motion.shanks.contains_key(&shanks[channel]) {
                    *row = vec![(channel, 1.0)];
                }
            }
            traces = ChannelMatrix::new(&self.device, rows.len(), rows)?.apply(&traces)?;
        }
        Ok(Whitened { traces: self.whitening.apply(&traces)?, blanked, displacement_um })
    }
}

/// The median distance from a channel to the nearest other.
fn spacing_um(probe: &Probe) -> f64 {
    let nearest = |own: usize| {
        let distances = (0..probe.channels()).map(|other| probe.distance(own, other));
        distances.filter(|&distance| distance > 0.0).fold(f64::INFINITY, f64::min)
    };
    let spacings = (0..probe.channels()).step_by(probe.channels().div_ceil(SPACED_CHANNELS)).map(nearest);
    median(spacings).unwrap_or(0.0).clamp(SPACING_UM[0], SPACING_UM[1])
}
