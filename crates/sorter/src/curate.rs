//! From every template's spikes to the final units, with their metrics and labels.

use std::collections::BTreeMap;

use rayon::prelude::*;
use spikecube_analysis::{
    curate::{
        DUPLICATE_MS, Displacements, Evidence, Footprint, LabelOptions, Rivals, absent_share, assign_units,
        is_wide_and_instant, keeps_a_clock, label, lies_at, mirror_each_other, missed_fraction,
    },
    merge::without_duplicates,
    metrics::{Measures, Quality, Train},
};
use spikecube_base::dot;
use spikecube_model::{Day, Label, Probe, SortModel, Sorting, SpikeTable, UnitTemplate, Warning};

use crate::{
    Outcome, Result, UnitInFile, isolation::FeatureSpace, matcher::Matched, preprocess::Region,
    settings::stage_options, unwhiten::Unwhitener,
};

/// The metrics that follow SpikeInterface's.
const OWN_METRICS: [&str; 4] = ["peak_amplitude", "missed_fraction", "template_norm", "estimated_accuracy"];
/// What a spike that is dropped has for its unit.
const NO_UNIT: u32 = u32::MAX;

/// A neuron puts more than this share of its energy on one of this many channels within this distance of its largest.
const LEAST_NEIGHBOUR_ENERGY: f32 = 0.002;
const CLOSE_NEIGHBOURS: usize = 2;
const CLOSE_UM: f64 = 35.0;
/// A far neuron is faint and wide too, but its weaker channels have less than this share of its stronger ones' size.
const LEAST_EVENNESS: f32 = 0.4;
/// A small probe lies within one neuron's field, so there a unit must be this even, and have the course of an artefact too.
const LEAST_EVENNESS_ON_FEW: f32 = 0.5;

stage_options! {
    /// How [`curate`] and [`measure_units`] work.
    CurateOptions {
        refractory_ms: f64,
        max_contamination: f64,
        max_missed: f64,
        min_accuracy: f64,
    }
}

/// One unit of a result.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Unit {
    /// Its id, which its spikes have. Ids count from 0 without a gap, unless they [follow](crate::follow) an earlier day's.
    pub id: u32,
    /// The sorter's verdict.
    pub label: Label,
    /// Why, in a few words.
    pub reason: String,
    /// The channel on which it is largest, as an index into the recording's neural channels.
    pub channel: usize,
    /// Its number of spikes: at least 1, unless its model was fitted to another recording.
    pub spikes: usize,
    /// Its quality metrics, under the names of their Phy columns; NaN where there are too few spikes to tell.
    pub metrics: Vec<(&'static str, f64)>,
    /// The index in the model of its template with most spikes.
    pub template: usize,
    /// That template's mean on its channels, `[channel, sample]`, band-passed and referenced, in µV or, where the gain is
    /// not known, in stored units.
    pub waveform: Vec<f32>,
    /// The share of other neurons' spikes that its label was judged by; NaN where there are too few spikes to tell.
    pub contamination: f64,
    /// What marks it as an artefact, if anything does. It is then labelled noise.
    pub artefact: Option<&'static str>,
}

impl Unit {
    /// The names of [`Unit::metrics`], in order: a result with no units has the same columns as any other.
    pub fn metric_names() -> Vec<&'static str> {
        Quality::NAMES.iter().copied().chain(OWN_METRICS).collect()
    }
}

/// Units, and their spikes.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Curated {
    /// The units, by ascending id.
    pub units: Vec<Unit>,
    /// The spikes that have a unit.
    pub sorting: Sorting,
    /// Each one's size, as a multiple of its unit's template.
    pub amplitudes: Vec<f32>,
    /// Each one's `[x, y]`, in µm.
    pub positions: Vec<[f32; 2]>,
    /// For every spike that was matched, whether it is among them.
    pub kept: Vec<bool>,
    /// What [`follow`](crate::follow) said of the units, where a sort has called it.
    pub(crate) day: Option<Day>,
    /// The same of [`measure_files`](crate::measure_files).
    pub(crate) by_file: Vec<UnitInFile>,
}

