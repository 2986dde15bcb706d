//! Putting one stream of a run on the clock of another.

use std::{cell::OnceCell, collections::BTreeMap};

use rayon::prelude::*;

use super::{File, Track, edges::sync_changes, group::Trigger};
use crate::{
    Result,
    npy::Lookup,
    timeline::{
        Edge,
        acquisitions::Placement,
        map::{Basis, ClockMap, Pair},
    },
};

/// An edge is paired with the nearest of its direction within this time. The wave's period is 1 s.
const PAIRING_S: f64 = 0.4;
/// Two clocks differ in rate by less than this: SpikeGLX's makers have seen 33 ppm among probes, and NI cards differ more.
const MOST_DRIFT: f64 = 500e-6;
/// Timestamps are read this far apart.
const TIMESTAMP_STEP_S: f64 = 1.0;
/// A sample that lies farther than this from any pair of edges is in a stretch without sync.
const FARTHEST_S: f64 = 5.0;
/// A timestamp this near to its sample number over the nominal rate is just that.
const NOMINAL_S: f64 = 1e-8;

/// The stream whose clock the others are put on.
pub(super) struct Reference<'a> {
    track: &'a Track,
    placements: &'a BTreeMap<Trigger, Placement>,
    /// Those of each of its files, read when the first other stream needs them.
    edges: OnceCell<Result<Vec<Vec<Edge>>>>,
}

/// A stream's maps to the run's clock.
pub(super) struct Synchronised {
    pub maps: Vec<ClockMap>,
    /// The index of each file's map.
    pub of_file: Vec<usize>,
    pub warnings: Vec<String>,
}

/// Why there are no pairs.
type Cause = String;

/// The sync edges of each file, on the stream's own clock.
fn sync_edges(track: &Track) -> Result<Vec<Vec<Edge>>> {
    let of_file = |file: &File| {
        let Some(level) = file.stream.timing.sync else { return Ok(Vec::new()) };
        // The wave changed at some time in the sample before, and the streams' samples differ in length.
        let seconds = |frame: u64| file.own_s + (frame as f64 - 0.5) / file.stream.info.sample_rate;
        let changes = sync_changes(&file.stream, level)?;
        Ok(changes.iter().map(|change| Edge { seconds: seconds(change.frame), is_rising: change.is_rising }).collect())
    };
    track.files.par_iter().map(of_file).collect()
}

/// Whether two clocks can have run so from one pair to the other, where each time is known to `jitter_s`.
fn agree(a: Pair, b: Pair, jitter_s: f64) -> bool {
    (b.offset_s() - a.offset_s()).abs() <= jitter_s + MOST_DRIFT * (b.own_s - a.own_s).abs()
}

/// The pairs that agree with a neighbour, rising on both clocks. A glitch agrees with none.
fn confirmed(pairs: &[Pair], jitter_s: f64) -> Vec<Pair> {
    let agrees = |a: usize, b: usize| pairs.get(b).is_some_and(|&other| agree(pairs[a], other, jitter_s));
    let kept = (0..pairs.len()).filter(|&at| agrees(at, at + 1) || agrees(at, at.wrapping_sub(1)));
    let mut kept: Vec<Pair> = kept.map(|at| pairs[at]).collect();
    kept.sort_by(|a, b| a.own_s.total_cmp(&b.own_s));
    kept.dedup_by(|next, last| next.own_s <= last.own_s || next.common_s <= last.common_s);
    kept
}

/// Pairs the edges of two files that began at `start`, following the offset as it drifts.
fn pair_edges(own: &[Edge], common: &[Edge], start: Pair, jitter_s: f64, pairs: &mut Vec<Pair>) {
    let mut offset_s = start.offset_s();
    for edge in own {
        let expected_s = edge.seconds + offset_s;
        let first = common.partition_point(|other| other.seconds < expected_s - PAIRING_S);
        let near = common[first..].iter().take_while(|other| other.seconds <= expected_s + PAIRING_S);
        let alike = near.filter(|other| other.is_rising == edge.is_rising).map(|other| other.seconds);
        let Some(common_s) = alike.min_by(|a, b| (a - expected_s).abs().total_cmp(&(b - expected_s).abs())) else {
            continue;
        };
        let pair = Pair { own_s: edge.seconds, common_s };
        if pairs.last().is_some_and(|&last| agree(last, pair, jitter_s)) {
            offset_s = pair.offset_s();
        }
        pairs.push(pair);
    }
}

