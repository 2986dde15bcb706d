//! How far an earlier waveform, moved along its shank, is from each of today's.

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;
use spikecube_analysis::merge::compare_waveforms;
use spikecube_base::{add_scaled, dot};
use spikecube_model::{PlacedTemplate, Probe, SortModel};
use spikecube_ops::linalg::dense;

use super::waveforms::{Unwhitened, unwhitened};
use crate::{Result, preprocess::spacing_um};

/// A shank with fewer rows, such as a tetrode, cannot show a waveform at another depth.
const FEWEST_ROWS: usize = 6;
/// Added to the kriging kernel's diagonal: the share of a site's variance taken for noise of its own.
const NUGGET: f64 = 0.01;
/// A waveform is known at a channel if its sites explain this share of the kernel's variance there. They do between
/// sites, and do not in place of a dead one, nor a row past the last.
const LEAST_EXPLAINED: f64 = 0.8;
/// A channel that is further than this many kernel widths from every site is not explained.
const KERNEL_REACH: f64 = 1.5;
/// Waveforms are compared if their depths are this close, and the channels that both are known on hold this share of each.
const MOST_APART_UM: f64 = 60.0;
const LEAST_SHARE: f32 = 0.1;
/// Waveforms further apart than this are neither candidates nor rivals, so their samples need not be compared.
const FAR: f64 = 0.2;
/// Templates of one neuron may be centred this far apart in time.
const MOST_LAG_MS: f64 = 0.3;
/// The weight of the squared logarithm of the ratio of sizes, beside one less the cosine. With twice this, a change of
/// size would count as much as one of shape; but a neuron keeps its shape better than its size.
const SIZE_WEIGHT: f32 = 0.25;

/// An earlier waveform, as a smooth function of place.
pub(super) struct Field<'a> {
    template: &'a PlacedTemplate,
    /// Of the kernel among its sites.
    inverse: Vec<f64>,
    pub energy: f32,
    /// That of its main site.
    pub depth_um: f64,
}

/// A waveform on today's channels.
struct Seen {
    template: Unwhitened,
    /// The size of each row.
    norms: Vec<f32>,
    /// Its energy on all the sites that it was recorded on.
    energy: f32,
    /// The centre of its energy.
    depth_um: f64,
}

impl Seen {
    /// What its distance from another cannot be under, from the sizes of their rows alone.
    fn least_distance(&self, other: &Self) -> Option<f64> {
        let mut product = 0.0;
        let mut shared = [0.0; 2];
        for (channel, own) in self.template.channels.iter().zip(&self.norms) {
            let Some(at) = other.template.channels.iter().position(|other| other == channel) else { continue };
            product += own * other.norms[at];
            shared[0] += own * own;
            shared[1] += other.norms[at] * other.norms[at];
        }
        distance(product / (shared[0] * shared[1]).sqrt(), shared, [self.energy, other.energy])
    }
}

/// One of today's units, and its distance from a waveform.
pub(super) struct Near {
    pub unit: u32,
    pub distance: f64,
}

/// Today's channels and templates on one shank.
pub(super) struct Shank<'a> {
    /// Of the sorted channels of all shanks.
    probe: &'a Probe,
    /// The `[x, y]` of each sorted channel.
    places: BTreeMap<u32, [f64; 2]>,
    templates: Vec<Seen>,
    kernel_um: f64,
    is_placed: bool,
    samples: usize,
    most_lag: isize,
}

impl<'a> Shank<'a> {
    /// Each shank that has sorted channels, by its number; `probe` is that of those channels.
    pub fn all(model: &SortModel, probe: &'a Probe) -> Result<BTreeMap<u32, Self>> {
        let preprocessing = &model.preprocessing;
        let kernel_um = spacing_um(probe);
        let empty = |channels: Vec<usize>| Self {
            places: channels.into_iter().map(|channel| (channel as u32, probe.positions()[channel])).collect(),
            probe,
            templates: Vec::new(),
            kernel_um,
            is_placed: preprocessing.is_placed,
            samples: preprocessing.samples(),
            most_lag: preprocessing.samples_in(MOST_LAG_MS) as isize,
        };
        let mut shanks: BTreeMap<u32, Self> =
            probe.channels_by_shank().into_iter().map(|(number, channels)| (number, empty(channels))).collect();
        for template in unwhitened(model)? {
            let Some(shank) = shanks.get_mut(&probe.shanks()[template.channels[0] as usize]) else { continue };
            let energy = dot(&template.waveform, &template.waveform);
            shank.templates.push(shank.seen(template, energy));
        }
        Ok(shanks)
    }