impl Curated {
    /// The index in `units` of each spike's unit.
    pub(crate) fn spike_indices(&self) -> Vec<u32> {
        let index = |&id: &u32| self.units.partition_point(|unit| unit.id < id) as u32;
        self.sorting.units().par_iter().map(index).collect()
    }
}

/// Decides which of a model's templates are dropped and which are one unit, writes that into the model, and then
/// [measures the units](measure_units). Fails as that does.
pub fn curate(model: &mut SortModel, matched: &Matched, options: &CurateOptions) -> Result<Outcome<Curated>> {
    assign(model, matched, options)?;
    measure_units(model, matched, options)
}

/// Writes each template's unit into the model. The ids start afresh, so no earlier day's are left.
pub(crate) fn assign(model: &mut SortModel, matched: &Matched, options: &CurateOptions) -> Result<()> {
    options.check()?;
    let units = assign_units(model, &matched.spikes, matched.span.clone(), options.refractory_ms)?;
    model.templates.list.iter_mut().zip(units).for_each(|(template, unit)| template.unit = unit);
    model.absent.clear();
    Ok(())
}

/// Gives each spike to its template's unit, removes a unit's second spike within 0.5 ms, and measures and labels the units.
///
/// Fails on an option out of range, and on a model or spikes whose parts disagree.
pub fn measure_units(model: &SortModel, matched: &Matched, options: &CurateOptions) -> Result<Outcome<Curated>> {
    options.check()?;
    model.check()?;
    let templates = &model.templates.list;
    let spikes = &matched.spikes;
    spikes.check(templates.len())?;
    let main_templates = main_templates(model, matched);
    let energies: Vec<f32> = templates.iter().map(|template| template.energy()).collect();
    let scale = |template: usize| {
        templates[template].unit.map_or(1.0, |unit| (energies[template] / energies[main_templates[&unit]]).sqrt())
    };
    let probe = model.preprocessing.sorted_probe()?;
    let ids: Vec<u32> = main_templates.keys().copied().collect();
    let (trains, mut members) =
        rayon::join(|| spikes.by_template(&spikes.times, templates.len()), || members(model, spikes, &ids));
    let judge = Judge {
        rivals: Rivals::new(model, &probe, &matched.span, &trains)?,
        features: FeatureSpace::new(model, &matched.features)?,
        scales: (0..templates.len()).map(scale).collect(),
        unwhitener: Unwhitener::new(&model.preprocessing)?,
        probe: &probe,
        artefacts: artefact_frames(model, matched),
        model,
        matched,
        options,
    };

    let described = members
        .par_iter_mut()
        .zip(&ids)
        .with_max_len(1)
        .map(|(members, &id)| judge.unit(id, members, main_templates[&id]));
    let units: Vec<Unit> = described.collect::<Result<_>>()?;

    let mut spike_units = vec![NO_UNIT; spikes.len()];
    for (members, unit) in members.into_iter().zip(ids) {
        members.into_iter().for_each(|spike| spike_units[spike] = unit);
    }
    let kept: Vec<bool> = spike_units.iter().map(|&unit| unit != NO_UNIT).collect();
    spike_units.retain(|&unit| unit != NO_UNIT);
    let rows: Vec<usize> = (0..spikes.len()).into_par_iter().filter(|&spike| kept[spike]).collect();
    let times = rows.par_iter().map(|&spike| spikes.times[spike]).collect();
    let mut warnings = Vec::from_iter(absences(model, &units));
    let artefacts: Vec<u32> = units.iter().filter(|unit| unit.artefact.is_some()).map(|unit| unit.id).collect();
    warnings.extend((!artefacts.is_empty()).then_some(Warning::ArtefactUnits { units: artefacts }));
    let curated = Curated {
        sorting: Sorting::new(model.preprocessing.sample_rate, times, spike_units)?,
        amplitudes: rows.par_iter().map(|&spike| judge.amplitude(spike)).collect(),
        positions: rows.par_iter().map(|&spike| spikes.positions[spike]).collect(),
        units,
        kept,
        day: None,
        by_file: Vec::new(),
    };
    Ok(Outcome { value: curated, warnings })
}

