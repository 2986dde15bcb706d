//! Clusters that a dip in density separates, after ISO-SPLIT (Magland and Barnett, 2015): start from small parcels,
//! and join each nearest pair unless the line between them has a dip.

use std::hint::select_unpredictable;

use multiversion::multiversion;
use spikecube_base::add_scaled;
use spikecube_ops::linalg::dense::solve_positive_f32;

use super::COMPONENTS;

const MOST_PARCELS: usize = 16;
/// The fewest points whose spread measures a density.
const NARROWEST: usize = 12;
/// How many times two clusters may trade points.
const MOST_TRADES: u32 = 2;

struct Dip {
    significance: f32,
    place: f32,
}

/// The deepest dip in sorted values.
///
/// `k` consecutive values span a width whose logarithm has a standard deviation of `1 / √k`. A dip is a window wider
/// than the narrowest one on each side of it. It is scored in standard deviations, less what chance gives among so
/// many windows, at sizes that double.
#[multiversion(targets("x86_64+avx2"))]
fn deepest_dip(sorted: &[f32]) -> Option<Dip> {
    let lesser = |a: f32, b: f32| if a < b { a } else { b };
    let mut deepest: Option<Dip> = None;
    let mut widths = Vec::with_capacity(sorted.len());
    let mut ratios = vec![0.0; sorted.len()];
    let mut afters = vec![0.0; sorted.len()];
    let mut size = NARROWEST;
    while 3 * size < sorted.len() {
        widths.clear();
        widths.extend(sorted[size..].iter().zip(sorted).map(|(last, first)| last - first));
        // For each window that has a whole one on both sides: the narrowest before it, and after it.
        let count = widths.len() - 2 * size;
        let ratios = &mut ratios[..count];
        let afters = &mut afters[..count];
        let mut before = f32::INFINITY;
        let mut after = f32::INFINITY;
        for at in 0..count {
            before = lesser(before, widths[at]);
            after = lesser(after, widths[widths.len() - 1 - at]);
            ratios[at] = before;
            afters[count - 1 - at] = after;
        }
        for ((ratio, after), width) in ratios.iter_mut().zip(&*afters).zip(&widths[size..]) {
            *ratio = width / ratio.max(*after).max(f32::MIN_POSITIVE);
        }
        // None is negative, so their bits order like them.
        let most = ratios.iter().map(|ratio| ratio.to_bits()).fold(0, u32::max);
        let chance = 1.2 * (sorted.len() as f32 / size as f32).ln().sqrt();
        let significance = f32::from_bits(most).ln() * (size as f32 / 2.0).sqrt() - chance;
        if deepest.as_ref().is_none_or(|deepest| significance >= deepest.significance) {
            let at = size + ratios.iter().position(|ratio| ratio.to_bits() == most).unwrap_or(0);
            deepest = Some(Dip { significance, place: sorted[at] + widths[at] / 2.0 });
        }
        size *= 2;
    }
    deepest
}

/// A point's components, and then zeros: a whole number of vectors.
type Point = [f32; COMPONENTS.next_multiple_of(4)];

fn difference(a: &Point, b: &Point) -> Point {
    std::array::from_fn(|axis| a[axis] - b[axis])
}

fn dot(a: &Point, b: &Point) -> f32 {
    let products: Point = std::array::from_fn(|axis| a[axis] * b[axis]);
    let (low, high) = products.split_at(4);
    let [a, b, c, d] = std::array::from_fn(|axis| low[axis] + high[axis]);
    (a + c) + (b + d)
}

struct Cluster {
    members: Vec<u32>,
    centre: Point,
}

struct Points {
    values: Vec<Point>,
    dimensions: usize,
}

impl Points {
    fn new(values: &[f32], dimensions: usize) -> Self {
        let padded = |point: &[f32]| std::array::from_fn(|axis| point.get(axis).copied().unwrap_or(0.0));
        Self { values: values.chunks(dimensions).map(padded).collect(), dimensions }
    }

    fn at(&self, point: u32) -> &Point {
        &self.values[point as usize]
    }

    fn cluster(&self, members: Vec<u32>) -> Cluster {
        let mut sums = Point::default();
        members.iter().for_each(|&point| add_scaled(&mut sums, self.at(point), 1.0));
        Cluster { centre: sums.map(|sum| sum / members.len().max(1) as f32), members }
    }

