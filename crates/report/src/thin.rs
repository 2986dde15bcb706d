//! Fewer values and fewer digits, which keep the page small.

/// At most `limit` of `items`, evenly spread, from the first on.
pub(crate) fn spread<T>(items: impl ExactSizeIterator<Item = T>, limit: usize) -> impl Iterator<Item = T> {
    let step = items.len().div_ceil(limit).max(1);
    items.step_by(step)
}

/// Four significant digits, which is finer than a plot shows.
pub(crate) fn short(value: f32) -> f32 {
    let scale = 10f64.powi(3 - f64::from(value).abs().max(1e-30).log10().floor() as i32);
    ((f64::from(value) * scale).round() / scale) as f32
}
