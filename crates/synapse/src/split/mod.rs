//! Repeated splitting: each group of spikes is divided on its own principal components, and so is each part.

mod dip;
mod mixture;

pub use mixture::{MixtureOptions, split_mixture};
use multiversion::multiversion;
use rayon::prelude::*;
use spikecube_base::add_scaled;
use spikecube_core::{Device, Result, ensure};
use spikecube_ops::linalg::dense::principal_scores_f32;

use crate::hdbscan::{self, Points};

/// The principal components that a group is divided on.
const COMPONENTS: usize = 6;
/// Steps of subspace iteration. The components need only span the directions in which clusters differ.
const ITERATIONS: usize = 6;
const MOST_LEVELS: usize = 6;
/// [`split_groups`] divides no smaller group.
pub const FEWEST_POINTS: usize = 40;

/// What divides a group.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum SplitTest {
    /// HDBSCAN on the device, all groups at once. Its noise joins the nearest cluster.
    Hdbscan,
    /// Dips in density along the lines between parcels, after ISO-SPLIT (Magland and Barnett, 2015), on the host.
    #[default]
    Dip,
    /// HDBSCAN's clusters where dips confirm them, else dips alone.
    Both,
}

/// How [`split_groups`] works.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct SplitOptions {
    /// The test.
    pub test: SplitTest,
    /// The standard deviations by which a dip must pass those that chance gives. By default 1.5.
    pub significance: f32,
    /// HDBSCAN's smallest cluster, at least 2. By default 20.
    pub min_cluster_size: usize,
}

impl Default for SplitOptions {
    fn default() -> Self {
        Self { test: SplitTest::default(), significance: 1.5, min_cluster_size: 20 }
    }
}

/// Some points, less their mean.
struct Centred {
    /// `[member, dimension]`.
    points: Vec<f32>,
    mean: Vec<f32>,
}

/// Of the `members` of `[point, dimension]`.
#[multiversion(targets("x86_64+avx2"))]
fn centred(points: &[f32], dimensions: usize, members: &[u32]) -> Centred {
    let share = (members.len() as f32).recip();
    let mut mean = vec![0.0; dimensions];
    let mut own = Vec::with_capacity(members.len() * dimensions);
    for &member in members {
        let row = &points[member as usize * dimensions..][..dimensions];
        add_scaled(&mut mean, row, share);
        own.extend_from_slice(row);
    }
    for point in own.chunks_exact_mut(dimensions) {
        add_scaled(point, &mean, -1.0);
    }
    Centred { points: own, mean }
}

/// The `members` of `[point, dimension]` on their leading principal components, `[member, component]`.
fn project(points: &[f32], dimensions: usize, members: &[u32], components: usize) -> Result<Vec<f32>> {
    let centred = centred(points, dimensions, members).points;
    let scores = principal_scores_f32(dimensions, &centred, components, ITERATIONS)?;
    Ok(scores.into_iter().map(|score| if score.is_finite() { score } else { 0.0 }).collect())
}

/// Divides each group of `[point, dimension]` into clusters, and gives each cluster's points, ascending.
///
/// Every point is in one cluster. Fails on a group that is not whole rows of finite numbers, or an option out of range.
///
/// ```
/// use spikecube_core::Device;
/// use spikecube_synapse::split::{SplitOptions, split_groups};
///
/// let two_rows: Vec<f32> = (0..200).flat_map(|at| [(at / 2) as f32 * 0.01, (at % 2) as f32 * 50.0]).collect();
/// let clusters = split_groups(&Device::host(), &[two_rows], 2, &SplitOptions::default())?;
/// assert_eq!(clusters[0].len(), 2);
/// # Ok::<(), spikecube_core::Error>(())
/// ```
pub fn split_groups(
    device: &Device,
    groups: &[impl AsRef<[f32]> + Sync],
    dimensions: usize,
    options: &SplitOptions,
) -> Result<Vec<Vec<Vec<u32>>>> {
    let groups: Vec<&[f32]> = groups.iter().map(AsRef::as_ref).collect();
    split_slices(device, &groups, dimensions, options)
}

