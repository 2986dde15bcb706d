//! What the page shows of the artefacts that were subtracted.

use std::cmp::Reverse;

use serde::Serialize;
use spikecube_model::record::Artefact;

use crate::clock::Clock;

/// The most classes that are listed.
const LISTED: usize = 20;

/// Events this close, which is less than a pixel, share a mark. An event that stands alone always has its own.
const TICKS_PER_MARK: u16 = 5;

#[derive(Serialize)]
pub(crate) struct Artefacts {
    /// The number of classes, listed or not.
    classes: usize,
    /// Those with the most events first.
    listed: Vec<Class>,
}

#[derive(Serialize)]
struct Class {
    kind: String,
    /// Its column in the recording.
    channel: usize,
    peak: f64,
    events: usize,
    ticks: Vec<u16>,
}

impl Artefacts {
    /// `stored` gives a neural channel's column in the recording.
    pub fn new(artefacts: &[Artefact], clock: &Clock, stored: impl Fn(usize) -> usize) -> Self {
        let mut by_events: Vec<_> = artefacts.iter().collect();
        by_events.sort_by_key(|artefact| Reverse(artefact.samples.len()));
        let class = |artefact: &Artefact| Class {
            kind: artefact.kind.clone(),
            channel: stored(artefact.channel),
            peak: artefact.peak,
            events: artefact.samples.len(),
            ticks: marks(&artefact.samples, clock),
        };
        Self { classes: artefacts.len(), listed: by_events.into_iter().take(LISTED).map(class).collect() }
    }
}

fn marks(samples: &[u64], clock: &Clock) -> Vec<u16> {
    let inside = samples.iter().filter(|&&sample| clock.contains(sample));
    let mut ticks: Vec<_> = inside.map(|&sample| clock.tick(sample)).collect();
    ticks.sort_unstable();
    ticks.dedup_by_key(|tick| *tick / TICKS_PER_MARK);
    ticks
}
