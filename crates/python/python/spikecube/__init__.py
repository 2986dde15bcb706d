"""Spike sorting and its building blocks, for any GPU and for none.

Traces are ``[channel, sample]``, or one channel alone. An operation runs on its ``device``, and gives a NumPy array
for a NumPy array and a `DeviceArray` for a `DeviceArray`. None changes its input.
"""

from typing import TYPE_CHECKING

from ._arrays import DeviceArray, devices, release_memory, to_device
from ._design import bessel, butter, cheby1, notch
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
from ._native import VERSION as _VERSION
from ._nwb import write_nwb
from ._peaks import FoundPeaks, Peaks, find_peaks, noise_level, peak_candidates
from ._sort import default_settings, sort, sort_run
from ._spikes import Neighbourhoods, detect_spikes, extract_snippets, fit_basis, svd_features

__version__ = _VERSION
# HDBSCAN is left out, so that `from spikecube import *` works without scikit-learn.
__all__ = [
    "CausalFilter",
    "DeviceArray",
    "FoundPeaks",
    "Neighbourhoods",
    "Peaks",
    "bessel",
    "butter",
    "cheby1",
    "common_reference",
    "convolve",
    "correlate",
    "decimate",
    "default_settings",
    "delay",
    "detect_spikes",
    "devices",
    "extract_snippets",
    "find_peaks",
    "fit_basis",
    "gaussian_filter",
    "median_filter",
    "noise_level",
    "notch",
    "peak_candidates",
    "release_memory",
    "resample",
    "sort",
    "sort_run",
    "sosfilt",
    "sosfiltfilt",
    "svd_features",
    "teager_kaiser",
    "template_filter",
    "to_device",
    "write_nwb",
]

if TYPE_CHECKING:
    from ._hdbscan import HDBSCAN as HDBSCAN
else:

    def __getattr__(name: str) -> type:
        if name != "HDBSCAN":
            raise AttributeError(f"module 'spikecube' has no attribute {name!r}")
        from ._hdbscan import HDBSCAN

        return HDBSCAN
