//! The `spikecube` command: arguments, progress and messages.
//!
//! It is a library so that the Python package can install the same command. Nothing else should depend on it.

mod args;
mod clean;
mod cluster;
mod compare;
mod console;
mod demo;
mod device;
mod failure;
mod info;
mod input;
mod live;
mod metrics;
mod progress;
mod sort;
mod validate;

use std::ffi::{OsString, c_int};

use clap::{CommandFactory, Parser};

pub use crate::input::{OpenOther, Opened};
use crate::{
    args::Command,
    console::{print, say},
    failure::{Failure, Result, without_panics},
};

fn run(command: Command) -> Result<()> {
    match command {
        Command::Demo(args) => demo::run(&args),
        Command::Devices => device::list(),
        Command::Info(args) => info::run(&args),
        Command::Sort(args) => sort::run(&args),
        Command::Live(args) => live::run(&args),
        Command::Clean(args) => clean::run(&args),
        Command::Validate(args) => validate::run(&args),
        Command::Cluster(args) => cluster::run(&args),
        Command::Report { folder } => metrics::report(&folder),
        Command::Metrics(args) => metrics::run(&args),
        Command::Compare(args) => compare::run(&args),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "spikecube", &mut script);
            print(String::from_utf8_lossy(&script).trim_end())
        }
    }
}

/// Ends the process without the drivers' exit handlers. They free what the system is about to take back anyway, and
/// may crash beside a thread that is still opening a device.
fn exit(status: c_int) -> ! {
    unsafe extern "C" {
        safe fn _exit(status: c_int) -> !;
    }
    _exit(status)
}

/// Runs the command in `arguments`, the first of which is the program's name, and ends the process with its status.
///
/// Recordings in formats that the Rust crates do not read go to `open_other`, or are refused.
pub fn main(arguments: Vec<OsString>, open_other: Option<OpenOther>) -> ! {
    if let Some(open) = open_other {
        input::OPEN_OTHER.get_or_init(|| open);
    }
    let command = Command::parse_from(arguments);
    let Err(failure) = without_panics(|| run(command)) else { exit(0) };
    say(format!("error: {}", failure.message));
    exit(if failure.is_bad_input { 2 } else { 1 })
}
