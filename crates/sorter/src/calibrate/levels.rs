//! Each channel's offset and noise as recorded, and which channels to leave out.

use spikecube_core::Buffer;
use spikecube_model::{Probe, SampleType};
use spikecube_ops::{
    ingest::{Column, Ingest},
    stats::{median, noise_level, variance},
};
use spikecube_synapse::{
    artefacts::{ArtefactOptions, blank_artefacts},
    channels::{Fault, find_bad_channels},
};

use super::{
    ALL_FLAT, Pass,
    lapses::{Lapse, calm, lapses},
    middle, typical,
};
use crate::{
    Result,
    clean::{band_pass, ingest},
};

/// Under this noise, in stored units and in the band, rounding to integers is a large part of it.
const COARSE_NOISE: f64 = 1.0;

/// Channels that fail at times are left out if they are one, or at most one in this many. More would take with them
/// units that are whole for the rest of the time.
const FEW_LAPSES: usize = 10;

pub(super) struct Levels {
    pub good: Vec<usize>,
    pub faults: Vec<(usize, Fault)>,
    /// They take each good channel to an offset of 0, and the median channel to a noise of 1.
    pub columns: Vec<Column>,
    pub unit_uv: f64,
}

/// Measures the channels, and drops from the pass the pieces that are saturated or silent, or hold a transient.
pub(super) fn measure(pass: &mut Pass, probe: &Probe) -> Result<Levels> {
    let (run, reader, info, channels) = (pass.run, pass.reader, pass.run.source.info(), probe.channels());
    let columns = |offsets: &[f64], gains: &[f64]| -> Vec<Column> {
        info.channels
            .iter()
            .zip(offsets)
            .zip(gains)
            .map(|((&index, &offset), &gain)| Column::new(index, offset, gain))
            .collect()
    };
    let as_stored =
        Ingest::<f32>::new(run.device, info.stored_channels, &columns(&vec![0.0; channels], &vec![1.0; channels]))?;
    let mut only_stuck = ArtefactOptions::default();
    (only_stuck.level, only_stuck.padding) = (f32::MAX, 0);
    let look = |piece: u64| {
        let raw = ingest(&as_stored, &*reader.read(piece)?)?;
        let stuck: usize = blank_artefacts(&raw, &mut raw.try_clone()?, &only_stuck)?
            .to_vec()?
            .iter()
            .map(|stretch| stretch.len())
            .sum();
        Ok((stuck, median(&raw)?.to_vec()?))
    };
    let mut seen = Vec::new();
    pass.driver.stream(&pass.pieces, look, |piece, (stuck, medians)| {
        seen.push((piece, stuck, medians));
        Ok(())
    })?;
    // Where every piece has such a stretch, as when most channels are dead, the least troubled must do.
    let least = seen.iter().map(|piece| piece.1).min().unwrap_or(0);
    seen.retain(|piece| piece.1 <= 2 * least);
    pass.pieces = seen.iter().map(|piece| piece.0).collect();
    let offsets = typical(&seen.into_iter().map(|piece| piece.2).collect::<Vec<_>>(), channels);

    let gains = info.uv_per_bit.clone().unwrap_or_else(|| vec![1.0; channels]);
    let (centred, filter) =
        (Ingest::new(run.device, info.stored_channels, &columns(&offsets, &gains))?, band_pass(run)?);
    let filtered = |piece: u64| Ok(filter.apply(&ingest(&centred, &*reader.read(piece)?)?)?);
    let lapsed = leave_out_lapses(pass, channels, filtered)?;
    let (noise, covariance) = pass.noise_and_covariance(channels, filtered)?;
    let limits = match info.sample_type {
        SampleType::I16 => [i16::MIN.into(), i16::MAX.into()],
        SampleType::U16 => [0.0, u16::MAX.into()],
        SampleType::I32 => [i32::MIN.into(), 2f64.powi(31)],
        _ => [f64::NEG_INFINITY, f64::INFINITY],
    };
    let at_limit: Vec<bool> =
        offsets.iter().zip(&noise).map(|(offset, &noise)| limits.contains(offset) && noise == 0.0).collect();
    let mut found = find_bad_channels(&noise, &at_limit, &covariance)?;
    let mut when = vec![String::new(); channels];
    for (channel, fault, seconds) in lapsed {
        (found[channel], when[channel]) = (Some(fault), format!("at times, first near {seconds:.0} s, "));
    }
    let stored =
        |fault: Fault| if let Fault::Duplicate(of) = fault { Fault::Duplicate(info.channels[of]) } else { fault };
    let mut faults: Vec<(usize, Fault)> =
        found.iter().enumerate().filter_map(|(channel, fault)| Some((channel, stored((*fault)?)))).collect();
    let excluded = run.settings.exclude_bad_channels && faults.len() < channels;
    if faults.len() == channels {
        run.warn(ALL_FLAT.into());
    } else {
        let fate = if excluded { "it was left out" } else { "it was sorted all the same" };
        for &(channel, fault) in &faults {
            run.warn(format!("{}channel {} is {fault}: {fate}", when[channel], info.channels[channel]));
        }
    }
    faults.retain(|_| excluded);
    let good: Vec<usize> = (0..channels).filter(|&channel| !excluded || found[channel].is_none()).collect();

    let coarse = |&&channel: &&usize| found[channel].is_none() && noise[channel] < COARSE_NOISE * gains[channel].abs();
    let coarse: Vec<String> =
        good.iter().filter(coarse).map(|&channel| format!("channel {}", info.channels[channel])).collect();
    if info.sample_type != SampleType::F32 && !coarse.is_empty() {
        let more = if coarse.len() > 8 { format!(" and {} more", coarse.len() - 8) } else { String::new() };
        let named = coarse[..coarse.len().min(8)].join(", ");
        run.warn(format!("the noise is under one stored count on {named}{more}: rounding hides small spikes there"));
    }
    let unit_uv = middle(good.iter().map(|&channel| noise[channel]).filter(|&noise| noise > 0.0)).unwrap_or(1.0);
    let columns = columns(&offsets, &gains.iter().map(|gain| gain / unit_uv).collect::<Vec<_>>());
    Ok(Levels { columns: good.iter().map(|&channel| columns[channel]).collect(), good, faults, unit_uv })
}

