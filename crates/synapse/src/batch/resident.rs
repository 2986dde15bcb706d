//! Checked sets of points that stay on their device.

use std::ops::Range;

use rayon::prelude::*;
use spikecube_core::{Buffer, Device, Error, Result, Staging, ensure, interop};

use super::{RANGE, TILE, check_dimensions, check_set, kernel::Batch};
use crate::{kmeans::MAX_DIMENSIONS, knn::Points};

/// [`Points::new`] refuses no set whose largest coordinate is within this factor of every row's that is not all zeros.
const SURE_SPREAD: f64 = RANGE * RANGE;

/// Sets of finite points, end to end on a device. They are checked once, for any number of fits and scores.
///
/// ```
/// use spikecube_core::{Buffer, Device};
/// use spikecube_synapse::kmeans::{Options, ResidentSets, cluster_resident};
///
/// let points = Buffer::from_slice(&Device::host(), [5, 1], &[0.0, 2.0, 50.0, 51.0, 52.0])?;
/// let found = cluster_resident(&ResidentSets::new(&points, &[2, 3])?, &Options::new(1))?;
/// assert_eq!((found.sets[0].centres[0], found.sets[1].centres[0]), (1.0, 51.0));
/// assert_eq!(found.labels.to_vec()?, [0; 5]);
/// # Ok::<(), spikecube_core::Error>(())
/// ```
#[derive(Debug)]
pub struct ResidentSets<'a> {
    device: Device,
    dimensions: usize,
    rows: Vec<Range<usize>>,
    /// Each set's largest absolute coordinate.
    magnitudes: Vec<f64>,
    values: Values<'a>,
}

#[derive(Debug)]
enum Values<'a> {
    /// On the host, or with no points at all.
    Slices(Vec<Points<'a, f32>>),
    Lent(&'a Buffer<f32, 2>),
    Uploaded(Box<Buffer<f32, 2>>),
}

/// The sets as the host's code takes them, or the kernels.
pub(crate) enum Place<'a> {
    Host(&'a [Points<'a, f32>]),
    Device(Box<Batch<'a>>),
}

impl<'a> ResidentSets<'a> {
    /// The rows of `[point, dimension]`, as consecutive sets of `lens` points. It waits for one small read.
    ///
    /// Fails unless the sets take all the rows, on more than [`MAX_DIMENSIONS`], and as [`Points::new`] does.
    pub fn new(points: &'a Buffer<f32, 2>, lens: &[usize]) -> Result<Self> {
        let [rows, dimensions] = points.shape();
        let total = total_of(lens);
        ensure!(total == rows, "the sets have {total} points in all, but the buffer has {rows}: give each row a set");
        Self::from_values(points, dimensions, lens)
    }

    /// As [`ResidentSets::new`], of the first values of a buffer of any shape, `dimensions` of them to a point.
    pub fn from_values(values: &'a Buffer<f32, 2>, dimensions: usize, lens: &[usize]) -> Result<Self> {
        let device = values.device();
        let total = total_of(lens);
        Points::<f32>::new(&[], dimensions)?;
        check_dimensions(dimensions, MAX_DIMENSIONS)?;
        ensure!(
            total <= values.len() / dimensions,
            "a buffer of {:?} is too small for {total} points of {dimensions} dimensions",
            values.shape()
        );
        let rows = rows_of(lens.iter().copied());
        let Some(queue) = interop::queue(device).filter(|_| total > 0) else {
            let values = if total > 0 { values.as_host()? } else { &[] };
            return Self::upload(device, &checked(values, dimensions, &rows)?);
        };
        let sizes = Batch::new(queue, values, dimensions, &rows)?.row_sizes()?;
        if !sizes.iter().all(|sizes| sizes.end().is_finite() && *sizes.end() <= sizes.start() * SURE_SPREAD) {
            // Only the values themselves tell which row is at fault.
            checked(&values.to_vec()?, dimensions, &rows)?;
        }
        let magnitudes = sizes.iter().map(|sizes| *sizes.end()).collect();
        Ok(Self { device: device.clone(), dimensions, rows, magnitudes, values: Values::Lent(values) })
    }

