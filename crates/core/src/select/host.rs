pub(super) fn select(flags: &[u32], indices: &mut [u32]) -> u32 {
    indices.fill(u32::MAX);
    let mut count = 0;
    for (at, _) in flags.iter().enumerate().filter(|(_, flag)| **flag != 0) {
        if let Some(index) = indices.get_mut(count) {
            *index = at as u32;
        }
        count += 1;
    }
    count as u32
}
