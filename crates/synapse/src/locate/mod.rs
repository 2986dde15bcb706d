//! Where each spike came from.

mod host;
mod kernel;

use spikecube_core::{Buffer, Real, Result, ensure, interop};

use crate::{Neighbourhoods, Spikes};

/// How [`locate_spikes`] turns the amplitudes on a neighbourhood into a position.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum Locator {
    /// The channels' positions, weighted by amplitude. It cannot leave the probe, and is drawn to channels.
    CentreOfMass,
    /// A least-squares fit of amplitudes that fall as one over the distance from a point (Boussard et al., 2021).
    #[default]
    PointSource,
}

/// How [`locate_spikes`] works.
#[derive(Debug, Clone, PartialEq, Default)]
#[non_exhaustive]
pub struct LocateOptions {
    /// The method. By default a point source.
    pub locator: Locator,
}

/// Gauss-Newton steps of the point-source fit, from the centre of mass and [`START_UM`] above the probe.
const STEPS: usize = 12;
const START_UM: f32 = 20.0;
/// This share of the Hessian's trace is added to its diagonal, so that a probe of one column leaves `x` alone.
const DAMPING: f32 = 2e-3;
/// The longest step along an axis, the least height above the probe, and the farthest from the main channel.
const STEP_UM: f32 = 15.0;
const LOWEST_UM: f32 = 2.0;
const FARTHEST_UM: f32 = 150.0;

/// Each spike's `[x, y, z, amplitude]`, from its [features](crate::features::Basis::transform) on `near`.
///
/// `x` and `y` are the probe's, and `z` is the distance from its plane, or 0 for the centre of mass. A channel's
/// amplitude is the projection of its features on the main channel's, or 0 if that is negative: unlike a norm, noise
/// does not raise it. The one given is the main channel's. A spike whose features are all 0 is put at its channel.
///
/// Fails if the arguments are not of one device, list and neighbourhoods.
pub fn locate_spikes<F: Real>(
    features: &Buffer<F, 3>,
    spikes: &Spikes,
    near: &Neighbourhoods,
    options: &LocateOptions,
) -> Result<Buffer<f32, 2>> {
    let (device, components) = (features.device(), features.shape()[1]);
    let capacity = spikes.check(device)?;
    near.check(device, near.channels())?;
    features.check("features", device, [capacity, components, near.width()])?;
    ensure!((1..=32).contains(&components), "localisation from {components} components: use 1 to 32");
    let steps = if options.locator == Locator::PointSource { STEPS } else { 0 };
    let mut places = Buffer::empty(device, [capacity, 4])?;
    match interop::queue(device) {
        None => host::locate(features, spikes, near, steps, places.as_host_mut()?)?,
        Some(queue) => kernel::locate(queue, features, spikes, near, steps, &mut places)?,
    }
    Ok(places)
}
