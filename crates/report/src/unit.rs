//! What the page shows of one unit.

use serde::Serialize;
use spikecube_io::phy::Folder;

use crate::{page::Clock, short, spread, waveform::Waveform};

/// The most spikes in the plot of amplitudes, and in the medians of amplitude and position.
const PLOTTED: usize = 400;

/// The autocorrelogram has this many bins on each side, of about this width.
const BINS: usize = 60;
pub(crate) const BIN_S: f64 = 0.5e-3;

#[derive(Serialize)]
pub(crate) struct Unit<'a> {
    id: u32,
    label: Option<&'a String>,
    spikes: usize,
    /// `[x, y]` in µm.
    pub position: Option<[f32; 2]>,
    /// The peak of its median spike.
    amplitude: Option<f32>,
    /// A spike's peak is this times its stored amplitude.
    #[serde(skip)]
    pub scale: f32,
    /// One for each of the folder's columns.
    values: Vec<Option<f64>>,
    waveform: Option<Waveform>,
    /// Lags from 0 up.
    autocorrelogram: Vec<u64>,
    ticks: Vec<u16>,
    amplitudes: Vec<f32>,
}

impl<'a> Unit<'a> {
    /// `spikes` are the indices of its spikes, at least one; `bin` is in samples.
    pub fn new(folder: &'a Folder, id: u32, spikes: &[usize], clock: &Clock, bin: u64) -> Self {
        let times: Vec<_> = spikes.iter().map(|&spike| folder.sorting.times()[spike]).collect();
        let some = || spread(spikes.iter().copied(), PLOTTED);
        // After a merge in Phy a unit has several templates.
        let template = folder.spike_templates.as_ref().map_or(id, |all| commonest(some().map(|at| all[at]).collect()));
        let waveform = Waveform::new(folder, template as usize);
        let peak = waveform.as_ref().map(|waveform| waveform.peak);
        let scale = peak.unwrap_or(1.0);
        let amplitudes: Vec<_> =
            folder.amplitudes.iter().flat_map(|all| some().map(|spike| short(all[spike] * scale))).collect();

        let of_spikes = folder.spike_positions.as_ref().and_then(|all| {
            let [x, y] = [0, 1].map(|axis| median(some().map(|spike| all[spike][axis])));
            Some([x?, y?])
        });
        let of_channel =
            || Some(folder.channel_positions.as_ref()?[waveform.as_ref()?.channels[0]].map(|um| um as f32));
        Self {
            id,
            label: folder.labels.get(&id),
            spikes: spikes.len(),
            position: of_spikes.or_else(of_channel),
            amplitude: median(amplitudes.iter().copied()).or(peak),
            scale,
            values: folder.columns.values().map(|column| column.get(&id).copied()).collect(),
            autocorrelogram: autocorrelogram(&times, bin),
            ticks: spread(times.iter(), PLOTTED).map(|&time| clock.tick(time)).collect(),
            amplitudes,
            waveform,
        }
    }
}

fn commonest(mut values: Vec<u32>) -> u32 {
    values.sort_unstable();
    values.chunk_by(|a, b| a == b).max_by_key(|run| run.len()).map_or(0, |run| run[0])
}

fn median(values: impl Iterator<Item = f32>) -> Option<f32> {
    let mut values: Vec<_> = values.filter(|value| value.is_finite()).collect();
    values.sort_unstable_by(f32::total_cmp);
    values.get(values.len() / 2).copied()
}

/// A bin's spikes are counted at once, so that a dense train costs no more than its bins.
fn autocorrelogram(times: &[u64], bin: u64) -> Vec<u64> {
    let mut counts = vec![0; BINS];
    let mut end = 0;
    for (spike, &time) in times.iter().enumerate() {
        let bin_of = |later: u64| (later - time) / bin;
        end += times[end..].iter().take_while(|&&later| later - time < bin.saturating_mul(BINS as u64)).count();
        let mut near = &times[spike + 1..end];
        while let Some(at) = near.first().map(|&later| bin_of(later)) {
            let inside = near.partition_point(|&later| bin_of(later) == at);
            counts[at as usize] += inside as u64;
            near = &near[inside..];
        }
    }
    counts
}
