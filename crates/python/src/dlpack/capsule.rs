//! DLPack's structs, as `dlpack.h` 1.0 lays them out, and the capsules that carry them.

use std::ffi::{CStr, c_void};

use pyo3::{exceptions::PyValueError, ffi, prelude::*};

pub const HOST: i32 = 1;
pub const CUDA: i32 = 2;
pub const FLOAT: u8 = 2;
pub const READ_ONLY: u64 = 1;
pub const IS_COPIED: u64 = 2;
const VERSION: [u32; 2] = [1, 0];

/// `DLTensor`, with the fields of its device and type in line.
#[repr(C)]
struct Tensor {
    data: *mut c_void,
    device_type: i32,
    device_id: i32,
    axes: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

/// `DLManagedTensor`, from before version 1.
#[repr(C)]
struct Legacy {
    tensor: Tensor,
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
    flags: u64,
    tensor: Tensor,
}

trait Managed {
    /// The name of its capsule, until a consumer takes it.
    const NAME: &CStr;

    fn context(&self) -> *mut c_void;
}

impl Managed for Legacy {
    const NAME: &CStr = c"dltensor";

    fn context(&self) -> *mut c_void {
        self.context
    }
}

impl Managed for Versioned {
    const NAME: &CStr = c"dltensor_versioned";

    fn context(&self) -> *mut c_void {
        self.context
    }
}

/// Where a tensor's elements are, and what they are.
pub struct View {
    pub address: u64,
    pub device_type: i32,
    pub device_id: i32,
    pub code: u8,
    pub bits: usize,
    pub shape: Vec<i64>,
    /// In elements.
    pub strides: Vec<i64>,
}

/// The strides of a row-major array.
pub fn row_major(shape: &[i64]) -> Vec<i64> {
    (1..=shape.len()).map(|next| shape[next..].iter().product()).collect()
}

/// What an exported tensor points into.
struct Context {
    view: View,
    _owner: Box<dyn Send>,
}

/// A consumer may call this on any thread, with or without the GIL.
unsafe extern "C" fn delete<M: Managed>(managed: *mut M) {
    // SAFETY: `export` boxed both, and the protocol calls a deleter once.
    unsafe {
        let managed = Box::from_raw(managed);
        drop(Box::from_raw(managed.context().cast::<Context>()));
    }
}

/// What a capsule holds, unless it is of another kind or a consumer has renamed it.
///
/// # Safety
///
/// `capsule` is a live object, and the GIL is held.
unsafe fn content<M: Managed>(capsule: *mut ffi::PyObject) -> Option<*mut M> {
    let name = M::NAME.as_ptr();
    // SAFETY: the test takes any object, and sets no exception.
    unsafe { (ffi::PyCapsule_IsValid(capsule, name) != 0).then(|| ffi::PyCapsule_GetPointer(capsule, name).cast()) }
}

unsafe extern "C" fn delete_unless_taken<M: Managed>(capsule: *mut ffi::PyObject) {
    // SAFETY: Python calls this with the GIL, on a capsule that `wrap` made.
    unsafe { content::<M>(capsule).into_iter().for_each(|managed| delete(managed)) }
}

fn wrap<M: Managed>(py: Python<'_>, managed: M) -> PyResult<Bound<'_, PyAny>> {
    let managed = Box::into_raw(Box::new(managed));
    // SAFETY: the name is static, and the capsule owns `managed` unless it could not be made.
    unsafe {
        let capsule = ffi::PyCapsule_New(managed.cast(), M::NAME.as_ptr(), Some(delete_unless_taken::<M>));
        Bound::from_owned_ptr_or_err(py, capsule).inspect_err(|_| delete(managed))
    }
}

/// A capsule of `view`, which drops `owner` when its consumer is done. With no `flags`, it is of the legacy kind.
pub fn export(py: Python<'_>, view: View, owner: Box<dyn Send>, flags: Option<u64>) -> PyResult<Bound<'_, PyAny>> {
    let context = Box::new(Context { view, _owner: owner });
    let view = &context.view;
    let tensor = Tensor {
        data: std::ptr::with_exposed_provenance_mut(view.address as usize),
        device_type: view.device_type,
        device_id: view.device_id,
        axes: view.shape.len() as i32,
        code: view.code,
        bits: view.bits as u8,
        lanes: 1,
        shape: view.shape.as_ptr(),
        strides: view.strides.as_ptr(),
        byte_offset: 0,
    };
    let context = Box::into_raw(context).cast();
    match flags {
        Some(flags) => wrap(py, Versioned { version: VERSION, context, deleter: Some(delete), flags, tensor }),
        None => wrap(py, Legacy { tensor, context, deleter: Some(delete) }),
    }
}

/// The tensor in another library's capsule. It is not taken, so its memory lives as long as the capsule.
pub fn read(capsule: &Bound<'_, PyAny>) -> PyResult<View> {
    // SAFETY: a capsule's name promises its struct, and that struct's `axes` the lengths of its two lists.
    unsafe {
        let tensor = match (content::<Versioned>(capsule.as_ptr()), content::<Legacy>(capsule.as_ptr())) {
            (Some(managed), _) if (*managed).version[0] == VERSION[0] => &(*managed).tensor,
            (_, Some(managed)) => &(*managed).tensor,
            _ => return Err(PyValueError::new_err("__dlpack__ gave no unused capsule of DLPack 0 or 1")),
        };
        let listed = |first: *const i64| Vec::from_iter((0..tensor.axes).map(|axis| *first.offset(axis as isize)));
        let shape = listed(tensor.shape);
        Ok(View {
            address: tensor.data.expose_provenance() as u64 + tensor.byte_offset,
            device_type: tensor.device_type,
            device_id: tensor.device_id,
            code: tensor.code,
            bits: usize::from(tensor.bits) * usize::from(tensor.lanes),
            strides: if tensor.strides.is_null() { row_major(&shape) } else { listed(tensor.strides) },
            shape,
        })
    }
}
