#![doc = include_str!("../README.md")]

mod background;
mod donor;
mod graft;
mod inject;
mod options;
pub mod probes;
mod random;
mod simulation;
mod store;
mod train;
mod truth;
mod waveform;

pub use donor::Donor;
pub use inject::Injected;
pub use options::{Fault, GivenUnit, Options, Population};
pub use simulation::Simulation;
pub use truth::{Truth, Unit};
