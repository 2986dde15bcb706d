use num_traits::{AsPrimitive, PrimInt, WrappingAdd, WrappingSub};
use spikecube_core::Wide;

/// The integer as wide as a float: `u32` for `f32`, `u64` for `f64`.
pub(crate) trait Key: PrimInt + WrappingAdd + WrappingSub + AsPrimitive<u16> + bytemuck::Pod + Default {
    const BITS: usize = 8 * size_of::<Self>();

    #[inline(always)]
    fn encode<S: Wide>(value: S) -> Self {
        let bits: Self = bytemuck::cast(value);
        bits ^ (bits.signed_shr(Self::BITS as u32 - 1) | Self::one() << (Self::BITS - 1))
    }

    #[inline(always)]
    fn decode<S: Wide>(self) -> S {
        bytemuck::cast(self ^ ((!self).signed_shr(Self::BITS as u32 - 1) | Self::one() << (Self::BITS - 1)))
    }
}

impl Key for u32 {}
impl Key for u64 {}
