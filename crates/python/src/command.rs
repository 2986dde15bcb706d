//! The `spikecube` command, with SpikeInterface to open what the Rust crates do not.

use std::{ffi::OsString, io};

use pyo3::{exceptions::PyValueError, prelude::*};
use spikecube_cli::Opened;
use spikecube_io::{Options, OtherFormat};
use spikecube_model::{Error, Result, Source, SourceInfo};

use crate::recording::{Reader, listed};

/// An exception as the command's error.
fn error_of(py: Python<'_>, action: &str, raised: &PyErr) -> Error {
    match raised.is_instance_of::<PyValueError>(py) {
        true => Error::invalid(raised.value(py).to_string()),
        false => Error::io(action, io::Error::other(raised.to_string())),
    }
}

impl Source for Reader {
    fn info(&self) -> &SourceInfo {
        &self.info
    }

    fn read(&self, first: u64, out: &mut [u8]) -> Result<()> {
        let frames = self.info.check_read(first, out.len())?;
        Python::attach(|py| {
            self.fill(py, first, frames, out).map_err(|raised| error_of(py, "cannot read the recording", &raised))
        })
    }
}

fn open_other(formats: &[OtherFormat], options: &Options) -> Result<Opened> {
    let has_layout = options.probe.is_some() || options.tetrodes;
    let reader = Python::attach(|py| {
        let open = || -> PyResult<Py<Reader>> {
            let arguments = (listed(formats), options.stream.as_deref(), has_layout);
            Ok(py.import("spikecube._command")?.call_method1("open_other", arguments)?.extract()?)
        };
        let reader = open().map_err(|raised| error_of(py, "cannot open the recording", &raised))?;
        reader.get().with_options(reader.get().callable(py), options, &formats[0].path)
    })?;
    let start_s = reader.origin.timeline.as_ref().map(|timeline| timeline.seconds(0));
    let description = OtherFormat::describe(formats, &reader.info, start_s, &reader.origin.warnings);
    Ok(Opened { origin: reader.origin.clone(), description, source: Box::new(reader) })
}

/// Runs the command, and ends the process with its status.
#[pyfunction]
pub fn command(py: Python<'_>, arguments: Vec<OsString>) {
    py.detach(|| spikecube_cli::main(arguments, Some(open_other)))
}
