"""The evidence that two clusters are one unit. A train is the ascending samples of its spikes."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._checks import (
    packed,
    positive,
    train_of,
    whole,
)


def compare_waveforms(a: ArrayLike, b: ArrayLike, *, max_lag: int = 0) -> tuple[int, float]:
    """The samples by which `b` is later than `a`, both ``[channel, sample]``, and their cosine at that lag."""
    first, second = np.atleast_2d(packed("a", a, np.float32, 1, 2), packed("b", b, np.float32, 1, 2))
    if first.shape != second.shape or not np.isfinite([first, second]).all():
        raise ValueError(f"the waveforms have the shapes {first.shape} and {second.shape}: give finite ones, alike")
    return _native.compare_waveforms(first, second, whole("max_lag", max_lag))


def _verdicts(a: ArrayLike, b: ArrayLike, sample_rate: float, refractory_ms: float) -> tuple[bool, bool]:
    sample_rate = positive("sample_rate", sample_rate)
    refractory_ms = positive("refractory_ms", refractory_ms)
    return _native.refractory_verdicts(train_of("a", a), train_of("b", b), sample_rate, refractory_ms)


def share_a_refractory_period(a: ArrayLike, b: ArrayLike, *, sample_rate: float, refractory_ms: float = 1.5) -> bool:
    """Whether two trains keep one refractory period between them, where they are seen together enough to tell."""
    return _verdicts(a, b, sample_rate, refractory_ms)[0]


def break_a_refractory_period(a: ArrayLike, b: ArrayLike, *, sample_rate: float, refractory_ms: float = 1.5) -> bool:
    """Whether two trains clearly do not. Sparse trains neither share one nor break one."""
    return _verdicts(a, b, sample_rate, refractory_ms)[1]


def count_pairs(a: ArrayLike, b: ArrayLike, gap: int) -> int:
    """The pairs of a spike from each train that are at most `gap` samples apart."""
    return _native.count_pairs(train_of("a", a), train_of("b", b), whole("gap", gap))


def without_duplicates(train: ArrayLike, gap: int) -> NDArray[np.bool_]:
    """Which spikes to keep so that none is within `gap` samples of another: the earlier stays."""
    return _native.without_duplicates(train_of("train", train), whole("gap", gap))
