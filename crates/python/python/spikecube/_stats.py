"""Statistics by channel. Unless a call says otherwise, a NaN makes its channel's result NaN, as in NumPy."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._arrays import DeviceArray, Traces, like, placed
from ._checks import indices, real_array, reals, whole


def _statistic(name: str, traces: Traces, device: str | None) -> Traces:
    values = _native.statistic(placed(traces, device), name)
    return like(traces, values, values.shape[1:])


def mean(traces: Traces, *, device: str | None = None) -> Traces:
    """Each channel's mean."""
    return _statistic("mean", traces, device)


def variance(traces: Traces, *, device: str | None = None) -> Traces:
    """Each channel's mean squared distance from its mean: NumPy's ``var``."""
    return _statistic("variance", traces, device)


def median(traces: Traces, *, device: str | None = None) -> Traces:
    """Each channel's median."""
    return _statistic("median", traces, device)


def mad(traces: Traces, *, device: str | None = None) -> Traces:
    """Each channel's median absolute deviation from its median. `noise_level` is this, scaled."""
    return _statistic("mad", traces, device)


def quantiles(traces: Traces, shares: ArrayLike, *, device: str | None = None) -> Traces:
    """``[channel, quantile]`` at `shares` from 0 to 1: the transpose of NumPy's ``quantile`` along the samples."""
    listed = reals("shares", real_array("shares", shares, 0, 1).ravel())
    return like(traces, _native.quantiles(placed(traces, device), listed))


def histogram(
    traces: NDArray[Any] | DeviceArray, bins: int, range: ArrayLike, *, device: str | None = None
) -> NDArray[np.int64]:
    """``[channel, bin]``: the counts of NumPy's ``histogram`` in equal bins over ``(low, high)``. NaN is left out."""
    ends = reals("range", range)
    if len(ends) != 2:
        raise ValueError(f"range is {ends}: give (low, high)")
    count = whole("bins", bins)
    counts = _native.histogram(placed(traces, device), count, ends[0], ends[1])
    return counts.astype(np.int64).reshape(*np.shape(traces)[:-1], count)


def cross_correlation(traces: Traces, pairs: ArrayLike, max_lag: int, *, device: str | None = None) -> Traces:
    """``[pair, lag]``: for channels ``(a, b)``, the sums of ``a[t + lag] * b[t]`` from ``-max_lag`` to `max_lag`.

    These are the middle values of SciPy's ``correlate(a, b)``. A NaN spoils the sums that it is a term of.
    """
    table = real_array("pairs", pairs, 2)
    if table.shape[1] != 2:
        raise ValueError(f"pairs has the shape {table.shape}: give a row of two channels for each")
    listed = list(zip(indices("pairs", table[:, 0]), indices("pairs", table[:, 1])))
    sums = _native.cross_correlation(placed(traces, device), listed, whole("max_lag", max_lag))
    return like(traces, sums, sums.shape)


def mean_squares(traces: Traces, cell: int, *, device: str | None = None) -> Traces:
    """``[channel, cell]``: the mean square of each `cell` samples. Those past the last whole cell are left out."""
    return like(traces, _native.mean_squares(placed(traces, device), whole("cell", cell)))


def lower_quartiles(values: Traces, block: int, *, device: str | None = None) -> Traces:
    """``[channel, block]``: ``sort(block)[len(block) // 4]`` of each `block` values. The last block ends with the row.

    Of `mean_squares` over about a spike's length, it is a measure of the noise that dense spikes hardly raise. A NaN
    leaves its block's value unspecified.
    """
    return like(values, _native.lower_quartiles(placed(values, device), whole("block", block)))


def covariance(traces: NDArray[Any] | DeviceArray, *, device: str | None = None) -> NDArray[np.float64]:
    """``[channel, channel]``: NumPy's ``cov`` with ``ddof=0``. A NaN spoils its channel's row and column."""
    array = placed(traces, device)
    return _native.covariance(array).reshape(array.shape[0], array.shape[0])
