"""k-means and Gaussian mixtures as scikit-learn estimators."""

import math
import numbers
import warnings
from collections.abc import Sequence
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._arrays import DeviceArray, adopted, open_device
from ._checks import MOST_SEED, real, refuse_masked, require, whole
from ._kmeans import Clustering, clusterings
from ._point_sets import PlacedSets, Sets, on_host, placed_blocks, placed_sets, resident

require("sklearn", "spikecube.KMeans or GaussianMixture")

from scipy.special import softmax
from sklearn.base import BaseEstimator, ClusterMixin, DensityMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data

_Self = TypeVar("_Self", bound="_Estimator")
_RandomState = int | np.random.RandomState | None


def _positive(name: str, value: object) -> int:
    if (number := whole(name, value)) < 1:
        raise ValueError(f"{name} is {value!r}: give 1 or more")
    return number


class _Estimator(BaseEstimator):
    """What the two share: their input, their seeds, and fitting many sets."""

    n_init: int
    random_state: _RandomState
    device: str | None
    n_features_in_: int

    def _fit_placed(self, sets: PlacedSets) -> list[dict[str, Any]]:
        """The fitted attributes of each set."""
        raise NotImplementedError

    def _checked(self, X: ArrayLike, *, fitting: bool) -> PlacedSets:
        X = adopted("X", X, None)
        held = resident("X", X, self.device, 2)
        if held is None or not isinstance(X, DeviceArray):
            return placed_blocks(*self._checked_on_host(X, fitting=fitting))
        # An array of this shape that takes no memory.
        self._validated(np.broadcast_to(np.float32(0), X.shape), fitting=fitting)
        return held

    def _checked_on_host(self, X: ArrayLike, *, fitting: bool) -> tuple[list[NDArray[np.float32]], _native.Device]:
        refuse_masked("X", X)
        points, device = on_host("X", X, self.device)
        return [np.require(self._validated(points, fitting=fitting), None, ["C", "A", "E"])[None]], device

    def _validated(self, points: ArrayLike, *, fitting: bool) -> Any:
        if not fitting:
            check_is_fitted(self, "n_iter_")
        # The native check is faster, and names the row.
        return validate_data(self, points, dtype=np.float32, reset=fitting, ensure_all_finite=False)

    def _seeds(self) -> range:
        if self.random_state is None or isinstance(self.random_state, np.random.RandomState):
            first = check_random_state(self.random_state).randint(2**31 - 1)
        elif isinstance(self.random_state, numbers.Integral):
            first = whole("random_state", self.random_state, MOST_SEED)
        else:
            raise ValueError(f"random_state is {self.random_state!r}: give a whole number, a RandomState or None")
        return range(first, first + _positive("n_init", self.n_init))

    def fit(self: _Self, X: ArrayLike, y: object = None) -> _Self:
        """Fits the rows of `X`. `y` is ignored."""
        self.__dict__.update(self._fit_placed(self._checked(X, fitting=True))[0])
        return self

    def fit_sets(self: _Self, sets: Sets) -> list[_Self]:
        """A fitted copy for each set, in shared launches: of ``[set, point, dimension]``, or a list of any sizes."""
        placed = placed_sets(sets, self.device)
        shared = self.get_params() | {"n_features_in_": placed.dimensions}
        fitted = []
        for attributes in self._fit_placed(placed):
            # `clone`, or even `__init__`, would take longer than a GPU does to fit the set.
            twin = object.__new__(type(self))
            twin.__dict__ = shared | attributes
            fitted.append(twin)
        return fitted


