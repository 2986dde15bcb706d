"""Metrics as SpikeInterface defines them, on the host. A train is the ascending samples of its spikes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._checks import (
    MOST_SAMPLE,
    index_array,
    packed,
    real,
    train_of,
    whole,
)


def quality_metrics(
    train: ArrayLike,
    *,
    sample_rate: float,
    end: int,
    start: int = 0,
    amplitudes: ArrayLike | None = None,
    depths_um: ArrayLike | None = None,
    snr: float | None = None,
    censored_ms: float = 0.0,
) -> dict[str, float]:
    """The metrics of a unit that was sorted from sample `start` to before `end`. Those that lack their data are NaN.

    For `censored_ms` after a spike the sorter finds no other. ``quality_metrics(...) | isolation(...)`` has them all.
    """
    sizes = None if amplitudes is None else packed("amplitudes", amplitudes, np.float32, 1)
    depths = None if depths_um is None else packed("depths_um", depths_um, np.float32, 1)
    span = whole("start", start, MOST_SAMPLE), whole("end", end, MOST_SAMPLE)
    ratio = None if snr is None else real("snr", snr)
    return dict(
        _native.quality(
            train_of("train", train),
            span,
            real("sample_rate", sample_rate),
            sizes,
            depths,
            ratio,
            real("censored_ms", censored_ms),
        )
    )


def isolation(own: ArrayLike, others: ArrayLike) -> dict[str, float]:
    """The ``isolation_distance``, ``l_ratio`` and ``d_prime`` of a unit's ``[spike, dimension]`` points."""
    inside, outside = packed("own", own, np.float32, 2), packed("others", others, np.float32, 2)
    if inside.shape[1] != outside.shape[1]:
        raise ValueError(f"own has {inside.shape[1]} dimensions but others {outside.shape[1]}: give the same features")
    return _native.isolation(inside, outside)


def correlogram(
    train: ArrayLike,
    other: ArrayLike | None = None,
    *,
    sample_rate: float,
    window_ms: float = 50.0,
    bin_ms: float = 1.0,
) -> NDArray[np.int64]:
    """The counts of ``train - other``, or the autocorrelogram. `window_ms` spans both sides; 0 opens the later."""
    second = None if other is None else train_of("other", other)
    options = real("sample_rate", sample_rate), real("window_ms", window_ms), real("bin_ms", bin_ms)
    return _native.correlogram(train_of("train", train), second, *options).astype(np.int64)


class Comparison(NamedTuple):
    """Each true unit's found unit and accuracy; then the found units of each of SpikeInterface's classes."""

    paired: dict[int, int | None]
    accuracy: dict[int, float]
    well_detected: list[int]
    false_positive: list[int]
    redundant: list[int]
    over_merged: list[int]


def compare_sortings(
    true_samples: ArrayLike, true_units: ArrayLike, samples: ArrayLike, units: ArrayLike, *, sample_rate: float
) -> Comparison:
    """Scores spikes against the truth. They match within 0.4 ms, and a unit is well detected at an accuracy of 0.8."""
    truth = train_of("true_samples", true_samples), index_array("true_units", true_units)
    found = train_of("samples", samples), index_array("units", units)
    return Comparison(**_native.compare_sortings(truth, found, real("sample_rate", sample_rate)))
