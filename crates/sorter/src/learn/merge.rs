//! Joining the clusters whose means differ by little more than their noise.

use std::ops::RangeInclusive;

use multiversion::multiversion;
use rayon::prelude::*;
use spikecube_analysis::{curate::Places, merge::Likeness};
use spikecube_base::{add_scaled, dot};
use spikecube_model::Probe;

use super::{
    cluster::{Cluster, Mean},
    layout::Layout,
};
use crate::Result;

/// Clusters may differ in size by this factor and still be one unit.
const SIZE_RATIO: f32 = 1.25;
/// The further share by which clusters may differ when they are never seen at the same displacement.
const APART_SHARE: f32 = 0.2;
/// Means with a smaller cosine are not one unit, however much of their difference might be noise.
const LEAST_COSINE: f32 = 0.3;
/// Nor are those with less than this share of their energy on the channels that both have.
const LEAST_SHARED_ENERGY: f32 = 0.7;
/// The least energy that a mean is taken to have once its noise is set aside.
const LEAST_ENERGY: f32 = 1e-3;

/// The components that are multiplied at once.
const LANES: usize = 8;

/// When two clusters are one.
#[derive(Clone, Copy)]
pub(super) struct MergeRule {
    /// They differ by less than this many standard deviations of the noise, or this share of their size.
    pub distance: f32,
    pub share: f32,
    /// Their main channels are within this distance, and their peaks within this many samples.
    pub reach_um: f64,
    pub most_lag: isize,
}

/// A cluster's means within the basis, where the noise of each is known. They are `[neighbour, component]`, with
/// zeros after each neighbour's components to fill whole vectors.
struct Candidate {
    cluster: Cluster,
    mean: Mean,
    bins: Vec<Mean>,
    /// Its [`Cluster::support`] in each bin.
    supports: Vec<f32>,
    /// Whether it is still to be compared with the others.
    fresh: bool,
}

impl Candidate {
    fn new(cluster: Cluster, layout: &Layout) -> Self {
        let rows = layout.near.of(cluster.channel as usize).len();
        let width = layout.components().next_multiple_of(LANES);
        let within_basis = |mean: &Mean| {
            let mut waveform = vec![0.0; rows * width];
            let features = layout.features(&mean.waveform);
            for (component, of_rows) in features.chunks(layout.near.width()).enumerate() {
                waveform.chunks_mut(width).zip(of_rows).for_each(|(row, &value)| row[component] = value);
            }
            Mean { count: mean.count, waveform }
        };
        let own: Vec<Mean> = cluster.bins.iter().map(within_basis).collect();
        let values = rows * width;
        Self {
            mean: Mean::pooled(own.iter().map(|mean| (mean, 1.0)), values),
            bins: (0..layout.bins).map(|bin| Mean::around(&own, bin, values)).collect(),
            supports: (0..layout.bins).map(|bin| cluster.support(bin)).collect(),
            cluster,
            fresh: true,
        }
    }
}

/// The dot product of each component with each other, at the lags that means are compared at.
struct LaggedBasis {
    components: usize,
    /// `[lag, component, later component]`, from the lag `-reach` on.
    products: Vec<f32>,
    reach: isize,
}

impl LaggedBasis {
    fn new(layout: &Layout, most_lag: isize) -> Self {
        let reach = most_lag + 1;
        let mut products = Vec::new();
        for lag in -reach..=reach {
            let [early, late] = [-lag, lag].map(|samples| (samples.max(0) as usize).min(layout.len));
            for a in layout.basis.chunks(layout.len) {
                let with = |b: &[f32]| dot(&a[early..layout.len - late], &b[late..layout.len - early]);
                products.extend(layout.basis.chunks(layout.len).map(with));
                products.resize(products.len().next_multiple_of(LANES), 0.0);
            }
        }
        Self { components: layout.components(), products, reach }
    }
}

/// Two means on the channels that they share, each given by its row in both.
#[multiversion(targets("x86_64+avx2"))]
fn compare(
    basis: &LaggedBasis,
    means: [&Mean; 2],
    shared: &[[usize; 2]],
    lags: RangeInclusive<isize>,
) -> Result<Likeness> {
    let vectors = basis.components.div_ceil(LANES);
    let [a, b] = means.map(|mean| mean.waveform.as_chunks::<LANES>().0);
    let mut together = vec![[0.0; LANES]; basis.components * vectors];
    for component in 0..basis.components {
        for vector in 0..vectors {
            let mut sums = [0.0; LANES];
            for &[row, other_row] in shared {
                let weight = a[row * vectors + component / LANES][component % LANES];
                add_scaled(&mut sums, &b[other_row * vectors + vector], weight);
            }
            together[component * vectors + vector] = sums;
        }
    }
    let mut squares = [[0.0; LANES]; 2];
    for (side, values) in [a, b].into_iter().enumerate() {
        for vector in shared.iter().flat_map(|rows| &values[rows[side] * vectors..][..vectors]) {
            squares[side].iter_mut().zip(vector).for_each(|(sum, value)| *sum += value * value);
        }
    }
    let together = together.as_flattened();
    let energies = squares.map(|squares| squares.iter().sum());
    let at_lag =
        |lag: isize| dot(together, &basis.products[(lag + basis.reach) as usize * together.len()..][..together.len()]);
    Ok(Likeness::at_best_lag(lags, at_lag, energies, shared.len())?)
}

