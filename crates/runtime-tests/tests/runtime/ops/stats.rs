//! Statistics by channel.

use proptest::prelude::*;
use spikecube_core::{Buffer, Device, Real};
use spikecube_ops::stats::{cross_correlation, histogram, mad, mean, median, noise_level, quantiles, variance};
use spikecube_runtime_tests::{
    Outcome, Suite, assert_close, download, for_devices, for_floats, integers, noise, numbers, property, rounding,
    upload,
};

pub fn register(suite: &mut Suite) {
    for_floats!(suite, order_statistics_match_a_sort, moments_match_plain_sums, nan_stays_on_its_channel);
    for_devices!(suite, median_of_a_periodic_trace, quantiles_of_many_channels, refuses_bad_statistics);
    for_floats!(suite, histograms_follow_their_edges, correlations_match_plain_sums);
    for_devices!(suite, correlations_of_many_pairs, match_numpy_and_scipy);
}

/// One part of the values from SciPy, NumPy and scikit-learn.
pub fn fixture(part: &str) -> serde_json::Value {
    let all: serde_json::Value = serde_json::from_str(include_str!("../../../fixtures/channels.json")).unwrap();
    all[part].clone()
}

/// The fixture's six channels, which are correlated and have offsets.
pub fn fixture_traces(device: &Device) -> spikecube_core::Result<Buffer<f32, 2>> {
    let values = numbers(&fixture("traces"));
    upload(device, [6, values.len() / 6], &values)
}

/// NumPy's default quantile, by sorting.
pub fn plain_quantile(values: &[f64], quantile: f64) -> f64 {
    if values.iter().any(|value| value.is_nan()) {
        return f64::NAN;
    }
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let place = quantile * (sorted.len() - 1) as f64;
    let (low, high) = (sorted[place.floor() as usize], sorted[place.ceil() as usize]);
    if low == high { low } else { low * (1.0 - place.fract()) + high * place.fract() }
}

fn lengths() -> impl Strategy<Value = usize> {
    prop_oneof![1..5usize, 1..3000usize, 16_380..40_000usize]
}

fn order_statistics_match_a_sort<F: Real>(device: &Device) -> Outcome {
    property(8, (0..4usize, lengths(), any::<bool>()), |(channels, samples, ties)| {
        let len = channels * samples;
        let traces =
            upload::<F, 2>(device, [channels, samples], &if ties { integers(1, len, -3..=3) } else { noise(1, len) })?;
        let (values, wanted) = (download(&traces)?, [0.0, 0.5, 0.123, 1.0]);
        let expected: Vec<_> = values.chunks(samples).flat_map(|row| wanted.map(|q| plain_quantile(row, q))).collect();
        // The two samples are found exactly, and only the step between them rounds.
        assert_close(&download(&quantiles(&traces, &wanted)?)?, &expected, rounding::<F::Sum>(2, 5.0));
        let deviation = |row: &[f64]| {
            let centre = plain_quantile(row, 0.5);
            plain_quantile(&row.iter().map(|value| (value - centre).abs()).collect::<Vec<_>>(), 0.5)
        };
        let expected: Vec<_> = values.chunks(samples).map(deviation).collect();
        assert_close(&download(&mad(&traces)?)?, &expected, if ties { 0.0 } else { rounding::<F::Sum>(2, 2.0) });
        Ok(())
    })
}

/// The offset is 500 standard deviations, where sums of raw squares in `f32` keep no digit of the variance.
fn moments_match_plain_sums<F: Real>(device: &Device) -> Outcome {
    property(8, (0..4usize, lengths()), |(channels, samples)| {
        let values = integers(2, channels * samples, 1994..=2006);
        let traces = upload::<F, 2>(device, [channels, samples], &values)?;
        let average = |row: &[f64]| row.iter().sum::<f64>() / samples as f64;
        let means: Vec<_> = values.chunks(samples).map(average).collect();
        assert_close(&download(&mean(&traces)?)?, &means, rounding::<F::Sum>(1, 2000.0));
        // The sums of whole numbers are exact, so this rounds once.
        let spread = |row: &[f64]| {
            let [sum, squares] = [1, 2].map(|power| row.iter().map(|value| (value - 2000.0).powi(power)).sum::<f64>());
            (squares * samples as f64 - sum * sum) / (samples * samples) as f64
        };
        let variances: Vec<_> = values.chunks(samples).map(spread).collect();
        assert_close(&download(&variance(&traces)?)?, &variances, rounding::<F::Sum>(128, 36.0));
        Ok(())
    })
}

