//! Covariance, projection and principal components of channels.

mod covariance;
pub(crate) mod eigen;

pub use covariance::Covariance;
