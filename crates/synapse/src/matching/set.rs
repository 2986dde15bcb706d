//! Templates on a device.

use std::sync::{Arc, OnceLock};

use rayon::prelude::*;
use spikecube_base::dot;
use spikecube_core::{Buffer, Device, Error, Result, Staging, ensure};

use super::{BLOCK, RANK, Template, rivals::Rivals};
use crate::Window;

/// This bounds the kernels' loops.
const MOST_RIVAL_BLOCKS: usize = 40_000;

/// The zeros on either side of a stored row, so that it can be read a sample early or late over its widened window.
pub(super) const PAD: usize = 2;
/// Zeros pad a time course to a multiple of this many taps.
pub(super) const TAP_GRAIN: usize = 16;

/// The values of one row in [`Bank::spatial`]: its weight in each factor, and zeros that fill a vector.
pub(super) const SPATIAL: usize = RANK.next_power_of_two();
/// The values of one template in [`Bank::energies`].
pub(super) const ENERGIES: usize = 5;
/// The place among them of the energy of its factors.
pub(super) const FACTOR_ENERGY: usize = 3;
/// And of its cost.
pub(super) const COST: usize = 4;

/// Every template of a set. Template `t` has the rows `starts[t]..starts[t + 1]`, in the order of their channels.
#[derive(Debug)]
pub(super) struct Bank {
    pub channels: usize,
    window: Window,
    pub starts: Vec<u32>,
    /// `[row]`: the channel, on the host and on the device.
    pub row_channels: Vec<u32>,
    pub rows: Buffer<u32, 1>,
    /// `[row, PAD + sample + PAD]`.
    pub waveforms: Buffer<f32, 2>,
    /// `[row, SPATIAL]`.
    pub spatial: Buffer<f32, 2>,
    /// `[template, RANK, tap]`, for a search at every sample and at every second one.
    courses: [Buffer<f32, 3>; 2],
    /// `[template, ENERGIES]`: the waveform's autocorrelation at lags 0, 1 and 2, the energy of its factors, and its cost.
    pub energies: Buffer<f32, 2>,
}

/// Every `step`-th sample of each factor's time course, times `step`.
fn courses(device: &Device, templates: &[Template], len: usize, step: usize) -> Result<Buffer<f32, 3>> {
    let taps = len.div_ceil(step).next_multiple_of(TAP_GRAIN);
    let mut values = Staging::new(device, [templates.len(), RANK, taps])?;
    values.as_mut_slice().par_chunks_mut(RANK * taps).zip(templates).for_each(|(values, template)| {
        values.fill(0.0);
        for (taps, course) in values.chunks_mut(taps).zip(template.factors.temporal.chunks(len)) {
            taps.iter_mut().zip(course.iter().step_by(step)).for_each(|(tap, value)| *tap = step as f32 * value);
        }
    });
    values.upload()
}

fn energies(template: &Template, len: usize) -> [f32; ENERGIES] {
    let at_lag = |lag: usize| {
        let lag = lag.min(len);
        template.waveform().chunks(len).map(|row| dot(&row[lag..], &row[..len - lag])).sum()
    };
    [at_lag(0), at_lag(1), at_lag(2), dot(&template.factors.temporal, &template.factors.temporal), template.cost()]
}

impl Bank {
    fn new(device: &Device, channels: usize, window: Window, templates: &[Template]) -> Result<Self> {
        let len = window.samples();
        let mut starts = vec![0];
        // Each row's template, and its place there.
        let mut sources = Vec::new();
        for template in templates {
            let first = sources.len();
            sources.extend((0..template.channels().len()).map(|row| (template, row)));
            sources[first..].sort_unstable_by_key(|&(_, row)| template.channels()[row]);
            starts.push(sources.len() as u32);
        }
        let mut waveforms = Staging::new(device, [sources.len(), len + 2 * PAD])?;
        let store = |(padded, &(template, row)): (&mut [f32], &(&Template, usize))| {
            let values = &template.waveform()[row * len..][..len];
            padded.fill(0.0);
            padded[PAD..][..len].copy_from_slice(values);
            let mut spatial = [0.0; SPATIAL];
            spatial[..RANK].copy_from_slice(&template.factors.spatial[row * RANK..][..RANK]);
            spatial
        };
        let spatial: Vec<_> = waveforms.as_mut_slice().par_chunks_mut(len + 2 * PAD).zip(&sources).map(store).collect();
        let energies: Vec<_> = templates.par_iter().map(|template| energies(template, len)).collect();
        let row_channels: Vec<u32> = sources.iter().map(|&(template, row)| template.channels()[row]).collect();
        Ok(Self {
            rows: Buffer::from_slice(device, [sources.len()], &row_channels)?,
            waveforms: waveforms.upload()?,
            spatial: Buffer::from_slice(device, [sources.len(), SPATIAL], spatial.as_flattened())?,
            courses: [courses(device, templates, len, 1)?, courses(device, templates, len, 2)?],
            energies: Buffer::from_slice(device, [templates.len(), ENERGIES], energies.as_flattened())?,
            channels,
            window,
            starts,
            row_channels,
        })
    }

