//! Template matching that resolves colliding spikes: fit, subtract, and look again.

mod arguments;
mod bound_kernel;
mod factors;
mod fit_kernel;
mod host;
mod host_groups;
mod host_scores;
mod host_search;
mod kernel;
mod rivals;
mod score_kernel;
mod set;
mod take_kernel;
mod template;

use std::ops::Range;

pub use set::TemplateSet;
use spikecube_core::{Buffer, Count, Real, Result, ensure, interop};
pub use template::Template;

/// The rank of the factorisation that templates are searched with. They are fitted and subtracted in full.
const RANK: usize = 3;
/// A template has at most one spike in each block of this many samples.
const BLOCK: usize = 16;
/// How often a spike is fitted in all. The search is approximate, so it could ask for the same refit for ever.
const MOST_FITS: u32 = 3;
/// The weights of the four nearest pairs of scores in the score midway between two. They are fitted by least squares,
/// and right to 2% up to a sixth of the sample rate.
const MIDWAY: [f32; 4] = [0.6215, -0.1671, 0.0602, -0.0146];
/// The search's traces and scores start this many of its steps before the first sample, and so reach as far past a block.
const LEAD: usize = MIDWAY.len();
/// The words of a [`Match`] on a device: its fields in order, the floats by their bits.
const WORDS: usize = 5;

/// What [`match_templates`] takes for a spike. Energies are in units of the noise's variance along a template.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct MatchOptions {
    /// The least drop in energy, less the amplitude's penalty, that makes a spike. By default 25.
    pub min_gain: f32,
    /// The standard deviation expected of amplitudes around 1: the penalty is `((a − 1) / spread)²`. By default 0.2.
    pub amplitude_spread: f32,
    /// The least amplitude, above 0. By default 0.4.
    pub min_amplitude: f32,
    /// The largest amplitude. By default 2.5.
    pub max_amplitude: f32,
    /// Rounds of fitting and subtracting, from 1 to 1,000; one spike of each collision is fitted in each. By default 20.
    pub rounds: usize,
    /// The search takes every sample (1, the default) or every second one (2), which is about three times as fast and
    /// suits traces that are low-passed at a fifth of their sample rate or less. Spikes are fitted on every sample.
    pub search_step: usize,
}

impl Default for MatchOptions {
    fn default() -> Self {
        Self {
            min_gain: 25.0,
            amplitude_spread: 0.2,
            min_amplitude: 0.4,
            max_amplitude: 2.5,
            rounds: 20,
            search_step: 1,
        }
    }
}

/// One spike that [`match_templates`] found.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Match {
    /// The sample at the template's centre.
    pub sample: u32,
    /// The template's index in the set.
    pub template: u32,
    /// The factor on the template.
    pub amplitude: f32,
    /// How much later than `sample` the spike is, within ±0.5.
    pub shift: f32,
    /// The drop in energy, less the amplitude's penalty.
    pub gain: f32,
}

impl Match {
    /// The multiples of the template, a sample early, in place and a sample late, whose sum was subtracted.
    pub fn weights(&self) -> [f32; 3] {
        lagrange(self.shift).map(|weight| self.amplitude * weight)
    }
}

/// The weights of the template a sample early, in place and a sample late that make it `shift` samples late.
fn lagrange(shift: f32) -> [f32; 3] {
    [shift * (shift - 1.0) / 2.0, 1.0 - shift * shift, shift * (shift + 1.0) / 2.0]
}

/// The spikes that [`match_templates`] found, on the device.
#[derive(Debug)]
pub struct Matches {
    /// `[spike, WORDS]`, in any order. An amplitude of 0 is a spike that was taken back.
    words: Buffer<u32, 2>,
    count: Count,
}

impl Matches {
    /// Downloads them, by template and then by time. The list has room for any result, so this fails only if the device did.
    pub fn to_vec(&self) -> Result<Vec<Match>> {
        let unpack = |&[sample, template, amplitude, shift, gain]: &[u32; WORDS]| {
            let [amplitude, shift, gain] = [amplitude, shift, gain].map(f32::from_bits);
            Match { sample, template, amplitude, shift, gain }
        };
        let mut matches: Vec<Match> = self.count.take(&self.words)?.as_chunks().0.iter().map(unpack).collect();
        matches.retain(|spike| spike.amplitude != 0.0);
        matches.sort_unstable_by_key(|spike| u64::from(spike.template) << 32 | u64::from(spike.sample));
        Ok(matches)
    }
}

