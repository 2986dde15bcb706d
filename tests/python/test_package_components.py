"""FastICA, probabilistic PCA and Welch spectra, beside scikit-learn's and SciPy's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal
from sklearn.decomposition import PCA, FastICA

import spikecube as sc

RANDOM = np.random.default_rng(0)
SOURCES = np.array([RANDOM.laplace(size=4000), RANDOM.uniform(-2, 2, 4000), np.sign(np.sin(np.arange(4000) / 9))])
TRACES = RANDOM.normal(size=(5, 3)) @ SOURCES + RANDOM.normal(10, 0.05, (5, 4000))


@pytest.fixture(autouse=True)
def on_the_host(monkeypatch):
    monkeypatch.setenv("SPIKECUBE_DEVICE", "host")


@pytest.mark.parametrize("contrast", ["logcosh", "exp", "cube"])
def test_ica_agrees_with_scikit_learn(contrast):
    traces = sc.to_device(TRACES)
    ours = sc.fast_ica(traces, 3, contrast=contrast, tolerance=1e-12)
    theirs = FastICA(3, fun=contrast, tol=1e-12, random_state=0).fit(TRACES.T)
    # The sources are the same but for their order and signs.
    pairing = (ours.unmixing @ theirs.mixing_).round()
    assert_allclose(ours.sources(traces).numpy(), pairing @ theirs.transform(TRACES.T).T, atol=1e-4)
    assert_allclose(ours.mixing @ pairing, theirs.mixing_, atol=1e-4)
    assert ours.converged


def test_an_ica_that_was_cut_short_warns():
    with pytest.warns(UserWarning, match="did not converge in 1 "):
        assert not sc.fast_ica(TRACES, 3, max_iterations=1).converged


def test_probabilistic_pca_agrees_with_scikit_learn():
    fitted, held_out = TRACES[:, :3000], TRACES[:, 3000:]
    ours, theirs = sc.ProbabilisticPca(fitted, 2), PCA(2).fit(fitted.T)
    assert_allclose(ours.components, theirs.components_, atol=1e-9)
    assert_allclose([*ours.variances, ours.noise_variance], [*theirs.explained_variance_, theirs.noise_variance_])
    assert_allclose(ours.covariance, theirs.get_covariance())
    assert ours.score(held_out) == pytest.approx(theirs.score(held_out.T))
    expected = ours.loadings @ theirs.get_precision() @ (held_out - ours.mean[:, None])
    assert_allclose(ours.latents(held_out), expected, atol=1e-9)


SPECTRA = {
    "defaults": ({}, {}),
    "lengths": ({"segment": 100, "overlap": 30, "fft_length": 135}, {"nperseg": 100, "noverlap": 30, "nfft": 135}),
    "named": ({"taper": "hamming", "detrend": "linear"}, {"window": "hamming", "detrend": "linear"}),
    "plain": ({"taper": "boxcar", "detrend": False}, {"window": "boxcar", "detrend": False}),
    "weights": ({"taper": np.blackman(64), "scaling": "spectrum"}, {"window": np.blackman(64), "scaling": "spectrum"}),
}


@pytest.mark.parametrize("case", SPECTRA)
def test_welch_agrees_with_scipy(case):
    ours, theirs = SPECTRA[case]
    for traces in TRACES, TRACES[0]:
        for found, expected in zip(sc.welch(traces, 1000, **ours), signal.welch(traces, 1000, **theirs)):
            assert_allclose(found, expected, rtol=1e-8, strict=True)
    assert isinstance(sc.welch(sc.to_device(TRACES), 1000, **ours)[1], sc.DeviceArray)


MISTAKES = {
    "contrast": lambda: sc.fast_ica(TRACES, 2, contrast="tanh"),
    "components": lambda: sc.fast_ica(TRACES, 0),
    "only 1 directions": lambda: sc.fast_ica(TRACES[[0, 0]], 2),
    "finite|NaN": lambda: sc.ProbabilisticPca(TRACES * [[1], [1], [np.nan], [1], [1]], 2),
    "the model has 5": lambda: sc.ProbabilisticPca(TRACES, 2).score(TRACES[:4]),
    "too few for a segment of 256": lambda: sc.welch(TRACES[:, :100], 1000),
    "taper": lambda: sc.welch(TRACES, 1000, taper=[1, 2], segment=3),
    "detrend": lambda: sc.welch(TRACES, 1000, detrend=True),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_bad_input_is_named(message):
    with pytest.raises(ValueError, match=message):
        MISTAKES[message]()
