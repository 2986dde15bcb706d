//! Tiles of `[channel, sample]` values, and their way into interleaved frames.

use rayon::prelude::*;
use spikecube_model::{Error, Result, Sample, SampleType, SourceInfo};

/// Values in a tile: few enough for the second-level cache.
const TILE_VALUES: usize = 1 << 17;

/// Some frames of every neural channel, in stored units.
pub(crate) struct Tile {
    pub first: u64,
    pub frames: usize,
    values: Vec<f32>,
}

impl Tile {
    pub fn row(&mut self, channel: usize) -> &mut [f32] {
        &mut self.values[channel * self.frames..][..self.frames]
    }

    pub fn rows(&mut self) -> impl Iterator<Item = &mut [f32]> {
        self.values.chunks_exact_mut(self.frames)
    }
}

/// Adds `weight` times `term` to `row`.
pub(crate) fn add_scaled(row: &mut [f32], term: &[f32], weight: f32) {
    row.iter_mut().zip(term).for_each(|(value, term)| *value += weight * term);
}

/// Adds a weighted sum of two terms to `row`.
pub(crate) fn add_mixed(row: &mut [f32], [a, b]: [&[f32]; 2], weights: [f32; 2]) {
    row.iter_mut().zip(a).zip(b).for_each(|((value, a), b)| *value += weights[0] * a + weights[1] * b);
}

/// A stored type.
trait Stored: Sample {
    /// What stands for no signal.
    const ZERO: Self;

    /// The nearest value to the sum that the type can hold.
    fn plus(self, change: f32) -> Self;
}

/// Rounds to the nearest integer by way of the float format, since `round` is a function call on plain x86-64.
fn rounded(change: f32) -> i32 {
    const SHIFT: f32 = 12_582_912.0;
    (change.clamp(-65_536.0, 65_536.0) + SHIFT).to_bits() as i32 - SHIFT.to_bits() as i32
}

impl Stored for i16 {
    const ZERO: Self = 0;

    fn plus(self, change: f32) -> Self {
        (i32::from(self) + rounded(change)).clamp(Self::MIN.into(), Self::MAX.into()) as Self
    }
}

impl Stored for u16 {
    const ZERO: Self = 1 << 15;

    fn plus(self, change: f32) -> Self {
        (i32::from(self) + rounded(change)).clamp(0, Self::MAX.into()) as Self
    }
}

impl Stored for i32 {
    const ZERO: Self = 0;

    fn plus(self, change: f32) -> Self {
        (f64::from(self) + f64::from(change.round_ties_even())) as Self
    }
}

impl Stored for f32 {
    const ZERO: Self = 0.0;

    fn plus(self, change: f32) -> Self {
        self + change
    }
}

/// What becomes of the values that the frames held.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Held {
    Replaced,
    AddedTo,
}

/// Has `paint` fill tiles of zeros, on all threads, and stores them in the neural columns of `out`.
pub(crate) fn render(
    info: &SourceInfo,
    first: u64,
    out: &mut [u8],
    held: Held,
    paint: impl Fn(&mut Tile) + Sync,
) -> Result<()> {
    let store = match info.sample_type {
        SampleType::I16 => store::<i16>,
        SampleType::U16 => store::<u16>,
        SampleType::I32 => store::<i32>,
        SampleType::F32 => store::<f32>,
        other => return Err(Error::invalid(format!("samples of type {other} cannot be simulated: use int16"))),
    };
    // An odd length keeps the rows from sharing cache sets when they are read across.
    let step = (TILE_VALUES / info.channels.len()).clamp(128, 4_096) | 1;
    out.par_chunks_mut(step * info.frame_bytes()).enumerate().for_each(|(index, out)| {
        let frames = out.len() / info.frame_bytes();
        let values = vec![0.0; frames * info.channels.len()];
        let mut tile = Tile { first: first + (index * step) as u64, frames, values };
        paint(&mut tile);
        store(info, &tile, held, out);
    });
    Ok(())
}

fn store<T: Stored>(info: &SourceInfo, tile: &Tile, held: Held, out: &mut [u8]) {
    let size = size_of::<T>();
    let frames = out.chunks_exact_mut(info.frame_bytes()).enumerate();
    if held == Held::Replaced {
        // Every column is neural. Converting before transposing lets the conversion vectorise.
        let values: Vec<T> = tile.values.iter().map(|&value| T::ZERO.plus(value)).collect();
        for (at, frame) in frames {
            for (channel, bytes) in frame.chunks_exact_mut(size).enumerate() {
                bytes.copy_from_slice(bytemuck::bytes_of(&values[channel * tile.frames + at]));
            }
        }
        return;
    }
    for (at, frame) in frames {
        for (channel, &column) in info.channels.iter().enumerate() {
            let change = tile.values[channel * tile.frames + at];
            if change != 0.0 {
                let bytes = &mut frame[column * size..][..size];
                let sum = bytemuck::pod_read_unaligned::<T>(bytes).plus(change);
                bytes.copy_from_slice(bytemuck::bytes_of(&sum));
            }
        }
    }
}
