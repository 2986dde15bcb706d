//! Giving the units of a sort the ids that their neurons had on an earlier day.
//!
//! Each day is sorted on its own. The earlier waveforms are then moved along each shank to where most of them meet one of
//! today's, and units are paired by how near they come, against their rivals and against chance.

mod distance;
mod earlier;
mod pairing;
mod shift;
mod waveforms;

use std::collections::{BTreeMap, BTreeSet};

pub use earlier::Earlier;
use rayon::prelude::*;
use spikecube_model::{Day, Identity, Motion, PlacedTemplate, ShankShift, SortModel, Warning};

use self::{
    distance::{Field, Shank},
    pairing::{Candidate, Pair},
};
use crate::{
    CurateOptions, Curated, Error, Matched, Outcome, Result,
    curate::{assign, measure_units},
};

/// What a shank that was recognised has of the earlier day.
struct Recognised {
    /// By the earlier day's depth.
    shift: Motion,
    /// By today's unit.
    candidates: BTreeMap<u32, Candidate>,
}

/// `None` if the shank is at another site than the `earlier` templates were.
fn recognise(shank: &Shank, earlier: &[&PlacedTemplate]) -> Result<Option<Recognised>> {
    let fields: Vec<Field> = earlier.par_iter().map(|template| shank.field(template)).collect::<Result<_>>()?;
    let even_odds = pairing::even_odds_distance(shank.nearest_strangers()?, shank.channels());
    let shift = shift::estimate(shank, &fields, even_odds)?;

    let latest = earlier.iter().map(|template| template.days_absent).min().unwrap_or(0);
    let compare = |field: &Field| shank.distances(field, shift.at(0.0, field.depth_um));
    let compared: Vec<_> = fields.par_iter().map(compare).collect::<Result<_>>()?;
    let mut in_reach = BTreeSet::new();
    let mut pairs = Vec::new();
    for (template, distances) in earlier.iter().zip(compared) {
        let Some(distances) = distances else { continue };
        let days_absent = template.days_absent - latest;
        in_reach.extend((days_absent == 0).then_some(template.unit));
        for near in distances {
            pairs.push(Pair { earlier: template.unit, today: near.unit, distance: near.distance, days_absent });
        }
    }
    let candidates = pairing::candidates(&pairs, even_odds);
    let kept = candidates.values().filter(|candidate| candidate.is_sure()).count();
    let [least_um, most_um] = shift.extent_um();
    let is_same = pairing::is_same_site(kept, in_reach.len().min(shank.units()), most_um.max(-least_um));
    Ok(is_same.then_some(Recognised { shift, candidates }))
}

/// The identity of each of a model's units, by its present number. New ids count from `first_new`.
fn identities(
    model: &SortModel,
    candidates: &BTreeMap<u32, Candidate>,
    first_new: u64,
) -> Result<BTreeMap<u32, Identity>> {
    let units: BTreeSet<u32> = model.templates.list.iter().filter_map(|template| template.unit).collect();
    if first_new + units.len() as u64 > i32::MAX as u64 {
        return Err(Error::invalid("the model's ids are too large for Phy to hold more: sort without it"));
    }
    let mut next = first_new as u32;
    let identity = |unit: u32| {
        let candidate = candidates.get(&unit);
        let id = candidate.filter(|candidate| candidate.is_sure()).map(|candidate| candidate.earlier);
        let id = id.unwrap_or_else(|| {
            next += 1;
            next - 1
        });
        let confidence = candidate.map_or(0.0, |candidate| candidate.confidence);
        (unit, Identity::new(id, candidate.map(|candidate| candidate.earlier), confidence))
    };
    Ok(units.into_iter().map(identity).collect())
}

/// Renumbers the units of `model`, so that each one that is surely a neuron of the `earlier` model has that one's id.
///
/// The others get ids that no earlier day has used. The earlier units that are not found go into [`SortModel::absent`],
/// so `model` can be the next day's earlier one. Call it between [`curate`](crate::curate) and
/// [`measure_units`](crate::measure_units). A shank at another site gets no earlier id, with a warning.
///
/// Fails, and changes nothing, on a model whose parts disagree, and on two of different probes, rates or bands.
pub fn follow(earlier: &SortModel, model: &mut SortModel) -> Result<Outcome<Day>> {
    model.check()?;
    earlier::check(earlier, &model.preprocessing)?;
    let mut known = waveforms::known(earlier, &model.preprocessing)?;
    let probe = model.preprocessing.sorted_probe()?;
    let shanks = Shank::all(model, &probe)?;

    let mut shifts = BTreeMap::new();
    let mut candidates = BTreeMap::new();
    let mut elsewhere = Vec::new();
    for (&number, shank) in shanks.iter().filter(|(_, shank)| shank.units() > 0) {
        let own: Vec<&PlacedTemplate> = known.iter().filter(|template| template.shank == number).collect();
        if own.is_empty() {
            continue;
        }
        match recognise(shank, &own)? {
            Some(recognised) => {
                shifts.insert(number, recognised.shift);
                candidates.extend(recognised.candidates);
            }
            None => elsewhere.push(number),
        }
    }

    let first_new = known.iter().map(|template| u64::from(template.unit) + 1).max().unwrap_or(0);
    let identities = identities(model, &candidates, first_new)?;
    for template in &mut model.templates.list {
        template.unit = template.unit.map(|unit| identities[&unit].id);
    }
    let present: BTreeMap<u32, Identity> = identities.into_values().map(|identity| (identity.id, identity)).collect();
    known.retain(|template| !present.contains_key(&template.unit));
    for template in &mut known {
        let shift_um = shifts.get(&template.shank).map_or(0.0, |shift| shift.at(0.0, template.sites[0][1]));
        template.sites.iter_mut().for_each(|site| site[1] += shift_um);
        // On a shank that was not sorted, it was not looked for.
        template.days_absent = template.days_absent.saturating_add(shanks.contains_key(&template.shank).into());
    }

    let mut day = Day::default();
    day.units = present.into_values().collect();
    day.absent = known.iter().map(|template| template.unit).collect::<BTreeSet<_>>().into_iter().collect();
    for (&shank, shift) in &shifts {
        let mut stored = ShankShift::default();
        stored.shank = shank;
        stored.depths_um = shift.depths_um().to_vec();
        stored.shift_um = shift.displacement_um().to_vec();
        day.shifts.push(stored);
    }
    model.absent = known;
    let is_elsewhere = !elsewhere.is_empty() || shifts.is_empty();
    let of = elsewhere.len() + shifts.len();
    let mut warnings = Vec::from_iter(is_elsewhere.then_some(Warning::OtherSite { shanks: elsewhere, of }));
    if is_elsewhere && model.preprocessing.has_gain() && !earlier.preprocessing.has_gain() {
        let hint = "the model has no gain and the recording has one, so their sizes may differ: sort the earlier day \
                    again with --uv-per-bit";
        warnings.push(Warning::File(hint.into()));
    }
    Ok(Outcome { value: day, warnings })
}

/// [`curate`](crate::curate), with the ids of the `earlier` model if there is one.
pub(crate) fn curate_after(
    earlier: Option<&SortModel>,
    model: &mut SortModel,
    matched: &Matched,
    options: &CurateOptions,
) -> Result<Outcome<Curated>> {
    let mut warnings = Vec::new();
    assign(model, matched, options)?;
    let day = earlier.map(|earlier| follow(earlier, model)).transpose()?.map(|day| day.report_to(&mut warnings));
    let curated = measure_units(model, matched, options)?.report_to(&mut warnings);
    Ok(Outcome { value: Curated { day, ..curated }, warnings })
}
