//! Sparse templates, their low-rank factors, and which of them share channels.

use std::sync::Arc;

use spikecube_base::dot;
use spikecube_core::{Buffer, Device, Error, Result, ensure};
use spikecube_ops::linalg::dense;

use super::{BLOCK, RANK};
use crate::Window;

/// These bound the kernels' loops and shared memory.
const MOST_CHANNELS: usize = 512;
const MOST_SAMPLES: usize = 512;
const MOST_RIVAL_BLOCKS: usize = 40_000;

/// The zeros on either side of a stored row, so that it can be read a sample early or late over its widened window.
pub(super) const PAD: usize = 2;

/// A waveform on a few channels.
#[derive(Debug, Clone, PartialEq)]
pub struct Template {
    channels: Vec<u32>,
    waveform: Vec<f32>,
    energy: f32,
    cost: f32,
    /// `[channel, RANK]`, orthonormal or zero columns.
    spatial: Vec<f32>,
    /// `[RANK, sample]`.
    temporal: Vec<f32>,
}

impl Template {
    /// From `[channel, sample]` on `channels`.
    ///
    /// Fails unless there are 1 to 512 distinct channels, with a finite row of 1 to 512 samples for each.
    pub fn new(channels: Vec<u32>, waveform: Vec<f32>) -> Result<Self> {
        let (rows, values) = (channels.len(), waveform.len());
        ensure!((1..=MOST_CHANNELS).contains(&rows), "a template on {rows} channels: use 1 to {MOST_CHANNELS}");
        ensure!(
            values.is_multiple_of(rows) && (1..=MOST_SAMPLES).contains(&(values / rows)),
            "a template of {values} values on {rows} channels: give each channel 1 to {MOST_SAMPLES} samples"
        );
        ensure!((1..rows).all(|at| !channels[..at].contains(&channels[at])), "a template lists a channel twice");
        let row = |at: usize| &waveform[at * (values / rows)..][..values / rows];
        let product = |a: usize, b: usize| if b <= a { f64::from(dot(row(a), row(b))) } else { 0.0 };
        let gram: Vec<f64> = (0..rows * rows).map(|at| product(at / rows, at % rows)).collect();
        let eigen = dense::symmetric_eigen(rows, &gram)
            .map_err(|_| Error::Invalid("a template's values must be finite, and so must their energy".into()))?;
        let (mut spatial, mut temporal) = (vec![0.0; rows * RANK], vec![0.0; RANK * values / rows]);
        for ((rank, vector), course) in eigen.vectors.chunks(rows).enumerate().zip(temporal.chunks_mut(values / rows)) {
            for (at, &weight) in vector.iter().enumerate() {
                spatial[at * RANK + rank] = weight as f32;
                course.iter_mut().zip(row(at)).for_each(|(sum, value)| *sum += weight as f32 * value);
            }
        }
        Ok(Self { energy: dot(&waveform, &waveform), cost: 0.0, channels, waveform, spatial, temporal })
    }

    /// The same template, whose spikes must each gain `cost` more: over the least gain, and over a rival's offer.
    ///
    /// A gain is twice a log-likelihood ratio. So with `2 ln k` for a unit that fires `k` times more rarely than the
    /// busiest, a spike goes to the likeliest unit. Fails unless the cost is finite and 0 or more.
    pub fn with_cost(self, cost: f32) -> Result<Self> {
        ensure!(cost >= 0.0 && cost.is_finite(), "a template's cost is {cost}: use 0 or more");
        Ok(Self { cost, ..self })
    }

    /// See [`Template::with_cost`]; 0 without one.
    pub fn cost(&self) -> f32 {
        self.cost
    }

    /// The channels.
    pub fn channels(&self) -> &[u32] {
        &self.channels
    }

    /// `[channel, sample]`.
    pub fn waveform(&self) -> &[f32] {
        &self.waveform
    }

    /// The sum of the waveform's squares.
    pub fn energy(&self) -> f32 {
        self.energy
    }
}

/// Every template of a set, on the device. Template `t` has rows `starts[t]..starts[t + 1]`.
#[derive(Debug)]
pub(super) struct Bank {
    channels: usize,
    window: Window,
    lists: Vec<Vec<u32>>,
    /// `[row]`: the channel.
    pub rows: Buffer<u32, 1>,
    /// `[row, PAD + sample + PAD]`.
    pub waveforms: Buffer<f32, 1>,
    /// `[row, RANK]`.
    pub spatial: Buffer<f32, 1>,
    /// `[template, RANK, sample]`.
    pub temporal: Buffer<f32, 1>,
    /// `[template, ENERGIES]`: the waveform's autocorrelation at lags 0, 1 and 2, the energy of its factors, and its cost.
    pub energies: Buffer<f32, 1>,
    starts: Vec<u32>,
}

/// The values of one template in [`Bank::energies`].
pub(super) const ENERGIES: usize = 5;
/// The place among them of the energy of its factors.
pub(super) const FACTOR_ENERGY: usize = 3;
/// And of its cost.
pub(super) const COST: usize = 4;

