//! Development tasks of the spikecube workspace, run as `cargo xtask`.

mod setup;
mod table;
mod test_backends;

use std::{
    error::Error,
    process::{Command, ExitCode},
};

use clap::Parser;

type Result<T, E = Box<dyn Error>> = std::result::Result<T, E>;

/// Development tasks of the spikecube workspace.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run every Rust test once, and print a table by backend.
    ///
    /// Where SPIKECUBE_TEST_DATA is set, the ignored tests run too: they need that folder and Chromium.
    TestBackends(test_backends::Options),
}

fn main() -> ExitCode {
    let Task::TestBackends(options) = Task::parse();
    match test_backends::run(&options) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

/// Runs a command that must succeed.
fn execute(command: &mut Command) -> Result<()> {
    let status = command.status().map_err(|cause| format!("cannot run {:?}: {cause}", command.get_program()))?;
    if status.success() { Ok(()) } else { Err(format!("{command:?} failed ({status})").into()) }
}

/// What a command prints, if it runs and succeeds.
fn answer(program: &str, arguments: &[&str]) -> Option<String> {
    let output = Command::new(program).args(arguments).output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}
