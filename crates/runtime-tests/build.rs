//! Lists the kernels in the library crates' sources, so that the suite can tell which it never launched, also on a
//! machine that has only the test binary.

use std::{env, fs, io, path::Path};

fn collect(path: &Path, kernels: &mut Vec<String>) -> io::Result<()> {
    if path.is_dir() {
        return fs::read_dir(path)?.try_for_each(|entry| collect(&entry?.path(), kernels));
    }
    if path.extension().is_some_and(|extension| extension == "rs") {
        let mut launchable = false;
        for line in fs::read_to_string(path)?.lines().map(str::trim).filter(|line| !line.starts_with("//")) {
            launchable |= line.starts_with("#[cube(") && line.contains("launch");
            if launchable && let Some((_, rest)) = line.split_once("fn ") {
                kernels.extend(rest.split(['<', '(']).next().map(str::to_owned));
                launchable = false;
            }
        }
    }
    Ok(())
}

fn main() -> io::Result<()> {
    let mut kernels = Vec::new();
    for sources in ["../core/src", "../ops/src", "../synapse/src"] {
        println!("cargo::rerun-if-changed={sources}");
        collect(Path::new(sources), &mut kernels)?;
    }
    kernels.sort();
    let folder = env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR");
    fs::write(Path::new(&folder).join("kernels.txt"), kernels.join("\n"))
}
