//! Clusters that a dip in density separates, after ISO-SPLIT (Magland and Barnett, 2015): start from small parcels,
//! and join each nearest pair unless the line between them has a dip.

use spikecube_base::add_scaled;
use spikecube_ops::linalg::dense::solve_positive_f32;

use super::COMPONENTS;

const MOST_PARCELS: usize = 16;
/// The fewest points whose spread measures a density.
const NARROWEST: usize = 12;
/// How many times two clusters may trade points.
const MOST_TRADES: u32 = 2;

/// The deepest dip in sorted values: its significance, and where it is.
///
/// `k` consecutive values span a width whose logarithm has a standard deviation of `1 / √k`. A dip is a window wider
/// than the narrowest one on each side of it. It is scored in standard deviations, less what chance gives among so
/// many windows, at sizes that double.
fn deepest_dip(sorted: &[f32]) -> Option<(f32, f32)> {
    let sizes =
        std::iter::successors(Some(NARROWEST), |size| Some(size * 2)).take_while(|size| 3 * size < sorted.len());
    let at_size = |size: usize| {
        let widths: Vec<f32> = sorted.windows(size + 1).map(|window| window[size] - window[0]).collect();
        let mut narrowest_after = widths.clone();
        (1..widths.len())
            .rev()
            .for_each(|at| narrowest_after[at - 1] = narrowest_after[at - 1].min(narrowest_after[at]));
        let (mut narrowest_before, mut best) = (f32::INFINITY, (0.0, 0));
        for at in size..widths.len() - size {
            narrowest_before = narrowest_before.min(widths[at - size]);
            let ratio = widths[at] / narrowest_before.max(narrowest_after[at + size]).max(f32::MIN_POSITIVE);
            best = if ratio > best.0 { (ratio, at) } else { best };
        }
        let chance = 1.2 * (sorted.len() as f32 / size as f32).ln().sqrt();
        (best.0.ln() * (size as f32 / 2.0).sqrt() - chance, sorted[best.1] + widths[best.1] / 2.0)
    };
    sizes.map(at_size).max_by(|a, b| a.0.total_cmp(&b.0))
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
        let all = 0..self.values.len() as u32;
        let mut parcels = vec![scatter(self.cluster(all.clone().collect()))];
        for _ in 1..wanted {
            parcels.sort_by(|a, b| a.0.0.total_cmp(&b.0.0));
            let Some(((_, axis), widest)) = parcels.pop() else { break };
            let halves: (Vec<u32>, Vec<u32>) =
                widest.members.iter().partition(|&&point| self.at(point)[axis] < widest.centre[axis]);
            parcels.extend(
                [halves.0, halves.1]
                    .into_iter()
                    .filter(|half| !half.is_empty())
                    .map(|half| scatter(self.cluster(half))),
            );
        }
        let mut parcels: Vec<Cluster> = parcels.into_iter().map(|parcel| parcel.1).collect();
        for _ in 0..3 {
            let mut members = vec![Vec::new(); parcels.len()];
            all.clone().for_each(|point| members[nearest(&parcels, self.at(point))].push(point));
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

/// The first of the clusters whose centres are nearest.
fn nearest(clusters: &[Cluster], point: &Point) -> usize {
    let distances = clusters.iter().map(|cluster| squared_distance(&cluster.centre, point)).enumerate();
    distances.fold((0, f32::INFINITY), |best, own| if own.1 < best.1 { own } else { best }).0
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
    for point in (0..seeded.len() as u32).filter(|&point| !seeded[point as usize]) {
        let seed = nearest(&seeds, points.at(point));
        seeds[seed].members.push(point);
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
        let cut = deepest_dip(&sorted).filter(|dip| dip.0 >= significance).map_or(f32::INFINITY, |dip| dip.1);
        let (low, high): (Vec<u32>, Vec<u32>) = both.iter().partition(|point| along(point) <= cut);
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
