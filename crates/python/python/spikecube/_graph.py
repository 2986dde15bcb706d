"""Clustering of a nearest-neighbour graph by modularity, in float32."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._checks import MOST_SEED, packed, real, whole
from ._point_sets import Sets, blocks_of, on_host


class GraphClustering(NamedTuple):
    """The clusters of one set of points."""

    labels: NDArray[np.int32]
    """Each point's cluster. Clusters count from 0, in the order of their first points."""
    modularity: float
    """The share of the edges within clusters, less `resolution` times the share that chance would put there."""
    subsample: NDArray[np.int64]
    """The rows that the edges lead to, ascending."""
    subsample_labels: NDArray[np.int32]
    """The cluster of each of those, as a node of its own."""
    iterations: int
    converged: bool
    """Whether the last iteration changed no point's label."""


def cluster_graph(
    points: ArrayLike,
    *,
    initial_clusters: int = 200,
    neighbours: int = 10,
    stride: int = 20,
    resolution: float = 1.0,
    max_iterations: int = 200,
    seed: int = 0,
    device: str | None = None,
) -> GraphClustering:
    """Clusters ``[point, dimension]`` by the modularity of a graph, of the kind that Kilosort4 uses.

    Each point has an edge to its nearest `neighbours` in a subsample of one point in `stride`. Labels start from
    `initial_clusters` seeds. A higher `resolution` gives smaller clusters.
    """
    points, there = on_host("points", points, device)
    return cluster_graph_sets(
        packed("points", points, np.float32, 2)[None],
        initial_clusters=initial_clusters,
        neighbours=neighbours,
        stride=stride,
        resolution=resolution,
        max_iterations=max_iterations,
        seed=seed,
        device=there.name,
    )[0]


def cluster_graph_sets(
    sets: Sets,
    *,
    initial_clusters: int = 200,
    neighbours: int = 10,
    stride: int = 20,
    resolution: float = 1.0,
    max_iterations: int = 200,
    seed: int = 0,
    device: str | None = None,
) -> list[GraphClustering]:
    """`cluster_graph` of each set, in shared launches: of ``[set, point, dimension]``, or a list of any sizes."""
    blocks, there = blocks_of(sets, device)
    found = _native.cluster_graph(
        there,
        blocks,
        whole("initial_clusters", initial_clusters),
        whole("neighbours", neighbours),
        whole("stride", stride),
        real("resolution", resolution),
        whole("max_iterations", max_iterations),
        whole("seed", seed, MOST_SEED),
    )
    return [GraphClustering(*clustering) for clustering in found]
