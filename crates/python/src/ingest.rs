//! From frames as they are stored to traces.

use numpy::{PyReadonlyArray2, PyUntypedArrayMethods};
use pyo3::prelude::*;
use spikecube_ops::ingest::{Column, Ingest, Raw};

use crate::{
    array::{Array, Device},
    call::run,
    upload::upload,
};

#[derive(FromPyObject)]
pub enum Frames<'py> {
    I16(PyReadonlyArray2<'py, i16>),
    U16(PyReadonlyArray2<'py, u16>),
    I32(PyReadonlyArray2<'py, i32>),
    F32(PyReadonlyArray2<'py, f32>),
}

/// Each channel has a column, an offset and a gain.
#[pyfunction]
pub fn ingest(device: &Device, frames: Frames<'_>, channels: Vec<(usize, f64, f64)>) -> PyResult<Array> {
    let columns = Vec::from_iter(channels.into_iter().map(|(index, offset, gain)| Column::new(index, offset, gain)));
    match &frames {
        Frames::I16(frames) => traces_of(device, frames, &columns),
        Frames::U16(frames) => traces_of(device, frames, &columns),
        Frames::I32(frames) => traces_of(device, frames, &columns),
        Frames::F32(frames) => traces_of(device, frames, &columns),
    }
}

fn traces_of<T: Raw + numpy::Element>(
    device: &Device,
    frames: &PyReadonlyArray2<'_, T>,
    columns: &[Column],
) -> PyResult<Array> {
    let shape = [frames.shape()[0], frames.shape()[1]];
    let values = frames.as_slice()?;
    run(frames.py(), || {
        let ingest = Ingest::<f32>::new(&device.0, shape[1], columns)?;
        Array::of(ingest.apply(&upload(&device.0, shape, values)?)?)
    })
}
