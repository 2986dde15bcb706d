//! Following the motion of each shank.

mod evidence;
mod own_spikes;
mod peaks;
mod reference;

use std::collections::{BTreeMap, BTreeSet};

pub(crate) use peaks::{Peak, PeakFinder};
pub(crate) use reference::identity;
pub use reference::register;
use spikecube_model::{Motion, Preprocessing, Probe, ProbeMotion, Warning};
use spikecube_synapse::motion::{self, MotionRaster, why_untrackable};

use self::{evidence::scatter, own_spikes::Gathered};
use crate::{
    Outcome, Polarity, Result,
    detect::neighbourhoods,
    settings::stage_options,
    stream::{Stream, middle_s},
};

/// The length of a bin of time, and the most chunks that are read: longer recordings are sampled.
const BIN_S: f64 = 1.0;
const MOST_CHUNKS: u64 = 36_000;
/// The most bins whose peaks are kept, besides being counted.
const MOST_KEPT_BINS: usize = 600;
/// A shank needs this many bins; and to be registered, this many peaks in each on average.
const FEWEST_BINS: usize = 10;
const FEWEST_PEAKS: usize = 15;
/// Motion within this range is left alone: templates absorb it, and interpolation would only blur.
pub(crate) const STILL_UM: f64 = 5.0;
/// A shank of at most this many channels has too few neurons for registration to be trusted, so its clusters are followed
/// too, through about this many spikes on each channel.
const FEW_CHANNELS: usize = 96;
const CHANNEL_SPIKES: usize = 1800;
/// Traces are moved back on a shank with this many rows, at most this far apart.
const FEWEST_ROWS: usize = 6;
const DENSE_UM: f64 = 40.0;
/// A motion is refuted if the peaks are more scattered with it than without, by this factor.
const REFUTED: f64 = 1.02;

stage_options! {
    /// How [`estimate_motion`] works.
    MotionOptions {
        correct_motion: bool,
        motion_window_um: f64,
        max_motion_um: f64,
        polarity: Polarity,
    }
}

/// What is seen of one shank.
struct Shank {
    channels: Vec<usize>,
    depths_um: [f64; 2],
    /// Every peak, if the shank is long and dense enough to be registered.
    raster: Option<MotionRaster>,
    /// Whether its rows are enough, and close enough, to interpolate between.
    is_dense: bool,
    counted: usize,
    kept: Vec<Peak>,
}

impl Shank {
    fn new(probe: &Probe, channels: Vec<usize>, times_s: &[f64]) -> Result<Self> {
        let depths = || channels.iter().map(|&channel| probe.positions()[channel][1]);
        let lowest = depths().fold(f64::INFINITY, f64::min);
        let highest = depths().fold(f64::NEG_INFINITY, f64::max);
        let can_register = why_untrackable(&probe.select(&channels)?)?.is_none();
        let raster = can_register.then(|| MotionRaster::new(times_s.to_vec(), lowest..=highest)).transpose()?;
        let rows = depths().map(f64::to_bits).collect::<BTreeSet<_>>().len();
        let is_dense = rows >= FEWEST_ROWS && (highest - lowest) / (rows - 1) as f64 <= DENSE_UM;
        Ok(Self { channels, depths_um: [lowest, highest], is_dense, raster, counted: 0, kept: Vec::new() })
    }

    fn follows_clusters(&self) -> bool {
        self.raster.is_none() || self.channels.len() <= FEW_CHANNELS
    }

    fn is_refuted(&self, motion: &Motion) -> bool {
        let (moved, still) = rayon::join(|| scatter(&self.kept, Some(motion)), || scatter(&self.kept, None));
        moved > REFUTED * still
    }

    /// The registration in windows as narrow as was asked for, or in the usual ones if those explain more.
    fn registered(&self, raster: &MotionRaster, options: &MotionOptions) -> Result<Motion> {
        let mut usual = motion::MotionOptions::default();
        usual.max_shift_um = options.max_motion_um;
        let mut asked = usual.clone();
        asked.window_um = options.motion_window_um;
        let motion = raster.estimate(&asked)?;
        if asked.window_um >= usual.window_um {
            return Ok(motion);
        }
        let smoother = raster.estimate(&usual)?;
        let is_better = REFUTED * scatter(&self.kept, Some(&motion)) < scatter(&self.kept, Some(&smoother));
        Ok(if is_better { motion } else { smoother })
    }
}

fn moves(motion: &Motion) -> bool {
    let [least, most] = motion.extent_um();
    most - least > STILL_UM
}

/// The chunks that are read, in bins of time.
struct Bins {
    chunks: Vec<u64>,
    chunks_in_one: usize,
    times_s: Vec<f64>,
    /// The peaks of one in this many are kept.
    kept_every: usize,
}

impl Bins {
    fn new(stream: &Stream) -> Self {
        let rate = stream.info().sample_rate;
        let chunks = stream.chunks().sample(MOST_CHUNKS);
        let chunk_frames = stream.chunks().samples() - 2 * stream.chunks().margin();
        let chunks_in_one = ((BIN_S * rate / chunk_frames as f64).round() as usize).max(1);
        let middle = |&chunk: &u64| middle_s(&stream.chunks().frames(chunk), rate);
        let times_s: Vec<f64> =
            chunks.chunks(chunks_in_one).map(|bin| bin.iter().map(middle).sum::<f64>() / bin.len() as f64).collect();
        Self { kept_every: times_s.len().div_ceil(MOST_KEPT_BINS), chunks, chunks_in_one, times_s }
    }
}

