//! `cargo xtask bench`.

use std::{path::PathBuf, process::Command};

use crate::{Result, cargo, executable, execute};

#[derive(clap::Args)]
pub struct Options {
    /// The folder of make_recording.py, score.py and the peers' scripts
    #[arg(long, value_name = "DIR")]
    yardstick: PathBuf,
    /// A folder with room for 100 GB. The recordings are kept there for the next run
    #[arg(long, value_name = "DIR")]
    work: PathBuf,
    /// The yardstick's dspk_peer, built
    #[arg(long, value_name = "FILE")]
    dspk: Option<PathBuf>,
    /// Some of memory, speed, kilosort, clustering, accuracy, operations and host [default: all]
    parts: Vec<String>,
}

pub fn run(options: &Options) -> Result<()> {
    let build = |arguments: &[&str], target: &str| {
        executable(cargo().args(arguments).args(["--workspace", "--features", "cuda,wgpu,kernel-cache"]), target)
    };
    let mut script = Command::new(if cfg!(windows) { "python" } else { "python3" });
    script.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/bench.py")).args(&options.parts);
    script.arg("--spikecube").arg(build(&["build", "--release", "--bin", "spikecube"], "spikecube")?);
    script.arg("--operations").arg(build(&["bench", "--no-run", "--bench", "operations"], "operations")?);
    script.arg("--memory").arg(build(&["bench", "--no-run", "--bench", "memory"], "memory")?);
    script.arg("--yardstick").arg(&options.yardstick).arg("--work").arg(&options.work);
    if let Some(dspk) = &options.dspk {
        script.arg("--dspk").arg(dspk);
    }
    execute(&mut script)
}
