//! Local extremes of each channel.

mod candidates;
mod find;

pub use candidates::candidates;
pub use find::{Conditions, Found, find_peaks};
pub use spikecube_base::Polarity;
use spikecube_core::{Buffer, Count, Real};

/// A list of peaks on a device, by channel and then in time order. Entries past the count hold anything.
#[derive(Debug)]
#[non_exhaustive]
pub struct Peaks<F: Real> {
    /// Each peak's position in the traces.
    pub samples: Buffer<u32, 1>,
    /// Its channel.
    pub channels: Buffer<u32, 1>,
    /// The trace's value there.
    pub values: Buffer<F, 1>,
    /// Channel `c` has the entries from `offsets[c]` to before `offsets[c + 1]`, unless the list overflowed.
    pub offsets: Buffer<u32, 1>,
    /// How many there are.
    pub count: Count,
}