    pub fn channels(&self) -> usize {
        self.places.len()
    }

    pub fn units(&self) -> usize {
        self.templates.iter().map(|seen| seen.template.unit).collect::<BTreeSet<_>>().len()
    }

    /// The depth of each row of channels, ascending; none unless they can show a waveform at another depth.
    pub fn rows_um(&self) -> Vec<f64> {
        let mut rows: Vec<f64> = self.places.values().filter(|_| self.is_placed).map(|place| place[1]).collect();
        rows.sort_by(f64::total_cmp);
        rows.dedup();
        if rows.len() >= FEWEST_ROWS { rows } else { Vec::new() }
    }

    fn seen(&self, template: Unwhitened, energy: f32) -> Seen {
        let mut moment = 0.0;
        let mut mass = 0.0;
        let norms: Vec<f32> = template.waveform.chunks(self.samples).map(|row| dot(row, row).sqrt()).collect();
        for (channel, &norm) in template.channels.iter().zip(&norms) {
            let Some([_, depth_um]) = self.places.get(channel) else { continue };
            moment += f64::from(norm * norm) * depth_um;
            mass += f64::from(norm * norm);
        }
        Seen { template, norms, energy, depth_um: moment / mass }
    }

    /// The square of the distance between two places, in widths of the kernel.
    fn squared_widths(&self, a: [f64; 2], b: [f64; 2]) -> f64 {
        ((a[0] - b[0]).powi(2) + (a[1] - b[1]).powi(2)) / self.kernel_um.powi(2)
    }

    fn kernel(&self, a: [f64; 2], b: [f64; 2]) -> f64 {
        (-0.5 * self.squared_widths(a, b)).exp()
    }

