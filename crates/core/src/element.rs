//! What a buffer can hold.

use std::fmt::Debug;

use cubecl::ir::{ElemType, FloatKind, IntKind, UIntKind};
use half::f16;

pub(crate) mod sealed {
    /// Keeps CubeCL's name for a type out of the public traits.
    pub struct Kind(pub(crate) super::ElemType);

    pub trait Sealed {
        const KIND: Kind;
    }
}

/// A type that a [`Buffer`](crate::Buffer) can hold: `f16`, `f32`, `f64`, `i16`, `u16`, `i32` or `u32`.
///
/// Every device can hold each of them; [`Device::supports`](crate::Device::supports) says which it computes with.
pub trait Element: sealed::Sealed + bytemuck::Pod + Default + Debug + PartialOrd + Send + Sync {
    /// The type's name in Rust.
    const NAME: &'static str;
}

/// CubeCL's name for `T`, for a kernel's `#[define(T)]` argument.
pub fn elem<T: Element>() -> ElemType {
    T::KIND.0
}

macro_rules! elements {
    ($($type:ident: $kind:expr,)+) => {$(
        impl sealed::Sealed for $type {
            const KIND: sealed::Kind = sealed::Kind($kind);
        }
        impl Element for $type {
            const NAME: &'static str = stringify!($type);
        }
    )+};
}

elements! {
    f16: ElemType::Float(FloatKind::F16),
    f32: ElemType::Float(FloatKind::F32),
    f64: ElemType::Float(FloatKind::F64),
    i16: ElemType::Int(IntKind::I16),
    u16: ElemType::UInt(UIntKind::U16),
    i32: ElemType::Int(IntKind::I32),
    u32: ElemType::UInt(UIntKind::U32),
}

/// The float trait: `f32`, `f64`, or `f16` as storage. Arithmetic is done in [`Real::Sum`].
pub trait Real: Element {
    /// The type that values are widened to and summed in: `f32` for `f16`, else the type itself.
    type Sum: Wide;

    /// The distance from 1 to the next larger value.
    const EPSILON: f64;

    /// The same value in the type of sums.
    fn widen(self) -> Self::Sum;
    /// The nearest value to a sum.
    fn narrow(sum: Self::Sum) -> Self;
    /// The same value as `f64`.
    fn as_f64(self) -> f64;
    /// The nearest value to an `f64`.
    fn of(value: f64) -> Self;
}

/// A float that arithmetic is done in: `f32` or `f64`.
pub trait Wide: Real<Sum = Self> + num_traits::Float + num_traits::NumAssign + std::iter::Sum {}

macro_rules! wide {
    ($($type:ident),+) => {$(
        impl Wide for $type {}

        impl Real for $type {
            type Sum = Self;
            const EPSILON: f64 = $type::EPSILON as f64;

            #[inline(always)]
            fn widen(self) -> Self {
                self
            }
            #[inline(always)]
            fn narrow(sum: Self) -> Self {
                sum
            }
            #[inline(always)]
            fn as_f64(self) -> f64 {
                self.into()
            }
            #[inline(always)]
            fn of(value: f64) -> Self {
                value as Self
            }
        }
    )+};
}

wide!(f32, f64);

impl Real for f16 {
    type Sum = f32;
    const EPSILON: f64 = f16::EPSILON.to_f64_const();

    #[inline(always)]
    fn widen(self) -> f32 {
        self.to_f32()
    }
    #[inline(always)]
    fn narrow(sum: f32) -> Self {
        Self::from_f32(sum)
    }
    #[inline(always)]
    fn as_f64(self) -> f64 {
        self.to_f64()
    }
    #[inline(always)]
    fn of(value: f64) -> Self {
        Self::from_f64(value)
    }
}
