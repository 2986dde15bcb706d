//! From stored frames to traces: the forward pass of the band-pass, notches for the tones, and the sampling shifts.

use std::array::from_fn;

use spikecube_model::{Preprocessing, SortedChannel};
use spikecube_ops::{filter::Sos, resample::sinc_taps};

use super::lanes::{GROUP, Lanes, correlate, recur};
use crate::{
    Error, Result,
    preprocess::{DELAY_RADIUS, band_design},
};

/// A tone is taken out by a notch as wide as what a sort's fit takes out.
const NOTCH_HZ: f64 = 25.0;
/// Channels are sampled within a frame or two of each other.
const MOST_SHIFT: f64 = 64.0;

/// Channels that are filtered together. A short group repeats its last.
struct Group {
    channels: usize,
    columns: Lanes<usize>,
    is_contiguous: bool,
    gains: Lanes<f32>,
    /// The first frame of the stretch. Subtracting it starts the filter as if that had always been the input.
    levels: Option<Lanes<f32>>,
    /// By section.
    states: Vec<[Lanes<f64>; 2]>,
    /// What undoes the sampling shifts, and the last frames that it still reaches.
    taps: Vec<Lanes<f32>>,
    recent: Vec<Lanes<f32>>,
}

impl Group {
    fn new(channels: &[SortedChannel], sections: usize, lag: usize) -> Result<Self> {
        let own: Lanes<&SortedChannel> = from_fn(|lane| &channels[lane.min(channels.len() - 1)]);
        let mut taps = vec![[0.0; GROUP]; 2 * lag + 1];
        for (lane, channel) in own.iter().enumerate().filter(|_| lag > 0) {
            let whole = channel.sample_shift.round();
            let first = (lag - DELAY_RADIUS).saturating_add_signed(-whole as isize);
            for (tap, weight) in taps[first..].iter_mut().zip(sinc_taps(whole - channel.sample_shift, DELAY_RADIUS)?) {
                tap[lane] = weight as f32;
            }
        }
        let columns = own.map(|channel| channel.column);
        Ok(Self {
            channels: channels.len(),
            is_contiguous: columns == from_fn(|lane| columns[0] + lane),
            gains: own.map(|channel| channel.gain as f32),
            levels: None,
            states: vec![[[0.0; GROUP]; 2]; sections],
            recent: vec![[0.0; GROUP]; 2 * lag],
            columns,
            taps,
        })
    }

    fn read(&self, frame: &[f32]) -> Lanes<f32> {
        match frame[self.columns[0]..].first_chunk() {
            Some(&values) if self.is_contiguous => values,
            _ => self.columns.map(|column| frame[column]),
        }
    }
}

/// For each channel of a group, the largest size that `frames` have around `centre`.
fn largest(frames: &[Lanes<f32>], centre: Lanes<f32>) -> Lanes<f32> {
    let mut largest = [0.0; GROUP];
    for frame in frames {
        for lane in 0..GROUP {
            let size = (frame[lane] - centre[lane]).abs();
            largest[lane] = if size > largest[lane] { size } else { largest[lane] };
        }
    }
    largest
}

pub(super) struct Filter {
    stored_channels: usize,
    sos: Sos,
    lag: usize,
    groups: Vec<Group>,
    /// One group's recent and new frames.
    frames: Vec<Lanes<f32>>,
}

impl Filter {
    pub fn new(preprocessing: &Preprocessing) -> Result<Self> {
        let notched = |sos: Sos, &hz: &f64| sos.then(&Sos::notch(hz, hz / NOTCH_HZ, preprocessing.sample_rate)?);
        let sos = preprocessing.tones_hz.iter().try_fold(band_design(preprocessing)?, notched)?;
        let channels = &preprocessing.channels;
        if !channels.iter().all(|channel| channel.sample_shift.abs() <= MOST_SHIFT && channel.gain.is_finite()) {
            return Err(Error::invalid(format!(
                "the model has a gain that is not finite, or a shift over {MOST_SHIFT} samples"
            )));
        }
        let most_shift = channels.iter().map(|channel| channel.sample_shift.abs()).fold(0.0, f64::max);
        let lag = if most_shift > 0.0 { DELAY_RADIUS + most_shift.round() as usize } else { 0 };
        let groups = channels.chunks(GROUP).map(|channels| Group::new(channels, sos.sections().len(), lag));
        Ok(Self {
            stored_channels: preprocessing.stored_channels,
            groups: groups.collect::<Result<_>>()?,
            frames: Vec::new(),
            sos,
            lag,
        })
    }

