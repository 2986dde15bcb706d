//! The known units: where they are, when they fire, and what they add to the traces.

use std::{f64::consts::TAU, ops::Range};

use rand::{Rng, seq::IndexedRandom};
use spikecube_model::{Error, Probe, ProbeMotion, Result, Sorting, SourceInfo};

use crate::{
    Donor, GivenUnit, Population,
    donor::{Footprint, Place},
    graft::Graft,
    options::within,
    random::{Key, Use, log_uniform},
    store::Tile,
    train::Train,
    waveform::{Field, Grid, REACH_UM, Shapes, View},
};

/// A random unit lies within this distance of a channel, on each axis, in µm.
const SCATTER_UM: f64 = 18.0;

/// Somas keep this far apart where the probe has room, in µm.
const SPACING_UM: f64 = 20.0;

/// What is known of a unit.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Unit {
    /// `[x, y]` before any drift, and the distance from the probe's plane, in µm.
    pub position: [f64; 3],
    /// The neural channel on which it is largest, before any drift.
    pub channel: usize,
    /// Its peak on that channel, over that channel's noise level.
    pub snr: f64,
    /// Whether its peak is positive.
    pub positive: bool,
    /// Whether it fires in bursts.
    pub bursts: bool,
    /// The donor whose shape it has. Such a unit's position is that of its channel, in the probe's plane.
    pub donor: Option<usize>,
}

/// What a unit's spike looks like.
#[derive(Debug)]
enum Body {
    Generated {
        field: Field,
        shapes: Shapes,
        /// The view from the main channel before any drift. Other views count from it.
        main: View,
    },
    Grafted(Graft),
}

/// A unit's spike and its place.
struct Placed {
    body: Body,
    position: [f64; 3],
    channel: usize,
    positive: bool,
    /// The channels that it can reach at any time.
    near: Vec<usize>,
}

/// The neural channels of a recording.
struct Channels<'a> {
    /// Those that have noise.
    live: Vec<usize>,
    /// In stored units.
    noise: &'a [f64],
    gains: Option<&'a [f64]>,
}

impl Channels<'_> {
    /// Microvolts per stored unit; 1 where that is not known.
    fn gain(&self, channel: usize) -> f64 {
        self.gains.map(|gains| gains[channel]).filter(|gain| gain.is_normal()).unwrap_or(1.0)
    }
}

#[derive(Debug)]
struct Emitter {
    train: Train,
    body: Body,
    /// The channels that it can reach at any time, each with the stored units of a gain of 1.
    channels: Vec<(usize, f64)>,
}

/// The ground truth of a [`Simulation`](crate::Simulation) or an [`Injected`](crate::Injected).
#[derive(Debug)]
pub struct Truth {
    population: Population,
    motion: ProbeMotion,
    sample_rate: f64,
    samples: u64,
    probe: Probe,
    shifts: Vec<f64>,
    /// The lowest and the highest channel.
    span_um: [f64; 2],
    grid: Grid,
    units: Vec<Unit>,
    emitters: Vec<Emitter>,
}

impl Truth {
    /// `noise` has each neural channel's level in stored units; a channel of level 0 gets no spikes.
    pub(crate) fn new(
        info: &SourceInfo,
        noise: &[f64],
        population: &Population,
        donors: &[Donor],
        motion: &ProbeMotion,
    ) -> Result<Self> {
        info.check()?;
        within("the sample rate", info.sample_rate, 1e3..=1e6)?;
        let probe = info.probe.clone().ok_or_else(|| Error::invalid("the recording has no probe: give it one"))?;
        if noise.len() != probe.channels() {
            let (levels, channels) = (noise.len(), probe.channels());
            return Err(Error::invalid(format!("{levels} noise levels for {channels} neural channels: give one each")));
        }
        noise.iter().try_for_each(|&level| within("a noise level", level, 0.0..=1e15))?;
        let shifts = info.sample_shifts.clone().unwrap_or_else(|| vec![0.0; noise.len()]);
        shifts.iter().try_for_each(|&shift| within("a sample shift", shift, -1.0..=1.0))?;
        population.check(probe.channels(), info.samples)?;

        let depths = || probe.positions().iter().map(|position| position[1]);
        let mut truth = Self {
            population: population.clone(),
            motion: motion.clone(),
            sample_rate: info.sample_rate,
            samples: info.samples,
            span_um: [depths().fold(f64::INFINITY, f64::min), depths().fold(f64::NEG_INFINITY, f64::max)],
            probe,
            shifts,
            grid: Grid::new(info.sample_rate),
            units: Vec::new(),
            emitters: Vec::new(),
        };
        let live = (0..noise.len()).filter(|&channel| noise[channel] > 0.0).collect();
        let channels = Channels { live, noise, gains: info.uv_per_bit.as_deref() };
        let noise_uv: Vec<_> = (0..noise.len()).map(|channel| noise[channel] * channels.gain(channel).abs()).collect();
        let footprint = |(number, donor)| Footprint::new(number, donor, &truth.probe, &noise_uv);
        let footprints = donors.iter().enumerate().map(footprint).collect::<Result<Vec<_>>>()?;
        for number in 0..population.given.len() + population.count {
            truth.add_unit(population.given.get(number), &channels, &footprints)?;
        }
        Ok(truth)
    }

