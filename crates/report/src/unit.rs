//! What the page shows of one unit.

use serde::Serialize;
use spikecube_analysis::metrics::Train;
use spikecube_base::median;

use crate::{
    Review,
    cluster::{Cluster, spike_templates},
    thin::{short, spread},
    waveform::Drawn,
};

/// The most spikes in the plot of amplitudes, and in the medians of amplitude and position.
const PLOTTED: usize = 300;

/// The most parts of a merged unit that are told apart.
const PARTS: usize = 6;

/// A correlogram has this many bins on each side, of about this width.
pub(crate) const BINS: f64 = 60.0;
const BIN_MS: f64 = 0.5;

#[derive(Serialize)]
pub(crate) struct Unit {
    id: u32,
    label: Option<String>,
    spikes: usize,
    /// `[x, y]` in µm.
    pub position: Option<[f32; 2]>,
    /// The peak of its median spike.
    pub amplitude: Option<f32>,
    waveform: Option<Drawn>,
    /// Lag 0 starts the second half.
    autocorrelogram: Option<Vec<u64>>,
    ticks: Vec<u16>,
    amplitudes: Vec<f32>,
    /// Empty if it is as the sorter left it.
    parts: Vec<Part>,
    /// The index in `parts` of each plotted spike, which is past their end for the smallest; empty unless it was merged.
    spike_parts: Vec<usize>,
}

/// The spikes that came from one of the sorter's units.
#[derive(Serialize)]
struct Part {
    unit: u32,
    spikes: usize,
    is_whole: bool,
    /// The peak of their median spike.
    amplitude: Option<f32>,
}

impl Unit {
    pub fn new(review: &Review, cluster: &Cluster) -> Self {
        let Review { folder, clusters, clock, .. } = review;
        let templates = spike_templates(folder);
        let some = || spread(cluster.spikes.iter().copied(), PLOTTED);
        let amplitudes: Vec<_> = some().filter_map(|spike| clusters.peak(folder, spike)).map(short).collect();

        let shown = if cluster.is_unchanged() { &[] } else { &cluster.parts[..cluster.parts.len().min(PARTS)] };
        let parts = shown.iter().map(|part| {
            let own = cluster.spikes.iter().filter(|&&spike| templates[spike] == part.template);
            let amplitude = finite_median(own.filter_map(|&spike| clusters.peak(folder, spike))).map(short);
            Part { unit: part.unit, spikes: part.spikes, is_whole: part.is_whole, amplitude }
        });
        let part_of = |spike: usize| shown.iter().position(|part| part.template == templates[spike]).unwrap_or(PARTS);

        let of_spikes = folder.spike_positions.as_ref().and_then(|all| {
            let [x, y] = [0, 1].map(|axis| finite_median(some().map(|spike| all[spike][axis])));
            Some([x?, y?])
        });
        let waveform = cluster.waveform.as_ref();
        let of_channel =
            || Some(folder.channel_positions.as_ref()?[waveform?.channels[0] as usize].map(|um| um as f32));
        Self {
            id: cluster.id,
            label: review.stored_label(cluster).cloned(),
            spikes: cluster.spikes.len(),
            position: of_spikes.or_else(of_channel),
            amplitude: finite_median(amplitudes.iter().copied()).or(waveform.map(|waveform| waveform.peak)),
            waveform: waveform.map(|waveform| waveform.drawn()),
            autocorrelogram: autocorrelogram(&cluster.times, folder.sorting.sample_rate()),
            ticks: spread(cluster.times.iter(), PLOTTED).map(|&time| clock.tick(time)).collect(),
            amplitudes,
            parts: parts.collect(),
            spike_parts: some().filter(|_| shown.len() > 1).map(part_of).collect(),
        }
    }
}

fn finite_median(values: impl Iterator<Item = f32>) -> Option<f32> {
    median(values.filter(|value| value.is_finite())).map(|middle| middle as f32)
}

/// The width of an autocorrelogram's bin, which is a whole number of samples.
pub(crate) fn bin_ms(sample_rate: f64) -> f64 {
    let samples_per_ms = sample_rate / 1e3;
    (BIN_MS * samples_per_ms).round().max(1.0) / samples_per_ms
}

/// `None` for times or a rate that no recording has.
fn autocorrelogram(times: &[u64], sample_rate: f64) -> Option<Vec<u64>> {
    let bin_ms = bin_ms(sample_rate);
    let train = Train::new(times, 0..u64::MAX, sample_rate).ok()?;
    train.autocorrelogram(2.0 * BINS * bin_ms, bin_ms).ok()
}
