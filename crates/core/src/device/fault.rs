//! Noticing a fault of a device, and naming it.
//!
//! Some faults are a panic on one of CubeCL's device threads. CubeCL passes it on to a caller that waits, and otherwise
//! logs it and goes on, so a later read would give stale bytes and no error.

use std::{
    fmt::Display,
    panic::{self, AssertUnwindSafe, catch_unwind},
    sync::{Mutex, Once, PoisonError},
    thread,
};

use crate::Error;

/// The message of each panic so far.
static PANICS: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// The panics since a device was opened.
#[derive(Clone, Copy)]
pub(crate) struct Watch {
    before: usize,
}

impl Watch {
    /// The first call adds a panic hook, which calls the one that was there.
    pub(crate) fn start() -> Self {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            let next = panic::take_hook();
            panic::set_hook(Box::new(move |info| {
                if thread::current().name().is_some_and(|name| name.starts_with("DSD-") || name.starts_with("DSU-")) {
                    let message = info.payload_as_str().unwrap_or("CubeCL panicked").to_owned();
                    PANICS.lock().unwrap_or_else(PoisonError::into_inner).push(message);
                }
                next(info);
            }));
        });
        Self { before: PANICS.lock().unwrap_or_else(PoisonError::into_inner).len() }
    }

    /// The result of a call into CubeCL, or the cause of the first fault since the start.
    pub(crate) fn run<T, E: Display>(self, call: impl FnOnce() -> Result<T, E>) -> Result<T, String> {
        let outcome = catch_unwind(AssertUnwindSafe(call));
        let first = PANICS.lock().unwrap_or_else(PoisonError::into_inner).get(self.before).cloned();
        let text = match (first, outcome) {
            (None, Ok(Ok(value))) => return Ok(value),
            (None, Ok(Err(fault))) => fault.to_string(),
            (None, Err(panic)) => panic.downcast::<String>().map_or("CubeCL panicked".into(), |text| *text),
            (Some(panic), _) => panic,
        };
        Err(root_cause(&text))
    }
}

/// CubeCL's messages list each launch that a fault stopped, then its causes down to the driver's words, then a backtrace.
fn root_cause(text: &str) -> String {
    let is_trace =
        |line: &str| line.to_lowercase().contains("backtrace") || line.starts_with("0: ") || line == "Asked at:";
    let lines = text.lines().map(str::trim).take_while(|line| !is_trace(line));
    let lines: Vec<_> = lines.filter(|line| !line.is_empty()).collect();
    let last = lines.split(|&line| line == "Caused by:").rfind(|cause| !cause.is_empty()).unwrap_or_default();
    last[..last.len().min(12)].join(" ")
}

pub(crate) fn explained(device: impl Display, cause: &str) -> Error {
    let lower = cause.to_lowercase();
    Error::Device(match ["out of memory", "out of device memory"].iter().any(|words| lower.contains(words)) {
        true => format!("{device} is out of memory ({cause}): stop other programs that use it, or use less of it"),
        false => format!("{device} failed ({cause}): try again in a new process, or on another device"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_drivers_words_are_kept_behind_any_number_of_stopped_launches() {
        let stopped = "  skipped `Kernel`: it needed memory, which carried the failure\n".repeat(40);
        let text = format!(
            "Several failures at once\nCaused by:\n{stopped}Caused by:\n  out of device memory allocating 8 bytes\nNo backtrace available"
        );
        assert_eq!(root_cause(&text), "out of device memory allocating 8 bytes");
        assert!(explained("cuda:0", &root_cause(&text)).to_string().starts_with("cuda:0 is out of memory"));
    }
}
