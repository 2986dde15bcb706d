//! What the page shows of one unit.

use serde::Serialize;
use spikecube_analysis::metrics::Train;
use spikecube_base::median;
use spikecube_io::phy::Folder;

use crate::{
    clock::Clock,
    thin::{short, spread},
    waveform::Waveform,
};

/// The most spikes in the plot of amplitudes, and in the medians of amplitude and position.
const PLOTTED: usize = 400;

/// The autocorrelogram has this many bins on each side, of about this width.
const BINS: f64 = 60.0;
const BIN_MS: f64 = 0.5;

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
    /// Lag 0 starts the second half.
    autocorrelogram: Option<Vec<u64>>,
    ticks: Vec<u16>,
    amplitudes: Vec<f32>,
}

impl<'a> Unit<'a> {
    /// `spikes` are the indices of its spikes, at least one; `gains` are as for [`Waveform::new`].
    pub fn new(folder: &'a Folder, id: u32, spikes: &[usize], clock: &Clock, gains: Option<&[f64]>) -> Self {
        let times: Vec<_> = spikes.iter().map(|&spike| folder.sorting.times()[spike]).collect();
        let some = || spread(spikes.iter().copied(), PLOTTED);
        // After a merge in Phy a unit has several templates.
        let template = folder.spike_templates.as_ref().map_or(id, |all| commonest(some().map(|at| all[at]).collect()));
        let waveform = Waveform::new(folder, template as usize, gains);
        let peak = waveform.as_ref().map(|waveform| waveform.peak);
        let scale = peak.unwrap_or(1.0);
        let amplitudes: Vec<_> =
            folder.amplitudes.iter().flat_map(|all| some().map(|spike| short(all[spike] * scale))).collect();

        let of_spikes = folder.spike_positions.as_ref().and_then(|all| {
            let [x, y] = [0, 1].map(|axis| finite_median(some().map(|spike| all[spike][axis])));
            Some([x?, y?])
        });
        let of_channel =
            || Some(folder.channel_positions.as_ref()?[waveform.as_ref()?.channels[0]].map(|um| um as f32));
        Self {
            id,
            label: folder.labels.get(&id),
            spikes: spikes.len(),
            position: of_spikes.or_else(of_channel),
            amplitude: finite_median(amplitudes.iter().copied()).or(peak),
            scale,
            values: folder.columns.values().map(|column| column.get(&id).copied()).collect(),
            autocorrelogram: autocorrelogram(&times, folder.sorting.sample_rate()),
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
