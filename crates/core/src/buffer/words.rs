//! Filling and copying a buffer's bytes, whatever its elements.

use cubecl::{prelude::*, server::Handle};
use rayon::prelude::*;

use crate::{device::Queue, launched::note_launch};

/// Work on the host is split over threads in pieces of this size.
const PIECE_BYTES: usize = 1 << 20;

/// One unit sets one vector.
#[cube(launch)]
fn fill_words<N: Size>(to: &mut [Vector<u32, N>], word: u32, vectors: usize) {
    if ABSOLUTE_POS < vectors {
        to[ABSOLUTE_POS] = Vector::new(word);
    }
}

/// One unit copies one vector.
#[cube(launch)]
fn copy_words<N: Size>(from: &[Vector<u32, N>], to: &mut [Vector<u32, N>], vectors: usize) {
    if ABSOLUTE_POS < vectors {
        to[ABSOLUTE_POS] = from[ABSOLUTE_POS];
    }
}

/// The words of an allocation, which is never empty.
fn words(handle: &Handle) -> usize {
    handle.size_in_used() as usize / size_of::<u32>()
}

fn lend(handle: &Handle) -> BufferArg {
    // SAFETY: the length is that of the allocation.
    unsafe { BufferArg::from_raw_parts(handle.clone(), words(handle)) }
}

pub(super) fn fill(queue: &Queue, to: &Handle, word: u32) {
    let size = queue.vector_size::<u32>(words(to));
    let vectors = words(to) / size;
    let grid = queue.elementwise(vectors);
    queue.submit(|client| fill_words::launch(client, grid.count(), grid.dim(), size, lend(to), word, vectors));
    note_launch("fill_words");
}

/// Fills `to` from the start of `from`.
pub(super) fn copy(queue: &Queue, from: &Handle, to: &Handle) {
    let size = queue.vector_size::<u32>(words(to));
    let vectors = words(to) / size;
    let grid = queue.elementwise(vectors);
    queue.submit(|client| copy_words::launch(client, grid.count(), grid.dim(), size, lend(from), lend(to), vectors));
    note_launch("copy_words");
}

pub(super) fn fill_on_host(to: &mut [u64], word: u32) {
    let twice = u64::from(word) << 32 | u64::from(word);
    to.par_chunks_mut(PIECE_BYTES / size_of::<u64>()).for_each(|piece| piece.fill(twice));
}

pub(super) fn copy_on_host(from: &[u8], to: &mut [u8]) {
    let pieces = to.par_chunks_mut(PIECE_BYTES).zip(from.par_chunks(PIECE_BYTES));
    pieces.for_each(|(to, from)| to.copy_from_slice(from));
}
