use rayon::prelude::*;

use crate::Element;

pub(super) fn gather<T: Element>(values: &[T], indices: &[u32], width: usize, gathered: &mut [T]) {
    gathered.par_chunks_mut(width).zip(indices).with_min_len(1 + 4096 / width).for_each(|(to, &index)| {
        match values.chunks(width).nth(index as usize) {
            Some(row) => to.copy_from_slice(row),
            None => to.fill(T::default()),
        }
    });
}
