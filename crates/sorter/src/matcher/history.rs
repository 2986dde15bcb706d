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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_history_is_bounded_and_keeps_its_extremes() {
        let mut history = Vec::new();
        for chunk in 0..5_000 {
            let levels = vec![if chunk == 777 { 3.0 } else { 1.0 }, if chunk == 4_321 { 0.0 } else { 1.0 }];
            extend(&mut history, NoiseLevels { span: chunk..chunk + 1, levels });
        }
        assert!((MOST_STRETCHES / 2..=MOST_STRETCHES).contains(&history.len()));
        assert!(history.array_windows().all(|[now, next]| now.span.end == next.span.start));
        for stretch in &history {
            assert_eq!(stretch.levels[0] == 3.0, stretch.span.contains(&777));
            assert_eq!(stretch.levels[1] == 0.0, stretch.span.contains(&4_321));
        }
    }
}
