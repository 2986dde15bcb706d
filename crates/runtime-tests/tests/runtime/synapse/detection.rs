//! Neighbourhoods, detection, the matched filter, artefacts and bad channels.

use proptest::prelude::*;
use spikecube_core::{Device, Error, Real};
use spikecube_runtime_tests::{
    Outcome, Suite, assert_close, download, for_floats, for_host, integers, noise, property, rounding, upload,
};
use spikecube_synapse::{
    Neighbourhoods,
    artefacts::{ArtefactOptions, blank_artefacts},
    channels::{Fault, find_bad_channels},
    detect::{DetectOptions, MatchedFilter, Polarity, detect_spikes},
};

use super::scene::{Scene, probe, widened};

pub fn register(suite: &mut Suite) {
    for_floats!(
        suite,
        keeps_the_largest_peak,
        reports_an_overflow,
        matched_filter_is_the_best_footprint,
        blanks_artefacts
    );
    for_host!(suite, neighbourhoods_keep_to_a_shank, names_bad_channels);
}

fn neighbourhoods_keep_to_a_shank(host: &Device) -> Outcome {
    let near = Neighbourhoods::new(host, &probe(6)?, f64::INFINITY, 3)?;
    assert_eq!([near.of(1), near.of(3), near.of(4)], [&[1, 0, 2][..], &[3, 2, 1], &[4, 5]]);
    assert_eq!(near.table().to_vec()?[15..], [5, 4, Neighbourhoods::PADDING]);
    assert!(Neighbourhoods::new(host, &probe(6)?, f64::NAN, 3).is_err());
    Ok(())
}

fn keeps_the_largest_peak<F: Real>(device: &Device) -> Outcome {
    let polarities = prop_oneof![Just(Polarity::Negative), Just(Polarity::Both)];
    property(12, (Scene::any(), polarities, 0..6usize, 0..9usize), |(scene, polarity, exclusion, skipped)| {
        let ((traces, _, near), x, n) = (scene.on::<F>(device)?, scene.values(), scene.samples);
        let is_peak = |&(t, c): &(usize, usize)| {
            let minimum = |sign: f64| {
                sign * x[c * n + t] <= -3.0
                    && sign * x[c * n + t - 1] > sign * x[c * n + t]
                    && sign * x[c * n + t] <= sign * x[c * n + t + 1]
            };
            minimum(1.0) || polarity == Polarity::Both && minimum(-1.0)
        };
        let peaks: Vec<_> =
            (1..n.saturating_sub(1)).flat_map(|t| (0..scene.channels).map(move |c| (t, c))).filter(is_peak).collect();
        let rank = |(t, c): (usize, usize)| (-x[c * n + t].abs(), t, c);
        let beats = |a: (usize, usize), b: (usize, usize)| {
            a.0.abs_diff(b.0) <= exclusion && near.of(b.1).contains(&(a.1 as u32)) && rank(a) < rank(b)
        };
        let range = skipped.min(n)..n;
        let kept: Vec<_> = peaks
            .iter()
            .filter(|&&peak| range.contains(&peak.0) && !peaks.iter().any(|&other| beats(other, peak)))
            .collect();

        let mut options = DetectOptions::default();
        (options.polarity, options.exclusion, options.capacity) = (polarity, exclusion, peaks.len());
        let found = detect_spikes(
            &traces,
            &upload(device, [scene.channels], &vec![3.0; scene.channels])?,
            &near,
            range,
            &options,
        )?;
        assert_eq!(found.spikes.to_vec()?, kept.iter().map(|&&(t, c)| (t as u32, c as u32)).collect::<Vec<_>>());
        assert_eq!(
            widened(found.spikes.count().take(&found.values)?),
            kept.iter().map(|&&(t, c)| x[c * n + t]).collect::<Vec<_>>()
        );
        Ok(())
    })
}

