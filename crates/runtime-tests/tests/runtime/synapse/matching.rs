//! Template matching.

use proptest::prelude::*;
use spikecube_core::{Device, Real};
use spikecube_runtime_tests::{
    Outcome, Suite, assert_close, download, for_devices, for_floats, integers, noise, property, upload,
};
use spikecube_synapse::{
    Window,
    matching::{Match, MatchOptions, Template, TemplateSet, match_templates},
};

use super::{
    plain_matching::{self, Rows, Spike},
    scene::Fallible,
};

pub fn register(suite: &mut Suite) {
    for_floats!(suite, resolves_collisions_and_shifts);
    for_devices!(
        suite,
        agrees_with_a_plain_loop,
        refits_a_crowd_as_a_plain_loop_does,
        weighs_many_rivals_as_a_plain_loop_does,
        finds_what_a_subtraction_uncovers_at_any_lag,
        takes_back_a_spike_that_others_explain,
        finds_the_same_spikes_at_every_second_sample,
        matches_many_long_templates,
        finds_nothing_across_a_sample_that_is_not_finite,
        breaks_ties_by_template,
        charges_each_template_its_cost,
        refuses_bad_templates
    );
}

const CHANNELS: usize = 8;
const BEFORE: usize = 10;
const LEN: usize = 31;
/// The first channel of each template, which has four: the first and last share none.
const FIRSTS: [usize; 3] = [0, 2, 4];

/// Template `unit` on its `row`, `t` samples after its centre.
fn shape(unit: usize, row: usize, t: f64) -> f64 {
    let (t, size) =
        (t - 0.3 * (row as f64 - 1.0), [[6.0, 14.0, 8.0, 3.0], [4.0, 9.0, 12.0, 5.0], [2.0, 7.0, 4.0, 1.0]][unit][row]);
    size * (0.35 * (-((t - 6.0) / 4.0).powi(2)).exp() - (-(t / (2.5 + 0.4 * unit as f64)).powi(2)).exp())
}

fn templates() -> Fallible<Vec<Template>> {
    let template = |unit: usize| {
        let values = (0..4 * LEN).map(|at| shape(unit, at / LEN, (at % LEN) as f64 - BEFORE as f64) as f32);
        Template::new((FIRSTS[unit] as u32..).take(4).collect(), values.collect())
    };
    Ok((0..3).map(template).collect::<Result<_, _>>()?)
}

/// Adds `(unit, time, amplitude)` spikes.
fn plant(traces: &mut [f64], spikes: &[(usize, f64, f64)]) {
    let samples = traces.len() / CHANNELS;
    for &(unit, time, amplitude) in spikes {
        for (row, t) in (0..4).flat_map(|row| (0..samples).map(move |t| (row, t))) {
            traces[(FIRSTS[unit] + row) * samples + t] += amplitude * shape(unit, row, t as f64 - time);
        }
    }
}

fn options() -> MatchOptions {
    let mut options = MatchOptions::default();
    options.rounds = 8;
    options
}

fn searching_every(step: usize) -> MatchOptions {
    let mut options = options();
    options.search_step = step;
    options
}

/// The matches of a subset, and the residual.
fn run<F: Real>(
    device: &Device,
    traces: &[f64],
    templates: &[Template],
    subset: &[u32],
    options: &MatchOptions,
) -> Fallible<(Vec<Match>, Vec<f64>)> {
    let set = TemplateSet::new(device, CHANNELS, Window::new(BEFORE, LEN - BEFORE)?, templates)?.subset(subset)?;
    let mut traces = upload::<F, 2>(device, [CHANNELS, traces.len() / CHANNELS], traces)?;
    Ok((match_templates(&mut traces, &set, options)?.to_vec()?, download(&traces)?))
}

fn resolves_collisions_and_shifts<F: Real>(device: &Device) -> Outcome {
    // At the first and last position, between samples, across a search's edge, and three at once.
    let spikes = [
        (0, 11.0, 1.0),
        (0, 200.3, 1.2),
        (0, 585.0, 1.0),
        (0, 900.0, 1.0),
        (1, 400.6, 0.8),
        (1, 589.0, 1.1),
        (1, 905.0, 1.0),
        (2, 900.0, 1.0),
        (2, 1178.0, 1.0),
    ];
    let mut traces = vec![0.0; CHANNELS * 1200];
    plant(&mut traces, &spikes);
    let (found, residual) = run::<F>(device, &traces, &templates()?, &[0, 1, 2], &options())?;
    assert_eq!(found.iter().map(|spike| spike.template as usize).collect::<Vec<_>>(), spikes.map(|spike| spike.0));
    for (spike, (_, time, amplitude)) in found.iter().zip(spikes) {
        // A collision is refitted only while that gains the threshold, 25: a tenth or so of these amplitudes.
        let alone = !(580.0..910.0).contains(&time);
        assert_close(&[f64::from(spike.sample) + f64::from(spike.shift)], &[time], if alone { 0.02 } else { 0.6 });
        assert_close(&[spike.amplitude.into()], &[amplitude], if alone { 0.015 } else { 0.2 });
    }
    let energy = |values: &[f64]| values.iter().map(|value| value * value).sum::<f64>();
    assert!(energy(&residual) < 0.01 * energy(&traces), "{} of {} is left", energy(&residual), energy(&traces));
    Ok(())
}

