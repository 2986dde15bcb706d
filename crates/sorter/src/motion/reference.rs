//! Telling one recording from another, and lining the two up.

use spikecube_base::dot;
use spikecube_model::{DepthProfile, Motion, ProbeMotion};

use super::peaks::Peak;
use crate::{
    Result,
    stream::{Stream, stored_values},
};

/// The step of a depth profile.
const PROFILE_UM: f64 = 2.0;
/// The frames that tell one recording from another.
const TELLING_FRAMES: u64 = 64;

/// The depths of some peaks on a shank that spans `depths_um`, once its motion is undone.
pub(super) fn profile(peaks: &[Peak], depths_um: [f64; 2], motion: Option<&Motion>) -> DepthProfile {
    let [lowest, highest] = depths_um;
    let mut profile = DepthProfile::default();
    profile.lowest_um = lowest;
    profile.step_um = PROFILE_UM;
    profile.counts = vec![0.0; ((highest - lowest) / PROFILE_UM) as usize + 1];
    for peak in peaks {
        let depth_um = f64::from(peak.depth_um);
        let still_um = depth_um - motion.map_or(0.0, |motion| motion.at(peak.time_s, depth_um));
        let place = ((still_um - lowest) / PROFILE_UM).round();
        if let Some(count) = profile.counts.get_mut(place as usize).filter(|_| place >= 0.0) {
            *count += 1.0;
        }
    }
    profile
}

/// What tells the frames of a stream from those of any other: their range, and a few values from its middle.
pub(crate) fn identity(stream: &Stream) -> Result<u64> {
    let range = stream.range();
    let middle = range.start.midpoint(range.end);
    let values = stored_values(stream.source(), middle..range.end.min(middle + TELLING_FRAMES))?;
    let words = [range.start, range.end].into_iter().chain(values.iter().map(|value| value.to_bits().into()));
    // FNV-1a, on words.
    Ok(words.fold(0xcbf2_9ce4_8422_2325, |hash: u64, word| (hash ^ word).wrapping_mul(0x0100_0000_01b3)))
}

/// The motion of one recording as seen from another's `reference`: each shank is moved, as a whole and by at most
/// `max_um`, to where its depth profile agrees best with that one.
///
/// Fails on profiles of different depths or steps.
pub fn register(mut motion: ProbeMotion, reference: &ProbeMotion, max_um: f64) -> Result<ProbeMotion> {
    for (shank, own) in std::mem::replace(&mut motion.reference, reference.reference.clone()) {
        let Some(wanted) = reference.reference.get(&shank) else { continue };
        if (own.lowest_um, own.step_um, own.counts.len()) != (wanted.lowest_um, wanted.step_um, wanted.counts.len()) {
            return Err(crate::Error::invalid(format!("the depth profiles of shank {shank} are of different probes")));
        }
        // By their roots, so that no busy unit rules.
        let [now, then] =
            [&own, wanted].map(|profile| profile.counts.iter().map(|count| count.sqrt()).collect::<Vec<_>>());
        let len = now.len() as isize;
        let agreement = |steps: isize| {
            let [up, down] = [steps, -steps].map(|steps| steps.max(0) as usize);
            dot(&now[up..now.len() - down], &then[down..now.len() - up])
        };
        let reach = ((max_um / own.step_um) as isize).min(len / 2);
        let steps =
            (-reach..=reach).fold(0, |best, steps| if agreement(steps) > agreement(best) { steps } else { best });
        if steps == 0 {
            continue;
        }
        let still = Motion::new(vec![0.0], vec![0.0], vec![0.0])?;
        let within = motion.shanks.get(&shank).unwrap_or(&still);
        let displacement = within.displacement_um().iter().map(|um| um + steps as f64 * own.step_um).collect();
        let moved = Motion::new(within.times_s().to_vec(), within.depths_um().to_vec(), displacement)?;
        motion.shanks.insert(shank, moved);
    }
    Ok(motion)
}
