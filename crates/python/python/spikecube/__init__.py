"""Spike sorting and its building blocks, for any GPU and for none.

Traces are ``[channel, sample]``, or one channel alone. An operation runs on its ``device``, and gives a NumPy array
for a NumPy array and a `DeviceArray` for a `DeviceArray`. None changes its input unless asked to.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from ._arrays import DeviceArray, devices, points_to_device, release_memory, synchronize, to_device
from ._artefacts import blank_artefacts, find_bad_channels
from ._components import Ica, Pca, ProbabilisticPca, fast_ica, pca
from ._design import bessel, butter, cheby1, notch
from ._files import PhyFolder, RecordingFiles, read_phy, write_phy
from ._filters import (
    CausalFilter,
    common_reference,
    convolve,
    correlate,
    decimate,
    delay,
    gaussian_filter,
    median_filter,
    resample,
    settling,
    sinc_taps,
    sosfilt,
    sosfiltfilt,
    subtract_tones,
    teager_kaiser,
    template_filter,
)
from ._graph import GraphClustering, cluster_graph, cluster_graph_sets
from ._ingest import frames_to_device
from ._kmeans import Clustering, kmeans, kmeans_sets
from ._knn import NearestNeighbours, nearest_neighbours
from ._label import Evidence, Verdict, is_wide_and_instant, keeps_a_clock, label_unit, lies_at, missed_fraction
from ._live import Live, LiveSpikes, LiveStatus
from ._matching import Matches, TemplateSet, match_templates, mean_waveforms
from ._measures import waveform_measures
from ._merge import (
    break_a_refractory_period,
    compare_waveforms,
    count_pairs,
    share_a_refractory_period,
    without_duplicates,
)
from ._metrics import Comparison, compare_sortings, correlogram, isolation, quality_metrics
from ._model import SortModel, apply, fit
from ._motion import Motion, correct_motion, estimate_motion, why_untrackable
from ._native import VERSION as _VERSION
from ._nwb import write_nwb
from ._peaks import FoundPeaks, Peaks, find_peaks, noise_level, peak_candidates
from ._sort import default_settings, sort, sort_run
from ._spatial import laplacian, mix_channels, whiten, whitening_matrix
from ._spectra import welch
from ._spike_lists import DeviceIndices, DevicePeaks, spikes_to_device
from ._spikes import Neighbourhoods, detect_spikes, extract_snippets, fit_basis, localize, matched_filter, svd_features
from ._split import split_clusters, split_mixture
from ._stats import (
    covariance,
    cross_correlation,
    histogram,
    lower_quartiles,
    mad,
    mean,
    mean_squares,
    median,
    quantiles,
    variance,
)

__version__ = _VERSION
# The estimators are left out, so that `from spikecube import *` works without scikit-learn.
__all__ = [
    "CausalFilter",
    "Clustering",
    "Comparison",
    "DeviceArray",
    "DeviceIndices",
    "DevicePeaks",
    "Evidence",
    "FoundPeaks",
    "GraphClustering",
    "Ica",
    "Live",
    "LiveSpikes",
    "LiveStatus",
    "Matches",
    "Motion",
    "NearestNeighbours",
    "Neighbourhoods",
    "Pca",
    "Peaks",
    "PhyFolder",
    "ProbabilisticPca",
    "RecordingFiles",
    "SortModel",
    "TemplateSet",
    "Verdict",
    "apply",
    "bessel",
    "blank_artefacts",
    "break_a_refractory_period",
    "butter",
    "cheby1",
    "cluster_graph",
    "cluster_graph_sets",
    "common_reference",
    "compare_sortings",
    "compare_waveforms",
    "convolve",
    "correct_motion",
    "correlate",
    "correlogram",
    "count_pairs",
    "covariance",
    "cross_correlation",
    "decimate",
    "default_settings",
    "delay",
    "detect_spikes",
    "devices",
    "estimate_motion",
    "extract_snippets",
    "fast_ica",
    "find_bad_channels",
    "find_peaks",
    "fit",
    "fit_basis",
    "frames_to_device",
    "gaussian_filter",
    "histogram",
    "is_wide_and_instant",
    "isolation",
    "keeps_a_clock",
    "kmeans",
    "kmeans_sets",
    "label_unit",
    "laplacian",
    "lies_at",
    "localize",
    "lower_quartiles",
    "mad",
    "match_templates",
    "matched_filter",
    "mean",
    "mean_squares",
    "mean_waveforms",
    "median",
    "median_filter",
    "missed_fraction",
    "mix_channels",
    "nearest_neighbours",
    "noise_level",
    "notch",
    "pca",
    "peak_candidates",
    "points_to_device",
    "quality_metrics",
    "quantiles",
    "read_phy",
    "release_memory",
    "resample",
    "settling",
    "share_a_refractory_period",
    "sinc_taps",
    "sort",
    "sort_run",
    "sosfilt",
    "sosfiltfilt",
    "spikes_to_device",
    "split_clusters",
    "split_mixture",
    "subtract_tones",
    "svd_features",
    "synchronize",
    "teager_kaiser",
    "template_filter",
    "to_device",
    "variance",
    "waveform_measures",
    "welch",
    "whiten",
    "whitening_matrix",
    "why_untrackable",
    "without_duplicates",
    "write_nwb",
    "write_phy",
]

if TYPE_CHECKING:
    from ._estimators import GaussianMixture as GaussianMixture
    from ._estimators import KMeans as KMeans
    from ._hdbscan import HDBSCAN as HDBSCAN
else:
    _ESTIMATORS = {"GaussianMixture": "._estimators", "HDBSCAN": "._hdbscan", "KMeans": "._estimators"}

    def __getattr__(name: str) -> type:
        if name not in _ESTIMATORS:
            raise AttributeError(f"module 'spikecube' has no attribute {name!r}")
        return getattr(_import_module(_ESTIMATORS[name], __name__), name)
