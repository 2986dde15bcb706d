use num_complex::Complex;
use num_traits::Float;
use rayon::prelude::*;
use spikecube_base::dot;
use spikecube_core::{Real, Wide};

fn middle<S: Wide>([a, b, c]: [S; 3]) -> S {
    Float::max(Float::min(a, b), Float::min(Float::max(a, b), c))
}

/// `phasor` has the cosine and sine at each lag from 0 to two steps.
pub(super) fn subtract<F: Real>(traces: &mut [F], samples: usize, phasor: &[[F::Sum; 2]]) {
    let step = phasor.len() / 2;
    let turn = |lag: isize| {
        let [cosine, sine] = phasor[lag.unsigned_abs()];
        Complex::new(cosine, if lag < 0 { -sine } else { sine })
    };
    // The triangle, and the tone under it, from a step before a point to a step after.
    let lags = || -(step as isize)..step as isize;
    let weights: Vec<F::Sum> = lags().map(|lag| F::Sum::of(1.0 - lag.unsigned_abs() as f64 / step as f64)).collect();
    let cosines: Vec<F::Sum> = lags().zip(&weights).map(|(lag, &weight)| weight * turn(lag).re).collect();
    let sines: Vec<F::Sum> = lags().zip(&weights).map(|(lag, &weight)| weight * turn(lag).im).collect();
    let points = samples.div_ceil(step);
    // The part of the window around a point that lies in the traces.
    let window = |point: usize| if point == 0 { step } else { 0 }..(samples + step - point * step).min(2 * step);
    let halves: Vec<F::Sum> =
        (0..points).map(|point| weights[window(point)].iter().copied().sum::<F::Sum>() / F::Sum::of(2.0)).collect();

    traces.par_chunks_mut(samples).for_each(|trace| {
        let mut values: Vec<F::Sum> = trace.iter().map(|value| value.widen()).collect();
        let measure = |point: usize| {
            let window = window(point);
            let own = &values[point * step + window.start - step..][..window.len()];
            Complex::new(dot(own, &cosines[window.clone()]), -dot(own, &sines[window])) / halves[point]
        };
        let measured: Vec<Complex<F::Sum>> = (0..points).map(measure).collect();
        for point in 0..points {
            let first = point.saturating_sub(1).min(points - 3);
            let near = [0, 1, 2]
                .map(|at| measured[first + at] * turn((point as isize - (first + at) as isize) * step as isize));
            let real = middle(near.map(|amplitude| amplitude.re));
            let imaginary = middle(near.map(|amplitude| amplitude.im));
            let mut window = window(point);
            // Past the last point the amplitude stays as it is.
            if point + 1 == points {
                for (value, &[cosine, sine]) in values[point * step..].iter_mut().zip(phasor) {
                    *value -= real * cosine - imaginary * sine;
                }
                window.end = step;
            }
            let own = &mut values[point * step + window.start - step..];
            for ((value, &cosine), &sine) in own.iter_mut().zip(&cosines[window.clone()]).zip(&sines[window]) {
                *value -= real * cosine - imaginary * sine;
            }
        }
        trace.iter_mut().zip(values).for_each(|(stored, value)| *stored = F::of(value.as_f64()));
    });
}