/// Some frames of each file, on the stream's own clock and by their synchronised timestamps.
fn timestamps<'a>(files: impl Iterator<Item = &'a File>) -> Result<Vec<Pair>> {
    let mut pairs = Vec::new();
    for file in files {
        let Some(path) = &file.stream.timing.timestamps else { continue };
        let stamps = Lookup::<f64>::open(path)?;
        let rate = file.stream.info.sample_rate;
        for part in file.stream.unbroken_parts() {
            let frames = part.frames.min(stamps.len().saturating_sub(part.first_frame));
            let step = ((TIMESTAMP_STEP_S * rate) as usize).max(1);
            for frame in (0..frames).step_by(step).chain(frames.checked_sub(1).filter(|last| last % step as u64 > 0)) {
                let own_s = file.own_s + (part.elapsed + frame) as f64 / rate;
                pairs.push(Pair { own_s, common_s: stamps.get(part.first_frame + frame)? });
            }
        }
    }
    Ok(pairs)
}

impl<'a> Reference<'a> {
    pub fn new(track: &'a Track, placements: &'a BTreeMap<Trigger, Placement>) -> Self {
        Self { track, placements, edges: OnceCell::new() }
    }

    fn index_of(&self, trigger: Trigger) -> Option<usize> {
        self.track.files.iter().position(|file| file.trigger == trigger)
    }

    /// The maps of any stream of the run, itself included.
    pub fn synchronise(&self, track: &Track) -> Synchronised {
        let placement = |file: &File| self.placements[&file.trigger];
        if std::ptr::eq(track, self.track) {
            let maps: Vec<_> = track.files.iter().map(|file| placement(file).map()).collect();
            return Synchronised { of_file: (0..maps.len()).collect(), maps, warnings: Vec::new() };
        }
        let is_open_ephys = !track.node.is_empty();
        let edges = if is_open_ephys { Ok(Vec::new()) } else { sync_edges(track) };
        let jitter_s = [track, self.track].map(|track| 1.5 / track.files[0].stream.info.sample_rate).iter().sum();
        let mut done = Synchronised { maps: Vec::new(), of_file: Vec::new(), warnings: Vec::new() };
        for files in track.files.chunk_by(|a, b| placement(a).acquisition == placement(b).acquisition) {
            let Placement { acquisition, offset_s, .. } = placement(&files[0]);
            let map = match &edges {
                _ if is_open_ephys => self.by_timestamps(track, files, acquisition, jitter_s),
                Ok(edges) => self.by_edges(files, &edges[done.of_file.len()..], jitter_s),
                Err(error) => Err(error.to_string()),
            };
            match map {
                Ok(mut map) => {
                    map.pairs.iter_mut().for_each(|pair| pair.common_s += offset_s);
                    done.warnings.extend(self.faults(&track.name, files, &map, jitter_s));
                    done.of_file.extend(files.iter().map(|_| done.maps.len()));
                    done.maps.push(map);
                }
                Err(cause) => {
                    let [name, reference] = [&track.name, &self.track.name];
                    done.warnings.push(format!(
                        "{name} is not synchronised, since {cause}: its seconds are on its own clock, set to that of \
                         {reference} at the start of each file, so they may be off by milliseconds and drift further"
                    ));
                    self.by_file_starts(files, offset_s, &mut done);
                }
            }
        }
        done.warnings.dedup();
        done
    }

    fn by_edges(&self, files: &[File], edges: &[Vec<Edge>], jitter_s: f64) -> Result<ClockMap, Cause> {
        let reference = &self.track.name;
        let common = self.edges.get_or_init(|| sync_edges(self.track)).as_ref().map_err(ToString::to_string)?;
        let mut pairs = Vec::new();
        let [mut own_count, mut common_count] = [0, 0];
        for (file, own) in files.iter().zip(edges) {
            let Some(at) = self.index_of(file.trigger) else { continue };
            let start = Pair { own_s: file.own_s, common_s: self.track.files[at].own_s };
            pair_edges(own, &common[at], start, jitter_s, &mut pairs);
            own_count += own.len();
            common_count += common[at].len();
        }
        let pairs = confirmed(&pairs, jitter_s);
        match (own_count, common_count) {
            (0, _) => Err("it has no sync edges".into()),
            (_, 0) => Err(format!("{reference} has no sync edges")),
            // Among many edges of noise, a few agree by chance.
            _ if pairs.is_empty() || 2 * pairs.len() < own_count.min(common_count) => Err(format!(
                "only {} of its {own_count} sync edges match the {common_count} of {reference}",
                pairs.len()
            )),
            _ => Ok(ClockMap { pairs, basis: Basis::SyncEdges }),
        }
    }

