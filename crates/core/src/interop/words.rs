//! Filling and copying a buffer's bytes, whatever its elements.

use cubecl::prelude::*;

use super::{Queue, Words, WordsMut, launch};
use crate::{Buffer, Element, Result, buffer::padded};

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

/// The size of a vector, and how many the buffer holds.
fn vectors<T: Element, const R: usize>(queue: &Queue, buffer: &Buffer<T, R>) -> (usize, usize) {
    let words = padded(buffer.len() * size_of::<T>()) / 4;
    let size = queue.vector_size::<u32>(words);
    (size, words / size)
}

pub(crate) fn fill<T: Element, const R: usize>(queue: &Queue, to: &mut Buffer<T, R>, word: u32) -> Result<()> {
    let (size, vectors) = vectors(queue, to);
    launch!(queue, fill_words, queue.elementwise(vectors), size, WordsMut(to), word, vectors)
}

pub(crate) fn copy<T: Element, const R: usize>(
    queue: &Queue,
    from: &Buffer<T, R>,
    to: &mut Buffer<T, R>,
) -> Result<()> {
    let (size, vectors) = vectors(queue, from);
    launch!(queue, copy_words, queue.elementwise(vectors), size, Words(from), WordsMut(to), vectors)
}
