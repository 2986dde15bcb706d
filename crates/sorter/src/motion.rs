//! Following the motion of each shank.

use std::collections::BTreeMap;

use spikecube_base::dot;
use spikecube_model::{DepthProfile, Motion, Preprocessing, Probe, ProbeMotion, Warning};
use spikecube_synapse::{
    Spikes,
    locate::{LocateOptions, locate_spikes},
    motion::{self, MotionRaster, why_untrackable},
};

use crate::{
    Outcome, Polarity, Result,
    clean::Cleaner,
    detect::{Finder, basis, neighbourhoods},
    settings::stage_options,
    stream::{Chunk, Stream, middle_s, stored_values},
};

/// Only spikes this far above the noise are placed well enough.
const THRESHOLD: f64 = 6.0;
/// The length of a bin of time, and the most chunks that are read: longer recordings are sampled.
const BIN_S: f64 = 1.0;
const MOST_CHUNKS: u64 = 36_000;
/// The most bins whose peaks are kept, besides being counted.
const MOST_KEPT_BINS: usize = 600;
/// A shank needs this many bins, and this many peaks in each on average.
const FEWEST_BINS: usize = 10;
const FEWEST_PEAKS: usize = 15;
/// Motion within this range is left alone: templates absorb it, and interpolation would only blur.
const STILL_UM: f64 = 5.0;
/// The step of a depth profile.
const PROFILE_UM: f64 = 2.0;
/// The frames that tell one recording from another.
const TELLING_FRAMES: u64 = 64;

stage_options! {
    /// How [`estimate_motion`] works.
    MotionOptions {
        correct_motion: bool,
        motion_window_um: f64,
        max_motion_um: f64,
        polarity: Polarity,
    }
}

/// A large spike.
#[derive(Clone, Copy)]
struct Peak {
    channel: usize,
    time_s: f64,
    depth_um: f64,
}

/// A shank that can be followed.
struct Tracked {
    depths_um: [f64; 2],
    raster: MotionRaster,
    counted: usize,
    kept: Vec<Peak>,
}

impl Tracked {
    fn new(shank: &Probe, times_s: &[f64]) -> Result<Self> {
        let depths = || shank.positions().iter().map(|&[_, depth_um]| depth_um);
        let lowest = depths().fold(f64::INFINITY, f64::min);
        let highest = depths().fold(f64::NEG_INFINITY, f64::max);
        let raster = MotionRaster::new(times_s.to_vec(), lowest..=highest)?;
        Ok(Self { depths_um: [lowest, highest], raster, counted: 0, kept: Vec::new() })
    }

    fn profile(&self, motion: Option<&Motion>) -> DepthProfile {
        let [lowest, highest] = self.depths_um;
        let mut profile = DepthProfile::default();
        profile.lowest_um = lowest;
        profile.step_um = PROFILE_UM;
        profile.counts = vec![0.0; ((highest - lowest) / PROFILE_UM) as usize + 1];
        for peak in &self.kept {
            let depth_um = peak.depth_um - motion.map_or(0.0, |motion| motion.at(peak.time_s, peak.depth_um));
            let place = ((depth_um - lowest) / PROFILE_UM).round();
            if let Some(count) = profile.counts.get_mut(place as usize).filter(|_| place >= 0.0) {
                *count += 1.0;
            }
        }
        profile
    }
}

/// What tells the frames of a stream from those of any other: their range, and a few values from its middle.
pub(crate) fn identity(stream: &Stream) -> Result<u64> {
    let range = stream.range();
    let middle = range.start.midpoint(range.end);
    let values = stored_values(stream.source(), middle..range.end.min(middle + TELLING_FRAMES))?;
    let words = [range.start, range.end].into_iter().chain(values.iter().map(|value| value.to_bits().into()));
    // FNV-1a, on words.
    Ok(words.fold(0xcbf2_9ce4_8422_2325, |hash: u64, word| (hash ^ word).wrapping_mul(0x0100_0000_01b3)))
}

