//! Matching a chunk with each unit's template for the displacement at that time.

use spikecube_core::Buffer;
use spikecube_synapse::matching::{Match, MatchOptions, TemplateSet, match_templates};

use crate::{
    Result,
    learn::unit::{Shape, templates},
    prepare::Prepared,
};

/// A match that explains this multiple of its template's energy is part of something over 5 times the template's size.
const OVERWHELMED: f32 = 20.0;
/// So is a match whose amplitude is this many spreads above 1, if this many of those around it repeat their own unit
/// within half a window, which no neuron does.
const STRAINED: f32 = 3.5;
const REPEATS: usize = 2;

/// What a chunk holds of its own, by time and then unit.
#[derive(Default)]
pub(crate) struct Matched {
    pub spikes: Vec<Match>,
    /// The best match to each event that is too large for any unit, such as an electrode's pop.
    pub transients: Vec<Match>,
}

pub(crate) struct Matcher<'a> {
    prepared: &'a Prepared<'a>,
    pub shapes: &'a [Shape],
    /// `[unit, knot]`.
    set: TemplateSet,
    energies: Vec<f32>,
    options: MatchOptions,
}

impl<'a> Matcher<'a> {
    pub fn new(prepared: &'a Prepared<'a>, shapes: &'a [Shape]) -> Result<Self> {
        let (run, layout) = (prepared.run, prepared.layout());
        let set = TemplateSet::new(run.device, layout.near.channels(), run.window, &templates(shapes, &layout)?)?;
        let mut options = MatchOptions::default();
        options.min_gain = run.settings.match_threshold.powi(2) as f32;
        options.amplitude_spread = run.settings.amplitude_spread as f32;
        options.rounds = run.settings.match_rounds;
        Ok(Self { prepared, shapes, set, energies: shapes.iter().map(Shape::energy).collect(), options })
    }

    /// Subtracts every spike from a chunk's traces, and gives the chunk's own. `knots` has each channel's.
    pub fn subtract(&self, chunk: u64, knots: &[usize], traces: &mut Buffer<f32, 2>) -> Result<Matched> {
        if self.shapes.is_empty() {
            return Ok(Matched::default());
        }
        let each = self.shapes[0].knots.len();
        let chosen =
            self.shapes.iter().enumerate().map(|(unit, shape)| (unit * each + knots[shape.channel as usize]) as u32);
        let subset = (each > 1).then(|| self.set.subset(&chosen.collect::<Vec<_>>())).transpose()?;
        let mut matches = match_templates(traces, subset.as_ref().unwrap_or(&self.set), &self.options)?.to_vec()?;
        matches.sort_by_key(|spike| spike.sample);
        let (mut matched, own) = (self.without_transients(matches), self.prepared.chunks().own(chunk));
        for list in [&mut matched.spikes, &mut matched.transients] {
            list.retain(|spike| own.contains(&(spike.sample as usize)));
        }
        Ok(matched)
    }

    /// Templates pile up on a transient and leave most of it, which would swamp their means. So a match that is
    /// overwhelmed, or strained amid a pile, is dropped with every lesser one that overlaps it. `matches` are in time order.
    fn without_transients(&self, matches: Vec<Match>) -> Matched {
        let (near, reach) = (self.prepared.layout().near, self.prepared.run.window.samples() as u32);
        let channels = |spike: &Match| near.of(self.shapes[spike.template as usize].channel as usize);
        let overwhelmed = |spike: &Match| spike.gain > OVERWHELMED * self.energies[spike.template as usize];
        let strained = |spike: &Match| spike.amplitude > 1.0 + STRAINED * self.options.amplitude_spread;
        let (mut kept, mut transients) = (vec![true; matches.len()], Vec::new());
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
        Matched {
            spikes: matches.into_iter().zip(kept).filter_map(|(spike, kept)| kept.then_some(spike)).collect(),
            transients,
        }
    }
}