/// Fills in `shanks` from one pass, and gives the spikes of each channel whose clusters are followed, with the number of
/// their features.
fn observe(
    stream: &Stream,
    preprocessing: &Preprocessing,
    bins: &Bins,
    polarity: Polarity,
    shanks: &mut BTreeMap<u32, Shank>,
) -> Result<(Vec<Gathered>, usize)> {
    let probe = preprocessing.sorted_probe()?;
    let near = neighbourhoods(stream.device(), preprocessing)?;
    let dimensions = near.width() * preprocessing.basis.len() / preprocessing.samples();
    let is_registered = shanks.values().any(|shank| shank.raster.is_some());
    let with_features = shanks.values().any(Shank::follows_clusters);
    let is_read = |bin: usize| !shanks.is_empty() && (is_registered || bin.is_multiple_of(bins.kept_every));
    let each = bins.chunks.iter().enumerate().map(|(at, &chunk)| (at / bins.chunks_in_one, chunk));
    let (of_chunks, chunks): (Vec<usize>, Vec<u64>) = each.filter(|&(bin, _)| is_read(bin)).unzip();
    let most_in_a_bin = CHANNEL_SPIKES * bins.kept_every / bins.times_s.len();

    let mut gathered = vec![Gathered::default(); probe.channels()];
    let mut of_chunks = of_chunks.into_iter();
    peaks::find_peaks(stream, preprocessing, &near, &chunks, polarity, with_features, |peaks, features| {
        let bin = of_chunks.next().unwrap_or_default();
        for (at, &peak) in peaks.iter().enumerate() {
            let Some(shank) = shanks.get_mut(&probe.shanks()[peak.channel]) else { continue };
            shank.raster.iter_mut().for_each(|raster| raster.add(bin, peak.depth_um.into()));
            shank.counted += 1;
            if !bin.is_multiple_of(bins.kept_every) {
                continue;
            }
            shank.kept.push(peak);
            let own = &mut gathered[peak.channel];
            let kept_bin = bin / bins.kept_every;
            if shank.follows_clusters() && own.bins.len() < (kept_bin + 1) * most_in_a_bin {
                own.bins.push(kept_bin);
                own.peaks.push(peak);
                own.features.extend_from_slice(&features[at * dimensions..][..dimensions]);
            }
        }
    })?;
    Ok((gathered, dimensions))
}

/// Estimates how the tissue moved along each shank, from its large spikes.
///
/// A long, dense shank is registered by where its spikes lie. If that motion scatters the spikes, or they are few, a
/// shank of up to 96 channels follows each cluster's own spikes instead, as a short or sparse one always does.
/// On a tetrode or a sparse shank the traces cannot be
/// moved back, and only the templates follow it.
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
    let bins = Bins::new(stream);
    let mut shanks = BTreeMap::new();
    let mut reasons = Vec::new();
    for (number, channels) in probe.channels_by_shank().into_iter().filter(|_| options.correct_motion) {
        let shank = Shank::new(&probe, channels, &bins.times_s)?;
        if bins.times_s.len() < FEWEST_BINS {
            reasons.push((number, format!("following it takes {FEWEST_BINS} s of recording")));
        } else if shank.depths_um[0] == shank.depths_um[1] {
            reasons.push((number, "its channels are all at one depth".into()));
        } else {
            shanks.insert(number, shank);
        }
    }
    let (gathered, dimensions) = observe(stream, preprocessing, &bins, options.polarity, &mut shanks)?;

    let kept_times_s: Vec<f64> = bins.times_s.iter().copied().step_by(bins.kept_every).collect();
    let mut motion = ProbeMotion::default();
    motion.recording = Some(identity(stream)?);
    for (number, shank) in shanks {
        let raster = shank.raster.as_ref().filter(|_| shank.counted >= FEWEST_PEAKS * bins.times_s.len());
        let registered = raster.map(|raster| shank.registered(raster, options)).transpose()?;
        let mut moved = registered.filter(|motion| !moves(motion) || !shank.is_refuted(motion));
        let is_registered = moved.is_some();
        if !is_registered && shank.follows_clusters() {
            let channels: Vec<&Gathered> = shank.channels.iter().map(|&channel| &gathered[channel]).collect();
            moved = own_spikes::estimate(stream.device(), &channels, dimensions, &kept_times_s)?;
        }
        motion.uninterpolated.extend((!shank.is_dense).then_some(number));
        if moved.is_none() && raster.is_some() {
            reasons.push((number, "the motion that was found would scatter its spikes".into()));
        }
        if moved.is_none() && raster.is_none() {
            reasons.push((number, "it has too few large spikes to follow".into()));
            continue;
        }
        let moved = moved.filter(|motion| moves(motion) && (is_registered || !shank.is_refuted(motion)));
        motion.reference.insert(number, reference::profile(&shank.kept, shank.depths_um, moved.as_ref()));
        motion.shanks.extend(moved.map(|moved| (number, moved)));
    }
    let of = probe.channels_by_shank().len();
    let warning = (!reasons.is_empty()).then_some(Warning::MotionOff { shanks: reasons, of });
    Ok(Outcome { value: motion, warnings: Vec::from_iter(warning) })
}