/// Two means, less what their noise adds.
#[derive(Default)]
struct Difference {
    squared_distance: f32,
    /// That of the smaller.
    energy: f32,
}

/// Two candidates that are near enough to be one.
struct Pair {
    candidates: [usize; 2],
    /// How far apart they are, under 1.
    separation: f32,
    /// How much later the second is.
    lag: isize,
}

fn pair(
    all: &[Candidate],
    candidates: [usize; 2],
    rule: &MergeRule,
    basis: &LaggedBasis,
    layout: &Layout,
) -> Result<Option<Pair>> {
    let [a, b] = candidates.map(|at| &all[at]);
    let [on_a, on_b] = [a, b].map(|candidate| layout.near.of(candidate.cluster.channel as usize));
    let in_both = |(row, channel)| Some([row, on_b.iter().position(|other| other == channel)?]);
    let shared: Vec<[usize; 2]> = on_a.iter().enumerate().filter_map(in_both).collect();
    let compare = |x: &Mean, y: &Mean, lags| compare(basis, [x, y], &shared, lags);
    let overall = compare(&a.mean, &b.mean, -rule.most_lag..=rule.most_lag)?;
    let covered =
        |side: usize, mean: &Mean| overall.energies[side] >= LEAST_SHARED_ENERGY * dot(&mean.waveform, &mean.waveform);
    if overall.cosine() < LEAST_COSINE || !covered(0, &a.mean) || !covered(1, &b.mean) {
        return Ok(None);
    }
    let measure = |x: &Mean, y: &Mean| -> Result<Difference> {
        let likeness = compare(x, y, overall.lag..=overall.lag)?;
        let noise = |mean: &Mean| (likeness.shared * layout.components()) as f32 / mean.count;
        let of_x = (likeness.energies[0] - noise(x)).max(LEAST_ENERGY);
        let of_y = (likeness.energies[1] - noise(y)).max(LEAST_ENERGY);
        let ratio = (of_x / of_y).sqrt().clamp(1.0 / SIZE_RATIO, SIZE_RATIO);
        Ok(Difference { squared_distance: of_x / ratio + of_y * ratio - 2.0 * likeness.dot, energy: of_x.min(of_y) })
    };
    let mut difference = Difference::default();
    let mut share = rule.share;
    if layout.bins == 1 {
        difference = measure(&a.mean, &b.mean)?;
    } else {
        // Compare them at the displacements where both are seen, or come nearest.
        let seen = |bin: usize| 1.0 / (1.0 / a.supports[bin] + 1.0 / b.supports[bin]);
        let weights: Vec<f32> = (0..layout.bins).map(seen).collect();
        let total: f32 = weights.iter().sum();
        for (bin, weight) in weights.iter().map(|weight| weight / total).enumerate() {
            let measured = measure(&a.bins[bin], &b.bins[bin])?;
            difference.squared_distance += weight * measured.squared_distance;
            difference.energy += weight * measured.energy;
        }
        let [of_a, of_b] = [a, b].map(|candidate| candidate.cluster.count());
        let both = a.cluster.bins.iter().zip(&b.cluster.bins);
        let together: f32 = both.map(|(x, y)| (x.count / of_a).min(y.count / of_b)).sum();
        share += APART_SHARE * (1.0 - together);
    }
    let separation = difference.squared_distance / (rule.distance.powi(2) + share * share * difference.energy);
    Ok((separation < 1.0).then_some(Pair { candidates, separation, lag: overall.lag }))
}

