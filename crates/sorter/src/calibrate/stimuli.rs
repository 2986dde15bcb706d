//! The artefact of a stimulus whose times are known.

use std::collections::BTreeMap;

use spikecube_analysis::curate::Footprint;
use spikecube_base::{add_scaled, dot, median};
use spikecube_io::events::{self, Event};
use spikecube_model::{Preprocessing, Stimulus, Warning};

use crate::{
    Outcome, Result,
    preprocess::{Cleaner, STIMULUS_LAG_MS},
    stream::Stream,
};

/// An artefact is subtracted from this long before its edge, since the filter rings both ways, to this long after.
const BEFORE_MS: f64 = 4.0;
const AFTER_MS: f64 = 6.0;
/// A pulse up to this long is one artefact. A longer one, or one of a length that few share, is two: at its start and
/// at its end.
const LONGEST_MS: f64 = 8.0;
/// Pulses whose lengths differ by less are of one kind.
const SAME_LENGTH_MS: f64 = 0.1;
/// No neuron answers this soon after an edge, so what is there is the artefact's own footprint.
const CORE_MS: f64 = 1.0;
/// An evoked spike lasts from this long before it stands out to this long after.
const ANSWER_MS: [f64; 2] = [0.5, 2.0];
/// The footprints of one artefact, each of which must reach this many standard deviations of the noise.
const MOST_FOOTPRINTS: usize = 3;
const LEAST_SIZE: f32 = 3.0;
/// An artefact is the median of this many events, from at most this many chunks. Of fewer, a spike could be the median.
const FEWEST_EVENTS: usize = 3;
const MOST_EVENTS: usize = 100;
const MOST_CHUNKS: usize = 32;

/// The frames of each kind of edge, by the samples to a second edge; the ends of long pulses are a kind of their own.
fn kinds(events: &[Event], preprocessing: &Preprocessing) -> Vec<(usize, Vec<u64>)> {
    let frame = |seconds: f64| (seconds * preprocessing.sample_rate).round() as u64;
    let mut starts = BTreeMap::<u64, Vec<u64>>::new();
    let mut ends = Vec::new();
    let steps = |event: &Event| (event.duration_s * 1e3 / SAME_LENGTH_MS).round() as u64;
    let mut alike = BTreeMap::<u64, usize>::new();
    events.iter().for_each(|event| *alike.entry(steps(event)).or_default() += 1);
    for event in events {
        let is_long = event.duration_s * 1e3 > LONGEST_MS || steps(event) > 0 && alike[&steps(event)] < FEWEST_EVENTS;
        starts.entry(if is_long { 0 } else { steps(event) }).or_default().push(frame(event.onset_s));
        ends.extend(is_long.then(|| frame(event.onset_s + event.duration_s)));
    }
    let by_length =
        starts.into_iter().map(|(steps, frames)| (preprocessing.samples_in(steps as f64 * SAME_LENGTH_MS), frames));
    let mut kinds: Vec<_> = by_length.chain([(0, ends)]).collect();
    for (_, frames) in &mut kinds {
        frames.sort_unstable();
        frames.dedup();
    }
    kinds
}

/// Windows of the traces, each `[channel, slack + sample + slack]`.
struct Windows {
    values: Vec<Vec<f32>>,
    samples: usize,
    slack: usize,
}

impl Windows {
    fn rows<'a>(&self, window: &'a [f32], offset: usize) -> impl Iterator<Item = &'a [f32]> + use<'a> {
        let samples = self.samples;
        window.chunks(samples + 2 * self.slack).map(move |row| &row[offset..][..samples])
    }

    /// `[channel, sample]`: the median of the windows, each at the lag that suits a first median best.
    fn aligned_median(&self) -> Vec<f32> {
        let median_at = |offsets: &[usize]| {
            let cut: Vec<Vec<f32>> = self
                .values
                .iter()
                .zip(offsets)
                .map(|(window, &at)| self.rows(window, at).flatten().copied().collect())
                .collect();
            (0..cut[0].len())
                .map(|at| median(cut.iter().map(|own| own[at])).unwrap_or(0.0) as f32)
                .collect::<Vec<f32>>()
        };
        let rough = median_at(&vec![self.slack; self.values.len()]);
        let best_offset = |window: &Vec<f32>| {
            let agreement = |offset: usize| {
                self.rows(window, offset)
                    .zip(rough.chunks(self.samples))
                    .map(|(own, rough)| dot(own, rough))
                    .sum::<f32>()
            };
            let agreements: Vec<f32> = (0..=2 * self.slack).map(agreement).collect();
            (0..agreements.len()).fold(self.slack, |best, at| if agreements[at] > agreements[best] { at } else { best })
        };
        // Aligning noise with itself would make an artefact of it.
        if rough.iter().all(|value| value.abs() < LEAST_SIZE) {
            return rough;
        }
        median_at(&self.values.iter().map(best_offset).collect::<Vec<_>>())
    }
}

/// Takes an evoked spike out of an artefact's course. After an edge the artefact only dies away, so what rises again there is
/// not a part of it.
fn without_answers(course: &mut [f32], core: &[usize], preprocessing: &Preprocessing) {
    let half_period = (preprocessing.sample_rate / preprocessing.band_hz[0] / 2.0) as usize;
    let [before, after] = ANSWER_MS.map(|ms| preprocessing.samples_in(ms));
    for at in 0..course.len() {
        let next = core.partition_point(|&sample| sample < at);
        let since = next.checked_sub(1).map(|last| at - core[last]);
        let is_in_tail = since.is_some_and(|since| core.get(next).is_none_or(|&sample| sample - at > since));
        let earlier = &course[at.saturating_sub(half_period + before)..at.saturating_sub(before)];
        if is_in_tail && course[at].abs() > earlier.iter().fold(0.0, |most: f32, value| most.max(value.abs())) {
            let answer = at.saturating_sub(before)..course.len().min(at + after);
            answer.filter(|sample| core.binary_search(sample).is_err()).for_each(|sample| course[sample] = 0.0);
        }
    }
}

