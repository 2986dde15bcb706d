//! The spike band, cleaned and moved back against the drift.

use spikecube_base::median;
use spikecube_model::Warning;

use super::{Layout, Target, Written};
use crate::{
    Options, Output, Result, calibrate, estimate_motion, learn_stimuli,
    preprocess::{Cleaner, Mover},
    stream::Stream,
};

/// The noise of a usual channel is this many stored units. Rounding then adds 0.004 % to it, and 1,000 times it fits.
const NOISE_BITS: f64 = 32.0;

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
    let mover = Mover::new(&probe, &motion)?;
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
        let displacement_um = mover.displacement_um(chunk.middle_s(preprocessing.sample_rate));
        match mover.matrix(traces.device(), &displacement_um)? {
            Some(matrix) => Ok(matrix.apply(&traces)?),
            None => Ok(traces),
        }
    })
}
