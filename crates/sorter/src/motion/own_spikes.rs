//! Motion from how the spikes of each cluster move, whatever their rates do and however short the shank.

use spikecube_base::median;
use spikecube_core::Device;
use spikecube_model::Motion;
use spikecube_synapse::split::{SplitOptions, split_groups};

use super::peaks::Peak;
use crate::Result;

/// A smaller cluster says little about its own depth.
const FEWEST_SPIKES: usize = 20;
/// No spike is placed better than this.
const LEAST_ERROR_UM: f64 = 1.0;
/// The tissue moves by about this much from one bin to the next, where nothing says otherwise.
const STEP_UM: f64 = 1.0;
/// A spike this many errors from where it is expected counts half.
const OUTLIER: f64 = 3.0;
/// The median absolute difference between two normal values of deviation 1.
const MEDIAN_DIFFERENCE: f64 = 0.954;
const ROUNDS: usize = 150;

/// The large spikes of one channel.
#[derive(Clone, Default)]
pub(super) struct Gathered {
    /// Each one's bin of time, ascending.
    pub bins: Vec<usize>,
    pub peaks: Vec<Peak>,
    pub features: Vec<f32>,
}

/// The depths of one cluster's spikes.
struct Track {
    /// The bin and depth of each.
    spikes: Vec<(usize, f64)>,
    error_um: f64,
    home_um: f64,
}

impl Track {
    fn new(spikes: Vec<(usize, f64)>) -> Option<Self> {
        let step = median(spikes.array_windows().map(|[(_, now), (_, next)]| (next - now).abs()))?;
        let home_um = median(spikes.iter().map(|&(_, depth_um)| depth_um))?;
        let error_um = (step / MEDIAN_DIFFERENCE).max(LEAST_ERROR_UM);
        (spikes.len() >= FEWEST_SPIKES).then_some(Self { spikes, error_um, home_um })
    }

    fn weight(&self, miss_um: f64) -> f64 {
        1.0 / (self.error_um.powi(2) + (miss_um / OUTLIER).powi(2))
    }
}

/// The course that is nearest `sums / weights` in each bin and takes small steps, by the Thomas algorithm.
fn smoothed(sums: &[f64], weights: &[f64]) -> Vec<f64> {
    let tie = STEP_UM.powi(-2);
    let last = sums.len() - 1;
    let mut pivots = Vec::<f64>::new();
    let mut course = Vec::<f64>::new();
    for bin in 0..=last {
        let ties = f64::from(u8::from(bin > 0) + u8::from(bin < last)) * tie;
        let carried = pivots.last().map_or(0.0, |pivot| tie / pivot);
        pivots.push(weights[bin] + ties - carried * tie);
        course.push(sums[bin] + carried * course.last().unwrap_or(&0.0));
    }
    for bin in (0..=last).rev() {
        course[bin] = (course[bin] + tie * course.get(bin + 1).unwrap_or(&0.0)) / pivots[bin];
    }
    course
}

/// The rigid motion at `times_s` that best explains each cluster's depths, as a home of its own plus that motion; `None`
/// without a cluster.
pub(super) fn estimate(
    device: &Device,
    channels: &[&Gathered],
    dimensions: usize,
    times_s: &[f64],
) -> Result<Option<Motion>> {
    let groups: Vec<&[f32]> = channels.iter().map(|channel| &channel.features[..]).collect();
    let mut tracks = Vec::new();
    for (channel, clusters) in channels.iter().zip(split_groups(device, &groups, dimensions, &SplitOptions::default())?)
    {
        let spike = |&member: &u32| (channel.bins[member as usize], f64::from(channel.peaks[member as usize].depth_um));
        tracks.extend(clusters.iter().filter_map(|members| Track::new(members.iter().map(spike).collect())));
    }
    if tracks.is_empty() {
        return Ok(None);
    }
    let mut course = vec![0.0; times_s.len()];
    for _ in 0..ROUNDS {
        let mut sums = vec![0.0; course.len()];
        let mut weights = vec![0.0; course.len()];
        for track in &mut tracks {
            let mut pull = 0.0;
            let mut total = 0.0;
            for &(bin, depth_um) in &track.spikes {
                let miss_um = depth_um - track.home_um - course[bin];
                let weight = track.weight(miss_um);
                sums[bin] += weight * (depth_um - track.home_um);
                weights[bin] += weight;
                pull += weight * miss_um;
                total += weight;
            }
            track.home_um += pull / total;
        }
        course = smoothed(&sums, &weights);
    }
    let middle = median(course.iter().copied()).unwrap_or(0.0);
    let depth_um = median(tracks.iter().map(|track| track.home_um)).unwrap_or(0.0);
    Ok(Some(Motion::new(times_s.to_vec(), vec![depth_um], course.iter().map(|um| um - middle).collect())?))
}