    /// `[template, RANK, tap]`, for a search at every `step`-th sample.
    pub fn courses(&self, step: usize) -> &Buffer<f32, 3> {
        &self.courses[step - 1]
    }

    pub fn channels_of(&self, template: u32) -> &[u32] {
        &self.row_channels[self.starts[template as usize] as usize..self.starts[template as usize + 1] as usize]
    }
}

/// Templates, ready on a device for [`match_templates`](super::match_templates).
#[derive(Debug)]
pub struct TemplateSet {
    pub(super) bank: Arc<Bank>,
    members: Vec<u32>,
    /// Found at the first match: a set may serve only to take subsets of.
    rivals: OnceLock<Rivals>,
}

impl TemplateSet {
    /// Uploads templates that span `window`, for traces of `channels` channels. They are matched fastest if those on the
    /// same channels follow each other.
    ///
    /// Fails on one of another length or on a channel past the last, and as [`TemplateSet::subset`] does.
    pub fn new(device: &Device, channels: usize, window: Window, templates: &[Template]) -> Result<Self> {
        let len = window.samples();
        for (index, template) in templates.iter().enumerate() {
            let own = template.waveform().len() / template.channels().len();
            ensure!(own == len, "template {index} has {own} samples, but the window has {len}");
            ensure!(
                template.channels().iter().all(|&channel| (channel as usize) < channels),
                "template {index} is on channels {:?}, but the traces have {channels}",
                template.channels()
            );
        }
        let bank = Arc::new(Bank::new(device, channels, window, templates)?);
        Ok(Self { bank, members: (0..templates.len() as u32).collect(), rivals: OnceLock::new() })
    }

    /// Some of the templates, in the order given, with no new upload of their waveforms: under drift, a set can hold a
    /// unit at each displacement, and each chunk takes one of them.
    ///
    /// Fails on an index past the end. A set can be matched while no template shares channels with more than 3,000
    /// others, for a window of 90 samples; the limit falls as the window grows.
    pub fn subset(&self, indices: &[u32]) -> Result<Self> {
        let members = indices.iter().map(|&index| self.members.get(index as usize).copied()).collect::<Option<_>>();
        let missing = || Error::Invalid(format!("a subset names a template past the last of {}", self.len()));
        Ok(Self { bank: self.bank.clone(), members: members.ok_or_else(missing)?, rivals: OnceLock::new() })
    }

    /// The number of templates.
    pub fn len(&self) -> usize {
        self.members.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// The window that each template spans.
    pub fn window(&self) -> Window {
        self.bank.window
    }

    /// Spikes more than this many blocks apart share no sample.
    pub(super) fn reach(&self) -> usize {
        (self.window().samples() + 1).div_ceil(BLOCK)
    }

    pub(super) fn rivals(&self) -> Result<&Rivals> {
        if let Some(rivals) = self.rivals.get() {
            return Ok(rivals);
        }
        let rivals = Rivals::new(&self.bank, &self.members, MOST_RIVAL_BLOCKS / (2 * self.reach() + 1))?;
        Ok(self.rivals.get_or_init(|| rivals))
    }

    pub(super) fn check(&self, device: &Device, channels: usize) -> Result<()> {
        let own = self.bank.channels;
        ensure!(own == channels, "the templates are for {own} channels, but the traces have {channels}");
        self.bank.rows.check("templates", device, self.bank.rows.shape())?;
        self.rivals().map(drop)
    }
}
