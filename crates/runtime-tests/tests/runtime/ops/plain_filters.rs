//! The plainest loops for filtering one channel, and what the checks of filters share.

use std::{fmt::Debug, ops::Range};

use proptest::{sample::select, strategy::Strategy};
use spikecube_core::{Buffer, Device, Error, Real, Result};
use spikecube_ops::filter::{Edge, Sos};
use spikecube_runtime_tests::{download, noise, upload};

pub const EDGES: [Edge; 6] = [Edge::Zero, Edge::Nearest, Edge::Symmetric, Edge::Even, Edge::Odd, Edge::Wrap];

pub fn edges() -> impl Strategy<Value = Edge> {
    select(&EDGES[..])
}

/// Whether `edge` can pad a channel of `samples` by `padding`.
pub fn pads(edge: Edge, samples: usize, padding: usize) -> bool {
    matches!(edge, Edge::Zero | Edge::Nearest) || samples == 0 || samples > padding
}

pub fn sample(row: &[f64], at: isize, edge: Edge) -> f64 {
    let len = row.len() as isize;
    let x = |at: isize| row[at as usize];
    match (edge, at < 0) {
        _ if (0..len).contains(&at) => x(at),
        (Edge::Zero, _) => 0.0,
        (Edge::Nearest, true) => x(0),
        (Edge::Nearest, false) => x(len - 1),
        (Edge::Symmetric, true) => x(-at - 1),
        (Edge::Symmetric, false) => x(2 * len - 1 - at),
        (Edge::Even, true) => x(-at),
        (Edge::Even, false) => x(2 * len - 2 - at),
        (Edge::Odd, true) => 2.0 * x(0) - x(-at),
        (Edge::Odd, false) => 2.0 * x(len - 1) - x(2 * len - 2 - at),
        (Edge::Wrap, true) => x(at + len),
        (Edge::Wrap, false) => x(at - len),
        _ => unreachable!("an edge rule without a reference"),
    }
}

pub fn correlate(row: &[f64], taps: &[f64], centre: isize, edge: Edge) -> Vec<f64> {
    let output = |at: isize| taps.iter().zip(at - centre..).map(|(tap, at)| tap * sample(row, at, edge)).sum();
    (0..row.len() as isize).map(output).collect()
}

/// The difference equation, after `before` has always been the input.
pub fn recurse(sos: &Sos, row: &[f64], before: f64) -> Vec<f64> {
    let mut values: Vec<_> = row.iter().map(|value| value - before).collect();
    let mut level = before;
    for &[b0, b1, b2, _, a1, a2] in sos.sections() {
        let (mut x, mut y) = ([0.0; 3], [0.0; 2]);
        for value in &mut values {
            x = [*value, x[0], x[1]];
            *value = b0 * x[0] + b1 * x[1] + b2 * x[2] - a1 * y[0] - a2 * y[1];
            y = [*value, y[0]];
        }
        level *= (b0 + b1 + b2) / (1.0 + a1 + a2);
    }
    values.iter().map(|value| value + level).collect()
}

pub fn both_ways(sos: &Sos, row: &[f64], edge: Edge, padding: usize) -> Vec<f64> {
    let padded = -(padding as isize)..(row.len() + padding) as isize;
    let mut values: Vec<_> = padded.map(|at| sample(row, at, edge)).collect();
    for _ in 0..2 {
        values = recurse(sos, &values, values[0]);
        values.reverse();
    }
    values[padding..padding + row.len()].to_vec()
}

/// `[channel, sample]` values that the type under test holds exactly.
#[derive(Clone)]
pub struct Traces {
    pub shape: [usize; 2],
    pub values: Vec<f64>,
}

impl Traces {
    pub fn of<F: Real>(shape: [usize; 2], values: impl IntoIterator<Item = f64>) -> Self {
        Self { shape, values: values.into_iter().map(|value| F::of(value).as_f64()).collect() }
    }

    /// Standard normal values around `offset`.
    pub fn noise<F: Real>(seed: u64, shape: [usize; 2], offset: f64) -> Self {
        Self::of::<F>(shape, noise(seed, shape[0] * shape[1]).into_iter().map(|value| value + offset))
    }

    /// What `operation` makes of them on `device`.
    pub fn through<F: Real>(
        &self,
        device: &Device,
        operation: impl FnOnce(&Buffer<F, 2>) -> Result<Buffer<F, 2>>,
    ) -> Result<Self> {
        let output = operation(&upload(device, self.shape, &self.values)?)?;
        Ok(Self { shape: output.shape(), values: download(&output)? })
    }

    /// What `reference` makes of each channel.
    pub fn by_row(&self, reference: impl FnMut(&[f64]) -> Vec<f64>) -> Vec<f64> {
        self.values.chunks(self.shape[1].max(1)).flat_map(reference).collect()
    }

    pub fn columns(&self, range: Range<usize>) -> Self {
        Self { shape: [self.shape[0], range.len()], values: self.by_row(|row| row[range.clone()].to_vec()) }
    }
}

/// Panics unless `result` is a caller's mistake whose message holds `words`.
#[track_caller]
pub fn assert_refused<T: Debug>(result: Result<T>, words: &str) {
    assert!(matches!(&result, Err(Error::Invalid(message)) if message.contains(words)), "{result:?} lacks {words:?}");
}
