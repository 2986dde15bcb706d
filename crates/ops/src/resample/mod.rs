//! Reading `[channel, sample]` traces between their samples: at a shift, or at another rate.

pub(crate) mod delay;

pub use delay::{FractionalDelay, sinc_taps};
