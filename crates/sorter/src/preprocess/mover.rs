//! Moving traces back against the drift.

use spikecube_base::median;
use spikecube_core::Device;
use spikecube_model::{Probe, ProbeMotion};
use spikecube_ops::spatial::ChannelMatrix;
use spikecube_synapse::motion::Interpolator;

use crate::Result;

/// The width of the interpolation kernel, in distances between nearest channels. A narrower one keeps more of what the
/// probe samples too coarsely, which changes so fast with displacement that it splits large neurons.
const KERNEL_SPACINGS: f64 = 1.4;
/// That distance is the median over at most this many channels, and is held within these limits.
const SPACED_CHANNELS: usize = 101;
const SPACING_UM: [f64; 2] = [10.0, 50.0];

pub(crate) struct Mover<'a> {
    motion: &'a ProbeMotion,
    probe: Probe,
    /// None if no shank's traces are moved.
    interpolator: Option<Interpolator>,
}

impl<'a> Mover<'a> {
    pub fn new(probe: &Probe, motion: &'a ProbeMotion) -> Result<Self> {
        let is_moved = motion.shanks.keys().any(|&shank| motion.is_interpolated(shank));
        let interpolator =
            is_moved.then(|| Interpolator::new(probe, KERNEL_SPACINGS * spacing_um(probe))).transpose()?;
        Ok(Self { motion, probe: probe.clone(), interpolator })
    }

    /// How far the tissue at each channel had moved at a time.
    pub fn displacement_um(&self, time_s: f64) -> Vec<f64> {
        let places = self.probe.shanks().iter().zip(self.probe.positions());
        places.map(|(&shank, &[_, depth_um])| self.motion.displacement_um(shank, time_s, depth_um)).collect()
    }

    /// What undoes that, if any shank's traces are moved.
    pub fn matrix(&self, device: &Device, displacement_um: &[f64]) -> Result<Option<ChannelMatrix<f32>>> {
        let Some(interpolator) = &self.interpolator else { return Ok(None) };
        let mut rows = interpolator.rows(|channel| displacement_um[channel]);
        for (channel, row) in rows.iter_mut().enumerate() {
            if !self.motion.is_interpolated(self.probe.shanks()[channel]) {
                *row = vec![(channel, 1.0)];
            }
        }
        Ok(Some(ChannelMatrix::new(device, rows.len(), rows)?))
    }
}

/// The median distance from a channel to the nearest other.
pub(crate) fn spacing_um(probe: &Probe) -> f64 {
    let nearest = |own: usize| {
        let distances = (0..probe.channels()).map(|other| probe.distance(own, other));
        distances.filter(|&distance| distance > 0.0).fold(f64::INFINITY, f64::min)
    };
    let spacings = (0..probe.channels()).step_by(probe.channels().div_ceil(SPACED_CHANNELS)).map(nearest);
    median(spacings).unwrap_or(0.0).clamp(SPACING_UM[0], SPACING_UM[1])
}
