//! The native half of the Python package. `python/spikecube` is the public API: it checks and converts arguments, and
//! `_native.pyi` there gives the signatures of what is here.

mod array;
mod artefacts;
mod call;
mod cluster;
mod command;
mod components;
mod curate;
mod dlpack;
mod filter;
mod graph;
mod ingest;
mod kmeans;
mod knn;
mod live;
mod matching;
mod measures;
mod mixture;
mod model;
mod motion;
mod phy;
mod point_sets;
mod recording;
mod sort;
mod spatial;
mod spectra;
mod spikes;
mod split;
mod stats;
mod units;
mod upload;

#[pyo3::pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        array::{Array, Device, devices},
        artefacts::{blank_artefacts, channel_faults},
        call::reworded,
        cluster::{hdbscan, hdbscan_predict},
        command::command,
        components::{ProbabilisticPca, fast_ica, pca, project},
        curate::{is_wide_and_instant, keeps_a_clock, label, lies_at, missed_fraction},
        dlpack::{from_dlpack, to_dlpack},
        filter::{
            Causal, decimate, delay, design, fir, gaussian, median, notch, reference, resample, settling, sinc_taps,
            subtract_template, subtract_tones, teager_kaiser, zero_phase,
        },
        graph::cluster_graph,
        ingest::ingest,
        kmeans::{Labels, kmeans, nearest_centres},
        knn::nearest_neighbours,
        live::Live,
        matching::{Templates, match_templates, waveform_sums},
        measures::waveform_measures,
        mixture::{fit_mixtures, score_mixtures},
        model::{Model, apply, fit},
        motion::{displacement_at, estimate_motion, undo_displacement, why_untrackable},
        phy::{read_phy, write_phy},
        recording::{Files, Reader, other_formats},
        sort::{settings, sort, sort_run},
        spatial::{laplacian, mix_channels, whitening},
        spectra::welch,
        spikes::{
            Near, SpikeList, candidates, detect, features, find_peaks, fit_basis, localize, matched_filter,
            noise_level, snippets,
        },
        split::{split_groups, split_mixture},
        stats::{covariance, cross_correlation, histogram, lower_quartiles, mean_squares, quantiles, statistic},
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
