//! The estimates of contamination, on trains of which a known share is foreign.

use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;
use spikecube_analysis::{
    Result,
    merge::without_duplicates,
    metrics::{Measures, Quality, Train},
};

const SAMPLE_RATE: f64 = 30_000.0;
const CENSORED_MS: f64 = 0.5;

/// Long enough for 1,000 violations in the half millisecond that is left, so that chance moves an estimate by 3%.
const SAMPLES: u64 = 60_000 * SAMPLE_RATE as u64;

/// Three times that, of 0.2.
const CHANCE: f64 = 0.02;

/// Intervals of the refractory period plus an exponential wait.
fn neuron(seed: u64, rate_hz: f64, refractory_s: f64) -> Vec<u64> {
    let mut random = Pcg64Mcg::seed_from_u64(seed);
    let mut seconds = 0.0;
    let next = || {
        seconds += refractory_s - (1.0 / rate_hz - refractory_s) * (1.0 - random.random::<f64>()).ln();
        (seconds * SAMPLE_RATE) as u64
    };
    std::iter::repeat_with(next).take_while(|&time| time < SAMPLES).collect()
}

/// A neuron at 8 Hz, with the spikes of another at 2 Hz.
fn a_fifth_foreign(foreign_refractory_s: f64) -> Vec<u64> {
    let mut times = [neuron(0, 8.0, 2e-3), neuron(1, 2.0, foreign_refractory_s)].concat();
    times.sort_unstable();
    times
}

fn censor(times: &[u64]) -> Result<Vec<u64>> {
    let kept = without_duplicates(times, (CENSORED_MS * SAMPLE_RATE / 1e3) as u64)?;
    Ok(times.iter().zip(kept).filter_map(|(&time, keep)| keep.then_some(time)).collect())
}

fn quality(times: &[u64], censored_ms: f64) -> Result<Quality> {
    let mut measures = Measures::default();
    measures.censored_ms = censored_ms;
    Quality::of(&Train::new(times, 0..SAMPLES, SAMPLE_RATE)?, &measures)
}

#[track_caller]
fn assert_reads(actual: f64, expected: f64) {
    assert!((actual - expected).abs() < CHANCE, "{actual} is not {expected}");
}

#[test]
fn a_censored_train_reads_its_foreign_share() -> Result<()> {
    let whole = a_fifth_foreign(0.0);
    let censored = censor(&whole)?;
    let corrected = quality(&censored, CENSORED_MS)?;
    let uncensored = quality(&whole, 0.0)?;
    assert_reads(corrected.refractory.ratio, 0.2);
    assert_reads(corrected.isi.ratio, uncensored.isi.ratio);

    let uncorrected = quality(&censored, 0.0)?;
    assert_reads(uncorrected.refractory.ratio, 0.1);
    assert_reads(uncorrected.isi.ratio, uncensored.isi.ratio * 2.0 / 3.0);
    // An upper bound, in steps of 0.005, that a test which ignores the censoring puts far too low.
    assert_reads(corrected.sliding_rp_violation, 0.2);
    assert_reads(uncensored.sliding_rp_violation, 0.2);
    assert!(uncorrected.sliding_rp_violation < 0.1);
    assert_eq!(corrected.refractory.count, uncorrected.refractory.count);
    assert_eq!(corrected.isi.count, uncorrected.isi.count);
    Ok(())
}

/// The estimate takes foreign spikes to be independent of each other. Those of one refractory neuron never violate
/// among themselves, so a share c reads 1 − √(1 − 2c(1 − c)), censored or not.
#[test]
fn a_refractory_neighbour_reads_as_it_does_uncensored() -> Result<()> {
    let whole = a_fifth_foreign(2e-3);
    let corrected = quality(&censor(&whole)?, CENSORED_MS)?;
    let uncensored = quality(&whole, 0.0)?;
    assert_reads(corrected.refractory.ratio, 0.175);
    assert_reads(uncensored.refractory.ratio, 0.175);
    assert_reads(corrected.isi.ratio, uncensored.isi.ratio);
    Ok(())
}

#[test]
fn a_sparse_train_without_violations_has_no_estimate() -> Result<()> {
    let ratios =
        |times: &[u64]| quality(times, CENSORED_MS).map(|quality| [quality.isi.ratio, quality.refractory.ratio]);
    let regular = |spikes: u64| (0..spikes).map(|spike| spike * (SAMPLES / spikes)).collect::<Vec<_>>();
    // The limits are 7,446 spikes for the millisecond that is left of the ISI threshold, and 10,531 for half of one.
    assert_eq!(ratios(&regular(7_400))?.map(f64::is_nan), [true, true]);
    assert_eq!(ratios(&regular(7_500))?.map(f64::is_nan), [false, true]);
    assert_eq!(ratios(&regular(10_600))?, [0.0, 0.0]);
    assert!(ratios(&[0, 20, 90_000])?.iter().all(|&ratio| ratio >= 1.0));
    Ok(())
}

#[test]
fn at_the_limit_of_sparseness_half_of_the_heavily_contaminated_trains_show_nothing() -> Result<()> {
    let samples = 10 * SAMPLE_RATE as u64;
    let is_too_sparse =
        |spikes: u64| Train::new(&Vec::from_iter(0..spikes), 0..samples, SAMPLE_RATE)?.is_too_sparse(1.0, CENSORED_MS);
    assert!(is_too_sparse(135)? && !is_too_sparse(136)?);
    let mut random = Pcg64Mcg::seed_from_u64(0);
    let mut clean = 0;
    for _ in 0..1_000 {
        let own = (0..68).map(|spike| spike * (samples / 68));
        let mut times: Vec<_> = own.chain((0..68).map(|_| random.random_range(0..samples))).collect();
        times.sort_unstable();
        let times = censor(&times)?;
        clean +=
            u32::from(Train::new(&times, 0..samples, SAMPLE_RATE)?.refractory_violations(1.0, CENSORED_MS)?.count == 0);
    }
    // Three standard errors.
    assert!(clean.abs_diff(500) < 48, "{clean}");
    Ok(())
}

#[test]
fn a_censored_period_must_leave_some_of_the_refractory_one() {
    for censored_ms in [-0.1, 1.0, 1.5, f64::NAN] {
        let error = quality(&[1, 200], censored_ms).unwrap_err().to_string();
        assert!(error.contains(&format!("the censored period is {censored_ms} ms")), "{error}");
    }
}
