//! A sort of every probe of a run, each into a folder of its own.

use std::path::Path;

use spikecube_core::Device;
use spikecube_io::{Recording, Run, RunFolder, RunProbe, Stimuli};
use spikecube_model::Source;

use super::{Origin, Output, sort_to_folder};
use crate::{Error, Observer, Options, Result, Sorted};

/// How far [`sort_run`] is with one probe. Each ends with `Sorted`, `Kept` or `Failed`.
#[derive(Debug)]
#[non_exhaustive]
pub enum ProbeStep<'a> {
    /// Its sort begins.
    Begun(&'a Recording),
    /// Its result is in this folder.
    Sorted(&'a Sorted, &'a Path),
    /// The same call had left its result in this folder, before another probe failed or was interrupted.
    Kept(&'a Path),
    /// It has no new result, and the others go on.
    Failed(Error),
}

/// Sorts each probe into the folder of its name within `output.folder`, and tells `report` of each by that name.
///
/// `stimuli` take the place of the options' events. `output.origin` is not used. The same call resumes an unfinished run.
/// Fails only on a folder that cannot hold a run, and when the observer asks to stop.
pub fn sort_run(
    run: Run,
    output: &Output,
    stimuli: &Stimuli,
    device: &Device,
    options: &Options,
    observer: &dyn Observer,
    mut report: impl FnMut(&str, ProbeStep),
) -> Result<()> {
    let folder = RunFolder::new(&output.folder)?;
    options.settings.check()?;
    let mut is_whole = true;
    for RunProbe { name, recording, .. } in run.probes {
        let outcome = recording.map_err(Error::from).and_then(|recording| {
            let mut own = Output { folder: folder.of_probe(&name), origin: Origin::from(&recording), ..output.clone() };
            let events = own.origin.place(stimuli, recording.info())?;
            let earlier = options.earlier.as_ref().map(|earlier| earlier.of_probe(&name));
            let options = Options { events, earlier, ..options.clone() };
            // The budget changes no result, and a larger one may be what lets the run go on.
            let inputs =
                format!("{:?}", (&own.origin, recording.info(), Options { memory_budget: None, ..options.clone() }));
            if folder.has_finished(&name, &inputs) {
                report(&name, ProbeStep::Kept(&own.folder));
                return Ok(());
            }
            report(&name, ProbeStep::Begun(&recording));
            let sorted = sort_to_folder(&recording, &own, device, &options, observer)?;
            folder.finish_probe(&name, &inputs)?;
            report(&name, ProbeStep::Sorted(&sorted, &own.folder));
            Ok(())
        });
        // The next probe plans for the whole budget. A fault of the device will show in its sort.
        let _ = device.release_memory();
        match outcome {
            Ok(()) => {}
            Err(Error::Interrupted) => return Err(Error::Interrupted),
            Err(error) => {
                is_whole = false;
                report(&name, ProbeStep::Failed(error));
            }
        }
    }
    if is_whole {
        folder.finish()?;
    }
    Ok(())
}