fn nan_stays_on_its_channel<F: Real>(device: &Device) -> Outcome {
    let (nan, infinity) = (f64::NAN, f64::INFINITY);
    let values = [[1.0, 2.0, 4.0, nan], [-nan, 1.0, 2.0, 3.0], [infinity, 1.0, 2.0, 4.0], [-0.0, 0.0, -2.0, 2.0]];
    let traces = upload::<F, 2>(device, [4, 4], values.as_flattened())?;
    assert_close(&download(&mean(&traces)?)?, &[nan, nan, infinity, 0.0], 0.0);
    assert_close(&download(&variance(&traces)?)?, &[nan, nan, nan, 2.0], 0.0);
    assert_close(&download(&median(&traces)?)?, &[nan, nan, 3.0, 0.0], 0.0);
    assert_close(&download(&mad(&traces)?)?, &[nan, nan, 1.5, 1.0], 0.0);
    assert_close(&download(&noise_level(&traces)?)?, &[nan, nan, 2.223_903, 1.482_602], 1e-6);
    Ok(())
}

/// A sample taken at any of these periods says nothing of the median.
fn median_of_a_periodic_trace(device: &Device) -> Outcome {
    let trace = |period| (0..4000).map(move |time| f64::from(if time % period == 0 { -time } else { time }));
    let values: Vec<_> = (10..20).flat_map(trace).collect();
    let expected: Vec<_> = values.chunks(4000).map(|row| plain_quantile(row, 0.5)).collect();
    assert_eq!(download(&median(&upload::<f32, 2>(device, [10, 4000], &values)?)?)?, expected);
    Ok(())
}

/// More of them than a device works on at a time.
fn quantiles_of_many_channels(device: &Device) -> Outcome {
    let (values, wanted) = (integers(3, 2050 * 4, -99..=99), [0.5]);
    let expected: Vec<_> = values.chunks(4).flat_map(|row| wanted.map(|q| plain_quantile(row, q))).collect();
    assert_eq!(download(&quantiles(&upload::<f32, 2>(device, [2050, 4], &values)?, &wanted)?)?, expected);
    Ok(())
}

/// Many values lie on an edge, and 5,000 bins do not fit in shared memory.
fn histograms_follow_their_edges<F: Real>(device: &Device) -> Outcome {
    for (samples, bins) in [(0, 3), (1, 1), (17_000, 30), (3000, 5000)] {
        let mut values: Vec<_> = integers(4, 2 * samples, -120..=220).iter().map(|value| value / 100.0).collect();
        values.iter_mut().step_by(7).zip([f64::NAN, f64::INFINITY, f64::NEG_INFINITY]).for_each(|(to, odd)| *to = odd);
        let traces = upload::<F, 2>(device, [2, samples], &values)?;
        let lower: Vec<_> = (0..bins).map(|bin| F::Sum::of(bin as f64 * (3.0 / bins as f64) - 1.0).as_f64()).collect();
        let mut expected = vec![0; 2 * bins];
        for (at, value) in download(&traces)?.iter().enumerate().filter(|(_, value)| (-1.0..=2.0).contains(*value)) {
            expected[at / samples * bins + lower.partition_point(|edge| edge <= value) - 1] += 1;
        }
        assert!(histogram(&traces, -1.0..=2.0, bins)?.to_vec()? == expected);
    }
    Ok(())
}

