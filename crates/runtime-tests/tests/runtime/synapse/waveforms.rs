//! Snippets, features, sums of waveforms and localisation.

use proptest::prelude::*;
use serde_json::Value;
use spikecube_core::{Device, Real};
use spikecube_model::Probe;
use spikecube_ops::resample::sinc_taps;
use spikecube_runtime_tests::{
    Outcome, Suite, assert_close, download, for_floats, integers, numbers, property, rounding, upload,
};
use spikecube_synapse::{
    Neighbourhoods, Spikes, Window,
    average::WaveformSums,
    extract::{ExtractOptions, extract_snippets},
    features::{Basis, BasisFit},
    locate::{LocateOptions, Locator, locate_spikes},
};

use super::scene::{Scene, probe, widened};

pub fn register(suite: &mut Suite) {
    for_floats!(
        suite,
        extracts,
        aligns_the_trough,
        projects,
        takes_long_windows,
        fits_as_scikit_learn,
        sums_waveforms,
        locates
    );
}

fn extracts<F: Real>(device: &Device) -> Outcome {
    property(12, (Scene::any(), any::<bool>()), |(scene, align)| {
        let ((traces, spikes, near), x, n) = (scene.on::<F>(device)?, scene.values(), scene.samples);
        let (mut options, radius) = (ExtractOptions::default(), if align { 3 } else { 0 });
        (options.align, options.subtract_mean, options.radius) = (align, align, 3);
        let (mut kept, mut expected) = (Vec::new(), Vec::new());
        for (index, (t, main)) in scene.spikes.iter().map(|&(t, main)| (t as usize, main as usize)).enumerate() {
            if main >= scene.channels || t < 2 + radius || t + 5 + radius > n {
                continue;
            }
            kept.push(index as u32);
            let [before, at, after] = [t - 1, t, t + 1].map(|t| x[main * n + t]);
            let bend = before - 2.0 * at + after;
            let shift = if bend == 0.0 { 0.0 } else { ((before - after) / (2.0 * bend)).clamp(-0.5, 0.5) };
            let taps = if align { sinc_taps(shift, radius)? } else { vec![1.0] };
            for neighbour in 0..near.width() {
                let value = |c: &u32, t: usize| {
                    taps.iter().zip(&x[*c as usize * n + t - radius..]).map(|(tap, x)| tap * x).sum()
                };
                let row: Vec<f64> =
                    (t - 2..t + 5).map(|t| near.of(main).get(neighbour).map_or(0.0, |c| value(c, t))).collect();
                let mean = if align { row.iter().sum::<f64>() / 7.0 } else { 0.0 };
                expected.extend(row.iter().map(|value| value - mean));
            }
        }
        let snippets = extract_snippets(&traces, &spikes, &near, Window::new(2, 5)?, &options)?;
        assert_eq!(snippets.kept.count.take(&snippets.kept.indices)?, kept);
        // A copy is exact. Else 7 taps, each a polynomial of about 16 terms, and a mean, on values of at most 6.
        let tolerance = if align { rounding::<F>(7 + 16 + 7, 4.0 * 6.0) } else { 0.0 };
        assert_close(&widened(snippets.kept.count.take(&snippets.values)?), &expected, tolerance);
        Ok(())
    })
}

fn aligns_the_trough<F: Real>(device: &Device) -> Outcome {
    let offsets = [-0.45, -0.2, 0.0, 0.3, 0.49];
    let trace: Vec<f64> = offsets
        .iter()
        .flat_map(|offset| (0..40).map(move |t| -100.0 * (-((f64::from(t) - 20.0 - offset) / 4.0).powi(2)).exp()))
        .collect();
    let spikes = Spikes::from_slices(device, &[20, 60, 100, 140, 180], &[0; 5])?;
    let mut options = ExtractOptions::default();
    options.align = true;
    let near = Neighbourhoods::new(device, &probe(1)?, 0.0, 1)?;
    let snippets =
        extract_snippets(&upload::<F, 2>(device, [1, 200], &trace)?, &spikes, &near, Window::new(1, 2)?, &options)?;
    for [before, at, after] in download(&snippets.values)?.as_chunks().0 {
        // Unaligned, the sides differ by up to 11.
        assert!((before - after).abs() < 0.4 && (at + 100.0).abs() < 0.2, "{before} {at} {after}");
    }
    Ok(())
}

fn check_projection<F: Real>(device: &Device, scene: &Scene, window: Window, components: usize) -> Outcome {
    let ((traces, spikes, near), x, n, len) = (scene.on::<F>(device)?, scene.values(), scene.samples, window.samples());
    let vectors = integers(scene.seed, components * len, -1..=1);
    let mut expected = Vec::new();
    for (t, main) in scene.spikes.iter().map(|&(t, main)| (t as usize, main as usize)) {
        for (vector, neighbour) in
            vectors.chunks(len).flat_map(|vector| (0..near.width()).map(move |neighbour| (vector, neighbour)))
        {
            let sample = |k: usize| (t + k).saturating_sub(window.before()).min(n - 1);
            let dot = |&c: &u32| (0..len).map(|k| vector[k] * x[c as usize * n + sample(k)]).sum();
            expected.push(near.of(main).get(neighbour).filter(|_| t < n).map_or(0.0, dot));
        }
    }
    assert_eq!(download(&Basis::<F>::new(device, window, &vectors)?.transform(&traces, &spikes, &near)?)?, expected);
    Ok(())
}

fn projects<F: Real>(device: &Device) -> Outcome {
    property(12, (Scene::any(), 1..5usize), |(scene, components)| {
        check_projection::<F>(device, &scene, Window::new(3, 5)?, components)
    })
}

