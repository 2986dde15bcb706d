//! Compiling a sort's kernels on several threads, the first time that they are needed.
//!
//! Each step calls some operations as the stages will, on silent traces. One that is left out is only compiled later.

use std::{sync::Mutex, thread};

use spikecube_core::{Buffer, Device, Packed, gather};
use spikecube_model::Preprocessing;
use spikecube_ops::{
    filter::Fir,
    linalg::Covariance,
    spatial::{ChannelMatrix, CommonReference},
    stats::{cross_correlation, noise_level, variance},
};
use spikecube_synapse::{
    Neighbourhoods, Spikes,
    average::WaveformSums,
    detect::MatchedFilter,
    features::Basis,
    locate::{LocateOptions, locate_spikes},
    matching::{MatchOptions, Template, TemplateSet, match_templates},
};

use crate::{
    CalibrateOptions, Polarity, Result, Settings,
    detect::{Finder, window},
    learn::FOOTPRINTS_UM,
    matcher::search_step,
    preprocess::{Meter, band_pass, whitening_reach},
    stream::Stream,
};

/// Enough for every launch of a scan.
const SAMPLES: usize = 4096;
const SPIKE: (u32, u32) = (SAMPLES as u32 / 2, 0);
/// The driver does its part of the compiling for one kernel at a time, so more than this only hold up the sort's own.
const MOST_COMPILERS: usize = 3;

/// In the order that a sort needs them, after the few with which it starts.
const STEPS: [fn(&mut Rehearsal) -> Result<()>; 17] = [
    |on| Ok(noise_level(&on.traces).map(drop)?),
    |on| Ok(band_pass(on.device, on.outline)?.apply(&on.traces).map(drop)?),
    |on| Meter::new(on.outline.sample_rate).floors(&on.traces).map(drop),
    |on| Ok(variance(&on.traces).map(drop)?),
    |on| Ok(Covariance::new(on.device, on.channels())?.add(&on.traces, 0..SAMPLES)?),
    |on| on.reference(),
    |on| on.filter(),
    |on| on.across_channels(),
    |on| on.detection(Polarity::Both),
    |on| on.matched_filter(&FOOTPRINTS_UM[..1]),
    |on| on.correlation(),
    |on| on.detection(on.polarity),
    |on| on.localisation(),
    |on| on.matched_filter(&FOOTPRINTS_UM),
    |on| on.matching(),
    |on| Ok(Packed::new(&on.traces)?.unpack().map(drop)?),
    |on| Ok(WaveformSums::new(on.device, &on.near, window(on.outline)?, &[0])?.add(&on.traces, &[SPIKE])?),
];

struct Rehearsal<'a> {
    device: &'a Device,
    outline: &'a Preprocessing,
    polarity: Polarity,
    near: Neighbourhoods,
    traces: Buffer<f32, 2>,
}

impl<'a> Rehearsal<'a> {
    fn new(device: &'a Device, outline: &'a Preprocessing, polarity: Polarity) -> Result<Self> {
        let channels = outline.probe.channels();
        Ok(Self {
            near: Neighbourhoods::new(device, &outline.probe, outline.radius_um, outline.max_channels)?,
            traces: Buffer::from_slice(device, [channels, SAMPLES], &vec![0.0; channels * SAMPLES])?,
            device,
            outline,
            polarity,
        })
    }

    fn channels(&self) -> usize {
        self.traces.shape()[0]
    }

    fn reference(&mut self) -> Result<()> {
        let shanks: Vec<usize> = self.outline.probe.shanks().iter().map(|&shank| shank as usize).collect();
        Ok(CommonReference::median(self.device, &shanks, &[])?.apply(&mut self.traces)?)
    }

    fn across_channels(&self) -> Result<()> {
        let rows = (0..self.channels()).map(|channel| vec![(channel, 1.0)]).collect();
        Ok(ChannelMatrix::new(self.device, self.channels(), rows)?.apply(&self.traces).map(drop)?)
    }

    fn filter(&self) -> Result<()> {
        let reach = whitening_reach(self.outline);
        Ok(Fir::correlation(self.device, &vec![1.0; 2 * reach + 1], reach)?.apply(&self.traces).map(drop)?)
    }

    fn matched_filter(&self, sizes_um: &[f64]) -> Result<()> {
        let waveform = vec![1.0; self.outline.samples()];
        let filter = MatchedFilter::new(self.device, &self.outline.probe, &waveform, self.outline.before, sizes_um)?;
        Ok(filter.apply(&self.traces).map(drop)?)
    }

    fn correlation(&self) -> Result<()> {
        gather(&self.traces, &Buffer::from_slice(self.device, [1], &[0])?)?;
        Ok(cross_correlation(&self.traces, &[(0, 0)], 2 * whitening_reach(self.outline)).map(drop)?)
    }

    fn detection(&self, polarity: Polarity) -> Result<()> {
        let heights = (0..self.channels()).map(|_| 1.0);
        Finder::new(self.device, self.outline, heights, polarity)?.find(&self.traces, &self.near, 0..SAMPLES).map(drop)
    }

    fn localisation(&self) -> Result<()> {
        let window = window(self.outline)?;
        let spikes = Spikes::from_pairs(self.device, [SPIKE])?;
        let basis = Basis::<f32>::new(self.device, window, &vec![1.0; window.samples()])?;
        let features = basis.transform(&self.traces, &spikes, &self.near)?;
        Ok(locate_spikes(&features, &spikes, &self.near, &LocateOptions::default()).map(drop)?)
    }

    fn matching(&mut self) -> Result<()> {
        let window = window(self.outline)?;
        let template = Template::new(vec![0], vec![1.0; window.samples()])?;
        let set = TemplateSet::new(self.device, self.channels(), window, &[template])?;
        let mut options = MatchOptions::default();
        options.search_step = search_step(self.outline);
        Ok(match_templates(&mut self.traces, &set, &options).map(drop)?)
    }
}

/// Does `work`, while other threads compile what a sort of the stream will need, unless that is in the kernel cache.
pub(crate) fn rehearsing<T>(stream: &Stream, settings: &Settings, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let outline = CalibrateOptions::from(settings).outline(stream.info())?;
    let polarity = settings.polarity;
    let count = (rayon::current_num_threads() - 1).min(MOST_COMPILERS);
    let steps = Mutex::new(STEPS.iter());
    let next_step = || steps.lock().ok()?.next();
    let rehearse = |device: &Device| -> Result<()> {
        let mut rehearsal = Rehearsal::new(device, &outline, polarity)?;
        while let Some(step) = next_step() {
            step(&mut rehearsal)?;
            device.sync()?;
        }
        Ok(())
    };
    thread::scope(|scope| {
        for compiler in stream.device().compilers("sort", count as u16) {
            // What fails here fails again in the sort, if it matters there.
            scope.spawn(|| compiler.run(|device| _ = rehearse(device)));
        }
        let result = work();
        // A sort that was stopped waits only for the steps under way.
        while next_step().is_some() {}
        result
    })
}

#[cfg(test)]
mod tests {
    use spikecube_model::MemorySource;

    use super::*;

    #[test]
    fn every_step_runs() -> Result<()> {
        let values = [0i16; 4];
        let source = MemorySource::new(30_000.0, 4, &values)?;
        let outline = CalibrateOptions::default().outline(spikecube_model::Source::info(&source))?;
        let device = Device::host();
        let mut rehearsal = Rehearsal::new(&device, &outline, Polarity::Negative)?;
        assert_eq!(STEPS.iter().find_map(|step| step(&mut rehearsal).err()).map(|error| error.to_string()), None);
        Ok(())
    }
}
