//! What a simulation promises, measured from its bytes.

use std::ops::Range;

use spikecube_model::{MemorySource, Probe, Sample, SampleType, Source};
use spikecube_simulate::{Fault, GivenUnit, Injected, Options, Population, Simulation, probes};

fn values<T: Sample>(source: &impl Source, range: Range<u64>) -> Vec<T> {
    let mut values = vec![T::zeroed(); (range.end - range.start) as usize * source.info().stored_channels];
    source.read(range.start, bytemuck::cast_slice_mut(&mut values)).unwrap();
    values
}

fn traces<T: Sample>(source: &impl Source) -> Vec<Vec<f64>> {
    let (values, columns) = (values::<T>(source, 0..source.info().samples), source.info().stored_channels);
    (0..columns).map(|column| values[column..].iter().step_by(columns).map(|&value| value.into()).collect()).collect()
}

fn simulate(options: &Options) -> Simulation {
    Simulation::new(options).unwrap()
}

/// The population alone, on traces of zeros whose noise level is said to be 1.
fn without_noise(probe: Probe, samples: usize, population: &Population) -> Injected<Box<MemorySource>> {
    let channels = probe.channels();
    let mut zeros = MemorySource::new(30_000.0, channels, &vec![0f32; samples * channels]).unwrap();
    zeros.info_mut().probe = Some(probe);
    Injected::new(Box::new(zeros), &vec![1.0; channels], population).unwrap()
}

fn mean_product(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>() / a.len().min(b.len()) as f64
}

fn lowest(values: impl IntoIterator<Item = f64>) -> usize {
    values.into_iter().enumerate().min_by(|a, b| a.1.total_cmp(&b.1)).unwrap().0
}

#[track_caller]
fn assert_near(found: f64, expected: f64, tolerance: f64) {
    assert!((found - expected).abs() <= tolerance, "{found} is not within {tolerance} of {expected}");
}

#[test]
fn the_cut_of_reads_changes_no_byte() {
    let mut options = Options::tissue(probes::neuropixels(12).unwrap(), 200_000.0);
    options.sample_type = SampleType::F32;
    options.sample_shifts = Some(probes::neuropixels_sample_shifts(12).unwrap());
    options.interference_uv = 5.0;
    options.bad_channels = vec![(3, Fault::Noisy(4.0))];
    options.saturations.push(100..700);
    options.population.rate_hz = 30.0..=100.0;
    options.population.burst_share = 0.7;
    options.population.drift_um = 30.0;
    options.population.drift_period_s = 1.0;
    let recording = simulate(&options);
    for first in [0, (1 << 32) - 9_000] {
        let (whole, end) = (values::<f32>(&recording, first..first + 20_000), first + 20_000);
        for step in [1, 37, 7_500] {
            let cuts = || (first..end).step_by(step).map(|at| at..(at + step as u64).min(end));
            assert!(cuts().flat_map(|cut| values::<f32>(&recording, cut)).eq(whole.iter().copied()), "{first} {step}");
            let times: Vec<_> = cuts().flat_map(|cut| recording.truth().sorting(cut).times().to_vec()).collect();
            assert_eq!(times, recording.truth().sorting(first..end).times());
        }
    }
    options.population.seed = 1;
    assert_ne!(values::<f32>(&simulate(&options), 0..9), values::<f32>(&recording, 0..9));
}

#[test]
fn noise_has_the_level_colour_and_correlation_asked_for() {
    let mut options = Options::new(Probe::new(vec![[0.0, 10.0], [20.0, 10.0], [0.0, 200.0]]).unwrap(), 10.0);
    options.population.count = 0;
    // With 300,000 samples, one standard error of these estimates is at most 0.005.
    for (colour_ms, shared, lag_three) in [(0.0, 0.0, 0.0), (0.1, 0.4, (-1f64).exp())] {
        (options.noise_colour_ms, options.shared_noise) = (colour_ms, shared);
        let x = traces::<i16>(&simulate(&options));
        assert_near(mean_product(&x[0], &x[0]) / 400.0, 1.0, 0.02);
        assert_near(mean_product(&x[0], &x[0][3..]) / 400.0, lag_three, 0.02);
        assert_near(mean_product(&x[0], &x[1]) / 400.0, shared, 0.02);
        assert_near(mean_product(&x[0], &x[2]) / 400.0, 0.0, 0.02);
        assert_near(x[2].iter().map(|x| (x / 20.0).powi(4)).sum::<f64>() / 3e5, 3.0, 0.1);
    }
    (options.lfp_uv, options.dc_offset) = (100.0, 2_000.0);
    let centred: Vec<_> = traces::<i16>(&simulate(&options))[0].iter().map(|x| x - 2_000.0).collect();
    assert_near(mean_product(&centred, &centred).sqrt(), 200f64.hypot(20.0), 3.0);
}

