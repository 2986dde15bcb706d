//! FastICA and probabilistic PCA against scikit-learn, and against known sources.

use serde_json::Value;
use spikecube_core::{Buffer, Device, Real, Result};
use spikecube_ops::linalg::{Contrast, Covariance, Ica, IcaOptions, ProbabilisticPca};
use spikecube_runtime_tests::{
    Outcome, Suite, assert_close, download, for_devices, for_floats, for_host, integers, numbers, rounding, upload,
};

pub fn register(suite: &mut Suite) {
    for_floats!(suite, ica_finds_known_sources);
    for_devices!(suite, ica_matches_scikit_learn, probabilistic_pca_matches_scikit_learn, refuses_singular_samples);
    for_host!(suite, refuses_bad_input);
}

fn fixture() -> Value {
    serde_json::from_str(include_str!("../../../fixtures/components.json")).expect("the fixture is JSON")
}

fn traces(device: &Device, name: &str) -> Result<Buffer<f32, 2>> {
    let values = numbers(&fixture()[name]);
    upload(device, [5, values.len() / 5], &values)
}

fn covariance_of<F: Real>(traces: &Buffer<F, 2>) -> Result<Covariance<F>> {
    let mut covariance = Covariance::new(traces.device(), traces.shape()[0])?;
    covariance.add(traces, 0..traces.shape()[1])?;
    Ok(covariance)
}

/// Square waves of periods 2, 4 and 8 are exactly independent. The weakest is mixed in 100 times below the strongest.
fn ica_finds_known_sources<F: Real>(device: &Device) -> Outcome {
    let mixing = [[300.0, 20.0, 1.0], [-200.0, 30.0, -1.0], [100.0, -10.0, 3.0], [50.0, 40.0, 2.0]];
    let wave = |source: usize, at: usize| if at >> source & 1 == 0 { 1.0 } else { -1.0 };
    let sample = |at: usize| 1000.0 + (0..3).map(|source| mixing[at / 64][source] * wave(source, at)).sum::<f64>();
    let traces = upload::<F, 2>(device, [4, 64], &(0..4 * 64).map(sample).collect::<Vec<_>>())?;
    let mut options = IcaOptions::new(3);
    options.tolerance = 1e-9;
    let ica = Ica::fit(&traces, &options)?;
    let tolerance = 1e-4 + 2.0 * F::EPSILON;
    assert!(ica.converged);
    assert_eq!(ica, Ica::fit(&traces, &options)?);
    assert_close(&ica.mixing, mixing.as_flattened(), 300.0 * tolerance);
    let sources: Vec<f64> = (0..3 * 64).map(|at| wave(at / 64, at)).collect();
    assert_close(&download(&ica.projection(device)?.apply(&traces)?)?, &sources, tolerance);
    Ok(())
}

/// A tolerance of 1e-10 leaves an angle of about 1e-5, and the weights reach 40.
fn ica_matches_scikit_learn(device: &Device) -> Outcome {
    let fixture = fixture();
    let mut options = IcaOptions::new(3);
    options.tolerance = 1e-10;
    for (contrast, name) in [(Contrast::LogCosh, "logcosh"), (Contrast::Exp, "exp"), (Contrast::Cube, "cube")] {
        options.contrast = contrast;
        let ica = Ica::fit(&traces(device, "fitted")?, &options)?;
        let sources = ica.projection(device)?.apply(&traces(device, "held_out")?)?;
        assert!(ica.converged);
        assert_close(&ica.mixing, &numbers(&fixture[format!("{name}_mixing")]), 2e-3);
        assert_close(&download(&sources)?, &numbers(&fixture[format!("{name}_sources")]), 2e-4);
    }
    options.max_iterations = 1;
    let cut_short = Ica::fit(&traces(device, "fitted")?, &options)?;
    assert_eq!((cut_short.iterations, cut_short.converged), (1, false));
    Ok(())
}

/// Variances reach about 3,000, and the least are about 8 and 1 apart.
fn probabilistic_pca_matches_scikit_learn(device: &Device) -> Outcome {
    let fixture = fixture();
    let held_out = traces(device, "held_out")?;
    let tolerance = rounding::<f32>(16, 3000.0);
    for components in [2, 5] {
        let expected = |name: &str| numbers(&fixture[format!("{name}_{components}")]);
        let model = ProbabilisticPca::fit(&covariance_of(&traces(device, "fitted")?)?, components)?;
        assert_close(&[model.noise_variance()], &expected("noise"), tolerance);
        assert_close(&model.covariance(), &expected("covariance"), tolerance);
        assert_close(&[model.score(&covariance_of(&held_out)?)?], &expected("score"), tolerance / 8.0);
        assert_close(&download(&model.projection(device)?.apply(&held_out)?)?, &expected("latent"), tolerance);
    }
    Ok(())
}

fn refuses_singular_samples(device: &Device) -> Outcome {
    // The third channel is a sum of the first two, and the fourth is flat.
    let mut values = integers(1, 2 * 500, -99..=99);
    values.extend((0..500).map(|at| values[at] + 3.0 * values[500 + at]).collect::<Vec<_>>());
    values.extend([7.0; 500]);
    let traces = upload::<f32, 2>(device, [4, 500], &values)?;
    let covariance = covariance_of(&traces)?;
    assert!(Ica::fit(&traces, &IcaOptions::new(2))?.converged);
    assert!(ProbabilisticPca::fit(&covariance, 1)?.score(&covariance)?.is_finite());
    for error in [Ica::fit(&traces, &IcaOptions::new(3)).err(), ProbabilisticPca::fit(&covariance, 2).err()] {
        assert!(error.is_some_and(|error| error.to_string().contains("vary in only 2")));
    }
    Ok(())
}

fn refuses_bad_input(device: &Device) -> Outcome {
    let good = upload::<f32, 2>(device, [2, 3], &[1.0, 2.0, 4.0, 3.0, 0.0, 5.0])?;
    let spoilt = upload::<f32, 2>(device, [2, 3], &[1.0, 2.0, 4.0, 3.0, f64::NAN, 5.0])?;
    let flat = |shape| Buffer::<f32, 2>::zeros(device, shape);
    let model = ProbabilisticPca::fit(&covariance_of(&good)?, 1)?;
    let mut no_tolerance = IcaOptions::new(1);
    no_tolerance.tolerance = f64::NAN;
    for (error, cause) in [
        (Ica::fit(&good, &IcaOptions::new(3)).err(), "3 components: use from 1 to 2"),
        (Ica::fit(&good, &IcaOptions::new(0)).err(), "0 components"),
        (Ica::fit(&good, &no_tolerance).err(), "tolerance is NaN"),
        (Ica::fit(&spoilt, &IcaOptions::new(1)).err(), "channel 1 is NaN"),
        (Ica::fit(&flat([2, 0])?, &IcaOptions::new(1)).err(), "2 or more samples"),
        (Ica::fit(&flat([2, 9])?, &IcaOptions::new(1)).err(), "vary in only 0"),
        (ProbabilisticPca::fit(&covariance_of(&good)?, 3).err(), "3 components: use from 1 to 2"),
        (ProbabilisticPca::fit(&covariance_of(&spoilt)?, 1).err(), "channel 1 is NaN"),
        (model.score(&covariance_of(&spoilt)?).err(), "channel 1 is NaN"),
        (model.score(&covariance_of(&flat([3, 2])?)?).err(), "3 channels, but the model has 2"),
    ] {
        assert!(error.is_some_and(|error| error.to_string().contains(cause)), "{cause}");
    }
    Ok(())
}
