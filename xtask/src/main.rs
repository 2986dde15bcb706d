//! Development tasks of the spikecube workspace, run as `cargo xtask`.

mod bench;
mod setup;
mod table;
mod test_backends;

use std::{
    env,
    error::Error,
    path::PathBuf,
    process::{Command, ExitCode, Stdio},
};

use clap::Parser;
use serde_json::Value;

type Result<T, E = Box<dyn Error>> = std::result::Result<T, E>;

/// Development tasks of the spikecube workspace.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run every Rust test once, and print a table by backend.
    ///
    /// Where SPIKECUBE_TEST_DATA is set, the ignored tests run too: they need that folder and Chromium.
    TestBackends(test_backends::Options),
    /// Measure spikecube beside its peers on an NVIDIA card, and print the tables of docs/performance.md.
    Bench(bench::Options),
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::TestBackends(options) => test_backends::run(&options),
        Task::Bench(options) => bench::run(&options),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

/// Cargo, with the LLVM that the set-up chose, and its output piped.
fn cargo() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.envs(setup::data_home().map(|folder| ("XDG_DATA_HOME", folder))).stdout(Stdio::piped());
    cargo
}

/// Runs a Cargo command, and gives the program that it built for `target`.
fn executable(cargo: &mut Command, target: &str) -> Result<PathBuf> {
    let output = cargo.args(["--message-format", "json-render-diagnostics"]).stderr(Stdio::inherit()).output()?;
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>().map_while(Result::ok);
    let mut own = messages.filter(|message| message["target"]["name"] == target);
    let missing = || format!("{target} did not build: if LLVM or a compiler is missing, run test-backends --setup");
    Ok(own.find_map(|message| message["executable"].as_str().map(PathBuf::from)).ok_or_else(missing)?)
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
