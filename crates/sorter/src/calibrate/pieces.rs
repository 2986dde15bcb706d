//! The short pieces that calibration reads.

use std::{collections::BTreeMap, ops::Range, sync::OnceLock};

use spikecube_base::median;
use spikecube_core::{Buffer, Device};
use spikecube_model::Preprocessing;
use spikecube_ops::{linalg::Covariance, stats::noise_level};

use crate::{
    Result,
    preprocess::{Cleaned, Cleaner},
    stream::{Chunk, Stream},
};

/// The length of each piece. They do not depend on the chunks of the sort, so neither does the calibration.
const PIECE_S: f64 = 0.25;
/// Few channels see few spikes, and cost little: so there are this many pieces over the channels, within these limits.
const CHANNEL_PIECES: u64 = 3_072;
const PIECES: [u64; 2] = [24, 120];
/// A worker has room for 8 buffers of a chunk. Pieces are shorter, and cleaned ones are kept in this many of them.
const SPARE_BUFFERS: usize = 4;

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
    /// How many of them there is room to keep once cleaned.
    room: usize,
}

impl<'a> Pieces<'a> {
    pub fn new(whole: &Stream<'a>) -> Self {
        let stream = whole.recut(PIECE_S);
        let count = (CHANNEL_PIECES / whole.info().channels.len() as u64).clamp(PIECES[0], PIECES[1]);
        let indices = stream.chunks().sample(count);
        stream.keep(&indices);
        let spare = whole.plan().workers * SPARE_BUFFERS;
        let room =
            spare * whole.chunks().samples().saturating_sub(stream.chunks().samples()) / stream.chunks().samples();
        let on_host = if stream.device().is_host() { CHANNEL_PIECES as usize / whole.info().channels.len() } else { 0 };
        Self { stream, indices, room: room.max(on_host) }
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

/// What makes other traces of a piece's cleaned ones.
pub(super) trait Traces: Fn(&Buffer<f32, 2>) -> Result<Buffer<f32, 2>> + Sync {}

impl<T: Fn(&Buffer<f32, 2>) -> Result<Buffer<f32, 2>> + Sync> Traces for T {}

/// The pieces with their cleaned traces, which are kept between passes where there is room.
pub(super) struct CleanedPieces<'a> {
    pieces: &'a Pieces<'a>,
    cleaner: Cleaner,
    /// By the piece's first frame.
    kept: BTreeMap<u64, OnceLock<Cleaned>>,
}

impl<'a> CleanedPieces<'a> {
    pub fn new(pieces: &'a Pieces<'a>, preprocessing: &Preprocessing) -> Result<Self> {
        let firsts = (0..pieces.indices.len().min(pieces.room)).map(|at| pieces.frames(at).start);
        Ok(Self {
            cleaner: Cleaner::new(pieces.stream.device(), preprocessing)?,
            kept: firsts.map(|first| (first, OnceLock::new())).collect(),
            pieces,
        })
    }

    pub fn device(&self) -> &Device {
        self.pieces.stream.device()
    }

    /// Those that the pieces are drawn from.
    pub fn frames(&self) -> Range<u64> {
        self.pieces.stream.range()
    }

    /// As [`Stream::run`].
    pub fn run<T: Send>(
        &self,
        work: impl Fn(&Chunk, &Cleaned) -> Result<T> + Sync,
        take: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let Self { pieces, cleaner, kept } = self;
        let work = |piece: &Chunk| {
            let place = kept.get(&piece.first_frame);
            if let Some(cleaned) = place.and_then(OnceLock::get) {
                return work(piece, cleaned);
            }
            let cleaned = cleaner.clean(piece)?;
            match place {
                Some(place) => work(piece, place.get_or_init(|| cleaned)),
                None => work(piece, &cleaned),
            }
        };
        pieces.stream.run(&pieces.indices, work, take)
    }

    pub fn map<T: Send>(&self, work: impl Fn(&Chunk, &Cleaned) -> Result<T> + Sync) -> Result<Vec<T>> {
        let mut results = Vec::new();
        self.run(work, |result| {
            results.push(result);
            Ok(())
        })?;
        Ok(results)
    }
}
