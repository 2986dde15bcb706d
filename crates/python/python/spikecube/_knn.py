"""Exact nearest neighbours."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._checks import packed, real_array, whole
from ._point_sets import on_host


class NearestNeighbours(NamedTuple):
    """``[query, k]``: the nearest first, and ties to the lower row."""

    indices: NDArray[np.int64]
    """The neighbours' rows among the points."""
    distances: NDArray[np.float64]
    """Euclidean, not squared."""


def nearest_neighbours(
    points: ArrayLike, k: int, *, queries: ArrayLike | None = None, device: str | None = None
) -> NearestNeighbours:
    """The `k` nearest of ``[point, dimension]`` to each query. By default the points ask, and each finds itself too.

    The search is in float32 where points and queries both are, else in float64.
    """
    points, there = on_host("points", points, device)
    known = real_array("points", points, 2)
    asking = known if queries is None else real_array("queries", on_host("queries", queries, device)[0], 2)
    dtype = np.float32 if known.dtype == asking.dtype == np.float32 else np.float64
    count = whole("k", k)
    rows, distances = _native.nearest_neighbours(
        there, packed("points", known, dtype, 2), packed("queries", asking, dtype, 2), count
    )
    return NearestNeighbours(rows.astype(np.int64).reshape(-1, count), distances.reshape(-1, count))