    fn add_unit(&mut self, given: Option<&GivenUnit>, channels: &Channels, footprints: &[Footprint]) -> Result<()> {
        let (population, number) = (&self.population, self.units.len() as u64);
        let mut rng = Key::new(population.seed, Use::Unit, number).rng();
        let (field, shapes) = (Field::draw(&mut rng), Shapes::draw(&mut rng, &self.grid));
        let (snr, rate_hz) = (log_uniform(&mut rng, &population.snr), log_uniform(&mut rng, &population.rate_hz));
        let positive = rng.random::<f64>() < population.positive_share;
        let burst_fall = Some(rng.random_range(0.8..0.93)).filter(|_| rng.random::<f64>() < population.burst_share);
        let Channels { live, noise, gains } = channels;
        let wanted = given.and_then(|unit| unit.channel);
        if wanted.map_or(live.is_empty(), |channel| noise[channel] <= 0.0) {
            return Err(Error::invalid(format!("unit {number} has no working channel: give it one with noise")));
        }
        let donor = self.units.len().checked_rem(footprints.len());
        let grafted = donor.and_then(|donor| self.graft(&mut rng, &footprints[donor], wanted, live));
        let donor = donor.filter(|_| grafted.is_some());
        let Placed { body, position, channel, positive, near } =
            grafted.unwrap_or_else(|| self.generate(&mut rng, field, shapes, positive, wanted, live));

        let snr = given.map_or(snr, |unit| unit.snr);
        let peak = match &body {
            Body::Generated { main, .. } => snr * noise[channel] / main.gain * if positive { -1.0 } else { 1.0 },
            Body::Grafted(_) => snr * noise[channel] * channels.gain(channel).signum(),
        };
        let relative_gain = |c: usize| gains.map(|uv| uv[channel] / uv[c]).filter(|r| r.is_finite()).unwrap_or(1.0);
        let channels = near.iter().map(|&c| (c, peak * relative_gain(c))).collect();
        let train = match given.and_then(|unit| unit.times.clone()) {
            Some(mut times) => {
                times.sort_unstable();
                Train::Given(times)
            }
            None => Train::Random { key: Key::new(population.seed, Use::Train, number), rate_hz, burst_fall },
        };
        let bursts = matches!(train, Train::Random { burst_fall: Some(_), .. });
        self.units.push(Unit { position, channel, snr, positive, bursts, donor });
        self.emitters.push(Emitter { train, body, channels });
        Ok(())
    }

    /// A point source in front of the `wanted` channel, or anywhere.
    fn generate(
        &self,
        rng: &mut impl Rng,
        field: Field,
        shapes: Shapes,
        positive: bool,
        wanted: Option<usize>,
        live: &[usize],
    ) -> Placed {
        let (anchor, [x, y]) = match wanted {
            Some(channel) => (channel, self.probe.positions()[channel]),
            None => self.free_place(rng, live, field.height_um),
        };
        let offset = |channel: usize| [self.probe.positions()[channel][0] - x, self.probe.positions()[channel][1] - y];
        let near = self.ever_within(REACH_UM + 2.0 * SCATTER_UM, anchor, live);
        let views = [anchor].into_iter().chain(near.iter().copied()).filter_map(|c| Some((c, field.view(offset(c))?)));
        let (channel, main) =
            views.reduce(|best, next| if next.1.gain > best.1.gain { next } else { best }).expect("the anchor is near");
        let position = [x, y, field.height_um];
        Placed { body: Body::Generated { field, shapes, main }, position, channel, positive, near }
    }

    /// A copy of a donor on the `wanted` channel, or away from the donor; `None` if it could only be its twin.
    fn graft(
        &self,
        rng: &mut impl Rng,
        footprint: &Footprint,
        wanted: Option<usize>,
        live: &[usize],
    ) -> Option<Placed> {
        let position = |channel: usize| [self.probe.positions()[channel][0], self.probe.positions()[channel][1], 0.0];
        let mut places = match wanted {
            Some(channel) => vec![Place { channel, permuted: None }],
            None => footprint.places(&self.probe, live),
        };
        let is_free = |place: &Place| !self.is_crowded(place.channel, position(place.channel));
        if places.iter().any(is_free) {
            places.retain(is_free);
        }
        let Place { channel, permuted } = places.choose(rng)?;
        let graft = Graft::new(permuted.as_ref().unwrap_or(footprint), &self.probe, live, self.sample_rate);
        Some(Placed {
            near: self.ever_within(graft.reach_um, *channel, live),
            body: Body::Grafted(graft),
            position: position(*channel),
            channel: *channel,
            positive: footprint.rows[0].peak() > 0.0,
        })
    }