class KMeans(ClusterMixin, _Estimator):
    """k-means in float32 on any device, by Lloyd's iterations from greedy k-means++ seeds.

    Parameters
    ----------
    n_clusters : int
        From 1 to 1024. The points have up to 128 dimensions.
    n_init : int
        The fits from different seeds, of which the one with the least inertia is kept.
    max_iter : int
        The most iterations. With 0, the centres are the seeds.
    tol : float
        A fit ends when its inertia changes by no more than this share. scikit-learn's is of the centres' movement.
    random_state : int, RandomState or None
        Decides the seeds.
    device : str or None
        Where to compute; by default where a `DeviceArray` of points is.

    Attributes
    ----------
    cluster_centers_ : ndarray
        ``[cluster, dimension]``. A centre with no points stays where it was.
    labels_ : ndarray
        Each point's nearest centre.
    inertia_ : float
        The sum of the points' squared distances to their centres.
    n_iter_ : int
        The iterations that ran.
    """

    cluster_centers_: NDArray[np.float32]
    labels_: NDArray[np.int32]
    inertia_: float
    n_iter_: int

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        n_init: int = 1,
        max_iter: int = 300,
        tol: float = 1e-5,
        random_state: _RandomState = 0,
        device: str | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.device = device

    def _fit_placed(self, sets: PlacedSets) -> list[dict[str, Any]]:
        clusters = _positive("n_clusters", self.n_clusters)
        options = clusters, whole("max_iter", self.max_iter), real("tol", self.tol)
        starts = [clusterings(sets, clusters, _native.kmeans(sets.source, *options, seed)) for seed in self._seeds()]
        best = (min(fits, key=lambda fit: fit.inertia) for fits in zip(*starts))
        return [
            {"cluster_centers_": fit.centres, "labels_": fit.labels, "inertia_": fit.inertia, "n_iter_": fit.iterations}
            for fit in best
        ]

    def _nearest(self, X: ArrayLike) -> Clustering:
        sets = self._checked(X, fitting=False)
        found = _native.nearest_centres(sets.source, self.cluster_centers_.ravel().tolist())
        return clusterings(sets, len(self.cluster_centers_), found)[0]

    def predict(self, X: ArrayLike) -> NDArray[np.int32]:
        """Each point's nearest centre."""
        return self._nearest(X).labels

    def score(self, X: ArrayLike, y: object = None) -> float:
        """Minus the inertia of these points."""
        return -self._nearest(X).inertia


