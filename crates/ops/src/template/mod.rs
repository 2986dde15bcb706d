//! Subtracting a known waveform, such as a stimulus artefact or a sorted unit, wherever it occurs.

mod host;
mod kernel;
mod plan;
mod schedule;

use std::fmt;

use plan::Plan;
use schedule::Event;
use spikecube_core::{Buffer, Device, Real, Result, ensure, interop};

use crate::filter::Edge;

const MOST_LAG: usize = 4096;
const MOST_VALUES: usize = 1 << 24;
/// A channel of the template with no more energy than this is skipped.
const SILENT: f64 = 1e-12;

/// The channels of a template that have energy.
struct Waveform<S> {
    length: usize,
    channels: Vec<usize>,
    /// `[channel, sample]`.
    values: Vec<S>,
    energies: Vec<S>,
}

/// Subtracts a `[channel, sample]` template from traces at given events, in place.
///
/// For each event, the lag within `±max_lag` with the largest dot product summed over channels wins, the earliest on a
/// tie. Only lags at which the template lies wholly inside the traces count. Each channel of the template is then
/// scaled by `max(0, dot / energy)`, and subtracted. Channels whose energy is at most 1e-12 are skipped throughout.
///
/// The result is that of handling the events one by one, in the order given. Events whose windows do not overlap run at
/// once, so the time grows with the longest chain of overlaps. An event is left alone, and reported, if no lag fits or
/// if a dot product is not finite, as when its window holds a NaN: so a NaN never spreads.
///
/// ```
/// use spikecube_core::{Buffer, Device};
/// use spikecube_ops::template::TemplateFilter;
///
/// let device = Device::host();
/// let filter = TemplateFilter::new(&device, [1, 3], &[1.0, -2.0, 1.0], 1)?.with_max_lag(2)?;
/// let mut traces = Buffer::from_slice(&device, [1, 8], &[0.0f32, 0.0, 0.0, 3.0, -6.0, 3.0, 0.0, 0.0])?;
/// let fits = filter.apply(&mut traces, &[3, 100])?;
/// assert_eq!(traces.to_vec()?, [0.0; 8]);
/// assert_eq!(fits.lags()?, [Some(1), None]);
/// # Ok::<(), spikecube_core::Error>(())
/// ```
pub struct TemplateFilter<F: Real> {
    device: Device,
    channels: usize,
    waveform: Waveform<F::Sum>,
    centre: usize,
    max_lag: usize,
    scales: bool,
    /// Absent on the host.
    plan: Option<Plan<F::Sum>>,
}

/// What became of each event. It stays on the device until it is read.
#[derive(Debug)]
pub struct Fits {
    /// `lag + max_lag + 1`, or 0 for an event that was left alone.
    codes: Buffer<u32, 1>,
    max_lag: usize,
}

impl Fits {
    /// Downloads each event's lag, in the order given: the template's centre was put at `event + lag`. `None` is an
    /// event that was left alone. Fails if the device did.
    pub fn lags(&self) -> Result<Vec<Option<isize>>> {
        let lag = |code: u32| Some(code.checked_sub(1)? as isize - self.max_lag as isize);
        Ok(self.codes.to_vec()?.into_iter().map(lag).collect())
    }
}

