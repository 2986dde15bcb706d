//! Following the motion of each shank.

use spikecube_model::Probe;
use spikecube_synapse::{
    Spikes,
    locate::{LocateOptions, locate_spikes},
    motion::{Motion, MotionOptions, MotionRaster, why_untrackable},
};

use crate::{
    Result,
    calibrate::Calibration,
    chunks::Reader,
    clean::Finder,
    run::{Driver, Run},
};

/// Only spikes this far above the noise are placed well enough.
const THRESHOLD: f64 = 6.0;
/// The length of a bin of time, and the most chunks that are read: longer recordings are sampled.
const BIN_S: f64 = 1.0;
const MOST_CHUNKS: u64 = 36_000;
/// A shank needs this many bins, and this many peaks in each on average.
const FEWEST_BINS: usize = 10;
const FEWEST_PEAKS: usize = 15;
/// Motion within this range is left alone: templates absorb it, and interpolation would only blur.
const STILL_UM: f64 = 5.0;

/// The motion of each shank that moves.
pub(crate) type Motions = Vec<(u32, Motion)>;

/// The least and the largest displacement, leaving out the outermost hundredth on each side.
pub(crate) fn extent<'a>(motions: impl Iterator<Item = &'a Motion>) -> (f64, f64) {
    let mut values: Vec<f64> = motions.flat_map(Motion::displacement_um).copied().collect();
    values.sort_unstable_by(f64::total_cmp);
    let outer = values.len() / 100;
    values.get(outer).map_or((0.0, 0.0), |&least| (least, values[values.len() - 1 - outer]))
}

/// Each shank's number and probe.
pub(crate) fn shanks(probe: &Probe) -> Result<Vec<(u32, Probe)>> {
    let numbers: std::collections::BTreeSet<u32> = probe.shanks().iter().copied().collect();
    let of = |shank: u32| (0..probe.channels()).filter(|&channel| probe.shanks()[channel] == shank).collect::<Vec<_>>();
    numbers.into_iter().map(|shank| Ok((shank, probe.select(&of(shank))?))).collect()
}

/// The motions, and why any shank's was not followed.
pub(crate) fn track(
    run: &Run,
    calibration: &Calibration,
    reader: &Reader,
    driver: &Driver,
) -> Result<(Motions, Vec<String>)> {
    let Calibration { probe, near, cleaner, basis, noise, .. } = calibration;
    let (chunks, shanks) = (reader.chunks.spread(MOST_CHUNKS), shanks(probe)?);
    let per_bin = ((BIN_S / run.settings.chunk_s).round() as usize).max(1);
    let middle =
        |bin: &[u64]| bin.iter().map(|&chunk| reader.chunks.middle_s(chunk, run.rate)).sum::<f64>() / bin.len() as f64;
    let times: Vec<f64> = chunks.chunks(per_bin).map(middle).collect();
    let (mut rasters, mut reasons) = (Vec::new(), Vec::new());
    for (shank, own) in shanks.iter().filter(|_| run.settings.correct_motion) {
        let too_short = (times.len() < FEWEST_BINS).then(|| format!("following it takes {FEWEST_BINS} s of recording"));
        if let Some(reason) = why_untrackable(own)?.or(too_short) {
            reasons.push((*shank, reason));
            continue;
        }
        let depths = || own.positions().iter().map(|position| position[1]);
        let depths = depths().fold(f64::INFINITY, f64::min)..=depths().fold(f64::NEG_INFINITY, f64::max);
        rasters.push((*shank, MotionRaster::new(times.clone(), depths)?, 0));
    }

    let (finder, mut read) = (Finder::new(run, noise, THRESHOLD)?, 0);
    let work = |chunk: u64| {
        let (traces, _) = cleaner.clean(&*reader.read(chunk)?)?;
        let peaks = finder.find(&traces, near, reader.chunks.own(chunk))?;
        let spikes = Spikes::from_pairs(run.device, peaks.iter().copied())?;
        let features = basis.transform(&traces, &spikes, near)?;
        let places = locate_spikes(&features, &spikes, near, &LocateOptions::default())?;
        Ok((peaks, places.to_vec()?))
    };
    driver.stream(if rasters.is_empty() { &[] } else { &chunks }, work, |_, (peaks, places)| {
        for (&(_, channel), place) in peaks.iter().zip(places.chunks(4)) {
            if let Ok(at) = rasters.binary_search_by_key(&probe.shanks()[channel as usize], |raster| raster.0) {
                rasters[at].1.add(read / per_bin, place[1].into());
                rasters[at].2 += 1;
            }
        }
        read += 1;
        Ok(())
    })?;

    let (mut options, mut motions) = (MotionOptions::default(), Motions::new());
    (options.window_um, options.max_shift_um) = (run.settings.motion_window_um, run.settings.max_motion_um);
    for (shank, raster, peaks) in rasters {
        if peaks < FEWEST_PEAKS * times.len() {
            reasons.push((shank, format!("it has fewer than {FEWEST_PEAKS} large spikes a second to follow")));
            continue;
        }
        let motion = raster.estimate(&options)?;
        let (least, most) = extent([&motion].into_iter());
        motions.extend((most - least > STILL_UM).then_some((shank, motion)));
    }
    let say = |(shank, reason): (u32, String)| {
        let place = if shanks.len() == 1 { "the probe".to_owned() } else { format!("shank {shank}") };
        format!("motion correction is off on {place}: {reason}")
    };
    Ok((motions, reasons.into_iter().map(say).collect()))
}
