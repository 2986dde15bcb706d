"""HDBSCAN as a scikit-learn estimator."""

from typing import Any, Literal

import numpy as np
from numpy.lib.recfunctions import unstructured_to_structured
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._checks import Floats, flag, real, refuse_masked, require, whole, whole_or_none
from ._point_sets import on_host

require("sklearn", "spikecube.HDBSCAN")

from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils.validation import check_is_fitted, validate_data

_BRANCH = np.dtype([("parent", np.intp), ("child", np.intp), ("lambda_val", np.float64), ("child_size", np.intp)])


class HDBSCAN(ClusterMixin, BaseEstimator):
    """Exact Euclidean HDBSCAN on any device, with the meanings and defaults of scikit-learn's.

    float32 points are clustered in float32, and all others in float64. A NaN or an infinity is an error. A set with
    fewer points than `min_cluster_size` or `min_samples` is all noise.

    Parameters
    ----------
    min_cluster_size : int
        The fewest points of a cluster.
    min_samples : int or None
        The neighbours, the point itself among them, that give its core distance; by default `min_cluster_size`.
    cluster_selection_epsilon : float
        Clusters that part at less than this distance stay together.
    max_cluster_size : int or None
        The most points of a cluster that ``"eom"`` picks.
    cluster_selection_method : "eom" or "leaf"
        The clusters of the greatest total stability, or the leaves.
    allow_single_cluster : bool
        Whether the whole set may be the one cluster.
    device : str or None
        Where to find the neighbours and the spanning tree.

    Attributes
    ----------
    labels_ : ndarray
        Each point's cluster, or -1 for noise.
    probabilities_ : ndarray
        How firmly each point is in its cluster, from 0 to 1.
    cluster_persistence_ : ndarray
        How long each cluster lasts, from 0 to 1.
    core_distances_ : ndarray
        Each point's distance to the farthest of its `min_samples` nearest.
    spanning_tree_ : ndarray
        Rows of two points and their mutual reachability, the lightest first.
    condensed_tree_ : ndarray
        Records of ``parent``, ``child``, ``lambda_val`` and ``child_size``, numbered as in the ``hdbscan`` package.
    """

    labels_: NDArray[np.intp]
    probabilities_: NDArray[np.float64]
    cluster_persistence_: NDArray[np.float64]
    core_distances_: NDArray[np.float64]
    spanning_tree_: NDArray[np.float64]
    condensed_tree_: NDArray[np.void]
    _points: Floats
    _parameters: tuple[int, int | None, float, int | None, str, bool]

    def __init__(
        self,
        min_cluster_size: int = 5,
        min_samples: int | None = None,
        *,
        cluster_selection_epsilon: float = 0.0,
        max_cluster_size: int | None = None,
        cluster_selection_method: Literal["eom", "leaf"] = "eom",
        allow_single_cluster: bool = False,
        device: str | None = None,
    ) -> None:
        self.min_cluster_size = min_cluster_size
        self.min_samples = min_samples
        self.cluster_selection_epsilon = cluster_selection_epsilon
        self.max_cluster_size = max_cluster_size
        self.cluster_selection_method = cluster_selection_method
        self.allow_single_cluster = allow_single_cluster
        self.device = device

    def fit(self, X: ArrayLike, y: object = None) -> "HDBSCAN":
        """Clusters the rows of `X`. `y` is ignored."""
        parameters = (
            whole("min_cluster_size", self.min_cluster_size),
            whole_or_none("min_samples", self.min_samples),
            real("cluster_selection_epsilon", self.cluster_selection_epsilon),
            whole_or_none("max_cluster_size", self.max_cluster_size),
            str(self.cluster_selection_method),
            flag("allow_single_cluster", self.allow_single_cluster),
        )
        refuse_masked("X", X)
        X, device = on_host("X", X, self.device)
        # A copy, since `predict` needs the points as they were.
        points = validate_data(self, X, dtype=[np.float64, np.float32], order="C", copy=True, ensure_all_finite=False)
        labels, probabilities, persistence, cores, tree, branches = _native.hdbscan(device, points, parameters)
        self._points, self._parameters = points, parameters
        self.labels_ = labels.astype(np.intp)
        self.probabilities_, self.cluster_persistence_ = probabilities, persistence
        self.core_distances_, self.spanning_tree_ = cores, tree.reshape(-1, 3)
        self.condensed_tree_ = unstructured_to_structured(branches.reshape(-1, 4), _BRANCH)
        return self

    def predict(self, X: ArrayLike) -> NDArray[np.intp]:
        """The clusters that new points fall in, or -1. The clusters stay as they are."""
        return self.predict_membership(X)[0]

    def predict_membership(self, X: ArrayLike) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
        """As `predict`, with how firmly each point is in its cluster."""
        check_is_fitted(self, "labels_")
        refuse_masked("X", X)
        X, device = on_host("X", X, self.device)
        new = validate_data(self, X, dtype=self._points.dtype, reset=False, ensure_all_finite=False)
        arrays: list[Any] = [np.require(each, None, ["C", "A"]) for each in (self._points, new, self.spanning_tree_)]
        labels, probabilities = _native.hdbscan_predict(
            device, arrays[0], arrays[1], arrays[2], self.core_distances_.tolist(), self._parameters
        )
        return labels.astype(np.intp), probabilities
