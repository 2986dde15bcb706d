//! Finding the events in a chunk that are too wide or too large for a neuron.

use std::ops::Range;

use spikecube_analysis::curate::{Footprint, REACH_UM, can_tell_by_footprint, is_wide_and_instant};
use spikecube_base::{dot, median};
use spikecube_core::{Buffer, Device};
use spikecube_model::{Preprocessing, Probe};
use spikecube_synapse::{
    Neighbourhoods, Spikes, Window,
    extract::{ExtractOptions, extract_snippets},
};

use super::noise::{Levels, Meter};
use crate::Result;

/// A cell is loud at this multiple of the noise floor, and is looked at if three quarters of a region's channels are.
pub(super) const LOUD_CELL: f32 = 10.0;
/// A region has at least this many channels, where its shank has them: a network's burst can fill fewer.
const REGION_CHANNELS: usize = 16;
/// This many small shanks make one region together, since no neuron is on most of them.
const FEWEST_SHANKS: usize = 3;
/// From this many channels on, an event that passes the artefact threshold on most of them is one, whatever its shape.
const MANY_CHANNELS: usize = 24;
/// On a tetrode it must be about the same on all, and this multiple of the threshold: larger than any spike.
const FEWEST_CHANNELS: usize = 4;
const EVEN: f32 = 0.5;
const BUNDLE_THRESHOLDS: f32 = 4.0;
/// Neurons that fire together can fill a stretch of a shank, but their field is under this share of its top on the outermost
/// of this many parts, at both ends. An artefact comes from far away, and reaches one end at least.
const FADED: f64 = 0.35;
const END_PARTS: usize = 8;
/// Of more events in a chunk, the loudest this many are looked at.
const MOST_EVENTS: usize = 512;

/// Channels that one artefact would reach together.
#[derive(Debug)]
pub(crate) struct Region {
    pub channels: Vec<usize>,
    pub extent_um: f64,
}

impl Region {
    pub fn new(probe: &Probe, channels: Vec<usize>) -> Self {
        let span = |axis: usize| {
            let along = || channels.iter().map(|&channel| probe.positions()[channel][axis]);
            along().fold(f64::NEG_INFINITY, f64::max) - along().fold(f64::INFINITY, f64::min)
        };
        Self { extent_um: span(0).hypot(span(1)), channels }
    }

    /// Whether a footprint on its channels, which are in the order of their depths, fades at both ends.
    fn encloses(&self, footprint: &Footprint) -> bool {
        let sizes = || footprint.sizes.iter().map(|size| size.abs());
        let end = self.channels.len().div_ceil(END_PARTS);
        let mut descending: Vec<f32> = sizes().collect();
        descending.sort_by(|a, b| b.total_cmp(a));
        let faded = median(descending.into_iter().take(end)).map(|top| FADED * top);
        self.extent_um.is_finite() && median(sizes().take(end)) < faded && median(sizes().rev().take(end)) < faded
    }

    /// Whether it has room to tell an artefact from a neuron, and to take one out and leave the other.
    pub fn is_wide(&self) -> bool {
        can_tell_by_footprint(self.channels.len(), self.extent_um)
    }
}

/// Stretches of each shank that overlap by half; and all the channels together, if the shanks are many and small.
fn regions(probe: &Probe) -> Vec<Region> {
    let shanks = probe.channels_by_shank();
    let depth = |channel: usize| probe.positions()[channel][1];
    let mut regions = Vec::new();
    for mut channels in shanks.values().cloned() {
        channels.sort_by(|&a, &b| depth(a).total_cmp(&depth(b)));
        let within = channels.partition_point(|&channel| depth(channel) <= depth(channels[0]) + REACH_UM);
        let len = within.max(REGION_CHANNELS).min(channels.len());
        let last = channels.len() - len;
        let firsts = (0..last).step_by(len.div_ceil(2)).chain([last]);
        regions.extend(firsts.map(|first| Region::new(probe, channels[first..first + len].to_vec())));
    }
    if shanks.len() >= FEWEST_SHANKS && regions.iter().any(|region| !region.is_wide()) {
        regions.insert(0, Region { channels: (0..probe.channels()).collect(), extent_um: f64::INFINITY });
    }
    regions.retain(|region| region.channels.len() >= FEWEST_CHANNELS);
    regions
}