/// The spikes of each of the units `ids`.
fn members(model: &SortModel, spikes: &SpikeTable, ids: &[u32]) -> Vec<Vec<usize>> {
    let indices: Vec<Option<usize>> =
        model.templates.list.iter().map(|own| ids.binary_search(&own.unit?).ok()).collect();
    let mut members = vec![Vec::new(); ids.len()];
    for (spike, &template) in spikes.templates.iter().enumerate() {
        if let Some(index) = indices[template as usize] {
            members[index].push(spike);
        }
    }
    members
}

/// Each unit's template with most spikes; the first, of equals.
fn main_templates(model: &SortModel, matched: &Matched) -> BTreeMap<u32, usize> {
    let templates = &model.templates.list;
    let mut counts = vec![0usize; templates.len()];
    matched.spikes.templates.iter().for_each(|&template| counts[template as usize] += 1);
    let mut main = BTreeMap::<u32, usize>::new();
    for (index, unit) in templates.iter().enumerate().filter_map(|(index, template)| Some((index, template.unit?))) {
        let best = main.entry(unit).or_insert(index);
        if counts[index] > counts[*best] {
            *best = index;
        }
    }
    main
}

/// That there are no units, or none on some shanks.
fn absences(model: &SortModel, units: &[Unit]) -> Option<Warning> {
    let probe = &model.preprocessing.probe;
    let mut empty = probe.channels_by_shank();
    for unit in units {
        empty.remove(&probe.shanks()[unit.channel]);
    }
    if units.is_empty() {
        return Some(Warning::NoUnits);
    }
    (!empty.is_empty()).then(|| Warning::EmptyShanks { shanks: empty.into_keys().collect() })
}

/// The frames of the artefacts that were found, and of the stimuli's edges, ascending.
fn artefact_frames(model: &SortModel, matched: &Matched) -> Vec<u64> {
    let mut frames = model.preprocessing.stimulus_edges();
    frames.extend(matched.artefacts.iter().map(|artefact| artefact.frame));
    frames.sort_unstable();
    frames
}

struct Judge<'a> {
    model: &'a SortModel,
    matched: &'a Matched,
    options: &'a CurateOptions,
    unwhitener: Unwhitener,
    probe: &'a Probe,
    rivals: Rivals<'a>,
    features: FeatureSpace<'a>,
    /// The frames of the known artefacts, ascending.
    artefacts: Vec<u64>,
    /// For each template, the factor that takes its amplitudes to those of its unit's main one.
    scales: Vec<f32>,
}

