//! The noise of each channel as it goes, against the model's.

use rayon::ThreadPool;
use spikecube_base::{dot, median};
use spikecube_core::{Buffer, Device};
use spikecube_model::{Preprocessing, SortedChannel};

use crate::{
    Result,
    preprocess::{BLOCK_CELLS, LOUD_BLOCK, LOUD_CHUNK, Levels, Meter},
};

/// A channel's lasting level forgets in about this many blocks: a second, as a sort's chunk.
const REMEMBERED_BLOCKS: f32 = 30.0;

/// Gathers steps into the blocks that a sort measures its noise in.
pub(super) struct Blocks {
    meter: Meter,
    floors: Vec<f32>,
    /// `[channel, cell]`: the mean squares, of which `filled` samples are in.
    powers: Buffer<f32, 2>,
    filled: usize,
}

impl Blocks {
    pub fn new(preprocessing: &Preprocessing, floor: fn(&SortedChannel) -> f64) -> Result<Self> {
        let floors: Vec<f32> = preprocessing.channels.iter().map(|channel| floor(channel) as f32).collect();
        let powers = Buffer::zeros(&Device::host(), [floors.len(), BLOCK_CELLS])?;
        Ok(Self { meter: Meter::new(preprocessing.sample_rate), filled: 0, powers, floors })
    }

    /// Adds the first `samples` of each channel's row, and gives the levels of the block that they fill. Those left over
    /// are dropped.
    pub fn add(&mut self, traces: &[f32], samples: usize, pool: &ThreadPool) -> Result<Option<Levels>> {
        let cell = self.meter.cell;
        let pitch = traces.len() / self.floors.len();
        let mut first = 0;
        while first < samples && self.filled < cell * BLOCK_CELLS {
            let len = (cell - self.filled % cell).min(samples - first);
            let at = self.filled / cell;
            for (powers, row) in self.powers.as_host_mut()?.chunks_mut(BLOCK_CELLS).zip(traces.chunks(pitch)) {
                let piece = &row[first..][..len];
                powers[at] += dot(piece, piece) / cell as f32;
            }
            first += len;
            self.filled += len;
        }
        if self.filled < cell * BLOCK_CELLS {
            return Ok(None);
        }
        let levels = pool.install(|| self.meter.floors_of(&self.powers))?;
        self.powers.as_host_mut()?.fill(0.0);
        self.filled = 0;
        Ok(Some(levels.relative(&self.floors, &[])))
    }
}

/// The noise of the whitened traces, in what the spikes leave.
pub(super) struct Noise {
    blocks: Blocks,
    /// Each channel's power over the last second, as a multiple of the model's.
    lasting: Vec<f32>,
    variances: Vec<f32>,
}

impl Noise {
    pub fn new(preprocessing: &Preprocessing) -> Result<Self> {
        let usual = vec![1.0; preprocessing.channels.len()];
        let blocks = Blocks::new(preprocessing, |channel| channel.whitened_floor)?;
        Ok(Self { blocks, lasting: usual.clone(), variances: usual })
    }

    /// Takes the first `samples` of each channel's row.
    pub fn add(&mut self, traces: &[f32], samples: usize, pool: &ThreadPool) -> Result<()> {
        let Some(levels) = self.blocks.add(traces, samples, pool)? else { return Ok(()) };
        for (channel, (lasting, variance)) in self.lasting.iter_mut().zip(&mut self.variances).enumerate() {
            let now = levels.mean(channel);
            // A loud bout must not be remembered for long after it is over.
            let remembered = lasting.min(LOUD_BLOCK * now.max(1.0));
            *lasting = remembered + (now - remembered) / REMEMBERED_BLOCKS;
            *variance = if now > LOUD_BLOCK || *lasting > LOUD_CHUNK { now.max(*lasting) } else { 1.0 };
        }
        Ok(())
    }

    /// What each channel's thresholds are multiples of: 1 unless its noise is clearly more.
    pub fn variances(&self) -> &[f32] {
        &self.variances
    }

    /// The median channel's noise, as a multiple of the model's.
    pub fn typical(&self) -> f32 {
        median(self.lasting.iter().copied()).unwrap_or(1.0).sqrt() as f32
    }
}