#[test]
fn a_shifted_channel_is_sampled_later() {
    let mut options = Options::new(Probe::new(vec![[0.0, 0.0]; 2]).unwrap(), 0.02);
    options.population = Population::new(0);
    options.population.given.push(GivenUnit::at(0, 1e6, vec![300]));
    (options.noise_uv, options.interference_uv, options.sample_type) = (1e-4, 20.0, SampleType::F32);
    options.sample_shifts = Some(vec![0.0, 1.0]);
    let x = traces::<f32>(&simulate(&options));
    x[0][1..].iter().zip(&x[1]).for_each(|(&next, &shifted)| assert_near(shifted, next, 0.01));
}

#[test]
fn a_unit_peaks_at_its_time_channel_and_snr() {
    let mut population = Population::new(0);
    population.positive_share = 0.5;
    population.given = (0..20).map(|unit| GivenUnit::new(5.0 + f64::from(unit))).collect();
    (0..).zip(&mut population.given).for_each(|(number, unit)| unit.times = Some(vec![3 + 300 * number]));
    let recording = without_noise(probes::neuropixels(32).unwrap(), 5_707, &population);
    let (x, units) = (traces::<f32>(&recording), recording.truth().units());
    for (unit, &time) in units.iter().zip(recording.truth().sorting(0..u64::MAX).times()) {
        let (time, sign) = (time as usize, if unit.positive { -1.0 } else { 1.0 });
        assert_near(sign * x[unit.channel][time], -unit.snr, 1e-4);
        assert_eq!(lowest(x[unit.channel][time - 3..=time + 3].iter().map(|x| sign * x)), 3);
        assert_eq!(lowest(x.iter().map(|row| sign * row[time])), unit.channel);
    }
    assert!(units.iter().any(|unit| unit.positive) && units.iter().any(|unit| !unit.positive));
}

#[test]
fn trains_keep_their_rate_refractory_period_and_silence() {
    let mut options = Options::tissue(probes::tetrode(), 300.0);
    options.population.count = 12;
    options.population.rate_hz = 10.0..=10.0;
    options.population.silences.push(0..3_000_000);
    let recording = simulate(&options);
    for (unit, train) in recording.truth().units().iter().zip(recording.truth().sorting(0..u64::MAX).trains().values())
    {
        assert!(train[0] >= 3_000_000 && train.windows(2).all(|pair| pair[1] - pair[0] >= 75));
        // Half of a bursting unit's events have 3.5 spikes; dead time takes 10% of them, and 2.5% of single spikes.
        assert_near(train.len() as f64 / 200.0 / if unit.bursts { 20.4 } else { 9.75 }, 1.0, 0.1);
    }
}

#[test]
fn amplitude_falls_within_a_burst() {
    let mut population = Population::new(1);
    (population.burst_share, population.rate_hz) = (1.0, 2.0..=2.0);
    let recording = without_noise(probes::linear(1, 20.0).unwrap(), 300_000, &population);
    let (x, sorting) = (traces::<f32>(&recording), recording.truth().sorting(0..u64::MAX));
    let pairs = sorting.times().windows(2).filter(|pair| pair[1] - pair[0] <= 240);
    let mut ratios: Vec<_> = pairs.map(|pair| x[0][pair[1] as usize] / x[0][pair[0] as usize]).collect();
    ratios.sort_by(f64::total_cmp);
    assert!((0.8..0.93).contains(&ratios[ratios.len() / 2]), "{ratios:?}");
}

