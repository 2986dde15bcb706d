//! Devices, and arrays of either float type on them.

use numpy::{PyReadonlyArray2, PyUntypedArrayMethods};
use pyo3::{IntoPyObjectExt, prelude::*};
use spikecube_core::{Buffer, DeviceSpec, Wide};

use crate::call::{Flat, Result, run};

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

    fn release_memory(&self, py: Python<'_>) -> PyResult<()> {
        run(py, || Ok(self.0.release_memory()?))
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
        $crate::call::run($py, || $crate::array::either!(Data, &$array.0, $buffer => $body))
    }};
}

pub(crate) use either;
pub(crate) use with_buffer;

/// A buffer that never changes. Python keeps its shape, where that has other than two axes.
#[pyclass(frozen, module = "spikecube._native")]
pub struct Array(pub Data);

impl Array {
    pub fn of<F: Float, const R: usize>(buffer: Buffer<F, R>) -> Result<Self> {
        let shape = buffer.shape();
        Ok(Self(F::wrap(buffer.reshape([shape[0], shape[1..].iter().product()])?)))
    }
}

#[pymethods]
impl Array {
    #[new]
    fn new(py: Python<'_>, device: &Device, values: Matrix<'_>) -> PyResult<Self> {
        either!(Matrix, &values, values => {
            let (shape, values) = ([values.shape()[0], values.shape()[1]], values.as_slice()?);
            run(py, || Self::of(Buffer::from_slice(&device.0, shape, values)?))
        })
    }

    #[getter]
    fn shape(&self) -> (usize, usize) {
        either!(Data, &self.0, buffer => buffer.shape().into())
    }

    #[getter]
    fn dtype(&self) -> &'static str {
        if matches!(self.0, Data::F32(_)) { "float32" } else { "float64" }
    }

    #[getter]
    fn device(&self) -> Device {
        either!(Data, &self.0, buffer => Device(buffer.device().clone()))
    }

    fn download(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        either!(Data, &self.0, buffer => run(py, || Ok(Flat(buffer.to_vec()?)))?.into_py_any(py))
    }
}
