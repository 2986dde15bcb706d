//! Each channel's offset and noise as recorded, and which channels to leave out.

use spikecube_base::median;
use spikecube_core::Buffer;
use spikecube_model::{Fault, Preprocessing, SampleType, SortedChannel, SourceInfo, Warning};
use spikecube_ops::{
    ingest::{Column, Ingest},
    stats::{self, noise_level, variance},
};
use spikecube_synapse::{
    artefacts::{ArtefactOptions, blank_artefacts},
    channels::find_bad_channels,
};

use super::{
    intermittent::{Intermittent, calm, intermittent_faults},
    pieces::{Pieces, Spread, typical},
};
use crate::{
    Result,
    clean::band_pass,
    stream::{Chunk, middle_s},
};

/// Under this noise, in stored units and in the band, rounding to integers is a large part of it.
const COARSE_NOISE: f64 = 1.0;
/// Channels that fail at times are left out if they are one, or at most one in this many. More would take with them
/// units that are whole for the rest of the time.
const FEW_INTERMITTENT: usize = 10;

fn ingest(pieces: &Pieces, offsets: &[f64], gains: &[f64]) -> Result<Ingest<f32>> {
    let info = pieces.stream.info();
    let column = |(at, &column): (usize, &usize)| Column::new(column, offsets[at], gains[at]);
    let columns: Vec<Column> = info.channels.iter().enumerate().map(column).collect();
    Ok(Ingest::new(pieces.stream.device(), info.stored_channels, &columns)?)
}

/// Fills in the sorted and the bad channels, and drops the pieces that are saturated or silent, or hold a transient.
pub(super) fn measure(pieces: &mut Pieces, preprocessing: &mut Preprocessing, exclude: bool) -> Result<Vec<Warning>> {
    let info = pieces.stream.info();
    let channels = info.channels.len();
    let offsets = offsets(pieces)?;
    let gains = info.uv_per_bit.clone().unwrap_or_else(|| vec![1.0; channels]);
    let centred = ingest(pieces, &offsets, &gains)?;
    let filter = band_pass(pieces.stream.device(), preprocessing)?;
    let filtered = |piece: &Chunk| Ok(filter.apply(&piece.frames.ingest(&centred)?)?);

    let intermittent = find_intermittent(pieces, exclude, filtered)?;
    let spread = pieces.spread(channels, filtered)?;
    let mut faults = steady_faults(info, &offsets, &spread)?;
    let is_few = intermittent.len() <= (channels / FEW_INTERMITTENT).max(1);
    let steady = |channel: usize| intermittent.iter().all(|(own, ..)| *own != channel || !is_few);
    let named: Vec<(usize, Fault)> = (0..channels)
        .filter(|&channel| steady(channel))
        .filter_map(|channel| Some((info.channels[channel], faults[channel]?)))
        .collect();
    for &(channel, fault, _) in intermittent.iter().filter(|_| is_few) {
        faults[channel] = Some(fault);
    }
    let all_bad = faults.iter().all(Option::is_some);
    let left_out = exclude && !all_bad;
    let sorted: Vec<usize> = (0..channels).filter(|&channel| !left_out || faults[channel].is_none()).collect();

    let live = sorted.iter().map(|&channel| spread.noise[channel]).filter(|&noise| noise > 0.0);
    preprocessing.unit_uv = median(live).unwrap_or(1.0);
    preprocessing.bad_channels =
        (0..channels).filter(|_| left_out).filter_map(|channel| Some((channel, faults[channel]?))).collect();
    for &index in &sorted {
        let mut channel = SortedChannel::default();
        channel.index = index;
        channel.column = info.channels[index];
        channel.offset = offsets[index];
        channel.gain = gains[index] / preprocessing.unit_uv;
        channel.sample_shift = info.sample_shifts.as_ref().map_or(0.0, |shifts| shifts[index]);
        preprocessing.channels.push(channel);
    }

    let mut warnings = Vec::new();
    if all_bad {
        warnings.push(Warning::AllFlat);
    } else if !named.is_empty() {
        warnings.push(Warning::BadChannels { faults: named, left_out });
    }
    if !intermittent.is_empty() {
        let faults = intermittent.iter().map(|&(channel, fault, first_s)| (info.channels[channel], fault, first_s));
        warnings.push(Warning::IntermittentFaults { faults: faults.collect(), left_out: left_out && is_few });
    }
    let is_coarse =
        |&channel: &usize| faults[channel].is_none() && spread.noise[channel] < COARSE_NOISE * gains[channel].abs();
    let coarse: Vec<usize> = (0..channels).filter(is_coarse).map(|channel| info.channels[channel]).collect();
    if info.sample_type != SampleType::F32 && !coarse.is_empty() {
        warnings.push(Warning::CoarseNoise { channels: coarse });
    }
    Ok(warnings)
}

