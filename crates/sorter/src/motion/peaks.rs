//! The large spikes of each chunk, and where they are.

use spikecube_core::Device;
use spikecube_model::Preprocessing;
use spikecube_synapse::{
    Neighbourhoods, Spikes,
    features::Basis,
    locate::{LocateOptions, locate_spikes},
};

use crate::{
    Polarity, Result,
    detect::{Finder, basis},
    preprocess::Cleaner,
    stream::{Chunk, Stream},
};

/// Only spikes this far above the noise are placed well enough.
const THRESHOLD: f64 = 6.0;

/// A large spike.
#[derive(Clone, Copy)]
pub(crate) struct Peak {
    pub channel: usize,
    pub time_s: f64,
    pub x_um: f32,
    pub depth_um: f32,
    pub amplitude: f32,
}

/// Finds and places the large spikes of chunks, from any thread.
pub(crate) struct PeakFinder<'a> {
    preprocessing: &'a Preprocessing,
    near: &'a Neighbourhoods,
    polarity: Polarity,
    cleaner: Cleaner,
    basis: Basis<f32>,
}

impl<'a> PeakFinder<'a> {
    pub fn new(
        device: &Device,
        preprocessing: &'a Preprocessing,
        near: &'a Neighbourhoods,
        polarity: Polarity,
    ) -> Result<Self> {
        Ok(Self {
            cleaner: Cleaner::new(device, preprocessing)?,
            basis: basis(device, preprocessing)?,
            preprocessing,
            near,
            polarity,
        })
    }

    /// A chunk's large spikes, and their features if those are wanted.
    pub fn find(&self, chunk: &Chunk, with_features: bool) -> Result<(Vec<Peak>, Vec<f32>)> {
        let &Self { preprocessing, near, polarity, .. } = self;
        let cleaned = self.cleaner.clean(chunk)?;
        let device = cleaned.traces.device();
        let height = |(at, channel): (usize, &spikecube_model::SortedChannel)| {
            let louder = if cleaned.levels.is_loud(at) { cleaned.levels.peak(at).sqrt() } else { 1.0 };
            THRESHOLD * channel.noise * f64::from(louder)
        };
        let finder =
            Finder::new(device, preprocessing, preprocessing.channels.iter().enumerate().map(height), polarity)?;
        let mut found = finder.find(&cleaned.traces, near, chunk.own.clone())?;
        found.retain(|&(sample, _)| !cleaned.is_spoilt(sample as usize));
        let spikes = Spikes::from_pairs(device, found.iter().copied())?;
        let features = self.basis.transform(&cleaned.traces, &spikes, near)?;
        let places = locate_spikes(&features, &spikes, near, &LocateOptions::default())?.to_vec()?;
        let time_s = chunk.middle_s(preprocessing.sample_rate);
        let peak = |(&(_, channel), &[x_um, depth_um, _, amplitude]): (&(u32, u32), &[f32; 4])| Peak {
            channel: channel as usize,
            time_s,
            x_um,
            depth_um,
            amplitude,
        };
        let peaks: Vec<Peak> = found.iter().zip(places.as_chunks().0).map(peak).collect();
        Ok((peaks, if with_features { features.to_vec()? } else { Vec::new() }))
    }
}

/// Hands the large spikes of each of `chunks` to `take`, in order, and their features on `near` if those are wanted.
pub(super) fn find_peaks(
    stream: &Stream,
    preprocessing: &Preprocessing,
    near: &Neighbourhoods,
    chunks: &[u64],
    polarity: Polarity,
    with_features: bool,
    mut take: impl FnMut(&[Peak], &[f32]),
) -> Result<()> {
    let finder = PeakFinder::new(stream.device(), preprocessing, near, polarity)?;
    let work = |chunk: &Chunk| finder.find(chunk, with_features);
    stream.run(chunks, work, |(peaks, features)| {
        take(&peaks, &features);
        Ok(())
    })
}