/// One artefact in a chunk.
#[derive(Debug, Clone)]
pub(crate) struct Event {
    /// The samples that are loud, and the first of the window around the loudest.
    pub loud: Range<usize>,
    pub first: usize,
    /// The index of its region.
    pub region: usize,
    /// Its course in that window, with a norm of 1.
    pub course: Vec<f32>,
    /// Its largest value, with the sample and channel of that.
    pub peak: f32,
    pub sample: usize,
    pub channel: usize,
}

/// Cells in a row that are loud on most of a region.
pub(crate) struct Candidate {
    cells: Range<usize>,
    loudest: usize,
    power: f32,
    region: usize,
}

pub(crate) struct ArtefactFinder {
    meter: Meter,
    sample_rate: f64,
    threshold: f32,
    floors: Vec<f32>,
    pub regions: Vec<Region>,
    /// Each channel alone.
    alone: Neighbourhoods,
}

impl ArtefactFinder {
    pub fn new(device: &Device, preprocessing: &Preprocessing) -> Result<Self> {
        let probe = preprocessing.sorted_probe()?;
        Ok(Self {
            meter: Meter::new(preprocessing.sample_rate),
            sample_rate: preprocessing.sample_rate,
            threshold: preprocessing.artefact_threshold as f32,
            floors: preprocessing.channels.iter().map(|channel| channel.filtered_floor as f32).collect(),
            regions: regions(&probe),
            alone: Neighbourhoods::new(device, &probe, 0.0, 1)?,
        })
    }

    /// The samples of an event's window.
    pub fn samples(&self) -> usize {
        2 * self.meter.cell
    }

    /// `[window, channel, sample]`, of windows inside the traces that start at `firsts`.
    pub fn windows(&self, traces: &Buffer<f32, 2>, firsts: impl Iterator<Item = usize>) -> Result<Vec<f32>> {
        let channels = self.floors.len() as u32;
        let each = firsts.flat_map(|first| (0..channels).map(move |channel| (first as u32, channel)));
        let spikes = Spikes::from_pairs(traces.device(), each)?;
        let window = Window::new(0, self.samples())?;
        let snippets = extract_snippets(traces, &spikes, &self.alone, window, &ExtractOptions::default())?;
        Ok(snippets.kept.count.take(&snippets.values)?)
    }

    /// A region's rows of one window.
    pub fn on_region(&self, window: &[f32], region: usize) -> Vec<f32> {
        let samples = self.samples();
        self.regions[region]
            .channels
            .iter()
            .flat_map(|&channel| &window[channel * samples..][..samples])
            .copied()
            .collect()
    }

    /// `powers` is `[channel, cell]`, and `level` gives the noise around a channel and sample as a multiple of the usual.
    /// Where regions overlap in time, the one that is loudest on average stands for all.
    pub fn candidates(&self, powers: &[f32], level: impl Fn(usize, usize) -> f32) -> Vec<Candidate> {
        let cells = powers.len() / self.floors.len();
        let mut all = Vec::new();
        for (region, Region { channels, .. }) in self.regions.iter().enumerate() {
            let mut counts = vec![0u32; cells];
            for &channel in channels {
                let loud = LOUD_CELL * self.floors[channel];
                for (count, &power) in counts.iter_mut().zip(&powers[channel * cells..]) {
                    *count += u32::from(power > loud);
                }
            }
            let is_most = |count: usize| 4 * count >= 3 * channels.len();
            // In a bout of noise, loud is louder.
            let is_loud = |cell: usize| {
                let beyond_bout = |&&channel: &&usize| {
                    let floor = self.floors[channel] * level(channel, cell * self.meter.cell);
                    powers[channel * cells + cell] > LOUD_CELL * floor
                };
                is_most(counts[cell] as usize) && is_most(channels.iter().filter(beyond_bout).count())
            };
            let power = |cell: usize| {
                channels.iter().map(|&channel| powers[channel * cells + cell]).sum::<f32>() / channels.len() as f32
            };
            let loud: Vec<usize> = (0..cells).filter(|&cell| is_loud(cell)).collect();
            // The filter's ringing passes through 0 for a cell.
            for run in loud.chunk_by(|a, b| b - a <= 2) {
                let loudest = run.iter().copied().max_by(|&a, &b| power(a).total_cmp(&power(b))).unwrap_or(run[0]);
                all.push(Candidate { cells: run[0]..run[run.len() - 1] + 1, loudest, power: power(loudest), region });
            }
        }
        all.sort_by(|a, b| {
            let is_wide = |candidate: &Candidate| self.regions[candidate.region].is_wide();
            is_wide(b).cmp(&is_wide(a)).then(b.power.total_cmp(&a.power))
        });
        let mut taken = vec![false; cells];
        all.retain(|candidate| {
            let is_free = !taken[candidate.cells.clone()].contains(&true);
            taken[candidate.cells.clone()].iter_mut().for_each(|taken| *taken |= is_free);
            is_free
        });
        all.truncate(MOST_EVENTS);
        all.sort_by_key(|candidate| candidate.loudest);
        all
    }