/// Estimates how the tissue moved along each shank, from the depths of its large spikes.
///
/// Fails on an option out of range, on a preprocessing that does not suit the stream, and as [`Stream::run`] does.
pub fn estimate_motion(
    stream: &Stream,
    preprocessing: &Preprocessing,
    options: &MotionOptions,
) -> Result<Outcome<ProbeMotion>> {
    options.check()?;
    preprocessing.check()?;
    stream.begin("motion")?;
    let probe = preprocessing.sorted_probe()?;
    let shanks = probe.channels_by_shank();
    let chunks = stream.chunks().sample(MOST_CHUNKS);
    let first = stream.chunks().frames(0);
    let per_bin = ((BIN_S * preprocessing.sample_rate / (first.end - first.start) as f64).round() as usize).max(1);
    let middle = |&chunk: &u64| middle_s(&stream.chunks().frames(chunk), preprocessing.sample_rate);
    let times_s: Vec<f64> =
        chunks.chunks(per_bin).map(|bin| bin.iter().map(middle).sum::<f64>() / bin.len() as f64).collect();

    let mut tracked = BTreeMap::new();
    let mut reasons = Vec::new();
    for (&shank, channels) in shanks.iter().filter(|_| options.correct_motion) {
        let own = probe.select(channels)?;
        let too_short =
            (times_s.len() < FEWEST_BINS).then(|| format!("following it takes {FEWEST_BINS} s of recording"));
        match why_untrackable(&own)?.or(too_short) {
            Some(reason) => reasons.push((shank, reason)),
            None => tracked.extend([(shank, Tracked::new(&own, &times_s)?)]),
        }
    }
    let kept_every = times_s.len().div_ceil(MOST_KEPT_BINS);
    let mut read = 0;
    find_peaks(stream, preprocessing, if tracked.is_empty() { &[] } else { &chunks }, options.polarity, |peaks| {
        let bin = read / per_bin;
        for peak in peaks {
            let Some(shank) = tracked.get_mut(&probe.shanks()[peak.channel]) else { continue };
            shank.raster.add(bin, peak.depth_um);
            shank.counted += 1;
            shank.kept.extend(bin.is_multiple_of(kept_every).then_some(peak));
        }
        read += 1;
    })?;

    let mut registration = motion::MotionOptions::default();
    registration.window_um = options.motion_window_um;
    registration.max_shift_um = options.max_motion_um;
    let mut motion = ProbeMotion::default();
    motion.recording = Some(identity(stream)?);
    for (number, shank) in tracked {
        if shank.counted < FEWEST_PEAKS * times_s.len() {
            reasons.push((number, format!("it has fewer than {FEWEST_PEAKS} large spikes a second to follow")));
            continue;
        }
        let estimate = shank.raster.estimate(&registration)?;
        let [least, most] = estimate.extent_um();
        let moved = (most - least > STILL_UM).then_some(estimate);
        motion.reference.insert(number, shank.profile(moved.as_ref()));
        motion.shanks.extend(moved.map(|moved| (number, moved)));
    }
    let warning = (!reasons.is_empty()).then_some(Warning::MotionOff { shanks: reasons, of: shanks.len() });
    Ok(Outcome { value: motion, warnings: Vec::from_iter(warning) })
}

/// Hands the large spikes of each of `chunks` to `take`, in order.
fn find_peaks(
    stream: &Stream,
    preprocessing: &Preprocessing,
    chunks: &[u64],
    polarity: Polarity,
    mut take: impl FnMut(Vec<Peak>),
) -> Result<()> {
    let device = stream.device();
    let cleaner = Cleaner::new(device, preprocessing)?;
    let near = neighbourhoods(device, preprocessing)?;
    let basis = basis(device, preprocessing)?;
    let heights = preprocessing.channels.iter().map(|channel| channel.noise * THRESHOLD);
    let finder = Finder::new(device, preprocessing, heights, polarity)?;
    let work = |chunk: &Chunk| {
        let traces = cleaner.clean(chunk)?.traces;
        let found = finder.find(&traces, &near, chunk.own.clone())?;
        let spikes = Spikes::from_pairs(device, found.iter().copied())?;
        let features = basis.transform(&traces, &spikes, &near)?;
        let places = locate_spikes(&features, &spikes, &near, &LocateOptions::default())?.to_vec()?;
        let time_s = chunk.middle_s(preprocessing.sample_rate);
        let peak = |(&(_, channel), &[_, y, _, _]): (&(u32, u32), &[f32; 4])| Peak {
            channel: channel as usize,
            time_s,
            depth_um: y.into(),
        };
        Ok(found.iter().zip(places.as_chunks().0).map(peak).collect())
    };
    stream.run(chunks, work, |peaks| {
        take(peaks);
        Ok(())
    })
}

/// The motion of one recording as seen from another's `reference`: each shank is moved, as a whole and by at most
/// `max_um`, to where its depth profile agrees best with that one.
///
/// Fails on profiles of different depths or steps.
pub fn register(mut motion: ProbeMotion, reference: &ProbeMotion, max_um: f64) -> Result<ProbeMotion> {
    for (shank, own) in std::mem::replace(&mut motion.reference, reference.reference.clone()) {
        let Some(wanted) = reference.reference.get(&shank) else { continue };
        if (own.lowest_um, own.step_um, own.counts.len()) != (wanted.lowest_um, wanted.step_um, wanted.counts.len()) {
            return Err(crate::Error::invalid(format!("the depth profiles of shank {shank} are of different probes")));
        }
        // By their roots, so that no busy unit rules.
        let [now, then] =
            [&own, wanted].map(|profile| profile.counts.iter().map(|count| count.sqrt()).collect::<Vec<_>>());
        let len = now.len() as isize;
        let agreement = |steps: isize| {
            let [up, down] = [steps, -steps].map(|steps| steps.max(0) as usize);
            dot(&now[up..now.len() - down], &then[down..now.len() - up])
        };
        let reach = ((max_um / own.step_um) as isize).min(len / 2);
        let steps =
            (-reach..=reach).fold(0, |best, steps| if agreement(steps) > agreement(best) { steps } else { best });
        if steps == 0 {
            continue;
        }
        let still = Motion::new(vec![0.0], vec![0.0], vec![0.0])?;
        let within = motion.shanks.get(&shank).unwrap_or(&still);
        let displacement = within.displacement_um().iter().map(|um| um + steps as f64 * own.step_um).collect();
        let moved = Motion::new(within.times_s().to_vec(), within.depths_um().to_vec(), displacement)?;
        motion.shanks.insert(shank, moved);
    }
    Ok(motion)
}
