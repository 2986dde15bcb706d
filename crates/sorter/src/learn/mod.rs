//! Learning the units from a sample of the recording.
//!
//! Each round matches the units known so far, looks for new spikes in what is left, and then splits, merges and drops
//! clusters. The first round knows no units; the last adds and splits none, so that every template that it leaves is
//! the mean of the spikes that it matched.

pub(crate) mod merge;
mod observe;
pub(crate) mod unit;

use rayon::prelude::*;
use spikecube_synapse::split::{SplitOptions, SplitTest, split_groups};

use self::{
    observe::{Group, Observed},
    unit::{Layout, Mean, Shape, Unit, add_scaled, dot},
};
use crate::{Result, Splitter, calibrate::middle, matcher::Matcher, prepare::Prepared, run::Driver};

/// The fewest spikes of a unit, however short the recording.
const FEWEST_SPIKES: f64 = 5.0;
/// A spike that leaves this multiple of its cluster's median energy is a transient, and would swamp the mean.
const OUTLIER: f64 = 16.0;
/// No electrode is nearest to more units than this. In a recording that repeats itself every spike is a cluster of its
/// own, and matching them all would not end.
pub(crate) const MOST_ON_A_CHANNEL: usize = 16;

/// The units, by their main channel.
pub(crate) fn learn(prepared: &Prepared, sample: &[u64], driver: &mut Driver) -> Result<Vec<Shape>> {
    let (run, layout, probe) = (prepared.run, prepared.layout(), prepared.probe());
    let settings = run.settings;
    let samples: u64 = sample.iter().map(|&chunk| prepared.chunks().own(chunk).len() as u64).sum();
    let fewest = (settings.min_rate_hz * samples as f64 / run.rate).max(FEWEST_SPIKES) as f32;
    let mut shapes: Vec<Shape> = Vec::new();
    for round in 0..=settings.fit_rounds {
        let exploring = round < settings.fit_rounds;
        driver.begin(if round == 0 { "detection" } else { "refining" })?;
        let observed = observe::observe(prepared, &Matcher::new(prepared, &shapes)?, sample, exploring, driver)?;
        driver.begin("clustering")?;
        let echoes = merge::echoes(&shapes, &observed.trains, samples, run, probe)?;
        let units = cluster(&observed, &shapes, &echoes, prepared)?;
        let centred = |units: Vec<Unit>| units.into_par_iter().map(|unit| unit.centred(settings.polarity, &layout));
        let units = centred(units).filter(|unit| f64::from(unit.count()) >= FEWEST_SPIKES).collect();
        let units = centred(merge::merge(units, run, probe, &layout)?).filter(|unit| unit.count() >= fewest);
        let large = |(_, shape): &(f32, Shape)| f64::from(shape.energy()) >= settings.min_template_norm.powi(2);
        shapes = busiest(units.map(|unit| (unit.count(), unit.shape(&layout))).filter(large).collect());
        if shapes.is_empty() {
            break;
        }
    }
    Ok(shapes)
}

/// Of shapes with their counts of spikes, the [`MOST_ON_A_CHANNEL`] with most on each channel, in the channels' order.
fn busiest(mut counted: Vec<(f32, Shape)>) -> Vec<Shape> {
    counted.sort_by_key(|(_, shape)| shape.channel);
    for own in counted.chunk_by_mut(|a, b| a.1.channel == b.1.channel).filter(|own| own.len() > MOST_ON_A_CHANNEL) {
        own.sort_by(|a, b| b.0.total_cmp(&a.0));
        own[MOST_ON_A_CHANNEL..].iter_mut().for_each(|(count, _)| *count = 0.0);
    }
    counted.into_iter().filter_map(|(count, shape)| (count > 0.0).then_some(shape)).collect()
}

/// Splits each unit's spikes, and the new ones on each channel.
fn cluster(observed: &Observed, shapes: &[Shape], echoes: &[bool], prepared: &Prepared) -> Result<Vec<Unit>> {
    let (layout, settings) = (prepared.layout(), prepared.run.settings);
    let known = (0..shapes.len())
        .filter(|&unit| !echoes[unit])
        .map(|unit| (&observed.matched[unit], Some(unit), shapes[unit].channel));
    let groups: Vec<_> =
        known.chain(observed.found.iter().zip(0..).map(|(group, channel)| (group, None, channel))).collect();
    // A matched spike is its residual on top of the unit's mean, not of its knot's: so drift does not split it.
    let points = |&(group, unit, _): &(&Group, Option<usize>, u32)| {
        let mut points = group.features.clone();
        if let Some(mean) = unit.map(|unit| layout.features(&shapes[unit].mean)) {
            points
                .chunks_mut(mean.len())
                .zip(&group.spikes)
                .for_each(|(point, spike)| add_scaled(point, &mean, spike.amplitude));
        }
        points
    };
    let points: Vec<Vec<f32>> = groups.par_iter().map(points).collect();
    let mut options = SplitOptions::default();
    options.significance = settings.split_threshold as f32;
    options.test = match settings.splitter {
        Splitter::Hdbscan => SplitTest::Hdbscan,
        Splitter::Dip => SplitTest::Dip,
        Splitter::Both => SplitTest::Both,
    };
    let parts = split_groups(prepared.run.device, &points, layout.dimensions(), &options)?;
    let units = groups.par_iter().zip(parts).flat_map_iter(|(&(group, unit, channel), parts)| match unit {
        Some(unit) if parts.len() <= 1 => vec![observed.whole(unit, &shapes[unit], &layout)],
        _ => parts
            .iter()
            .map(|part| of_features(group, part, channel, unit.map(|unit| &shapes[unit]), &layout))
            .collect(),
    });
    Ok(units.filter(|unit| unit.knots.iter().all(|knot| dot(&knot.waveform, &knot.waveform).is_finite())).collect())
}

/// The unit of some of a group's spikes: what was subtracted of each, and what the basis holds of its residual.
fn of_features(group: &Group, part: &[u32], channel: u32, subtracted: Option<&Shape>, layout: &Layout) -> Unit {
    let dimensions = layout.dimensions();
    let mut sums = vec![(0.0, 0.0, vec![0.0; dimensions]); layout.knots];
    let residual = |spike: u32| &group.features[spike as usize * dimensions..][..dimensions];
    let energies: Vec<f64> = part.iter().map(|&spike| dot(residual(spike), residual(spike)).into()).collect();
    let most = OUTLIER * middle(energies.iter().copied()).unwrap_or(0.0);
    for (&spike, _) in part.iter().zip(energies).filter(|&(_, energy)| energy <= most) {
        let (count, amplitude, features) = &mut sums[group.spikes[spike as usize].knot];
        (*count, *amplitude) = (*count + 1.0, *amplitude + group.spikes[spike as usize].amplitude);
        add_scaled(features, residual(spike), 1.0);
    }
    let mean = |(knot, (count, amplitude, features)): (usize, (f32, f32, Vec<f32>))| {
        if count == 0.0 {
            return Mean::default();
        }
        Mean::of_sums(count, layout.waveform(&features), subtracted.map(|shape| (&*shape.knots[knot], amplitude)))
    };
    Unit { channel, knots: sums.into_iter().enumerate().map(mean).collect() }
}
