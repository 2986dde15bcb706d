//! `spikecube cluster`.

use std::time::Instant;

use spikecube_io::npy;
use spikecube_synapse::hdbscan::{self, NOISE, Options, Points, cluster};

use crate::{
    Failure, Result,
    args::{Cluster, Selection},
    console::{counted, say, warn},
    device::Opening,
};

/// Refuses, before the work, a place that the labels cannot or must not go to.
fn check_out(args: &Cluster) -> Result<()> {
    let refuse = |why: &str| Err(Failure::bad_input(format!("{}: {why}", args.out.display())));
    match args.out.canonicalize().ok() {
        Some(out) if out.is_dir() => refuse("this is a folder: give --out a file, as labels.npy"),
        Some(out) if args.points.canonicalize().is_ok_and(|points| points == out) => {
            refuse("this is the file of points: give --out another name")
        }
        Some(_) if !args.overwrite => refuse("it exists: pass --overwrite to replace it, or give another --out"),
        None if !args.out.with_file_name(".").is_dir() => refuse("its folder does not exist: make it first"),
        _ => Ok(()),
    }
}

pub fn run(args: &Cluster) -> Result<()> {
    let (started, opening) = (Instant::now(), Opening::start(args.on.device));
    let mut options = Options::new(args.min_cluster_size);
    options.min_samples = args.min_samples;
    options.selection = match args.selection {
        Selection::Eom => hdbscan::Selection::ExcessOfMass,
        Selection::Leaf => hdbscan::Selection::Leaf,
    };
    options.check()?;
    check_out(args)?;
    let points = npy::read_points::<f64>(&args.points)?;
    let (device, dimensions) = (opening.wait()?, points.shape[1]);

    // Single precision is the faster, and is used where it loses nothing of the points.
    let needs_double = points.values.iter().any(|&value| f64::from(value as f32) != value);
    let clustering = if needs_double && device.supports::<f64>() {
        cluster(&device, Points::new(&points.values, dimensions)?, &options)?
    } else {
        if needs_double {
            warn(&["this device has no float64, so the points were rounded to float32: --device host has".into()]);
        }
        let values: Vec<f32> = points.values.iter().map(|&value| value as f32).collect();
        cluster(&device, Points::new(&values, dimensions)?, &options)?
    };
    let labels = clustering.labels();
    npy::write(&args.out, &[labels.len()], labels)?;
    say(format!(
        "found {} in {}, {} of them noise, in {:.1} s\nlabels: {}",
        counted(clustering.clusters(), "cluster"),
        counted(labels.len(), "point"),
        labels.iter().filter(|&&label| label == NOISE).count(),
        started.elapsed().as_secs_f64(),
        args.out.display()
    ));
    Ok(())
}
