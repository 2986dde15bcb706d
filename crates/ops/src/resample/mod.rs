//! Reading `[channel, sample]` traces between their samples: at a shift, or at another rate.

mod decimate;
pub(crate) mod delay;
mod polyphase;

pub use decimate::Decimator;
pub use delay::{FractionalDelay, sinc_taps};
pub use polyphase::Resampler;
