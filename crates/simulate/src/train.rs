//! When a unit fires.

use std::ops::Range;

use rand::Rng;

use crate::{
    Population,
    random::{self, Key},
};

const REFRACTORY_S: f64 = 2.5e-3;
const BURST_SPIKES: Range<usize> = 2..6;
const BURST_INTERVAL_S: Range<f64> = 3.5e-3..8e-3;

/// No burst, with the refractory period after it, lasts longer.
const LONGEST_EVENT_S: f64 = 0.04;

/// Each block of this length has a random stream of its own, so that a train can be entered anywhere.
const BLOCK_S: f64 = 0.25;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Spike {
    pub sample: u64,
    /// How long after `sample` the peak is, within half a sample.
    pub fraction: f64,
    pub amplitude: f64,
}

#[derive(Debug)]
pub(crate) enum Train {
    /// Ascending samples.
    Given(Vec<u64>),
    /// `burst_fall` is each spike's size over that of the one before it in a burst.
    Random { key: Key, rate_hz: f64, burst_fall: Option<f64> },
}

impl Train {
    /// Visits the spikes whose samples are in `range`, in order.
    pub fn visit(&self, range: Range<u64>, sample_rate: f64, population: &Population, mut visit: impl FnMut(Spike)) {
        let (key, rate_hz, burst_fall) = match *self {
            Self::Random { key, rate_hz, burst_fall } => (key, rate_hz, burst_fall),
            Self::Given(ref times) => {
                let later = &times[times.partition_point(|&time| time < range.start)..];
                let inside = later.iter().take_while(|&&time| time < range.end);
                return inside.for_each(|&sample| visit(Spike { sample, fraction: 0.0, amplitude: 1.0 }));
            }
        };
        // An event is dropped if it starts during an earlier one, even one that was itself dropped. Its fate thus
        // depends on one event's length of the past, and it reaches one more into the future.
        let block_of = |sample: u64, margin_s: f64| ((sample as f64 / sample_rate + margin_s) / BLOCK_S) as u64;
        let mut free_s = 0.0;
        for block in block_of(range.start, -2.0 * LONGEST_EVENT_S)..=block_of(range.end, 0.0) {
            let mut rng = key.child(block).rng();
            let mut start_s = block as f64 * BLOCK_S;
            loop {
                start_s -= (1.0 - rng.random::<f64>()).ln() / rate_hz;
                if start_s >= (block + 1) as f64 * BLOCK_S {
                    break;
                }
                let fires = start_s >= free_s;
                let spikes = if burst_fall.is_some() && rng.random() { rng.random_range(BURST_SPIKES) } else { 1 };
                let (mut time_s, mut size) = (start_s, 1.0);
                for _ in 0..spikes {
                    let (exact, jitter) = (time_s * sample_rate, random::normal(&mut rng));
                    let sample = exact.round() as u64;
                    if fires && range.contains(&sample) && !population.silences.iter().any(|s| s.contains(&sample)) {
                        let fraction = if population.sub_sample { exact - sample as f64 } else { 0.0 };
                        visit(Spike {
                            sample,
                            fraction,
                            amplitude: size * (1.0 + population.amplitude_jitter * jitter),
                        });
                    }
                    free_s = f64::max(free_s, time_s + REFRACTORY_S);
                    time_s += rng.random_range(BURST_INTERVAL_S);
                    size *= burst_fall.unwrap_or(1.0);
                }
            }
        }
    }
}