/// The last channel starts with a NaN, which is a term of only some lags.
fn correlations_match_plain_sums<F: Real>(device: &Device) -> Outcome {
    property(8, (prop_oneof![1..40usize, 4000..9000usize], 0..40usize, 0..5usize), |(samples, max_lag, pairs)| {
        let (pairs, max_lag) = (&[(0, 1), (2, 0), (1, 1), (1, 2)][..pairs], max_lag.min(samples - 1));
        let mut values = integers(5, 3 * samples, -9..=9);
        values[2 * samples] = f64::NAN;
        let sum = |(a, b): (usize, usize), place: usize| {
            let times = (0..samples).filter(|time| (max_lag..samples + max_lag).contains(&(time + place)));
            times.map(|time| values[a * samples + time + place - max_lag] * values[b * samples + time]).sum()
        };
        let expected: Vec<_> = pairs.iter().flat_map(|&pair| (0..=2 * max_lag).map(move |at| sum(pair, at))).collect();
        let traces = upload::<F, 2>(device, [3, samples], &values)?;
        assert_close(&download(&cross_correlation(&traces, pairs, max_lag)?)?, &expected, 0.0);
        Ok(())
    })
}

/// More of them than one launch takes.
fn correlations_of_many_pairs(device: &Device) -> Outcome {
    let values = integers(6, 129, -9..=9);
    let pairs: Vec<_> = (0..129 * 129).map(|at| (at / 129, at % 129)).collect();
    let expected: Vec<_> = pairs.iter().map(|&(a, b)| values[a] * values[b]).collect();
    assert_close(
        &download(&cross_correlation(&upload::<f32, 2>(device, [129, 1], &values)?, &pairs, 0)?)?,
        &expected,
        0.0,
    );
    Ok(())
}

fn match_numpy_and_scipy(device: &Device) -> Outcome {
    let (traces, expected) = (fixture_traces(device)?, fixture("stats"));
    let check = |name: &str, found: Vec<f64>| {
        let expected = numbers(&expected[name]);
        assert_close(&found, &expected, rounding::<f32>(16, expected.iter().fold(0.0, |most, x| x.abs().max(most))));
    };
    check("mean", download(&mean(&traces)?)?);
    check("variance", download(&variance(&traces)?)?);
    check("median", download(&median(&traces)?)?);
    check("mad", download(&mad(&traces)?)?);
    check("noise_level", download(&noise_level(&traces)?)?);
    check("quantiles", download(&quantiles(&traces, &[0.05, 0.3, 0.99])?)?);
    check("histogram", histogram(&traces, -30.0..=40.0, 7)?.to_vec()?.into_iter().map(f64::from).collect());
    check("correlation", download(&cross_correlation(&traces, &[(0, 3), (2, 2)], 5)?)?);
    Ok(())
}

fn refuses_bad_statistics(device: &Device) -> Outcome {
    let (empty, traces) = (Buffer::<f32, 2>::zeros(device, [2, 0])?, Buffer::<f32, 2>::zeros(device, [2, 5])?);
    for statistic in [mean, variance, median, mad, noise_level] {
        assert!(statistic(&empty).unwrap_err().to_string().contains("no samples"));
    }
    assert_eq!(quantiles(&traces, &[50.0]).unwrap_err().to_string(), "there is no quantile 50: use from 0 to 1");
    assert!(quantiles(&traces, &[f64::NAN]).is_err());
    assert_eq!(
        histogram(&traces, 0.0..=1.0, 0).unwrap_err().to_string(),
        "a histogram of 0 bins: use from 1 to 1048576"
    );
    for range in [1.0..=0.0, 0.0..=f64::INFINITY, f64::NAN..=1.0, 1e9..=1e9 + 1.0, -3e38..=3e38] {
        assert!(histogram(&traces, range, 9).unwrap_err().to_string().contains("cannot be cut into 9 bins in f32"));
    }
    let refusal = |pair, lag| cross_correlation(&traces, &[pair], lag).unwrap_err().to_string();
    assert_eq!(refusal((0, 1), 5), "a lag of 5 leaves the traces: use from 0 to 4");
    assert_eq!(refusal((0, 2), 4), "the pair (0, 2) is not among the 2 channels, counted from 0");
    assert_eq!(quantiles(&traces, &[])?.shape(), [2, 0]);
    Ok(())
}
