//! Residual units: what a larger unit's template leaves of its spikes.

use rayon::prelude::*;
use spikecube_model::{Preprocessing, Probe, UnitTemplate};

use crate::{Result, merge::count_pairs};

/// A unit leads another if they have this multiple of the pairs that chance gives, and this many more.
const TIMES_CHANCE: f64 = 3.0;
const SPARE_PAIRS: f64 = 3.0;
/// A unit is residual if more than this share of its spikes is led.
const MOST_LED: f64 = 0.5;

/// Which templates mostly fire with larger ones near them.
///
/// `frames` is the length of the traces that the ascending `trains` were found in. Fails on times that decrease.
pub fn residual_units(
    templates: &[UnitTemplate],
    trains: &[Vec<u64>],
    frames: u64,
    probe: &Probe,
    preprocessing: &Preprocessing,
) -> Result<Vec<bool>> {
    let gap = preprocessing.samples() as i64;
    let energies: Vec<f32> = templates.iter().map(UnitTemplate::energy).collect();
    let is_residual = |unit: usize| {
        let own = &trains[unit];
        let near = |other: usize| {
            probe.distance(templates[unit].main_channel(), templates[other].main_channel())
                <= 2.0 * preprocessing.radius_um
        };
        let mut leaders = Vec::new();
        let mut by_chance = 0.0;
        for other in (0..templates.len()).filter(|&other| energies[other] > energies[unit] && near(other)) {
            let chance = (own.len() * trains[other].len()) as f64 * (2 * gap + 1) as f64 / frames as f64;
            if count_pairs(own, &trains[other], -gap..=gap)? as f64 > TIMES_CHANCE * chance + SPARE_PAIRS {
                leaders.push(&trains[other]);
                by_chance += chance;
            }
        }
        // Each spike counts once: templates that pile up on a few artefacts make many pairs.
        let is_led = |time: u64, train: &[u64]| {
            let first = train.partition_point(|&other| other + (gap as u64) < time);
            train.get(first).is_some_and(|&other| other <= time + gap as u64)
        };
        let led = own.iter().filter(|&&time| leaders.iter().any(|train| is_led(time, train))).count();
        Ok(led as f64 - by_chance > MOST_LED * own.len() as f64)
    };
    (0..templates.len()).into_par_iter().map(is_residual).collect()
}
