//! Writing a recording's cleaned spike band, or its LFP, as `int16`.

mod lfp;
mod spike_band;

use spikecube_core::{Buffer, Device};
use spikecube_io::cleaned::{Description, Writer};
use spikecube_model::{Probe, Source};

use crate::{
    Observer, Options, Output, Result,
    stream::{Chunk, Stream},
};

/// What [`clean_to_folder`] keeps of the signal.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum Band {
    /// What a sort sees before it whitens: band-passed, aligned in time and referenced, without tones, given stimuli and
    /// bad channels, and moved back against the drift.
    #[default]
    Spikes,
    /// Every channel below 500 Hz, at about 2.5 kHz, with no reference and no correction of motion.
    Lfp,
}

/// What [`clean_to_folder`] wrote.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Written {
    /// What the folder holds.
    pub description: Description,
    /// What the user should know.
    pub warnings: Vec<String>,
}

/// What a band's traces are, and how they are stored.
struct Layout {
    band_hz: [f64; 2],
    columns: Vec<usize>,
    probe: Option<Probe>,
    /// One frame in this many is kept.
    step: u64,
    /// The size of a stored unit, in the units of the traces, and that of one of those in µV.
    bit: f64,
    unit_uv: f64,
}

/// The folder that is being written, and what goes with its traces.
struct Target<'a> {
    output: &'a Output,
    writer: Writer,
    warnings: Vec<String>,
}

impl Target<'_> {
    /// Stores what `traces` makes of each chunk, which is `[channel, sample]`.
    fn write(
        mut self,
        stream: &Stream,
        layout: Layout,
        traces: impl Fn(&Chunk) -> Result<Buffer<f32, 2>> + Sync,
    ) -> Result<Written> {
        let info = stream.info();
        let range = stream.range();
        let channels = layout.columns.len();
        let scale = layout.bit.recip() as f32;
        let stored = |chunk: &Chunk| {
            let values = traces(chunk)?.to_vec()?;
            let samples = values.len() / channels;
            let since_start = chunk.first_frame - range.start;
            let skipped = (since_start.next_multiple_of(layout.step) - since_start) as usize;
            let kept = chunk.own.clone().skip(skipped).step_by(layout.step as usize);
            let mut frames = Vec::with_capacity(kept.len() * channels);
            for sample in kept {
                // The cast saturates.
                frames.extend(values[sample..].iter().step_by(samples).map(|value| (value * scale).round() as i16));
            }
            Ok(frames)
        };
        let mut clipped = 0;
        stream.begin("writing")?;
        stream.run(&stream.chunks().all(), stored, |frames| {
            clipped += frames.iter().filter(|&&value| value == i16::MIN || value == i16::MAX).count();
            Ok(self.writer.push(&frames)?)
        })?;
        if clipped > 0 {
            self.warnings.push(format!("{clipped} values reach the limit of int16, and are cut off there"));
        }
        let timeline = self.output.origin.timeline_of(info)?.thinned(range.clone(), layout.step);
        let rate = info.sample_rate / layout.step as f64;
        let mut description = Description::new(rate, layout.band_hz, layout.columns, timeline);
        description.samples = (range.end - range.start).div_ceil(layout.step);
        description.uv_per_bit = info.uv_per_bit.as_ref().map(|_| layout.bit * layout.unit_uv);
        description.probe = layout.probe;
        self.writer.finish(&description)?;
        Ok(Written { description, warnings: self.warnings })
    }

    fn open(output: &Output) -> Result<Target<'_>> {
        let writer = Writer::create(&output.folder, output.overwrite, &output.origin.files)?;
        Ok(Target { output, writer, warnings: output.origin.warnings.clone() })
    }
}

/// Writes one band of a recording into a folder that [`Recording::open`](spikecube_io::Recording::open) and
/// SpikeInterface's `load` both open.
///
/// Fails as [`sort`](crate::sort) and [`Writer::create`] do, and on a full disk. An unfinished folder is not resumed.
pub fn clean_to_folder(
    source: &dyn Source,
    band: Band,
    output: &Output,
    device: &Device,
    options: &Options,
    observer: &dyn Observer,
) -> Result<Written> {
    output.origin.timeline_of(source.info())?;
    match band {
        Band::Spikes => spike_band::write(&options.stream(source, device, observer)?, output, options),
        Band::Lfp => lfp::write(source, output, device, options, observer),
    }
}
