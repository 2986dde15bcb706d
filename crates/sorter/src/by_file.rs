//! The units of a joined recording, file by file.

use std::{collections::BTreeMap, ops::Range};

use rayon::prelude::*;
use spikecube_analysis::{
    curate::DUPLICATE_MS,
    metrics::{Measures, Quality, Train},
};
use spikecube_base::median;
use spikecube_core::Device;
use spikecube_model::{Label, Probe, SortModel, Warning};
use spikecube_synapse::Neighbourhoods;

use crate::{Curated, Error, FEATURE_COMPONENTS, Matched, Outcome, Result, Unit, matcher::feature_neighbourhoods};

/// Each side of a boundary takes in whole files until it has the features of this many spikes.
const FEWEST_SPIKES: usize = 20;
/// One neuron's waveform changes by up to this much, and by this much more for each µm that the tissue has moved, since
/// the probe samples it coarsely; but seldom by more than this in all. From simulated tissue.
const STILL_CHANGE: f64 = 0.04;
const CHANGE_PER_UM: f64 = 0.015;
const MOST_CHANGE: f64 = 0.2;
/// A unit whose rate changes by this factor as well is allowed nothing for the motion: what is left of a template's spikes
/// once its neuron has gone are those of others that look most like it.
const RATE_FACTOR: f64 = 4.0;
/// A change counts beyond this many times what noise adds to it on average.
const NOISE_MARGIN: f64 = 2.0;

/// One unit in one of the files of a joined recording.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct UnitInFile {
    /// The unit's id.
    pub unit: u32,
    /// The file, counted from 1.
    pub file: usize,
    /// Its metrics there, in the order of [`UnitInFile::METRICS`]; NaN where there are too few spikes to tell.
    pub metrics: [f64; UnitInFile::METRICS.len()],
    /// Whether it may be another neuron than in the file before.
    pub has_changed: bool,
}

impl UnitInFile {
    /// The names of its metrics.
    pub const METRICS: [&str; 8] = [
        "num_spikes",
        "firing_rate",
        "peak_amplitude",
        "depth",
        "isi_violations_ratio",
        "rp_contamination",
        "amplitude_cutoff",
        "waveform_change",
    ];
}

/// Sums over some of a unit's spikes.
#[derive(Clone, Default)]
struct Sums {
    frames: u64,
    spikes: usize,
    /// Those whose features are known, with the sums of their displacements, features and squared features.
    sampled: usize,
    displacement_um: f64,
    features: Vec<f64>,
    squares: f64,
}

impl Sums {
    fn add(&mut self, other: &Self) {
        self.frames += other.frames;
        self.spikes += other.spikes;
        self.sampled += other.sampled;
        self.displacement_um += other.displacement_um;
        self.features.resize(self.features.len().max(other.features.len()), 0.0);
        self.features.iter_mut().zip(&other.features).for_each(|(sum, value)| *sum += value);
        self.squares += other.squares;
    }

    /// The first files that hold enough sampled spikes between them.
    fn enough<'a>(mut files: impl Iterator<Item = &'a Self>) -> Option<Self> {
        let mut sums = Self::default();
        while sums.sampled < FEWEST_SPIKES {
            sums.add(files.next()?);
        }
        Some(sums)
    }

    fn mean(&self) -> impl Iterator<Item = f64> {
        self.features.iter().map(|sum| sum / self.sampled as f64)
    }

    fn energy(&self) -> f64 {
        self.mean().map(|value| value * value).sum()
    }

    /// What the scatter of the spikes adds to the energy of their mean.
    fn noise(&self) -> f64 {
        (self.squares / self.sampled as f64 - self.energy()) / (self.sampled - 1) as f64
    }
}

/// How a unit differs on the two sides of a boundary.
#[derive(Clone, Copy)]
struct Change {
    /// The energy of the difference between its means, over the sum of their energies: about one less their cosine.
    waveform: f64,
    /// What was taken off that for noise.
    noise: f64,
    moved_um: f64,
    /// The higher rate over the lower.
    rate_factor: f64,
}

impl Change {
    fn between(a: &Sums, b: &Sums) -> Self {
        let noise = a.noise() + b.noise();
        let difference: f64 = a.mean().zip(b.mean()).map(|(a, b)| (a - b).powi(2)).sum();
        let energy = a.energy() + b.energy();
        let rates = [a, b].map(|sums| sums.spikes as f64 / sums.frames as f64);
        Self {
            waveform: (difference - noise).max(0.0) / energy,
            noise: noise / energy,
            moved_um: (a.displacement_um / a.sampled as f64 - b.displacement_um / b.sampled as f64).abs(),
            rate_factor: (rates[0] / rates[1]).max(rates[1] / rates[0]),
        }
    }

