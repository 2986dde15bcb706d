//! NumPy's `.npy` arrays of plain numbers.
//!
//! ```
//! use spikecube_io::npy;
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("points.npy");
//! npy::write(&path, &[2, 2], &[0.5f64, 1.0, 2.0, 3.0])?;
//! let points = npy::read_points::<f32>(&path)?;
//! assert_eq!((points.shape, points.values), (vec![2, 2], vec![0.5, 1.0, 2.0, 3.0]));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::{
    fs::File,
    io::{BufReader, Seek, Write},
    marker::PhantomData,
    path::{Path, PathBuf},
};

use npyz::{DType, NpyFile, NpyHeader, Order, TypeChar, WriterBuilder};
use rayon::prelude::*;

use crate::{
    Result,
    files::{self, DataFile, bad, failed},
};

/// A thread reads this much of an array at a time.
const PIECE_BYTES: usize = 4 << 20;

/// A number that arrays can hold: `f32`, `f64` and the integers of 16 to 64 bits.
pub trait Element: sealed::Element {}

mod sealed {
    pub trait Element: bytemuck::Pod + npyz::AutoSerialize {
        fn from_integer(value: i128) -> Option<Self>;
        fn from_float(value: f64) -> Option<Self>;
    }
}

macro_rules! elements {
    ($($type:ty),* => $from_integer:expr, $from_float:expr) => {$(
        impl Element for $type {}
        impl sealed::Element for $type {
            fn from_integer(value: i128) -> Option<Self> {
                $from_integer(value)
            }
            fn from_float(value: f64) -> Option<Self> {
                $from_float(value)
            }
        }
    )*};
}
elements!(f32, f64 => |value| Some(value as Self), |value| Some(value as Self));
elements!(i16, u16, i32, u32, i64, u64 =>
    |value| Self::try_from(value).ok(),
    |value: f64| Self::try_from(value as i128).ok().filter(|_| value.fract() == 0.0));

/// An array in row-major order.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Array<T> {
    /// The length of each axis.
    pub shape: Vec<usize>,
    /// The values; the last axis varies fastest.
    pub values: Vec<T>,
}

/// Reads an array of any integer or float type, byte order and memory order, converting each value to `T`.
///
/// Fails on a file that is no such array or is cut short, and on a value that an integer `T` cannot hold.
pub fn read<T: Element>(path: impl AsRef<Path>) -> Result<Array<T>> {
    let path = path.as_ref();
    let (file, size) = files::open(path)?;
    let mut reader = BufReader::with_capacity(1 << 16, file);
    let header = NpyHeader::from_reader(&mut reader)
        .map_err(|cause| bad(path, format!("not a .npy file ({cause}): save it with numpy.save")))?;
    let unsupported =
        || bad(path, format!("its type is {}: save integers, float16, float32 or float64", header.dtype().descr()));
    let DType::Plain(stored) = header.dtype() else { return Err(unsupported()) };
    let held = size.saturating_sub(reader.stream_position().map_err(|cause| failed("read", path, cause))?);
    let needed = header.shape().iter().try_fold(stored.size_field(), |bytes, &axis| bytes.checked_mul(axis));
    if needed.is_none_or(|needed| needed > held) {
        let shape = header.shape();
        return Err(bad(path, format!("cut short: {held} bytes are too few for shape {shape:?}; copy it again")));
    }

    // Values stored as `T` go straight into place: decoding one at a time is slow for dense templates.
    if header.dtype() == T::default_dtype() && header.order() == Order::C {
        let mut values = bytemuck::zeroed_vec(header.len() as usize);
        let file = DataFile::open(path)?;
        let pieces = bytemuck::cast_slice_mut(&mut values).par_chunks_mut(PIECE_BYTES).enumerate();
        pieces.try_for_each(|(at, piece)| file.read(size - held + (at * PIECE_BYTES) as u64, piece))?;
        return Ok(Array { shape: header.shape().iter().map(|&axis| axis as usize).collect(), values });
    }

    let file = NpyFile::with_header(header.clone(), reader);
    macro_rules! convert {
        ($stored:ty, $from:ident) => {{
            let mut values = Vec::with_capacity(header.len() as usize);
            for value in file.data::<$stored>().map_err(|_| unsupported())? {
                let value = value.map_err(|cause| failed("read", path, cause))?;
                let misfit = || bad(path, format!("it holds {value}, which is no {}", std::any::type_name::<T>()));
                values.push(T::$from(value.into()).ok_or_else(misfit)?);
            }
            values
        }};
    }
    let mut values = match (stored.type_char(), stored.size_field()) {
        (TypeChar::Float, 2) => convert!(npyz::half::f16, from_float),
        (TypeChar::Float, 4) => convert!(f32, from_float),
        (TypeChar::Float, 8) => convert!(f64, from_float),
        (TypeChar::Int, 1) => convert!(i8, from_integer),
        (TypeChar::Int, 2) => convert!(i16, from_integer),
        (TypeChar::Int, 4) => convert!(i32, from_integer),
        (TypeChar::Int, 8) => convert!(i64, from_integer),
        (TypeChar::Uint, 1) => convert!(u8, from_integer),
        (TypeChar::Uint, 2) => convert!(u16, from_integer),
        (TypeChar::Uint, 4) => convert!(u32, from_integer),
        (TypeChar::Uint, 8) => convert!(u64, from_integer),
        _ => return Err(unsupported()),
    };
    let shape: Vec<_> = header.shape().iter().map(|&axis| axis as usize).collect();
    if header.order() == Order::Fortran {
        let stored_at = |mut index: usize| {
            shape.iter().zip(header.strides()).rev().fold(0, |at, (&axis, &stride)| {
                let along = index % axis;
                index /= axis;
                at + along * stride as usize
            })
        };
        values = (0..values.len()).map(|index| values[stored_at(index)]).collect();
    }
    Ok(Array { shape, values })
}

