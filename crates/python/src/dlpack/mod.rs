//! DLPack: lending arrays to other libraries, and copying their CUDA tensors.

mod capsule;
#[cfg(feature = "cuda")]
mod cuda;

use std::sync::Arc;

use capsule::View;
use pyo3::prelude::*;
use spikecube_core::{Buffer, DeviceSpec, Error};

use crate::{
    array::{Array, Data, Device, Float, either},
    call::{Result, run},
};

/// Frees the arrays that other libraries have given back.
pub fn reclaim() {
    #[cfg(feature = "cuda")]
    cuda::reclaim();
}

/// The first elements of an array as a tensor of `shape`, in a capsule of DLPack 1 or of the legacy kind.
#[pyfunction]
pub fn to_dlpack<'py>(
    py: Python<'py>,
    array: &Array,
    shape: Vec<u32>,
    versioned: bool,
    copy: bool,
) -> PyResult<Bound<'py, PyAny>> {
    let (view, owner) = run(py, || {
        let data = array.data()?;
        lend(if copy { Arc::new(data.try_clone()?) } else { data }, &shape)
    })?;
    let flags = if copy { capsule::IS_COPIED } else { capsule::READ_ONLY };
    capsule::export(py, view, owner, versioned.then_some(flags))
}

fn lend(data: Arc<Data>, shape: &[u32]) -> Result<(View, Box<dyn Send>)> {
    let len = shape.iter().fold(1usize, |len, &axis| len.saturating_mul(axis as usize));
    if len > either!(Data, &*data, buffer => buffer.len()) {
        return Err(Error::Invalid(format!("the array is too small for the shape {shape:?}")).into());
    }
    let shape: Vec<i64> = shape.iter().copied().map(i64::from).collect();
    let mut view = View {
        address: 0,
        device_type: capsule::HOST,
        device_id: 0,
        code: capsule::FLOAT,
        bits: if matches!(*data, Data::F32(_)) { 32 } else { 64 },
        strides: capsule::row_major(&shape),
        shape,
    };
    #[cfg(feature = "cuda")]
    if let Some(DeviceSpec::Cuda(ordinal)) = data.device().spec() {
        let (address, owner) = cuda::lend(ordinal, data)?;
        return Ok((View { address, device_type: capsule::CUDA, device_id: ordinal as i32, ..view }, owner));
    }
    view.address = either!(Data, &*data, buffer => buffer.as_host()?.as_ptr().expose_provenance() as u64);
    Ok((view, Box::new(data)))
}

/// A copy on `device` of the CUDA tensor in a capsule, and its shape. Messages call it `name`.
#[pyfunction]
pub fn from_dlpack(name: &str, device: &Device, capsule: &Bound<'_, PyAny>) -> PyResult<(Array, Vec<usize>)> {
    let view = capsule::read(capsule)?;
    run(capsule.py(), || {
        let refused = |reason: &str| Err(Error::Invalid(format!("{name} {reason}")).into());
        let is_here = device.0.spec() == Some(DeviceSpec::Cuda(view.device_id as usize));
        if view.device_type != capsule::CUDA || !is_here {
            return refused(&format!("is a tensor on another device than {}: move it there first", device.0));
        }
        if view.code != capsule::FLOAT || ![32, 64].contains(&view.bits) {
            return refused("is a CUDA tensor of neither float32 nor float64: convert it first, as with .float()");
        }
        let shape: Vec<usize> = view.shape.iter().map(|&axis| axis as usize).collect();
        // The stride of an axis of one element may be anything.
        let wanted = capsule::row_major(&view.shape);
        if !shape.contains(&0) && (0..shape.len()).any(|axis| shape[axis] > 1 && view.strides[axis] != wanted[axis]) {
            return refused("is a CUDA tensor whose elements are not row by row: pass a copy, such as .contiguous()");
        }
        let matrix = match &shape[..] {
            [rows, rest @ ..] if !rest.is_empty() => [*rows, rest.iter().product()],
            _ => [1, shape.iter().product()],
        };
        let copy = if view.bits == 32 { copied::<f32> } else { copied::<f64> };
        Ok((copy(&device.0, &view, matrix)?, shape))
    })
}

#[cfg_attr(not(feature = "cuda"), expect(unused, reason = "no CUDA device can be opened"))]
fn copied<F: Float>(device: &spikecube_core::Device, view: &View, shape: [usize; 2]) -> Result<Array> {
    let mut buffer = Buffer::<F, 2>::empty(device, shape)?;
    // SAFETY: the view has these elements, row by row and on this device, and its capsule outlives the call.
    #[cfg(feature = "cuda")]
    unsafe {
        cuda::fill(&mut buffer, view.device_id as usize, view.address)?;
    }
    Array::of(buffer)
}
