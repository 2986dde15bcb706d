//! Which events must wait for which.

use std::{cmp::Reverse, ops::Range};

/// A group of at most this many events is one chain, whatever its overlaps.
const SMALL_GROUP: usize = 32;

/// An event that has lags to try.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Event {
    /// Its place in the caller's list.
    pub index: u32,
    /// The template's first sample at the earliest of them.
    pub first: u32,
    pub lags: u16,
    /// The code of the earliest in `Fits`.
    pub code: u16,
}

impl Event {
    /// The samples that it may read or change.
    pub(super) fn window(&self, length: usize) -> Range<usize> {
        self.first as usize..self.first as usize + usize::from(self.lags) - 1 + length
    }
}

/// Events that overlap no others, in the caller's order.
pub(super) struct Group<'a> {
    pub events: &'a [Event],
    pub window: Range<usize>,
}

/// The groups, in the order of time.
pub(super) fn groups(mut events: &mut [Event], length: usize) -> Vec<Group<'_>> {
    events.sort_unstable_by_key(|event| event.first);
    let mut groups = Vec::new();
    while let Some(mut window) = events.first().map(|event| event.window(length)) {
        let joins = |event: &&Event| {
            let overlaps = (event.first as usize) < window.end;
            window.end = if overlaps { window.end.max(event.window(length).end) } else { window.end };
            overlaps
        };
        let (group, rest) = events.split_at_mut(events.iter().take_while(joins).count());
        group.sort_unstable_by_key(|event| event.index);
        groups.push(Group { events: group, window });
        events = rest;
    }
    groups
}

/// For each launch, chains of at most `longest` events, each of which one cube handles in turn. The longest come first.
///
/// A group goes to one cube, which saves launches and finds overlapping samples in its cache. But a group that is wide
/// and shallow, as events in random order make, goes layer by layer.
pub(super) fn launches<'a>(groups: &[Group<'a>], length: usize, longest: usize) -> Vec<Vec<&'a [Event]>> {
    let mut launches: Vec<Vec<&[Event]>> = Vec::new();
    let mut add = |launch: usize, chain| {
        launches.resize_with(launches.len().max(launch + 1), Vec::new);
        launches[launch].push(chain);
    };
    for group in groups {
        let len = group.events.len();
        let layers = (len > SMALL_GROUP).then(|| layers(group, length));
        match layers.filter(|layers| layers.iter().all(|&layer| 3 * layer < len)) {
            Some(layers) => layers.into_iter().zip(group.events.chunks(1)).for_each(|(layer, one)| add(layer, one)),
            None => group.events.chunks(longest).enumerate().for_each(|(launch, chain)| add(launch, chain)),
        }
    }
    launches.iter_mut().for_each(|chains| chains.sort_by_key(|chain| Reverse(chain.len())));
    launches
}

/// Each event's layer: one above every earlier event that it overlaps.
fn layers(group: &Group, length: usize) -> Vec<usize> {
    let mut heights = vec![0u32; group.window.len()];
    let layer = |event: &Event| {
        let window = event.window(length);
        let covered = &mut heights[window.start - group.window.start..][..window.len()];
        let layer = covered.iter().fold(0, |most, &height| height.max(most));
        covered.fill(layer + 1);
        layer as usize
    };
    group.events.iter().map(layer).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn depths(firsts: impl Iterator<Item = u32>) -> Vec<usize> {
        let mut events: Vec<_> =
            (0..).zip(firsts).map(|(index, first)| Event { index, first, lags: 3, code: 1 }).collect();
        launches(&groups(&mut events, 8), 8, 64).iter().map(|chains| chains[0].len()).collect()
    }

    #[test]
    fn the_work_in_sequence_follows_the_depth_of_overlaps() {
        assert_eq!(depths((0..100).map(|k| 10 * k)), [1]);
        assert_eq!(depths((0..100).map(|k| 9 * k)), [64, 36]);
        assert_eq!(depths((0..50).map(|k| 18 * k).chain((0..50).map(|k| 18 * k + 9))), [1, 1]);
    }
}
