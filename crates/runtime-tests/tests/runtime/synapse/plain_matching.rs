//! Template matching as its documentation tells it, in `f64`: every score in every round, from whole waveforms.

use std::collections::BTreeMap;

use spikecube_core::Result;
use spikecube_ops::linalg::dense::symmetric_eigen;
use spikecube_synapse::matching::{MatchOptions, Template};

const BLOCK: usize = 16;
const RANK: usize = 3;
const MOST_FITS: usize = 3;
const MIDWAY: [f64; 4] = [0.6215, -0.1671, 0.0602, -0.0146];

/// `[channel][sample]`.
pub type Rows = Vec<Vec<f64>>;

/// A spike that was fitted. Its amplitude is 0 if a refit took it back.
#[derive(Clone, Copy)]
pub struct Spike {
    pub template: usize,
    /// The first sample of its window.
    pub position: usize,
    pub amplitude: f64,
    pub shift: f64,
    pub gain: f64,
    pub fits: usize,
}

struct Offer {
    template: usize,
    position: usize,
    gain: f64,
}

/// A waveform with one more sample on either side of its window.
struct Widened {
    channels: Vec<usize>,
    rows: Rows,
    cost: f64,
}

impl Widened {
    fn of(template: &Template) -> Self {
        let len = template.waveform().len() / template.channels().len();
        let widen = |row: &[f32]| [&[0.0], row, &[0.0]].concat().into_iter().map(f64::from).collect();
        Self {
            channels: template.channels().iter().map(|&channel| channel as usize).collect(),
            rows: template.waveform().chunks(len).map(widen).collect(),
            cost: template.cost().into(),
        }
    }

    /// The nearest waveform of rank `RANK`.
    fn low_rank(&self) -> Result<Self> {
        let size = self.rows.len();
        let gram: Vec<f64> = self.rows.iter().flat_map(|a| self.rows.iter().map(|b| products(a, b))).collect();
        let mut rows = vec![vec![0.0; self.rows[0].len()]; size];
        for vector in symmetric_eigen(size, &gram)?.vectors.chunks(size).take(RANK) {
            for to in 0..size {
                for from in 0..size {
                    for sample in 0..rows[to].len() {
                        rows[to][sample] += vector[to] * vector[from] * self.rows[from][sample];
                    }
                }
            }
        }
        Ok(Self { channels: self.channels.clone(), rows, cost: self.cost })
    }

    /// Later by `shift`, from -1 to 1 samples: each sample from the parabola through it and its two neighbours.
    fn delayed(&self, shift: f64) -> Self {
        let mut rows = self.rows.clone();
        for (row, from) in rows.iter_mut().zip(&self.rows) {
            for sample in 0..row.len() {
                let before = if sample == 0 { 0.0 } else { from[sample - 1] };
                let after = from.get(sample + 1).copied().unwrap_or(0.0);
                let slope = (after - before) / 2.0;
                let curvature = after - 2.0 * from[sample] + before;
                row[sample] += -shift * slope + shift * shift * curvature / 2.0;
            }
        }
        Self { channels: self.channels.clone(), rows, cost: self.cost }
    }

    fn energy(&self) -> f64 {
        self.rows.iter().map(|row| products(row, row)).sum()
    }

    fn score(&self, traces: &Rows, position: usize) -> f64 {
        let rows = self.channels.iter().zip(&self.rows);
        rows.map(|(&channel, row)| products(row, &traces[channel][position - 1..])).sum()
    }

    /// The score of every `step`-th sample alone, times `step`, where zeros lie around the traces.
    fn thinned_score(&self, traces: &Rows, position: isize, step: usize) -> f64 {
        let of_row = |(&channel, row): (&usize, &Vec<f64>)| {
            let value = |sample: isize| usize::try_from(sample).ok().and_then(|at| traces[channel].get(at));
            (position..).zip(&row[1..]).step_by(step).map(|(at, tap)| tap * value(at).unwrap_or(&0.0)).sum::<f64>()
        };
        step as f64 * self.channels.iter().zip(&self.rows).map(of_row).sum::<f64>()
    }

    /// The score as a search at every `step`-th sample sees it.
    fn searched_score(&self, traces: &Rows, position: usize, step: usize) -> f64 {
        let at = |offset: isize| self.thinned_score(traces, position as isize + offset, step);
        if position.is_multiple_of(step) {
            return at(0);
        }
        MIDWAY.iter().zip((1isize..).step_by(2)).map(|(weight, away)| weight * (at(-away) + at(away))).sum()
    }

    /// That at the top of the parabola through those of a position and its neighbours, if it is their peak.
    fn peak_score(&self, traces: &Rows, position: usize, step: usize) -> f64 {
        let [early, level, late] = [0, 1, 2].map(|next| self.searched_score(traces, position - 1 + next, step));
        let slope = (late - early) / 2.0;
        let curvature = late - 2.0 * level + early;
        if level < early || level < late || curvature >= 0.0 {
            return level;
        }
        let shift = -slope / curvature;
        level + slope * shift + curvature * shift * shift / 2.0
    }

    fn add_to(&self, traces: &mut Rows, position: usize, amplitude: f64) {
        for (&channel, row) in self.channels.iter().zip(&self.rows) {
            for sample in 0..row.len() {
                traces[channel][position - 1 + sample] += amplitude * row[sample];
            }
        }
    }
}

