//! How well the sorter does on a lab's own noise: known units are added to the recording, and looked for.

use spikecube_analysis::metrics::compare;
use spikecube_core::Device;
use spikecube_model::{Source, SourceInfo};
use spikecube_simulate::{Donor, Injected, Population};

use crate::{Error, Label, Observer, Options, Result, Sorted, Unit, Warning, sort};

/// The sizes of the added units, in turn: their peak over the noise of the band-passed, referenced traces.
const SNRS: [f64; 6] = [4.0, 6.0, 8.0, 12.0, 16.0, 24.0];
/// One unit is added for this many channels, so that they crowd the probe little more than it was.
const CHANNELS_PER_UNIT: usize = 8;
/// A small probe is sorted several times, with other units, until this many were tried or this often.
const FEWEST_UNITS: usize = 18;
const MOST_SORTS: usize = 18;
/// In less time the slowest added units fire too few spikes to be learnt.
const SHORTEST_S: f64 = 5.0;

/// A unit lends its shape if it is good and has this many spikes, which leave little noise in its mean.
const DONOR_SPIKES: usize = 100;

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
    /// The warnings of the sort of the recording itself.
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

/// The shapes of a sort's good units, the largest first.
fn donors(sorted: &Sorted) -> Vec<Donor> {
    let preprocessing = &sorted.model.preprocessing;
    let template = |unit: &Unit| &sorted.model.templates.list[unit.template];
    let is_donor = |unit: &&Unit| unit.label == Label::Good && unit.spikes >= DONOR_SPIKES;
    let mut units: Vec<&Unit> = sorted.units.iter().filter(is_donor).collect();
    units.sort_by(|a, b| template(b).energy().total_cmp(&template(a).energy()));
    let donor = |unit: &Unit| {
        let mut channels = Vec::new();
        let mut waveform = Vec::new();
        for (&channel, row) in template(unit).channels.iter().zip(unit.waveform.chunks(preprocessing.samples())) {
            let channel = &preprocessing.channels[channel as usize];
            if channel.noise > 0.0 {
                channels.push(channel.index);
                waveform.extend(row.iter().map(|value| value / (channel.noise * preprocessing.unit_uv) as f32));
            }
        }
        Donor::new(channels, waveform, preprocessing.before)
    };
    units.into_iter().map(donor).collect()
}

/// Adds units of several sizes to a recording as it is read, sorts it, and scores those units.
///
/// The recording is first sorted as it is. The added units take the shapes of its good units, elsewhere on the probe, and
/// drift with its tissue. Nothing is written. Fails as [`sort`] does, on less than 5 s, and where no channel has noise.
pub fn validate(
    source: &dyn Source,
    device: &Device,
    options: &Options,
    observer: &dyn Observer,
) -> Result<Validation> {
    let range = options.stream(source, device, observer)?.range();
    let seconds = (range.end - range.start) as f64 / source.info().sample_rate;
    if seconds < SHORTEST_S {
        return Err(Error::invalid(format!(
            "{seconds:.2} s hold too few spikes to validate on: give {SHORTEST_S} s or more"
        )));
    }
    let own = sort(source, device, options, observer)?;
    let mut donors = donors(&own);
    let preprocessing = &own.model.preprocessing;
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
    info.probe = Some(preprocessing.probe.clone());
    let placed = Described(source, info);

    let mut validation = Validation { trials: Vec::new(), warnings: own.warnings.clone() };
    for round in 0..FEWEST_UNITS.div_ceil(each).min(MOST_SORTS) {
        let snrs: Vec<f64> = SNRS.into_iter().cycle().skip(round * each).take(each).collect();
        let mut population = Population::with_snrs(&snrs);
        population.seed = round as u64;
        let hybrid = Injected::in_tissue(&placed, &noise, &population, &donors, &own.model.motion)?;
        let sorted = sort(&hybrid, device, options, observer)?;
        let comparison = compare(&hybrid.truth().sorting(range.clone()), &sorted.sorting)?;
        let trials =
            comparison.true_units.iter().map(|unit| Trial { snr: snrs[unit.unit as usize], accuracy: unit.accuracy });
        validation.trials.extend(trials);
        let lent = each.checked_rem(donors.len()).unwrap_or(0);
        donors.rotate_left(lent);
    }
    validation.trials.sort_by(|a, b| a.snr.total_cmp(&b.snr));
    Ok(validation)
}
