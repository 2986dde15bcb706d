//! `spikecube clean`.

use std::time::Instant;

use spikecube_sorter::{Output, clean_to_folder};

use crate::{
    Failure, Result,
    args::{Band, Clean},
    console::{counted, say, warn},
    input::Input,
    progress::watch,
    sort::{Prepared, Single},
};

pub fn run(args: &Clean) -> Result<()> {
    let started = Instant::now();
    let prepared = Prepared::new(&args.job)?;
    if let (Band::Lfp, Input::Run(run)) = (args.band, &prepared.input)
        && let Some(file) = run.probes.iter().find_map(|probe| probe.recording.as_ref().ok()?.lf_file())
    {
        let cause = "this probe records its LFP apart from its spike band, and as int16 already";
        return Err(Failure::bad_input(format!("{cause}: use {}", file.display())));
    }
    let Single { opened, options, device } = prepared.single()?;
    let mut output = Output::new(&args.out);
    output.overwrite = args.overwrite;
    output.origin = opened.origin;
    let band = match args.band {
        Band::Ap => spikecube_sorter::Band::Spikes,
        Band::Lfp => spikecube_sorter::Band::Lfp,
    };
    let source = &*opened.source;
    let written = watch("interrupted", |observer| clean_to_folder(source, band, &output, &device, &options, observer))?;
    warn(&written.warnings);
    let cleaned = &written.description;
    say(format!(
        "wrote {}, {:.1} s at {:.0} Hz, in {:.1} s\ncleaned: {}",
        counted(cleaned.original_columns.len(), "channel"),
        cleaned.samples as f64 / cleaned.sample_rate,
        cleaned.sample_rate,
        started.elapsed().as_secs_f64(),
        args.out.display()
    ));
    Ok(())
}
