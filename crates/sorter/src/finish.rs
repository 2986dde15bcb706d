//! From every template's spikes to the final units, with their metrics and labels.

use faer::{Mat, linalg::solvers::DenseSolveCore};
use rayon::prelude::*;
use spikecube_io::phy::Label;
use spikecube_synapse::{
    merge::without_duplicates,
    metrics::{Measures, Quality, Train},
};

use crate::{
    Result, Unit,
    assign::Assigned,
    learn::unit::{Shape, add_scaled},
    prepare::Prepared,
    regroup::{DUPLICATE_MS, cosines, owners},
};

/// A unit that no spike belongs to.
const DROPPED: u32 = u32::MAX;

/// The metrics that follow SpikeInterface's.
const OWN_METRICS: [&str; 3] = ["peak_amplitude", "missed_fraction", "template_norm"];

impl Unit {
    /// The names of [`Unit::metrics`], in order: a result with no units has the same columns as any other.
    pub fn metric_names() -> Vec<&'static str> {
        Quality::NAMES.iter().copied().chain(OWN_METRICS).collect()
    }
}

/// The final units, and how the matched spikes map to them.
pub(crate) struct Finished {
    pub units: Vec<Unit>,
    /// For each unit, the template with most of its spikes.
    pub leaders: Vec<usize>,
    /// For each matched spike, its unit, or [`DROPPED`].
    pub spike_units: Vec<u32>,
    /// For each template, the factor that takes its amplitudes to its leader's.
    pub scales: Vec<f32>,
    /// `[unit, unit]`.
    pub similar: Vec<f32>,
    /// `[cleaned channel, whitened channel]`.
    pub unwhitening: Mat<f64>,
}

impl Finished {
    /// The matched spikes that have a unit.
    pub fn kept(&self) -> impl Iterator<Item = usize> {
        (0..self.spike_units.len()).filter(|&spike| self.spike_units[spike] != DROPPED)
    }
}

/// The share of a unit's spikes that fall under the matching threshold, from how they thin out towards it.
///
/// A spike's size along its template is taken to be normal, with the spread of the larger half, which no threshold cuts.
fn missed(amplitudes: &[f32], shape: &Shape, prepared: &Prepared) -> f64 {
    let settings = prepared.run.settings;
    let (energy, weight) = (f64::from(shape.energy()), settings.amplitude_spread.powi(-2));
    let mut sizes: Vec<f64> = amplitudes
        .iter()
        .map(|&amplitude| (f64::from(amplitude) * (energy + weight) - weight) / energy.sqrt())
        .collect();
    sizes.sort_unstable_by(f64::total_cmp);
    let cut = (((settings.match_threshold.powi(2) + weight) * (energy + weight)).sqrt() - weight) / energy.sqrt();
    let mut share: f64 = 0.0;
    for _ in 0..20 {
        let quantile = |whole: f64| sizes[(((whole - share) / (1.0 - share)).max(0.0) * sizes.len() as f64) as usize];
        let (centre, spread) = (quantile(0.5), (quantile(0.841) - quantile(0.5)).max(1.0));
        // The logistic approximation of the normal distribution.
        share = (1.0 / (1.0 + (1.702 * (centre - cut) / spread).exp())).min(0.5);
    }
    share
}