/// The sizes that the host and the kernels both work from. A position is the first sample of a template's window.
#[derive(Clone, Copy)]
struct Plan {
    samples: usize,
    /// Positions from 1 up to, and not including, this one leave a sample free on either side of the window.
    positions: usize,
    blocks: usize,
    /// Spikes more than this many blocks apart share no sample.
    reach: usize,
    /// See [`MatchOptions::search_step`].
    step: usize,
}

impl Plan {
    /// The blocks within reach of one.
    fn around(&self, block: usize) -> Range<usize> {
        block.saturating_sub(self.reach)..self.blocks.min(block + self.reach + 1)
    }
}

/// Finds the spikes of `templates` in `[channel, sample]` traces, and subtracts them, leaving the residual.
///
/// The traces should be whitened. The search lowers the residual's energy plus, for each spike, `min_gain`, its
/// template's [cost](Template::with_cost) and the amplitude's penalty. In each round every template offers its best
/// position in each block of 16 samples, with the score that its peak reaches between samples, or a refit of the spike
/// that it has there. An offer above `min_gain` is taken unless a better one is near in time on a
/// template that shares a channel; ties go to the lower template, then the earlier sample. The spike's amplitude and
/// its shift below one sample are fitted, and it is subtracted; a refit that falls to `min_gain` takes it back. No spike
/// is found across a sample that is not finite.
///
/// A set prepares itself at its first match with each `search_step`. Traces of no samples get that done ahead.
///
/// Fails if the set is of another device or channel count, or an option is out of range.
///
/// ```
/// use spikecube_core::{Buffer, Device};
/// use spikecube_synapse::{Window, matching::*};
///
/// let device = Device::host();
/// let template = Template::new(vec![0], vec![-5.0, -10.0, -5.0])?;
/// let set = TemplateSet::new(&device, 1, Window::new(1, 2)?, &[template])?;
/// let mut traces = Buffer::from_slice(&device, [1, 7], &[0.0f32, 0.0, -5.0, -10.0, -5.0, 0.0, 0.0])?;
/// let found = match_templates(&mut traces, &set, &MatchOptions::default())?.to_vec()?;
/// assert_eq!((found[0].sample, found[0].amplitude), (3, 1.0));
/// assert_eq!(traces.to_vec()?, [0.0; 7]);
/// # Ok::<(), spikecube_core::Error>(())
/// ```
pub fn match_templates<F: Real>(
    traces: &mut Buffer<F, 2>,
    templates: &TemplateSet,
    options: &MatchOptions,
) -> Result<Matches> {
    let (device, [channels, samples]) = (traces.device().clone(), traces.shape());
    templates.check(&device, channels)?;
    let &MatchOptions { min_gain, amplitude_spread, min_amplitude, max_amplitude, rounds, search_step } = options;
    ensure!(min_gain > 0.0, "min_gain is {min_gain}: use a positive number");
    ensure!(amplitude_spread >= 1e-3, "the amplitudes' spread is {amplitude_spread}: use 0.001 or more");
    ensure!(
        0.0 < min_amplitude && min_amplitude <= max_amplitude,
        "amplitudes from {min_amplitude} to {max_amplitude}: use a least one above 0, and a largest one not below it"
    );
    ensure!((1..=1000).contains(&rounds), "{rounds} rounds of matching: use 1 to 1000");
    ensure!((1..=2).contains(&search_step), "a search step of {search_step} samples: use 1 or 2");
    let len = templates.window().samples();
    let positions = samples.saturating_sub(len);
    let plan =
        Plan { samples, positions, blocks: positions.div_ceil(BLOCK), reach: templates.reach(), step: search_step };
    let found = match interop::queue(&device) {
        _ if templates.is_empty() => Vec::new(),
        // Traces without a window still prepare the set.
        Some(queue) if plan.blocks == 0 => kernel::bounds(queue, templates, plan).map(|_| Vec::new())?,
        None if plan.blocks == 0 => host::groups(templates, plan.step).map(|_| Vec::new())?,
        Some(queue) => return kernel::pursue(queue, traces, templates, options, plan),
        None => host::pursue(traces.as_host_mut()?, templates, options, plan)?,
    };
    let pack = |m: &Match| [m.sample, m.template, m.amplitude.to_bits(), m.shift.to_bits(), m.gain.to_bits()];
    let words: Vec<u32> = found.iter().flat_map(pack).collect();
    Ok(Matches {
        words: Buffer::from_slice(&device, [found.len(), WORDS], &words)?,
        count: Count::exactly(&device, found.len())?,
    })
}
