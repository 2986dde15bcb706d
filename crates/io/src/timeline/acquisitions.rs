//! Which files share one count of samples, and where a count that began anew belongs.

use super::map::{Basis, ClockMap};
use crate::stream::Stream;

/// The computer's clock and a count of samples agree this well: the first is stored in whole seconds, as a file is made.
const WALL_TOLERANCE_S: f64 = 10.0;
/// And they drift apart by no more than this share.
const WALL_DRIFT: f64 = 2e-4;

/// Where one file lies.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Placement {
    /// Counted from 0. The samples of one acquisition have one count.
    pub acquisition: usize,
    /// The time of its first frame in that count.
    pub own_s: f64,
    /// The start of its acquisition, from that of the first.
    pub offset_s: f64,
    pub is_counted: bool,
}

impl Placement {
    pub fn map(&self) -> ClockMap {
        let basis = match (self.is_counted, self.acquisition) {
            (false, _) => Basis::Joined,
            (true, 0) => Basis::Counted,
            (true, _) => Basis::Restarted,
        };
        ClockMap::shifted(self.offset_s, basis)
    }
}

/// Places files that follow each other, and warns of each whose place is not exactly known.
pub(crate) fn place(files: &[&Stream], warnings: &mut Vec<String>) -> Vec<Placement> {
    let mut placed: Vec<Placement> = Vec::new();
    let any_counted = files.iter().any(|file| file.start_s().is_some());
    for (at, file) in files.iter().enumerate() {
        let name = file.data.display();
        let Some(&before) = placed.last() else {
            let own_s = file.start_s();
            let is_counted = own_s.is_some();
            placed.push(Placement { acquisition: 0, own_s: own_s.unwrap_or(0.0), offset_s: 0.0, is_counted });
            continue;
        };
        let earlier = files[at - 1];
        let end_s = before.own_s + earlier.span_s();
        let Some(own_s) = file.start_s() else {
            if any_counted {
                warnings
                    .push(format!("{name} does not say when it began: its seconds follow those of the file before"));
            }
            placed.push(Placement { own_s: end_s, is_counted: false, ..before });
            continue;
        };
        let wall_s = file.timing.wall_s.zip(earlier.timing.wall_s).map(|(later, earlier)| later - earlier);
        let counted = placed.iter().rposition(|placed| placed.is_counted).map_or(earlier, |at| files[at]);
        let is_same_gate = file.timing.gate.is_some() && file.timing.gate == counted.timing.gate;
        let is_restarted =
            !is_same_gate && (file.timing.gates_restart || counts_anew(before.own_s, end_s, own_s, wall_s));
        if !is_restarted {
            let overlap_s = end_s.min(own_s + file.span_s()) - before.own_s.max(own_s);
            if overlap_s * file.info.sample_rate > 0.5 && file.serial == earlier.serial {
                warnings
                    .push(format!("{name} repeats {overlap_s:.3} s of the file before: spikes there are found twice"));
            }
            placed.push(Placement { own_s, is_counted: true, ..before });
            continue;
        }
        let (start_s, how) = match wall_s.filter(|&wall_s| wall_s > 0.0) {
            Some(wall_s) => (end_s.max(before.own_s + wall_s), "by the computer's clock, to a second or so"),
            None => (end_s + own_s, "as if at once, since the pause is not known"),
        };
        let offset_s = before.offset_s + start_s - own_s;
        warnings.push(format!("acquisition was started anew for {name}: that start is put at {offset_s:.3} s, {how}"));
        placed.push(Placement { acquisition: before.acquisition + 1, own_s, offset_s, is_counted: true });
    }
    placed
}

/// Whether a file at `own_s`, begun `wall_s` after one that lasts from `start_s` to `end_s`, has another count of samples.
fn counts_anew(start_s: f64, end_s: f64, own_s: f64, wall_s: Option<f64>) -> bool {
    /// Far below a sample, and far above the rounding of a sum of seconds.
    const ROUNDING_S: f64 = 1e-7;
    let goes_back = own_s < end_s - ROUNDING_S;
    let Some(wall_s) = wall_s else { return goes_back };
    let uncounted_s = wall_s - (own_s - start_s);
    let tolerance_s = WALL_TOLERANCE_S + WALL_DRIFT * wall_s.abs();
    // Files that are named out of order go back on both clocks alike.
    if wall_s < 0.0 { uncounted_s.abs() > tolerance_s } else { goes_back || uncounted_s > tolerance_s }
}
