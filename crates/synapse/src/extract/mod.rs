//! Snippets: the traces around each spike, on the channels near it.

mod host;
mod kernel;

use spikecube_core::{Buffer, Real, Result, Selection, ensure, interop, select};

use crate::{Neighbourhoods, Spikes, Window};

/// How [`extract_snippets`] treats each snippet.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct ExtractOptions {
    /// Moves the trough (or peak) onto the centre sample, by less than a sample. Off by default.
    pub align: bool,
    /// The alignment interpolates with `2 * radius + 1` taps; from 1 to 32, by default 5.
    pub radius: usize,
    /// Subtracts each row's mean. Off by default.
    pub subtract_mean: bool,
}

impl Default for ExtractOptions {
    fn default() -> Self {
        Self { align: false, radius: 5, subtract_mean: false }
    }
}

/// What [`extract_snippets`] gathered.
#[derive(Debug)]
#[non_exhaustive]
pub struct Snippets<F: Real> {
    /// `[kept spike, neighbour, sample]`. A padded neighbour's row is 0.
    pub values: Buffer<F, 3>,
    /// Which of the spikes were kept, and their count.
    pub kept: Selection,
}

/// The sizes that the host and the kernels both work from.
#[derive(Clone, Copy)]
struct Plan {
    channels: usize,
    samples: usize,
    window: Window,
    /// The taps on either side; 0 with no alignment.
    radius: usize,
}

/// Gathers a window of `[channel, sample]` traces around each spike, on its main channel's neighbourhood.
///
/// With `align`, the shift is the vertex of the parabola through the three samples at the spike on its main channel,
/// `(y₋ − y₊) / (2(y₋ − 2y₀ + y₊))`, clamped to ±0.5, and 0 where the denominator is within 1e-12 of 0.
/// The snippet is then `x(t + shift)`, by the resampler's windowed sinc. A spike is dropped if its window, taps
/// included, leaves the traces, or they lack its channel.
///
/// Fails if the arguments are not of one device and probe, or the radius is out of range.
///
/// ```
/// use spikecube_core::{Buffer, Device};
/// use spikecube_model::Probe;
/// use spikecube_synapse::{Neighbourhoods, Spikes, Window, extract::*};
///
/// let device = Device::host();
/// let traces = Buffer::from_slice(&device, [1, 5], &[0.0f32, -1.0, -4.0, -2.0, 0.0])?;
/// let near = Neighbourhoods::new(&device, &Probe::new(vec![[0.0, 0.0]])?, 50.0, 1)?;
/// let spikes = Spikes::from_slices(&device, &[0, 2], &[0, 0])?;
/// let snippets = extract_snippets(&traces, &spikes, &near, Window::new(1, 2)?, &ExtractOptions::default())?;
/// assert_eq!(snippets.kept.count.take(&snippets.kept.indices)?, [1]);
/// assert_eq!(snippets.kept.count.take(&snippets.values)?, [-1.0, -4.0, -2.0]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn extract_snippets<F: Real>(
    traces: &Buffer<F, 2>,
    spikes: &Spikes,
    near: &Neighbourhoods,
    window: Window,
    options: &ExtractOptions,
) -> Result<Snippets<F>> {
    let (device, [channels, samples]) = (traces.device(), traces.shape());
    let capacity = spikes.check(device)?;
    near.check(device, channels)?;
    ensure!((1..=32).contains(&options.radius), "the alignment's radius is {}: use 1 to 32", options.radius);
    let plan = Plan { channels, samples, window, radius: if options.align { options.radius } else { 0 } };
    let mut values = Buffer::empty(device, [capacity, near.width(), window.samples()])?;
    let mut inside = Buffer::empty(device, [capacity])?;
    let queue = interop::queue(device);
    match queue {
        None => host::mark_inside(spikes.on_host()?, plan, inside.as_host_mut()?),
        Some(queue) => kernel::mark_inside(queue, spikes, plan, &mut inside)?,
    }
    let mut kept = select(&inside, capacity)?;
    kept.count = kept.count.unless_overflowed(spikes.count())?;
    match queue {
        None => {
            let (traces, kept) = (traces.as_host()?, kept.indices.as_host()?);
            host::extract(traces, spikes.on_host()?, kept, near, plan, options.subtract_mean, values.as_host_mut()?)?;
        }
        Some(queue) => {
            kernel::extract(queue, traces, spikes, &kept.indices, near, plan, options.subtract_mean, &mut values)?
        }
    }
    Ok(Snippets { values, kept })
}
