//! A chain of operations, run chunk by chunk with the margins that they state, against one long run.

use spikecube_core::{Buffer, Device};
use spikecube_ops::{
    filter::{Band, Causal, Edge, Fir, Sos, Start, ZeroPhase, running_median, teager_kaiser},
    resample::{Decimator, FractionalDelay, Resampler},
    template::TemplateFilter,
};
use spikecube_runtime_tests::{Outcome, Suite, assert_close, for_devices, noise, rounding};

use super::plain_filters::Traces;

const SAMPLES: usize = 12_000;
const CHUNK: usize = 3000;

type Chunk = Buffer<f32, 2>;

pub fn register(suite: &mut Suite) {
    for_devices!(suite, windowed_operations_match_bit_for_bit, recursive_ones_match_to_rounding, templates_match);
}

/// `chain` takes a chunk and its first sample, and makes `up` samples of every `down`.
fn compare(
    device: &Device,
    margin: usize,
    (up, down): (usize, usize),
    tolerance: f64,
    chain: impl Fn(&Chunk, usize) -> spikecube_core::Result<Chunk>,
) -> Outcome {
    let traces = Traces::noise::<f32>(1, [2, SAMPLES], 2.0);
    let whole = traces.through(device, |traces| chain(traces, 0))?;
    for start in (0..SAMPLES).step_by(CHUNK) {
        let (from, to) = (start.saturating_sub(margin), SAMPLES.min(start + CHUNK + margin));
        let chunk = traces.columns(from..to).through(device, |chunk| chain(chunk, from))?;
        let kept = |first: usize| first * up / down..(first + CHUNK) * up / down;
        assert_close(&chunk.columns(kept(start - from)).values, &whole.columns(kept(start)).values, tolerance);
    }
    Ok(())
}

fn windowed_operations_match_bit_for_bit(device: &Device) -> Outcome {
    let delay = FractionalDelay::new(device, &[0.3, -1.6], 5)?;
    let smooth = Fir::correlation(device, &noise(2, 34), 9)?;
    let resampler = Resampler::new(device, 5, 6)?;
    let margin = (delay.margin() + smooth.margin() + 7 / 2 + 2).next_multiple_of(6) + resampler.margin();
    compare(device, margin, resampler.ratio(), 0.0, |traces, _| {
        let filtered = running_median(&smooth.apply(&delay.apply(traces)?)?, 7, Edge::Even)?;
        resampler.apply(&teager_kaiser(&filtered, 2, Edge::Zero)?)
    })
}

fn recursive_ones_match_to_rounding(device: &Device) -> Outcome {
    let sos = Sos::butterworth(3, Band::BandPass(300.0, 6000.0), 30_000.0)?;
    let (band, decimator) = (ZeroPhase::new(device, &sos)?, Decimator::iir(device, 12)?);
    let causal = || Causal::new(device, &sos, Start::Rest);
    let margin = (causal()?.margin() + band.margin()).next_multiple_of(12) + decimator.margin();
    compare(device, margin, (1, 12), rounding::<f32>(8, 6.0), |traces, _| {
        decimator.apply(&band.apply(&causal()?.apply(traces)?)?)
    })
}

/// Events that overlap no others, some across the cuts. One that touches a chunk lies within a margin of it.
fn templates_match(device: &Device) -> Outcome {
    let filter = TemplateFilter::new(device, [2, 31], &noise(3, 62), 10)?;
    compare(device, 2 * filter.margin(), (1, 1), 0.0, |traces, from| {
        let events: Vec<_> = (0..SAMPLES).step_by(97).filter_map(|event| event.checked_sub(from)).collect();
        let mut traces = traces.try_clone()?;
        filter.apply(&mut traces, &events)?;
        Ok(traces)
    })
}
