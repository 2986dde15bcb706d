//! What the two software backends need, on Debian or Ubuntu.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{Result, answer, execute};

/// A C and C++ toolchain, and Mesa's software Vulkan driver.
const PACKAGES: &[&str] = &["build-essential", "libvulkan1", "mesa-vulkan-drivers"];

/// LLVM and the libraries that it links.
const LLVM_PACKAGES: &[&str] = &["llvm-22-dev", "libpolly-22-dev", "libxml2-dev", "libzstd-dev", "zlib1g-dev"];

/// Under `XDG_DATA_HOME`, where `tracel-llvm-bundler` looks for LLVM. It downloads nothing if the marker is there.
const BUNDLE: &str = "tracel/tracel-llvm-23.1.0-4";
const MARKER: &str = ".tracel-llvm-installed";

/// Debian names z3 by its full path, which the bundler's build script misreads; nothing linked here calls z3.
const LLVM_CONFIG: &str = r#"#!/usr/bin/env bash
set -o pipefail
/usr/lib/llvm-22/bin/llvm-config "$@" | sed 's|[^ ]*/libz3\.so||'
"#;

/// Our own stand-in for the user's data folder, which other CubeCL projects share.
fn own_folder() -> Option<PathBuf> {
    Some(env::home_dir()?.join(".cache/spikecube/llvm"))
}

fn holds_llvm(folder: &Path) -> bool {
    folder.join(BUNDLE).join(MARKER).exists()
}

/// The `XDG_DATA_HOME` to build with, if [`install`] has pointed one at the distribution's LLVM.
pub fn data_home() -> Option<PathBuf> {
    own_folder().filter(|folder| holds_llvm(folder))
}

/// Installs what is missing.
pub fn install() -> Result<()> {
    if answer("apt-get", &["--version"]).is_none() {
        return Err("--setup needs Debian or Ubuntu: install what docs/backends.md lists, and leave it out".into());
    }
    let mut absent = missing(PACKAGES);
    let absent_llvm = missing(LLVM_PACKAGES);
    if !absent.is_empty() || !absent_llvm.is_empty() {
        execute(apt_get().arg("update"))?;
    }
    let offered = |package: &&str| answer("apt-cache", &["show", package]).is_some_and(|entry| !entry.is_empty());
    let has_llvm = absent_llvm.iter().all(offered);
    if has_llvm {
        absent.extend(absent_llvm);
    }
    if !absent.is_empty() {
        eprintln!("installing {}", absent.join(" "));
        execute(apt_get().args(["install", "--yes", "--no-install-recommends"]).args(absent))?;
    }
    if !has_llvm {
        eprintln!("this distribution has no llvm-22 package, so CubeCL will download its own LLVM");
        return Ok(());
    }
    point_at_llvm(&own_folder().ok_or("there is no home folder: set HOME")?)
}

fn missing(packages: &[&'static str]) -> Vec<&'static str> {
    let status = |package: &str| answer("dpkg-query", &["--show", "--showformat=${db:Status-Status}\n", package]);
    let installed = |package: &str| status(package).is_some_and(|lines| lines.lines().any(|line| line == "installed"));
    packages.iter().copied().filter(|package| !installed(package)).collect()
}

fn apt_get() -> Command {
    let sudo = (answer("id", &["-u"]).as_deref() != Some("0")).then_some("sudo");
    let mut words = sudo.into_iter().chain(["env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]);
    let mut command = Command::new(words.next().expect("there is a first word"));
    command.args(words);
    command
}

fn point_at_llvm(folder: &Path) -> Result<()> {
    // A newer marker would make Cargo rebuild CubeCL.
    if holds_llvm(folder) {
        return Ok(());
    }
    let bundle = folder.join(BUNDLE);
    let script = bundle.join("bin/llvm-config");
    let failed = |cause| format!("cannot write in {}: {cause}", bundle.display());
    fs::create_dir_all(bundle.join("bin")).and_then(|()| fs::write(&script, LLVM_CONFIG)).map_err(failed)?;
    execute(Command::new("chmod").arg("+x").arg(script))?;
    Ok(fs::write(bundle.join(MARKER), "").map_err(failed)?)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_bundle_is_of_the_locked_version() {
        let version = super::BUNDLE.trim_start_matches("tracel/tracel-llvm-");
        let lock = include_str!("../../Cargo.lock").replace('\r', "");
        assert!(lock.contains(&format!("name = \"tracel-llvm-bundler\"\nversion = \"{version}\"")));
    }
}
