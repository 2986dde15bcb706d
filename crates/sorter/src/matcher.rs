//! Matching a chunk with each unit's template for the displacement at that time.

use spikecube_core::Buffer;
use spikecube_synapse::matching::{Match, MatchOptions, TemplateSet, match_templates};

use crate::{
    Result,
    learn::unit::{Shape, templates},
    prepare::Prepared,
};

pub(crate) struct Matcher<'a> {
    prepared: &'a Prepared<'a>,
    pub shapes: &'a [Shape],
    /// `[unit, knot]`.
    set: TemplateSet,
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
        Ok(Self { prepared, shapes, set, options })
    }

    /// Subtracts every spike from a chunk's traces, and gives the chunk's own, by time and then unit.
    ///
    /// `knots` has each channel's.
    pub fn subtract(&self, chunk: u64, knots: &[usize], traces: &mut Buffer<f32, 2>) -> Result<Vec<Match>> {
        if self.shapes.is_empty() {
            return Ok(Vec::new());
        }
        let each = self.shapes[0].knots.len();
        let chosen =
            self.shapes.iter().enumerate().map(|(unit, shape)| (unit * each + knots[shape.channel as usize]) as u32);
        let subset = (each > 1).then(|| self.set.subset(&chosen.collect::<Vec<_>>())).transpose()?;
        let mut matches = match_templates(traces, subset.as_ref().unwrap_or(&self.set), &self.options)?.to_vec()?;
        let own = self.prepared.chunks().own(chunk);
        matches.retain(|spike| own.contains(&(spike.sample as usize)));
        matches.sort_by_key(|spike| spike.sample);
        Ok(matches)
    }
}
