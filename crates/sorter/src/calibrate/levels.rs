//! Each channel's offset and noise as recorded, and which channels to leave out.

use spikecube_base::median;
use spikecube_core::Buffer;
use spikecube_model::{Fault, Preprocessing, SampleType, SortedChannel, SourceInfo, Warning};
use spikecube_ops::{
    ingest::{Column, Ingest},
    stats::{self, variance},
};
use spikecube_synapse::{artefacts::blank_artefacts, channels::find_bad_channels};

use super::{
    pieces::{Pieces, Spread, typical},
    tones,
};
use crate::{
    Result,
    preprocess::{Meter, band_pass, only_stuck, tone_filter},
    stream::Chunk,
};

/// Under this noise, in stored units and in the band, rounding to integers is a large part of it.
const COARSE_NOISE: f64 = 1.0;
/// A piece holds a transient if a channel has this multiple of its usual variance. One just under it, among the fewest
/// pieces of a long recording, about doubles the channel's variance.
const TRANSIENT: f64 = 30.0;
/// It is in a bout of noise, or a channel has failed, if a noise floor is off by this factor.
const BOUT: f64 = 1.5;

fn ingest(pieces: &Pieces, offsets: &[f64], gains: &[f64]) -> Result<Ingest<f32>> {
    let info = pieces.stream.info();
    let column = |(at, &column): (usize, &usize)| Column::new(column, offsets[at], gains[at]);
    let columns: Vec<Column> = info.channels.iter().enumerate().map(column).collect();
    Ok(Ingest::new(pieces.stream.device(), info.stored_channels, &columns)?)
}

/// Fills in the tones, and the sorted and the bad channels. Drops the pieces that are disturbed.
pub(super) fn measure(pieces: &mut Pieces, preprocessing: &mut Preprocessing, exclude: bool) -> Result<Vec<Warning>> {
    let info = pieces.stream.info();
    let device = pieces.stream.device();
    let channels = info.channels.len();
    let offsets = offsets(pieces)?;
    let gains = info.uv_per_bit.clone().unwrap_or_else(|| vec![1.0; channels]);
    let centred = ingest(pieces, &offsets, &gains)?;
    let filter = band_pass(device, preprocessing)?;
    let in_band = |piece: &Chunk| Ok(filter.apply(&piece.frames.ingest(&centred)?)?);
    tones::find(pieces, preprocessing, in_band)?;
    let tones = tone_filter(device, preprocessing)?;
    let filtered = |piece: &Chunk| {
        let mut traces = in_band(piece)?;
        tones.apply(&mut traces)?;
        Ok(traces)
    };
    let floors = keep_calm(pieces, exclude, filtered)?;
    let spread = pieces.spread(channels, filtered)?;
    let faults = steady_faults(info, &offsets, &spread)?;
    let left_out = exclude && faults.contains(&None);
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
        channel.filtered_floor = floors[index] / preprocessing.unit_uv.powi(2);
        preprocessing.channels.push(channel);
    }
    let counts: Vec<f64> = spread.noise.iter().zip(&gains).map(|(noise, gain)| noise / gain.abs()).collect();
    Ok(warnings(info, &faults, left_out, &counts, &preprocessing.tones_hz))
}

/// `counts` is each channel's noise in stored units.
fn warnings(
    info: &SourceInfo,
    faults: &[Option<Fault>],
    left_out: bool,
    counts: &[f64],
    tones_hz: &[f64],
) -> Vec<Warning> {
    let named: Vec<_> =
        info.channels.iter().zip(faults).filter_map(|(&column, &fault)| Some((column, fault?))).collect();
    let mut warnings = Vec::new();
    if named.len() == faults.len() {
        warnings.push(Warning::AllFlat);
    } else if !named.is_empty() {
        warnings.push(Warning::BadChannels { faults: named, left_out });
    }
    let is_coarse = |&channel: &usize| faults[channel].is_none() && counts[channel] < COARSE_NOISE;
    let coarse: Vec<usize> = (0..faults.len()).filter(is_coarse).map(|channel| info.channels[channel]).collect();
    if info.sample_type != SampleType::F32 && !coarse.is_empty() {
        warnings.push(Warning::CoarseNoise { channels: coarse });
    }
    warnings.extend((!tones_hz.is_empty()).then(|| Warning::Tones { frequencies_hz: tones_hz.to_vec() }));
    warnings
}

/// Each channel's median. Drops the pieces in which most channels are stuck.
fn offsets(pieces: &mut Pieces) -> Result<Vec<f64>> {
    let channels = pieces.stream.info().channels.len();
    let as_stored = ingest(pieces, &vec![0.0; channels], &vec![1.0; channels])?;
    let seen = pieces.map(|piece| {
        let raw = piece.frames.ingest(&as_stored)?;
        let stuck = blank_artefacts(&raw, &mut raw.try_clone()?, &only_stuck(0))?.to_vec()?;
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

/// Each channel's usual noise floor. Drops the pieces with a transient, which would outweigh all the noise in the covariance
/// and all the spikes in the basis, and those in which the noise is not as usual. The calmer half always stays.
fn keep_calm(
    pieces: &mut Pieces,
    exclude: bool,
    filtered: impl Fn(&Chunk) -> Result<Buffer<f32, 2>> + Sync,
) -> Result<Vec<f64>> {
    let channels = pieces.stream.info().channels.len();
    let meter = Meter::new(pieces.stream.info().sample_rate);
    let seen = pieces.map(|piece| {
        let traces = filtered(piece)?;
        Ok((meter.floors(&traces)?.typical(), variance(&traces)?.to_vec()?))
    })?;
    let (floors, variances): (Vec<_>, Vec<_>) = seen.into_iter().unzip();
    let usual_floors = typical(&floors);
    let usual_variances = typical(&variances);
    // With no covariance, none is taken for a duplicate, as two that share a transient would be.
    let noise: Vec<f64> = usual_floors.iter().map(|floor| floor.sqrt()).collect();
    let faults = find_bad_channels(&noise, &vec![false; channels], &vec![0.0; channels * channels])?;
    let judged =
        || (0..channels).filter(|&channel| usual_floors[channel] > 0.0 && !(exclude && faults[channel].is_some()));
    // Over 1 in a piece that is disturbed.
    let disturbance = |piece: usize| {
        let of_channel = |channel: usize| {
            let floor = f64::from(floors[piece][channel]) / usual_floors[channel];
            let variance = f64::from(variances[piece][channel]) / usual_variances[channel];
            (floor.max(floor.recip()) / BOUT).max(variance / TRANSIENT)
        };
        judged().map(of_channel).fold(0.0, f64::max)
    };
    let disturbances: Vec<f64> = (0..floors.len()).map(disturbance).collect();
    let limit = median(disturbances.iter().copied()).unwrap_or(0.0).max(1.0);
    let calm: Vec<bool> = disturbances.iter().map(|&own| own <= limit).collect();
    pieces.retain(&calm);
    Ok(typical(&floors.into_iter().zip(calm).filter_map(|(own, calm)| calm.then_some(own)).collect::<Vec<_>>()))
}
