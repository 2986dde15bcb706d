//! Subtracting from a chunk each template's waveform for the displacement at that time.

use std::ops::Range;

use rayon::prelude::*;
use spikecube_base::{Turns, dot};
use spikecube_core::Device;
use spikecube_model::{Matching, Preprocessing, Templates, UnitTemplate};
use spikecube_synapse::matching::{Match, MatchOptions, Template, TemplateSet, match_templates};

use crate::{
    Result,
    detect::window,
    preprocess::{Mixing, Whitened, mixed_rows},
};

/// A match that explains this multiple of its template's energy is part of something over 5 times the template's size.
const OVERWHELMED: f32 = 20.0;
/// So is a match whose amplitude is this many spreads above 1, if this many of those around it repeat their own template
/// within half a window, which no neuron does.
const STRAINED: f32 = 3.5;
const REPEATS: usize = 2;
/// A band that ends under this share of the sample rate is searched at every second sample.
const OVERSAMPLED: f64 = 0.21;
/// A mixing spreads a template over more channels. Those with less energy than this are left out.
const KEPT_ENERGY: f32 = 0.5;
/// A device works in the order queued. With more chunks than this being matched, each worker's other steps wait behind them
/// all, and the workers then do their part on the host at one time, while the device is idle.
const MATCHED_AT_ONCE: usize = 3;

/// What a chunk holds of its own, by time and then template.
#[derive(Default)]
pub(crate) struct Subtracted {
    pub spikes: Vec<Match>,
    /// The best match to each event that is too large for any unit, such as an electrode's pop.
    pub transients: Vec<Match>,
}

pub(crate) struct Subtractor<'a> {
    templates: &'a Templates,
    /// `[template, bin]`.
    pub each: Vec<Template>,
    pub set: TemplateSet,
    pub options: MatchOptions,
    /// How far each template's peak is from its centre, if spikes are to be timed by their peaks.
    pub peak_offsets: Option<Vec<f32>>,
    /// None on the host.
    turns: Option<Turns>,
}

pub(crate) fn search_step(preprocessing: &Preprocessing) -> usize {
    if preprocessing.band_hz[1] <= OVERSAMPLED * preprocessing.sample_rate { 2 } else { 1 }
}

/// A waveform on the channels where it is not 0, and on the first.
fn sparse(channels: &[u32], waveform: &[f32], cost: f32) -> Result<Template> {
    let rows = channels.iter().zip(waveform.chunks(waveform.len() / channels.len()));
    let is_used = |(channel, row): &(&u32, &[f32])| **channel == channels[0] || row.iter().any(|&value| value != 0.0);
    let (channels, rows): (Vec<u32>, Vec<&[f32]>) = rows.filter(is_used).unzip();
    Ok(Template::new(channels, rows.concat())?.with_cost(cost)?)
}

/// A template as it is in traces that were mixed.
fn mixed(template: &Template, mixings: &[Mixing]) -> Result<Template> {
    if !mixings.iter().any(|mixing| mixing.changes(template.channels())) {
        return Ok(template.clone());
    }
    let main = template.channels()[0];
    let samples = template.waveform().len() / template.channels().len();
    let mut rows = mixed_rows(template.channels(), template.waveform(), mixings);
    let mut channels = vec![main];
    let mut waveform = rows.remove(&main).unwrap_or_else(|| vec![0.0; samples]);
    for (channel, row) in rows.into_iter().filter(|(_, row)| dot(row, row) >= KEPT_ENERGY) {
        channels.push(channel);
        waveform.extend(row);
    }
    Ok(Template::new(channels, waveform)?.with_cost(template.cost())?)
}

impl<'a> Subtractor<'a> {
    pub fn new(
        device: &Device,
        preprocessing: &Preprocessing,
        templates: &'a Templates,
        matching: &Matching,
    ) -> Result<Self> {
        let least_gain = |template: &UnitTemplate| matching.for_rate(template.rate_hz).threshold.powi(2) as f32;
        let mut options = MatchOptions::default();
        options.min_gain = templates.list.iter().map(least_gain).fold(matching.threshold.powi(2) as f32, f32::min);
        let each = templates.list.par_iter().flat_map_iter(|template| {
            let cost = least_gain(template) - options.min_gain;
            template.displaced.iter().map(move |waveform| sparse(&template.channels, waveform, cost))
        });
        let each: Vec<Template> = each.collect::<Result<_>>()?;
        options.amplitude_spread = matching.amplitude_spread as f32;
        options.rounds = matching.rounds;
        options.search_step = search_step(preprocessing);
        Ok(Self {
            set: TemplateSet::new(device, preprocessing.channels.len(), window(preprocessing)?, &each)?,
            each,
            peak_offsets: None,
            turns: (!device.is_host()).then(|| Turns::new(MATCHED_AT_ONCE)),
            templates,
            options,
        })
    }

