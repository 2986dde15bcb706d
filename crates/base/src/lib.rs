#![doc = include_str!("../README.md")]

mod error;
mod polarity;
mod slices;

pub use error::{Error, Result};
pub use polarity::Polarity;
pub use slices::{add_scaled, dot, median};