/// Merges the nearest pairs of clusters until none is near enough.
pub(super) fn merge(clusters: Vec<Cluster>, rule: &MergeRule, probe: &Probe, layout: &Layout) -> Result<Vec<Cluster>> {
    let mut candidates: Vec<_> = clusters.into_par_iter().map(|cluster| Candidate::new(cluster, layout)).collect();
    let basis = LaggedBasis::new(layout, rule.most_lag);
    while candidates.iter().any(|candidate| candidate.fresh) {
        let places = Places::new(probe, candidates.iter().map(|candidate| candidate.cluster.channel as usize));
        let is_open = |both: &[usize; 2]| both[0] < both[1] && both.iter().any(|&at| candidates[at].fresh);
        let near = |b: usize| places.near(b, rule.reach_um).into_iter().map(move |a| [a, b]).filter(is_open);
        let open = (0..candidates.len()).into_par_iter().with_max_len(8).flat_map_iter(near);
        let mut pairs: Vec<Pair> =
            open.filter_map(|both| pair(&candidates, both, rule, &basis, layout).transpose()).collect::<Result<_>>()?;
        pairs.sort_by(|a, b| a.separation.total_cmp(&b.separation));
        // A pair passed over because one side is taken is compared again, since what that side becomes is fresh.
        let mut left: Vec<_> =
            candidates.into_iter().map(|candidate| Some(Candidate { fresh: false, ..candidate })).collect();
        let mut chosen = Vec::new();
        for Pair { candidates: [a, b], lag, .. } in pairs {
            if left[a].is_some() && left[b].is_some() {
                chosen.extend(left[a].take().zip(left[b].take()).map(|(a, b)| (a.cluster, b.cluster, lag)));
            }
        }
        candidates = left.into_iter().flatten().collect();
        let joined = chosen.into_par_iter().map(|(a, b, lag)| Candidate::new(joined(a, b, lag, layout), layout));
        candidates.par_extend(joined);
    }
    Ok(candidates.into_iter().map(|candidate| candidate.cluster).collect())
}

/// The two as one cluster, where the one with more spikes was. The second is `lag` samples later than the first.
fn joined(a: Cluster, b: Cluster, lag: isize, layout: &Layout) -> Cluster {
    let (host, guest, lag) = if a.count() >= b.count() { (a, b, lag) } else { (b, a, -lag) };
    let guest = guest.moved(host.channel, lag, &host.mean(layout).waveform, layout);
    let pooled = |(x, y)| Mean::pooled([(x, 1.0), (y, 1.0)].into_iter(), layout.values());
    Cluster {
        channel: host.channel,
        bins: host.bins.iter().zip(&guest.bins).map(pooled).collect(),
        far: host.far.clone(),
    }
}

#[cfg(test)]
mod tests {
    use spikecube_core::Device;
    use spikecube_synapse::Neighbourhoods;

    use super::{super::far::Far, *};

    const SAMPLES: usize = 8;
    const RULE: MergeRule = MergeRule { distance: 2.5, share: 0.15, reach_um: 75.0, most_lag: 2 };

    /// Spikes with these sizes on two channels, all in one of two displacement bins.
    fn cluster(sizes: [f32; 2], count: f32, bin: usize) -> Cluster {
        let course = [0.0, 0.0, -0.5, -1.0, -0.5, 0.2, 0.0, 0.0];
        let mut bins = vec![Mean::default(); 2];
        bins[bin] = Mean { count, waveform: sizes.iter().flat_map(|size| course.map(|value| size * value)).collect() };
        Cluster { channel: 0, bins, far: Far::default() }
    }

    /// The spikes of each cluster that is left.
    fn merged(a: Cluster, b: Cluster) -> Vec<f32> {
        let probe = Probe::new(vec![[0.0, 0.0], [0.0, 20.0]]).unwrap();
        let near = Neighbourhoods::new(&Device::host(), &probe, 50.0, 2).unwrap();
        let basis: Vec<f32> = (0..SAMPLES * SAMPLES).map(|at| f32::from(at / SAMPLES == at % SAMPLES)).collect();
        let layout = Layout { near: &near, basis: &basis, len: SAMPLES, before: 3, bins: 2 };
        merge(vec![a, b], &RULE, &probe, &layout).unwrap().iter().map(Cluster::count).collect()
    }

    #[test]
    fn clusters_are_one_within_their_noise_or_a_share_of_their_size() {
        assert_eq!(merged(cluster([6.0, 2.0], 500.0, 0), cluster([6.0, 3.0], 100.0, 0)), [600.0]);
        assert_eq!(merged(cluster([60.0, 20.0], 500.0, 0), cluster([60.0, 25.0], 100.0, 0)), [600.0]);
        assert_eq!(merged(cluster([60.0, 20.0], 500.0, 0), cluster([60.0, 38.0], 100.0, 0)), [500.0, 100.0]);
    }

    #[test]
    fn a_somewhat_smaller_copy_is_the_same_unit() {
        assert_eq!(merged(cluster([60.0, 20.0], 500.0, 0), cluster([48.0, 16.0], 100.0, 0)), [600.0]);
        assert_eq!(merged(cluster([60.0, 20.0], 500.0, 0), cluster([30.0, 10.0], 100.0, 0)), [500.0, 100.0]);
    }

    #[test]
    fn clusters_at_different_displacements_may_differ_by_more() {
        assert_eq!(merged(cluster([60.0, 20.0], 500.0, 0), cluster([60.0, 38.0], 100.0, 1)), [600.0]);
    }
}