    /// `[dimension, dimension]`.
    fn covariance(&self, cluster: &Cluster) -> Vec<f32> {
        let mut sums = [Point::default(); COMPONENTS];
        for &point in &cluster.members {
            let offset = difference(self.at(point), &cluster.centre);
            sums.iter_mut().zip(offset).for_each(|(sums, along)| add_scaled(sums, &offset, along));
        }
        let rows = sums[..self.dimensions].iter().flat_map(|row| &row[..self.dimensions]);
        rows.map(|sum| sum / cluster.members.len() as f32).collect()
    }

    /// Cuts the parcel with the most scatter at its mean, across its widest axis, until there are `wanted`; then moves
    /// each point to the nearest centre, a few times.
    fn parcels(&self, wanted: usize) -> Vec<Cluster> {
        let scatter = |cluster: Cluster| {
            let mut sums = Point::default();
            for &point in &cluster.members {
                add_scaled(&mut sums, &difference(self.at(point), &cluster.centre).map(|offset| offset * offset), 1.0);
            }
            let widest = sums.into_iter().zip(0..self.dimensions).max_by(|a, b| a.0.total_cmp(&b.0));
            (widest.unwrap_or_default(), cluster)
        };
        let mut parcels = vec![scatter(self.cluster((0..self.values.len() as u32).collect()))];
        for _ in 1..wanted {
            parcels.sort_by(|a, b| a.0.0.total_cmp(&b.0.0));
            let Some(((_, axis), widest)) = parcels.pop() else { break };
            let halves = divided(&widest.members, |point| self.at(point)[axis] < widest.centre[axis]);
            parcels.extend(halves.into_iter().filter(|half| !half.is_empty()).map(|half| scatter(self.cluster(half))));
        }
        let mut parcels: Vec<Cluster> = parcels.into_iter().map(|parcel| parcel.1).collect();
        for _ in 0..3 {
            let mut members = vec![Vec::new(); parcels.len()];
            nearest(&parcels, &self.values)
                .into_iter()
                .zip(0..)
                .for_each(|(parcel, point)| members[parcel as usize].push(point));
            parcels = members
                .into_iter()
                .filter(|members| !members.is_empty())
                .map(|members| self.cluster(members))
                .collect();
        }
        parcels
    }

    /// Fisher's direction between two clusters, drawn towards the line between their centres where points are few.
    fn direction(&self, a: &Cluster, b: &Cluster) -> Point {
        let n = self.dimensions;
        let mut pooled: Vec<f32> = self.covariance(a).iter().zip(self.covariance(b)).map(|(a, b)| a + b).collect();
        let ridge = (0..n).map(|axis| pooled[axis * n + axis]).sum::<f32>() / n as f32
            * (0.02 + 20.0 / (a.members.len() + b.members.len()) as f32);
        (0..n).for_each(|axis| pooled[axis * n + axis] += ridge);
        let mut direction = difference(&b.centre, &a.centre);
        if let Ok(fishers) = solve_positive_f32(n, &pooled, &direction[..n]) {
            direction[..n].copy_from_slice(&fishers);
        }
        direction
    }
}

fn squared_distance(a: &Point, b: &Point) -> f32 {
    let apart = difference(a, b);
    dot(&apart, &apart)
}

/// For each point, the first of the clusters whose centres are nearest.
#[multiversion(targets("x86_64+avx2"))]
fn nearest(clusters: &[Cluster], points: &[Point]) -> Vec<u32> {
    const LANES: usize = 16;
    let mut nearest = Vec::with_capacity(points.len() + LANES);
    for some in points.chunks(LANES) {
        let mut axes = [[0.0; LANES]; COMPONENTS];
        for (lane, point) in some.iter().enumerate() {
            axes.iter_mut().zip(point).for_each(|(axis, &value)| axis[lane] = value);
        }
        let mut least = [f32::INFINITY; LANES];
        let mut best = [0; LANES];
        for (cluster, index) in clusters.iter().zip(0..) {
            let mut distances = [0.0f32; LANES];
            for (axis, centre) in axes.iter().zip(cluster.centre) {
                distances.iter_mut().zip(axis).for_each(|(sum, value)| *sum += (value - centre) * (value - centre));
            }
            for lane in 0..LANES {
                let is_nearer = distances[lane] < least[lane];
                least[lane] = select_unpredictable(is_nearer, distances[lane], least[lane]);
                best[lane] = select_unpredictable(is_nearer, index, best[lane]);
            }
        }
        nearest.extend(best);
    }
    nearest.truncate(points.len());
    nearest
}

