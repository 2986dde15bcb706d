//! The pass over the whole recording that finds every spike of the units.

use std::ops::Range;

use spikecube_synapse::{Neighbourhoods, Spikes, features::Basis};

use crate::{
    Result,
    learn::unit::{Layout, Shape, add_scaled},
    matcher::{Matched, Matcher},
    prepare::Prepared,
    run::Driver,
};

/// The features that Phy is given: this many components, on at most this many of a unit's nearest channels.
pub(crate) const PHY_COMPONENTS: usize = 3;
const PHY_CHANNELS: usize = 12;

/// Every spike, in time order.
#[derive(Default)]
pub(crate) struct Assigned {
    pub times: Vec<u64>,
    pub units: Vec<u32>,
    pub amplitudes: Vec<f32>,
    /// `[x, y]` of each, drift included.
    pub positions: Vec<[f32; 2]>,
    pub blanked: Vec<Range<u64>>,
    /// The frame of each event that is too large for any unit, and the unit that is most like it.
    pub transients: Vec<[u64; 2]>,
}

/// The channels of each spike's features.
pub(crate) fn feature_width(near: &Neighbourhoods) -> usize {
    near.width().min(PHY_CHANNELS)
}

/// Matches every chunk. Each spike's features, `[component, neighbour]` with its neighbours' spikes subtracted, go to
/// `write` as little-endian `f32`.
pub(crate) fn assign(
    prepared: &Prepared,
    shapes: &[Shape],
    driver: &Driver,
    mut write: impl FnMut(&[u8]) -> Result<()>,
) -> Result<Assigned> {
    let (run, chunks, layout, probe) = (prepared.run, prepared.chunks(), prepared.layout(), prepared.probe());
    let (matcher, width) = (Matcher::new(prepared, shapes)?, feature_width(layout.near));
    let near = Neighbourhoods::new(run.device, probe, run.settings.radius_um, width)?;
    let few = Layout { near: &near, basis: &layout.basis[..PHY_COMPONENTS * layout.len], ..layout };
    let basis = Basis::<f32>::new(run.device, run.window, &prepared.basis().components()[..few.basis.len()])?;
    let of_knots = |shape: &Shape| shape.knots.iter().map(|knot| few.features(&knot[..few.values()])).collect();
    let subtracted: Vec<Vec<Vec<f32>>> = shapes.iter().map(of_knots).collect();

    let work = |chunk: u64| {
        let ((mut traces, blanked), knots) = (prepared.whitened(chunk)?, prepared.knots(chunk));
        let Matched { spikes: matches, transients } = matcher.subtract(chunk, &knots, &mut traces)?;
        let peaks = || matches.iter().map(|spike| (spike.sample, shapes[spike.template as usize].channel));
        let mut features = basis.transform(&traces, &Spikes::from_pairs(run.device, peaks())?, &near)?.to_vec()?;
        let mut positions = Vec::with_capacity(matches.len());
        for ((spike, (_, channel)), features) in matches.iter().zip(peaks()).zip(features.chunks_mut(few.dimensions()))
        {
            let template = &subtracted[spike.template as usize][knots[channel as usize]];
            add_scaled(features, template, spike.amplitude);
            // The centre of mass of what the spike shares with its template, in which noise averages out.
            let (mut moments, mut mass) = ([0.0; 2], 0.0);
            for (at, &other) in near.of(channel as usize).iter().enumerate() {
                let shared: f32 = (0..PHY_COMPONENTS)
                    .map(|component| features[component * width + at] * template[component * width + at])
                    .sum();
                let weight = f64::from(shared).max(if at == 0 { 1e-6 } else { 0.0 });
                moments = [0, 1].map(|axis| moments[axis] + weight * probe.positions()[other as usize][axis]);
                mass += weight;
            }
            positions.push(
                [moments[0] / mass, moments[1] / mass + prepared.displacement_um(chunk, channel as usize)]
                    .map(|value| value as f32),
            );
        }
        Ok((matches, transients, features, positions, blanked.to_vec()?))
    };
    let mut all = Assigned::default();
    driver.stream(&chunks.spread(u64::MAX), work, |chunk, (matches, transients, features, positions, blanked)| {
        all.times.extend(matches.iter().map(|spike| chunks.frame(chunk, spike.sample as usize)));
        all.units.extend(matches.iter().map(|spike| spike.template));
        all.amplitudes.extend(matches.iter().map(|spike| spike.amplitude));
        all.positions.extend(positions);
        all.transients
            .extend(transients.iter().map(|at| [chunks.frame(chunk, at.sample as usize), at.template.into()]));
        let own = chunks.own(chunk);
        for stretch in blanked
            .iter()
            .map(|stretch| stretch.start.max(own.start)..stretch.end.min(own.end))
            .filter(|stretch| !stretch.is_empty())
        {
            let frames = chunks.frame(chunk, stretch.start)..chunks.frame(chunk, stretch.end);
            match all.blanked.last_mut() {
                Some(last) if last.end == frames.start => last.end = frames.end,
                _ => all.blanked.push(frames),
            }
        }
        write(bytemuck::cast_slice(&features))
    })?;
    Ok(all)
}
