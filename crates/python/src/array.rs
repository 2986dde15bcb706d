//! Devices, and arrays of either float type on them.

use std::sync::{Arc, Mutex};

use numpy::{PyReadonlyArray2, PyUntypedArrayMethods};
use pyo3::{IntoPyObjectExt, prelude::*};
use spikecube_core::{Buffer, DeviceSpec, Error, Wide, interop};

use crate::{
    call::{Flat, Result, lock, run},
    upload::upload,
};

/// The names of the devices here, in the order in which `auto` prefers them.
#[pyfunction]
pub fn devices(py: Python<'_>) -> PyResult<Vec<String>> {
    run(py, || Ok(DeviceSpec::available().iter().map(ToString::to_string).collect()))
}

#[pyclass(frozen, module = "spikecube._native")]
pub struct Device(pub spikecube_core::Device);

#[pymethods]
impl Device {
    #[new]
    fn new(py: Python<'_>, name: &str) -> PyResult<Self> {
        run(py, || Ok(Self(spikecube_core::Device::open(name.parse()?)?)))
    }

    #[getter]
    fn name(&self) -> String {
        self.0.spec().unwrap_or_default().to_string()
    }

    fn synchronize(&self, py: Python<'_>) -> PyResult<()> {
        run(py, || Ok(self.0.sync()?))
    }

    fn release_memory(&self, py: Python<'_>) -> PyResult<()> {
        run(py, || Ok(self.0.release_memory()?))
    }
}

/// What is prepared once for each device that it is used on.
pub struct PerDevice<T>(Mutex<Vec<(spikecube_core::Device, Arc<T>)>>);

impl<T> PerDevice<T> {
    pub fn empty() -> Self {
        Self(Mutex::default())
    }

    pub fn get(&self, device: &spikecube_core::Device, prepare: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        let mut known = lock(&self.0);
        if let Some((_, prepared)) = known.iter().find(|(own, _)| own == device) {
            return Ok(prepared.clone());
        }
        let prepared = Arc::new(prepare()?);
        known.push((device.clone(), prepared.clone()));
        Ok(prepared)
    }
}

/// A float type that Python may compute in.
pub trait Float: Wide + numpy::Element {
    fn wrap(buffer: Buffer<Self, 2>) -> Data;
}

impl Float for f32 {
    fn wrap(buffer: Buffer<Self, 2>) -> Data {
        Data::F32(buffer)
    }
}

impl Float for f64 {
    fn wrap(buffer: Buffer<Self, 2>) -> Data {
        Data::F64(buffer)
    }
}

pub enum Data {
    F32(Buffer<f32, 2>),
    F64(Buffer<f64, 2>),
}

/// A NumPy matrix of either float type.
#[derive(FromPyObject)]
pub enum Matrix<'py> {
    F32(PyReadonlyArray2<'py, f32>),
    F64(PyReadonlyArray2<'py, f64>),
}

/// Evaluates `$body` with `$inner` bound to what an enum of both float types holds.
macro_rules! either {
    ($enum:ident, $value:expr, $inner:pat => $body:expr) => {
        match $value {
            $enum::F32($inner) => $body,
            $enum::F64($inner) => $body,
        }
    };
}

/// Evaluates `$body`, which may use `?`, without the GIL and with `$buffer` bound to an array's buffer.
macro_rules! with_buffer {
    ($py:expr, $array:expr, $buffer:ident => $body:expr) => {{
        use $crate::array::Data;
        $crate::call::run($py, || $crate::array::either!(Data, &*$array.data()?, $buffer => $body))
    }};
}

pub(crate) use either;
pub(crate) use with_buffer;

impl Data {
    pub fn device(&self) -> &spikecube_core::Device {
        either!(Data, self, buffer => buffer.device())
    }

    pub fn try_clone(&self) -> Result<Self> {
        Ok(either!(Data, self, buffer => Float::wrap(buffer.try_clone()?)))
    }
}

/// Starts the queued work, which CubeCL holds back until it has a batch or is asked something. It waits for none of it.
pub fn start(device: &spikecube_core::Device) {
    if let Some(queue) = interop::queue(device) {
        // A question about no buffers has no answer of use.
        drop(queue.client().check([]));
    }
}

/// A buffer whose values never change, though an operation may take it away to write its result in. Python keeps its
/// shape, where that has other than two axes.
#[pyclass(frozen, module = "spikecube._native")]
pub struct Array {
    data: Mutex<Option<Arc<Data>>>,
    #[pyo3(get)]
    shape: (usize, usize),
    #[pyo3(get)]
    dtype: &'static str,
    device: spikecube_core::Device,
}

fn spent() -> Error {
    Error::Invalid("this DeviceArray was given up with overwrite=True: use that call's result".into())
}

impl Array {
    pub fn of<F: Float, const R: usize>(buffer: Buffer<F, R>) -> Result<Self> {
        let shape = buffer.shape();
        Ok(Self::holding(F::wrap(buffer.reshape([shape[0], shape[1..].iter().product()])?)))
    }

    fn holding(data: Data) -> Self {
        Self {
            shape: either!(Data, &data, buffer => buffer.shape().into()),
            dtype: if matches!(data, Data::F32(_)) { "float32" } else { "float64" },
            device: data.device().clone(),
            data: Mutex::new(Some(Arc::new(data))),
        }
    }

    pub fn data(&self) -> Result<Arc<Data>> {
        Ok(lock(&self.data).clone().ok_or_else(spent)?)
    }

    /// The array after `change`, an operation in place that alters nothing if it refuses its arguments.
    ///
    /// It works on a copy, unless `overwrite` gives this array up and nothing else is reading it.
    pub fn changed<T>(&self, overwrite: bool, change: impl FnOnce(&mut Data) -> Result<T>) -> Result<(Self, T)> {
        let mut held = lock(&self.data);
        let source = held.as_mut().ok_or_else(spent)?;
        if overwrite && let Some(data) = Arc::get_mut(source) {
            let outcome = change(data)?;
            let data = held.take().and_then(Arc::into_inner).ok_or_else(spent)?;
            drop(held);
            return Ok((Self::holding(data), outcome));
        }
        let source = source.clone();
        drop(held);
        let mut data = source.try_clone()?;
        // The device copies while `change` makes its plans.
        start(data.device());
        let outcome = change(&mut data)?;
        if overwrite {
            *lock(&self.data) = None;
        }
        Ok((Self::holding(data), outcome))
    }
}

#[pymethods]
impl Array {
    #[new]
    fn new(py: Python<'_>, device: &Device, values: Matrix<'_>) -> PyResult<Self> {
        either!(Matrix, &values, values => {
            let (shape, values) = ([values.shape()[0], values.shape()[1]], values.as_slice()?);
            run(py, || Self::of(upload(&device.0, shape, values)?))
        })
    }

    #[getter]
    fn device(&self) -> Device {
        Device(self.device.clone())
    }

    fn download(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let data = run(py, || self.data())?;
        either!(Data, &*data, buffer => run(py, || Ok(Flat(buffer.to_vec()?)))?.into_py_any(py))
    }
}
