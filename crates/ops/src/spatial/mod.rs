//! Operations across channels. Each sample is handled by itself, so none needs a margin.

mod matrix;
mod reference;
mod weights;

pub use matrix::{ChannelMatrix, Row};
pub use reference::CommonReference;
pub use weights::{global_whitening, laplacian, local_whitening};
