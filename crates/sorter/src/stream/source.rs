//! The limits of a stream, and a look at a few stored frames.

use std::ops::Range;

use bytemuck::Pod;
use spikecube_model::{SampleType, Source, SourceInfo};

use crate::{Error, Result};

const MOST_CHANNELS: usize = 8_192;
const MOST_DAYS: f64 = 60.0;
const RATES_HZ: Range<f64> = 5_000.0..150_001.0;

pub(crate) fn check_source(source: &dyn Source) -> Result<()> {
    let info = source.info();
    source.check_sortable()?;
    info.check()?;
    let channels = info.channels.len();
    let rate = info.sample_rate;
    let refuse = |message: String| Err(Error::invalid(message));
    if !(1..=MOST_CHANNELS).contains(&channels) {
        return refuse(format!("the recording has {channels} neural channels: a sort takes 1 to {MOST_CHANNELS}"));
    }
    if !RATES_HZ.contains(&rate) {
        return refuse(format!("the sample rate is {rate} Hz: spikes are sorted at 5000 to 150000 Hz"));
    }
    if info.samples == 0 {
        return refuse("the recording has no samples".into());
    }
    Ok(())
}

/// The frames between two times, of which there must be some.
pub(super) fn frames_between(info: &SourceInfo, start_s: Option<f64>, end_s: Option<f64>) -> Result<Range<u64>> {
    let length = info.seconds();
    let start = start_s.unwrap_or(0.0);
    let frame = |seconds: f64| ((seconds * info.sample_rate).round() as u64).min(info.samples);
    let range = frame(start)..end_s.map_or(info.samples, frame);
    if start.is_nan() || start < 0.0 || range.is_empty() {
        let end = end_s.unwrap_or(length);
        return Err(Error::invalid(format!(
            "there is nothing to sort from {start} s to {end} s: start before the end, within 0 to {length} s"
        )));
    }
    let days = (range.end - range.start) as f64 / info.sample_rate / 86_400.0;
    if days > MOST_DAYS {
        return Err(Error::invalid(format!(
            "{days:.1} days are too long for one sort: give a start and end at most {MOST_DAYS} days apart"
        )));
    }
    Ok(range)
}

/// A few frames as they are stored, `[frame, column]`, on the host.
pub(crate) fn stored_values(source: &dyn Source, frames: Range<u64>) -> Result<Vec<f32>> {
    fn read<T: Pod>(source: &dyn Source, frames: Range<u64>, widen: impl Fn(T) -> f32) -> Result<Vec<f32>> {
        let mut stored = vec![T::zeroed(); (frames.end - frames.start) as usize * source.info().stored_channels];
        source.read(frames.start, bytemuck::cast_slice_mut(&mut stored))?;
        Ok(stored.into_iter().map(widen).collect())
    }
    match source.info().sample_type {
        SampleType::I16 => read::<i16>(source, frames, f32::from),
        SampleType::U16 => read::<u16>(source, frames, f32::from),
        SampleType::I32 => read(source, frames, |value: i32| value as f32),
        _ => read(source, frames, |value: f32| value),
    }
}
