"""Recursive filters as second-order sections, with the transfer functions of SciPy's."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._checks import real, real_array, reals, whole

Kind = Literal["lowpass", "highpass", "bandpass", "bandstop"]


def _design(family: str, order: int, ripple_db: float, cutoff: ArrayLike, kind: str, fs: float) -> NDArray[np.float64]:
    cutoffs = reals("cutoff", real_array("cutoff", cutoff, 0, 1).ravel())
    if len(cutoffs) != (2 if "band" in str(kind).lower() else 1):
        raise ValueError(f"cutoff is {cutoffs} for {kind!r}: bandpass and bandstop take two, lowpass and highpass one")
    return np.array(
        _native.design(
            family,
            whole("order", order),
            real("ripple_db", ripple_db),
            str(kind),
            (cutoffs[0], cutoffs[-1]),
            real("fs", fs),
        )
    )


def butter(order: int, cutoff: ArrayLike, kind: Kind, *, fs: float) -> NDArray[np.float64]:
    """A Butterworth filter of order 1 to 32, for the sample rate `fs`."""
    return _design("butter", order, 0.0, cutoff, kind, fs)


def cheby1(order: int, ripple_db: float, cutoff: ArrayLike, kind: Kind, *, fs: float) -> NDArray[np.float64]:
    """A Chebyshev I filter of order 1 to 32, whose passband ripples by `ripple_db`."""
    return _design("cheby1", order, ripple_db, cutoff, kind, fs)


def bessel(order: int, cutoff: ArrayLike, kind: Kind, *, fs: float) -> NDArray[np.float64]:
    """A Bessel filter of order 1 to 16, as SciPy's with ``norm="phase"``."""
    return _design("bessel", order, 0.0, cutoff, kind, fs)


def notch(frequency: float, quality: float, *, fs: float) -> NDArray[np.float64]:
    """SciPy's ``iirnotch``, whose width at -3 dB is ``frequency / quality``."""
    return np.array(_native.notch(real("frequency", frequency), real("quality", quality), real("fs", fs)))