class GaussianMixture(DensityMixin, _Estimator):
    """A Gaussian mixture in float32 on any device, by expectation and maximisation from the clusters of k-means.

    Parameters
    ----------
    n_components : int
        From 1 to 256. The points have up to 32 dimensions.
    covariance_type : "full", "diag" or "tied"
        Each component has a matrix of its own, or variances alone; or all share one matrix.
    tol : float
        A fit ends when the mean log-likelihood changes by no more than this. With 0, all iterations run.
    reg_covar : float
        Added to each variance.
    max_iter : int
        The most iterations.
    kmeans_iter : int
        The most iterations of the k-means that a fit starts from. With 0, it starts from the k-means++ seeds.
    n_init : int
        The fits from different seeds, of which the likeliest is kept.
    random_state : int, RandomState or None
        Decides the seeds.
    device : str or None
        Where to compute; by default where a `DeviceArray` of points is.

    Attributes
    ----------
    weights_, means_, covariances_ : ndarray
        In the shapes of scikit-learn's.
    n_iter_ : int
        The iterations that ran, after k-means.
    converged_ : bool
        Whether `tol` ended the fit.
    """

    weights_: NDArray[np.float32]
    means_: NDArray[np.float32]
    covariances_: NDArray[np.float32]
    n_iter_: int
    converged_: bool
    # The `covariance_type` of the fit.
    _kind: str

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: Literal["full", "diag", "tied"] = "full",
        tol: float = 1e-3,
        reg_covar: float = 1e-6,
        max_iter: int = 100,
        kmeans_iter: int = 300,
        n_init: int = 1,
        random_state: _RandomState = 0,
        device: str | None = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.kmeans_iter = kmeans_iter
        self.n_init = n_init
        self.random_state = random_state
        self.device = device

    def _fit_placed(self, sets: PlacedSets) -> list[dict[str, Any]]:
        kind = str(self.covariance_type).strip().lower()
        components = _positive("n_components", self.n_components)
        parameters = {
            "components": components,
            "covariance": kind,
            "regularisation": real("reg_covar", self.reg_covar),
            "max_iterations": whole("max_iter", self.max_iter),
            "tolerance": real("tol", self.tol),
            "kmeans_iterations": whole("kmeans_iter", self.kmeans_iter),
        }
        starts = [_native.fit_mixtures(sets.source, parameters | {"seed": seed}) for seed in self._seeds()]
        each = [_attributes(kind, (len(sets.lens), components, sets.dimensions), fits) for fits in starts]
        fitted = each[0]
        if len(starts) > 1 and fitted:
            likelihoods = [_likelihoods(sets, kind, fits) for fits in starts]
            fitted = [each[start][at] for at, start in enumerate(np.argmax(likelihoods, axis=0))]
        if self.tol and self.max_iter and not all(attributes["converged_"] for attributes in fitted):
            message = f"a fit did not converge in {self.max_iter} iterations: raise max_iter or tol"
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        return fitted

    def _matrices(self) -> NDArray[np.float32]:
        """``[component, dimension, dimension]``, whatever the kind."""
        components, dimensions = self.means_.shape
        if self._kind == "diag":
            return self.covariances_[:, :, None] * np.eye(dimensions, dtype=np.float32)
        return np.broadcast_to(self.covariances_, (components, dimensions, dimensions))

    def _stored(self) -> tuple[Any, Any, Any, str]:
        return self.weights_.tolist(), self.means_.ravel().tolist(), self._matrices().ravel().tolist(), self._kind

    def _scores(self, X: ArrayLike) -> tuple[NDArray[np.uint32], NDArray[np.float32]]:
        return _native.score_mixtures(self._checked(X, fitting=False).source, [self._stored()])

    def predict(self, X: ArrayLike) -> NDArray[np.int32]:
        """Each point's likeliest component."""
        return self._scores(X)[0].astype(np.int32)

    def fit_predict(self, X: ArrayLike, y: object = None) -> NDArray[np.int32]:
        """`fit`, then `predict`."""
        return self.fit(X).predict(X)

    def predict_proba(self, X: ArrayLike) -> NDArray[np.float64]:
        """``[point, component]``: each component's share of each point. It runs on the host."""
        blocks, _ = self._checked_on_host(X, fitting=False)
        components = zip(self.weights_, self.means_, self._matrices())
        alone = [([weight], mean, matrix.ravel(), self._kind) for weight, mean, matrix in components]
        _, densities = _native.score_mixtures((blocks * len(alone), open_device("host")), alone)
        return np.asarray(softmax(densities.reshape(len(alone), -1).T.astype(np.float64), axis=1))

    def score_samples(self, X: ArrayLike) -> NDArray[np.float32]:
        """The logarithm of the density at each point."""
        return self._scores(X)[1]

    def score(self, X: ArrayLike, y: object = None) -> float:
        """The mean log-likelihood of the points, fitted or held out."""
        return float(self.score_samples(X).mean(dtype=np.float64))

    @staticmethod
    def score_sets(mixtures: Sequence["GaussianMixture"], sets: Sets) -> list[tuple[NDArray[np.int32], NDArray[Any]]]:
        """`predict` and `score_samples` of each set under its own mixture from `fit_sets`, in shared launches."""
        for mixture in mixtures:
            check_is_fitted(mixture, "n_iter_")
        placed = placed_sets(sets, mixtures[0].device if len(mixtures) else None)
        labels, densities = _native.score_mixtures(placed.source, [mixture._stored() for mixture in mixtures])
        return [(labels[rows].view(np.int32), densities[rows]) for rows in placed.rows()]

    def _free_parameters(self) -> int:
        components, dimensions = self.means_.shape
        triangle = dimensions * (dimensions + 1) // 2
        spread = {"full": components * triangle, "diag": components * dimensions, "tied": triangle}[self._kind]
        return int(spread + components * dimensions + components - 1)

    def bic(self, X: ArrayLike) -> float:
        """The Bayesian information criterion of these points. The lower, the better."""
        densities = self.score_samples(X)
        return self._free_parameters() * math.log(len(densities)) - 2 * float(densities.sum(dtype=np.float64))

    def aic(self, X: ArrayLike) -> float:
        """Akaike's information criterion of these points. The lower, the better."""
        return 2 * self._free_parameters() - 2 * float(self.score_samples(X).sum(dtype=np.float64))


def _likelihoods(sets: PlacedSets, kind: str, fits: "_native._Mixtures") -> list[np.float64]:
    """Of each set under its own mixture."""
    parts = (part.reshape(len(sets.lens), -1) for part in fits[:3])
    stored = [(weights, means, covariances, kind) for weights, means, covariances in zip(*parts)]
    _, densities = _native.score_mixtures(sets.source, stored)
    return [densities[rows].sum(dtype=np.float64) for rows in sets.rows()]


def _attributes(kind: str, shape: tuple[int, int, int], fits: "_native._Mixtures") -> list[dict[str, Any]]:
    """Of each set's mixture, as views. The `shape` is ``[set, component, dimension]``."""
    all_weights, all_means, matrices, iterations, converged = fits
    matrices = matrices.reshape(*shape, shape[2])
    if kind != "full":
        matrices = (matrices[:, 0] if kind == "tied" else matrices.diagonal(axis1=2, axis2=3)).copy()
    each = zip(all_weights.reshape(shape[:2]), all_means.reshape(shape), matrices, iterations, converged)
    return [
        {
            "weights_": weights,
            "means_": means,
            "covariances_": covariances,
            "n_iter_": count,
            "converged_": has_converged,
            "_kind": kind,
        }
        for weights, means, covariances, count, has_converged in each
    ]
