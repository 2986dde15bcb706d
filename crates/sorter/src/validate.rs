//! How well the sorter does on a lab's own noise: known units are added to the recording, and looked for.

use spikecube_analysis::metrics::compare;
use spikecube_core::Device;
use spikecube_model::{Source, SourceInfo};
use spikecube_simulate::{Injected, Population};

use crate::{Error, Observer, Options, Result, Warning, calibrate, sort};

/// The sizes of the added units, in turn: their peak over the noise of the band-passed, referenced traces.
const SNRS: [f64; 6] = [4.0, 6.0, 8.0, 12.0, 16.0, 24.0];
/// One unit is added for this many channels, so that they crowd the probe little more than it was.
const CHANNELS_PER_UNIT: usize = 8;
/// A small probe is sorted several times, with other units, until this many were tried or this often.
const FEWEST_UNITS: usize = 18;
const MOST_SORTS: usize = 18;
/// In less time the slowest added units fire too few spikes to be learnt.
const SHORTEST_S: f64 = 5.0;

/// One unit that [`validate`] added.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Trial {
    /// Its peak over the noise of the band-passed, referenced traces.
    pub snr: f64,
    /// `matched / (true + found − matched)` of the unit that it was paired with; 0 if none agreed by half.
    pub accuracy: f64,
}

/// What [`validate`] found.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Validation {
    /// The added units, by ascending SNR.
    pub trials: Vec<Trial>,
    /// The warnings of the first sort.
    pub warnings: Vec<String>,
}

/// A source under another description.
struct Described<'a>(&'a dyn Source, SourceInfo);

impl Source for Described<'_> {
    fn info(&self) -> &SourceInfo {
        &self.1
    }

    fn read(&self, first: u64, out: &mut [u8]) -> spikecube_model::Result<()> {
        self.0.read(first, out)
    }
}

/// Adds simulated units of several sizes to a recording as it is read, sorts it, and scores those units.
///
/// The added units do not drift with the tissue, so on a recording that does the figures are too low. Nothing is
/// written. Fails as [`sort`] does, on less than 5 s, and where no channel has noise.
pub fn validate(
    source: &dyn Source,
    device: &Device,
    options: &Options,
    observer: &dyn Observer,
) -> Result<Validation> {
    let stream = options.stream(source, device, observer)?;
    let range = stream.range();
    let seconds = (range.end - range.start) as f64 / source.info().sample_rate;
    if seconds < SHORTEST_S {
        return Err(Error::invalid(format!(
            "{seconds:.2} s hold too few spikes to validate on: give {SHORTEST_S} s or more"
        )));
    }
    let preprocessing = calibrate(&stream, &(&options.settings).into())?.value;
    // In stored units.
    let mut noise = vec![0.0; source.info().channels.len()];
    for channel in &preprocessing.channels {
        noise[channel.index] = channel.noise / channel.gain.abs();
    }
    if noise.iter().all(|&level| level <= 0.0) {
        return Err(Error::invalid(Warning::AllFlat.to_string()));
    }
    let each = preprocessing.channels.len().div_ceil(CHANNELS_PER_UNIT);
    let mut info = source.info().clone();
    info.probe = Some(preprocessing.probe);
    let placed = Described(source, info);

    let mut validation = Validation { trials: Vec::new(), warnings: Vec::new() };
    for round in 0..FEWEST_UNITS.div_ceil(each).min(MOST_SORTS) {
        let snrs: Vec<f64> = SNRS.into_iter().cycle().skip(round * each).take(each).collect();
        let mut population = Population::with_snrs(&snrs);
        population.seed = round as u64;
        let hybrid = Injected::new(&placed, &noise, &population)?;
        let sorted = sort(&hybrid, device, options, observer)?;
        let comparison = compare(&hybrid.truth().sorting(range.clone()), &sorted.sorting)?;
        let trials =
            comparison.true_units.iter().map(|unit| Trial { snr: snrs[unit.unit as usize], accuracy: unit.accuracy });
        validation.trials.extend(trials);
        if round == 0 {
            validation.warnings = sorted.warnings;
        }
    }
    validation.trials.sort_by(|a, b| a.snr.total_cmp(&b.snr));
    Ok(validation)
}
