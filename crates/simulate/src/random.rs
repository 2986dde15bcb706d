//! Random numbers that depend on a key and a position, and on nothing drawn before.

use std::{f64::consts::TAU, ops::RangeInclusive, sync::LazyLock};

use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

/// What a stream of numbers is for, so that no two uses share one.
#[derive(Clone, Copy)]
pub(crate) enum Use {
    Unit,
    Train,
    OwnNoise,
    SharedNoise,
    FaultNoise,
}

/// The name of one stream.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Key(u64);

/// 65,536 values that follow a standard normal law out to 4.5 σ: the Box-Muller transform of an even lattice.
static NORMAL: LazyLock<Box<[f32; 1 << 16]>> = LazyLock::new(|| {
    let golden = (5f64.sqrt() - 1.0) / 2.0;
    let half =
        (0..1 << 15).map(f64::from).map(|i| (-2.0 * ((i + 0.5) / 32_768.0).ln()).sqrt() * (TAU * golden * i).cos());
    half.flat_map(|z| [z as f32, -z as f32]).collect::<Box<[_]>>().try_into().expect("twice 32,768 values")
});

impl Key {
    pub fn new(seed: u64, purpose: Use, index: u64) -> Self {
        Self(seed).child(purpose as u64).child(index)
    }

    /// Output `index` of Steele, Lea and Flood's SplitMix64, started at this key.
    pub fn child(self, index: u64) -> Self {
        let z = self.0.wrapping_add(index.wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15));
        let z = (z ^ (z >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
        Self(z ^ (z >> 31))
    }

    pub fn rng(self) -> Pcg64Mcg {
        Pcg64Mcg::seed_from_u64(self.0)
    }

    /// Values `first..` of this stream of white noise. One hash gives four, which is what makes noise cheap.
    pub fn white(self, first: u64, len: usize, scratch: &mut Vec<f32>) -> &[f32] {
        let (table, skipped) = (&**NORMAL, (first % 4) as usize);
        scratch.resize((skipped + len).next_multiple_of(4), 0.0);
        for (values, index) in scratch.as_chunks_mut::<4>().0.iter_mut().zip(first / 4..) {
            let bits = self.child(index).0;
            *values = std::array::from_fn(|lane| table[usize::from((bits >> (16 * lane)) as u16)]);
        }
        &scratch[skipped..skipped + len]
    }
}

pub(crate) fn normal(rng: &mut impl Rng) -> f64 {
    NORMAL[usize::from(rng.random::<u16>())].into()
}

pub(crate) fn log_uniform(rng: &mut impl Rng, range: &RangeInclusive<f64>) -> f64 {
    range.start() * (range.end() / range.start()).powf(rng.random())
}
