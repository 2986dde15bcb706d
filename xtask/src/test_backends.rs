//! `cargo xtask test-backends`.

use std::{
    collections::BTreeSet,
    env, fs,
    io::{self, BufRead, BufReader, Write},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use crate::{Result, answer, cargo, executable, execute, setup, table::Table};

const BACKENDS: [&str; 3] = ["cpu", "wgpu", "cuda"];

#[derive(clap::Args)]
pub struct Options {
    /// The backends that must run [default: cpu, wgpu and cuda, as far as this machine has them]
    #[arg(long, value_delimiter = ',', value_parser = BACKENDS, ignore_case = true)]
    backends: Vec<String>,
    /// More features to build with, such as a backend that is not to run
    #[arg(long, value_delimiter = ',')]
    features: Vec<String>,
    /// The Cargo profile to build with
    #[arg(long, default_value = "release")]
    profile: String,
    /// First install what cpu and software wgpu need, on Debian or Ubuntu (with sudo, unless run as root)
    #[arg(long)]
    setup: bool,
    /// Build every test and run none
    #[arg(long, conflicts_with = "export")]
    no_run: bool,
    /// Run nothing: build the runtime tests and copy them to this file, for another machine
    #[arg(long, value_name = "FILE")]
    export: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<()> {
    let named = !options.backends.is_empty();
    let mut table = Table::default();
    // A backend that was asked for by name must run.
    let mut give_up = |backend: &str, why: &str, required: bool| {
        table.set_absent(backend, why.to_owned());
        if required { Err(format!("{backend} cannot run: {why} (see docs/backends.md)")) } else { Ok(()) }
    };
    let mut built = Vec::new();
    for backend in BACKENDS {
        if named && !options.backends.iter().any(|name| name.eq_ignore_ascii_case(backend)) {
            give_up(backend, "not named in --backends", false)?;
        } else if backend == "cuda" && options.export.is_none() && answer("nvidia-smi", &["-L"]).is_none() {
            give_up(backend, "no NVIDIA driver answers nvidia-smi", named)?;
        } else {
            built.push(backend);
        }
    }
    if options.setup {
        setup::install()?;
    }
    let extra = options.features.iter().map(String::as_str).chain(["kernel-cache"]);
    let features = Vec::from_iter(built.iter().copied().chain(extra).collect::<BTreeSet<_>>()).join(",");
    let build = ["--profile", &options.profile, "--features", &features];
    if options.no_run {
        return execute(cargo_test(build).arg("--no-run").stdout(Stdio::inherit()));
    }
    let runtime = executable(cargo_test(build).args(["--test", "runtime", "--no-run"]), "runtime")?;
    if let Some(path) = &options.export {
        fs::copy(&runtime, path).map_err(|cause| format!("cannot write the file {}: {cause}", path.display()))?;
        println!("run on the other machine: SPIKECUBE_BACKENDS={} {}", built.join(","), path.display());
        return Ok(());
    }

    let mut running = Vec::new();
    for backend in built {
        if is_absent(&runtime, backend)? {
            give_up(backend, "no device was found", named)?;
        } else {
            running.push(backend);
        }
    }
    let passed = run_tests(build, &running, &mut table)?;
    print!("\n{table}");
    match running.iter().find(|backend| table.passed(backend) == 0) {
        _ if !passed => Err("the tests failed: see their output above".into()),
        Some(backend) => Err(format!("no test ran on {backend}").into()),
        None => Ok(()),
    }
}

fn cargo_test(build: [&str; 4]) -> Command {
    let mut cargo = cargo();
    cargo.args(["test", "--workspace"]).args(build);
    cargo
}

/// Whether the backend's first test finds no device. Any other failure is left for the whole run to show.
fn is_absent(runtime: &Path, backend: &str) -> Result<bool> {
    let ask = |arguments: &[&str]| -> Result<String> {
        let output = Command::new(runtime).env("SPIKECUBE_BACKENDS", backend).args(arguments).output()?;
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    };
    let list = ask(&["--list"])?;
    match list.lines().filter_map(|line| line.strip_suffix(": test")).find(|name| name.starts_with(backend)) {
        Some(first) => Ok(ask(&["--exact", first])?.contains("is not on this machine")),
        None => Ok(false),
    }
}

/// Streams the output into the table and to the terminal, and says whether everything passed.
fn run_tests(build: [&str; 4], backends: &[&str], table: &mut Table) -> Result<bool> {
    let mut cargo = cargo_test(build);
    // Windows drops a variable that is empty, and the tests would then ask for every backend.
    cargo.env("SPIKECUBE_BACKENDS", if backends.is_empty() { "host".into() } else { backends.join(",") });
    cargo.args(["--no-fail-fast", "--"]);
    if let Some(data) = env::var_os("SPIKECUBE_TEST_DATA").filter(|data| !data.is_empty()) {
        // Each test runs in its own crate's folder.
        cargo.env("SPIKECUBE_TEST_DATA", std::path::absolute(data)?).arg("--include-ignored");
    }
    let mut child = cargo.spawn()?;
    for line in BufReader::new(child.stdout.take().expect("the output is piped")).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).trim_end().to_owned();
        writeln!(io::stdout(), "{line}")?;
        table.read(&line);
    }
    Ok(child.wait()?.success())
}