/// The longest window: a tile then holds fewer rows than a neighbourhood has.
fn takes_long_windows<F: Real>(device: &Device) -> Outcome {
    let (scene, window) =
        (Scene { channels: 7, samples: 1100, seed: 1, spikes: vec![(330, 2), (9, 6)] }, Window::new(300, 724)?);
    check_projection::<F>(device, &scene, window, 2)?;
    let (traces, spikes, near) = scene.on::<F>(device)?;
    let snippets = extract_snippets(&traces, &spikes, &near, window, &ExtractOptions::default())?;
    let expected: Vec<f64> =
        near.of(2).iter().flat_map(|&c| scene.values()[c as usize * 1100 + 30..][..1024].to_vec()).collect();
    assert_eq!(widened(snippets.kept.count.take(&snippets.values)?), expected);
    Ok(())
}

fn fits_as_scikit_learn<F: Real>(device: &Device) -> Outcome {
    let fixture: Value = serde_json::from_str(include_str!("../../../fixtures/features.json"))?;
    let [trace, peaks, expected] = ["trace", "peaks", "components"].map(|key| numbers(&fixture[key]));
    let peaks: Vec<u32> = peaks.iter().map(|&peak| peak as u32).collect();
    let mut fit = BasisFit::new(Window::new(3, 5)?);
    for half in peaks.chunks(peaks.len().div_ceil(2)) {
        fit.add(
            &upload::<F, 2>(device, [1, trace.len()], &trace)?,
            &Spikes::from_slices(device, half, &vec![0; half.len()])?,
        )?;
    }
    assert_eq!(fit.waveforms() as f64, numbers(&fixture["kept"])[0]);
    // The windows are whole numbers and the fit is in f64, whatever `F` is.
    assert_close(fit.finish::<F>(device, 3)?.components(), &expected, 1e-10);
    Ok(())
}

fn sums_waveforms<F: Real>(device: &Device) -> Outcome {
    property(8, Scene::any(), |scene| {
        let ((traces, _, near), x, n) = (scene.on::<F>(device)?, scene.values(), scene.samples);
        let mains: Vec<u32> = (0..=scene.channels as u32).map(|group| group % scene.channels as u32).collect();
        let (mut expected, mut counts) = (vec![0.0; mains.len() * near.width() * 4], vec![0; mains.len()]);
        for (t, group) in
            scene.spikes.iter().map(|&(t, group)| (t as usize, group as usize)).filter(|&(t, _)| t >= 1 && t + 3 <= n)
        {
            counts[group] += 2;
            for (row, &c) in near.of(mains[group] as usize).iter().enumerate() {
                (0..4).for_each(|k| {
                    expected[(group * near.width() + row) * 4 + k] += 2.0 * x[c as usize * n + t + k - 1]
                });
            }
        }
        let mut sums = WaveformSums::<F>::new(device, &near, Window::new(1, 3)?, &mains)?;
        (0..2).try_for_each(|_| sums.add(&traces, &scene.spikes))?;
        assert_eq!((download(sums.sums())?, sums.counts()), (expected, &counts[..]));
        Ok(())
    })
}

fn locates<F: Real>(device: &Device) -> Outcome {
    let positions: Vec<[f64; 2]> =
        (0..16).map(|c| [f64::from(c % 2) * 32.0, 1000.0 + f64::from(c / 2) * 20.0]).collect();
    let near = Neighbourhoods::new(device, &Probe::new(positions.clone())?, 70.0, 14)?;
    let sources = [(6, [9.0, 1066.0, 18.0]), (9, [40.0, 1074.0, 30.0]), (0, [10.0, 1004.0, 25.0])];
    let (mut features, mut centres) = (Vec::new(), Vec::new());
    for (main, [x, y, z]) in sources {
        let field = |&c: &u32| 2000.0 / (positions[c as usize][0] - x).hypot(positions[c as usize][1] - y).hypot(z);
        let fields: Vec<f64> = (0..near.width()).map(|at| near.of(main).get(at).map_or(0.0, field)).collect();
        features.extend([-0.8, 0.6].iter().flat_map(|weight| fields.iter().map(move |field| weight * field)));
        let moment = |axis: usize| {
            near.of(main).iter().map(|c| field(c) * positions[*c as usize][axis]).sum::<f64>()
                / fields.iter().sum::<f64>()
        };
        centres.extend([moment(0), moment(1), 0.0, fields[0]]);
    }
    features.resize(4 * 2 * near.width(), 0.0);
    centres.extend([32.0, 1020.0, 0.0, 0.0]);
    let (features, spikes) = (
        upload::<F, 3>(device, [4, 2, near.width()], &features)?,
        Spikes::from_slices(device, &[0; 4], &[6, 9, 0, 3])?,
    );
    // Positions are f32 near 1,000 µm, and each weight, over 100 µm, is rounded to `F`.
    let tolerance = 5e-4 + 100.0 * F::EPSILON;
    let mut by_mass = LocateOptions::default();
    by_mass.locator = Locator::CentreOfMass;
    assert_close(&download(&locate_spikes(&features, &spikes, &near, &by_mass)?)?, &centres, tolerance);
    let fitted = download(&locate_spikes(&features, &spikes, &near, &LocateOptions::default())?)?;
    sources
        .iter()
        .zip(fitted.chunks(4))
        .for_each(|((_, source), place)| assert_close(&place[..3], source, 0.05 + 4.0 * tolerance));
    assert_eq!(fitted[12..], centres[12..]);
    Ok(())
}
