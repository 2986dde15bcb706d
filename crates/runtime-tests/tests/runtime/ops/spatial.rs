//! References, channel matrices and whitening.

use proptest::prelude::*;
use spikecube_core::{Buffer, Device, Real};
use spikecube_ops::spatial::{ChannelMatrix, CommonReference, Row, global_whitening, laplacian, local_whitening};
use spikecube_runtime_tests::{
    Outcome, Suite, assert_close, download, for_devices, for_floats, for_host, integers, noise, numbers, property,
    rounding, upload,
};

use super::stats::{fixture, fixture_traces, plain_quantile};

pub fn register(suite: &mut Suite) {
    for_floats!(suite, references_by_group, matrix_matches_plain_sums);
    for_devices!(suite, median_of_large_groups, reference_with_nan, matrix_with_nan, refuses_bad_operators);
    for_devices!(suite, match_numpy_and_scipy);
    for_host!(suite, median_of_every_small_size);
    for_host!(suite, whitening_is_bounded, laplacian_cancels_a_slope, refuses_bad_whitening);
}

fn plain_median(votes: &[f64]) -> f64 {
    plain_quantile(votes, 0.5)
}

fn plain_average(votes: &[f64]) -> f64 {
    votes.iter().sum::<f64>() / votes.len() as f64
}

fn plain_reference(values: &[f64], groups: &[usize], masked: &[usize], centre: fn(&[f64]) -> f64) -> Vec<f64> {
    let (samples, mut result) = (values.len() / groups.len(), values.to_vec());
    for label in groups.iter().collect::<std::collections::BTreeSet<_>>() {
        let members: Vec<_> = (0..groups.len()).filter(|&channel| groups[channel] == *label).collect();
        for time in 0..samples {
            let voters = members.iter().filter(|channel| !masked.contains(channel));
            let votes: Vec<_> = voters.map(|channel| values[channel * samples + time]).collect();
            let reference = if votes.is_empty() { 0.0 } else { centre(&votes) };
            members.iter().for_each(|channel| result[channel * samples + time] -= reference);
        }
    }
    result
}

/// Groups of 1 to 150 channels, interleaved: one for each form of the kernel, odd and even, and one that is all masked.
fn references_by_group<F: Real>(device: &Device) -> Outcome {
    let sizes = [1, 2, 3, 4, 7, 12, 11, 150, 149];
    let mut groups: Vec<_> = (0..150).flat_map(|turn| (0..sizes.len()).filter(move |&at| turn < sizes[at])).collect();
    groups.extend([99, 99, 7, 3, 5]);
    let (channels, masked) = (groups.len(), Vec::from_iter(groups.len() - 5..groups.len()));
    let median = CommonReference::<F>::median(device, &groups, &masked)?;
    let average = CommonReference::<F>::average(device, &groups, &masked)?;
    for (samples, ties) in [(0, true), (1, false), (67, true), (300, false)] {
        let values = if ties { integers(1, channels * samples, -3..=3) } else { noise(1, channels * samples) };
        let mut traces = upload::<F, 2>(device, [channels, samples], &values)?;
        let (values, mut twin) = (download(&traces)?, traces.try_clone()?);
        let apart = median.referenced(&traces)?;
        median.apply(&mut traces)?;
        assert_eq!(download(&apart)?, download(&traces)?);
        let tolerance = if ties { 0.0 } else { rounding::<F>(1, 8.0) };
        assert_close(&download(&traces)?, &plain_reference(&values, &groups, &masked, plain_median), tolerance);
        average.apply(&mut twin)?;
        assert_close(
            &download(&twin)?,
            &plain_reference(&values, &groups, &masked, plain_average),
            rounding::<F>(8, 8.0),
        );
    }
    Ok(())
}

/// The host sorts small groups, with another network for each size.
fn median_of_every_small_size(device: &Device) -> Outcome {
    for channels in 1..=66 {
        let (values, groups) = (integers(channels as u64, channels * 40, -99..=99), vec![0; channels]);
        let mut traces = upload::<f32, 2>(device, [channels, 40], &values)?;
        CommonReference::median(device, &groups, &[])?.apply(&mut traces)?;
        assert_close(&download(&traces)?, &plain_reference(&values, &groups, &[], plain_median), 0.0);
    }
    Ok(())
}

