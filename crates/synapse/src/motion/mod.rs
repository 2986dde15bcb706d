//! Motion of the tissue along the probe: estimated from peaks, and undone by interpolating the traces.

mod estimate;
mod interpolate;

pub use estimate::{MotionOptions, MotionRaster};
pub use interpolate::Interpolator;
use spikecube_core::{Result, ensure};
pub use spikecube_model::Motion;
use spikecube_model::Probe;

/// A shank shorter than this, or with rows further apart, does not show a unit at enough depths to follow it.
const SHORTEST_UM: f64 = 250.0;
const SPARSEST_UM: f64 = 40.0;

/// Why motion cannot be followed on a probe of one shank, or `None` if it can. Fails on a probe of several.
pub fn why_untrackable(shank: &Probe) -> Result<Option<String>> {
    let is_one = shank.shanks().windows(2).all(|pair| pair[0] == pair[1]);
    ensure!(is_one, "each shank moves on its own: select the channels of one");
    let mut depths: Vec<f64> = shank.positions().iter().map(|position| position[1]).collect();
    depths.sort_by(f64::total_cmp);
    depths.dedup();
    let span = depths[depths.len() - 1] - depths[0];
    if span < SHORTEST_UM {
        return Ok(Some(format!("its channels span {span:.0} µm, and following motion takes {SHORTEST_UM}")));
    }
    let pitch = span / (depths.len() - 1) as f64;
    Ok((pitch > SPARSEST_UM)
        .then(|| format!("its rows are {pitch:.0} µm apart, and following motion takes {SPARSEST_UM} or less")))
}
