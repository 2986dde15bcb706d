//! Filters, resampling and the template filter: on a minute of a probe, on a sorter's chunk and on a tetrode.

use spikecube_core::Device;
use spikecube_ops::{
    filter::{Band, Causal, Edge, Fir, Sos, Start, ZeroPhase, running_median, teager_kaiser},
    resample::{Decimator, FractionalDelay, Resampler},
    template::TemplateFilter,
};
use spikecube_runtime_tests::{Bench, noise};

use crate::rows::{Rows, Traces};

const RATE: f64 = 30_000.0;
const TEMPLATE: usize = 61;

pub fn register(bench: &mut Bench) {
    Rows::at_each_shape(bench, |rows| {
        recursive(rows);
        windowed(rows);
        rates(rows);
        templates(rows);
    });
}

fn recursive(rows: &mut Rows) {
    for (name, band) in [("bandpass", Band::BandPass(300.0, 6000.0)), ("highpass_1hz", Band::HighPass(1.0))] {
        let sos = || Sos::butterworth(3, band, RATE);
        rows.measure(name, 2.0, |device| ZeroPhase::new(device, &sos()?), |it, traces| it.apply(traces));
        let causal = |device: &Device| Causal::new(device, &sos()?, Start::Steady);
        rows.measure(&format!("{name}_causal"), 2.0, causal, |it, traces| it.apply(traces));
    }
}

fn windowed(rows: &mut Rows) {
    let fir = |device: &Device| Fir::correlation(device, &noise(1, 91), 30);
    rows.measure("fir_91", 2.0, fir, |it, traces| it.apply(traces));
    let delays: Vec<_> = (0..rows.shape[0]).map(|channel| (channel / 2 % 12) as f64 / 13.0).collect();
    let delay = |device: &Device| FractionalDelay::new(device, &delays, 8);
    rows.measure("fractional_delay_8", 2.0, delay, |it, traces| it.apply(traces));
    rows.measure("running_median_31", 2.0, |_| Ok(31), |it, traces| running_median(traces, *it, Edge::Even));
    rows.measure("teager_kaiser", 2.0, |_| Ok(1), |it, traces| teager_kaiser(traces, *it, Edge::Nearest));
}

fn rates(rows: &mut Rows) {
    for (up, down) in [(1, 12), (5, 6)] {
        let (name, moved) = (format!("resample_poly_{up}_{down}"), 1.0 + up as f64 / down as f64);
        rows.measure(&name, moved, |device| Resampler::new(device, up, down), |it, traces| it.apply(traces));
    }
    rows.measure("decimate_12", 13.0 / 12.0, |device| Decimator::iir(device, 12), |it, traces| it.apply(traces));
}

/// The peer's events: 100 a second, of which some overlap, and 1,000 a second, in long chains.
fn templates(rows: &mut Rows) {
    let sparse = (0..6000u64).map(|k| 100 + k * 299 + k * k * 7919 % 293).collect();
    let dense = (0..60_000u64).map(|k| 100 + (k * k * 7919 + k * 104_729) % 1_799_801).collect();
    let [channels, samples] = rows.shape;
    for (name, events) in [("template_sparse", sparse), ("template_dense", dense)] as [(_, Vec<u64>); 2] {
        let mut events: Vec<_> = events.into_iter().map(|at| at as usize).filter(|&at| at < samples).collect();
        events.sort_unstable();
        let moved = (2.0 * (events.len() * TEMPLATE) as f64 / samples as f64).min(2.0);
        let template = noise(2, channels * TEMPLATE);
        let prepare = |device: &Device| TemplateFilter::new(device, [channels, TEMPLATE], &template, 20);
        rows.measure_on(name, moved, prepare, Traces::try_clone, |it, traces, part| {
            let (from, len) = (part * traces.shape()[1], traces.shape()[1]);
            let own: Vec<_> = events.iter().filter_map(|at| at.checked_sub(from)).filter(|&at| at < len).collect();
            it.apply(traces, &own)
        });
    }
}
