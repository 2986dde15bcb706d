//! Waveforms that are taken from a recording, and the places that they are moved to.

use std::collections::BTreeSet;

use spikecube_model::{Error, Probe, Result};

use crate::waveform::REACH_UM;

/// A copy lies at least this far from its donor, in µm. Fields have fallen to about a tenth there.
const APART_UM: f64 = 80.0;

/// Positions this close are the same, in µm. It allows for a layout that was stored in `f32`.
pub(crate) const SAME_UM: f64 = 1e-2;

/// A place will do if it puts on channels at least this share of the energy that the best place does. The
/// wrong column of a staggered layout reaches about 0.9.
const NEARLY_BEST: f64 = 0.98;

/// A waveform whose cosine with its donor's is above this is its twin, which no sorter could tell from it.
const TWIN_COSINE: f64 = 0.95;

/// The mean waveform of one of a recording's own units, whose shape an added unit takes.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Donor {
    /// Its neural channels. Bad ones are left out, as are those over 160 µm from its largest or on another shank.
    pub channels: Vec<usize>,
    /// `[channel, sample]`, at the recording's rate, with its sampling shifts undone. Each row is in units of its
    /// channel's noise, and has the sign of the voltage.
    pub waveform: Vec<f32>,
    /// The sample of a row that is the spike's time.
    pub peak_sample: usize,
}

impl Donor {
    /// It is checked where it is used, by [`Injected::in_tissue`](crate::Injected::in_tissue).
    pub fn new(channels: Vec<usize>, waveform: Vec<f32>, peak_sample: usize) -> Self {
        Self { channels, waveform, peak_sample }
    }

    /// What is wrong with it, on a probe of this many channels.
    fn fault(&self, channels: usize) -> Option<String> {
        let values = self.waveform.len();
        let rows = self.channels.len();
        if values == 0 || !values.is_multiple_of(rows) {
            Some(format!("has {values} values for {rows} channels: give a row of samples for each"))
        } else if self.peak_sample >= values / rows {
            Some(format!("has its peak at sample {}: it must be below {}", self.peak_sample, values / rows))
        } else if let Some(channel) = self.channels.iter().find(|&&channel| channel >= channels) {
            Some(format!("is on channel {channel}: it must be below {channels}"))
        } else if BTreeSet::from_iter(&self.channels).len() < rows {
            Some("has a channel twice: give each once".into())
        } else if !self.waveform.iter().all(|value| value.is_finite()) {
            Some("has a value that is not finite: leave it out".into())
        } else {
            None
        }
    }
}

/// One channel of a [`Footprint`].
#[derive(Debug, Clone)]
pub(crate) struct Row {
    pub channel: usize,
    pub values: Vec<f64>,
}

impl Row {
    fn product(&self, other: &Self) -> f64 {
        self.values.iter().zip(&other.values).map(|(a, b)| a * b).sum()
    }

    /// The value of the largest size.
    pub fn peak(&self) -> f64 {
        self.values.iter().fold(0.0, |peak, &value| if value.abs() > peak.abs() { value } else { peak })
    }
}

/// A donor's voltage, over the size of its peak. The first row is the main channel's.
#[derive(Debug, Clone)]
pub(crate) struct Footprint {
    pub rows: Vec<Row>,
    pub peak_sample: usize,
}

/// Where a copy of a footprint may go.
pub(crate) struct Place {
    /// The channel that sees what the main channel of the footprint does.
    pub channel: usize,
    /// The footprint with its channels in another order, if it does not move.
    pub permuted: Option<Footprint>,
}

