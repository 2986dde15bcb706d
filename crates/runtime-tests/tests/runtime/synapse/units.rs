//! Motion, splitting and the evidence for merges.

use proptest::prelude::*;
use spikecube_core::Device;
use spikecube_runtime_tests::{Outcome, Suite, assert_close, for_devices, for_host, integers, noise, property};
use spikecube_simulate::probes;
use spikecube_synapse::{
    merge::{compare_waveforms, count_pairs, without_duplicates},
    motion::{Interpolator, MotionOptions, MotionRaster, why_untrackable},
    split::{MixtureOptions, SplitOptions, SplitTest, split_groups, split_mixture},
};

pub fn register(suite: &mut Suite) {
    for_devices!(suite, splits_clusters_and_only_clusters);
    for_host!(
        suite,
        splits_a_mixture_and_never_one_neuron,
        follows_non_rigid_motion,
        interpolates_a_smooth_field,
        counts_pairs,
        compares_below_a_sample
    );
}

/// Two neurons 3.5 apart leave no clear dip. At best 4% of their spikes cross the midpoint.
fn splits_a_mixture_and_never_one_neuron(_: &Device) -> Outcome {
    const DIMENSIONS: usize = 96;
    const SPIKES: usize = 1500;
    let members: Vec<u32> = (0..SPIKES as u32).collect();
    let options = MixtureOptions::default();
    // Every third spike lies `apart` along the second axis. Sizes along the first vary by a tenth.
    let spikes = |seed: u64, apart: f64| {
        let mut values = noise(seed, SPIKES * DIMENSIONS);
        for ((at, point), size) in values.chunks_mut(DIMENSIONS).enumerate().zip(noise(!seed, SPIKES)) {
            point[0] += 10.0 + size;
            point[1] += if at % 3 == 0 { apart } else { 0.0 };
        }
        values.into_iter().map(|value| value as f32).collect::<Vec<f32>>()
    };
    property(6, any::<u64>(), |seed| {
        assert_eq!(split_mixture(&spikes(seed, 0.0), DIMENSIONS, &members, &options)?, None);
        let mut parts = split_mixture(&spikes(seed, 3.5), DIMENSIONS, &members, &options)?.unwrap_or_default();
        parts.sort_by_key(Vec::len);
        let right = |part: usize| parts[part].iter().filter(|&&spike| (spike % 3 == 0) == (part == 0)).count();
        assert!(right(0) + right(1) > SPIKES * 93 / 100);
        Ok(())
    })?;
    assert_eq!(split_mixture(&[1.0; 200], 2, &members[..100], &options)?, None);
    assert_eq!(split_mixture(&[], 2, &[], &options)?, None);
    assert!(split_mixture(&[1.0, f32::NAN], 2, &[0], &options).is_err());
    assert!(split_mixture(&[1.0, 2.0], 2, &[1], &options).is_err());
    Ok(())
}

fn splits_clusters_and_only_clusters(device: &Device) -> Outcome {
    const DIMENSIONS: usize = 24;
    // Cluster `k` lies 12 along axis `k`; one of them is stretched, as amplitudes stretch a unit.
    let group = |seed: u64, sizes: &[usize]| {
        let labels: Vec<usize> = sizes.iter().enumerate().flat_map(|(label, &size)| vec![label; size]).collect();
        let value = |(at, value): (usize, &f64)| {
            if at % DIMENSIONS == labels[at / DIMENSIONS] {
                12.0 + value * if at % DIMENSIONS == 0 { 2.0 } else { 1.0 }
            } else {
                *value
            }
        };
        noise(seed, labels.len() * DIMENSIONS).iter().enumerate().map(|pair| value(pair) as f32).collect::<Vec<_>>()
    };
    let groups = [group(1, &[400, 150, 40]), group(2, &[600]), group(3, &[5]), Vec::new(), vec![1.0; 100 * DIMENSIONS]];
    for test in [SplitTest::Hdbscan, SplitTest::Dip, SplitTest::Both] {
        let mut options = SplitOptions::default();
        options.test = test;
        let mut found = split_groups(device, &groups, DIMENSIONS, &options)?;
        found[0].sort();
        let runs = |ends: &[u32]| ends.windows(2).map(|pair| (pair[0]..pair[1]).collect()).collect::<Vec<Vec<u32>>>();
        assert_eq!(
            found,
            [runs(&[0, 400, 550, 590]), runs(&[0, 600]), runs(&[0, 5]), runs(&[]), runs(&[0, 100])],
            "{test:?}"
        );
    }
    assert!(split_groups(device, &[[f32::NAN]], 1, &SplitOptions::default()).is_err());
    Ok(())
}