fn reports_an_overflow<F: Real>(device: &Device) -> Outcome {
    let traces = upload::<F, 2>(device, [1, 7], &[0.0, -4.0, 0.0, -5.0, 0.0, -6.0, 0.0])?;
    let mut options = DetectOptions::default();
    options.capacity = 2;
    let found = detect_spikes(
        &traces,
        &upload(device, [1], &[3.0])?,
        &Neighbourhoods::new(device, &probe(1)?, 0.0, 1)?,
        0..7,
        &options,
    )?;
    assert_eq!(found.spikes.to_vec(), Err(Error::Overflow { needed: 3, capacity: 2 }));
    Ok(())
}

fn matched_filter_is_the_best_footprint<F: Real>(device: &Device) -> Outcome {
    let (channels, n, sizes, taps) = (7, 52, [5.0, 30.0], [0.6, 0.0, -0.8]);
    let (x, probe) = (integers(3, channels * n, -6..=6), probe(channels)?);
    let filter = MatchedFilter::<F>::new(device, &probe, &taps.map(|tap| 5.0 * tap), 1, &sizes)?;
    let actual = download(&filter.apply(&upload(device, [channels, n], &x)?)?)?;
    // Both steps are stored as `F`, and neither sum passes 20.
    let tolerance = 2.0 * rounding::<F>(10, 20.0);
    for (c, t) in (0..channels).flat_map(|c| (1..n - 1).map(move |t| (c, t))) {
        let [small, large] = sizes.map(|size| {
            let weights = (0..channels)
                .map(|other| probe.distance(c, other) / size)
                .map(|d| if d <= 2.2 { (-d * d / 2.0).exp() } else { 0.0 });
            let sum: f64 = weights
                .clone()
                .enumerate()
                .map(|(o, w)| w * (0..3).map(|k| taps[k] * x[o * n + t + k - 1]).sum::<f64>())
                .sum();
            sum / weights.map(|w| w * w).sum::<f64>().sqrt()
        });
        assert_close(&[actual[c * n + t].abs()], &[small.abs().max(large.abs())], tolerance);
        assert!([small, large].iter().any(|expected| (actual[c * n + t] - expected).abs() <= tolerance));
    }
    Ok(())
}

fn blanks_artefacts<F: Real>(device: &Device) -> Outcome {
    for n in [400, 403] {
        let (mut raw, mut filtered) = (noise(1, 3 * n), vec![1.0; 3 * n]);
        // Stuck on two channels and on one; loud on two and on one; loud in the last block.
        [32..50, n + 30..n + 48, 96..112].into_iter().for_each(|stretch| raw[stretch].fill(7.0));
        [200, n + 207, 300, 2 * n - 1, 3 * n - 2].into_iter().for_each(|at| filtered[at] = -31.0);
        let mut options = ArtefactOptions::default();
        (options.padding, options.min_loud_channels) = (3, 1);
        let mut traces = upload::<F, 2>(device, [3, n], &filtered)?;
        let stretches = blank_artefacts(&upload(device, [3, n], &raw)?, &mut traces, &options)?.to_vec()?;
        assert_eq!(stretches, [16..64, 176..224, (n - 1) / 16 * 16 - 16..n]);
        filtered.chunks_mut(n).for_each(|trace| stretches.iter().for_each(|stretch| trace[stretch.clone()].fill(0.0)));
        assert_eq!(download(&traces)?, filtered);
    }
    Ok(())
}

fn names_bad_channels(_: &Device) -> Outcome {
    let noise = [2.0, 0.0, 0.0, 0.2, 20.0, 2.0, 2.0];
    let mut covariance: Vec<f64> =
        (0..49).map(|at| if at % 8 == 0 { noise[at / 8] * noise[at / 8] } else { 0.0 }).collect();
    (covariance[6], covariance[42]) = (4.0, 4.0);
    let faults = find_bad_channels(&noise, &[false, false, true, false, false, false, false], &covariance)?;
    let bad = [Fault::Flat, Fault::Saturated, Fault::Quiet(0.1), Fault::Noisy(10.0)].map(Some);
    assert_eq!(faults, [&[None][..], &bad, &[None, Some(Fault::Duplicate(0))]].concat());
    Ok(())
}
