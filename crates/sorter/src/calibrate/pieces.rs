//! The short pieces that calibration reads.

use std::ops::Range;

use spikecube_base::median;
use spikecube_core::Buffer;
use spikecube_ops::{linalg::Covariance, stats::noise_level};

use crate::{
    Result,
    stream::{Chunk, Stream},
};

/// The length of each piece. They do not depend on the chunks of the sort, so neither does the calibration.
const PIECE_S: f64 = 0.25;
/// Few channels see few spikes, and cost little: so there are this many pieces over the channels, within these limits.
const CHANNEL_PIECES: u64 = 3_072;
const PIECES: [u64; 2] = [24, 120];

/// Each channel's median over the pieces. `pieces` is `[piece, channel]`.
pub(super) fn typical(pieces: &[Vec<f32>]) -> Vec<f64> {
    let channels = pieces.first().map_or(0, Vec::len);
    (0..channels).map(|channel| median(pieces.iter().map(|piece| piece[channel])).unwrap_or(0.0)).collect()
}

/// The typical noise level of each channel, and the channels' covariance.
pub(super) struct Spread {
    pub noise: Vec<f64>,
    pub covariance: Vec<f64>,
}

pub(super) struct Pieces<'a> {
    pub stream: Stream<'a>,
    /// Those in use; never none.
    pub indices: Vec<u64>,
}

impl<'a> Pieces<'a> {
    pub fn new(whole: &Stream<'a>) -> Self {
        let stream = whole.recut(PIECE_S);
        let count = (CHANNEL_PIECES / whole.info().channels.len() as u64).clamp(PIECES[0], PIECES[1]);
        let indices = stream.chunks().sample(count);
        stream.keep(&indices);
        Self { stream, indices }
    }

    /// The frames of the piece at a place in the list.
    pub fn frames(&self, at: usize) -> Range<u64> {
        self.stream.chunks().frames(self.indices[at])
    }

    /// Drops the pieces that are not `kept`, which has a flag for each.
    pub fn retain(&mut self, kept: &[bool]) {
        let mut kept = kept.iter();
        self.indices.retain(|_| kept.next() == Some(&true));
    }

    pub fn map<T: Send>(&self, work: impl Fn(&Chunk) -> Result<T> + Sync) -> Result<Vec<T>> {
        self.stream.map(&self.indices, work)
    }

    /// The noise of what `traces` gives for a piece.
    pub fn spread(&self, channels: usize, traces: impl Fn(&Chunk) -> Result<Buffer<f32, 2>> + Sync) -> Result<Spread> {
        let mut covariance = Covariance::new(self.stream.device(), channels)?;
        let mut levels = Vec::new();
        let work = |piece: &Chunk| {
            let traces = traces(piece)?;
            Ok((noise_level(&traces)?.to_vec()?, traces, piece.own.clone()))
        };
        self.stream.run(&self.indices, work, |(noise, traces, own)| {
            levels.push(noise);
            Ok(covariance.add(&traces, own)?)
        })?;
        let covariance = if covariance.samples() > 1 { covariance.matrix()? } else { vec![0.0; channels * channels] };
        Ok(Spread { noise: typical(&levels), covariance })
    }
}