/// The values differ in their last bits only, so the search runs to its end.
fn median_of_large_groups(device: &Device) -> Outcome {
    for channels in [384, 4096] {
        let values: Vec<_> = integers(2, channels * 37, 0..=900).iter().map(|value| value - 4_000_000.0).collect();
        let (mut traces, groups) = (upload::<f32, 2>(device, [channels, 37], &values)?, vec![0; channels]);
        let reference = CommonReference::median(device, &groups, &[5])?;
        let expected = plain_reference(&values, &groups, &[5], plain_median);
        if channels == 384 {
            assert_close(&download(&reference.referenced(&traces)?)?, &expected, 0.0);
        }
        reference.apply(&mut traces)?;
        assert_close(&download(&traces)?, &expected, 0.0);
    }
    Ok(())
}

fn reference_with_nan(device: &Device) -> Outcome {
    let groups: Vec<_> = [(0, 9), (1, 13), (2, 151)].iter().flat_map(|&(label, size)| vec![label; size]).collect();
    let (masked, mut values) = ([0, 9, 22], integers(3, groups.len() * 6, -9..=9));
    for first in masked {
        values[first * 6] = f64::NAN;
        for (time, value) in [(1, f64::NAN), (2, -f64::NAN), (3, f64::INFINITY), (4, f64::NEG_INFINITY)] {
            values[(first + time) * 6 + time] = value;
        }
    }
    let median = (CommonReference::median(device, &groups, &masked)?, plain_median as fn(&[f64]) -> f64);
    for (reference, centre) in [median, (CommonReference::average(device, &groups, &masked)?, plain_average)] {
        let mut traces = upload::<f32, 2>(device, [groups.len(), 6], &values)?;
        reference.apply(&mut traces)?;
        assert_close(
            &download(&traces)?,
            &plain_reference(&values, &groups, &masked, centre),
            rounding::<f32>(1, 18.0),
        );
    }
    Ok(())
}

fn plain_product(rows: &[Row], values: &[f64], samples: usize) -> Vec<f64> {
    let sum = |row: &Row, time| row.iter().map(|(input, weight)| weight * values[input * samples + time]).sum();
    rows.iter().flat_map(|row| (0..samples).map(move |time| sum(row, time))).collect()
}

/// Rows are empty, short and long, in no order, and name some inputs twice.
fn matrix_matches_plain_sums<F: Real>(device: &Device) -> Outcome {
    let shape = (1..50usize, prop_oneof![0..9usize, 9..50usize], prop_oneof![0..3usize, 120..300usize]);
    property(12, shape, |(inputs, outputs, samples)| {
        let entry = |row: usize, at: usize| ((row + at * at * 5) % inputs, ((row + at) % 7) as f64 - 3.0);
        let rows: Vec<Row> = (0..outputs).map(|row| (0..row * 7 % 23).map(|at| entry(row, at)).collect()).collect();
        let values = integers(4, inputs * samples, -20..=20);
        let matrix = ChannelMatrix::<F>::new(device, inputs, rows.clone())?;
        let product = matrix.apply(&upload(device, [inputs, samples], &values)?)?;
        assert_eq!((product.shape(), matrix.inputs(), matrix.rows()), ([outputs, samples], inputs, &rows[..]));
        assert_close(&download(&product)?, &plain_product(&rows, &values, samples), 0.0);
        Ok(())
    })
}

fn matrix_with_nan(device: &Device) -> Outcome {
    let rows: Vec<Row> = (0..19).map(|row| vec![(row, 2.0), (row + 1, -1.0)]).collect();
    let mut values = integers(5, 20 * 200, -9..=9);
    (values[3], values[5 * 200 + 40], values[18 * 200 + 199]) = (f64::INFINITY, f64::NAN, f64::NEG_INFINITY);
    let product = ChannelMatrix::<f32>::new(device, 20, rows.clone())?.apply(&upload(device, [20, 200], &values)?)?;
    assert_close(&download(&product)?, &plain_product(&rows, &values, 200), 0.0);
    Ok(())
}

fn refuses_bad_operators(device: &Device) -> Outcome {
    let refusal = |entry| ChannelMatrix::<f32>::new(device, 3, vec![vec![], vec![entry]]).unwrap_err().to_string();
    assert_eq!(refusal((3, 1.0)), "row 1 uses channel 3, but there are 3, counted from 0");
    assert_eq!(refusal((0, f64::NAN)), "row 1 gives channel 0 the weight NaN: it must be finite in f32");
    let refusal = |groups, masked| CommonReference::<f32>::median(device, groups, masked).unwrap_err().to_string();
    assert_eq!(refusal(&[0, 0], &[2]), "channel 2 is masked, but there are 2, counted from 0");
    assert_eq!(refusal(&[7; 16_385], &[]), "over 16384 channels vote in group 7: split it");
    let (mut traces, wrong) =
        (Buffer::<f32, 2>::zeros(device, [2, 5])?, "traces: the shape is [2, 5], but [3, 5] is needed");
    assert_eq!(ChannelMatrix::new(device, 3, vec![])?.apply(&traces).unwrap_err().to_string(), wrong);
    assert_eq!(CommonReference::median(device, &[0; 3], &[])?.apply(&mut traces).unwrap_err().to_string(), wrong);
    Ok(())
}

