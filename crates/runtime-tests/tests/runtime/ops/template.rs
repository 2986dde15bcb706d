//! The template filter against handling the events one by one.

use proptest::prelude::*;
use spikecube_core::{Buffer, Device, Real};
use spikecube_ops::template::TemplateFilter;
use spikecube_runtime_tests::{
    Outcome, Suite, assert_close, download, for_devices, for_floats, integers, noise, property, rounding, upload,
};

use super::plain_filters::{Traces, assert_refused};

pub fn register(suite: &mut Suite) {
    for_floats!(suite, subtracts_exactly, fits_each_channel);
    for_devices!(suite, takes_long_chains_and_wide_groups, takes_large_templates, skips_nan, refuses_bad_templates);
}

struct Case {
    traces: Traces,
    template: Traces,
    centre: usize,
    max_lag: usize,
    scales: bool,
    events: Vec<usize>,
}

impl Case {
    /// Small whole numbers and no scaling: the arithmetic is exact, and lags often tie.
    fn exact(seed: u64, [channels, samples]: [usize; 2], length: usize, max_lag: usize, events: Vec<usize>) -> Self {
        let traces = Traces { shape: [channels, samples], values: integers(seed, channels * samples, -2..=2) };
        let template = Traces { shape: [channels, length], values: integers(!seed, channels * length, -1..=1) };
        Self { traces, template, centre: seed as usize % length, max_lag, scales: false, events }
    }

    fn one_by_one<F: Real>(&self) -> (Vec<f64>, Vec<Option<isize>>) {
        let ([_, samples], [_, length]) = (self.traces.shape, self.template.shape);
        let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
        let rows: Vec<_> =
            self.template.values.chunks(length).enumerate().filter(|(_, row)| dot(row, row) > 1e-12).collect();
        let mut x = self.traces.values.clone();
        let mut handle = |&event: &usize| {
            let mut best: Option<(isize, usize, f64)> = None;
            for lag in -(self.max_lag as isize)..=self.max_lag as isize {
                let start = event as i128 + lag as i128 - self.centre as i128;
                if start >= 0 && start + length as i128 <= samples as i128 {
                    let total: f64 = rows.iter().map(|(c, row)| dot(row, &x[c * samples + start as usize..])).sum();
                    if !total.is_finite() {
                        return None;
                    }
                    best = best.filter(|best| best.2 >= total).or(Some((lag, start as usize, total)));
                }
            }
            let (lag, start, _) = best?;
            for (channel, row) in &rows {
                let under = &mut x[channel * samples + start..];
                let scale = if self.scales { (dot(row, under) / dot(row, row)).max(0.0) } else { 1.0 };
                under.iter_mut().zip(*row).for_each(|(value, weight)| *value = F::of(*value - scale * weight).as_f64());
            }
            Some(lag)
        };
        let lags = self.events.iter().map(&mut handle).collect();
        (x, lags)
    }

    /// Checks the device against the plain loop, and returns the lags.
    fn check<F: Real>(&self, device: &Device, tolerance: f64) -> spikecube_core::Result<Vec<Option<isize>>> {
        let filter = TemplateFilter::<F>::new(device, self.template.shape, &self.template.values, self.centre)?;
        let mut traces = upload::<F, 2>(device, self.traces.shape, &self.traces.values)?;
        let fits = filter.with_max_lag(self.max_lag)?.with_scaling(self.scales).apply(&mut traces, &self.events)?;
        let (expected, lags) = self.one_by_one::<F>();
        assert_eq!(fits.lags()?, lags);
        assert_close(&download(&traces)?, &expected, tolerance);
        Ok(lags)
    }
}

fn subtracts_exactly<F: Real>(device: &Device) -> Outcome {
    let events = prop::collection::vec(prop_oneof![9 => 0..260usize, 1 => Just(usize::MAX)], 0..14);
    let shape = (1..5usize, prop_oneof![0..30usize, 200..250usize]);
    let sizes = (prop_oneof![Just(1), 2..33usize], prop_oneof![Just(0), Just(8), 0..25usize]);
    property(20, (any::<u64>(), shape, sizes, events), |(seed, shape, (length, max_lag), events)| {
        Case::exact(seed, shape.into(), length, max_lag, events).check::<F>(device, 0.0)?;
        Ok(())
    })
}