/// Noise, and `count` spikes at random times.
fn noisy_spikes(seed: u64, samples: usize, count: usize) -> Vec<f64> {
    let mut traces = noise(seed, CHANNELS * samples);
    let times = integers(seed, count, 0..=10 * samples as i32);
    let spike = |(at, time): (usize, f64)| (at % 3, time / 10.0, 0.8 + at as f64 % 5.0 / 10.0);
    plant(&mut traces, &times.into_iter().enumerate().map(spike).collect::<Vec<_>>());
    traces
}

/// Checks the matches and the residual against the plain loop's, and gives every spike that it fitted.
fn check_against_a_plain_loop(
    device: &Device,
    traces: &[f64],
    templates: &[Template],
    subset: &[u32],
    options: &MatchOptions,
) -> Fallible<Vec<Spike>> {
    let (found, residual) = run::<f32>(device, traces, templates, subset, options)?;

    let samples = traces.len() / CHANNELS;
    let mut rows: Rows = (0..CHANNELS).map(|channel| traces[channel * samples..][..samples].to_vec()).collect();
    let members: Vec<_> = subset.iter().map(|&index| &templates[index as usize]).collect();
    let fitted = plain_matching::pursue(&mut rows, &members, options)?;
    let expected: Vec<_> = fitted.iter().filter(|spike| spike.amplitude != 0.0).collect();

    // No decision in these seeded cases lies within rounding of a tie. Sums of 130 products err by 1e-5 of their size,
    // and a shift, which divides differences of such sums, by some ten times that.
    let places: Vec<_> = found.iter().map(|spike| (spike.template as usize, spike.sample as usize)).collect();
    assert_eq!(places, expected.iter().map(|spike| (spike.template, spike.position + BEFORE)).collect::<Vec<_>>());
    for (found, expected) in found.iter().zip(expected) {
        let values = [found.amplitude, found.shift, found.gain / 1000.0].map(f64::from);
        assert_close(&values, &[expected.amplitude, expected.shift, expected.gain / 1000.0], 2e-4);
    }
    assert_close(&residual, &rows.concat(), 1e-3);
    Ok(fitted)
}

fn agrees_with_a_plain_loop(device: &Device) -> Outcome {
    let lengths = prop_oneof![0..3usize, 30..36usize, 500..1300usize];
    let subsets = prop_oneof![Just(vec![]), Just(vec![1]), Just(vec![2, 0, 1])];
    property(12, (lengths, subsets, 1..=2usize, any::<u64>()), |(samples, subset, step, seed)| {
        let traces = noisy_spikes(seed, samples, samples / 40);
        check_against_a_plain_loop(device, &traces, &templates()?, &subset, &searching_every(step)).map(drop)
    })
}

/// Of two copies of a template the cheaper takes every spike, though ties go to the first.
fn charges_each_template_its_cost(device: &Device) -> Outcome {
    let plain = templates()?;
    let costs = [(0, 9.0), (0, 4.0), (1, 0.0), (2, 1e6)];
    let charged =
        costs.map(|(unit, cost)| plain[unit].clone().with_cost(cost)).into_iter().collect::<Result<Vec<_>, _>>()?;
    let fitted = check_against_a_plain_loop(device, &noisy_spikes(5, 900, 20), &charged, &[0, 1, 2, 3], &options())?;
    let spikes = |template: usize| fitted.iter().filter(|spike| spike.template == template).count();
    assert!(spikes(1) > 0 && spikes(2) > 0);
    assert_eq!([spikes(0), spikes(3)], [0, 0]);
    assert!([-1.0, f32::NAN].iter().all(|&cost| plain[0].clone().with_cost(cost).is_err()));
    Ok(())
}

/// The traces are longer than the stretch of one of the host's threads.
fn refits_a_crowd_as_a_plain_loop_does(device: &Device) -> Outcome {
    for options in [1, 2].map(searching_every) {
        let fitted =
            check_against_a_plain_loop(device, &noisy_spikes(1, 2400, 300), &templates()?, &[0, 1, 2], &options)?;
        assert!(fitted.iter().any(|spike| spike.fits > 1), "no spike was fitted again");
    }
    Ok(())
}

