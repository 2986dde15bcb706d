//! Covariance, projection and principal components of channels, and small dense matrices.

pub(crate) mod check;
mod covariance;
pub mod dense;
mod pca;

pub use covariance::Covariance;
pub use pca::{Pca, projection};
