//! Benchmarks on noise: a minute of a probe, a sorter's chunk and a tetrode.

use spikecube_core::{Buffer, Device, Result};
use spikecube_runtime_tests::Bench;

const MINUTE: usize = 1_800_000;

pub type Traces = Buffer<f32, 2>;

/// The fewest equal parts, along time, that the device's buffers hold traces of a shape in.
pub fn parts_of(device: &Device, [channels, samples]: [usize; 2]) -> usize {
    (4 * channels as u64 * samples as u64).div_ceil(device.limits().buffer_bytes) as usize
}

/// Noise of a shape, in those parts.
fn parts(device: &Device, [channels, samples]: [usize; 2]) -> Result<Vec<Traces>> {
    let count = parts_of(device, [channels, samples]);
    (0..count).map(|_| Bench::noise(device, [channels, samples / count])).collect()
}

/// The benchmarks of one shape, which share their input.
pub struct Rows<'a> {
    bench: &'a mut Bench,
    pub shape: [usize; 2],
    traces: Option<Vec<Traces>>,
}

impl Rows<'_> {
    /// Lets `register` add its benchmarks at each shape.
    pub fn at_each_shape(bench: &mut Bench, register: impl Fn(&mut Rows)) {
        for shape in [[384, MINUTE], [384, 60_000], [4, MINUTE]] {
            register(&mut Rows { bench, shape, traces: None });
        }
    }

    /// `moved` is the least that the call reads and writes, as a multiple of the traces.
    pub fn measure<T, Output>(
        &mut self,
        name: &str,
        moved: f64,
        prepare: impl FnOnce(&Device) -> Result<T>,
        apply: impl Fn(&mut T, &mut Traces) -> Result<Output>,
    ) {
        let ((name, bytes), shape, traces) = (self.label(name, moved), self.shape, &mut self.traces);
        self.bench.measure(&name, bytes, |device| {
            let made = traces.take().map_or_else(|| parts(device, shape), Ok)?;
            let traces = traces.insert(made);
            let mut it = prepare(device)?;
            Ok(move || traces.iter_mut().try_for_each(|part| apply(&mut it, part).map(drop)))
        });
    }

    /// As [`Rows::measure`], but each call gets what `input` makes of the traces, off the clock, and the number of the
    /// part.
    pub fn measure_on<T, Input, Output>(
        &mut self,
        name: &str,
        moved: f64,
        prepare: impl FnOnce(&Device) -> Result<T>,
        input: impl Fn(&Traces) -> Result<Input>,
        apply: impl Fn(&T, &mut Input, usize) -> Result<Output>,
    ) {
        let ((name, bytes), shape, traces) = (self.label(name, moved), self.shape, &mut self.traces);
        self.bench.measure_on(&name, bytes, |device| {
            let made = traces.take().map_or_else(|| parts(device, shape), Ok)?;
            let (traces, it) = (traces.insert(made), prepare(device)?);
            let call = move |inputs: &mut Vec<Input>| {
                inputs.iter_mut().zip(0..).try_for_each(|(part, index)| apply(&it, part, index).map(drop))
            };
            Ok((move || traces.iter().map(&input).collect(), call))
        });
    }

    fn label(&self, name: &str, moved: f64) -> (String, usize) {
        let [channels, samples] = self.shape;
        (format!("{name}/{channels}x{samples}"), (moved * (4 * channels * samples) as f64) as usize)
    }
}
