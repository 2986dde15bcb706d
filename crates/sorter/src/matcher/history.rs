//! The noise of every channel over a whole recording, in bounded memory.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// Past this many stretches, each two become one.
const MOST_STRETCHES: usize = 512;

/// The noise in one stretch.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct NoiseLevels {
    /// The frames.
    pub span: Range<u64>,
    /// Each sorted channel's highest noise in any chunk, as a multiple of its usual noise; 0 if it was flat in one.
    pub levels: Vec<f32>,
}

impl NoiseLevels {
    fn absorb(&mut self, next: &Self) {
        self.span.end = next.span.end;
        for (own, &next) in self.levels.iter_mut().zip(&next.levels) {
            *own = if own.min(next) == 0.0 { 0.0 } else { own.max(next) };
        }
    }

    fn frames(&self) -> u64 {
        self.span.end - self.span.start
    }
}

/// Adds the next stretch to a history, whose stretches stay of about one length.
pub(super) fn extend(history: &mut Vec<NoiseLevels>, next: NoiseLevels) {
    match &mut history[..] {
        [first, .., last] if last.frames() < first.frames() => last.absorb(&next),
        _ => history.push(next),
    }
    if history.len() > MOST_STRETCHES {
        let joined = |pair: &[NoiseLevels]| {
            let mut both = pair[0].clone();
            both.absorb(&pair[pair.len() - 1]);
            both
        };
        *history = history.chunks(2).map(joined).collect();
    }
}