    /// The live channels that the tissue in front of `anchor` may come within `reach_um` of.
    fn ever_within(&self, reach_um: f64, anchor: usize, live: &[usize]) -> Vec<usize> {
        let motion = self.motion.shanks.get(&self.probe.shanks()[anchor]);
        let moved_um =
            motion.iter().flat_map(|motion| motion.displacement_um()).fold(0.0, |most, um| um.abs().max(most));
        let reach_um = reach_um + self.population.drift_um * (1.0 + self.population.non_rigid) + moved_um;
        live.iter().copied().filter(|&channel| self.probe.distance(anchor, channel) < reach_um).collect()
    }

    /// Whether a position by the shank of `channel` is too near another unit's.
    fn is_crowded(&self, channel: usize, position: [f64; 3]) -> bool {
        self.units.iter().any(|unit| {
            let squares = unit.position.iter().zip(position).map(|(a, b)| (a - b) * (a - b));
            self.probe.shanks()[unit.channel] == self.probe.shanks()[channel]
                && squares.sum::<f64>() < SPACING_UM * SPACING_UM
        })
    }

    /// A channel and a place near it: the first of a few that is clear of other somas, or else the last.
    fn free_place(&self, rng: &mut impl Rng, live: &[usize], height_um: f64) -> (usize, [f64; 2]) {
        let mut tries = 0;
        loop {
            let anchor = live[rng.random_range(0..live.len() as u32) as usize];
            let [x, y] = self.probe.positions()[anchor].map(|at| at + rng.random_range(-SCATTER_UM..SCATTER_UM));
            tries += 1;
            if tries == 20 || !self.is_crowded(anchor, [x, y, height_um]) {
                return (anchor, [x, y]);
            }
        }
    }

    /// The units, by number.
    pub fn units(&self) -> &[Unit] {
        &self.units
    }

    /// The spikes in a range of samples, each at the sample nearest its peak. `0..u64::MAX` gives them all.
    pub fn sorting(&self, range: Range<u64>) -> Sorting {
        let (mut times, mut units) = (Vec::new(), Vec::new());
        for (unit, emitter) in (0..).zip(&self.emitters) {
            let range = range.start..range.end.min(self.samples);
            emitter.train.visit(range, self.sample_rate, &self.population, |spike| times.push(spike.sample));
            units.resize(times.len(), unit);
        }
        Sorting::new(self.sample_rate, times, units).expect("the rate was checked and each spike has a unit")
    }

    /// How far up the shank the tissue that started at `depth_um` has moved at a time by the population's drift, in µm.
    pub fn displacement_um(&self, seconds: f64, depth_um: f64) -> f64 {
        let ([low, high], population) = (self.span_um, &self.population);
        let place = ((2.0 * depth_um - low - high) / (high - low).max(1.0)).clamp(-1.0, 1.0);
        population.drift_um * (1.0 + population.non_rigid * place) * (TAU * seconds / population.drift_period_s).sin()
    }

    /// Adds the spikes, unit by unit and in time order, so that a sample's sum does not depend on its tile.
    pub(crate) fn paint(&self, tile: &mut Tile) {
        for (unit, Emitter { train, body, channels }) in self.units.iter().zip(&self.emitters) {
            let [before, after] = match body {
                Body::Generated { .. } => self.grid.extent(),
                Body::Grafted(graft) => graft.grid.extent(),
            };
            let range = tile.first.saturating_sub(after)
                ..(tile.first + tile.frames as u64).saturating_add(before).min(self.samples);
            train.visit(range, self.sample_rate, &self.population, |spike| {
                let [x, y, _] = unit.position;
                let seconds = spike.sample as f64 / self.sample_rate;
                let moved_um = self.motion.displacement_um(self.probe.shanks()[unit.channel], seconds, y);
                let y = y + self.displacement_um(seconds, y) + moved_um;
                let sample = spike.sample.wrapping_sub(tile.first) as i64;
                for &(channel, scale) in channels {
                    let site = self.probe.positions()[channel];
                    let place = [site[0] - x, site[1] - y];
                    match body {
                        Body::Generated { field, shapes, main } => {
                            let Some(view) = field.view(place) else { continue };
                            let (size, far) = (scale * view.gain * spike.amplitude, view.far - main.far);
                            let delay = (view.delay_ms - main.delay_ms) * self.grid.per_ms;
                            let offset = spike.fraction + delay - self.shifts[channel];
                            let weights = [size * (1.0 - far), size * far].map(|weight| weight as f32);
                            shapes.add(&self.grid, tile.row(channel), sample, offset, weights);
                        }
                        Body::Grafted(graft) => {
                            let offset = spike.fraction - self.shifts[channel];
                            graft.add(tile.row(channel), channel, place, sample, offset, scale * spike.amplitude);
                        }
                    }
                }
            });
        }
    }
}
