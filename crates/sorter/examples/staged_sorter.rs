//! Sorts a drifting recording stage by stage, with a motion stage of its own in place of `estimate_motion`.

use std::error::Error;

use spikecube_analysis::metrics::compare;
use spikecube_core::Device;
use spikecube_model::{Matching, MemorySource, Motion, Preprocessing, Probe, ProbeMotion, SortModel, Sorting, Source};
use spikecube_simulate::{GivenUnit, Options, Simulation, probes};
use spikecube_sorter::{
    CalibrateOptions, CurateOptions, LearnOptions, Matched, Matcher, calibrate, curate, learn,
    preprocess::Cleaner,
    stream::{Chunk, Stream, StreamOptions},
};

/// A trough this deep is a large spike, and what passes the floor on a channel is its share. Both are in noise levels.
const TROUGH: f32 = 7.0;
const FLOOR: f32 = 2.5;
/// A spike's depth is taken from the channels this near its trough.
const REACH_UM: f64 = 60.0;
/// Two spikes agree if their depths are about this close, and shifts are tried in whole µm up to the largest.
const AGREEMENT_UM: f64 = 5.0;
const LARGEST_SHIFT_UM: i32 = 25;

/// Four large units that drift 10 µm each way, and their spikes.
fn simulate() -> Result<(MemorySource, Sorting), Box<dyn Error>> {
    let mut options = Options::new(probes::neuropixels(28)?, 20.0);
    options.sample_rate = 16_000.0;
    options.population.count = 0;
    options.population.rate_hz = 12.0..=18.0;
    options.population.drift_um = 10.0;
    options.population.drift_period_s = 20.0;
    for channel in [4, 11, 16, 23] {
        let mut unit = GivenUnit::new(18.0);
        unit.channel = Some(channel);
        options.population.given.push(unit);
    }
    let simulation = Simulation::new(&options)?;
    let info = simulation.info();
    let mut values = vec![0i16; info.samples as usize * info.stored_channels];
    simulation.read(0, bytemuck::cast_slice_mut(&mut values))?;
    let mut source = MemorySource::new(info.sample_rate, info.stored_channels, &values)?;
    *source.info_mut() = info.clone();
    Ok((source, simulation.truth().sorting(0..info.samples)))
}

/// The centre of mass of the power of each large spike in a chunk's `[channel, sample]` traces.
fn spike_depths(traces: &[f32], chunk: &Chunk, probe: &Probe) -> Vec<f64> {
    let samples = chunk.frames.samples();
    let mut depths_um = Vec::new();
    for channel in 0..probe.channels() {
        let near: Vec<usize> = (0..probe.channels()).filter(|&at| probe.distance(channel, at) <= REACH_UM).collect();
        for sample in chunk.own.clone() {
            let trough = traces[channel * samples + sample];
            let has_lower = |&at: &usize| traces[at * samples + sample - 2..][..5].iter().any(|&value| value < trough);
            if trough > -TROUGH || near.iter().any(has_lower) {
                continue;
            }
            let power = |at: usize| f64::from((-traces[at * samples + sample] - FLOOR).max(0.0)).powi(2);
            let mass: f64 = near.iter().map(|&at| power(at)).sum();
            let moment: f64 = near.iter().map(|&at| power(at) * probe.positions()[at][1]).sum();
            depths_um.push(moment / mass);
        }
    }
    depths_um
}

/// How far some spikes lie above those of a reference.
fn shift_um(depths_um: &[f64], reference_um: &[f64]) -> f64 {
    let agreement = |shift_um: f64| {
        let gaps = depths_um.iter().flat_map(|depth| reference_um.iter().map(move |other| depth - shift_um - other));
        gaps.map(|gap| (-(gap / AGREEMENT_UM).powi(2)).exp()).sum::<f64>()
    };
    let shifts = (-LARGEST_SHIFT_UM..=LARGEST_SHIFT_UM).map(f64::from);
    shifts.fold(0.0, |best, shift| if agreement(shift) > agreement(best) { shift } else { best })
}

/// Rigid motion: each chunk's spikes are lined up with the first chunk's.
fn follow_motion(stream: &Stream, preprocessing: &Preprocessing) -> spikecube_sorter::Result<ProbeMotion> {
    let cleaner = Cleaner::new(stream.device(), preprocessing)?;
    let probe = preprocessing.sorted_probe()?;
    let mut reference_um = None;
    let mut times_s = Vec::new();
    let mut shifts_um = Vec::new();
    stream.run(
        &stream.chunks().all(),
        |chunk| {
            let traces = cleaner.clean(chunk)?.traces.to_vec()?;
            Ok((chunk.middle_s(preprocessing.sample_rate), spike_depths(&traces, chunk, &probe)))
        },
        |(time_s, depths_um)| {
            let reference_um = reference_um.get_or_insert_with(|| depths_um.clone());
            times_s.push(time_s);
            shifts_um.push(shift_um(&depths_um, reference_um.as_slice()));
            Ok(())
        },
    )?;
    let mut motion = ProbeMotion::default();
    motion.shanks.insert(0, Motion::new(times_s, vec![0.0], shifts_um)?);
    Ok(motion)
}

fn main() -> Result<(), Box<dyn Error>> {
    let (source, truth) = simulate()?;
    let device = Device::host();
    let calibration = CalibrateOptions::default();
    let stream = Stream::new(&source, &device, calibration.margin(source.info())?, &StreamOptions::default(), &())?;
    let mut warnings = Vec::new();

    let preprocessing = calibrate(&stream, &calibration)?.report_to(&mut warnings);
    let motion = follow_motion(&stream, &preprocessing)?;
    let [least_um, most_um] = motion.extent_um();
    println!("the tissue moved from {least_um:.0} to {most_um:.0} µm");

    let matching = Matching::default();
    let learnt = learn(&stream, &preprocessing, &motion, &matching, &LearnOptions::default())?;
    let mut model = SortModel::new(preprocessing, motion, learnt.report_to(&mut warnings), matching)?;

    let matcher = Matcher::new(&device, &model)?;
    let mut matched = Matched::default();
    let gather = |own: Matched| {
        matched.append(own);
        Ok(())
    };
    stream.run(&stream.chunks().all(), |chunk| Ok(matcher.push(chunk)?.matched), gather)?;
    drop(matcher);
    warnings.extend(matched.warnings(&model));

    let curated = curate(&mut model, &matched, &CurateOptions::default())?.report_to(&mut warnings);
    for warning in &warnings {
        println!("warning: {warning}");
    }
    let score = compare(&truth, &curated.sorting)?;
    let found = score.well_detected.len();
    println!("{found} of {} neurons are well detected, in {} units", score.true_units.len(), curated.units.len());
    if 2 * found <= score.true_units.len() {
        return Err("most neurons should be well detected".into());
    }
    Ok(())
}
