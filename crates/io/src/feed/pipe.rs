//! Frames from a pipe, or from any other stream of bytes.

use std::io::{self, ErrorKind, Read};

use spikecube_model::{SortModel, SourceInfo};

use super::{Arrival, Feed, FeedOptions, layout, longest_block};
use crate::{Error, Result};

/// Interleaved frames with nothing between them, in pieces of any size. It cannot see a gap.
pub struct Pipe<R> {
    reader: R,
    info: SourceInfo,
    /// What is left to skip of the header.
    header: u64,
    /// Room for a block, which begins with the `held` bytes of a frame that is not yet whole.
    buffer: Vec<u8>,
    held: usize,
    next: u64,
}

impl<R: Read + Send> Pipe<R> {
    /// Fails on a model whose parts disagree.
    pub fn new(reader: R, model: &SortModel, options: &FeedOptions) -> Result<Self> {
        let info = layout::of_model(model, options.dtype)?;
        let buffer = vec![0; longest_block(&info) as usize * info.frame_bytes()];
        Ok(Self { reader, info, header: options.offset.unwrap_or(0), buffer, held: 0, next: options.first_sample })
    }
}

impl<R: Read + Send> Feed for Pipe<R> {
    fn info(&self) -> &SourceInfo {
        &self.info
    }

    fn next(&mut self) -> Result<Arrival> {
        let failed = |cause| Error::io("cannot read the frames", cause);
        io::copy(&mut self.reader.by_ref().take(std::mem::take(&mut self.header)), &mut io::sink()).map_err(failed)?;
        let frame = self.info.frame_bytes();
        match self.reader.read(&mut self.buffer[self.held..]) {
            Ok(0) if self.held == 0 => return Ok(Arrival::End(None)),
            Ok(0) => {
                let SourceInfo { stored_channels, sample_type, .. } = self.info;
                return Ok(Arrival::End(Some(format!(
                    "the input ended {} bytes into a frame: check that it has {stored_channels} columns of {sample_type}",
                    self.held
                ))));
            }
            Ok(count) => self.held += count,
            Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
            Err(cause) => return Err(failed(cause)),
        }
        let frames = self.held / frame;
        if frames == 0 {
            return Ok(Arrival::Nothing);
        }
        let bytes = self.buffer[..frames * frame].to_vec();
        self.buffer.copy_within(bytes.len()..self.held, 0);
        self.held -= bytes.len();
        let first = self.next;
        self.next = first.saturating_add(frames as u64);
        Ok(Arrival::Frames { first, bytes })
    }
}
