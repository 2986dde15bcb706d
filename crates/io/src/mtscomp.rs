//! mtscomp files: a `.cbin` of chunks, each differenced and deflated, and a `.ch` that lists them.

use std::{
    collections::VecDeque,
    io::Read,
    path::Path,
    sync::{Arc, Mutex, PoisonError},
};

use bytemuck::Pod;
use rayon::prelude::*;
use serde::Deserialize;
use spikecube_model::{SampleType, SourceInfo};

use crate::{
    Result,
    files::{self, DataFile, bad, within},
};

/// The largest chunk, decoded. A usual one, a second of 385 channels, has 23 MB.
const MAX_CHUNK_BYTES: u64 = 1 << 30;

/// What the decoded chunks that are kept may take, if that is more than two of them.
const CACHE_BYTES: usize = 512 << 20;

#[derive(Debug, Deserialize)]
struct Header {
    algorithm: String,
    dtype: String,
    n_channels: usize,
    sample_rate: f64,
    chunk_bounds: Vec<u64>,
    chunk_offsets: Vec<u64>,
    chunk_order: String,
    do_time_diff: bool,
    do_spatial_diff: bool,
}

/// A checked `.ch` file.
#[derive(Debug)]
pub(crate) struct Index {
    header: Header,
    pub info: SourceInfo,
}

type Slot = Arc<Mutex<Option<Arc<Vec<u8>>>>>;

/// The chunks last used, newest last, by file and number. Reads overlap at their margins and seldom end with a chunk.
#[derive(Debug, Default)]
pub(crate) struct Cache(Mutex<VecDeque<((usize, usize), Slot)>>);

impl Cache {
    fn holds(&self, key: (usize, usize)) -> bool {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).iter().any(|entry| entry.0 == key)
    }

    fn slot(&self, key: (usize, usize), capacity: usize) -> Slot {
        let mut slots = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let held = slots.iter().position(|entry| entry.0 == key).and_then(|at| slots.remove(at));
        let slot = held.map(|entry| entry.1).unwrap_or_default();
        let excess = (slots.len() + 1).saturating_sub(capacity);
        slots.drain(..excess);
        slots.push_back((key, slot.clone()));
        slot
    }
}

impl Index {
    pub fn read(path: &Path) -> Result<Self> {
        let header: Header = files::read_json(path)?;
        let Header { chunk_bounds: bounds, chunk_offsets: offsets, algorithm, chunk_order, .. } = &header;
        if algorithm != "zlib" || !matches!(chunk_order.as_str(), "F" | "C") {
            return Err(bad(
                path,
                format!("algorithm {algorithm:?}, order {chunk_order:?}: only zlib, F or C is read"),
            ));
        }
        let rising = |list: &[u64]| list.first() == Some(&0) && list.is_sorted_by(|a, b| a < b);
        if bounds.len() != offsets.len() || !rising(bounds) || !rising(offsets) {
            return Err(bad(
                path,
                "chunk_bounds and chunk_offsets must be equally long and rise from 0: it is damaged",
            ));
        }
        let sample_type = within(path, header.dtype.parse())?;
        let samples = bounds[bounds.len() - 1];
        let info = within(path, SourceInfo::new(header.sample_rate, samples, header.n_channels, sample_type))?;
        let longest = |list: &[u64]| list.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or(0);
        if longest(bounds).saturating_mul(info.frame_bytes() as u64).max(longest(offsets)) > MAX_CHUNK_BYTES {
            return Err(bad(path, "a chunk is over the limit of 1 GiB: compress the file again with shorter chunks"));
        }
        Ok(Self { header, info })
    }

    /// Checks that the data file is the one described.
    pub fn check(&self, file: &DataFile) -> Result<()> {
        let needed = self.header.chunk_offsets[self.header.chunk_offsets.len() - 1];
        if file.size == needed {
            return Ok(());
        }
        Err(bad(&file.path, format!("it has {} bytes, but its .ch file says {needed}: copy both again", file.size)))
    }

