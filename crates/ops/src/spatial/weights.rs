//! The rows of common channel matrices, worked out on the host.

use rayon::prelude::*;
use spikecube_core::{Result, ensure};

use super::Row;
use crate::linalg::{
    check::check_covariance,
    dense::{Eigen, symmetric_eigen},
};

/// Rows that whiten each channel against its neighbours.
///
/// `covariance` is `[channel, channel]`, row-major. Row `c` is that channel's row of the symmetric (ZCA) whitening
/// matrix of `c` and `neighbours[c]`, which may list `c` or not. Its entries are in ascending order of channel.
///
/// Each eigenvalue is raised to at least `floor` times their mean, so no direction is amplified by more than
/// `1 / sqrt(floor * mean)`, even where channels are duplicated or silent; 1e-6 suits `f32` traces. A channel with no
/// variance gets an empty row. Fails if the covariance is not finite or does not match `neighbours`, a neighbour does
/// not exist, or `floor` is not from 1e-12 to 1.
///
/// ```
/// use spikecube_ops::spatial::local_whitening;
///
/// let rows = local_whitening(&[4.0, 1.0, 1.0, 16.0], &[vec![], vec![]], 1e-6)?;
/// assert_eq!(rows, [[(0, 0.5)], [(1, 0.25)]]);
/// # Ok::<(), spikecube_core::Error>(())
/// ```
pub fn local_whitening(covariance: &[f64], neighbours: &[Vec<usize>], floor: f64) -> Result<Vec<Row>> {
    let channels = neighbours.len();
    check_covariance(covariance, channels)?;
    let row = |channel| {
        let mut members = others(neighbours, channel)?;
        let own = members.partition_point(|&other| other < channel);
        members.insert(own, channel);
        Ok(Whitener::new(covariance, channels, members, floor)?.row(own))
    };
    (0..channels).into_par_iter().map(row).collect::<Vec<_>>().into_iter().collect()
}

/// The rows of the symmetric (ZCA) whitening matrix of all `channels`: [`local_whitening`] with every channel a
/// neighbour of every other. It fails as that does.
///
/// ```
/// use spikecube_ops::spatial::global_whitening;
///
/// // The second channel copies the first, and the weights stay bounded.
/// let rows = global_whitening(&[1.0, 1.0, 1.0, 1.0], 2, 1e-4)?;
/// assert!(rows.iter().flatten().all(|(_, weight)| weight.abs() <= 100.0));
/// # Ok::<(), spikecube_core::Error>(())
/// ```
pub fn global_whitening(covariance: &[f64], channels: usize, floor: f64) -> Result<Vec<Row>> {
    check_covariance(covariance, channels)?;
    let whitener = Whitener::new(covariance, channels, (0..channels).collect(), floor)?;
    Ok((0..channels).into_par_iter().map(|channel| whitener.row(channel)).collect())
}

/// Rows that subtract from each channel the mean of its neighbours.
///
/// A channel is never its own neighbour, and one with none is passed through. Entries are in ascending order of
/// channel. Fails if a neighbour does not exist.
///
/// ```
/// use spikecube_ops::spatial::laplacian;
///
/// let rows = laplacian(&[vec![1], vec![0, 2], vec![1]])?;
/// assert_eq!(rows[1], [(0, -0.5), (1, 1.0), (2, -0.5)]);
/// # Ok::<(), spikecube_core::Error>(())
/// ```
pub fn laplacian(neighbours: &[Vec<usize>]) -> Result<Vec<Row>> {
    let row = |channel| {
        let others = others(neighbours, channel)?;
        let mut row: Row = others.iter().map(|&other| (other, -1.0 / others.len() as f64)).collect();
        row.insert(others.partition_point(|&other| other < channel), (channel, 1.0));
        Ok(row)
    };
    (0..neighbours.len()).map(row).collect()
}

/// The neighbours of `channel`, without itself, each once, in ascending order.
fn others(neighbours: &[Vec<usize>], channel: usize) -> Result<Vec<usize>> {
    let mut others: Vec<_> = neighbours[channel].iter().copied().filter(|&other| other != channel).collect();
    others.sort_unstable();
    others.dedup();
    let (last, channels) = (others.last().unwrap_or(&channel), neighbours.len());
    ensure!(*last < channels, "channel {channel} has the neighbour {last}, but there are {channels}, counted from 0");
    Ok(others)
}

/// The inverse square root of the covariance of some channels.
struct Whitener {
    members: Vec<usize>,
    silent: Vec<bool>,
    eigen: Eigen,
    gains: Vec<f64>,
}

impl Whitener {
    fn new(covariance: &[f64], channels: usize, members: Vec<usize>, floor: f64) -> Result<Self> {
        ensure!((1e-12..=1.0).contains(&floor), "the floor of the eigenvalues is {floor}: use from 1e-12 to 1");
        let entry = |row: usize, column: usize| covariance[members[row] * channels + members[column]];
        let size = members.len();
        let among: Vec<f64> = (0..size * size).map(|at| entry(at / size, at % size)).collect();
        let eigen = symmetric_eigen(size, &among)?;
        let least = floor * eigen.values.iter().map(|value| value.max(0.0)).sum::<f64>() / members.len() as f64;
        let gains = eigen.values.iter().map(|value| value.max(least).sqrt().recip()).collect();
        let silent = (0..members.len()).map(|member| entry(member, member) <= 0.0).collect();
        Ok(Self { members, silent, eigen, gains })
    }

    fn row(&self, own: usize) -> Row {
        if self.silent[own] {
            return Row::new();
        }
        let mut weights = vec![0.0; self.members.len()];
        for (vector, gain) in self.eigen.vectors.chunks(self.members.len()).zip(&self.gains) {
            let scale = gain * vector[own];
            weights.iter_mut().zip(vector).for_each(|(weight, entry)| *weight += scale * entry);
        }
        self.members.iter().copied().zip(weights).collect()
    }
}
