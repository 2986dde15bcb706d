//! The heat map of noise by channel and time.

use serde::Serialize;
use spikecube_model::record::Noise;

use crate::thin::short;

/// The most cells along time, and across channels.
const TIMES: usize = 400;
const CHANNELS: usize = 384;

/// A cell that covers several measurements has the one furthest from the usual, so that no fault is averaged away.
#[derive(Serialize)]
pub(crate) struct NoiseMap {
    /// Where one cell ends and the next starts: one fewer than the rows of `levels`.
    edges_s: Vec<f64>,
    /// The column in the recording at which the first cell starts.
    first_channel: usize,
    channels_per_cell: usize,
    /// `[time][channel]`; `None` where no channel was measured.
    levels: Vec<Vec<Option<f32>>>,
}

impl NoiseMap {
    /// `stored` gives a neural channel's column in the recording. `None` if nothing was measured.
    pub fn new(noise: &Noise, stored: impl Fn(usize) -> usize) -> Option<Self> {
        let channels: Vec<_> = noise.channels.iter().copied().map(stored).collect();
        let first_channel = *channels.iter().min()?;
        let reach = channels.iter().max()? - first_channel;
        let channels_per_cell = reach / CHANNELS + 1;
        let times_per_cell = noise.times_s.len().checked_sub(1)? / TIMES + 1;

        let pooled = |rows: &[Vec<f32>]| {
            let mut cells = vec![None; reach / channels_per_cell + 1];
            for (&level, channel) in rows.iter().flat_map(|row| row.iter().zip(&channels)) {
                let cell = &mut cells[(channel - first_channel) / channels_per_cell];
                if cell.is_none_or(|held| departure(level) > departure(held)) {
                    *cell = Some(level);
                }
            }
            cells.into_iter().map(|cell| cell.map(short)).collect()
        };
        let between = noise.times_s.windows(2).map(|pair| pair[0].midpoint(pair[1]));
        Some(Self {
            edges_s: between.skip(times_per_cell - 1).step_by(times_per_cell).collect(),
            first_channel,
            channels_per_cell,
            levels: noise.level.chunks(times_per_cell).map(pooled).collect(),
        })
    }
}

/// The factor by which a level is above or below the usual one; infinite for a flat channel.
fn departure(level: f32) -> f32 {
    level.max(level.recip())
}
