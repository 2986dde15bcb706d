//! Filters, resampling and the template filter: on a minute of a probe, on a sorter's chunk and on a tetrode.

use spikecube_core::{Buffer, Device, Result};
use spikecube_ops::{
    filter::{Band, Causal, Edge, Fir, Sos, Start, ZeroPhase, running_median, teager_kaiser},
    resample::{Decimator, FractionalDelay, Resampler},
    template::TemplateFilter,
};
use spikecube_runtime_tests::{Bench, noise};

const RATE: f64 = 30_000.0;
const MINUTE: usize = 1_800_000;
const TEMPLATE: usize = 61;

type Traces = Buffer<f32, 2>;

/// Noise of `shape`, cut along time into as few equal parts as the device's buffers hold.
fn parts(device: &Device, [channels, samples]: [usize; 2]) -> Result<Vec<Traces>> {
    let count = (4 * channels as u64 * samples as u64).div_ceil(device.limits().buffer_bytes) as usize;
    (0..count).map(|_| Bench::noise(device, [channels, samples / count])).collect()
}

/// The benchmarks of one shape, which share their input.
struct Rows<'a> {
    bench: &'a mut Bench,
    shape: [usize; 2],
    traces: Option<Vec<Traces>>,
}

impl Rows<'_> {
    /// `moved` is the least that the call reads and writes, as a multiple of the traces. `apply` is also given the
    /// number of the part.
    fn measure<T, Output>(
        &mut self,
        name: &str,
        moved: f64,
        prepare: impl FnOnce(&Device) -> Result<T>,
        apply: impl Fn(&mut T, &mut Traces, usize) -> Result<Output>,
    ) {
        let (shape @ [channels, samples], traces) = (self.shape, &mut self.traces);
        let bytes = (moved * (4 * channels * samples) as f64) as usize;
        self.bench.measure(&format!("{name}/{channels}x{samples}"), bytes, |device| {
            let made = traces.take().map_or_else(|| parts(device, shape), Ok)?;
            let traces = traces.insert(made);
            let mut it = prepare(device)?;
            Ok(move || traces.iter_mut().zip(0..).try_for_each(|(part, index)| apply(&mut it, part, index).map(drop)))
        });
    }

    fn recursive(&mut self) {
        for (name, band) in [("bandpass", Band::BandPass(300.0, 6000.0)), ("highpass_1hz", Band::HighPass(1.0))] {
            let sos = || Sos::butterworth(3, band, RATE);
            self.measure(name, 2.0, |device| ZeroPhase::new(device, &sos()?), |it, traces, _| it.apply(traces));
            let causal = |device: &Device| Causal::new(device, &sos()?, Start::Steady);
            self.measure(&format!("{name}_causal"), 2.0, causal, |it, traces, _| it.apply(traces));
        }
    }

    fn windowed(&mut self) {
        let fir = |device: &Device| Fir::correlation(device, &noise(1, 91), 30);
        self.measure("fir_91", 2.0, fir, |it, traces, _| it.apply(traces));
        let delays: Vec<_> = (0..self.shape[0]).map(|channel| (channel / 2 % 12) as f64 / 13.0).collect();
        let delay = |device: &Device| FractionalDelay::new(device, &delays, 8);
        self.measure("fractional_delay_8", 2.0, delay, |it, traces, _| it.apply(traces));
        self.measure("running_median_31", 2.0, |_| Ok(31), |it, traces, _| running_median(traces, *it, Edge::Even));
        self.measure("teager_kaiser", 2.0, |_| Ok(1), |it, traces, _| teager_kaiser(traces, *it, Edge::Nearest));
    }

    fn rates(&mut self) {
        for (up, down) in [(1, 12), (5, 6)] {
            let (name, moved) = (format!("resample_poly_{up}_{down}"), 1.0 + up as f64 / down as f64);
            self.measure(&name, moved, |device| Resampler::new(device, up, down), |it, traces, _| it.apply(traces));
        }
        self.measure("decimate_12", 13.0 / 12.0, |device| Decimator::iir(device, 12), |it, traces, _| it.apply(traces));
    }

    /// The peer's events: 100 a second, of which some overlap, and 1,000 a second, in long chains. They change the traces.
    fn templates(&mut self) {
        let sparse = (0..6000u64).map(|k| 100 + k * 299 + k * k * 7919 % 293).collect();
        let dense = (0..60_000u64).map(|k| 100 + (k * k * 7919 + k * 104_729) % 1_799_801).collect();
        let [channels, samples] = self.shape;
        for (name, events) in [("template_sparse", sparse), ("template_dense", dense)] as [(_, Vec<u64>); 2] {
            let mut events: Vec<_> = events.into_iter().map(|at| at as usize).filter(|&at| at < samples).collect();
            events.sort_unstable();
            let moved = (2.0 * (events.len() * TEMPLATE) as f64 / samples as f64).min(2.0);
            let template = noise(2, channels * TEMPLATE);
            let prepare = |device: &Device| TemplateFilter::new(device, [channels, TEMPLATE], &template, 20);
            self.measure(name, moved, prepare, |it, traces, part| {
                let (from, len) = (part * traces.shape()[1], traces.shape()[1]);
                let own: Vec<_> = events.iter().filter_map(|at| at.checked_sub(from)).filter(|&at| at < len).collect();
                it.apply(traces, &own)
            });
        }
    }
}

pub fn register(bench: &mut Bench) {
    for shape in [[384, MINUTE], [384, 60_000], [4, MINUTE]] {
        let mut rows = Rows { bench, shape, traces: None };
        rows.recursive();
        rows.windowed();
        rows.rates();
        rows.templates();
    }
}
