//! The directions over channels that a chunk's artefacts lie in.

use spikecube_analysis::curate::Footprint;
use spikecube_base::{add_scaled, dot, median};

use super::artefacts::{ArtefactFinder, Event};

/// More directions would leave little of the spikes.
const MOST_DIRECTIONS: usize = 4;
/// Events whose footprints have this cosine are of one class.
const SAME_CLASS: f32 = 0.7;
/// What the first direction leaves of an event may be a spike that met it by chance. It is more of the artefact only if
/// this many events agree on it.
const FEWEST_AGREEING: usize = 3;
/// A whitened channel is loud at this mean square over an event's window.
const LOUD: f32 = 4.0;

/// What to do about a chunk's artefacts.
pub(super) struct Remedy {
    /// To be taken out of the whole chunk: each has a size on every whitened channel.
    pub directions: Vec<Vec<f32>>,
    /// For each event, whether it is still loud without them.
    pub unrecovered: Vec<bool>,
}

/// The median footprint of the largest class among `footprints`, at the size of its largest, and the size of the class.
fn largest_class(footprints: &[Vec<f32>]) -> Option<(Vec<f32>, usize)> {
    let norms: Vec<f32> = footprints.iter().map(|own| dot(own, own).sqrt().max(f32::MIN_POSITIVE)).collect();
    let cosine = |a: usize, b: usize| dot(&footprints[a], &footprints[b]) / norms[a] / norms[b];
    let class = |seed: usize| (0..footprints.len()).filter(move |&other| cosine(seed, other).abs() >= SAME_CLASS);
    let weight = |seed: usize| class(seed).map(|member| norms[member]).sum::<f32>();
    let weights: Vec<f32> = (0..footprints.len()).map(weight).collect();
    let seed = (0..footprints.len()).max_by(|&a, &b| weights[a].total_cmp(&weights[b]))?;
    let scales: Vec<(usize, f32)> =
        class(seed).map(|member| (member, cosine(seed, member).signum() / norms[member])).collect();
    let largest = scales.iter().map(|&(member, _)| norms[member]).fold(0.0, f32::max);
    let size = |channel: usize| median(scales.iter().map(|&(member, scale)| footprints[member][channel] * scale));
    let sizes = (0..footprints[seed].len()).map(|channel| size(channel).unwrap_or(0.0) as f32 * largest);
    Some((sizes.collect(), scales.len()))
}

/// Takes a direction out of `[channel, sample]`.
fn project_out(window: &mut [f32], direction: &[f32]) {
    let samples = window.len() / direction.len();
    let energy = dot(direction, direction).max(f32::MIN_POSITIVE);
    let mut course = vec![0.0; samples];
    window.chunks(samples).zip(direction).for_each(|(row, &size)| add_scaled(&mut course, row, size / energy));
    window.chunks_mut(samples).zip(direction).for_each(|(row, &size)| add_scaled(row, &course, -size));
}

/// `windows` is `[event, channel, sample]`, of the whitened traces.
pub(super) fn remedy(finder: &ArtefactFinder, events: &[Event], mut windows: Vec<f32>) -> Remedy {
    let samples = finder.samples();
    let len = windows.len() / events.len();
    let is_wide = |event: &Event| finder.regions[event.region].is_wide();
    let is_loud = |(event, window): &(&Event, &[f32])| {
        let rows = finder.on_region(window, event.region);
        let loud = rows.chunks(samples).filter(|row| dot(row, row) > LOUD * samples as f32).count();
        4 * loud >= 3 * finder.regions[event.region].channels.len()
    };
    let mut directions = Vec::new();
    while directions.len() < MOST_DIRECTIONS {
        let open = events.iter().zip(windows.chunks(len)).filter(|(event, _)| is_wide(event));
        let footprints: Vec<Vec<f32>> = if directions.is_empty() {
            // The course was found before the reference and the whitening, where spikes weigh least beside the artefact.
            open.map(|(event, window)| window.chunks(samples).map(|row| dot(row, &event.course)).collect()).collect()
        } else {
            open.filter(is_loud).map(|(_, window)| Footprint::of(window, samples).sizes).collect()
        };
        match largest_class(&footprints) {
            Some((direction, members)) if directions.is_empty() || members >= FEWEST_AGREEING => {
                windows.chunks_mut(len).for_each(|window| project_out(window, &direction));
                directions.push(direction);
            }
            _ => break,
        }
    }
    let unrecovered: Vec<bool> =
        events.iter().zip(windows.chunks(len)).map(|own| !is_wide(own.0) || is_loud(&own)).collect();
    if !unrecovered.contains(&false) {
        directions.clear();
    }
    Remedy { directions, unrecovered }
}