    /// Fills `out`, which is not empty, from frame `first` on. `id` tells this file from others in the cache.
    pub fn read_frames(&self, file: &DataFile, cache: &Cache, id: usize, first: u64, mut out: &mut [u8]) -> Result<()> {
        let (bounds, frame) = (&self.header.chunk_bounds, self.info.frame_bytes());
        let start = bounds.partition_point(|&bound| bound <= first) - 1;
        let mut jobs = Vec::new();
        while !out.is_empty() {
            let chunk = start + jobs.len();
            let skip = first.saturating_sub(bounds[chunk]) as usize * frame;
            let length = (self.chunk_bytes(chunk) - skip).min(out.len());
            let (piece, rest) = out.split_at_mut(length);
            jobs.push((chunk, skip, piece));
            out = rest;
        }

        let threads = rayon::current_num_threads();
        let capacity = (CACHE_BYTES / self.chunk_bytes(0)).clamp(2, 2 * threads + 2);
        // A chunk inflates on one core, so a reader that moves forward gets the next ones decoded on the others.
        let last = start + jobs.len() - 1;
        if last > 0 && !cache.holds((id, last)) && cache.holds((id, last - 1)) {
            let ahead = (last + 1..bounds.len() - 1).take(threads.min(capacity / 2) - 1);
            jobs.extend(ahead.map(|chunk| (chunk, 0, Default::default())));
        }
        jobs.into_par_iter().with_max_len(1).try_for_each(|(chunk, skip, piece)| {
            let slot = cache.slot((id, chunk), capacity);
            // Held while decoding, so that a chunk is decoded once however many threads want it.
            let mut held = slot.lock().unwrap_or_else(PoisonError::into_inner);
            let frames = match held.clone().map_or_else(|| self.decode(file, chunk).map(Arc::new), Ok) {
                Ok(frames) => held.insert(frames).clone(),
                // Damage further on is no fault of this read.
                Err(_) if piece.is_empty() => return Ok(()),
                Err(error) => return Err(error),
            };
            drop(held);
            piece.copy_from_slice(&frames[skip..][..piece.len()]);
            Ok(())
        })
    }

    fn chunk_bytes(&self, chunk: usize) -> usize {
        (self.header.chunk_bounds[chunk + 1] - self.header.chunk_bounds[chunk]) as usize * self.info.frame_bytes()
    }

    fn decode(&self, file: &DataFile, chunk: usize) -> Result<Vec<u8>> {
        let offsets = &self.header.chunk_offsets;
        let mut packed = vec![0; (offsets[chunk + 1] - offsets[chunk]) as usize];
        file.read(offsets[chunk], &mut packed)?;
        let decoded = match self.info.sample_type {
            SampleType::F32 => self.restore(&packed, chunk, |a: f32, b| a + b),
            SampleType::I32 => self.restore(&packed, chunk, i32::wrapping_add),
            _ => self.restore(&packed, chunk, i16::wrapping_add),
        };
        decoded.map_err(|cause| bad(&file.path, format!("chunk {chunk} is damaged ({cause}): copy the file again")))
    }

    /// Inflates a chunk, and undoes the differences in mtscomp's own order, which matters for floats.
    fn restore<T: Pod>(&self, packed: &[u8], chunk: usize, add: impl Fn(T, T) -> T) -> std::io::Result<Vec<u8>> {
        /// Frames that are transposed together, so that both sides stay in cache.
        const TILE: usize = 32;
        let mut stored = vec![T::zeroed(); self.chunk_bytes(chunk) / size_of::<T>()];
        let mut inflater = flate2::bufread::ZlibDecoder::new(packed);
        inflater.read_exact(bytemuck::cast_slice_mut(&mut stored))?;
        // Reading on to the end also verifies the checksum.
        if inflater.read(&mut [0])? != 0 {
            return Err(std::io::Error::other("it is longer than the .ch file says"));
        }

        let channels = self.info.stored_channels;
        let samples = stored.len() / channels;
        let mut frames = Vec::with_capacity(size_of_val(&stored[..]));
        let mut tile = vec![T::zeroed(); TILE * channels];
        let mut previous = vec![T::zeroed(); channels];
        for first in (0..samples).step_by(TILE) {
            let length = TILE.min(samples - first);
            let tile = &mut tile[..length * channels];
            if self.header.chunk_order == "C" {
                tile.copy_from_slice(&stored[first * channels..][..length * channels]);
            } else {
                for (channel, row) in stored.chunks_exact(samples).enumerate() {
                    tile[channel..].iter_mut().step_by(channels).zip(&row[first..]).for_each(|(to, from)| *to = *from);
                }
            }
            for frame in tile.chunks_exact_mut(channels) {
                if self.header.do_spatial_diff {
                    (1..channels).for_each(|channel| frame[channel] = add(frame[channel - 1], frame[channel]));
                }
                if self.header.do_time_diff {
                    frame.iter_mut().zip(&mut previous).for_each(|(value, sum)| {
                        *sum = add(*sum, *value);
                        *value = *sum;
                    });
                }
            }
            frames.extend_from_slice(bytemuck::cast_slice(tile));
        }
        Ok(frames)
    }
}
