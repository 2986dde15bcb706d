"""Spike sorting and its building blocks, for any GPU and for none.

Traces are ``[channel, sample]``, or one channel alone. An operation runs on its ``device``, and gives a NumPy array
for a NumPy array and a `DeviceArray` for a `DeviceArray`. None changes its input unless asked to.
"""

from typing import TYPE_CHECKING

from ._arrays import DeviceArray, devices, release_memory, to_device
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
    sosfilt,
    sosfiltfilt,
    teager_kaiser,
    template_filter,
)
from ._matching import Matches, TemplateSet, match_templates, mean_waveforms
from ._merge import (
    break_a_refractory_period,
    compare_waveforms,
    count_pairs,
    share_a_refractory_period,
    without_duplicates,
)
from ._metrics import Comparison, compare_sortings, correlogram, isolation, quality_metrics
from ._model import SortModel, apply, fit
from ._motion import Motion, correct_motion, estimate_motion
from ._native import VERSION as _VERSION
from ._nwb import write_nwb
from ._peaks import FoundPeaks, Peaks, find_peaks, noise_level, peak_candidates
from ._sort import default_settings, sort, sort_run
from ._spatial import mix_channels, whiten, whitening_matrix
from ._spike_lists import DeviceIndices, DevicePeaks, spikes_to_device
from ._spikes import Neighbourhoods, detect_spikes, extract_snippets, fit_basis, localize, svd_features
from ._split import split_clusters, split_mixture

__version__ = _VERSION
# HDBSCAN is left out, so that `from spikecube import *` works without scikit-learn.
__all__ = [
    "CausalFilter",
    "Comparison",
    "DeviceArray",
    "DeviceIndices",
    "DevicePeaks",
    "FoundPeaks",
    "Matches",
    "Motion",
    "Neighbourhoods",
    "Peaks",
    "PhyFolder",
    "RecordingFiles",
    "SortModel",
    "TemplateSet",
    "apply",
    "bessel",
    "break_a_refractory_period",
    "butter",
    "cheby1",
    "common_reference",
    "compare_sortings",
    "compare_waveforms",
    "convolve",
    "correct_motion",
    "correlate",
    "correlogram",
    "count_pairs",
    "decimate",
    "default_settings",
    "delay",
    "detect_spikes",
    "devices",
    "estimate_motion",
    "extract_snippets",
    "find_peaks",
    "fit",
    "fit_basis",
    "gaussian_filter",
    "isolation",
    "localize",
    "match_templates",
    "mean_waveforms",
    "median_filter",
    "mix_channels",
    "noise_level",
    "notch",
    "peak_candidates",
    "quality_metrics",
    "read_phy",
    "release_memory",
    "resample",
    "share_a_refractory_period",
    "sort",
    "sort_run",
    "sosfilt",
    "sosfiltfilt",
    "spikes_to_device",
    "split_clusters",
    "split_mixture",
    "svd_features",
    "teager_kaiser",
    "template_filter",
    "to_device",
    "whiten",
    "whitening_matrix",
    "without_duplicates",
    "write_nwb",
    "write_phy",
]

if TYPE_CHECKING:
    from ._hdbscan import HDBSCAN as HDBSCAN
else:

    def __getattr__(name: str) -> type:
        if name != "HDBSCAN":
            raise AttributeError(f"module 'spikecube' has no attribute {name!r}")
        from ._hdbscan import HDBSCAN

        return HDBSCAN