    fn is_another_neuron(&self) -> bool {
        let of_motion = if self.rate_factor > RATE_FACTOR { 0.0 } else { CHANGE_PER_UM * self.moved_um };
        self.waveform > (STILL_CHANGE + of_motion).min(MOST_CHANGE).max(NOISE_MARGIN * self.noise)
    }
}

/// The part of one file that was sorted.
struct File {
    number: usize,
    frames: Range<u64>,
}

/// A spike that has a unit, by its place in each list.
#[derive(Clone, Copy)]
struct Spike {
    curated: usize,
    matched: usize,
}

struct Judge<'a> {
    model: &'a SortModel,
    matched: &'a Matched,
    curated: &'a Curated,
    probe: Probe,
    near: Neighbourhoods,
    files: Vec<File>,
}

impl Judge<'_> {
    /// The features are on the channels that all of the unit's templates have.
    fn sums(&self, unit: &Unit, channels: &[u32], spikes: &[Spike], file: &File) -> Sums {
        let templates = &self.model.templates.list;
        let main = templates[unit.template].main_channel();
        let mut sums = Sums { frames: file.frames.end - file.frames.start, spikes: spikes.len(), ..Sums::default() };
        sums.features = vec![0.0; FEATURE_COMPONENTS * channels.len()];
        for spike in spikes {
            let template = self.matched.spikes.templates[spike.matched];
            let frame = self.matched.spikes.times[spike.matched];
            let Some(features) = self.matched.features.at(template, frame) else { continue };
            let reached = self.near.of(templates[template as usize].main_channel());
            let places = || channels.iter().filter_map(|channel| reached.iter().position(|own| own == channel));
            let values = features.chunks_exact(self.near.width()).flat_map(|row| places().map(|at| f64::from(row[at])));
            for (sum, value) in sums.features.iter_mut().zip(values) {
                *sum += value;
                sums.squares += value * value;
            }
            let time_s = frame as f64 / self.model.preprocessing.sample_rate;
            let depth_um = self.probe.positions()[main][1];
            sums.displacement_um += self.model.motion.displacement_um(self.probe.shanks()[main], time_s, depth_um);
            sums.sampled += 1;
        }
        sums
    }

    fn in_file(&self, unit: &Unit, spikes: &[Spike], file: &File, change: Option<Change>) -> Result<UnitInFile> {
        let Curated { sorting, amplitudes, positions, .. } = self.curated;
        let times: Vec<u64> = spikes.iter().map(|spike| sorting.times()[spike.curated]).collect();
        let amplitudes: Vec<f32> = spikes.iter().map(|spike| amplitudes[spike.curated]).collect();
        let mut measures = Measures::default();
        measures.amplitudes = Some(&amplitudes);
        measures.censored_ms = DUPLICATE_MS;
        let quality = Quality::of(&Train::new(&times, file.frames.clone(), sorting.sample_rate())?, &measures)?;
        let peak = unit.waveform.iter().map(|value| f64::from(value.abs())).fold(0.0, f64::max);
        let metrics = [
            spikes.len() as f64,
            quality.firing_rate,
            peak * median(amplitudes.iter().copied()).unwrap_or(f64::NAN),
            median(spikes.iter().map(|spike| positions[spike.curated][1])).unwrap_or(f64::NAN),
            quality.isi.ratio,
            quality.refractory.ratio,
            quality.amplitude_cutoff,
            change.map_or(f64::NAN, |change| change.waveform),
        ];
        let has_changed = change.is_some_and(|change| change.is_another_neuron());
        Ok(UnitInFile { unit: unit.id, file: file.number, metrics, has_changed })
    }

    fn unit(&self, unit: &Unit, spikes: &[Spike]) -> Result<Vec<UnitInFile>> {
        let templates = &self.model.templates.list;
        let mut channels = self.near.of(templates[unit.template].main_channel()).to_vec();
        for template in templates.iter().filter(|template| template.unit == Some(unit.id)) {
            channels.retain(|channel| self.near.of(template.main_channel()).contains(channel));
        }
        let before = |frame: u64| spikes.partition_point(|spike| self.curated.sorting.times()[spike.curated] < frame);
        let within = |file: &File| &spikes[before(file.frames.start)..before(file.frames.end)];
        let sums: Vec<Sums> = self.files.iter().map(|file| self.sums(unit, &channels, within(file), file)).collect();
        let change = |at: usize| {
            let later = Sums::enough(sums[at..].iter()).filter(|_| sums[at].sampled > 0)?;
            Some(Change::between(&Sums::enough(sums[..at].iter().rev())?, &later))
        };
        self.files.iter().enumerate().map(|(at, file)| self.in_file(unit, within(file), file, change(at))).collect()
    }
}

