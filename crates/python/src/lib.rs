//! The native half of the Python package. `python/spikecube` is the public API: it checks and converts arguments, and
//! `_native.pyi` there gives the signatures of what is here.

mod array;
mod call;
mod cluster;
mod command;
mod filter;
mod matching;
mod model;
mod motion;
mod phy;
mod recording;
mod sort;
mod spatial;
mod spikes;
mod split;
mod units;

#[pyo3::pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        array::{Array, Device, Lent, devices},
        call::reworded,
        cluster::{hdbscan, hdbscan_predict},
        command::command,
        filter::{
            Causal, decimate, delay, design, fir, gaussian, median, notch, reference, resample, subtract_template,
            teager_kaiser, zero_phase,
        },
        matching::{Templates, match_templates, waveform_sums},
        model::{Model, apply, fit},
        motion::{displacement_at, estimate_motion, undo_displacement},
        phy::{read_phy, write_phy},
        recording::{Files, Reader, other_formats},
        sort::{settings, sort, sort_run},
        spatial::{mix_channels, whitening},
        spikes::{
            Near, SpikeList, candidates, detect, features, find_peaks, fit_basis, localize, noise_level, snippets,
        },
        split::{split_groups, split_mixture},
        units::{
            compare_sortings, compare_waveforms, correlogram, count_pairs, isolation, quality, refractory_verdicts,
            without_duplicates,
        },
    };

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        spikecube_core::cache_kernels();
        module.add("VERSION", env!("CARGO_PKG_VERSION"))
    }
}
