//! Waveform measures against SpikeInterface.

use serde_json::Value;
use spikecube_core::Device;
use spikecube_runtime_tests::{Outcome, Suite, assert_close, for_host, numbers};
use spikecube_synapse::measures::{Measures, Options, measure};

use super::knn::rounded;

pub fn register(suite: &mut Suite) {
    for_host!(suite, matches_spikeinterface, gives_nan_for_what_is_not_there, refuses_bad_input);
}

fn listed(measures: &Measures) -> [f64; 8] {
    [
        measures.peak_to_trough_duration,
        measures.trough_half_width,
        measures.peak_half_width,
        measures.repolarization_slope,
        measures.recovery_slope,
        measures.spread,
        measures.velocity_above,
        measures.velocity_below,
    ]
}

fn matches_spikeinterface(_: &Device) -> Outcome {
    let fixture: Value = serde_json::from_str(include_str!("../../../fixtures/measures.json"))?;
    let positions = numbers(&fixture["positions"]);
    for case in fixture["cases"].as_array().ok_or("the cases are a list")? {
        let template = rounded::<f32>(&numbers(&case["template"]));
        let found = measure(&template, positions.as_chunks().0, 20_000.0, &Options::default())?;
        for (found, expected) in listed(&found).into_iter().zip(numbers(&case["measures"])) {
            assert_close(&[found], &[expected], 1e-5 * expected.abs());
        }
    }
    Ok(())
}

fn gives_nan_for_what_is_not_there(_: &Device) -> Outcome {
    let positions = [[0.0, 0.0], [0.0, 20.0], [0.0, 40.0]];
    for template in [&[0.0; 3][..], &[0.0; 90]] {
        assert_close(&listed(&measure(template, &positions, 30_000.0, &Options::default())?), &[f64::NAN; 8], 0.0);
    }
    let mut options = Options::default();
    options.upsampling = 1;
    let falling = measure(&[0.0, 0.0, -1.0, -2.0, -3.0, -4.0], &positions[..1], 30_000.0, &options)?;
    assert!(falling.peak_to_trough_duration.is_nan() && falling.velocity_above.is_nan() && falling.spread == 0.0);
    Ok(())
}

fn refuses_bad_input(_: &Device) -> Outcome {
    let options = Options::default();
    let mut none = Options::default();
    none.upsampling = 0;
    for (result, cause) in [
        (measure(&[1.0; 3], &[[0.0; 2]; 2], 1e4, &options), "3 values are not one waveform for each of 2"),
        (measure(&[1.0], &[], 1e4, &options), "each of 0 channels"),
        (measure(&[f32::NAN], &[[0.0; 2]], 1e4, &options), "holds NaN"),
        (measure(&[1.0], &[[f64::NAN; 2]], 1e4, &options), "a position is NaN"),
        (measure(&[1.0], &[[0.0; 2]], 0.0, &options), "rate is 0 Hz"),
        (measure(&[1.0], &[[0.0; 2]], 1e4, &none), "upsampling is 0"),
    ] {
        assert!(result.is_err_and(|error| error.to_string().contains(cause)), "{cause}");
    }
    Ok(())
}
