use spikecube_core::{
    Buffer, Device, Real, Result,
    interop::{Queue, cubecl, cubecl::prelude::*, floats, launch},
};
use spikecube_ops::spatial::Row;

/// The units that take neighbouring samples of one channel.
const LANES: usize = 32;

/// One unit sums one vector of one channel under each footprint, and keeps in each lane the sum furthest from 0.
///
/// Channel `c` has the entries `index[c]..index[c + 1]`, and entry `e` the source `index[channels + 1 + e]` and the weights
/// `weights[e]`, one for each of `sizes`. Runs of `LANES` units go down the channels first, and so share sources in cache.
#[cube(launch)]
fn strongest_responses<F: Float, S: Float, N: Size>(
    traces: &[Vector<F, N>],
    index: &[u32],
    weights: &[S],
    responses: &mut [Vector<F, N>],
    channels: usize,
    vectors: usize,
    #[comptime] sizes: usize,
    #[define(F, S)] _types: [ElemType; 2],
) {
    let channel = ABSOLUTE_POS / LANES % channels;
    let vector = ABSOLUTE_POS / LANES / channels * LANES + ABSOLUTE_POS % LANES;
    if vector < vectors {
        let mut sums = Array::<Vector<S, N>>::new(sizes);
        #[unroll]
        for size in 0..sizes {
            sums[size] = Vector::new(S::new(0.0f32));
        }
        for entry in index[channel] as usize..index[channel + 1] as usize {
            let values = Vector::<S, N>::cast_from(traces[index[channels + 1 + entry] as usize * vectors + vector]);
            #[unroll]
            for size in 0..sizes {
                sums[size] = fma(values, Vector::new(weights[entry * sizes + size]), sums[size]);
            }
        }
        let mut best = sums[0];
        #[unroll]
        for size in 1..sizes {
            let sum = sums[size];
            best = select_many(sum.abs().greater_than(&best.abs()), sum, best);
        }
        responses[channel * vectors + vector] = Vector::cast_from(best);
    }
}

/// The footprints of all sizes, as [`strongest_responses`] takes them.
pub(super) struct Footprints<F: Real> {
    queue: Queue,
    channels: usize,
    index: Buffer<u32, 1>,
    weights: Buffer<F::Sum, 2>,
}

impl<F: Real> Footprints<F> {
    /// From `[size][channel]`. A channel's row of one size starts its row of any wider size.
    pub fn new(device: &Device, queue: &Queue, rows: &[Vec<Row>]) -> Result<Self> {
        let channels = rows[0].len();
        let mut index = vec![0; channels + 1];
        let mut weights = Vec::new();
        for channel in 0..channels {
            let widest = rows.iter().map(|rows| &rows[channel]).max_by_key(|row| row.len());
            for (at, &(source, _)) in widest.into_iter().flatten().enumerate() {
                index.push(source as u32);
                weights.extend(rows.iter().map(|rows| F::Sum::of(rows[channel].get(at).map_or(0.0, |entry| entry.1))));
            }
            index[channel + 1] = (weights.len() / rows.len()) as u32;
        }
        Ok(Self {
            queue: queue.clone(),
            channels,
            index: Buffer::from_slice(device, [index.len()], &index)?,
            weights: Buffer::from_slice(device, [weights.len() / rows.len(), rows.len()], &weights)?,
        })
    }

    pub fn strongest(&self, traces: &Buffer<F, 2>) -> Result<Buffer<F, 2>> {
        let Self { ref queue, channels, ref index, ref weights } = *self;
        let samples = traces.shape()[1];
        traces.check("traces", index.device(), [channels, samples])?;
        let mut responses = Buffer::empty(traces.device(), [channels, samples])?;
        let size = queue.vector_size::<F>(samples);
        let vectors = samples / size;
        let grid = queue.elementwise(channels * vectors.next_multiple_of(LANES));
        let sizes = weights.shape()[1];
        launch!(
            queue,
            strongest_responses,
            grid,
            size,
            traces,
            index,
            weights,
            &mut responses,
            channels,
            vectors,
            sizes,
            floats::<F>()
        )?;
        Ok(responses)
    }
}