#[test]
fn units_move_by_the_stated_displacement_and_keep_to_their_shank() {
    let column = || (0..41).map(|row| [0.0, f64::from(row) * 10.0]);
    let probe = Probe::with_shanks(column().chain(column()).collect(), [[0; 41], [1; 41]].concat()).unwrap();
    let mut population = Population::new(0);
    population.given = vec![GivenUnit::at(10, 9.0, vec![750]), GivenUnit::at(30, 9.0, vec![2_250])];
    (population.drift_um, population.drift_period_s, population.non_rigid) = (40.0, 0.1, 0.5);
    let recording = without_noise(probe, 3_000, &population);
    assert_near(recording.truth().displacement_um(0.025, 100.0), 30.0, 1e-9);
    assert_near(recording.truth().displacement_um(0.075, 300.0), -50.0, 1e-9);
    let x = traces::<f32>(&recording);
    assert_eq!([750, 2_250].map(|time| lowest(x.iter().map(|row| row[time]))), [13, 25]);
    assert!(x[41..].iter().flatten().all(|&x| x == 0.0));
}

#[test]
fn faults_show_in_every_sample_type() {
    let mut options = Options::new(probes::tetrode(), 0.5);
    options.bad_channels = vec![(0, Fault::Flat), (1, Fault::Saturated), (2, Fault::Noisy(10.0))];
    options.saturations.push(14_990..20_000);
    let x = traces::<i16>(&simulate(&options));
    assert!(x[0][..14_990].iter().all(|&x| x == 0.0) && x[1].iter().all(|&x| x == 32_767.0));
    assert_near(mean_product(&x[2][..14_990], &x[2]).sqrt(), 201.0, 5.0);
    assert!(x.iter().all(|row| row[14_990..] == [32_767.0; 10]));
    options.sample_type = SampleType::U16;
    assert!(traces::<u16>(&simulate(&options)).concat().iter().map(|x| x - 32_768.0).eq(x.concat()));
    options.sample_type = SampleType::I32;
    let wide = traces::<i32>(&simulate(&options));
    assert_eq!((&wide[3][..14_990], wide[1][0]), (&x[3][..14_990], i32::MAX.into()));
}

#[test]
fn injection_saturates_and_leaves_other_columns() {
    let mut source = MemorySource::new(30_000.0, 4, &[7u16, 1_000, 50, 9].repeat(200)).unwrap();
    source.info_mut().channels = vec![1, 2, 3];
    let mut population = Population::new(0);
    population.given.push(GivenUnit::at(0, 8.0, vec![100]));
    assert!(Injected::new(&source, &[1.0; 3], &population).unwrap_err().to_string().contains("no probe"));
    source.info_mut().probe = Some(probes::linear(3, 10.0).unwrap());
    assert!(Injected::new(&source, &[1.0; 4], &population).unwrap_err().to_string().contains("4 noise levels"));
    let hybrid = Injected::new(&source as &dyn Source, &[25.0, 3.0, 0.0], &population).unwrap();
    assert_eq!(values::<u16>(&hybrid, 100..101), [7, 800, 0, 9]);
    assert_eq!(values::<u16>(&hybrid, 0..1), [7, 1_000, 50, 9]);
}

#[test]
fn bad_options_are_named() {
    let refusal = |change: fn(&mut Options)| {
        let mut options = Options::new(probes::tetrode(), 1.0);
        change(&mut options);
        Simulation::new(&options).unwrap_err().to_string()
    };
    assert_eq!(refusal(|o| o.shared_noise = f64::NAN), "shared_noise is NaN: it must be from 0 to 1");
    assert_eq!(refusal(|o| o.bad_channels.push((4, Fault::Flat))), "a bad channel is 4: it must be from 0 to 3");
    assert!(refusal(|o| o.sample_rate = 10.0).contains("the sample rate is 10"));
    assert!(refusal(|o| o.sample_shifts = Some(vec![0.0])).contains("1 sample shifts for 4"));
    assert!(refusal(|o| o.population.given.push(GivenUnit::at(0, 5.0, vec![30_000]))).contains("below 30000"));
    assert!(refusal(|o| o.bad_channels = (0..4).map(|c| (c, Fault::Flat)).collect()).contains("no working channel"));
}