    fn by_timestamps(
        &self,
        track: &Track,
        files: &[File],
        acquisition: usize,
        jitter_s: f64,
    ) -> Result<ClockMap, Cause> {
        let reference = &self.track.name;
        if track.node != self.track.node {
            return Err(format!("it and {reference} are in different Record Nodes, which each keep their own time"));
        }
        let theirs = self.track.files.iter().filter(|file| self.placements[&file.trigger].acquisition == acquisition);
        // A stream that the GUI has not synchronised has -1 throughout, which no clock agrees with.
        let own = confirmed(&timestamps(files.iter()).map_err(|error| error.to_string())?, jitter_s);
        let common = confirmed(&timestamps(theirs).map_err(|error| error.to_string())?, jitter_s);
        if own.is_empty() || common.is_empty() {
            return Err(format!("{} has no synchronised timestamps", if own.is_empty() { "it" } else { reference }));
        }
        if own.iter().chain(&common).all(|pair| pair.offset_s().abs() < NOMINAL_S) {
            return Err(format!("its timestamps and those of {reference} only count their own samples"));
        }
        let common = ClockMap { pairs: common, basis: Basis::Timestamps };
        let pairs = own.iter().map(|pair| Pair { common_s: common.own_s(pair.common_s), ..*pair }).collect();
        Ok(ClockMap { pairs, basis: Basis::Timestamps })
    }

    fn by_file_starts(&self, files: &[File], acquisition_s: f64, done: &mut Synchronised) {
        let mut offset_s = 0.0;
        for file in files {
            if let Some(at) = self.index_of(file.trigger) {
                offset_s = self.track.files[at].own_s - file.own_s;
            }
            done.of_file.push(done.maps.len());
            done.maps.push(ClockMap::shifted(acquisition_s + offset_s, Basis::FileStart));
        }
    }

    /// Warnings of where sync was lost for a while, and of where one stream has lost samples.
    fn faults(&self, name: &str, files: &[File], map: &ClockMap, jitter_s: f64) -> Vec<String> {
        let reference = &self.track.name;
        let pairs = &map.pairs;
        let distance_s = |own_s: f64| {
            let after = pairs.partition_point(|pair| pair.own_s <= own_s);
            let around = &pairs[after.saturating_sub(1)..pairs.len().min(after + 1)];
            around.iter().map(|pair| (pair.own_s - own_s).abs()).fold(f64::INFINITY, f64::min)
        };
        let each_second = |file: &File| {
            let start_s = file.own_s;
            (0..=file.stream.span_s() as u64).map(move |second| start_s + second as f64)
        };
        let unsynced: Vec<f64> = files.iter().flat_map(each_second).filter(|&at| distance_s(at) > FARTHEST_S).collect();
        let mut warnings = Vec::new();
        if let (Some(&first), Some(&last)) = (unsynced.first(), unsynced.last()) {
            let [first, last] = [first, last].map(|own_s| map.common_s(own_s));
            warnings.push(format!(
                "the sync of {name} with {reference} is missing for about {} s, between {first:.0} s and {last:.0} s: \
                 there its seconds are carried on from the sync that it has, on the clock of {reference}",
                unsynced.len()
            ));
        }
        let mut jumps = pairs.array_windows().filter(|&&[a, b]| !agree(a, b, jitter_s));
        if let Some([before, after]) = jumps.next() {
            warnings.push(format!(
                "the clock of {name} jumps against that of {reference} {} time(s), first by {:.1} ms between {:.1} s and \
                 {:.1} s, as if one had lost samples: its seconds follow {reference}, and are unsure within each jump",
                1 + jumps.count(),
                1e3 * (after.offset_s() - before.offset_s()),
                before.common_s,
                after.common_s
            ));
        }
        warnings
    }
}
