"""Power spectra."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._arrays import Traces, like, placed
from ._checks import real, reals, whole, whole_or_none

# SciPy's default.
_SEGMENT = 256


def welch(
    traces: Traces,
    sample_rate: float,
    *,
    segment: int | None = None,
    overlap: int | None = None,
    fft_length: int | None = None,
    taper: Literal["hann", "hamming", "boxcar"] | ArrayLike = "hann",
    detrend: Literal["constant", "linear", False] = "constant",
    scaling: Literal["density", "spectrum"] = "density",
    device: str | None = None,
) -> tuple[NDArray[np.float64], Traces]:
    """The frequencies in Hz, and the one-sided ``[channel, frequency]`` spectra: SciPy's ``welch``.

    `segment`, `overlap`, `fft_length` and `taper` are its ``nperseg``, ``noverlap``, ``nfft`` and ``window``, with the
    same defaults. Unlike there, traces that are shorter than a segment are an error.
    """
    weights = taper if isinstance(taper, str) else reals("taper", taper)
    if segment is None:
        segment = _SEGMENT if isinstance(weights, str) else len(weights)
    frequencies, powers = _native.welch(
        placed(traces, device),
        real("sample_rate", sample_rate),
        whole("segment", segment),
        whole_or_none("overlap", overlap),
        whole_or_none("fft_length", fft_length),
        weights,
        "none" if detrend is False else str(detrend),
        scaling,
    )
    return frequencies, like(traces, powers)
