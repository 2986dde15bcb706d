//! One pass over the sample: what the known units match, and what is left.

use spikecube_synapse::{Spikes, average::WaveformSums};

use super::unit::{Layout, Mean, Shape, Unit};
use crate::{Result, matcher::Matcher, prepare::Prepared, run::Driver};

/// The spikes of one unit or channel that are kept for splitting. More add time and little else.
const MOST_SPIKES: usize = 3000;

#[derive(Clone, Copy)]
pub(super) struct Spike {
    pub knot: usize,
    /// 0 for a spike that no unit matched.
    pub amplitude: f32,
}

/// Spikes on one neighbourhood.
#[derive(Clone, Default)]
pub(super) struct Group {
    pub spikes: Vec<Spike>,
    /// `[spike, component, neighbour]`, of the residual.
    pub features: Vec<f32>,
}

impl Group {
    fn add(&mut self, spike: Spike, features: &[f32]) {
        if self.spikes.len() < MOST_SPIKES {
            self.spikes.push(spike);
            self.features.extend_from_slice(features);
        }
    }
}

pub(super) struct Observed {
    /// Each unit's spikes, and the new ones on each channel; none in a round that does not explore.
    pub matched: Vec<Group>,
    pub found: Vec<Group>,
    pub trains: Vec<Vec<u64>>,
    /// `[unit, knot]`: the count of spikes, and the sums of their amplitudes and of their residuals.
    counts: Vec<u64>,
    amplitudes: Vec<f32>,
    residuals: Vec<f32>,
}

impl Observed {
    /// The unit of all the spikes that `shape` matched.
    pub fn whole(&self, unit: usize, shape: &Shape, layout: &Layout) -> Unit {
        let mean = |(knot, template): (usize, &Vec<f32>)| {
            let at = unit * layout.knots + knot;
            let residuals = self.residuals[at * layout.values()..][..layout.values()].to_vec();
            Mean::of_sums(self.counts[at] as f32, residuals, Some((template, self.amplitudes[at])))
        };
        Unit { channel: shape.channel, knots: shape.knots.iter().enumerate().map(mean).collect() }
    }
}

pub(super) fn observe(
    prepared: &Prepared,
    matcher: &Matcher,
    sample: &[u64],
    exploring: bool,
    driver: &Driver,
) -> Result<Observed> {
    let (run, layout, chunks, shapes) = (prepared.run, prepared.layout(), prepared.chunks(), matcher.shapes);
    let slots: Vec<u32> = shapes.iter().flat_map(|shape| vec![shape.channel; layout.knots]).collect();
    let mut sums = WaveformSums::<f32>::new(run.device, layout.near, run.window, &slots)?;
    let (mut matched, mut found) =
        (vec![Group::default(); shapes.len()], vec![Group::default(); layout.near.channels()]);
    let (mut trains, mut amplitudes) = (vec![Vec::new(); shapes.len()], vec![0.0; slots.len()]);
    // By reversed bits, the first spikes of a group, which are those kept, are spread over the whole sample.
    let mut order: Vec<usize> = (0..sample.len()).collect();
    order.sort_by_key(|at| at.reverse_bits());
    let order: Vec<u64> = order.into_iter().map(|at| sample[at]).collect();

    let work = |chunk: u64| {
        let (mut traces, _) = prepared.whitened(chunk)?;
        let knots = prepared.knots(chunk);
        let matches = matcher.subtract(chunk, &knots, &mut traces)?.spikes;
        if !exploring {
            return Ok((traces, knots, matches, Vec::new(), Vec::new()));
        }
        let new = prepared.detect(chunk, &traces)?;
        let known = matches.iter().map(|spike| (spike.sample, shapes[spike.template as usize].channel));
        let spikes = Spikes::from_pairs(run.device, known.chain(new.iter().copied()))?;
        let features = prepared.basis().transform(&traces, &spikes, layout.near)?.to_vec()?;
        Ok((traces, knots, matches, new, features))
    };
    driver.stream(&order, work, |chunk, (residual, knots, matches, new, features)| {
        let (mut features, mut windows) = (features.chunks(layout.dimensions()), Vec::with_capacity(matches.len()));
        for spike in &matches {
            let unit = spike.template as usize;
            let knot = knots[shapes[unit].channel as usize];
            windows.push((spike.sample, (unit * layout.knots + knot) as u32));
            amplitudes[unit * layout.knots + knot] += spike.amplitude;
            trains[unit].push(chunks.frame(chunk, spike.sample as usize));
            if let Some(features) = features.next() {
                matched[unit].add(Spike { knot, amplitude: spike.amplitude }, features);
            }
        }
        for (&(_, channel), features) in new.iter().zip(features) {
            found[channel as usize].add(Spike { knot: knots[channel as usize], amplitude: 0.0 }, features);
        }
        Ok(sums.add(&residual, &windows)?)
    })?;
    trains.iter_mut().for_each(|train| train.sort_unstable());
    Ok(Observed {
        matched,
        found,
        trains,
        counts: sums.counts().to_vec(),
        amplitudes,
        residuals: sums.sums().to_vec()?,
    })
}