/// The words of one member in [`TemplateSet::layout`]. The lists of rivals follow the last member.
pub(super) const MEMBER: usize = 5;
/// The place among them of its template in the bank.
pub(super) const TEMPLATE: usize = 0;
/// Of the start and end of its rows in the bank.
pub(super) const FIRST_ROW: usize = 1;
pub(super) const END_ROW: usize = 2;
/// Of the start and end, in the layout itself, of its rivals: the members that share a channel with it, itself first.
pub(super) const FIRST_RIVAL: usize = 3;
pub(super) const END_RIVAL: usize = 4;

/// Templates, ready on a device for [`match_templates`](super::match_templates).
#[derive(Debug)]
pub struct TemplateSet {
    pub(super) bank: Arc<Bank>,
    members: Vec<u32>,
    most_rivals: usize,
    pub(super) layout: Buffer<u32, 1>,
}

impl TemplateSet {
    /// Uploads templates that span `window`, for traces of `channels` channels.
    ///
    /// Fails on one of another length or on a channel past the last, and as [`TemplateSet::subset`] does.
    pub fn new(device: &Device, channels: usize, window: Window, templates: &[Template]) -> Result<Self> {
        let len = window.samples();
        let (mut starts, mut waveforms, mut energies) = (vec![0], Vec::new(), Vec::new());
        for (index, template) in templates.iter().enumerate() {
            let own = template.waveform.len() / template.channels.len();
            ensure!(own == len, "template {index} has {own} samples, but the window has {len}");
            ensure!(
                template.channels.iter().all(|&channel| (channel as usize) < channels),
                "template {index} is on channels {:?}, but the traces have {channels}",
                template.channels
            );
            let first = waveforms.len();
            for row in template.waveform.chunks(len) {
                waveforms.extend([&[0.0; PAD], row, &[0.0; PAD]].into_iter().flatten());
            }
            let padded: &[f32] = &waveforms[first..];
            energies.extend([0, 1, 2].map(|lag| dot(&padded[lag..], &padded[..padded.len() - lag])));
            energies.extend([dot(&template.temporal, &template.temporal), template.cost]);
            starts.push(starts[index] + template.channels.len() as u32);
        }
        let upload = |values: Vec<f32>| Buffer::from_slice(device, [values.len()], &values);
        let lists: Vec<_> = templates.iter().map(|template| template.channels.clone()).collect();
        let rows = lists.concat();
        let bank = Bank {
            channels,
            window,
            rows: Buffer::from_slice(device, [rows.len()], &rows)?,
            waveforms: upload(waveforms)?,
            spatial: upload(templates.iter().flat_map(|template| &template.spatial).copied().collect())?,
            temporal: upload(templates.iter().flat_map(|template| &template.temporal).copied().collect())?,
            energies: upload(energies)?,
            lists,
            starts,
        };
        Self::of(Arc::new(bank), (0..templates.len() as u32).collect())
    }

    /// Some of the templates, in the order given, with no new upload of their waveforms: under drift, a set can hold a
    /// unit at each displacement, and each chunk takes one of them.
    ///
    /// Fails on an index past the end. A set can be matched while no template shares channels with more than 3,000
    /// others, for a window of 90 samples; the limit falls as the window grows.
    pub fn subset(&self, indices: &[u32]) -> Result<Self> {
        let members = indices.iter().map(|&index| self.members.get(index as usize).copied()).collect::<Option<_>>();
        let missing = || Error::Invalid(format!("a subset names a template past the last of {}", self.len()));
        Self::of(self.bank.clone(), members.ok_or_else(missing)?)
    }

    fn of(bank: Arc<Bank>, members: Vec<u32>) -> Result<Self> {
        let mut on_channel = vec![Vec::new(); bank.channels];
        for (member, &template) in members.iter().enumerate() {
            bank.lists[template as usize].iter().for_each(|&channel| on_channel[channel as usize].push(member));
        }
        let (mut layout, mut listed_for) = (vec![0; members.len() * MEMBER], vec![usize::MAX; members.len()]);
        for (member, &template) in members.iter().enumerate() {
            let (template_at, first) = (template as usize, layout.len() as u32);
            let sharing = bank.lists[template_at].iter().flat_map(|&channel| &on_channel[channel as usize]);
            for &rival in [&member].into_iter().chain(sharing) {
                if std::mem::replace(&mut listed_for[rival], member) != member {
                    layout.push(rival as u32);
                }
            }
            let words = [template, bank.starts[template_at], bank.starts[template_at + 1], first, layout.len() as u32];
            layout[member * MEMBER..][..MEMBER].copy_from_slice(&words);
        }
        let rivals = |words: &[u32]| words[END_RIVAL] - words[FIRST_RIVAL];
        let most_rivals = layout.chunks(MEMBER).take(members.len()).map(rivals).max().unwrap_or(0);
        let layout = Buffer::from_slice(bank.rows.device(), [layout.len()], &layout)?;
        Ok(Self { bank, members, layout, most_rivals: most_rivals as usize })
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

    pub(super) fn check(&self, device: &Device, channels: usize) -> Result<()> {
        let (own, rivals) = (self.bank.channels, self.most_rivals);
        ensure!(own == channels, "the templates are for {own} channels, but the traces have {channels}");
        let most = MOST_RIVAL_BLOCKS / (2 * (self.window().samples() + 1).div_ceil(BLOCK) + 1);
        ensure!(rivals <= most, "a template shares channels with {rivals} others: match at most {most} in one place");
        self.layout.check("templates", device, self.layout.shape())
    }
}
