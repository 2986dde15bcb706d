//! The error of everything that reads, writes or describes data.

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong with a description, a file or a source of samples.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The caller or the user can put it right: the message names the cause and the fix.
    #[error("{0}")]
    Invalid(String),
    /// The system failed while doing `action`.
    #[error("{action}: {cause}")]
    #[non_exhaustive]
    Io {
        /// What was being done, with the file's name.
        action: String,
        /// The system's own error.
        cause: std::io::Error,
    },
}

impl Error {
    /// An [`Error::Invalid`].
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::Invalid(message.into())
    }

    /// An [`Error::Io`].
    pub fn io(action: impl Into<String>, cause: std::io::Error) -> Self {
        Self::Io { action: action.into(), cause }
    }

    /// Whether the input was at fault, and not the system.
    pub fn is_bad_input(&self) -> bool {
        matches!(self, Self::Invalid(_))
    }
}