/// Not generic, so that it is compiled here and not in each caller.
fn split_slices(
    device: &Device,
    groups: &[&[f32]],
    dimensions: usize,
    options: &SplitOptions,
) -> Result<Vec<Vec<Vec<u32>>>> {
    let whole = |group: &[f32]| {
        group.len().is_multiple_of(dimensions) && group.iter().fold(true, |all, value| all & value.is_finite())
    };
    ensure!(
        dimensions > 0 && groups.par_iter().all(|group| whole(group)),
        "each group to split must be whole rows of {dimensions} finite numbers"
    );
    ensure!(options.significance >= 0.0, "a dip's significance is {}: use 0 or more", options.significance);
    let (components, mut done) = (COMPONENTS.min(dimensions), vec![Vec::new(); groups.len()]);
    let everything =
        |(group, points): (usize, &[f32])| (group, (0..(points.len() / dimensions) as u32).collect::<Vec<_>>());
    let mut open: Vec<_> = groups.iter().copied().enumerate().map(everything).collect();
    for level in 0..=MOST_LEVELS {
        for (group, members) in
            open.extract_if(.., |(_, members)| members.len() < FEWEST_POINTS || level == MOST_LEVELS)
        {
            done[group].extend((!members.is_empty()).then_some(members));
        }
        let projected = open
            .par_iter()
            .with_max_len(1)
            .map(|(group, members)| project(groups[*group], dimensions, members, components));
        let projected: Vec<Vec<f32>> = projected.collect::<Result<_>>()?;
        let seeds = if options.test == SplitTest::Dip {
            vec![Vec::new(); open.len()]
        } else {
            dense(device, &projected, components, options)?
        };
        let divide = |(points, seeds): (&Vec<f32>, Vec<Vec<u32>>)| match options.test {
            SplitTest::Hdbscan if seeds.len() < 2 => Vec::new(),
            SplitTest::Hdbscan => dip::around_seeds(points, components, seeds),
            _ => {
                let confirmed =
                    (seeds.len() > 1).then(|| dip::clusters(points, components, Some(seeds), options.significance));
                confirmed
                    .filter(|parts| parts.len() > 1)
                    .unwrap_or_else(|| dip::clusters(points, components, None, options.significance))
            }
        };
        let parts: Vec<Vec<Vec<u32>>> = projected.par_iter().zip(seeds).with_max_len(1).map(divide).collect();
        for ((group, members), parts) in std::mem::take(&mut open).into_iter().zip(parts) {
            if parts.len() < 2 {
                done[group].push(members);
                continue;
            }
            for mut part in parts {
                part.sort_unstable();
                open.push((group, part.iter().map(|&at| members[at as usize]).collect()));
            }
        }
    }
    Ok(done)
}

/// HDBSCAN's clusters of each set.
fn dense(device: &Device, sets: &[Vec<f32>], dimensions: usize, options: &SplitOptions) -> Result<Vec<Vec<Vec<u32>>>> {
    let sets = sets.iter().map(|set| Points::new(set, dimensions)).collect::<Result<Vec<_>>>()?;
    let mut settings = hdbscan::Options::new(options.min_cluster_size);
    settings.min_samples = Some(options.min_cluster_size.div_ceil(2));
    let members = |clustering: &hdbscan::Clustering| {
        let mut clusters = Vec::new();
        for (point, label) in
            (0..).zip(clustering.labels()).filter_map(|(point, &label)| Some((point, usize::try_from(label).ok()?)))
        {
            clusters.resize(clusters.len().max(label + 1), Vec::new());
            clusters[label].push(point);
        }
        clusters.retain(|cluster| !cluster.is_empty());
        clusters
    };
    Ok(hdbscan::cluster_sets(device, &sets, &settings)?.iter().map(members).collect())
}
