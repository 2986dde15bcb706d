//! The one error type of `core`, `ops`, `synapse` and `analysis`.

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A caller's mistake or a device's fault. Each message names the cause and, where there is one, the fix.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An argument is out of range, or buffers do not belong together.
    #[error("{0}")]
    Invalid(String),
    /// A buffer would pass 32-bit indexing or the device's byte limit.
    #[error("{0}")]
    TooLarge(String),
    /// The device is not in this build or on this machine, or lacks the element type.
    #[error("{0}")]
    Unavailable(String),
    /// A list needed more room than it was given. Nothing of it can be read: redo the work with `needed`.
    #[error("a list of {needed} entries was given room for {capacity}: redo the call with a larger capacity")]
    Overflow {
        /// The room that would have been enough.
        needed: usize,
        /// The room given.
        capacity: usize,
    },
    /// The device failed: it is out of memory, it was lost, or a kernel did not compile.
    #[error("{0}")]
    Device(String),
}

impl Error {
    /// Whether the input was at fault, and not the device.
    pub fn is_bad_input(&self) -> bool {
        matches!(self, Self::Invalid(_) | Self::TooLarge(_) | Self::Unavailable(_))
    }
}

/// Returns [`Error::Invalid`] with the formatted message unless the condition holds.
///
/// Write the condition so that NaN fails it: `ensure!(radius >= 0.0, ..)`.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if let false = $condition {
            return Err($crate::Error::Invalid(format!($($message)+)).into());
        }
    };
}