/// Values reach about 100, and the whitened ones are sums of six terms of up to about 10.
fn match_numpy_and_scipy(device: &Device) -> Outcome {
    let (expected, traces, groups) = (fixture("spatial"), fixture_traces(device)?, [0, 0, 0, 0, 0, 1]);
    let check = |name: &str, found: &Buffer<f32, 2>| -> Outcome {
        let heads: Vec<_> = download(found)?.chunks(found.shape()[1]).flat_map(|row| row[..8].to_vec()).collect();
        assert_close(&heads, &numbers(&expected[name]), rounding::<f32>(6, 100.0));
        Ok(())
    };
    let median = CommonReference::median(device, &groups, &[1])?;
    for (name, reference) in [("median", median), ("average", CommonReference::average(device, &groups, &[1])?)] {
        let mut referenced = traces.try_clone()?;
        reference.apply(&mut referenced)?;
        check(name, &referenced)?;
    }
    let covariance = numbers(&fixture("linalg")["covariance"]);
    let neighbours: Vec<_> =
        (0..6usize).map(|own| (0..6).filter(|&other| own.abs_diff(other) == 1).collect()).collect();
    let matrices = [
        ("global_whitening", global_whitening(&covariance, 6, 1e-6)?),
        ("local_whitening", local_whitening(&covariance, &neighbours, 1e-6)?),
        ("laplacian", laplacian(&neighbours)?),
    ];
    matrices.into_iter().try_for_each(|(name, rows)| check(name, &ChannelMatrix::new(device, 6, rows)?.apply(&traces)?))
}

/// Channel 1 copies channel 0, channel 2 is silent, and channel 3 is sound.
fn whitening_is_bounded(_: &Device) -> Outcome {
    let covariance = [[4.0, 4.0, 0.0, 0.0], [4.0, 4.0, 0.0, 0.0], [0.0; 4], [0.0, 0.0, 0.0, 16.0]];
    let rows = global_whitening(covariance.as_flattened(), 4, 1e-4)?;
    assert_eq!(rows, local_whitening(covariance.as_flattened(), &vec![vec![3, 2, 1, 0, 0]; 4], 1e-4)?);
    assert!(rows[2].is_empty() && rows.iter().flatten().all(|entry| entry.1.abs() <= (1e-4f64 * 6.0).sqrt().recip()));
    assert_close(&plain_product(&rows, &[2.0, 2.0, 0.0, 4.0], 1), &[0.5f64.sqrt(), 0.5f64.sqrt(), 0.0, 1.0], 1e-12);
    assert_eq!(global_whitening(&[0.0; 4], 2, 1e-6)?, [[], []]);
    assert!(global_whitening(&[], 0, 1e-6)?.is_empty());
    Ok(())
}

fn laplacian_cancels_a_slope(_: &Device) -> Outcome {
    let rows = laplacian(&[vec![], vec![0, 1, 2], vec![3, 1, 1], vec![2]])?;
    assert_eq!(plain_product(&rows, &[5.0, 7.0, 9.0, 11.0], 1), [5.0, 0.0, 0.0, 2.0]);
    Ok(())
}

fn refuses_bad_whitening(_: &Device) -> Outcome {
    let refusal = |covariance: &[f64], neighbour, floor| {
        local_whitening(covariance, &[vec![neighbour], vec![]], floor).unwrap_err().to_string()
    };
    assert_eq!(refusal(&[1.0; 4], 2, 1e-6), "channel 0 has the neighbour 2, but there are 2, counted from 0");
    assert_eq!(refusal(&[1.0; 4], 1, 0.0), "the floor of the eigenvalues is 0: use from 1e-12 to 1");
    assert_eq!(refusal(&[1.0; 3], 1, 1e-6), "the covariance has 3 entries, but that of 2 channels has 2 by 2");
    assert!(refusal(&[1.0, f64::NAN, f64::NAN, f64::NAN], 1, 1e-6).starts_with("the covariance of channel 1 is NaN"));
    Ok(())
}