    pub fn field<'t>(&self, template: &'t PlacedTemplate) -> Result<Field<'t>> {
        let sites = &template.sites;
        let mut kernel: Vec<f64> = sites.iter().flat_map(|&a| sites.iter().map(move |&b| self.kernel(a, b))).collect();
        kernel.iter_mut().step_by(sites.len() + 1).for_each(|entry| *entry += NUGGET);
        let inverse = dense::inverse_positive(sites.len(), &kernel)?;
        Ok(Field { template, inverse, energy: template.energy(), depth_um: sites[0][1] })
    }

    /// What today's channels would see of a field that has moved up by `shift_um`, where that is known.
    fn moved(&self, field: &Field, shift_um: f64) -> Seen {
        let PlacedTemplate { unit, sites, waveform, .. } = field.template;
        let mut moved = Unwhitened { unit: *unit, channels: Vec::new(), waveform: Vec::new() };
        let depths_um = || sites.iter().map(|site| site[1]);
        let lowest_um = depths_um().fold(f64::INFINITY, f64::min) - KERNEL_REACH * self.kernel_um;
        let highest_um = depths_um().fold(f64::NEG_INFINITY, f64::max) + KERNEL_REACH * self.kernel_um;
        for (&channel, &[x, y]) in &self.places {
            if !(lowest_um..=highest_um).contains(&(y - shift_um)) {
                continue;
            }
            let kernel: Vec<f64> = sites.iter().map(|&site| self.kernel([x, y - shift_um], site)).collect();
            let weights: Vec<f64> = field.inverse.chunks(sites.len()).map(|row| dot(row, &kernel)).collect();
            if dot(&weights, &kernel) < LEAST_EXPLAINED {
                continue;
            }
            let mut row = vec![0.0; self.samples];
            for (source, weight) in waveform.chunks(self.samples).zip(weights) {
                add_scaled(&mut row, source, weight as f32);
            }
            moved.channels.push(channel);
            moved.waveform.extend(row);
        }
        self.seen(moved, field.energy)
    }

    /// Today's templates that may be near a waveform.
    fn near(&self, own: &Seen) -> Result<Vec<Near>> {
        let mut near = Vec::new();
        for other in self.templates.iter().filter(|other| (other.depth_um - own.depth_um).abs() <= MOST_APART_UM) {
            if own.least_distance(other).is_none_or(|least| least > FAR) {
                continue;
            }
            let [a, b] = [own, other].map(|seen| (&seen.template.channels[..], &seen.template.waveform[..]));
            let likeness = compare_waveforms(a, b, -self.most_lag..=self.most_lag)?;
            let distance = distance(likeness.cosine(), likeness.energies, [own.energy, other.energy]);
            near.extend(distance.map(|distance| Near { unit: other.template.unit, distance }));
        }
        Ok(near)
    }

    /// The templates near a field that has moved up by `shift_um`; `None` if that takes it out of reach.
    pub fn distances(&self, field: &Field, shift_um: f64) -> Result<Option<Vec<Near>>> {
        let moved = self.moved(field, shift_um);
        let waveform = &moved.template.waveform;
        (dot(waveform, waveform) > LEAST_SHARE * field.energy).then(|| self.near(&moved)).transpose()
    }

    /// How near chance brings each of today's templates to one of another unit: where it lies, or, if the shank has rows,
    /// at the depths of those nearest it in size. Infinite where none is near.
    pub fn nearest_strangers(&self) -> Result<Vec<f64>> {
        let can_move = !self.rows_um().is_empty();
        let mut by_size: Vec<&Seen> = self.templates.iter().collect();
        by_size.sort_by(|a, b| a.energy.total_cmp(&b.energy));
        let nearest = |(at, own): (usize, &&Seen)| {
            let mut near = self.near(own)?;
            if can_move {
                let placed = own.template.placed(self.probe, self.samples);
                let field = self.field(&placed)?;
                for other in by_size.iter().take(at + 2).skip(at.saturating_sub(1)) {
                    near.extend(self.distances(&field, other.depth_um - own.depth_um)?.into_iter().flatten());
                }
            }
            let strangers = near.into_iter().filter(|near| near.unit != own.template.unit);
            Ok(strangers.map(|near| near.distance).fold(f64::INFINITY, f64::min))
        };
        by_size.par_iter().enumerate().map(nearest).collect()
    }
}

/// The distance between two waveforms, from their cosine and energies on the channels that they have `shared`, and their
/// `whole` energies. The less is seen of either, the less their likeness says. `None` if too little is.
fn distance(cosine: f32, shared: [f32; 2], whole: [f32; 2]) -> Option<f64> {
    let shares = [shared[0] / whole[0], shared[1] / whole[1]];
    let log_ratio = 0.5 * (shared[0] / shared[1]).ln();
    let difference = 1.0 - cosine + SIZE_WEIGHT * log_ratio.powi(2);
    let least = shares[0].min(shares[1]).min(1.0);
    shares.iter().all(|&share| share > LEAST_SHARE).then(|| f64::from(difference / least.sqrt()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shape_size_and_what_is_unseen_all_add_to_the_distance() {
        let whole = [100.0, 100.0];
        assert_eq!(distance(1.0, whole, whole), Some(0.0));
        let of_shape = distance(0.9, whole, whole).unwrap();
        assert!((of_shape - 0.1).abs() < 1e-6);
        let doubled = distance(1.0, [100.0, 400.0], [100.0, 400.0]).unwrap();
        assert!((doubled - 0.12).abs() < 0.001);
        assert!(distance(0.9, [50.0, 50.0], whole).unwrap() > 1.4 * of_shape);
        assert_eq!(distance(1.0, [5.0, 5.0], whole), None);
        assert_eq!(distance(0.0, [0.0, 0.0], [0.0, 0.0]), None);
    }
}