    /// The samples by which its traces are late.
    pub fn lag(&self) -> usize {
        self.lag
    }

    pub fn restart(&mut self) {
        for group in &mut self.groups {
            group.levels = None;
            group.states.fill([[0.0; GROUP]; 2]);
            group.recent.fill([0.0; GROUP]);
        }
    }

    /// Writes the next `[frame, stored column]`, of which there are some, to the start of each row of `traces`.
    /// Gives the number of channels that hold one value throughout.
    pub fn apply(&mut self, stored: &[f32], traces: &mut [f32], pitch: usize) -> usize {
        let mut stuck = 0;
        let frames = &mut self.frames;
        for (group, rows) in self.groups.iter_mut().zip(traces.chunks_mut(GROUP * pitch)) {
            let first = group.read(stored);
            let levels = *group.levels.get_or_insert(first);
            frames.clone_from(&group.recent);
            frames.extend(stored.chunks(self.stored_channels).map(|frame| group.read(frame)));
            let new = &mut frames[2 * self.lag..];
            let samples = new.len();
            stuck += largest(new, first)[..group.channels].iter().filter(|&&change| change == 0.0).count();
            new.iter_mut().for_each(|frame| *frame = from_fn(|lane| (frame[lane] - levels[lane]) * group.gains[lane]));
            recur(self.sos.sections(), &mut group.states, new);
            if self.lag > 0 {
                group.recent.copy_from_slice(&frames[samples..]);
                correlate(&group.taps, frames);
            }
            for (lane, row) in (0..GROUP).zip(rows.chunks_mut(pitch)) {
                row.iter_mut().zip(&frames[..samples]).for_each(|(value, frame)| *value = frame[lane]);
            }
        }
        stuck
    }
}

#[cfg(test)]
mod tests {
    use spikecube_core::{Buffer, Device};
    use spikecube_model::Probe;
    use spikecube_ops::{
        filter::{Causal, Start},
        ingest::{Column, Ingest},
        resample::FractionalDelay,
    };

    use super::*;

    #[test]
    fn it_agrees_with_the_operations_of_a_sort() -> Result<()> {
        let (channels, stored, step, steps) = (35, 37, 25, 8);
        let mut preprocessing = Preprocessing::new(30_000.0, stored, Probe::new(vec![[0.0; 2]; channels])?);
        for index in 0..channels {
            let mut channel = SortedChannel::default();
            channel.column = index + usize::from(index > 20);
            channel.gain = 0.01 * (1 + index % 3) as f64;
            channel.sample_shift = (index % 12) as f64 / 13.0;
            preprocessing.channels.push(channel);
        }
        let values: Vec<f32> = (0..stored * step * steps).map(|at| (900 + at * at % 211) as f32).collect();
        let host = Device::host();
        let each = || preprocessing.channels.iter();
        let columns: Vec<_> = each().map(|channel| Column::new(channel.column, 0.0, channel.gain)).collect();
        let shifts: Vec<_> = each().map(|channel| channel.sample_shift).collect();
        let raw = Ingest::<f32>::new(&host, stored, &columns)?.apply(&Buffer::from_slice(
            &host,
            [step * steps, stored],
            &values,
        )?)?;
        let filtered = Causal::new(&host, &band_design(&preprocessing)?, Start::Steady)?.apply(&raw)?;
        let expected = FractionalDelay::new(&host, &shifts, DELAY_RADIUS)?.apply(&filtered)?.to_vec()?;

        let mut filter = Filter::new(&preprocessing)?;
        let mut traces = vec![0.0; channels * step];
        for frames in values.chunks(stored * step) {
            filter.apply(frames, &mut traces, step);
        }
        for (row, expected) in traces.chunks(step).zip(expected.chunks(step * steps)) {
            let expected = &expected[step * (steps - 1) - filter.lag()..];
            assert!(row.iter().any(|value| value.abs() > 0.1));
            assert!(row.iter().zip(expected).all(|(own, expected)| (own - expected).abs() < 1e-4));
        }
        Ok(())
    }
}
