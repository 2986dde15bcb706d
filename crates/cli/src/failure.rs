//! What ends a command.

pub type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Debug)]
pub struct Failure {
    pub message: String,
    pub is_bad_input: bool,
}

impl Failure {
    pub fn bad_input(message: impl Into<String>) -> Self {
        Self { message: message.into(), is_bad_input: true }
    }

    pub fn other(message: impl Into<String>) -> Self {
        Self { message: message.into(), is_bad_input: false }
    }
}

macro_rules! from_errors {
    ($($error:ty),+) => {$(
        impl From<$error> for Failure {
            fn from(error: $error) -> Self {
                Self { message: error.to_string(), is_bad_input: error.is_bad_input() }
            }
        }
    )+};
}

from_errors!(spikecube_core::Error, spikecube_model::Error, spikecube_sorter::Error);
