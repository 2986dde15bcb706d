"""Dividing groups of spikes into clusters."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._arrays import open_device
from ._checks import (
    index_array,
    one_each,
    packed,
    real,
    whole,
)


def split_clusters(
    points: ArrayLike,
    groups: ArrayLike | None = None,
    *,
    test: Literal["dip", "hdbscan", "both"] = "dip",
    significance: float = 1.5,
    min_cluster_size: int = 20,
    device: str | None = None,
) -> NDArray[np.int64]:
    """A cluster, from 0, for each row of `points`. Each of `groups` is split on its principal components, repeatedly.

    A dip in density must pass chance by `significance` standard deviations; `min_cluster_size` is HDBSCAN's.
    """
    rows = packed("points", points, np.float32, 2)
    labels = np.zeros(len(rows), np.uint32) if groups is None else index_array("groups", groups)
    one_each(points=rows, groups=labels)
    order = np.argsort(labels, kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
    options = test, real("significance", significance), whole("min_cluster_size", min_cluster_size)
    found = _native.split_groups(open_device(device), [rows[own] for own in members], rows.shape[1], *options)
    clusters = np.zeros(len(rows), np.int64)
    for cluster, spikes in enumerate(own[part] for own, parts in zip(members, found) for part in parts):
        clusters[spikes] = cluster
    return clusters


def split_mixture(
    points: ArrayLike,
    *,
    distance: float = 2.5,
    share: float = 0.15,
    evidence: float = 12.0,
    amplitude_spread: float = 0.12,
) -> NDArray[np.int64]:
    """0 or 1 for each row, if `points` are two neurons' spikes in noise of variance 1; else all 0.

    The parts must be `distance`, and `share` of the size of their mean, apart, and beat one part by twice the
    log-likelihood ratio `evidence`. One neuron's amplitudes vary by `amplitude_spread`.
    """
    rows = packed("points", points, np.float32, 2)
    second = _native.split_mixture(
        rows,
        real("distance", distance),
        real("share", share),
        real("evidence", evidence),
        real("amplitude_spread", amplitude_spread),
    )
    parts = np.zeros(len(rows), np.int64)
    if second is not None:
        parts[second] = 1
    return parts
