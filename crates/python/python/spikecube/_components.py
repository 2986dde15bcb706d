"""Independent and principal components of channels."""

import warnings
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arrays import DeviceArray, Traces, like, placed
from ._checks import MOST_SEED, real, reals, whole


class Ica(NamedTuple):
    """What `fast_ica` found. Sources have a variance of 1, and come by descending power in the channels."""

    mean: NDArray[np.float64]
    """Each channel's."""
    unmixing: NDArray[np.float64]
    """``[component, channel]``: the weights that make each source from the centred channels."""
    mixing: NDArray[np.float64]
    """``[channel, component]``: what each source adds to each channel."""
    iterations: int
    converged: bool
    """Whether the tolerance ended the fit."""

    def sources(self, traces: Traces, *, device: str | None = None) -> Traces:
        """``[component, sample]``, of these or other traces."""
        weights = reals("unmixing", self.unmixing.ravel())
        found = _native.project(placed(traces, device), weights, reals("mean", self.mean))
        return like(traces, found, found.shape)


def fast_ica(
    traces: NDArray[Any] | DeviceArray,
    components: int,
    *,
    contrast: Literal["logcosh", "exp", "cube"] = "logcosh",
    max_iterations: int = 200,
    tolerance: float = 1e-4,
    seed: int = 0,
    device: str | None = None,
) -> Ica:
    """The channels' independent components: scikit-learn's ``FastICA`` of ``traces.T``. `contrast` is its ``fun``.

    It warns if it has not converged, as it may never do where two or more sources are normal.
    """
    count = whole("components", components)
    options = whole("max_iterations", max_iterations), real("tolerance", tolerance), whole("seed", seed, MOST_SEED)
    mean, unmixing, mixing, iterations, converged = _native.fast_ica(placed(traces, device), count, contrast, *options)
    if tolerance and not converged:
        advice = "raise max_iterations, or ask for fewer components"
        warnings.warn(f"fast_ica did not converge in {iterations} iterations: {advice}", stacklevel=2)
    return Ica(mean, unmixing.reshape(count, -1), mixing.reshape(-1, count), iterations, converged)


class Pca(NamedTuple):
    """What `pca` found."""

    mean: NDArray[np.float64]
    """Each channel's."""
    components: NDArray[np.float64]
    """``[component, channel]``: unit vectors by descending variance, whose largest entries are positive."""
    variances: NDArray[np.float64]
    """The variance along each, with the divisor ``samples - 1``."""

    def scores(self, traces: Traces, *, device: str | None = None) -> Traces:
        """``[component, sample]``, of these or other traces."""
        weights = reals("components", self.components.ravel())
        found = _native.project(placed(traces, device), weights, reals("mean", self.mean))
        return like(traces, found, found.shape)


def pca(traces: NDArray[Any] | DeviceArray, components: int, *, device: str | None = None) -> Pca:
    """The channels' principal components: scikit-learn's ``PCA`` of ``traces.T``."""
    mean, vectors, variances = _native.pca(placed(traces, device), whole("components", components))
    return Pca(mean, vectors.reshape(-1, len(mean)), variances)


class ProbabilisticPca:
    """Fits the traces as a mixture of `components` standard normal latent variables, plus noise of one variance.

    It is the model behind ``score`` and ``get_covariance`` of scikit-learn's ``PCA`` of ``traces.T``.
    It cannot be pickled, though its arrays can.
    """

    mean: NDArray[np.float64]
    """Each channel's."""
    components: NDArray[np.float64]
    """``[component, channel]``: unit vectors by descending variance."""
    variances: NDArray[np.float64]
    """The variance along each, of which the noise is a part."""
    noise_variance: float
    """The mean variance in the directions that the components leave."""
    loadings: NDArray[np.float64]
    """``[component, channel]``: what each latent variable adds to each channel."""
    covariance: NDArray[np.float64]
    """The model's, ``[channel, channel]``."""

    def __init__(self, traces: NDArray[Any] | DeviceArray, components: int, *, device: str | None = None) -> None:
        self._model = _native.ProbabilisticPca(placed(traces, device), whole("components", components))
        self.mean, vectors, self.variances, self.noise_variance, loadings, covariance = self._model.parameters()
        self.components = vectors.reshape(-1, len(self.mean))
        self.loadings = loadings.reshape(-1, len(self.mean))
        self.covariance = covariance.reshape(-1, len(self.mean))

    def latents(self, traces: Traces, *, device: str | None = None) -> Traces:
        """The expected latent variables, ``[component, sample]``."""
        found = self._model.latents(placed(traces, device))
        return like(traces, found, found.shape)

    def score(self, traces: NDArray[Any] | DeviceArray, *, device: str | None = None) -> float:
        """The mean log-likelihood of the samples, fitted or held out."""
        return self._model.score(placed(traces, device))