/// More templates than the host scores at once, each on two channels that need not be neighbours.
fn weighs_many_rivals_as_a_plain_loop_does(device: &Device) -> Outcome {
    const MANY: usize = 40;
    const SAMPLES: usize = 900;
    let template = |unit: usize| {
        let first = unit * 3 % CHANNELS;
        let second = (first + 1 + unit / CHANNELS) % CHANNELS;
        let stretch = 0.8 + 0.01 * unit as f64;
        let row =
            |row: usize| (0..LEN).map(move |at| shape(unit % 3, row, stretch * (at as f64 - BEFORE as f64)) as f32);
        Template::new(vec![first as u32, second as u32], row(1).chain(row(2)).collect())
    };
    let templates = (0..MANY).map(template).collect::<Result<Vec<_>, _>>()?;
    let mut traces = noise(2, CHANNELS * SAMPLES);
    for (template, start) in templates.iter().zip(integers(2, MANY, 1..=(SAMPLES - LEN - 1) as i32)) {
        for (&channel, row) in template.channels().iter().zip(template.waveform().chunks(LEN)) {
            let trace = &mut traces[channel as usize * SAMPLES + start as usize..];
            trace.iter_mut().zip(row).for_each(|(sum, &value)| *sum += f64::from(value));
        }
    }
    let all: Vec<u32> = (0..MANY as u32).collect();
    for options in [1, 2].map(searching_every) {
        let fitted = check_against_a_plain_loop(device, &traces, &templates, &all, &options)?;
        assert!(fitted.len() >= MANY * 3 / 4, "{} spikes", fitted.len());
    }
    Ok(())
}

/// A faint spike lies under a lobe of the other sign, so that it has no offer until the large one is gone.
fn finds_what_a_subtraction_uncovers_at_any_lag(device: &Device) -> Outcome {
    const LONG: usize = 90;
    // At every place in a block.
    let starts = || (0..16).map(|pair| 100 + 291 * pair);
    const SAMPLES: usize = 4_800;
    let lobe =
        |centre: usize, size: f32| (0..LONG).map(move |at| size * (-((at as f32 - centre as f32) / 3.0).powi(2)).exp());
    for (under, centre, step) in [(8, 81, 1), (8, 81, 2), (81, 8, 1), (81, 8, 2), (40, 55, 2), (60, 30, 2)] {
        let large = Template::new(vec![0, 1], lobe(45, -30.0).chain(lobe(under, 4.0)).collect())?;
        let faint = Template::new(vec![1], lobe(centre, -4.0).collect())?;
        let set = TemplateSet::new(device, 2, Window::new(0, LONG)?, &[large, faint])?;
        let mut traces = vec![0.0; 2 * SAMPLES];
        for start in starts() {
            traces[start..].iter_mut().zip(lobe(45, -30.0)).for_each(|(trace, value)| *trace = value.into());
        }
        let mut traces = upload::<f32, 2>(device, [2, SAMPLES], &traces)?;
        let found = match_templates(&mut traces, &set, &searching_every(step))?.to_vec()?;
        let expected = starts().chain(starts().map(|start| start + under - centre));
        assert!(found.iter().map(|spike| spike.sample as usize).eq(expected), "{under}, {centre}: {found:?}");
    }
    Ok(())
}

/// Wherever a smooth spike lies between the samples that are searched.
fn finds_the_same_spikes_at_every_second_sample(device: &Device) -> Outcome {
    let spikes: Vec<_> = (0..30).map(|at| (at % 3, 20.0 + 50.07 * at as f64 + (at % 2) as f64, 1.0)).collect();
    let mut traces = vec![0.0; CHANNELS * 1600];
    plant(&mut traces, &spikes);
    let (every, _) = run::<f32>(device, &traces, &templates()?, &[0, 1, 2], &searching_every(1))?;
    let (second, _) = run::<f32>(device, &traces, &templates()?, &[0, 1, 2], &searching_every(2))?;
    assert_eq!([every.len(), second.len()], [spikes.len(); 2]);
    let described = |spike: &Match| [f64::from(spike.sample) + f64::from(spike.shift), spike.amplitude.into()];
    let [every, second] = [every, second].map(|found| found.iter().flat_map(described).collect::<Vec<_>>());
    assert_close(&second, &every, 0.02);
    Ok(())
}