/// Planted copies, some overlapping, with one channel upside down and one silent.
fn fits_each_channel<F: Real>(device: &Device) -> Outcome {
    let (samples, length, centre) = (300, 31, 10);
    let mut template = Traces::noise::<F>(1, [4, length], 0.0);
    template.values[2 * length..3 * length].fill(1e-8);
    let mut values: Vec<_> = noise(2, 4 * samples).iter().map(|value| 0.05 * value).collect();
    let planted = [(12, -2), (100, 8), (120, -8), (200, 0), (280, -1)];
    for (event, lag) in planted {
        for (channel, scale) in [2.0, -0.25, 1.0, 1.0].into_iter().enumerate() {
            let under = &mut values[channel * samples + (event + lag) as usize - centre..];
            under.iter_mut().zip(&template.values[channel * length..][..length]).for_each(|(x, w)| *x += scale * w);
        }
    }
    let events = planted.map(|(event, _)| event as usize).to_vec();
    let case =
        Case { traces: Traces::of::<F>([4, samples], values), template, centre, max_lag: 8, scales: true, events };
    // A sample takes part in two fits at most.
    assert_eq!(case.check::<F>(device, 2.0 * rounding::<F>(length, 8.0))?, planted.map(|(_, lag)| Some(lag)));
    Ok(())
}

/// One chain that takes several launches, and as many events in an order that makes few layers.
fn takes_long_chains_and_wide_groups(device: &Device) -> Outcome {
    for stride in [1, 737] {
        let events = (0..1500).map(|k| k * stride % 1500 * 7).collect();
        Case::exact(5, [2, 10_500], 9, 2, events).check::<f32>(device, 0.0)?;
    }
    Ok(())
}

/// Several slabs of channels, and channels of many pieces.
fn takes_large_templates(device: &Device) -> Outcome {
    Case::exact(6, [150, 300], 61, 8, vec![5, 100, 130, 128, 290]).check::<f32>(device, 0.0)?;
    let mut long = Case::exact(700, [3, 3000], 1100, 20, vec![800, 1500]);
    long.check::<f32>(device, 0.0)?;
    (long.scales, long.events) = (true, vec![1500]);
    long.check::<f32>(device, rounding::<f32>(4, 3.0))?;
    Ok(())
}

/// Just outside a window, a NaN has no effect; inside, it has the event left alone.
fn skips_nan(device: &Device) -> Outcome {
    let mut case = Case::exact(0, [2, 200], 9, 2, vec![20, 60, 100, 140]);
    for (at, value) in [(17, f64::NAN), (31, f64::NAN), (258, f64::NAN), (110, f64::NAN), (145, f64::INFINITY)] {
        case.traces.values[at] = value;
    }
    assert!(case.check::<f32>(device, 0.0)?.iter().map(Option::is_some).eq([true, false, false, false]));
    Ok(())
}

fn refuses_bad_templates(device: &Device) -> Outcome {
    let new = |shape, template: &[f64], centre| TemplateFilter::<f32>::new(device, shape, template, centre);
    assert_refused(new([2, 2], &[1.0; 3], 0), "3 values do not fill the shape [2, 2]");
    assert_refused(new([2, 0], &[], 0), "1 to 16777216");
    assert_refused(new([1, 3], &[1.0; 3], 3), "from 0 to 2");
    assert_refused(new([2, 1], &[1.0, f64::NAN], 0), "channel 1 of the template");
    assert_refused(new([1, 3], &[1.0; 3], 0)?.with_max_lag(5000), "from 0 to 4096");
    let mut traces = Buffer::zeros(device, [2, 50])?;
    assert_refused(new([1, 3], &[1.0; 3], 0)?.apply(&mut traces, &[9]), "2 channels, but the template has 1");
    Ok(())
}
