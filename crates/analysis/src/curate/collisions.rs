//! Collided templates: one neuron's spike, with another's beside it: by chance, or because it drives that one.

use rayon::prelude::*;
use spikecube_base::{dot, ensure};
use spikecube_model::{Preprocessing, Probe, UnitTemplate};

use super::Places;
use crate::{Result, merge::compare_waveforms};

/// A template's core is where it has this share of its peak; and at those times, on this many channels nearest its main one,
/// however small it is there. Two neurons differ on the core, if they differ at all.
const CORE: f32 = 0.25;
const CORE_CHANNELS: usize = 6;
/// Under this energy, in variances of the noise, two neurons' cores can be alike by chance.
const LEAST_ENERGY: f32 = 200.0;
/// Chance collisions are at most this share of a neuron's spikes.
const MOST_SPIKES: f32 = 0.4;
/// A neuron that it drives can come with most of them. That adds this energy at least, and the spikes without it must
/// be this share of those with it.
const LEAST_ADDED: f32 = 50.0;
const LEAST_BARE: f32 = 0.08;
/// Collisions are centred within this time of its own template, and have its size to within this factor.
const MOST_LAG_MS: f64 = 0.5;
const SIZE_RATIO: f32 = 1.3;
/// And they differ from it on its core by less than this share.
const MOST_DIFFERENCE: f32 = 0.2;
/// Elsewhere they differ by this multiple of that energy. A neuron much like it differs about as much there as on the core.
const LEAST_ELSEWHERE: f32 = 6.0;

/// If `other` is `template` on that one's core, and not elsewhere: the energy that it has beyond that one's.
fn beyond_the_core_of(other: &UnitTemplate, template: &UnitTemplate, reach: isize) -> Result<Option<f32>> {
    let samples = template.mean.len() / template.channels.len();
    let least = CORE * template.mean.iter().fold(0.0, |peak: f32, value| peak.max(value.abs()));
    let core: Vec<f32> = template.mean.iter().map(|&value| if value.abs() >= least { value } else { 0.0 }).collect();
    let compare = |waveform: &[f32], lags| {
        compare_waveforms((&template.channels, waveform), (&other.channels, &other.mean), lags)
    };
    let lag = compare(&core, -reach..=reach)?.lag;
    // On the core: the template, its slope, which takes up a lag below one sample, and the other.
    let [mut own, mut slope, mut theirs] = [const { Vec::new() }; 3];
    for (rank, (channel, row)) in template.channels.iter().zip(template.mean.chunks(samples)).enumerate() {
        let is_core = |sample: usize| row[sample].abs() >= least || rank < CORE_CHANNELS && core[sample] != 0.0;
        let at = other.channels.iter().position(|own| own == channel);
        let other_row = at.map_or(&[][..], |at| &other.mean[at * samples..][..samples]);
        for (sample, [before, value, after]) in
            (1usize..).zip(row.array_windows()).filter(|&(sample, _)| is_core(sample))
        {
            own.push(*value);
            slope.push(after - before);
            theirs.push(sample.checked_add_signed(lag).and_then(|from| other_row.get(from)).copied().unwrap_or(0.0));
        }
    }
    let size = dot(&theirs, &own) / dot(&own, &own);
    let left: Vec<f32> = theirs.iter().zip(&own).map(|(theirs, own)| theirs - size * own).collect();
    let difference = dot(&left, &left) - dot(&left, &slope).powi(2) / dot(&slope, &slope);
    let overall =
        other.energy() - 2.0 * size * compare(&template.mean, lag..=lag)?.dot + size * size * template.energy();
    let has_core = overall - difference > LEAST_ELSEWHERE * difference
        && (1.0 / SIZE_RATIO..=SIZE_RATIO).contains(&size)
        && difference < MOST_DIFFERENCE.powi(2) * dot(&own, &own);
    Ok(has_core.then(|| other.energy() - size * size * template.energy()))
}

/// Which templates are another wherever that is large, and so differ from it only by other spikes: they are rarer than it,
/// or have more in them. `spikes` has each one's count.
///
/// Such a template would keep its collisions for good, since it fits them at less cost than two templates do. Fails
/// unless there is a count for each, and on waveforms of different lengths.
pub fn collided_units(
    templates: &[UnitTemplate],
    spikes: &[f32],
    probe: &Probe,
    preprocessing: &Preprocessing,
) -> Result<Vec<bool>> {
    ensure!(spikes.len() == templates.len(), "{} counts for {} templates", spikes.len(), templates.len());
    let reach = preprocessing.samples_in(MOST_LAG_MS) as isize;
    let energies: Vec<f32> = templates.iter().map(UnitTemplate::energy).collect();
    let places = Places::of_templates(probe, templates);
    let added = |unit: usize, bare: usize| {
        let could_be = energies[bare] >= LEAST_ENERGY && energies[unit] * SIZE_RATIO.powi(2) >= energies[bare] / 2.0;
        if could_be { beyond_the_core_of(&templates[unit], &templates[bare], reach) } else { Ok(None) }
    };
    let has_a_follower = |unit: usize, bare: usize| {
        let could_be = spikes[bare] >= LEAST_BARE * spikes[unit] && energies[unit] > energies[bare];
        Result::<bool>::Ok(could_be && added(unit, bare)?.is_some_and(|energy| energy >= LEAST_ADDED))
    };
    let is_collided = |unit: usize| {
        for other in places.near(unit, preprocessing.radius_um / 2.0) {
            let is_collided = match spikes[unit] < MOST_SPIKES * spikes[other] {
                true => added(unit, other)?.is_some() && !has_a_follower(other, unit)?,
                false => has_a_follower(unit, other)?,
            };
            if is_collided {
                return Ok(true);
            }
        }
        Ok(false)
    };
    (0..templates.len()).into_par_iter().with_max_len(1).map(is_collided).collect()
}
