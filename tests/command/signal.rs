//! Small simulated recordings, as files.

use std::ops::Range;

use spikecube_model::{Probe, Sorting, Source};
use spikecube_simulate::{GivenUnit, Options, Population, Simulation, probes};

use crate::lab::Lab;

/// About half the usual rate, for half the work.
pub const RATE: u64 = 16_000;

/// Clean noise, and a unit at an SNR of 15 that fires at about 25 Hz in front of each of `channels`.
pub fn units_at(probe: Probe, seconds: f64, channels: &[usize]) -> Options {
    let mut options = Options::new(probe, seconds);
    (options.sample_rate, options.population) = (RATE as f64, Population::new(0));
    options.population.rate_hz = 25.0..=25.0;
    for &channel in channels {
        let mut unit = GivenUnit::new(15.0);
        unit.channel = Some(channel);
        options.population.given.push(unit);
    }
    options
}

/// A tetrode with two clear units.
pub fn tetrode(seconds: f64) -> Options {
    units_at(probes::tetrode(), seconds, &[0, 3])
}

/// A tetrode with one large unit that fires at exactly these samples.
pub fn firing_at(samples: u64, times: &[u64]) -> Options {
    let mut options = units_at(probes::tetrode(), samples as f64 / RATE as f64, &[]);
    options.population.given.push(GivenUnit::at(0, 25.0, times.to_vec()));
    options
}

/// A simulation's samples, which a test may spoil before it saves them.
pub struct Signal {
    /// `[sample, channel]`.
    pub values: Vec<i16>,
    pub truth: Sorting,
    pub probe: Probe,
}

impl Signal {
    pub fn new(options: &Options) -> Self {
        let simulation = Simulation::new(options).unwrap();
        let mut values = vec![0; simulation.info().samples as usize * options.probe.channels()];
        simulation.read(0, bytemuck::cast_slice_mut(&mut values)).unwrap();
        Self { values, truth: simulation.truth().sorting(0..u64::MAX), probe: options.probe.clone() }
    }

    pub fn frames(&mut self) -> impl Iterator<Item = &mut [i16]> {
        self.values.chunks_mut(self.probe.channels())
    }

    /// Adds `counts` of each sample and channel, over these samples.
    pub fn add(&mut self, samples: Range<u64>, counts: impl Fn(u64, usize) -> f64) {
        for (frame, sample) in self.frames().skip(samples.start as usize).zip(samples) {
            for (channel, value) in frame.iter_mut().enumerate() {
                *value = value.saturating_add(counts(sample, channel).round() as i16);
            }
        }
    }

    /// Writes `data.bin` and `probe.csv`, and gives the arguments that open them.
    pub fn save(&self, lab: &Lab) -> String {
        self.save_as(lab, |value| value)
    }

    /// As [`Signal::save`], among so many unused columns that a chunk takes wgpu's way for large uploads.
    pub fn save_wide(&self, lab: &Lab) -> String {
        const COLUMNS: usize = 160;
        let (channels, rate) = (self.probe.channels(), self.truth.sample_rate());
        let frames = self.values.chunks(channels).flat_map(|frame| frame.iter().chain(&[0; COLUMNS][channels..]));
        lab.put("data.bin", bytemuck::cast_slice(&frames.copied().collect::<Vec<_>>()));
        let sites = self.probe.positions().iter().enumerate().map(|(channel, site)| format!("{channel}: {site:?}, "));
        let (used, sites) = (Vec::from_iter(0..channels), sites.collect::<String>());
        lab.put("probe.prb", format!("channel_groups = {{0: {{'channels': {used:?}, 'geometry': {{{sites}}}}}}}"));
        format!("data.bin --probe probe.prb --channels {COLUMNS} --sample-rate {rate}")
    }

    /// As [`Signal::save`], with each value converted.
    pub fn save_as<T: bytemuck::Pod>(&self, lab: &Lab, convert: impl Fn(i16) -> T) -> String {
        lab.put("data.bin", bytemuck::cast_slice(&self.values.iter().copied().map(convert).collect::<Vec<_>>()));
        save_probe(lab, &self.probe);
        format!("data.bin --probe probe.csv --sample-rate {}", self.truth.sample_rate())
    }
}

/// Writes `probe.csv`.
pub fn save_probe(lab: &Lab, probe: &Probe) {
    let rows = probe.positions().iter().zip(probe.shanks()).map(|([x, y], shank)| format!("{x},{y},{shank}\n"));
    lab.put("probe.csv", format!("x,y,shank\n{}", rows.collect::<String>()));
}
