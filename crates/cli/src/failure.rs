//! What ends a command.

use std::{
    backtrace::{Backtrace, BacktraceStatus},
    panic::{self, UnwindSafe, catch_unwind},
    sync::OnceLock,
};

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

/// Shows a panic only if it ends `work`. CubeCL panics on some faults of a driver, which come back as errors.
pub fn without_panics(work: impl FnOnce() -> Result<()> + UnwindSafe) -> Result<()> {
    static FIRST: OnceLock<String> = OnceLock::new();
    panic::set_hook(Box::new(|panic| {
        FIRST.get_or_init(|| match Backtrace::capture() {
            trace if trace.status() == BacktraceStatus::Captured => format!("{panic}\n{trace}"),
            _ => panic.to_string(),
        });
    }));
    catch_unwind(work).unwrap_or_else(|_| {
        let cause = FIRST.get().map_or("", String::as_str);
        Err(Failure::other(format!("an unexpected fault: if it is the device's, try --device host\n{cause}")))
    })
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