/// Reads `[point, dimension]`. Fails as [`read`] does, on any other shape, and on a value that is not finite as a `T`.
pub fn read_points<T: Element + Into<f64>>(path: impl AsRef<Path>) -> Result<Array<T>> {
    let path = path.as_ref();
    let points = read::<T>(path)?;
    let [_, dimensions @ (1..)] = points.shape[..] else {
        return Err(bad(path, format!("its shape is {:?}: save a 2-D array with a row for each point", points.shape)));
    };
    if let Some(at) = points.values.iter().position(|&value| !value.into().is_finite()) {
        let (row, column, value) = (at / dimensions, at % dimensions, points.values[at].into());
        return Err(bad(path, format!("row {row}, column {column} is {value}: remove or replace it")));
    }
    Ok(points)
}

/// Writes row-major `values`. The file appears whole or not at all, and replaces any of that name.
///
/// Fails if `values` do not fill `shape`, or the file cannot be written.
pub fn write<T: Element>(path: impl AsRef<Path>, shape: &[usize], values: &[T]) -> Result<()> {
    let path = path.as_ref();
    if path.exists() && !path.is_file() {
        return Err(bad(path, "this is a folder, pipe or device: name a file to write"));
    }
    let partial = path.with_added_extension(format!("{}.partial", std::process::id()));
    let written = File::create(&partial)
        .map_err(|cause| failed("write", path, cause))
        .and_then(|file| Writer::begin(file, path, shape)?.finish_with(values))
        .and_then(|()| std::fs::rename(&partial, path).map_err(|cause| failed("write", path, cause)));
    if written.is_err() {
        let _ = std::fs::remove_file(&partial);
    }
    written
}

/// Reads single values of a list of `T`. The file's size gives its length: after a crash, Open Ephys's header says 0.
pub(crate) struct Lookup<T> {
    file: DataFile,
    start: u64,
    element: PhantomData<T>,
}

impl<T: Element> Lookup<T> {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let mut reader = BufReader::new(files::open(path)?.0);
        let header =
            NpyHeader::from_reader(&mut reader).map_err(|cause| bad(path, format!("not a .npy file ({cause})")))?;
        if header.dtype() != T::default_dtype() {
            return Err(bad(
                path,
                format!("its type is {}, not {}", header.dtype().descr(), T::default_dtype().descr()),
            ));
        }
        let start = reader.stream_position().map_err(|cause| failed("read", path, cause))?;
        Ok(Self { file: DataFile::open(path)?, start, element: PhantomData })
    }

    pub(crate) fn len(&self) -> u64 {
        self.file.size.saturating_sub(self.start) / size_of::<T>() as u64
    }

    pub(crate) fn get(&self, index: u64) -> Result<T> {
        let mut value = T::zeroed();
        self.file.read(self.start + index * size_of::<T>() as u64, bytemuck::bytes_of_mut(&mut value))?;
        Ok(value)
    }

    pub(crate) fn all(&self) -> Result<Vec<T>> {
        let mut values = bytemuck::zeroed_vec(self.len() as usize);
        self.file.read(self.start, bytemuck::cast_slice_mut(&mut values))?;
        Ok(values)
    }
}

/// Writes an array a block at a time, straight from the caller's memory.
pub(crate) struct Writer<T> {
    file: File,
    path: PathBuf,
    missing: u64,
    element: PhantomData<T>,
}

impl<T: Element> Writer<T> {
    pub(crate) fn create(path: &Path, shape: &[usize]) -> Result<Self> {
        Self::begin(File::create(path).map_err(|cause| failed("write", path, cause))?, path, shape)
    }

    fn begin(mut file: File, path: &Path, shape: &[usize]) -> Result<Self> {
        let shape: Vec<_> = shape.iter().map(|&axis| axis as u64).collect();
        // npyz gives the header; its writer would take the values one by one.
        let mut header = Vec::new();
        let begun = npyz::WriteOptions::<T>::new().default_dtype().shape(&shape).writer(&mut header).begin_nd();
        begun.map(drop).and_then(|()| file.write_all(&header)).map_err(|cause| failed("write", path, cause))?;
        let missing = shape.iter().fold(1u64, |count, &axis| count.saturating_mul(axis));
        Ok(Self { file, path: path.into(), missing, element: PhantomData })
    }

    pub(crate) fn push(&mut self, values: &[T]) -> Result<()> {
        let excess = || bad(&self.path, "more values were given than the shape holds");
        self.missing = self.missing.checked_sub(values.len() as u64).ok_or_else(excess)?;
        self.file.write_all(bytemuck::cast_slice(values)).map_err(|cause| failed("write", &self.path, cause))
    }

    pub(crate) fn finish_with(mut self, values: &[T]) -> Result<()> {
        self.push(values)?;
        match self.missing {
            0 => Ok(()),
            missing => Err(bad(&self.path, format!("{missing} fewer values were given than the shape holds"))),
        }
    }
}
