//! Composite templates: the sum of two neurons' spikes, which a cluster becomes when one drives the other.

use rayon::prelude::*;
use spikecube_base::{add_scaled, dot, ensure};
use spikecube_model::{Preprocessing, Probe, UnitTemplate};

use super::Places;
use crate::{Result, merge::compare_waveforms};

/// The larger part is centred within this time of the sum, and has at least this cosine with it.
const FIRST_LAG_MS: f64 = 0.3;
const LEAST_COSINE: f32 = 0.6;
/// A neuron between two others is much like their sum at one instant. So the parts must be this far apart, and each have this
/// share of the sum's spikes alone.
const LEAST_APART_MS: f64 = 0.15;
const LEAST_ALONE: f32 = 0.15;
/// Or else the sum is of chance collisions: it fires this many times more rarely than either part, and their sizes, which
/// their lags blur, add up to this. Those of a neuron between them add up to about 1.
const RARER: f32 = 10.0;
const LEAST_TOTAL_SIZE: f32 = 1.3;
/// Each part has about its own size: a second part whose lag varies is blurred, and so smaller.
const AMPLITUDES: std::ops::RangeInclusive<f32> = 0.5..=1.4;
/// Two spikes may partly cancel, so a part can have this multiple of the energy of the sum.
const MOST_PART_ENERGY: f32 = 1.3;
/// Less than this energy, in variances of the noise, is too little to be a second spike.
const LEAST_SECOND_ENERGY: f32 = 50.0;
/// The second part explains all but this share of what the first leaves.
const MOST_LEFT: f32 = 0.3;
/// Only templates whose energy lies on much the same channels as that are tried for it.
const LEAST_OVERLAP: f32 = 0.7;

/// A template's mean on other `channels`, `lag` samples earlier.
fn placed(template: &UnitTemplate, channels: &[u32], lag: isize, samples: usize) -> Vec<f32> {
    let skipped = lag.max(0) as usize;
    let blank = (-lag).max(0) as usize;
    let mut waveform = vec![0.0; channels.len() * samples];
    for (row, channel) in waveform.chunks_mut(samples).zip(channels) {
        if let Some(at) = template.channels.iter().position(|own| own == channel) {
            row[blank..samples - skipped].copy_from_slice(&template.mean[at * samples..][skipped..samples - blank]);
        }
    }
    waveform
}

/// One template fitted to a waveform.
struct Part {
    template: usize,
    lag: isize,
    /// The energy that it explains.
    gain: f32,
}

/// Which templates are the sum of two others. `spikes` has each one's count.
///
/// Fails unless there is a count for each, and on waveforms of different lengths.
pub fn composite_units(
    templates: &[UnitTemplate],
    spikes: &[f32],
    probe: &Probe,
    preprocessing: &Preprocessing,
) -> Result<Vec<bool>> {
    ensure!(spikes.len() == templates.len(), "{} counts for {} templates", spikes.len(), templates.len());
    let samples = preprocessing.samples();
    let energies: Vec<f32> = templates.iter().map(UnitTemplate::energy).collect();
    let norms = |waveform: &[f32]| waveform.chunks(samples).map(|row| dot(row, row).sqrt()).collect::<Vec<f32>>();
    let profiles: Vec<Vec<f32>> = templates.iter().map(|template| norms(&template.mean)).collect();
    let places = Places::of_templates(probe, templates);
    let is_sum = |unit: usize, by_chance: bool| {
        let near = places.near(unit, preprocessing.radius_um);
        let channels = &templates[unit].channels;
        let best_part = |waveform: &[f32], reach: isize, taken: usize| {
            let profile = norms(waveform);
            let mut best: Option<Part> = None;
            for &other in near.iter().filter(|&&other| other != unit && other != taken) {
                let template = &templates[other];
                let could_be = if by_chance {
                    spikes[other] > RARER * spikes[unit]
                } else {
                    spikes[other] >= LEAST_ALONE * spikes[unit] && energies[other] < MOST_PART_ENERGY * energies[unit]
                };
                if !could_be {
                    continue;
                }
                let overlap = compare_waveforms((channels, &profile), (&template.channels, &profiles[other]), 0..=0)?;
                if overlap.dot < LEAST_OVERLAP * (dot(&profile, &profile) * energies[other]).sqrt() {
                    continue;
                }
                let likeness =
                    compare_waveforms((channels, waveform), (&template.channels, &template.mean), -reach..=reach)?;
                let amplitude = (likeness.dot / energies[other]).clamp(*AMPLITUDES.start(), *AMPLITUDES.end());
                let gain = amplitude * (2.0 * likeness.dot - amplitude * energies[other]);
                best =
                    best.filter(|best| best.gain >= gain).or(Some(Part { template: other, lag: likeness.lag, gain }));
            }
            Result::<Option<Part>>::Ok(best)
        };
        let whole = &templates[unit].mean;
        if energies[unit] < 2.0 * LEAST_SECOND_ENERGY {
            return Ok(false);
        }
        let reach = (preprocessing.samples_in(FIRST_LAG_MS) as isize).min(samples as isize / 2);
        let first = best_part(whole, reach, unit)?.filter(|part| part.gain >= LEAST_COSINE.powi(2) * energies[unit]);
        let Some(first) = first else { return Ok(false) };
        let a = placed(&templates[first.template], channels, first.lag, samples);
        let mut left = whole.clone();
        add_scaled(&mut left, &a, -dot(whole, &a) / dot(&a, &a));
        if dot(&left, &left) < LEAST_SECOND_ENERGY {
            return Ok(false);
        }
        let Some(second) = best_part(&left, samples as isize * 2 / 3, first.template)? else { return Ok(false) };
        let b = placed(&templates[second.template], channels, second.lag, samples);

        // Both amplitudes at once, by least squares.
        let [aa, ab, bb, on_a, on_b] = [(&a, &a), (&a, &b), (&b, &b), (whole, &a), (whole, &b)].map(|(x, y)| dot(x, y));
        let amplitudes = [bb * on_a - ab * on_b, aa * on_b - ab * on_a].map(|value| value / (aa * bb - ab * ab));
        let unexplained = energies[unit] - amplitudes[0] * on_a - amplitudes[1] * on_b;
        let is_apart = first.lag.abs_diff(second.lag) >= preprocessing.samples_in(LEAST_APART_MS);
        let is_chance = by_chance && amplitudes[0] + amplitudes[1] >= LEAST_TOTAL_SIZE;
        Ok((is_apart || is_chance)
            && amplitudes.iter().all(|amplitude| AMPLITUDES.contains(amplitude))
            && unexplained < MOST_LEFT * dot(&left, &left))
    };
    (0..templates.len())
        .into_par_iter()
        .with_max_len(1)
        .map(|unit| Ok(is_sum(unit, false)? || is_sum(unit, true)?))
        .collect()
}