    /// Gives each spike the sample nearest its peak. A template whose peak lies between two samples fits at either.
    pub fn timing_peaks(self) -> Self {
        let centre = self.set.window().before();
        let offset = |template: &UnitTemplate| match template.mean.get(centre.saturating_sub(1)..centre + 2) {
            Some(&[before, at, after]) if at.abs() >= before.abs().max(after.abs()) && before + after != 2.0 * at => {
                (before - after) / (2.0 * (before - 2.0 * at + after))
            }
            _ => 0.0,
        };
        Self { peak_offsets: Some(self.templates.list.iter().map(offset).collect()), ..self }
    }

    /// The displacement bin of a template in a chunk.
    pub fn bin(&self, template: usize, whitened: &Whitened) -> usize {
        self.templates.bins.of(whitened.displacement_um[self.templates.list[template].main_channel()])
    }

    /// Whether a match passes its template's threshold in noise of this variance.
    pub fn passes(&self, spike: &Match, variance: f32) -> bool {
        let cost = self.each[spike.template as usize * self.templates.bins.count].cost();
        variance == 1.0 || spike.gain > variance * (self.options.min_gain + cost)
    }

    /// Subtracts every spike from a chunk's traces, and gives those at its `own` samples.
    pub fn subtract(&self, whitened: &mut Whitened, own: &Range<usize>) -> Result<Subtracted> {
        if self.templates.list.is_empty() {
            return Ok(Subtracted::default());
        }
        let bins = self.templates.bins.count;
        let index = |template: usize| (template * bins + self.bin(template, whitened)) as u32;
        let indices: Vec<u32> = (0..self.templates.list.len()).map(index).collect();
        let mut chosen: Vec<&Template> = indices.iter().map(|&index| &self.each[index as usize]).collect();
        let changed: Vec<Template>;
        let own_set = if whitened.mixings.is_empty() {
            (bins > 1).then(|| self.set.subset(&indices)).transpose()?
        } else {
            changed = chosen.par_iter().map(|template| mixed(template, &whitened.mixings)).collect::<Result<_>>()?;
            chosen = changed.iter().collect();
            Some(TemplateSet::new(whitened.traces.device(), whitened.traces.shape()[0], self.set.window(), &changed)?)
        };
        let set = own_set.as_ref().unwrap_or(&self.set);
        let turn = self.turns.as_ref().map(Turns::take);
        let mut matches = match_templates(&mut whitened.traces, set, &self.options)?.to_vec()?;
        drop(turn);
        matches.retain(|spike| {
            let channel = self.templates.list[spike.template as usize].main_channel();
            self.passes(spike, whitened.variance(channel, spike.sample as usize))
        });
        if let Some(offsets) = &self.peak_offsets {
            for spike in &mut matches {
                let late = spike.shift + offsets[spike.template as usize];
                spike.sample = spike.sample.saturating_add_signed(late.round_ties_even() as i32);
            }
        }
        matches.sort_by_key(|spike| spike.sample);
        let mut subtracted = self.without_transients(matches, &chosen);
        for list in [&mut subtracted.spikes, &mut subtracted.transients] {
            list.retain(|spike| own.contains(&(spike.sample as usize)));
        }
        Ok(subtracted)
    }

    /// Templates pile up on a transient and leave most of it, which would swamp their means. So a match that is
    /// overwhelmed, or strained amid a pile, is dropped with every lesser one that overlaps it. `matches` are in time order.
    pub fn without_transients(&self, matches: Vec<Match>, templates: &[&Template]) -> Subtracted {
        let reach = self.set.window().samples() as u32;
        let channels = |spike: &Match| &self.templates.list[spike.template as usize].channels;
        let energy = |spike: &Match| templates[spike.template as usize].energy();
        let overwhelmed = |spike: &Match| spike.gain > OVERWHELMED * energy(spike);
        let strained = |spike: &Match| spike.amplitude > 1.0 + STRAINED * self.options.amplitude_spread;
        let mut kept = vec![true; matches.len()];
        let mut transients = Vec::new();
        for spike in matches.iter().filter(|spike| overwhelmed(spike) || strained(spike)) {
            let first = matches.partition_point(|other| other.sample + reach < spike.sample);
            let end = matches.partition_point(|other| other.sample <= spike.sample + reach);
            let overlaps = |&at: &usize| channels(&matches[at]).iter().any(|channel| channels(spike).contains(channel));
            let pile: Vec<usize> = (first..end).filter(overlaps).collect();
            let repeats = |&&at: &&usize| {
                let mut earlier = matches[first..at].iter().filter(|other| other.template == matches[at].template);
                earlier.any(|other| matches[at].sample - other.sample < reach / 2)
            };
            if overwhelmed(spike) || pile.iter().filter(repeats).count() >= REPEATS {
                pile.iter().for_each(|&at| kept[at] &= matches[at].gain > spike.gain);
                transients.extend(pile.iter().all(|&at| matches[at].gain <= spike.gain).then_some(*spike));
            }
        }
        let spikes = matches.into_iter().zip(kept).filter_map(|(spike, kept)| kept.then_some(spike)).collect();
        Subtracted { spikes, transients }
    }
}
