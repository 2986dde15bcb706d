//! What can end a sort.

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What ended a sort. Each message names the cause and, where there is one, the fix.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting, the recording or a file.
    #[error(transparent)]
    Data(#[from] spikecube_model::Error),
    /// An operation or the device.
    #[error(transparent)]
    Compute(#[from] spikecube_core::Error),
    /// The [`Observer`](crate::Observer) asked to stop.
    #[error("interrupted")]
    Interrupted,
}

impl Error {
    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        spikecube_model::Error::invalid(message).into()
    }

    /// Whether the input was at fault, and not the system or the device.
    pub fn is_bad_input(&self) -> bool {
        match self {
            Self::Data(error) => error.is_bad_input(),
            Self::Compute(error) => error.is_bad_input(),
            Self::Interrupted => false,
        }
    }
}

/// Names the file and the action in a system error.
pub(crate) fn failed(action: &str, path: &std::path::Path) -> impl FnOnce(std::io::Error) -> Error {
    let action = format!("cannot {action} {}", path.display());
    move |cause| spikecube_model::Error::io(action, cause).into()
}