/// What of `[channel, sample]` lies in the footprints that it has at the samples `core`. An evoked spike, which comes later
/// and has a footprint of its own, is mostly left out.
fn within_footprints(
    waveform: &[f32],
    samples: usize,
    core: &[usize],
    least: f32,
    preprocessing: &Preprocessing,
) -> Option<Vec<f32>> {
    let mut early: Vec<f32> = waveform.chunks(samples).flat_map(|row| core.iter().map(|&at| row[at])).collect();
    let mut kept = None;
    for _ in 0..MOST_FOOTPRINTS {
        let Footprint { course, sizes, .. } = Footprint::of(&early, core.len());
        let energy = dot(&sizes, &sizes);
        if energy.sqrt() < least {
            break;
        }
        let mut whole = vec![0.0; samples];
        waveform.chunks(samples).zip(&sizes).for_each(|(row, &size)| add_scaled(&mut whole, row, size / energy));
        without_answers(&mut whole, core, preprocessing);
        let rows = kept.get_or_insert_with(|| vec![0.0; waveform.len()]).chunks_mut(samples);
        for ((row, early), &size) in rows.zip(early.chunks_mut(core.len())).zip(&sizes) {
            add_scaled(row, &whole, size);
            add_scaled(early, &course, -size);
        }
    }
    kept
}

/// Learns the artefact at each kind of event, for [`Preprocessing::stimuli`]. A kind that leaves none, or has under 3 events
/// in the stream, is left out.
///
/// Fails on events outside the recording, with the likely mistake; and as [`Stream::run`] does.
pub fn learn_stimuli(
    stream: &Stream,
    preprocessing: &Preprocessing,
    events: &[Event],
) -> Result<Outcome<Vec<Stimulus>>> {
    events::check(events, stream.info().sample_rate, stream.info().seconds())?;
    if events.is_empty() {
        return Ok(Outcome { value: Vec::new(), warnings: Vec::new() });
    }
    let cleaner = Cleaner::new(stream.device(), preprocessing)?;
    let slack = preprocessing.samples_in(STIMULUS_LAG_MS);
    let mut stimuli = Vec::new();
    let mut skipped = 0;
    for (duration, mut frames) in kinds(events, preprocessing) {
        frames.retain(|frame| stream.range().contains(frame));
        // In a fast train, one window must not hold the next pulse.
        let spacing = median(frames.array_windows().map(|[now, next]| (next - now) as f64)).unwrap_or(f64::INFINITY);
        let room =
            ((spacing - duration as f64) * 1e3 / preprocessing.sample_rate / (BEFORE_MS + AFTER_MS)).clamp(0.1, 1.0);
        let before = preprocessing.samples_in(BEFORE_MS * room);
        let samples = before + duration + preprocessing.samples_in(AFTER_MS * room);

        let mut chunks: Vec<u64> = frames.iter().map(|&frame| stream.chunks().of_frame(frame)).collect();
        chunks.dedup();
        let chunks: Vec<u64> = chunks.iter().copied().step_by(chunks.len().div_ceil(MOST_CHUNKS).max(1)).collect();
        let values = stream.map(&chunks, |chunk| {
            let (traces, _) = cleaner.filtered(chunk)?;
            let len = traces.shape()[1];
            let values = traces.to_vec()?;
            let own =
                frames.iter().filter(|frame| chunk.span().contains(frame)).take(MOST_EVENTS.div_ceil(chunks.len()));
            let window = |&frame: &u64| {
                let first = (chunk.own.start + (frame - chunk.first_frame) as usize).checked_sub(before + slack)?;
                let rows = values.chunks(len).map(|trace| trace.get(first..first + samples + 2 * slack));
                Some(rows.collect::<Option<Vec<_>>>()?.concat())
            };
            Ok(own.filter_map(window).collect::<Vec<_>>())
        })?;
        let windows = Windows { values: values.concat(), samples, slack };
        if windows.values.len() < FEWEST_EVENTS {
            skipped += frames.len();
            continue;
        }
        let reach = preprocessing.samples_in(CORE_MS);
        let is_core = |at: &usize| {
            [before, before + duration].iter().any(|&edge| (edge.saturating_sub(slack)..edge + reach).contains(at))
        };
        let core: Vec<usize> = (0..samples).filter(is_core).collect();
        // The largest singular value of the median's own noise.
        let noise = ((preprocessing.channels.len() as f32).sqrt() + (core.len() as f32).sqrt())
            / (windows.values.len() as f32).sqrt();
        if let Some(waveform) =
            within_footprints(&windows.aligned_median(), samples, &core, LEAST_SIZE * noise.max(1.0), preprocessing)
        {
            stimuli.push(Stimulus::new(frames, before, duration, samples, waveform));
        }
    }
    let warnings = Vec::from_iter((skipped > 0).then_some(Warning::FewEvents { events: skipped.min(events.len()) }));
    Ok(Outcome { value: stimuli, warnings })
}