/// Drops from the pass the pieces with a transient. Gives each channel that fails at times and is to be left out, with
/// its fault and when that was first seen.
fn leave_out_lapses(
    pass: &mut Pass,
    channels: usize,
    filtered: impl Fn(u64) -> Result<Buffer<f32, 2>> + Sync,
) -> Result<Vec<(usize, Fault, f64)>> {
    let (run, mut noise, mut variances) = (pass.run, Vec::new(), Vec::new());
    let work = |piece: u64| {
        let traces = filtered(piece)?;
        let (noise, variance) = (noise_level(&traces)?, variance(&traces)?);
        Ok((noise.to_vec()?, variance.to_vec()?))
    };
    pass.driver.stream(&pass.pieces, work, |_, piece| {
        noise.push(piece.0);
        variances.push(piece.1);
        Ok(())
    })?;
    // With no covariance, none is taken for a duplicate, as two that share a transient would be.
    let found = find_bad_channels(&typical(&noise, channels), &vec![false; channels], &vec![0.0; channels * channels])?;
    let mut sound: Vec<usize> = (0..channels).filter(|&channel| found[channel].is_none()).collect();
    let timed =
        |Lapse { channel, piece, fault }| (channel, fault, pass.reader.chunks.middle_s(pass.pieces[piece], run.rate));
    let mut lapsed: Vec<_> = lapses(&noise, channels, &sound).into_iter().map(timed).collect();
    if lapsed.len() > (channels / FEW_LAPSES).max(1) {
        let (channel, fault, seconds) = lapsed[0];
        run.warn(format!(
            "{} channels fail at times, and were sorted all the same, so units near them may be split or incomplete: \
             near {seconds:.0} s, channel {} is {fault}",
            lapsed.len(),
            run.source.info().channels[channel]
        ));
        lapsed.clear();
    }
    sound.retain(|&channel| lapsed.iter().all(|lapse| lapse.0 != channel));
    let sorted = if run.settings.exclude_bad_channels { sound } else { (0..channels).collect() };
    let calm = pass.pieces.iter().zip(calm(&variances, channels, &sorted));
    pass.pieces = calm.filter_map(|(&piece, calm)| calm.then_some(piece)).collect();
    Ok(lapsed)
}
