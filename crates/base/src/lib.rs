#![doc = include_str!("../README.md")]

mod error;
mod polarity;
mod slices;
mod turns;

pub use error::{Error, Result};
pub use polarity::Polarity;
pub use slices::{add_scaled, dot, median, row_products};
pub use turns::{Turn, Turns};
