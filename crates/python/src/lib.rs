//! The native half of the Python package. `python/spikecube` is the public API: it checks and converts arguments, and
//! `_native.pyi` there gives the signatures of what is here.

mod array;
mod call;
mod cluster;
mod command;
mod filter;
mod recording;
mod sort;
mod spikes;

#[pyo3::pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        array::{Array, Device, devices},
        call::reworded,
        cluster::{hdbscan, hdbscan_predict},
        command::command,
        filter::{
            Causal, decimate, delay, design, fir, gaussian, median, notch, reference, resample, subtract_template,
            teager_kaiser, zero_phase,
        },
        recording::{Files, Reader, other_formats},
        sort::{settings, sort, sort_run},
        spikes::{candidates, detect, features, find_peaks, fit_basis, neighbours, noise_level, snippets},
    };

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        spikecube_core::cache_kernels();
        module.add("VERSION", env!("CARGO_PKG_VERSION"))
    }
}