impl<F: Real> TemplateFilter<F> {
    /// Prepares a `template` of `shape`, whose sample `centre` lies at each event, with a `max_lag` of 8 and scaling.
    ///
    /// Fails unless it has 1 to 16,777,216 values, all finite, that fill the shape, and `centre` is inside it.
    pub fn new(device: &Device, shape: [usize; 2], template: &[f64], centre: usize) -> Result<Self> {
        let ([channels, length], len) = (shape, template.len());
        ensure!(
            channels.checked_mul(length) == Some(len),
            "the template's {len} values do not fill the shape {shape:?}"
        );
        ensure!((1..=MOST_VALUES).contains(&len), "the template has {len} values: 1 to {MOST_VALUES} are allowed");
        ensure!(centre < length, "the template's centre is sample {centre}: it must be from 0 to {}", length - 1);
        let mut waveform = Waveform { length, channels: Vec::new(), values: Vec::new(), energies: Vec::new() };
        for (channel, row) in template.chunks(length).enumerate() {
            let values = row.iter().map(|&value| F::Sum::of(value));
            let energy: f64 = values.clone().map(|value| value.as_f64().powi(2)).sum();
            ensure!(
                F::Sum::of(energy).as_f64().is_finite(),
                "channel {channel} of the template has an energy of {energy:e}: it must be finite in {}",
                <F::Sum as spikecube_core::Element>::NAME
            );
            if energy > SILENT {
                waveform.channels.push(channel);
                waveform.values.extend(values);
                waveform.energies.push(Real::of(energy));
            }
        }
        let plan = interop::queue(device).map(|_| Plan::new(device, &waveform)).transpose()?;
        Ok(Self { device: device.clone(), channels, waveform, centre, max_lag: 8, scales: true, plan })
    }

    /// Searches lags from `−max_lag` to `max_lag`. Fails above 4,096.
    pub fn with_max_lag(self, max_lag: usize) -> Result<Self> {
        ensure!(max_lag <= MOST_LAG, "the largest lag is {max_lag} samples: it must be from 0 to {MOST_LAG}");
        Ok(Self { max_lag, ..self })
    }

    /// Whether each channel is scaled to fit each event. If not, the template is subtracted as it is.
    #[must_use]
    pub fn with_scaling(self, scales: bool) -> Self {
        Self { scales, ..self }
    }

    /// The samples that an event needs on each side.
    ///
    /// An event also sees what earlier ones did to its window. So a chunk gives the result of one long run when it is
    /// given, with this margin, every event that touches it and every earlier event that those overlap, in turn.
    pub fn margin(&self) -> usize {
        self.centre.max(self.waveform.length - 1 - self.centre) + self.max_lag
    }

    /// Subtracts the template at `events`, which are samples of the `[channel, sample]` traces, in any order.
    ///
    /// Fails, changing nothing, if the traces are on another device or have other channels than the template; or, on a
    /// GPU, if one event is too much work for one launch, at about a billion values times lags.
    pub fn apply(&self, traces: &mut Buffer<F, 2>, events: &[usize]) -> Result<Fits> {
        Edge::Zero.check(traces, &self.device, 0)?;
        let [channels, samples] = traces.shape();
        ensure!(
            channels == self.channels,
            "the traces have {channels} channels, but the template has {}",
            self.channels
        );
        let mut codes = Buffer::zeros(traces.device(), [events.len()])?;
        let mut fitting: Vec<_> = (0..).zip(events).filter_map(|(index, &at)| self.place(index, at, samples)).collect();
        let groups = schedule::groups(&mut fitting, self.waveform.length);
        match interop::queue(&self.device).zip(self.plan.as_ref()) {
            _ if groups.is_empty() => {}
            None => host::subtract(self, traces.as_host_mut()?, samples, &groups, codes.as_host_mut()?),
            Some((queue, plan)) => plan.subtract(queue, self, traces, &groups, &mut codes)?,
        }
        Ok(Fits { codes, max_lag: self.max_lag })
    }

    /// The lags that keep the template inside the traces, if there are any.
    fn place(&self, index: u32, event: usize, samples: usize) -> Option<Event> {
        let latest = event.saturating_add(self.max_lag).checked_sub(self.centre)?;
        let first = latest.saturating_sub(2 * self.max_lag);
        let lags = latest.min(samples.checked_sub(self.waveform.length)?).checked_sub(first)? + 1;
        let code = 2 * self.max_lag - (latest - first) + 1;
        Some(Event { index, first: first as u32, lags: lags as u16, code: code as u16 })
    }
}

impl<F: Real> fmt::Debug for TemplateFilter<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TemplateFilter<{}>{:?} on {}", F::NAME, [self.channels, self.waveform.length], self.device)
    }
}
