use spikecube_core::{
    Real,
    interop::{
        cubecl,
        cubecl::{ir::UIntKind, prelude::*},
        floats,
    },
};

/// CubeCL's names for `F`, its sum and the sum's key, for a kernel's `#[define(F, S, K)]` argument.
pub(crate) fn keyed<F: Real>() -> [ElemType; 3] {
    let [float, sum] = floats::<F>();
    [float, sum, ElemType::UInt(if size_of::<F::Sum>() == 8 { UIntKind::U64 } else { UIntKind::U32 })]
}

#[cube]
fn sign_bit<K: Int>() -> K {
    K::max_value() ^ (K::max_value() >> K::from_int(1))
}

#[cube]
pub(crate) fn to_key<S: Float, K: Int>(value: S) -> K {
    let bits = K::reinterpret(value);
    bits ^ select(bits >= sign_bit::<K>(), K::max_value(), sign_bit::<K>())
}

/// The largest key gives NaN, which WGSL has no constant for.
#[cube]
pub(crate) fn from_key<S: Float, K: Int>(key: K) -> S {
    S::reinterpret(key ^ select(key >= sign_bit::<K>(), sign_bit::<K>(), K::max_value()))
}

/// A test of the bits on wgpu, so it holds where a driver assumes that floats are finite.
#[cube]
pub(crate) fn is_nan<S: Float>(value: S) -> bool {
    bool::cast_from(value.is_nan())
}

#[cube]
pub(crate) fn is_finite<S: Float>(value: S) -> bool {
    !is_nan::<S>(value) && !bool::cast_from(value.is_inf())
}
