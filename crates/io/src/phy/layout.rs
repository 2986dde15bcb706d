//! Channel positions that Phy accepts: if two repeat, it replaces them all with a straight line.

use std::collections::{BTreeMap, HashMap, HashSet};

use spikecube_model::SourceInfo;

/// The gap left between shanks that had to be moved apart, in µm.
const SHANK_GAP: f64 = 200.0;

/// The distance between channels whose positions are unknown, in µm.
const NOMINAL_PITCH: f64 = 20.0;

pub(super) struct Layout {
    pub positions: Vec<[f64; 2]>,
    pub shanks: Vec<u32>,
    /// How far each channel's shank was moved along x.
    pub shifts: Vec<f64>,
}

impl Layout {
    pub fn new(recording: &SourceInfo, warnings: &mut Vec<String>) -> Self {
        let channels = recording.channels.len();
        let mut shifts = vec![0.0; channels];
        let Some(probe) = &recording.probe else {
            let positions = (0..channels).map(|channel| [0.0, channel as f64 * NOMINAL_PITCH]).collect();
            return Self { positions, shanks: vec![0; channels], shifts };
        };
        let (mut positions, shanks) = (probe.positions().to_vec(), probe.shanks().to_vec());
        // Adding zero makes −0 and 0 one key.
        let key = |position: [f64; 2]| position.map(|value| (value + 0.0).to_bits());

        let mut owners = HashMap::new();
        if positions.iter().zip(&shanks).any(|(&at, shank)| *owners.entry(key(at)).or_insert(shank) != shank) {
            let mut spans = BTreeMap::new();
            for (&[x, _], &shank) in positions.iter().zip(&shanks) {
                let span = spans.entry(shank).or_insert([x, x]);
                *span = [x.min(span[0]), x.max(span[1])];
            }
            let mut free = f64::NEG_INFINITY;
            let mut moves = BTreeMap::new();
            for (shank, [left, right]) in spans {
                let shift = (free - left).max(0.0);
                free = right + shift + SHANK_GAP;
                moves.insert(shank, shift);
            }
            shifts = shanks.iter().map(|shank| moves[shank]).collect();
            positions.iter_mut().zip(&shifts).for_each(|(position, shift)| position[0] += shift);
            warnings.push("shanks share positions, which Phy does not allow: the result has them side by side".into());
        }

        let mut taken = HashSet::new();
        let mut repeats = 0;
        for position in &mut positions {
            if !taken.insert(key(*position)) {
                repeats += 1;
                position[0] += f64::from(repeats) * 1e-3;
            }
        }
        if repeats > 0 {
            warnings.push(format!(
                "{repeats} channels repeat another's position, which Phy does not allow: the result has them slightly \
                 moved; check the probe"
            ));
        }
        Self { positions, shanks, shifts }
    }
}

/// The channels' positions, of which no two are the same.
pub(crate) fn distinct_positions(recording: &SourceInfo) -> Vec<[f64; 2]> {
    Layout::new(recording, &mut Vec::new()).positions
}
