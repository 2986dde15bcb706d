//! `spikecube validate`.

use spikecube_sorter::{Trial, validate};

use crate::{
    Result,
    args::Job,
    console::{print, warn},
    progress::watch,
    sort::{Prepared, Single},
};

/// The accuracy from which the field calls a unit well detected.
const WELL_DETECTED: f64 = 0.8;

pub fn run(job: &Job) -> Result<()> {
    let Single { opened, options, device } = Prepared::new(job)?.single()?;
    warn(&opened.origin.warnings);
    let validation = watch("interrupted", |observer| validate(&*opened.source, &device, &options, observer))?;
    warn(&validation.warnings);
    let row = |name: &str, trials: &[Trial]| {
        let back = trials.iter().filter(|trial| trial.accuracy >= WELL_DETECTED).count();
        let mean = trials.iter().map(|trial| trial.accuracy).sum::<f64>() / trials.len().max(1) as f64;
        print(format!("{name:>3} {:6} {back:10} {mean:14.2}", trials.len()))
    };
    print("SNR  added  came back  mean accuracy")?;
    for trials in validation.trials.chunk_by(|a, b| a.snr == b.snr) {
        row(&trials[0].snr.to_string(), trials)?;
    }
    row("all", &validation.trials)?;
    print(format!("A unit came back if matched / (true + found - matched) is at least {WELL_DETECTED}."))
}
