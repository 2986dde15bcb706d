//! Peaks under SciPy's conditions.

use proptest::prelude::*;
use spikecube_core::{Buffer, Device, Error, Real};
use spikecube_ops::peaks::{Conditions, find_peaks};
use spikecube_runtime_tests::{
    Outcome, Suite, assert_close, for_devices, for_floats, integers, numbers, property, rounding, upload,
};

use super::{peaks::entries, stats::fixture};

pub fn register(suite: &mut Suite) {
    for_floats!(suite, matches_plain_walks);
    for_devices!(suite, matches_scipy, on_long_slopes_and_plateaus, overflows, refuses_bad_conditions);
}

fn conditions(set: impl FnOnce(&mut Conditions)) -> Conditions {
    let mut conditions = Conditions::default();
    set(&mut conditions);
    conditions
}

/// Each peak's time, prominence and width, sample by sample.
fn plain(x: &[f64], asked: &Conditions) -> Vec<(usize, f64, f64)> {
    let mut peaks = Vec::new();
    for start in (1..x.len()).filter(|&t| x[t - 1] < x[t] && asked.height.contains(&x[t])) {
        let end = (start..x.len()).find(|&t| x[t] != x[start]).filter(|&t| x[t] < x[start]);
        peaks.extend(end.map(|end| (start + end - 1) / 2));
    }
    peaks.sort_by(|&a, &b| (x[b], b).partial_cmp(&(x[a], a)).unwrap());
    let mut spaced = std::collections::BTreeSet::new();
    for peak in peaks {
        if spaced.range((peak + 1).saturating_sub(asked.distance)..peak + asked.distance).next().is_none() {
            spaced.insert(peak);
        }
    }
    let measure = |peak: usize| {
        let (top, reach) = (x[peak], asked.window.map_or(x.len(), |window| window / 2) + 1);
        let below = |value: &f64| *value <= top;
        let left: Vec<_> = x[..=peak].iter().rev().copied().take(reach).take_while(below).collect();
        let right: Vec<_> = x[peak..].iter().copied().take(reach).take_while(below).collect();
        let base = |side: &[f64]| side.iter().copied().fold(top, f64::min);
        let prominence = top - base(&left).max(base(&right));
        let level = top - prominence * asked.width_depth;
        let half = |side: &[f64]| {
            let floor = level.max(base(side));
            let at = side.iter().position(|&value| value <= floor).unwrap();
            at as f64 - if side[at] < level { (level - side[at]) / (side[at - 1] - side[at]) } else { 0.0 }
        };
        (peak, prominence, half(&left) + half(&right))
    };
    let fits = |peak: &(usize, f64, f64)| asked.prominence.contains(&peak.1) && asked.width.contains(&peak.2);
    spaced.into_iter().map(measure).filter(fits).collect()
}

/// On whole numbers only the widths round.
fn check<F: Real>(device: &Device, [channels, samples]: [usize; 2], values: &[f64], asked: &Conditions) -> Outcome {
    let (mut peaks, mut prominences, mut widths) = (Vec::new(), Vec::new(), Vec::new());
    for (channel, trace) in values.chunks(samples.max(1)).enumerate() {
        let upright: Vec<_> = trace.iter().map(|&value| if asked.minima { -value } else { value }).collect();
        for (time, prominence, width) in plain(&upright, asked) {
            peaks.push((channel, time, trace[time]));
            prominences.push(prominence);
            widths.push(width);
        }
    }
    let found = find_peaks(&upload::<F, 2>(device, [channels, samples], values)?, asked, values.len() / 2)?;
    let take =
        |list| found.peaks.count.take::<F::Sum, 1>(list).map(|list| list.into_iter().map(Real::as_f64).collect());
    let (found_prominences, found_widths): (Vec<_>, Vec<_>) = (take(&found.prominences)?, take(&found.widths)?);
    assert!(entries(&found.peaks)? == peaks);
    assert_close(&found_prominences, &prominences, 0.0);
    assert_close(&found_widths, &widths, rounding::<F::Sum>(4, widths.iter().copied().fold(1.0, f64::max)));
    Ok(())
}

