//! Sets of points, read where NumPy or a device has them.

use numpy::{PyReadonlyArray3, PyUntypedArrayMethods};
use pyo3::prelude::*;
use rayon::prelude::*;
use spikecube_core::{Error, convert};
use spikecube_synapse::kmeans::{Points, ResidentSets};

use crate::{
    array::{Array, Data, Device},
    call::{Result, run},
};

/// Arrays of `[set, point, dimension]`, so that sets of one size come as one array, and others as one each.
pub type Blocks<'py> = Vec<PyReadonlyArray3<'py, f32>>;

/// Checks the sets, and runs `work` on them without the GIL.
pub fn with_sets<T: Send>(
    py: Python<'_>,
    blocks: &Blocks<'_>,
    work: impl FnOnce(&[Points<f32>]) -> Result<T> + Send,
) -> PyResult<T> {
    let mut sets = Vec::new();
    for block in blocks {
        let (shape, values) = (block.shape(), block.as_slice()?);
        let len = shape[1] * shape[2];
        sets.extend((0..shape[0]).map(|set| (&values[set * len..][..len], shape[2])));
    }
    run(py, || {
        let check = |(at, &(values, dimensions))| {
            Points::new(values, dimensions).map_err(|error| match sets.len() {
                1 => error,
                _ => Error::Invalid(format!("set {at}: {error}")),
            })
        };
        // Gathered first, so that the error is always that of the first bad set.
        let checked: Vec<_> = sets.par_iter().enumerate().map(check).collect();
        work(&checked.into_iter().collect::<spikecube_core::Result<Vec<_>>>()?)
    })
}

/// Sets, and where to work on them.
#[derive(FromPyObject)]
pub enum Source<'py> {
    /// With its shape as `[set, point, dimension]`.
    Resident(Bound<'py, Array>, [usize; 3]),
    Host(Blocks<'py>, Bound<'py, Device>),
}

/// Checks the sets, uploads them if need be, and runs `work` on them without the GIL.
pub fn with_resident<T: Send>(
    py: Python<'_>,
    source: &Source<'_>,
    work: impl FnOnce(&ResidentSets) -> Result<T> + Send,
) -> PyResult<T> {
    match source {
        Source::Host(blocks, device) => {
            let device = &device.get().0;
            with_sets(py, blocks, |sets| work(&ResidentSets::upload(device, sets)?))
        }
        &Source::Resident(ref array, [sets, points, dimensions]) => {
            let array = array.get();
            run(py, || {
                let data = array.data()?;
                let values = match &*data {
                    Data::F32(values) => values,
                    Data::F64(values) => &convert(values)?,
                };
                work(&ResidentSets::from_values(values, dimensions, &vec![points; sets])?)
            })
        }
    }
}