fn follows_non_rigid_motion(_: &Device) -> Outcome {
    // A slow wave and a jump, half as large at the top; and ten seconds of silence.
    let truth = |time: usize, depth: f64| {
        (10.0 * (time as f64 / 15.0).sin() + if time >= 70 { 14.0 } else { 0.0 }) * (1.0 - depth / 4000.0)
    };
    let (depths, mut jitter) = (integers(1, 90, 0..=2000), noise(2, 120 * 90 * 4).into_iter());
    let mut raster = MotionRaster::new((0..120).map(f64::from).collect(), 0.0..=2000.0)?;
    let heard = || (0..120).filter(|time| !(30..40).contains(time));
    for time in heard() {
        for (&depth, count) in depths.iter().zip(integers(time as u64, 90, 0..=4)) {
            jitter
                .by_ref()
                .take(count as usize)
                .for_each(|error| raster.add(time, depth + truth(time, depth) + 2.0 * error));
        }
    }
    let motion = raster.estimate(&MotionOptions::default())?;
    for depth in [500.0, 1000.0, 1500.0] {
        let errors: Vec<f64> = heard().map(|time| motion.at(time as f64, depth) - truth(time, depth)).collect();
        assert_close(&errors, &vec![errors.iter().sum::<f64>() / 110.0; 110], 1.5);
    }
    assert!(why_untrackable(&probes::tetrode())?.is_some_and(|why| why.contains("span 20 µm")));
    assert!(why_untrackable(&probes::linear(16, 100.0)?)?.is_some_and(|why| why.contains("100 µm apart")));
    assert_eq!(why_untrackable(&probes::neuropixels(64)?)?, None);
    assert!(why_untrackable(&spikecube_model::Probe::with_shanks(vec![[0.0; 2], [0.0, 400.0]], vec![0, 1])?).is_err());
    Ok(())
}

fn interpolates_a_smooth_field(_: &Device) -> Outcome {
    let probe = probes::neuropixels(64)?;
    let field = |channel: usize, moved: f64| {
        let [x, y] = probe.positions()[channel];
        (-((x - 30.0).powi(2) + (y - 300.0 - moved).powi(2)) / (2.0 * 50.0 * 50.0)).exp()
    };
    for moved in [0.0, 7.0, -20.0, 130.0] {
        let rows = Interpolator::new(&probe, 30.0)?.rows(|_| moved);
        let restored: Vec<f64> =
            rows.iter().map(|row| row.iter().map(|&(channel, weight)| weight * field(channel, moved)).sum()).collect();
        assert_close(&restored, &(0..64).map(|channel| field(channel, 0.0)).collect::<Vec<_>>(), 0.06);
    }
    for moved in -60..=60 {
        for row in Interpolator::new(&probe, 45.0)?.rows(|_| moved.into()) {
            assert!(
                row.iter().map(|(_, weight)| weight * weight).sum::<f64>() < 1.0 + 1e-9,
                "noise grows at {moved} µm"
            );
        }
    }
    Ok(())
}

fn counts_pairs(_: &Device) -> Outcome {
    let train = || prop::collection::vec(0..60u64, 0..30).prop_map(|mut train| (train.sort_unstable(), train).1);
    assert_eq!(without_duplicates(&[0, 2, 3, 5, 9], 2)?, [true, false, true, false, true]);
    assert!(without_duplicates(&[100, 5], 10).is_err() && count_pairs(&[1], &[100, 5], 0..=9).is_err());
    property(64, (train(), train(), -9..9i64, -9..9i64), |(a, b, from, to)| {
        let all = a.iter().flat_map(|&x| b.iter().map(move |&y| y as i64 - x as i64));
        assert_eq!(count_pairs(&a, &b, from..=to)?, all.filter(|gap| (from..=to).contains(gap)).count() as u64);
        Ok(())
    })
}

fn compares_below_a_sample(_: &Device) -> Outcome {
    let bump = |centre: f32| (0..30).map(move |t| (-((t as f32 - centre) / 3.0).powi(2)).exp());
    let (a, b): (Vec<f32>, Vec<f32>) =
        (bump(3.0).chain(bump(15.0)).collect(), bump(11.6).map(|value| 2.0 * value).collect());
    let likeness = compare_waveforms((&[4, 5], &a), (&[5], &b), -6..=6)?;
    assert_eq!((likeness.lag, likeness.shared), (-3, 1));
    assert_close(&[likeness.cosine().into(), (likeness.energies[1] / likeness.energies[0]).into()], &[1.0, 4.0], 1e-3);
    Ok(())
}