/// Random walks, full of ties and plateaus, with a NaN here and there.
fn matches_plain_walks<F: Real>(device: &Device) -> Outcome {
    let shape = (0..4usize, prop_oneof![1 => 0..5usize, 3 => 5..3000usize]);
    let distance = prop_oneof![Just(1usize), 2..12usize, 12..4000usize];
    let options = (any::<[bool; 2]>(), distance, prop::option::of(2..200usize), 0..4usize);
    property(14, (shape, options), |((channels, samples), ([minima, bounded], distance, window, depth))| {
        let mut values = integers(samples as u64, channels * samples, -3..=3);
        (1..values.len()).for_each(|at| values[at] += values[at - 1]);
        values.iter_mut().skip(700).step_by(1900).for_each(|value| *value = f64::NAN);
        let asked = conditions(|asked| {
            (asked.minima, asked.distance, asked.window) = (minima, distance, window);
            asked.width_depth = [0.5, 0.0, 1.0, 1.5][depth];
            if bounded {
                (asked.height, asked.prominence, asked.width) = (-30.0..=40.0, 2.0..=25.0, 1.317..=50.317);
            }
        });
        check::<F>(device, [channels, samples], &values, &asked)
    })
}

fn matches_scipy(device: &Device) -> Outcome {
    let expected = fixture("peaks");
    let trace = numbers(&expected["trace"]);
    let traces = upload::<f32, 2>(device, [1, trace.len()], &trace)?;
    let cases = [
        ("all", Conditions::default()),
        ("spaced", conditions(|asked| (asked.height, asked.distance) = (-5.0..=20.0, 9))),
        ("prominent", conditions(|asked| (asked.prominence, asked.window) = (4.0..=30.0, Some(20)))),
        ("wide", conditions(|asked| (asked.minima, asked.width, asked.width_depth) = (true, 2.5..=40.0, 0.75))),
    ];
    for (name, asked) in cases {
        let found = find_peaks(&traces, &asked, trace.len())?;
        let times: Vec<_> = entries(&found.peaks)?.iter().map(|peak| peak.1 as f64).collect();
        assert_eq!(times, numbers(&expected[name]["peaks"]), "{name}");
        for (property, list) in [("prominences", &found.prominences), ("widths", &found.widths)] {
            let list: Vec<_> = found.peaks.count.take(list)?.into_iter().map(f64::from).collect();
            assert_close(&list, &numbers(&expected[name][property]), rounding::<f32>(4, 100.0));
        }
    }
    Ok(())
}

/// On a slope each peak's fate hangs on the next, and the plateau is longer than a kernel's loop may be.
fn on_long_slopes_and_plateaus(device: &Device) -> Outcome {
    let saw = |slope: i32| (0..3000).map(move |time| f64::from(slope * time + time % 2 * 5));
    let slopes: Vec<_> = [1, -1, 0].into_iter().flat_map(saw).collect();
    check::<f32>(device, [3, 3000], &slopes, &conditions(|asked| asked.distance = 5))?;
    let mesa = [vec![0.0; 7], vec![4.0; 70_001], vec![1.0; 70_000], vec![2.0; 9]].concat();
    check::<f32>(device, [1, mesa.len()], &mesa, &conditions(|asked| asked.width_depth = 1.0))
}

fn overflows(device: &Device) -> Outcome {
    let traces = upload::<f32, 2>(device, [2, 100], &[0.0, 1.0].repeat(100))?;
    let far = conditions(|asked| asked.distance = usize::MAX);
    for capacity in [0, 97] {
        assert_eq!(
            find_peaks(&traces, &far, capacity)?.peaks.count.read(),
            Err(Error::Overflow { needed: 98, capacity })
        );
    }
    assert_eq!(entries(&find_peaks(&traces, &far, 98)?.peaks)?, [(0, 97, 1.0), (1, 97, 1.0)]);
    Ok(())
}

fn refuses_bad_conditions(device: &Device) -> Outcome {
    let traces = Buffer::<f32, 2>::zeros(device, [1, 9])?;
    let refusal = |set: fn(&mut Conditions)| find_peaks(&traces, &conditions(set), 9).unwrap_err().to_string();
    assert_eq!(refusal(|asked| asked.distance = 0), "the distance between peaks is 0: use 1 or more");
    assert_eq!(refusal(|asked| asked.window = Some(1)), "the window for prominences is 1: use 2 or more");
    assert_eq!(refusal(|asked| asked.width = 3.0..=2.0), "no width is in 3.0..=2.0: give the least, then the greatest");
    assert!(refusal(|asked| asked.height = f64::NAN..=2.0).starts_with("no height"));
    assert!(refusal(|asked| asked.width_depth = -1.0).contains("use from 0"));
    Ok(())
}
