use rayon::prelude::*;

pub(super) fn sort(keys: &[u32], bits: u32, order: &mut [u32]) {
    let mut pairs: Vec<(u32, u32)> = keys.iter().map(|key| key << (32 - bits)).zip(0..).collect();
    pairs.par_sort_unstable();
    order.iter_mut().zip(pairs).for_each(|(to, pair)| *to = pair.1);
}
