//! The spike band, cleaned and moved back against the drift.

use spikecube_base::median;
use spikecube_model::{Probe, Warning};
use spikecube_ops::spatial::ChannelMatrix;
use spikecube_synapse::motion::Interpolator;

use super::{Layout, Target, Written};
use crate::{Options, Output, Result, calibrate, estimate_motion, learn_stimuli, preprocess::Cleaner, stream::Stream};

/// The noise of a usual channel is this many stored units. Rounding then adds 0.004 % to it, and 1,000 times it fits.
const NOISE_BITS: f64 = 32.0;
/// The width of the interpolation kernel, in distances between nearest channels, and the limits of that distance: a sort's.
const KERNEL_SPACINGS: f64 = 1.4;
const SPACING_UM: [f64; 2] = [10.0, 50.0];

fn interpolator(probe: &Probe) -> Result<Interpolator> {
    let nearest = |own: usize| {
        let distances = (0..probe.channels()).map(|other| probe.distance(own, other));
        distances.filter(|&distance| distance > 0.0).fold(f64::INFINITY, f64::min)
    };
    let spacing_um = median((0..probe.channels()).map(nearest)).unwrap_or(0.0).clamp(SPACING_UM[0], SPACING_UM[1]);
    Ok(Interpolator::new(probe, KERNEL_SPACINGS * spacing_um)?)
}

pub(super) fn write(stream: &Stream, output: &Output, options: &Options) -> Result<Written> {
    let mut target = Target::open(output)?;
    let settings = &options.settings;
    let mut warnings = stream.warnings().to_vec();
    let mut preprocessing = calibrate(stream, &settings.into())?.report_to(&mut warnings);
    preprocessing.stimuli = learn_stimuli(stream, &preprocessing, &options.events)?.report_to(&mut warnings);
    stream.keep(&[]);
    let motion = estimate_motion(stream, &preprocessing, &settings.into())?.report_to(&mut warnings);
    target.warnings.extend(warnings.iter().map(Warning::to_string));
    for shank in motion.shanks.keys().filter(|&&shank| !motion.is_interpolated(shank)) {
        target.warnings.push(format!("shank {shank} moved, but has too few or too distant rows to be moved back"));
    }

    let probe = preprocessing.sorted_probe()?;
    let cleaner = Cleaner::new(stream.device(), &preprocessing)?;
    let is_moved = motion.shanks.keys().any(|&shank| motion.is_interpolated(shank));
    let interpolator = is_moved.then(|| interpolator(&probe)).transpose()?;
    let noise = median(preprocessing.channels.iter().map(|channel| channel.noise)).filter(|&noise| noise > 0.0);
    let layout = Layout {
        band_hz: preprocessing.band_hz,
        columns: preprocessing.channels.iter().map(|channel| channel.column).collect(),
        probe: preprocessing.is_placed.then(|| probe.clone()),
        step: 1,
        bit: noise.unwrap_or(1.0) / NOISE_BITS,
        unit_uv: preprocessing.unit_uv,
    };
    target.write(stream, layout, |chunk| {
        let traces = cleaner.clean(chunk)?.traces;
        let Some(interpolator) = &interpolator else { return Ok(traces) };
        let time_s = chunk.middle_s(preprocessing.sample_rate);
        let shank = |channel: usize| probe.shanks()[channel];
        let mut rows = interpolator.rows(|at| motion.displacement_um(shank(at), time_s, probe.positions()[at][1]));
        for channel in (0..rows.len()).filter(|&channel| !motion.is_interpolated(shank(channel))) {
            rows[channel] = vec![(channel, 1.0)];
        }
        Ok(ChannelMatrix::new(traces.device(), rows.len(), rows)?.apply(&traces)?)
    })
}
