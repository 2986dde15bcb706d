//! Power by channel and by time.

use spikecube_core::{Device, Real};
use spikecube_ops::stats::{lower_quartiles, mean_squares};
use spikecube_runtime_tests::{
    Outcome, Suite, assert_close, download, for_devices, for_floats, integers, noise, rounding, upload,
};

pub fn register(suite: &mut Suite) {
    for_floats!(suite, mean_squares_match_plain_sums, squares_do_not_overflow, lower_quartiles_match_a_sort);
    for_devices!(suite, a_nan_stays_in_its_cell, refuses_bad_cells_and_blocks);
}

fn plain_mean_squares(values: &[f64], [channels, samples]: [usize; 2], cell: usize) -> Vec<f64> {
    let mut powers = Vec::new();
    for channel in 0..channels {
        for at in 0..samples / cell {
            let mut sum = 0.0;
            for sample in at * cell..(at + 1) * cell {
                sum += values[channel * samples + sample].powi(2);
            }
            powers.push(sum / cell as f64);
        }
    }
    powers
}

fn plain_lower_quartiles(values: &[f64], [channels, len]: [usize; 2], block: usize) -> Vec<f64> {
    let mut quartiles = Vec::new();
    for channel in 0..channels {
        for start in (0..len).step_by(block) {
            let end = (start + block).min(len);
            let mut own = values[channel * len..][end.saturating_sub(block)..end].to_vec();
            own.sort_by(f64::total_cmp);
            quartiles.push(own[own.len() / 4]);
        }
    }
    quartiles
}

/// Rows and cells that are both, either and neither a multiple of a vector; and no rows, no samples and no whole cell.
fn mean_squares_match_plain_sums<F: Real>(device: &Device) -> Outcome {
    let cases = [
        ([3, 4_096], 32),
        ([3, 4_096], 31),
        ([3, 1_001], 16),
        ([5, 1_001], 7),
        ([2, 90], 30),
        ([2, 9], 1),
        ([1, 33_000], 16_384),
        ([0, 64], 8),
        ([2, 0], 8),
        ([2, 7], 8),
    ];
    for (shape, cell) in cases {
        let [channels, samples] = shape;
        let traces = upload::<F, 2>(device, shape, &noise(1, channels * samples))?;
        let expected = plain_mean_squares(&download(&traces)?, shape, cell);
        let largest = expected.iter().copied().fold(0.0, f64::max);
        let powers = mean_squares(&traces, cell)?;
        assert_eq!(powers.shape(), [channels, samples / cell]);
        assert_close(&download(&powers)?, &expected, rounding::<F::Sum>(cell + 4, largest));
    }
    Ok(())
}

/// The square of 1,024 is past the largest `f16`.
fn squares_do_not_overflow<F: Real>(device: &Device) -> Outcome {
    let traces = upload::<F, 2>(device, [1, 32], &[-1_024.0; 32])?;
    assert_close(&download(&mean_squares(&traces, 16)?)?, &[1_048_576.0; 2], 0.5);
    Ok(())
}

/// Whole blocks, a last one that overlaps, a row shorter than a block, and nothing; each with and without ties.
fn lower_quartiles_match_a_sort<F: Real>(device: &Device) -> Outcome {
    let cases = [
        ([3, 96], 32),
        ([3, 101], 32),
        ([5, 50], 7),
        ([2, 10], 3),
        ([2, 9], 1),
        ([1, 300], 128),
        ([2, 11], 32),
        ([2, 1], 4),
        ([0, 64], 8),
        ([2, 0], 8),
    ];
    for (shape, block) in cases {
        let [channels, len] = shape;
        let count = channels * len;
        for given in [noise(2, count), integers(3, count, -2..=2), vec![3.0; count]] {
            let values = upload::<F, 2>(device, shape, &given)?;
            let quartiles = lower_quartiles(&values, block)?;
            assert_eq!(quartiles.shape(), [channels, len.div_ceil(block)]);
            assert_close(&download(&quartiles)?, &plain_lower_quartiles(&download(&values)?, shape, block), 0.0);
        }
    }
    Ok(())
}

fn a_nan_stays_in_its_cell(device: &Device) -> Outcome {
    let mut values = integers(4, 48, -9..=9);
    values[10] = f64::NAN;
    let traces = upload::<f32, 2>(device, [2, 24], &values)?;
    assert_close(&download(&mean_squares(&traces, 8)?)?, &plain_mean_squares(&values, [2, 24], 8), 1e-4);
    let mut quartiles = download(&lower_quartiles(&traces, 8)?)?;
    let mut expected = plain_lower_quartiles(&values, [2, 24], 8);
    // The value of the NaN's own block is unspecified.
    quartiles.remove(1);
    expected.remove(1);
    assert_close(&quartiles, &expected, 0.0);
    Ok(())
}

fn refuses_bad_cells_and_blocks(device: &Device) -> Outcome {
    let traces = upload::<f32, 2>(device, [1, 8], &[0.0; 8])?;
    for cell in [0, 16_385] {
        let error = mean_squares(&traces, cell).unwrap_err();
        assert!(error.is_bad_input() && error.to_string().contains("use 1 to 16384"), "{error}");
    }
    for block in [0, 129] {
        let error = lower_quartiles(&traces, block).unwrap_err();
        assert!(error.is_bad_input() && error.to_string().contains("use 1 to 128"), "{error}");
    }
    Ok(())
}
