//! Fewer values and fewer digits, which keep the page small.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::Serialize;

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

/// Rows of one length, at a byte for each value.
#[derive(Clone, Serialize)]
pub(crate) struct Packed {
    /// The value of the byte 127.
    full_scale: f32,
    /// The length of a row.
    width: usize,
    /// Signed bytes, in Base64.
    bytes: String,
}

impl Packed {
    /// What is not finite becomes 0.
    pub fn new(values: &[f32], width: usize) -> Self {
        let finite = |value: f32| if value.is_finite() { value } else { 0.0 };
        let full_scale = values.iter().fold(0.0, |size, &value| finite(value).abs().max(size));
        let byte = |&value: &f32| (finite(value) / full_scale * f32::from(i8::MAX)).round() as i8 as u8;
        let bytes: Vec<u8> = values.iter().map(byte).collect();
        Self { full_scale: short(full_scale), width, bytes: STANDARD.encode(bytes) }
    }
}