    /// The artefacts in filtered, unreferenced traces, in order. `powers` and `levels` are theirs.
    pub fn find(&self, traces: &Buffer<f32, 2>, powers: &Buffer<f32, 2>, levels: &Levels) -> Result<Vec<Event>> {
        if self.regions.is_empty() || traces.shape()[1] < self.samples() {
            return Ok(Vec::new());
        }
        self.judge(traces, &self.candidates(&powers.to_vec()?, |channel, sample| levels.around(channel, sample)))
    }

    /// The artefacts among the `candidates` of traces that hold a whole window.
    pub fn judge(&self, traces: &Buffer<f32, 2>, candidates: &[Candidate]) -> Result<Vec<Event>> {
        if candidates.is_empty() {
            return Ok(Vec::new());
        }
        let samples = self.samples();
        let cell = self.meter.cell;
        let first = |candidate: &Candidate| {
            (candidate.loudest * cell).saturating_sub(cell / 2).min(traces.shape()[1] - samples)
        };
        let windows = self.windows(traces, candidates.iter().map(first))?;
        let judge = |(candidate, window): (&Candidate, &[f32])| {
            let region = &self.regions[candidate.region];
            let waveform = self.on_region(window, candidate.region);
            let footprint = Footprint::of(&waveform, samples);
            let passes = |threshold: f32| {
                let passing = waveform.chunks(samples).filter(|row| row.iter().any(|value| value.abs() > threshold));
                2 * passing.count() > region.channels.len()
            };
            let is_artefact = match region.is_wide() {
                true if is_wide_and_instant(&waveform, samples, region.extent_um, self.sample_rate)
                    && !region.encloses(&footprint) =>
                {
                    true
                }
                _ if region.channels.len() >= MANY_CHANNELS && passes(self.threshold) => {
                    footprint.evenness() >= EVEN || !is_one_source(&waveform, &footprint)
                }
                _ => footprint.evenness() >= EVEN && passes(BUNDLE_THRESHOLDS * self.threshold),
            };
            let (at, peak) = waveform.iter().map(|value| value.abs()).enumerate().max_by(|a, b| a.1.total_cmp(&b.1))?;
            is_artefact.then(|| Event {
                loud: candidate.cells.start * cell..candidate.cells.end * cell,
                first: first(candidate),
                region: candidate.region,
                course: footprint.course,
                peak,
                sample: first(candidate) + at % samples,
                channel: region.channels[at / samples],
            })
        };
        Ok(candidates.iter().zip(windows.chunks(self.floors.len() * samples)).filter_map(judge).collect())
    }
}

/// Whether one course holds most of a waveform, as it does of a giant neuron's.
fn is_one_source(waveform: &[f32], footprint: &Footprint) -> bool {
    2.0 * dot(&footprint.sizes, &footprint.sizes) > dot(waveform, waveform)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_neurons_fade_at_both_ends_and_an_artefact_does_not() {
        let region = Region { channels: (0..32).collect(), extent_um: 310.0 };
        let encloses = |size: &dyn Fn(f32) -> f32| {
            let sizes: Vec<f32> = (0..32).map(|channel| size(10.0 * channel as f32)).collect();
            region.encloses(&Footprint::of(&sizes, 1))
        };
        let field = |um: f32| 1.0 / (1.0 + (um / 35.0).powi(2));
        assert!(encloses(&|y| field(y - 80.0) + field(y - 200.0)));
        assert!(!encloses(&|_| 1.0));
        assert!(!encloses(&|y| (-y / 150.0).exp()));
        assert!(!encloses(&|y| (-(y - 155.0).abs() / 300.0).exp()));
    }
}
