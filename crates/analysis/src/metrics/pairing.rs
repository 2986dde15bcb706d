//! The one-to-one pairing of greatest total weight, by the Hungarian method's augmenting paths on a sparse graph.

use std::collections::{BTreeMap, VecDeque};

/// Weights are compared as multiples of 2⁻⁴⁰, so that rounding cannot make a cycle seem to gain.
const SCALE: f64 = (1u64 << 40) as f64;

/// Each row's `(column, weight)`, from its edges with weights in 0 to 1. Ties keep earlier rows and columns.
pub(super) fn pair(edges: &[Vec<(usize, f64)>], columns: usize) -> Vec<Option<(usize, f64)>> {
    let mut pairs: Vec<Option<(usize, f64)>> = vec![None; edges.len()];
    let mut owners: Vec<Option<usize>> = vec![None; columns];
    let whole = |weight: f64| (weight * SCALE) as i64;
    for new in 0..edges.len() {
        // For each row that a chain of takeovers from `new` can unseat: the best gain so far, and who takes its place.
        let mut unseated = BTreeMap::from([(new, (0, None))]);
        // The best chain ends with a row that takes a free column, or with one that goes without.
        let (mut best_gain, mut end) = (0, (new, None));
        let mut queue = VecDeque::from([new]);
        while let Some(row) = queue.pop_front() {
            let so_far = unseated[&row].0;
            for &(column, weight) in &edges[row] {
                let lost = owners[column].and_then(|owner| pairs[owner]).map_or(0, |held| whole(held.1));
                let gain = so_far + whole(weight) - lost;
                let ending = match owners[column] {
                    None => (row, Some((column, weight))),
                    Some(owner) if unseated.get(&owner).is_none_or(|known| gain > known.0) => {
                        unseated.insert(owner, (gain, Some((row, (column, weight)))));
                        queue.push_back(owner);
                        (owner, None)
                    }
                    Some(_) => continue,
                };
                if gain > best_gain {
                    (best_gain, end) = (gain, ending);
                }
            }
        }
        let mut step = Some(end);
        while let Some((row, taken)) = step {
            pairs[row] = taken;
            if let Some((column, _)) = taken {
                owners[column] = Some(row);
            }
            step = unseated[&row].1.map(|(taker, edge)| (taker, Some(edge)));
        }
    }
    pairs
}