    /// Uploads sets; for the host, it copies nothing. Fails if they differ in dimensions, or the device cannot hold them.
    pub fn upload(device: &Device, sets: &[Points<'a, f32>]) -> Result<Self> {
        super::check_sets_agree(sets)?;
        let uploads = interop::queue(device).is_some() && !sets.iter().all(Points::is_empty);
        Ok(Self {
            device: device.clone(),
            dimensions: sets.first().map_or(0, Points::dimensions),
            rows: rows_of(sets.iter().map(Points::len)),
            magnitudes: sets.iter().map(Points::magnitude).collect(),
            values: if uploads {
                Values::Uploaded(Box::new(joined(device, sets)?))
            } else {
                Values::Slices(sets.to_vec())
            },
        })
    }

    /// The device that holds them.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The coordinates of each point.
    pub fn dimensions(&self) -> usize {
        self.dimensions
    }

    /// Each set's rows, among the points and among the labels of a result.
    pub fn rows(&self) -> &[Range<usize>] {
        &self.rows
    }

    /// Fails as [`check_sets`](super::check_sets) does.
    pub(crate) fn check(&self, clusters: usize, most_dimensions: usize) -> Result<()> {
        check_dimensions(self.dimensions, most_dimensions)?;
        let mut sets = self.rows.iter().zip(&self.magnitudes).enumerate();
        sets.try_for_each(|(at, (rows, &magnitude))| check_set(at, rows.len(), magnitude, clusters))
    }

    pub(crate) fn place(&self) -> Result<Place<'_>> {
        let points: &Buffer<f32, 2> = match &self.values {
            Values::Slices(sets) => return Ok(Place::Host(sets)),
            Values::Lent(points) => points,
            Values::Uploaded(points) => points,
        };
        let queue = interop::queue(&self.device).expect("the host's sets are slices");
        Ok(Place::Device(Box::new(Batch::new(queue, points, self.dimensions, &self.rows)?)))
    }
}

fn total_of(lens: &[usize]) -> usize {
    lens.iter().copied().fold(0, usize::saturating_add)
}

fn rows_of(lens: impl Iterator<Item = usize>) -> Vec<Range<usize>> {
    let mut end = 0;
    lens.map(|len| {
        end += len;
        end - len..end
    })
    .collect()
}

/// The sets at `rows` of `values`. The error is that of the first bad one.
fn checked<'a>(values: &'a [f32], dimensions: usize, rows: &[Range<usize>]) -> Result<Vec<Points<'a, f32>>> {
    let check = |(at, set): (usize, &Range<usize>)| {
        let points = Points::new(&values[set.start * dimensions..set.end * dimensions], dimensions);
        points.map_err(|error| if rows.len() == 1 { error } else { Error::Invalid(format!("set {at}: {error}")) })
    };
    rows.par_iter().enumerate().map(check).collect::<Vec<_>>().into_iter().collect()
}

/// One or more sets, end to end on a device.
fn joined(device: &Device, sets: &[Points<f32>]) -> Result<Buffer<f32, 2>> {
    let dimensions = sets[0].dimensions();
    let mut staging = Staging::<f32, 2>::new(device, [sets.iter().map(Points::len).sum(), dimensions])?;
    let mut free = staging.as_mut_slice();
    let mut copies = Vec::new();
    for part in sets.iter().flat_map(|set| set.parts(TILE)) {
        let (place, rest) = free.split_at_mut(part.len() * dimensions);
        copies.push((place, part));
        free = rest;
    }
    copies.par_iter_mut().for_each(|(place, part)| place.copy_from_slice(&part.values_as::<f32>()));
    staging.upload()
}
