//! How far the tissue has moved along a shank since an earlier day, by where its units meet today's.

use rayon::prelude::*;
use spikecube_model::Motion;

use super::distance::{Field, Shank};
use crate::Result;

/// The whole shank's shift is sought in these steps, up to this far or half of its length, by this many large units.
const COARSE_STEP_UM: f64 = 8.0;
const MOST_SHIFT_UM: f64 = 400.0;
const COARSE_UNITS: usize = 80;
/// That of each depth is sought in these steps, this far from the whole shank's, by this many.
const FINE_STEP_UM: f64 = 2.5;
const MOST_BEND_UM: f64 = 40.0;
const FINE_UNITS: usize = 300;
/// The depths are about this far apart, and a unit this far from one has a quarter of a say there.
const WINDOW_UM: f64 = 300.0;

/// Shifts around `middle_um`, the nearest to it first.
fn shifts_um(middle_um: f64, step_um: f64, reach_um: f64) -> Vec<f64> {
    let sides = (1..=(reach_um / step_um) as i32).flat_map(|steps| [steps, -steps]);
    [0].into_iter().chain(sides).map(|steps| middle_um + f64::from(steps) * step_um).collect()
}

/// What one earlier unit says of each shift: 1 if it meets one of today's exactly there, and 0 if only as chance would.
struct Vote {
    depth_um: f64,
    by_shift: Vec<f64>,
}

fn votes(shank: &Shank, fields: &[&Field], shifts_um: &[f64], even_odds: f64) -> Result<Vec<Vote>> {
    let vote = |field: &&Field| {
        let at = |&shift_um: &f64| {
            let near = shank.distances(field, shift_um)?.unwrap_or_default();
            Ok(near.iter().map(|near| 1.0 - near.distance / even_odds).fold(0.0, f64::max))
        };
        Ok(Vote { depth_um: field.depth_um, by_shift: shifts_um.iter().map(at).collect::<Result<_>>()? })
    };
    fields.par_iter().map(vote).collect()
}

/// The shift with most votes, each weighed by its depth; the first, of equals.
fn elected(votes: &[Vote], shifts_um: &[f64], weight: impl Fn(f64) -> f64) -> f64 {
    let total = |at: usize| votes.iter().map(|vote| weight(vote.depth_um) * vote.by_shift[at]).sum::<f64>();
    shifts_um[(1..shifts_um.len()).fold(0, |best, at| if total(at) > total(best) { at } else { best })]
}

/// The say at `depth_um` of a unit at another. It falls slowly, so where there are no units the nearest ones decide.
fn say(depth_um: f64, unit_um: f64) -> f64 {
    (1.0 + ((unit_um - depth_um) / WINDOW_UM).powi(2)).powi(-2)
}

/// The shift by the earlier day's depth, at one time. Waveforms that are `even_odds` apart may as well be of two neurons.
pub(super) fn estimate(shank: &Shank, fields: &[Field], even_odds: f64) -> Result<Motion> {
    let rows_um = shank.rows_um();
    if rows_um.is_empty() {
        return Ok(Motion::new(vec![0.0], vec![0.0], vec![0.0])?);
    }
    let lowest_um = rows_um[0];
    let length_um = rows_um[rows_um.len() - 1] - lowest_um;
    let mut largest: Vec<&Field> = fields.iter().collect();
    largest.sort_by(|a, b| b.energy.total_cmp(&a.energy));
    largest.truncate(FINE_UNITS);

    let coarse_um = shifts_um(0.0, COARSE_STEP_UM, MOST_SHIFT_UM.min(length_um / 2.0));
    let coarse = votes(shank, &largest[..largest.len().min(COARSE_UNITS)], &coarse_um, even_odds)?;
    let fine_um = shifts_um(elected(&coarse, &coarse_um, |_| 1.0), FINE_STEP_UM, MOST_BEND_UM);
    let fine = votes(shank, &largest, &fine_um, even_odds)?;

    // Electrodes may lie in groups that are far apart, so the windows are counted by the rows too.
    let windows = ((length_um / WINDOW_UM).round() as usize).clamp(1, rows_um.len());
    let middle_um = |window: usize| lowest_um + (window as f64 + 0.5) * length_um / windows as f64;
    let depths_um: Vec<f64> = (0..windows).map(middle_um).collect();
    let at_depth = |&depth_um: &f64| elected(&fine, &fine_um, |unit_um| say(depth_um, unit_um));
    let shift_um = depths_um.iter().map(at_depth).collect();
    Ok(Motion::new(vec![0.0], depths_um, shift_um)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_depth_follows_the_units_near_it_and_no_votes_leave_the_middle() {
        let shifts_um = shifts_um(50.0, 10.0, 15.0);
        assert_eq!(shifts_um, [50.0, 60.0, 40.0]);
        let vote = |depth_um: f64, by_shift: [f64; 3]| Vote { depth_um, by_shift: by_shift.to_vec() };
        let votes = [vote(0.0, [0.2, 0.0, 0.9]), vote(100.0, [0.3, 0.0, 0.8]), vote(2_000.0, [0.0, 0.7, 0.0])];
        let at = |depth_um: f64| elected(&votes, &shifts_um, |unit_um| say(depth_um, unit_um));
        assert_eq!([at(0.0), at(700.0), at(1_800.0)], [40.0, 40.0, 60.0]);
        assert_eq!(elected(&[vote(0.0, [0.0; 3])], &shifts_um, |_| 1.0), 50.0);
    }
}
