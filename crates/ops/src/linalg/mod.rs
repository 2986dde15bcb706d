//! Covariance, projection and principal components of channels.

mod covariance;
pub(crate) mod eigen;
mod pca;

pub use covariance::Covariance;
pub use pca::{Pca, projection};
