//! Floats as unsigned integers of the same order, on which a median is found digit by digit.
//!
//! -0 comes just before +0, and NaNs lie beyond the infinities.

pub(crate) mod host;
pub(crate) mod kernel;
