"""k-means, in float32."""

import functools
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._checks import MOST_SEED, real, whole
from ._point_sets import PlacedSets, Sets, placed_points, placed_sets


class _Labels:
    """The labels of all the sets of a call. They stay on the device until they are read or pickled."""

    def __init__(self, held: _native.Labels) -> None:
        self._held = held

    @functools.cached_property
    def values(self) -> NDArray[np.int32]:
        return self._held.download().view(np.int32)

    def __getstate__(self) -> dict[str, Any]:
        return {"values": self.values}


@dataclass(eq=False, slots=True)
class Clustering:
    """The clusters of one set of points."""

    centres: NDArray[np.float32]
    """``[cluster, dimension]``. One with no points stays where it was."""
    inertia: float
    """The sum of the points' squared distances to their centres."""
    iterations: int
    converged: bool
    """Whether the tolerance ended the fit."""
    _labels: _Labels = field(repr=False)
    _rows: slice = field(repr=False)

    @property
    def labels(self) -> NDArray[np.int32]:
        """Each point's nearest centre. The first read downloads those of all the sets of the call."""
        return self._labels.values[self._rows]


def clusterings(sets: PlacedSets, clusters: int, found: "_native._Clusters") -> list[Clustering]:
    centres, held, inertias, iterations, converged = found
    each = centres.reshape(len(inertias), clusters, sets.dimensions)
    return list(map(Clustering, each, inertias, iterations, converged, [_Labels(held)] * len(each), sets.rows()))


def _fit(sets: PlacedSets, clusters: int, max_iterations: int, tolerance: float, seed: int) -> list[Clustering]:
    count = whole("clusters", clusters)
    options = whole("max_iterations", max_iterations), real("tolerance", tolerance), whole("seed", seed, MOST_SEED)
    return clusterings(sets, count, _native.kmeans(sets.source, count, *options))


def kmeans(
    points: ArrayLike,
    clusters: int,
    *,
    max_iterations: int = 300,
    tolerance: float = 1e-5,
    seed: int = 0,
    device: str | None = None,
) -> Clustering:
    """Clusters ``[point, dimension]`` by Lloyd's iterations, from greedy k-means++ seeds.

    A fit ends when its inertia changes by no more than the share `tolerance`; with 0, all iterations run.
    """
    return _fit(placed_points(points, device), clusters, max_iterations, tolerance, seed)[0]


def kmeans_sets(
    sets: Sets,
    clusters: int,
    *,
    max_iterations: int = 300,
    tolerance: float = 1e-5,
    seed: int = 0,
    device: str | None = None,
) -> list[Clustering]:
    """The `kmeans` of each set, in shared launches: of ``[set, point, dimension]``, or a list of sets of any sizes."""
    return _fit(placed_sets(sets, device), clusters, max_iterations, tolerance, seed)