/// More templates than one cube takes offers from, and a window that reaches over several searches.
fn matches_many_long_templates(device: &Device) -> Outcome {
    const LONG: usize = 150;
    const MANY: usize = 600;
    let row = |unit: usize| (0..LONG).map(move |at| shape(unit % 3, 1, (at as f64 - 40.0) / 3.0) as f32);
    let template =
        |unit: usize| Template::new(vec![unit as u32 + 1, unit as u32], row(unit).chain(row(unit)).collect());
    let templates = (0..MANY).map(template).collect::<Result<Vec<_>, _>>()?;
    let set = TemplateSet::new(device, MANY + 1, Window::new(40, LONG - 40)?, &templates)?;
    let planted = [(0, 50), (510, 140), (512, 120), (513, 165), (599, 249)];
    let mut traces = vec![0.0; (MANY + 1) * 360];
    for (unit, channel, sample) in planted.into_iter().flat_map(|(unit, at)| [0, 1].map(|next| (unit, unit + next, at)))
    {
        traces[channel * 360 + sample - 40..]
            .iter_mut()
            .zip(row(unit))
            .for_each(|(sum, value)| *sum += f64::from(value));
    }
    for options in [1, 2].map(searching_every) {
        let found =
            match_templates(&mut upload::<f32, 2>(device, [MANY + 1, 360], &traces)?, &set, &options)?.to_vec()?;
        let places: Vec<_> = found.iter().map(|spike| (spike.template as usize, spike.sample as usize)).collect();
        assert_eq!(places, planted);
    }
    Ok(())
}

/// A template that resembles two spikes at once gains most at first, and nothing once they have been found.
fn takes_back_a_spike_that_others_explain(device: &Device) -> Outcome {
    let row = |scale: f64| (0..LEN).map(move |at| (scale * shape(0, 1, at as f64 - BEFORE as f64)) as f32);
    let templates = [
        Template::new(vec![0, 1, 2], row(2.0).chain(row(2.0)).chain(row(2.7)).collect())?,
        Template::new(vec![0], row(4.0).collect())?,
        Template::new(vec![1], row(4.0).collect())?,
    ];
    let mut traces = vec![0.0; CHANNELS * 100];
    for channel in 0..2 {
        traces[channel * 100 + 40..].iter_mut().zip(row(4.0)).for_each(|(trace, value)| *trace = value.into());
    }
    let mut options = options();
    options.min_amplitude = 0.9;
    let fitted = check_against_a_plain_loop(device, &traces, &templates, &[0, 1, 2], &options)?;
    assert_eq!(fitted.iter().map(|spike| spike.template).collect::<Vec<_>>(), [0, 1, 2]);
    assert_close(&fitted.iter().map(|spike| spike.amplitude).collect::<Vec<_>>(), &[0.0, 1.0, 1.0], 1e-3);
    Ok(())
}

fn finds_nothing_across_a_sample_that_is_not_finite(device: &Device) -> Outcome {
    for (step, sample, value) in [(1, 200, f64::INFINITY), (2, 200, f64::NEG_INFINITY), (2, 201, f64::NAN)] {
        let mut traces = vec![0.0; CHANNELS * 400];
        plant(&mut traces, &[(1, 50.0, 1.0), (1, 202.0, 1.0)]);
        traces[3 * 400 + sample] = value;
        let (found, residual) = run::<f32>(device, &traces, &templates()?[..2], &[0, 1], &searching_every(step))?;
        assert!(found.iter().any(|spike| (spike.template, spike.sample) == (1, 50)));
        assert!(found.iter().all(|spike| spike.gain.is_finite() && spike.sample.abs_diff(200) >= BEFORE as u32));
        assert_eq!(residual.iter().filter(|value| !value.is_finite()).count(), 1);
    }
    Ok(())
}

fn breaks_ties_by_template(device: &Device) -> Outcome {
    let mut traces = vec![0.0; CHANNELS * 100];
    plant(&mut traces, &[(1, 50.0, 1.0)]);
    let (found, _) = run::<f32>(device, &traces, &templates()?, &[2, 1, 1], &options())?;
    assert_eq!(found.iter().map(|spike| (spike.template, spike.sample)).collect::<Vec<_>>(), [(1, 50)]);
    Ok(())
}

fn refuses_bad_templates(device: &Device) -> Outcome {
    assert!(Template::new(vec![1, 1], vec![1.0; 4]).unwrap_err().to_string().contains("twice"));
    assert!(Template::new(vec![1], vec![f32::NAN; 4]).unwrap_err().to_string().contains("finite"));
    let window = Window::new(BEFORE, LEN - BEFORE)?;
    assert!(TemplateSet::new(device, 7, window, &templates()?).unwrap_err().to_string().contains("the traces have 7"));
    let set = TemplateSet::new(device, CHANNELS, window, &templates()?)?;
    assert!(set.subset(&[3]).is_err());
    assert!(match_templates(&mut upload::<f32, 2>(device, [1, 1], &[0.0])?, &set, &MatchOptions::default()).is_err());
    Ok(())
}
