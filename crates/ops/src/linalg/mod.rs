//! Covariance, projection, and principal and independent components of channels, and small dense matrices.

pub(crate) mod check;
mod covariance;
pub mod dense;
mod ica;
mod pca;
mod probabilistic;

pub use covariance::Covariance;
pub use ica::{Contrast, Ica, IcaOptions};
pub use pca::{Pca, projection};
pub use probabilistic::ProbabilisticPca;
