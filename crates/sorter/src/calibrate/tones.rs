//! Tones within the band, such as harmonics of the mains. Spikes ride on a tone's phase, so it would split units.

use std::{collections::BTreeSet, f32::consts::TAU};

use spikecube_base::{dot, median};
use spikecube_core::{Buffer, gather};
use spikecube_model::Preprocessing;

use super::pieces::Pieces;
use crate::{Result, preprocess::tone_filter, stream::Chunk};

const SPECTRUM_SAMPLES: usize = 4096;
/// With fewer samples a line is too wide to tell from a peak of the noise.
const FEWEST_SAMPLES: usize = 1024;
/// The most channels that are heard in one piece. They take turns.
const HEARD_CHANNELS: usize = 48;
/// Samples are clipped at this multiple of their median size. A tone passes whole, and the comb that a regular neuron's
/// spikes make is weak.
const CLIP: f32 = 2.2;
/// A trace with this multiple of that level's power is ruled by transients. A train of pulses is no tone.
const MOST_POWER: f32 = 4.0;
/// A line is a tone if it holds this share of the variance, and stands this far above the median of the bins within this
/// many of it. Noise does that once in a billion bins.
const LEAST_SHARE: f32 = 0.03;
const LEAST_EXCESS: f32 = 30.0;
const FLOOR_BINS: usize = 24;
/// Under a Hann window, a line's power is this multiple of its highest bin's.
const LINE_BINS: f32 = 1.5;
/// Lines this close are one tone, which must be heard in this many pieces.
const SAME_HZ: f64 = 8.0;
const FEWEST_HEARD: usize = 3;
/// Each tone costs a pass over the traces, and takes out some 25 Hz of the band.
const MOST_TONES: usize = 48;
const MOST_HEARINGS: usize = 3;

#[derive(Clone, Copy)]
struct Line {
    frequency_hz: f64,
    share: f32,
    piece: u64,
}

fn lines(trace: &[f32], sample_rate: f64, piece: u64) -> Vec<Line> {
    let limit = CLIP * median(trace.iter().step_by(4).map(|value| value.abs())).unwrap_or(0.0) as f32;
    if dot(trace, trace) > MOST_POWER * limit * limit * trace.len() as f32 {
        return Vec::new();
    }
    let mut tapered = [0.0; SPECTRUM_SAMPLES];
    for (at, (tapered, value)) in tapered.iter_mut().zip(trace).enumerate() {
        *tapered = (value / limit).clamp(-1.0, 1.0) * (1.0 - (TAU * at as f32 / trace.len() as f32).cos());
    }
    let powers: Vec<f32> = microfft::real::rfft_4096(&mut tapered).iter().map(|bin| bin.norm_sqr()).collect();
    // A short trace, padded with zeros, has wider lines.
    let stretch = SPECTRUM_SAMPLES.div_ceil(trace.len());
    let total = powers.iter().sum::<f32>() / (LINE_BINS * stretch as f32);
    let line = |(bin, &[below, own, above]): (usize, &[f32; 3])| {
        if !(own > LEAST_SHARE * total && own > below && own >= above) {
            return None;
        }
        let around = powers.iter().skip(bin.saturating_sub(FLOOR_BINS * stretch)).take(2 * FLOOR_BINS * stretch);
        let floor = median(around.copied())? as f32;
        let [below, peak, above] = [below, own, above].map(|power| f64::from(power).ln());
        let offset = (below - above) / (2.0 * (below - 2.0 * peak + above));
        let frequency_hz = (bin as f64 + offset) * sample_rate / SPECTRUM_SAMPLES as f64;
        (own > LEAST_EXCESS * floor && frequency_hz.is_finite()).then_some(Line {
            frequency_hz,
            share: own / total,
            piece,
        })
    };
    (1..).zip(powers.array_windows()).filter_map(line).collect()
}

/// Fills in the tones of the traces `in_band`. Strong ones hide their weaker harmonics, which are heard once they are gone.
pub(super) fn find(
    pieces: &Pieces,
    preprocessing: &mut Preprocessing,
    in_band: impl Fn(&Chunk) -> Result<Buffer<f32, 2>> + Sync,
) -> Result<()> {
    for _ in 0..MOST_HEARINGS {
        let known = tone_filter(pieces.stream.device(), preprocessing)?;
        let heard = listen(pieces, preprocessing, |piece| {
            let mut traces = in_band(piece)?;
            known.apply(&mut traces)?;
            Ok(traces)
        })?;
        if heard.is_empty() {
            break;
        }
        preprocessing.tones_hz.extend(heard);
    }
    Ok(())
}

/// The frequencies of further tones in any piece of the `filtered` traces, the strongest first.
fn listen(
    pieces: &Pieces,
    preprocessing: &Preprocessing,
    filtered: impl Fn(&Chunk) -> Result<Buffer<f32, 2>> + Sync,
) -> Result<Vec<f64>> {
    let channels = preprocessing.probe.channels();
    let turns = channels.div_ceil(HEARD_CHANNELS);
    let chunks = pieces.stream.chunks();
    let indices = &pieces.indices;
    let heard = pieces.map(|piece| {
        let turn = indices.partition_point(|&index| index < chunks.of_frame(piece.first_frame)) % turns;
        let rows: Vec<u32> = (turn as u32..channels as u32).step_by(turns).collect();
        let traces = filtered(piece)?;
        let values = gather(&traces, &Buffer::from_slice(traces.device(), [rows.len()], &rows)?)?.to_vec()?;
        let own = piece.own.start..piece.own.end.min(piece.own.start + SPECTRUM_SAMPLES);
        let each = values.chunks(traces.shape()[1]).filter(|_| own.len() >= FEWEST_SAMPLES);
        Ok(each
            .flat_map(|trace| lines(&trace[own.clone()], preprocessing.sample_rate, piece.first_frame))
            .collect::<Vec<_>>())
    })?;
    let mut lines = heard.concat();
    // Far outside the band, the filter has left nothing but rounding.
    lines.retain(|line| line.frequency_hz > SAME_HZ && line.frequency_hz < preprocessing.sample_rate / 2.0);
    let known = &preprocessing.tones_hz;
    lines.retain(|line| known.iter().all(|hz| (line.frequency_hz - hz).abs() >= SAME_HZ));
    lines.sort_by(|a, b| b.share.total_cmp(&a.share));
    let mut tones = Vec::new();
    while let Some(&strongest) = lines.first().filter(|_| known.len() + tones.len() < MOST_TONES) {
        let same: Vec<Line> =
            lines.extract_if(.., |line| (line.frequency_hz - strongest.frequency_hz).abs() < SAME_HZ).collect();
        let pieces: BTreeSet<u64> = same.iter().map(|line| line.piece).collect();
        tones.extend(median(same.iter().map(|line| line.frequency_hz)).filter(|_| pieces.len() >= FEWEST_HEARD));
    }
    Ok(tones)
}
