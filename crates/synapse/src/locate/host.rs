use rayon::prelude::*;
use spikecube_core::{Buffer, Real, Result};

use super::{DAMPING, FARTHEST_UM, LOWEST_UM, START_UM, STEP_UM};
use crate::{Neighbourhoods, Spikes};

type Triple = [f64; 3];

fn determinant([a, b, c]: [Triple; 3]) -> f64 {
    a[0] * (b[1] * c[2] - b[2] * c[1]) - a[1] * (b[0] * c[2] - b[2] * c[0]) + a[2] * (b[0] * c[1] - b[1] * c[0])
}

/// One damped Gauss-Newton step, with the source's strength at its best for each position.
fn step(source: Triple, sites: &[[f32; 2]], amplitudes: &[f64]) -> Triple {
    let fields: Vec<(f64, Triple)> = (sites.iter().take(amplitudes.len()))
        .map(|site| {
            let towards = [f64::from(site[0]) - source[0], f64::from(site[1]) - source[1], -source[2]];
            let field = 1.0 / towards.iter().map(|d| d * d).sum::<f64>().sqrt();
            (field, towards.map(|d| d * field.powi(3)))
        })
        .collect();
    let energy: f64 = fields.iter().map(|(field, _)| field * field).sum();
    let strength = fields.iter().zip(amplitudes).map(|((field, _), amplitude)| field * amplitude).sum::<f64>() / energy;
    let along = [0, 1, 2].map(|axis| fields.iter().map(|(field, slope)| field * slope[axis]).sum::<f64>() / energy);
    let (mut hessian, mut gradient) = ([[0.0; 3]; 3], [0.0; 3]);
    for ((field, slope), amplitude) in fields.iter().zip(amplitudes) {
        let jacobian = [0, 1, 2].map(|axis| slope[axis] - field * along[axis]);
        for row in 0..3 {
            gradient[row] += jacobian[row] * (amplitude / strength - field);
            (0..3).for_each(|column| hessian[row][column] += jacobian[row] * jacobian[column]);
        }
    }
    let trace: f64 = (0..3).map(|axis| hessian[axis][axis]).sum();
    (0..3).for_each(|axis| hessian[axis][axis] += f64::from(DAMPING) * trace + 1e-9 * energy);
    [0, 1, 2].map(|axis| {
        let mut replaced = hessian;
        replaced[axis] = gradient;
        let moved =
            source[axis] + (determinant(replaced) / determinant(hessian)).clamp(-f64::from(STEP_UM), STEP_UM.into());
        moved.clamp(if axis == 2 { LOWEST_UM } else { -FARTHEST_UM }.into(), FARTHEST_UM.into())
    })
}

pub(super) fn locate<F: Real>(
    features: &Buffer<F, 3>,
    spikes: &Spikes,
    near: &Neighbourhoods,
    steps: usize,
    places: &mut [f32],
) -> Result<()> {
    let ([_, components, width], (centres, offsets)) = (features.shape(), near.geometry());
    let (centres, offsets) = (centres.as_host()?.as_chunks::<2>().0, offsets.as_host()?.as_chunks::<2>().0);
    let spikes = features.as_host()?.par_chunks(components * width).zip(spikes.on_host()?.1);
    places.par_chunks_mut(4).zip(spikes).for_each(|(place, (features, &main))| {
        let main = (main as usize).min(near.channels() - 1);
        let on_main =
            |neighbour: usize| features.chunks(width).map(|row| row[neighbour].as_f64() * row[0].as_f64()).sum::<f64>();
        let (energy, sites, mut source) = (on_main(0), &offsets[main * width..], [0.0; 3]);
        if energy > 0.0 {
            let amplitudes: Vec<f64> = (0..near.of(main).len()).map(|at| (on_main(at) / energy).max(0.0)).collect();
            for axis in 0..2 {
                let moment: f64 =
                    amplitudes.iter().zip(sites).map(|(amplitude, site)| amplitude * f64::from(site[axis])).sum();
                source[axis] = moment / amplitudes.iter().sum::<f64>();
            }
            source[2] = if steps > 0 { START_UM.into() } else { 0.0 };
            source = (0..steps).fold(source, |source, _| step(source, sites, &amplitudes));
        }
        let [x, y, z] = source.map(|value| value as f32);
        place.copy_from_slice(&[centres[main][0] + x, centres[main][1] + y, z, energy.sqrt() as f32]);
    });
    Ok(())
}
