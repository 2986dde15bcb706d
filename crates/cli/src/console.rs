//! Results go to the standard output, and everything else to the standard error. A reader that has left is no fault.

use std::{
    fmt::Display,
    io::{self, ErrorKind, Write},
};

use crate::{Failure, Result};

/// Writes a result, and a line end.
pub fn print(text: impl Display) -> Result<()> {
    let mut out = io::stdout().lock();
    match out.write_all(format!("{text}\n").as_bytes()).and_then(|()| out.flush()) {
        Err(cause) if cause.kind() != ErrorKind::BrokenPipe => {
            Err(Failure::other(format!("cannot write to the standard output: {cause}")))
        }
        _ => Ok(()),
    }
}

/// Writes a message, and a line end.
pub fn say(text: impl Display) {
    // There is nowhere left to report a failure, and it must not end a long sort.
    let _ = io::stderr().write_all(format!("{text}\n").as_bytes());
}

pub fn warn(warnings: &[String]) {
    warnings.iter().for_each(|warning| say(format!("warning: {warning}")));
}

/// As `1 unit` or `2 units`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
