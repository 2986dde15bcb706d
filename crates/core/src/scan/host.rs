pub(super) fn scan(values: &[u32], sums: &mut [u32]) {
    sums[0] = 0;
    for (at, value) in values.iter().enumerate() {
        sums[at + 1] = sums[at].wrapping_add(*value);
    }
}
