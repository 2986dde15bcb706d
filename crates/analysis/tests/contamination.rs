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
fn a_censored_period_must_leave_some_of_the_refractory_one() {
    for censored_ms in [-0.1, 1.0, 1.5, f64::NAN] {
        let error = quality(&[1, 200], censored_ms).unwrap_err().to_string();
        assert!(error.contains(&format!("the censored period is {censored_ms} ms")), "{error}");
    }
}