fn products(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn penalty_weight(options: &MatchOptions) -> f64 {
    1.0 / f64::from(options.amplitude_spread).powi(2)
}

/// The amplitude that gains most, and its gain.
fn best_amplitude(score: f64, energy: f64, options: &MatchOptions) -> (f64, f64) {
    let weight = penalty_weight(options);
    let free = (score + weight) / (energy + weight);
    let amplitude = free.clamp(options.min_amplitude.into(), options.max_amplitude.into());
    let drop = 2.0 * amplitude * score - amplitude * amplitude * energy;
    (amplitude, drop - weight * (amplitude - 1.0).powi(2))
}

/// By template and block.
type Spikes = BTreeMap<(usize, usize), Spike>;

/// The offers above the least gain, by template and then by time.
fn offers(traces: &Rows, searched: &[Widened], spikes: &Spikes, options: &MatchOptions) -> Vec<Offer> {
    let weight = penalty_weight(options);
    let step = options.search_step;
    let mut offers = Vec::new();
    for (template, waveform) in searched.iter().enumerate() {
        let energy = waveform.energy();
        let positions: Vec<usize> = (1..(traces[0].len() + 2).saturating_sub(waveform.rows[0].len())).collect();
        for block in positions.chunk_by(|a, b| a / BLOCK == b / BLOCK) {
            let mut best = Offer { template, position: 0, gain: 0.0 };
            match spikes.get(&(template, block[0] / BLOCK)) {
                None => {
                    let mut position = block[0];
                    let mut highest = f64::NEG_INFINITY;
                    for &other in block {
                        let score = waveform.searched_score(traces, other, step);
                        if score > highest {
                            position = other;
                            highest = score;
                        }
                    }
                    let (_, gain) = best_amplitude(waveform.peak_score(traces, position, step), energy, options);
                    best = Offer { template, position, gain: gain - waveform.cost };
                }
                Some(spike) if spike.amplitude != 0.0 && spike.fits < MOST_FITS => {
                    // What one free step of the amplitude would gain.
                    let slope =
                        waveform.searched_score(traces, spike.position, step) - weight * (spike.amplitude - 1.0);
                    best = Offer { template, position: spike.position, gain: slope * slope / (energy + weight) };
                }
                Some(_) => {}
            }
            if best.gain > f64::from(options.min_gain) {
                offers.push(best);
            }
        }
    }
    offers
}

/// Puts back the `old` spike, fits the offer and subtracts it.
fn fit(traces: &mut Rows, waveform: &Widened, offer: &Offer, old: Option<Spike>, options: &MatchOptions) -> Spike {
    let &Offer { template, position, .. } = offer;
    if let Some(old) = old {
        waveform.delayed(old.shift).add_to(traces, position, old.amplitude);
    }
    let [early, level, late] = [-1.0, 0.0, 1.0].map(|shift| waveform.delayed(shift).score(traces, position));
    let slope = (late - early) / 2.0;
    let curvature = late - 2.0 * level + early;
    let shift = if curvature < 0.0 { (-slope / curvature).clamp(-0.5, 0.5) } else { 0.0 };
    let delayed = waveform.delayed(shift);
    let (mut amplitude, gain) = best_amplitude(delayed.score(traces, position), delayed.energy(), options);
    if old.is_some() && gain - waveform.cost <= f64::from(options.min_gain) {
        amplitude = 0.0;
    }
    delayed.add_to(traces, position, -amplitude);
    Spike { template, position, amplitude, shift, gain, fits: old.map_or(1, |old| old.fits + 1) }
}

/// Every spike that was fitted, by template and then by time. It leaves the residual in `traces`.
pub fn pursue(traces: &mut Rows, templates: &[&Template], options: &MatchOptions) -> Result<Vec<Spike>> {
    let whole: Vec<Widened> = templates.iter().map(|template| Widened::of(template)).collect();
    let searched = whole.iter().map(Widened::low_rank).collect::<Result<Vec<_>>>()?;
    let are_rivals = |a: &Offer, b: &Offer| {
        let own = &whole[a.template];
        let share_a_channel = own.channels.iter().any(|channel| whole[b.template].channels.contains(channel));
        // The last position of the earlier block, and the first of the later one.
        let earlier = a.position.min(b.position) / BLOCK * BLOCK + BLOCK - 1;
        let later = a.position.max(b.position) / BLOCK * BLOCK;
        share_a_channel && later < earlier + own.rows[0].len()
    };
    let mut spikes = Spikes::new();
    for _ in 0..options.rounds {
        let offers = offers(traces, &searched, &spikes, options);
        for (index, offer) in offers.iter().enumerate() {
            let is_better = |at: usize| offers[at].gain > offer.gain || offers[at].gain == offer.gain && at < index;
            if !(0..offers.len()).any(|at| is_better(at) && are_rivals(offer, &offers[at])) {
                let slot = (offer.template, offer.position / BLOCK);
                let spike = fit(traces, &whole[offer.template], offer, spikes.get(&slot).copied(), options);
                spikes.insert(slot, spike);
            }
        }
    }
    Ok(spikes.into_values().collect())
}
