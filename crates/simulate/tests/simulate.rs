//! What a simulation promises, measured from its bytes.

use std::ops::Range;

use spikecube_model::{MemorySource, Motion, Probe, ProbeMotion, Sample, SampleType, Source};
use spikecube_simulate::{Donor, Fault, GivenUnit, Injected, Options, Population, Simulation, probes};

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
    Injected::new(zeros(&probe, samples), &vec![1.0; probe.channels()], population).unwrap()
}

fn zeros(probe: &Probe, samples: usize) -> Box<MemorySource> {
    let mut zeros = MemorySource::new(30_000.0, probe.channels(), &vec![0f32; samples * probe.channels()]).unwrap();
    zeros.info_mut().probe = Some(probe.clone());
    Box::new(zeros)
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

/// A spike in closed form, at a place from its soma and a number of samples from its peak.
fn spike([dx, dy]: [f64; 2], samples: f64) -> f64 {
    let time = (samples - dy / 60.0) / 4.0;
    (time * time - 1.0) * (-time * time / 2.0).exp() * (1.0 + (dx * dx + dy * dy) / 900.0).powf(-1.5)
}

fn seen_from(probe: &Probe, channel: usize, soma: [f64; 2]) -> [f64; 2] {
    [0, 1].map(|axis| probe.positions()[channel][axis] - soma[axis])
}

/// That spike in front of a channel, on those within 130 µm: 61 samples, with the peak on sample 25.
fn donor(probe: &Probe, main: usize) -> Donor {
    let channels: Vec<_> = (0..probe.channels()).filter(|&channel| probe.distance(main, channel) < 130.0).collect();
    let places = channels.iter().map(|&channel| seen_from(probe, channel, probe.positions()[main]));
    let waveform = places.flat_map(|place| (-25..36).map(move |sample| spike(place, sample.into()) as f32)).collect();
    Donor::new(channels, waveform, 25)
}

/// Shank 0 moves 1 µm in 100 samples, for 2 s.
fn rising() -> ProbeMotion {
    let mut motion = ProbeMotion::default();
    motion.shanks.insert(0, Motion::new(vec![0.0, 2.0], vec![0.0], vec![0.0, 600.0]).unwrap());
    motion
}

fn firing_at(channel: Option<usize>, times: &[u64]) -> Population {
    let mut population = Population::with_snrs(&[10.0]);
    population.given[0].channel = channel;
    population.given[0].times = Some(times.to_vec());
    population
}

fn in_tissue(
    probe: &Probe,
    population: &Population,
    donors: &[Donor],
    motion: &ProbeMotion,
) -> Injected<Box<MemorySource>> {
    Injected::in_tissue(zeros(probe, 9_000), &vec![1.0; probe.channels()], population, donors, motion).unwrap()
}

#[test]
fn a_copy_follows_the_motion_exactly_at_whole_periods_and_closely_between() {
    let two_columns = (0..48).map(|channel| [f64::from(channel % 2) * 32.0, f64::from(channel / 2) * 15.0]);
    // The errors are shares of the spike's norm. Neuropixels 1.0 has 40 µm between the sites of a column.
    for (probe, period_um, most_error) in [
        (probes::neuropixels(48).unwrap(), 40, 0.05),
        (Probe::new(two_columns.collect()).unwrap(), 15, 0.02),
        (probes::linear(24, 20.0).unwrap(), 20, 0.03),
    ] {
        let times: Vec<u64> = (1..=2 * period_um / 5).map(|step| 500 * step).collect();
        let donors = [donor(&probe, probe.channels() / 2)];
        let x = traces::<f32>(&in_tissue(&probe, &firing_at(Some(8), &times), &donors, &rising()));
        for time in times {
            let [soma_x, soma_y] = probe.positions()[8];
            let (mut error, mut energy) = (0.0, 0.0);
            for (channel, row) in x.iter().enumerate() {
                let place = seen_from(&probe, channel, [soma_x, soma_y + time as f64 / 100.0]);
                let size = if place[0].hypot(place[1]) < 130.0 { 10.0 } else { 0.0 };
                for (value, sample) in row[time as usize - 25..].iter().zip(-25..36) {
                    let expected = size * spike(place, sample.into());
                    error += (value - expected).powi(2);
                    energy += expected * expected;
                }
            }
            let error = f64::sqrt(error / energy);
            let limit = if time.is_multiple_of(100 * period_um) { 1e-6 } else { most_error };
            assert!(error < limit, "{error} at sample {time}, with a period of {period_um} µm");
        }
    }
}

#[test]
fn copies_take_donors_in_turn_away_from_them_at_their_snr() {
    let probe = probes::neuropixels(64).unwrap();
    let mut donors = [donor(&probe, 20), donor(&probe, 41)];
    donors[1].waveform.iter_mut().for_each(|value| *value *= -3.0);
    let mut noise = vec![2.0; 64];
    noise[..8].fill(5.0);
    noise[30] = 0.0;
    let mut population = Population::with_snrs(&[4.0, 6.0, 8.0, 12.0, 16.0, 24.0]);
    (1..).zip(&mut population.given).for_each(|(number, unit)| unit.times = Some(vec![200 * number]));
    let recording =
        Injected::in_tissue(zeros(&probe, 1_400), &noise, &population, &donors, &ProbeMotion::default()).unwrap();
    let x = traces::<f32>(&recording);
    for (number, unit) in recording.truth().units().iter().enumerate() {
        let (main, sign) = [(20, -1.0), (41, 1.0)][number % 2];
        assert_eq!((unit.donor, unit.positive), (Some(number % 2), sign > 0.0));
        assert!(probe.distance(main, unit.channel) >= 80.0 && main % 4 == unit.channel % 4, "{unit:?}");
        assert_near(x[unit.channel][200 * (number + 1)], sign * unit.snr * noise[unit.channel], 1e-4);
        assert_eq!(recording.truth().units().iter().filter(|other| other.channel == unit.channel).count(), 1);
    }
    assert!(x[30].iter().all(|&value| value == 0.0));
}

#[test]
fn a_copy_keeps_the_donors_voltages_whatever_the_noise_gain_and_sampling_shift() {
    let probe = probes::linear(4, 100.0).unwrap();
    let mut source = zeros(&probe, 200);
    source.info_mut().uv_per_bit = Some(vec![1.0, 1.0, 1.0, 0.5]);
    source.info_mut().sample_shifts = Some(vec![0.0, 0.0, 0.0, 0.25]);
    let row = |size: f64| (-25..36).map(move |sample| (size * spike([0.0; 2], sample.into())) as f32);
    let donors = [Donor::new(vec![0, 1], row(8.0).chain(row(1.0)).collect(), 25)];
    let population = firing_at(Some(2), &[100]);
    let recording = Injected::in_tissue(source, &[1.0, 4.0, 3.0, 1.0], &population, &donors, &ProbeMotion::default());
    let x = traces::<f32>(&recording.unwrap());
    for (sample, lag) in (70..130).zip(-30..) {
        assert_near(x[2][sample], 30.0 * spike([0.0; 2], lag.into()), 1e-4);
        // Half of the voltage at twice the gain, resampled to a thousandth of the peak.
        assert_near(x[3][sample], 30.0 * spike([0.0; 2], f64::from(lag) + 0.25), 0.03);
    }
}

#[test]
fn without_room_channels_are_permuted_or_the_shape_is_generated() {
    let donors = [Donor::new(vec![0, 1, 2, 3], vec![-10.0, -6.0, -3.0, -1.0], 0)];
    for (seed, probe) in (0..12).zip([probes::tetrode(), Probe::new(vec![[0.0; 2]; 4]).unwrap()].iter().cycle()) {
        let mut population = firing_at(None, &[100]);
        population.seed = seed;
        let recording = in_tissue(probe, &population, &donors, &ProbeMotion::default());
        let mut peaks = values::<f32>(&recording, 100..101);
        assert_eq!(peaks[recording.truth().units()[0].channel], -10.0);
        assert!(peaks.iter().zip(&donors[0].waveform).map(|(a, b)| a * b).sum::<f32>() <= 0.95 * 146.0);
        peaks.sort_by(f32::total_cmp);
        assert_eq!(peaks, donors[0].waveform);
    }
    let wire = probes::linear(1, 20.0).unwrap();
    let recording = in_tissue(&wire, &firing_at(None, &[100]), &[donor(&wire, 0)], &ProbeMotion::default());
    assert_eq!(recording.truth().units()[0].donor, None);
    assert_near(traces::<f32>(&recording)[0][100], -10.0, 1e-4);
}

#[test]
fn generated_shapes_follow_the_motion_of_their_own_shank() {
    let column = || (0..21).map(|row| [0.0, f64::from(row) * 20.0]);
    let probe = Probe::with_shanks(column().chain(column()).collect(), [[0; 21], [1; 21]].concat()).unwrap();
    let mut motion = ProbeMotion::default();
    motion.shanks.insert(1, Motion::new(vec![0.0], vec![0.0, 400.0], vec![400.0, 0.0]).unwrap());
    let mut population = Population::new(0);
    population.given = vec![GivenUnit::at(5, 9.0, vec![200]), GivenUnit::at(26, 9.0, vec![600])];
    let x = traces::<f32>(&in_tissue(&probe, &population, &[], &motion));
    assert_eq!([200, 600].map(|time| lowest(x.iter().map(|row| row[time]))), [5, 41]);
}

#[test]
fn copies_vary_in_time_and_size_and_not_with_the_cut_of_reads() {
    let probe = probes::linear(12, 20.0).unwrap();
    let mut population = Population::with_snrs(&[10.0]);
    population.rate_hz = 150.0..=150.0;
    let donors = [donor(&probe, 1)];
    let moving = in_tissue(&probe, &population, &donors, &rising());
    let pieces = (0..9_000).step_by(9).flat_map(|first| values::<f32>(&moving, first..first + 9));
    assert!(pieces.eq(values::<f32>(&moving, 0..9_000)));

    let still = in_tissue(&probe, &population, &donors, &ProbeMotion::default());
    let row = &traces::<f32>(&still)[still.truth().units()[0].channel];
    let sorting = still.truth().sorting(1..8_999);
    let times = || sorting.times().iter().map(|&time| time as usize);
    let sizes: Vec<_> = times().map(|time| row[time] / -10.0 - 1.0).collect();
    // Where the parabola through three samples has its vertex.
    let lag = |at: usize| (row[at - 1] - row[at + 1]) / (2.0 * (row[at - 1] + row[at + 1]) - 4.0 * row[at]);
    let lags: Vec<_> = times().map(lag).collect();
    // Three standard errors, of some 30 spikes.
    assert_near(mean_product(&sizes, &sizes).sqrt(), 0.05, 0.02);
    assert_near(mean_product(&lags, &lags).sqrt(), 12f64.sqrt().recip(), 0.07);
}

#[test]
fn bad_donors_are_named() {
    for (channels, waveform, peak_sample, cause) in [
        (vec![], vec![1.0], 0, "donor 0 has 1 values for 0 channels"),
        (vec![0, 1], vec![1.0; 3], 0, "3 values for 2 channels"),
        (vec![0], vec![1.0; 3], 3, "peak at sample 3"),
        (vec![4], vec![1.0], 0, "channel 4"),
        (vec![1, 1], vec![1.0; 2], 0, "twice"),
        (vec![0], vec![f32::NAN], 0, "not finite"),
        (vec![0, 3], vec![0.0, 1.0], 0, "flat on every working channel"),
    ] {
        let donors = [Donor::new(channels, waveform, peak_sample)];
        let source = zeros(&probes::tetrode(), 9);
        let refused = Injected::in_tissue(source, &[1.0, 1.0, 1.0, 0.0], &Population::new(1), &donors, &rising());
        let error = refused.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
