//! Finding the edges of the sync wave and of the digital inputs in a file.

use std::collections::BTreeMap;

use super::Track;
use crate::{
    Result, mtscomp,
    openephys::timing::ttl_events,
    stream::Stream,
    timeline::{DigitalLine, Edge, map::ClockMap},
    timing::Level,
};

/// The sync wave is looked at this often until it changes. SpikeGLX's stays at each level for half a second.
const STRIDE_S: f64 = 0.1;
/// An edge is first sought within this many frames of where the last period puts it.
const REACH: u64 = 4;
/// A whole file is read in blocks of about this size.
const BLOCK_BYTES: usize = 1 << 22;
/// A line with more edges than this is noise on an open input: a camera at 500 Hz gives as many in over an hour.
const MOST_EDGES: usize = 4_000_000;

/// The first frame at a new level.
#[derive(Debug, Clone, Copy)]
pub(super) struct Change {
    pub frame: u64,
    pub is_rising: bool,
}

/// The edges of a file's sync wave, from one small read for each once the period is known: a probe's file is too large to
/// read for one bit.
pub(super) fn sync_changes(stream: &Stream, level: Level) -> Result<Vec<Change>> {
    let cache = mtscomp::Cache::default();
    let frame_bytes = stream.info.frame_bytes();
    let levels = |first: u64, frames: u64| -> Result<Vec<bool>> {
        let mut bytes = vec![0; frames as usize * frame_bytes];
        stream.read(&cache, 0, first, &mut bytes)?;
        Ok(bytes.chunks(frame_bytes).map(|frame| level.is_high(frame)).collect())
    };
    let Some(last) = stream.info.samples.checked_sub(1) else { return Ok(Vec::new()) };
    let stride = ((STRIDE_S * stream.info.sample_rate) as u64).max(2 * REACH);
    let mut changes: Vec<Change> = Vec::new();
    let mut at = 0;
    let mut is_high = levels(0, 1)?[0];
    while at < last {
        let expected = changes.last_chunk().map(|[a, b, c]| b.frame + c.frame - a.frame);
        let mut bracket = None;
        // Noise would be followed edge by edge, so only a level that lasts is foreseen.
        if let Some(expected) = expected.filter(|&expected| expected > at + stride && expected + REACH <= last) {
            let first = expected - REACH;
            let change = levels(first, 2 * REACH + 1)?.iter().position(|&level| level != is_high);
            bracket = change.filter(|&change| change > 0).map(|change| first + change as u64).map(|new| [new - 1, new]);
        }
        while bracket.is_none() && at < last {
            let next = last.min(at + stride);
            bracket = (levels(next, 1)?[0] != is_high).then_some([at, next]);
            at = next;
        }
        let Some([mut old, mut new]) = bracket else { break };
        at = new;
        while new - old > 1 {
            let middle = old.midpoint(new);
            if levels(middle, 1)?[0] == is_high { old = middle } else { new = middle }
        }
        is_high = !is_high;
        changes.push(Change { frame: new, is_rising: is_high });
    }
    Ok(changes)
}

/// Calls `note(line, change)` for each edge in a file's digital words, which held `words` just before it, if that is known.
fn scan(stream: &Stream, words: &mut Option<Vec<u16>>, mut note: impl FnMut(u32, Change)) -> Result<()> {
    let layout = &stream.timing.digital_words;
    let cache = mtscomp::Cache::default();
    let frame_bytes = stream.info.frame_bytes();
    let block = BLOCK_BYTES.div_ceil(frame_bytes);
    let mut bytes = Vec::new();
    for first in (0..stream.info.samples).step_by(block) {
        bytes.resize((stream.info.samples - first).min(block as u64) as usize * frame_bytes, 0);
        stream.read(&cache, 0, first, &mut bytes)?;
        for (values, frame) in bytes.chunks(frame_bytes).zip(first..) {
            let value = |column: usize| u16::from_le_bytes([values[2 * column], values[2 * column + 1]]);
            let held = words.get_or_insert_with(|| layout.iter().map(|word| value(word.column)).collect());
            for (word, held) in layout.iter().zip(held) {
                let now = value(word.column);
                let mut changed = now ^ std::mem::replace(held, now);
                while changed != 0 {
                    let bit = changed.trailing_zeros();
                    note(word.first_line + bit, Change { frame, is_rising: now >> bit & 1 == 1 });
                    changed &= changed - 1;
                }
            }
        }
    }
    Ok(())
}

/// The digital inputs of a stream that have edges, through the map of each of its files.
pub(super) fn digital_lines(track: &Track, maps: &[&ClockMap], warnings: &mut Vec<String>) -> Result<Vec<DigitalLine>> {
    let mut lines = BTreeMap::<u32, Vec<Edge>>::new();
    let mut words = None;
    let mut end_s = f64::NAN;
    for (file, map) in track.files.iter().zip(maps) {
        let stream = &file.stream;
        let rate = stream.info.sample_rate;
        let mut note = |line: u32, own_s: f64, is_rising: bool| {
            let edges = lines.entry(line).or_default();
            if edges.len() <= MOST_EDGES {
                edges.push(Edge { seconds: map.common_s(own_s), is_rising });
            }
        };
        // An edge between two files is seen only if no sample lies between them.
        words = words.filter(|_| (file.own_s - end_s).abs() * rate < 0.5);
        end_s = file.own_s + stream.span_s();
        if !stream.timing.digital_words.is_empty() {
            scan(stream, &mut words, |line, edge| note(line, file.own_s + edge.frame as f64 / rate, edge.is_rising))?;
        }
        // Events count samples from the start of acquisition, so they need the file's own start in that count.
        for folder in stream.timing.ttl_folders.iter().filter(|_| stream.start_s().is_some()) {
            for event in ttl_events(folder)? {
                note(event.line, event.sample as f64 / rate, event.is_rising);
            }
        }
    }
    let mut kept = Vec::new();
    for (line, mut edges) in lines {
        let name = format!("{}:{line}", track.name);
        if edges.len() > MOST_EDGES {
            warnings.push(format!("{name} has over {MOST_EDGES} edges, as an open input has: they are not written"));
            continue;
        }
        edges.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
        // Triggers that overlap hold the same edges.
        let sample_s = 1.0 / track.files[0].stream.info.sample_rate;
        edges.dedup_by(|next, last| next.is_rising == last.is_rising && next.seconds - last.seconds < sample_s);
        kept.push(DigitalLine { name, edges });
    }
    Ok(kept)
}
