//! The local field potential of a wide-band recording.

use spikecube_core::Device;
use spikecube_model::{SampleType, Source, Warning};
use spikecube_ops::{
    filter::{Band, Sos, ZeroPhase},
    ingest::{Column, Ingest},
};

use super::{Layout, Target, Written};
use crate::{
    Error, Observer, Options, Output, Result,
    stream::{Chunk, Stream, StreamOptions},
};

/// The band and the rate of a Neuropixels probe's own LFP, which the field's tools expect.
const CUTOFF_HZ: f64 = 500.0;
const RATE_HZ: f64 = 2500.0;
/// Run both ways, this order leaves under 0.002 % of what would fold back into the band.
const FILTER_ORDER: usize = 4;
/// The filter has settled once its response has fallen to this share.
const SETTLED: f64 = 1e-5;
/// Values that are wider than 16 bits are scaled by the largest in so many chunks, with room for this multiple of it.
const SAMPLED_CHUNKS: u64 = 20;
const HEADROOM: f64 = 4.0;

pub(super) fn write(
    source: &dyn Source,
    output: &Output,
    device: &Device,
    options: &Options,
    observer: &dyn Observer,
) -> Result<Written> {
    let info = source.info();
    source.check_sortable()?;
    if !options.events.is_empty() {
        return Err(Error::invalid("stimuli are subtracted only from the spike band: leave --events out"));
    }
    let design = Sos::butterworth(FILTER_ORDER, Band::LowPass(CUTOFF_HZ), info.sample_rate)?;
    let &Options { start_s, end_s, memory_budget, .. } = options;
    let stream_options = StreamOptions { chunk_s: options.settings.chunk_s, start_s, end_s, memory_budget };
    let stream = Stream::new(source, device, design.settling(SETTLED), &stream_options, observer)?;
    let mut target = Target::open(output)?;
    target.warnings.extend(stream.warnings().iter().map(Warning::to_string));

    // Traces are in stored units of the channel with the coarsest steps.
    let gains = info.uv_per_bit.clone().unwrap_or(vec![1.0; info.channels.len()]);
    let unit_uv = gains.iter().map(|gain| gain.abs()).fold(f64::MIN_POSITIVE, f64::max);
    let zero = if info.sample_type == SampleType::U16 { -f64::from(i16::MIN) } else { 0.0 };
    let columns: Vec<_> =
        info.channels.iter().zip(gains).map(|(&at, gain)| Column::new(at, zero, gain / unit_uv)).collect();
    let ingest = Ingest::new(device, info.stored_channels, &columns)?;
    let filter = ZeroPhase::new(device, &design)?;
    let filtered = |chunk: &Chunk| Ok(filter.apply(&chunk.frames.ingest(&ingest)?)?);

    let mut bit = 1.0;
    if info.sample_type.bytes() > size_of::<i16>() {
        stream.begin("calibration")?;
        let largest = |values: Vec<f32>| values.into_iter().map(f32::abs).fold(f32::MIN_POSITIVE, f32::max);
        let peaks =
            stream.map(&stream.chunks().sample(SAMPLED_CHUNKS), |chunk| Ok(largest(filtered(chunk)?.to_vec()?)))?;
        bit = HEADROOM * f64::from(largest(peaks)) / f64::from(i16::MAX);
    }
    let layout = Layout {
        band_hz: [0.0, CUTOFF_HZ],
        columns: info.channels.clone(),
        probe: info.probe.clone(),
        step: (info.sample_rate / RATE_HZ).round() as u64,
        bit,
        unit_uv,
    };
    target.write(&stream, layout, filtered)
}