impl Judge<'_> {
    fn amplitude(&self, spike: usize) -> f32 {
        self.matched.spikes.amplitudes[spike] * self.scales[self.matched.spikes.templates[spike] as usize]
    }

    /// What no neuron has about a template, its unwhitened `waveform` or its spikes' `times`.
    fn artefact(&self, template: &UnitTemplate, waveform: &[f32], times: &[u64]) -> Result<Option<&'static str>> {
        let preprocessing = &self.model.preprocessing;
        let samples = preprocessing.samples();
        let rate = preprocessing.sample_rate;
        let region = Region::new(self.probe, template.channels.iter().map(|&channel| channel as usize).collect());
        let energies: Vec<f32> = waveform.chunks(samples).map(|row| dot(row, row)).collect();
        let is_close = |&at: &usize| self.probe.distance(region.channels[0], region.channels[at]) <= CLOSE_UM;
        let close: Vec<f32> = (1..energies.len()).filter(is_close).map(|at| energies[at]).collect();
        let is_confined = preprocessing.is_placed
            && close.len() >= CLOSE_NEIGHBOURS
            && close.iter().all(|&energy| energy < LEAST_NEIGHBOUR_ENERGY * energies[0]);
        let footprint = Footprint::of(waveform, samples);
        let is_wide =
            footprint.evenness() >= LEAST_EVENNESS && is_wide_and_instant(waveform, samples, region.extent_um, rate);
        let is_on_all = !region.is_wide() && footprint.evenness() >= LEAST_EVENNESS_ON_FEW;
        let marks = [
            (is_wide, "a unit as wide as the probe"),
            (is_confined, "a unit on one electrode alone"),
            (is_on_all && footprint.rings(rate), "a unit that rings on every channel"),
            (is_on_all && self.has_a_mirror_image(template)?, "a unit that is another's mirror image"),
            (keeps_a_clock(times, rate), "a unit that keeps a clock"),
            (lies_at(times, &self.artefacts, rate), "a unit at the times of other artefacts"),
        ];
        Ok(marks.into_iter().find_map(|(holds, mark)| holds.then_some(mark)))
    }

    fn has_a_mirror_image(&self, template: &UnitTemplate) -> Result<bool> {
        for other in self.model.templates.list.iter().filter(|other| template.channels.contains(&other.channels[0])) {
            if mirror_each_other(template, other, self.model.preprocessing.sample_rate)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The unit of the spikes `members`, from which duplicates are removed.
    fn unit(&self, id: u32, members: &mut Vec<usize>, index: usize) -> Result<Unit> {
        let preprocessing = &self.model.preprocessing;
        let template = &self.model.templates.list[index];
        let spikes = &self.matched.spikes;
        let times = |members: &[usize]| members.iter().map(|&spike| spikes.times[spike]).collect::<Vec<u64>>();
        let mut kept = without_duplicates(&times(members), preprocessing.samples_in(DUPLICATE_MS) as u64)?.into_iter();
        members.retain(|_| kept.next() == Some(true));
        let times = times(members);
        let amplitudes: Vec<f32> = members.iter().map(|&spike| self.amplitude(spike)).collect();
        let depths: Vec<f32> = members.iter().map(|&spike| spikes.positions[spike][1]).collect();

        let waveform = self.unwhitener.mean(template);
        let sizes = waveform.iter().map(|value| f64::from(value.abs())).enumerate();
        let (at, peak) = sizes.max_by(|(_, a), (_, b)| a.total_cmp(b)).unwrap_or_default();
        let channel = &preprocessing.channels[template.channels[at / preprocessing.samples()] as usize];

        let train = Train::new(&times, self.matched.span.clone(), preprocessing.sample_rate)?;
        let mut measures = Measures::default();
        measures.amplitudes = Some(&amplitudes);
        measures.depths_um = Some(&depths);
        measures.snr = Some(peak / channel.noise.max(f64::MIN_POSITIVE));
        measures.censored_ms = DUPLICATE_MS;
        measures.isolation = Some(self.features.isolation(index)?);
        let quality = Quality::of(&train, &measures)?;
        let violations = train.refractory_violations(self.options.refractory_ms, DUPLICATE_MS)?;
        let energy = f64::from(template.energy());
        let mut evidence = Evidence::default();
        evidence.spikes = times.len();
        evidence.firing_rate = quality.firing_rate;
        evidence.violations = violations.count;
        evidence.contamination = violations.ratio;
        evidence.missed = missed_fraction(&amplitudes, energy, &self.model.matching.for_rate(template.rate_hz));
        if self.model.templates.bins.count > 1 {
            let displacements = Displacements::new(self.model, self.probe, &self.matched.span);
            let channel = template.main_channel();
            evidence.absent = absent_share(&displacements.shares(channel, &times), &displacements.time_shares(channel));
            evidence.is_near_an_end = displacements.is_near_an_end(channel);
        }
        evidence.rivalry = self.rivals.of(index, &times);
        let artefact = self.artefact(template, &waveform, &times)?;
        evidence.is_artefact = artefact.is_some();
        let mut limits = LabelOptions::default();
        limits.refractory_ms = self.options.refractory_ms;
        limits.max_contamination = self.options.max_contamination;
        limits.max_missed = self.options.max_missed;
        limits.min_accuracy = self.options.min_accuracy;

        let mut metrics = quality.columns();
        let own = [peak * preprocessing.unit_uv, evidence.missed, energy.sqrt(), evidence.estimated_accuracy()];
        metrics.extend(OWN_METRICS.into_iter().zip(own));
        Ok(Unit {
            id,
            label: label(&evidence, &limits),
            reason: evidence.reason(&limits),
            channel: channel.index,
            spikes: times.len(),
            metrics,
            template: index,
            waveform: waveform.iter().map(|value| value * preprocessing.unit_uv as f32).collect(),
            contamination: train.if_telling(violations, self.options.refractory_ms, DUPLICATE_MS)?.ratio,
            artefact,
        })
    }
}