/// The `members` that are low, and the others. It has no branch to guess.
fn divided(members: &[u32], is_low: impl Fn(u32) -> bool) -> [Vec<u32>; 2] {
    let [mut low, mut high] = [(); 2].map(|()| vec![0; members.len()]);
    let mut lows = 0;
    for (at, &member) in members.iter().enumerate() {
        low[lows] = member;
        high[at - lows] = member;
        lows += usize::from(is_low(member));
    }
    low.truncate(lows);
    high.truncate(members.len() - lows);
    [low, high]
}

/// Integers sort in half the time, and a float's bits order like it once those of a negative one are turned over.
fn ascending(values: impl Iterator<Item = f32>) -> Vec<f32> {
    let turned = |bits: i32| bits ^ (bits >> 31 & i32::MAX);
    let mut keys: Vec<i32> = values.map(|value| turned(value.to_bits().cast_signed())).collect();
    keys.sort_unstable();
    keys.into_iter().map(|key| f32::from_bits(turned(key).cast_unsigned())).collect()
}

/// The `seeds`, each with the points that are in none of them and nearest its centre.
pub(super) fn around_seeds(values: &[f32], dimensions: usize, seeds: Vec<Vec<u32>>) -> Vec<Vec<u32>> {
    let (points, mut seeded) = (Points::new(values, dimensions), vec![false; values.len() / dimensions]);
    seeds.iter().flatten().for_each(|&point| seeded[point as usize] = true);
    let mut seeds: Vec<Cluster> = seeds.into_iter().map(|seed| points.cluster(seed)).collect();
    for (seed, point) in
        nearest(&seeds, &points.values).into_iter().zip(0..).filter(|&(_, point)| !seeded[point as usize])
    {
        seeds[seed as usize].members.push(point);
    }
    seeds.into_iter().map(|seed| seed.members).collect()
}

/// The clusters of `[point, dimension]`, as lists of points, that dips of at least `significance` separate.
///
/// `seeds` are clusters to start from, in place of parcels; a point in none of them joins the nearest.
pub(super) fn clusters(
    values: &[f32],
    dimensions: usize,
    seeds: Option<Vec<Vec<u32>>>,
    significance: f32,
) -> Vec<Vec<u32>> {
    let (points, count) = (Points::new(values, dimensions), values.len() / dimensions);
    let mut clusters = match seeds {
        None => points.parcels((count / (2 * NARROWEST)).clamp(2, MOST_PARCELS)),
        Some(seeds) => {
            around_seeds(values, dimensions, seeds).into_iter().map(|members| points.cluster(members)).collect()
        }
    };
    let total = clusters.len();
    let (mut settled, mut trades) = (vec![false; total * total], vec![0u32; total * total]);
    loop {
        let pairs = (0..total).flat_map(|b| (0..b).map(move |a| (a, b)));
        let open = pairs.filter(|&(a, b)| {
            !settled[a * total + b] && !clusters[a].members.is_empty() && !clusters[b].members.is_empty()
        });
        let apart = open.map(|(a, b)| (squared_distance(&clusters[a].centre, &clusters[b].centre), a, b));
        let Some((_, a, b)) = apart.min_by(|x, y| x.0.total_cmp(&y.0)) else { break };
        let direction = points.direction(&clusters[a], &clusters[b]);
        let both = [&*clusters[a].members, &*clusters[b].members].concat();
        let along = |point: &u32| dot(points.at(*point), &direction);
        let sorted = ascending(both.iter().map(along));
        let cut =
            deepest_dip(&sorted).filter(|dip| dip.significance >= significance).map_or(f32::INFINITY, |dip| dip.place);
        let [low, high] = divided(&both, |point| along(&point) <= cut);
        let changed = low.len().abs_diff(clusters[a].members.len()) * 10 > low.len().min(high.len());
        trades[a * total + b] += 1;
        if high.is_empty() || changed && trades[a * total + b] <= MOST_TRADES {
            for other in 0..total {
                [a, b].into_iter().for_each(|own| settled[own.min(other) * total + own.max(other)] = false);
            }
        }
        settled[a * total + b] = true;
        (clusters[a], clusters[b]) = (points.cluster(low), points.cluster(high));
    }
    clusters.into_iter().map(|cluster| cluster.members).filter(|members| !members.is_empty()).collect()
}