/// Measures each unit in each file of a joined recording, and warns of those that may change neuron between two.
///
/// `boundaries` are the first frames of the later files, ascending. The rows are by unit and then by file, and there are
/// none unless several files were sorted. Fails unless `curated` is that of this model and these spikes.
pub fn measure_files(
    model: &SortModel,
    matched: &Matched,
    curated: &Curated,
    boundaries: &[u64],
) -> Result<Outcome<Vec<UnitInFile>>> {
    let span = &matched.span;
    let starts = [0].into_iter().chain(boundaries.iter().copied());
    let ends = boundaries.iter().copied().chain([span.end]);
    let file =
        |((start, end), number): ((u64, u64), usize)| File { number, frames: start.max(span.start)..end.min(span.end) };
    let files: Vec<File> = starts.zip(ends).zip(1..).map(file).filter(|file| !file.frames.is_empty()).collect();
    if files.len() < 2 {
        return Ok(Outcome { value: Vec::new(), warnings: Vec::new() });
    }
    model.check()?;
    let templates = model.templates.list.len();
    matched.spikes.check(templates)?;
    if curated.kept.len() != matched.spikes.len() || curated.units.iter().any(|unit| unit.template >= templates) {
        return Err(Error::invalid("the units are not those of this model and these spikes: measure them again"));
    }

    let mut members = BTreeMap::<u32, Vec<Spike>>::new();
    let kept = (0..curated.kept.len()).filter(|&spike| curated.kept[spike]);
    for (curated, (&unit, matched)) in curated.sorting.units().iter().zip(kept).enumerate() {
        members.entry(unit).or_default().push(Spike { curated, matched });
    }
    let near = feature_neighbourhoods(&Device::host(), &model.preprocessing)?;
    let judge = Judge { probe: model.preprocessing.sorted_probe()?, model, matched, curated, near, files };
    let measure = |unit: &Unit| judge.unit(unit, members.get(&unit.id).map_or(&[], Vec::as_slice));
    let rows: Vec<Vec<UnitInFile>> = curated.units.par_iter().map(measure).collect::<Result<_>>()?;

    let neurons = curated.units.iter().zip(&rows).filter(|(unit, _)| unit.label != Label::Noise);
    let changed = neurons.filter_map(|(_, rows)| rows.iter().find(|row| row.has_changed));
    let units: Vec<(u32, usize)> = changed.map(|row| (row.unit, row.file)).collect();
    let warning = (!units.is_empty()).then_some(Warning::ChangedUnits { units });
    Ok(Outcome { value: rows.concat(), warnings: Vec::from_iter(warning) })
}

/// The text of `metrics_by_file.txt`.
pub(crate) fn table(rows: &[UnitInFile]) -> String {
    let line = |row: &UnitInFile| {
        let metrics = row.metrics.map(|value| value.to_string()).join("\t");
        format!("{}\t{}\t{metrics}\t{}\n", row.unit, row.file, u8::from(row.has_changed))
    };
    format!(
        "cluster_id\tfile\t{}\tchanged\n{}",
        UnitInFile::METRICS.join("\t"),
        rows.iter().map(line).collect::<String>()
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn motion_excuses_a_change_unless_it_is_large_or_the_rate_changes_too() {
        let still = Change { waveform: 0.1, noise: 0.01, moved_um: 0.0, rate_factor: 1.5 };
        let moved = Change { moved_um: 30.0, ..still };
        assert!(still.is_another_neuron() && !moved.is_another_neuron());
        assert!(Change { waveform: 0.25, ..moved }.is_another_neuron());
        assert!(Change { rate_factor: 6.0, ..moved }.is_another_neuron());
        assert!(!Change { waveform: 0.02, rate_factor: 50.0, ..still }.is_another_neuron());
        assert!(!Change { noise: 0.15, ..still }.is_another_neuron());
    }

    #[test]
    fn short_files_are_pooled_until_they_hold_enough_spikes() {
        let file = Sums { frames: 100, sampled: 8, ..Sums::default() };
        let files = vec![file; 4];
        assert_eq!(Sums::enough(files.iter()).map(|sums| sums.frames), Some(300));
        assert!(Sums::enough(files[..2].iter()).is_none());
    }
}
