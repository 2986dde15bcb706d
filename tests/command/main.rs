//! End-to-end tests, through the `spikecube` command.
//!
//! A case that sorts runs on the host and on the first of `wgpu` and `cpu` that `SPIKECUBE_BACKENDS` lists (without it,
//! that the build has). The ignored ones read `SPIKECUBE_TEST_DATA` and `SPIKECUBE_TEST_NP2`.

mod accuracy;
mod days;
#[cfg(target_os = "linux")]
mod device_faults;
mod dirty;
mod disturbances;
mod edges;
mod experiments;
#[cfg(unix)]
mod interruption;
mod lab;
mod limits;
mod live;
mod public_data;
mod runs;
mod signal;
mod usage;

use std::{env, process::ExitCode};

use libtest_mimic::{Arguments, Trial};

use crate::lab::Lab;

/// A case's path and its check, which fails by panicking.
type Case = (&'static str, fn(&Lab));

/// Lists checks under their own names.
#[macro_export]
macro_rules! cases {
    ($($check:ident),+ $(,)?) => {
        &[$((concat!(module_path!(), "::", stringify!($check)), $check)),+]
    };
}

fn software_backend() -> Option<&'static str> {
    let asked = |&(name, built): &(&str, bool)| {
        env::var("SPIKECUBE_BACKENDS").map_or(built, |list| list.split(',').any(|listed| listed == name))
    };
    [("wgpu", cfg!(feature = "wgpu")), ("cpu", cfg!(feature = "cpu"))].into_iter().find(asked).map(|backend| backend.0)
}

fn main() -> ExitCode {
    let everywhere = [
        accuracy::CASES,
        dirty::CASES,
        disturbances::CASES,
        edges::CASES,
        experiments::CASES,
        #[cfg(unix)]
        interruption::CASES,
        limits::CASES,
        live::CASES,
        public_data::CASES,
    ];
    let on_host = [
        usage::CASES,
        accuracy::HOST_CASES,
        days::HOST_CASES,
        dirty::HOST_CASES,
        disturbances::HOST_CASES,
        edges::HOST_CASES,
        experiments::HOST_CASES,
        #[cfg(unix)]
        interruption::HOST_CASES,
        limits::HOST_CASES,
        live::HOST_CASES,
        live::spikeglx::HOST_CASES,
        public_data::HOST_CASES,
        runs::HOST_CASES,
    ];
    let on_wgpu = [
        #[cfg(target_os = "linux")]
        device_faults::CASES,
    ];
    let mut trials = Vec::new();
    for device in ["host"].into_iter().chain(software_backend()) {
        let own: &[&[Case]] = match device {
            "host" => &on_host,
            "wgpu" => &on_wgpu,
            _ => &[],
        };
        for &(path, check) in everywhere.iter().chain(own).copied().flatten() {
            let name = path.replacen(module_path!(), device, 1);
            let trial = Trial::test(name, move || {
                check(&Lab::new(device));
                Ok(())
            });
            trials.push(trial.with_ignored_flag(path.contains("public_data")));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}