impl Footprint {
    /// `noise_uv` is each channel's noise as a voltage, and 0 for a bad channel.
    pub fn new(number: usize, donor: &Donor, probe: &Probe, noise_uv: &[f64]) -> Result<Self> {
        let refusal = |fault: &str| Error::invalid(format!("donor {number} {fault}"));
        if let Some(fault) = donor.fault(probe.channels()) {
            return Err(refusal(&fault));
        }
        let given = donor.channels.iter().zip(donor.waveform.chunks(donor.waveform.len() / donor.channels.len()));
        let mut rows = Vec::new();
        for (&channel, row) in given.filter(|&(&channel, _)| noise_uv[channel] > 0.0) {
            rows.push(Row { channel, values: row.iter().map(|&value| f64::from(value) * noise_uv[channel]).collect() });
        }
        rows.sort_by(|a, b| b.peak().abs().total_cmp(&a.peak().abs()));
        let size = rows.first().map_or(0.0, |row| row.peak().abs());
        if size == 0.0 {
            return Err(refusal("is flat on every working channel: leave it out"));
        }
        let main = rows[0].channel;
        rows.retain(|row| probe.distance(main, row.channel) <= REACH_UM);
        rows.iter_mut().flat_map(|row| &mut row.values).for_each(|value| *value /= size);
        Ok(Self { rows, peak_sample: donor.peak_sample })
    }

    pub fn main_channel(&self) -> usize {
        self.rows[0].channel
    }

    /// The places at which a copy is no twin of the donor. There may be none, as on a single channel.
    pub fn places(&self, probe: &Probe, live: &[usize]) -> Vec<Place> {
        let shifts = self.shifts(probe, live);
        if shifts.is_empty() { self.permutations(probe, live) } else { shifts }
    }

    /// Distant channels around which the layout is most like that around the donor, so that the copy is not blurred.
    fn shifts(&self, probe: &Probe, live: &[usize]) -> Vec<Place> {
        let main = self.main_channel();
        let energies: Vec<f64> = self.rows.iter().map(|row| row.product(row)).collect();
        let energy_on_channels = |target: usize| {
            let near = live.iter().filter(|&&channel| probe.distance(target, channel) <= REACH_UM + SAME_UM);
            let sites: Vec<_> = near.map(|&channel| offset(probe, target, channel)).collect();
            let lands = |row: &Row| sites.iter().any(|&site| is_same(site, offset(probe, main, row.channel)));
            self.rows.iter().zip(&energies).filter(|(row, _)| lands(row)).map(|(_, energy)| energy).sum::<f64>()
        };
        let far = live.iter().copied().filter(|&channel| probe.distance(main, channel) >= APART_UM);
        let scored: Vec<_> = far.map(|channel| (channel, energy_on_channels(channel))).collect();
        let best = scored.iter().map(|&(_, energy)| energy).fold(0.0, f64::max);
        let good = scored.into_iter().filter(|&(_, energy)| energy >= NEARLY_BEST * best);
        good.map(|(channel, _)| Place { channel, permuted: None }).collect()
    }

    /// The channels of a probe that has no room, taken in order of depth, and rotated or mirrored.
    fn permutations(&self, probe: &Probe, live: &[usize]) -> Vec<Place> {
        let mut ring = live.to_vec();
        ring.sort_by(|&a, &b| probe.positions()[a][1].total_cmp(&probe.positions()[b][1]));
        let energy: f64 = self.rows.iter().map(|row| row.product(row)).sum();
        let mut places = Vec::new();
        for (turn, mirrored) in (0..ring.len()).flat_map(|turn| [(turn, false), (turn, true)]) {
            let mut copy = self.clone();
            for row in &mut copy.rows {
                let at = ring.iter().position(|&channel| channel == row.channel).expect("rows are of live channels");
                row.channel = ring[(turn + if mirrored { ring.len() - 1 - at } else { at }) % ring.len()];
            }
            let overlap = |row: &Row| Some(row.product(self.rows.iter().find(|own| own.channel == row.channel)?));
            if copy.rows.iter().filter_map(overlap).sum::<f64>() <= TWIN_COSINE * energy {
                places.push(Place { channel: copy.main_channel(), permuted: Some(copy) });
            }
        }
        places
    }
}

/// Where channel `to` is, seen from channel `from`.
pub(crate) fn offset(probe: &Probe, from: usize, to: usize) -> [f64; 2] {
    [0, 1].map(|axis| probe.positions()[to][axis] - probe.positions()[from][axis])
}

pub(crate) fn is_same(a: [f64; 2], b: [f64; 2]) -> bool {
    (a[0] - b[0]).abs() < SAME_UM && (a[1] - b[1]).abs() < SAME_UM
}