/// Each channel's median. Drops the pieces in which most channels are stuck.
fn offsets(pieces: &mut Pieces) -> Result<Vec<f64>> {
    let channels = pieces.stream.info().channels.len();
    let as_stored = ingest(pieces, &vec![0.0; channels], &vec![1.0; channels])?;
    let mut only_stuck = ArtefactOptions::default();
    only_stuck.level = f32::MAX;
    only_stuck.padding = 0;
    let seen = pieces.map(|piece| {
        let raw = piece.frames.ingest(&as_stored)?;
        let stuck = blank_artefacts(&raw, &mut raw.try_clone()?, &only_stuck)?.to_vec()?;
        Ok((stuck.iter().map(ExactSizeIterator::len).sum::<usize>(), stats::median(&raw)?.to_vec()?))
    })?;
    let (stuck, medians): (Vec<usize>, Vec<Vec<f32>>) = seen.into_iter().unzip();
    // Where every piece has such a stretch, as when most channels are dead, the least troubled must do.
    let least = stuck.iter().copied().min().unwrap_or(0);
    let kept: Vec<bool> = stuck.iter().map(|&stuck| stuck <= 2 * least).collect();
    pieces.retain(&kept);
    let medians: Vec<Vec<f32>> = medians.into_iter().zip(kept).filter_map(|(own, kept)| kept.then_some(own)).collect();
    Ok(typical(&medians))
}

/// What is wrong with each channel for most of the time. A duplicate names its original's column.
fn steady_faults(info: &SourceInfo, offsets: &[f64], spread: &Spread) -> Result<Vec<Option<Fault>>> {
    let limits = match info.sample_type {
        SampleType::I16 => [i16::MIN.into(), i16::MAX.into()],
        SampleType::U16 => [0.0, u16::MAX.into()],
        SampleType::I32 => [i32::MIN.into(), 2f64.powi(31)],
        _ => [f64::NEG_INFINITY, f64::INFINITY],
    };
    let at_limit: Vec<bool> =
        offsets.iter().zip(&spread.noise).map(|(offset, &noise)| limits.contains(offset) && noise == 0.0).collect();
    let mut faults = find_bad_channels(&spread.noise, &at_limit, &spread.covariance)?;
    for fault in faults.iter_mut().flatten() {
        if let Fault::Duplicate(original) = fault {
            *original = info.channels[*original];
        }
    }
    Ok(faults)
}

/// Each channel that fails at times, with its fault and when that was first seen. Drops the pieces with a transient.
fn find_intermittent(
    pieces: &mut Pieces,
    exclude: bool,
    filtered: impl Fn(&Chunk) -> Result<Buffer<f32, 2>> + Sync,
) -> Result<Vec<(usize, Fault, f64)>> {
    let info = pieces.stream.info();
    let channels = info.channels.len();
    let seen = pieces.map(|piece| {
        let traces = filtered(piece)?;
        Ok((noise_level(&traces)?.to_vec()?, variance(&traces)?.to_vec()?))
    })?;
    let (noise, variances): (Vec<_>, Vec<_>) = seen.into_iter().unzip();
    // With no covariance, none is taken for a duplicate, as two that share a transient would be.
    let faults = find_bad_channels(&typical(&noise), &vec![false; channels], &vec![0.0; channels * channels])?;
    let mut sound: Vec<usize> = (0..channels).filter(|&channel| faults[channel].is_none()).collect();
    let timed =
        |Intermittent { channel, piece, fault }| (channel, fault, middle_s(&pieces.frames(piece), info.sample_rate));
    let found: Vec<_> = intermittent_faults(&noise, &sound).into_iter().map(timed).collect();
    if found.len() <= (channels / FEW_INTERMITTENT).max(1) {
        sound.retain(|&channel| found.iter().all(|(own, ..)| *own != channel));
    }
    let judged = if exclude { sound } else { (0..channels).collect() };
    pieces.retain(&calm(&variances, &judged));
    Ok(found)
}
