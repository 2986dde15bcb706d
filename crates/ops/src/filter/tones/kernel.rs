use spikecube_core::{
    Buffer, Real, Result,
    interop::{Queue, cubecl, cubecl::prelude::*, elem, floats, launch},
};

/// One unit measures the tone around one point of one channel. `measured` is `[channel, point, 2]`, real and imaginary.
#[cube(launch)]
fn measure_tone<F: Float, S: Float>(
    traces: &[F],
    phasor: &[S],
    measured: &mut [S],
    len: usize,
    samples: usize,
    step: usize,
    #[define(F, S)] _types: [ElemType; 2],
) {
    if ABSOLUTE_POS < len {
        let points = samples.div_ceil(step);
        let row = ABSOLUTE_POS / points * samples;
        let centre = ABSOLUTE_POS % points * step;
        let mut real = S::new(0.0f32);
        let mut imaginary = S::new(0.0f32);
        let mut total = S::new(0.0f32);
        for sample in max(centre, step) - step..min(centre + step, samples) {
            let lag = max(sample, centre) - min(sample, centre);
            let weight = S::cast_from(step - lag) / S::cast_from(step);
            let value = weight * S::cast_from(traces[row + sample]);
            real += value * phasor[2 * lag];
            imaginary += select(sample < centre, value, -value) * phasor[2 * lag + 1];
            total += weight;
        }
        measured[2 * ABSOLUTE_POS] = (real + real) / total;
        measured[2 * ABSOLUTE_POS + 1] = (imaginary + imaginary) / total;
    }
}

/// One unit takes the median of the three amplitudes nearest one point, each turned to that point's phase.
#[cube(launch)]
fn steady_tone<S: Float>(
    measured: &[S],
    phasor: &[S],
    steady: &mut [S],
    len: usize,
    points: usize,
    step: usize,
    #[define(S)] _type: ElemType,
) {
    if ABSOLUTE_POS < len {
        let point = ABSOLUTE_POS % points;
        let first = min(max(point, 1usize) - 1, points - 3);
        let mut near = Array::<S>::new(6usize);
        #[unroll]
        for at in 0..3usize {
            let other = first + at;
            let lag = (max(other, point) - min(other, point)) * step;
            let cosine = phasor[2 * lag];
            let sine = select(other > point, -phasor[2 * lag + 1], phasor[2 * lag + 1]);
            let from = 2 * (ABSOLUTE_POS - point + other);
            near[at] = measured[from] * cosine - measured[from + 1] * sine;
            near[3 + at] = measured[from] * sine + measured[from + 1] * cosine;
        }
        #[unroll]
        for part in 0..2usize {
            let low = min(near[3 * part], near[3 * part + 1]);
            let high = max(near[3 * part], near[3 * part + 1]);
            steady[2 * ABSOLUTE_POS + part] = max(low, min(high, near[3 * part + 2]));
        }
    }
}

/// One unit subtracts the tone from one sample: that of the point before it and that of the next, each by its nearness.
#[cube(launch)]
fn subtract_tone<F: Float, S: Float>(
    traces: &mut [F],
    phasor: &[S],
    steady: &[S],
    len: usize,
    samples: usize,
    step: usize,
    #[define(F, S)] _types: [ElemType; 2],
) {
    if ABSOLUTE_POS < len {
        let points = samples.div_ceil(step);
        let point = ABSOLUTE_POS % samples / step;
        let lag = ABSOLUTE_POS % samples % step;
        let own = 2 * (ABSOLUTE_POS / samples * points + point);
        let mut tone = steady[own] * phasor[2 * lag] - steady[own + 1] * phasor[2 * lag + 1];
        if point + 1 < points {
            let lead = step - lag;
            let next = steady[own + 2] * phasor[2 * lead] + steady[own + 3] * phasor[2 * lead + 1];
            tone += (next - tone) * S::cast_from(lag) / S::cast_from(step);
        }
        traces[ABSOLUTE_POS] = F::cast_from(S::cast_from(traces[ABSOLUTE_POS]) - tone);
    }
}

pub(super) fn subtract<F: Real>(
    queue: &Queue,
    traces: &mut Buffer<F, 2>,
    phasor: &Buffer<F::Sum, 2>,
    step: usize,
) -> Result<()> {
    let [channels, samples] = traces.shape();
    let points = samples.div_ceil(step);
    let len = channels * points;
    let each_point = queue.elementwise(len);
    let mut measured = Buffer::<F::Sum, 2>::empty(traces.device(), [len, 2])?;
    let mut steady = Buffer::<F::Sum, 2>::empty(traces.device(), [len, 2])?;
    launch!(queue, measure_tone, each_point, &*traces, phasor, &mut measured, len, samples, step, floats::<F>())?;
    launch!(queue, steady_tone, each_point, &measured, phasor, &mut steady, len, points, step, elem::<F::Sum>())?;
    let values = traces.len();
    launch!(
        queue,
        subtract_tone,
        queue.elementwise(values),
        traces,
        phasor,
        &steady,
        values,
        samples,
        step,
        floats::<F>()
    )
}