pub(crate) fn finish(shapes: &[Shape], assigned: &Assigned, prepared: &Prepared) -> Result<Finished> {
    let (run, calibration, layout) = (prepared.run, prepared.calibration, prepared.layout());
    let cosines = cosines(shapes, prepared)?;
    let owners = owners(shapes, assigned, &cosines, prepared)?;
    let leaders: Vec<usize> = (0..shapes.len()).filter(|&template| owners[template] == Some(template)).collect();
    let unit_of = |template: usize| owners[template].and_then(|owner| leaders.binary_search(&owner).ok());
    let scale = |template: usize| {
        owners[template].map_or(1.0, |owner| (shapes[template].energy() / shapes[owner].energy()).sqrt())
    };
    let (numbers, scales): (Vec<_>, Vec<f32>) =
        (0..shapes.len()).map(|template| (unit_of(template), scale(template))).unzip();

    let mut members = vec![Vec::new(); leaders.len()];
    for (spike, &template) in assigned.units.iter().enumerate() {
        numbers[template as usize].into_iter().for_each(|unit| members[unit].push(spike));
    }
    let (channels, rows) = (calibration.good.len(), calibration.whitening.rows());
    let mut whitening =
        Mat::<f64>::from_fn(channels, channels, |row, column| f64::from(row == column && rows[row].is_empty()));
    rows.iter()
        .enumerate()
        .for_each(|(row, weights)| weights.iter().for_each(|&(column, weight)| whitening[(row, column)] = weight));
    let unwhitening = whitening.partial_piv_lu().inverse();

    let describe = |(members, &leader): (&mut Vec<usize>, &usize)| {
        let times: Vec<u64> = members.iter().map(|&spike| assigned.times[spike]).collect();
        let mut kept = without_duplicates(&times, run.samples(DUPLICATE_MS) as u64)?.into_iter();
        members.retain(|_| kept.next() == Some(true));
        let times: Vec<u64> = members.iter().map(|&spike| assigned.times[spike]).collect();
        let amplitudes: Vec<f32> =
            members.iter().map(|&spike| assigned.amplitudes[spike] * scales[assigned.units[spike] as usize]).collect();
        let depths: Vec<f32> = members.iter().map(|&spike| assigned.positions[spike][1]).collect();

        let (near, waveform) = shapes[leader].sparse(&layout);
        let peak_on = |&channel: &u32| {
            let mut trace = vec![0.0; layout.len];
            near.iter().zip(waveform.chunks(layout.len)).for_each(|(&from, row)| {
                add_scaled(&mut trace, row, unwhitening[(channel as usize, from as usize)] as f32)
            });
            (f64::from(trace.iter().fold(0.0, |peak: f32, value| peak.max(value.abs()))), channel as usize)
        };
        let (peak, channel) = near.iter().map(peak_on).max_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or_default();
        let train = Train::new(&times, run.range.clone(), run.rate)?;
        let mut measures = Measures::default();
        (measures.amplitudes, measures.depths_um) = (Some(&amplitudes[..]), Some(&depths[..]));
        measures.snr = Some(peak / calibration.noise[channel].max(f64::MIN_POSITIVE));
        let quality = Quality::of(&train, &measures)?;
        // The same estimate as `rp_contamination`, over the part of the period in which two spikes can be told apart.
        let contamination = train.refractory_violations(run.settings.refractory_ms, DUPLICATE_MS)?;
        let missed = missed(&amplitudes, &shapes[leader], prepared);
        let label = match () {
            () if quality.firing_rate > 1e3 / (2.0 * run.settings.refractory_ms) || missed >= 0.5 => Label::Noise,
            () if contamination.count > 1 && contamination.ratio > run.settings.max_contamination => Label::Mua,
            () if missed > run.settings.max_missed || times.len() < 30 => Label::Mua,
            () => Label::Good,
        };
        let mut metrics = quality.columns();
        let norm = f64::from(shapes[leader].energy().sqrt());
        metrics.extend(OWN_METRICS.into_iter().zip([peak * calibration.unit_uv, missed, norm]));
        Ok(Unit { label, channel: calibration.good[channel], spikes: times.len(), metrics })
    };
    let units: Vec<Unit> = members.par_iter_mut().zip(&leaders).map(describe).collect::<Result<_>>()?;

    let mut spike_units = vec![DROPPED; assigned.units.len()];
    members.iter().zip(0..).for_each(|(members, unit)| members.iter().for_each(|&spike| spike_units[spike] = unit));
    let mut similar: Vec<f32> =
        (0..units.len() * units.len()).map(|at| f32::from(at % (units.len() + 1) == 0)).collect();
    for (cosine, a, b) in cosines {
        if let (Ok(a), Ok(b)) = (leaders.binary_search(&a), leaders.binary_search(&b)) {
            (similar[a * units.len() + b], similar[b * units.len() + a]) = (cosine, cosine);
        }
    }
    Ok(Finished { units, leaders, spike_units, scales, similar, unwhitening })
}
