#![doc = include_str!("../README.md")]

pub mod artefacts;
pub mod average;
mod batch;
pub mod channels;
pub mod detect;
pub mod extract;
pub mod features;
pub mod gmm;
pub mod graph;
pub mod hdbscan;
pub mod kmeans;
pub mod knn;
pub mod locate;
pub mod matching;
pub mod measures;
pub mod motion;
mod neighbourhoods;
mod spikes;
pub mod split;
mod staging;

pub use neighbourhoods::Neighbourhoods;
pub use spikecube_analysis::{curate, merge, metrics};
pub use spikecube_core;
pub use spikecube_model;
pub use spikes::{Spikes, Window};
