//! What the page shows of the recording itself: single spikes of each unit, and a stretch of its traces.

use std::ops::Range;

use rayon::prelude::*;
use serde::Serialize;
use spikecube_model::Result;

use crate::{
    Review, Traces,
    cluster::Cluster,
    thin::Packed,
    traces::{Choice, Window, samples_in, spike_time},
};

/// The unit's main channel and the nearest others are shown.
const CHANNELS: usize = 4;

/// The page has room for this many single spikes, of which a unit gets a share within this range.
const SINGLES_IN_ALL: usize = 10_000;
const SINGLES_OF_A_UNIT: Range<usize> = 10..24;
/// They are taken from this much of the recording, so that the page is quick to make; but a slow unit has a few.
const SEARCHED_S: f64 = 6.0;
const FEWEST_SINGLES: usize = 5;

const STRETCH_MS: f64 = 50.0;

/// The most values of one channel: enough for the spike band.
const SINGLE_VALUES: usize = 64;
const STRETCH_VALUES: usize = 768;

#[derive(Serialize)]
pub(crate) struct Excerpt {
    /// `[spike, channel]` rows, on the first channels of the unit's waveform.
    singles: Packed,
    /// The samples of the recording from one value to the next.
    single_step: usize,
    /// A row for each of those channels.
    stretch: Packed,
    stretch_step: usize,
    first_sample: u64,
    /// The unit's spikes in the stretch, in samples from its start.
    marks: Vec<u64>,
}

/// The windows of one unit, and their rows once they are read.
struct Plan<'a> {
    cluster: &'a Cluster,
    channels: &'a [u32],
    singles: Vec<Range<u64>>,
    stretch: Range<u64>,
    single_rows: Vec<f32>,
    stretch_rows: Vec<f32>,
}

fn step(window: &Range<u64>, most: usize) -> usize {
    ((window.end - window.start) as usize).div_ceil(most)
}

/// One for each cluster; `None` for one without a template, or without a spike clear of the recording's ends.
pub(crate) fn excerpts(review: &Review, traces: &Traces) -> Result<Vec<Option<Excerpt>>> {
    let rate = review.folder.sorting.sample_rate();
    let clusters = &review.clusters.list;
    let most = (SINGLES_IN_ALL / clusters.len().max(1)).clamp(SINGLES_OF_A_UNIT.start, SINGLES_OF_A_UNIT.end);
    let choice = Choice { fewest: FEWEST_SINGLES, most, within_s: SEARCHED_S };
    let mut plans: Vec<_> = clusters.par_iter().map(|cluster| Plan::new(cluster, traces, rate, &choice)).collect();

    struct Owner<'a> {
        plan: usize,
        channels: &'a [u32],
        is_stretch: bool,
    }
    let mut windows = Vec::new();
    let mut owners = Vec::new();
    for (index, plan) in plans.iter().enumerate().filter_map(|(index, plan)| Some((index, plan.as_ref()?))) {
        windows.extend(plan.singles.iter().chain([&plan.stretch]).cloned());
        owners.extend((0..=plan.singles.len()).map(|at| Owner {
            plan: index,
            channels: plan.channels,
            is_stretch: at == plan.singles.len(),
        }));
    }
    let rows = |index: usize, window: Window| -> Vec<f32> {
        let Owner { channels, is_stretch, .. } = owners[index];
        let step = step(&windows[index], if is_stretch { STRETCH_VALUES } else { SINGLE_VALUES });
        channels.iter().flat_map(|&channel| window.row(channel as usize).iter().step_by(step)).copied().collect()
    };
    traces.cut(&windows, rate, rows, |index, rows| {
        let Some(plan) = &mut plans[owners[index].plan] else { return };
        if owners[index].is_stretch { &mut plan.stretch_rows } else { &mut plan.single_rows }.extend(rows);
    })?;
    Ok(plans.into_par_iter().map(|plan| plan.map(Plan::packed)).collect())
}

impl<'a> Plan<'a> {
    fn new(cluster: &'a Cluster, traces: &Traces, rate: f64, choice: &Choice) -> Option<Self> {
        let channels = &cluster.waveform.as_ref()?.channels;
        let singles = traces.spikes(cluster, rate, choice);
        let middle = spike_time(singles.first()?, rate);
        let reach = samples_in(STRETCH_MS / 2.0, rate);
        Some(Self {
            cluster,
            channels: &channels[..channels.len().min(CHANNELS)],
            singles,
            stretch: middle.saturating_sub(reach)..(middle + reach).min(traces.samples),
            single_rows: Vec::new(),
            stretch_rows: Vec::new(),
        })
    }

    fn packed(self) -> Excerpt {
        let channels = self.channels.len();
        let times = &self.cluster.times;
        let from = times.partition_point(|&time| time < self.stretch.start);
        let inside = times[from..].iter().take_while(|&&time| time < self.stretch.end);
        Excerpt {
            singles: Packed::new(&self.single_rows, self.single_rows.len() / channels / self.singles.len()),
            single_step: step(&self.singles[0], SINGLE_VALUES),
            stretch: Packed::new(&self.stretch_rows, self.stretch_rows.len() / channels),
            stretch_step: step(&self.stretch, STRETCH_VALUES),
            first_sample: self.stretch.start,
            marks: inside.map(|time| time - self.stretch.start).collect(),
        }
    }
}
