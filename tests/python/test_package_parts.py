"""Statistics, cleaning, neighbours and labels, against NumPy, SciPy, scikit-learn and closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage, signal, stats
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors

import spikecube as sc

FS = 30_000
LINE = [[0, 20 * row] for row in range(4)]
NOISE = np.random.default_rng(0).normal(size=(4, 1000))
WITH_NAN = np.where(np.arange(4)[:, None] == 2, np.nan, NOISE)
SHAPE = -np.exp(-(((np.arange(15) - 5) / 2) ** 2))


@pytest.fixture(autouse=True)
def on_the_host(monkeypatch):
    monkeypatch.setenv("SPIKECUBE_DEVICE", "host")


def matched(traces):
    """Footprints end at 2.2 of their sizes."""
    in_time = ndimage.correlate1d(traces, SHAPE / np.linalg.norm(SHAPE), mode="constant", origin=5 - 7)
    distances = 20 * np.abs(np.subtract.outer(range(4), range(4)))
    footprints = np.array([np.exp(-0.5 * (distances / size) ** 2) * (distances <= 2.2 * size) for size in (10, 30)])
    narrow, wide = footprints / np.linalg.norm(footprints, axis=2, keepdims=True) @ in_time
    return np.where(np.abs(wide) > np.abs(narrow), wide, narrow)


OPERATIONS = {
    "mean": (sc.mean, lambda x: x.mean(1)),
    "variance": (sc.variance, lambda x: x.var(1)),
    "median": (sc.median, lambda x: np.median(x, 1)),
    "mad": (sc.mad, lambda x: stats.median_abs_deviation(x, 1)),
    "quantiles": (lambda x: sc.quantiles(x, [0, 0.3, 1]), lambda x: np.quantile(x, [0, 0.3, 1], 1).T),
    "cross_correlation": (
        lambda x: sc.cross_correlation(x, [(0, 1), (3, 2)], 4),
        lambda x: np.array([signal.correlate(x[a], x[b])[995:1004] for a, b in [(0, 1), (3, 2)]]),
    ),
    "mean_squares": (lambda x: sc.mean_squares(x, 30), lambda x: (x[:, :990] ** 2).reshape(4, -1, 30).mean(2)),
    "lower_quartiles": (lambda x: sc.lower_quartiles(x, 20), lambda x: np.sort(x.reshape(4, -1, 20))[:, :, 5]),
    "laplacian": (
        lambda x: sc.laplacian(x, sc.Neighbourhoods(LINE, radius_um=25)),
        lambda x: x - np.array([x[1], (x[0] + x[2]) / 2, (x[1] + x[3]) / 2, x[2]]),
    ),
    "matched_filter": (lambda x: sc.matched_filter(x, LINE, SHAPE, centre=5, sizes_um=[10, 30]), matched),
}


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-4), (np.float64, 1e-11)])
def test_an_operation_matches_its_reference_in_both_kinds_of_array(name, dtype, tolerance):
    ours, reference = OPERATIONS[name]
    found, expected = ours(NOISE.astype(dtype)), reference(NOISE)
    assert (type(found), found.dtype, found.shape) == (np.ndarray, dtype, expected.shape)
    assert_allclose(found, expected, rtol=0, atol=tolerance)
    resident = ours(sc.to_device(NOISE.astype(dtype)))
    assert isinstance(resident, sc.DeviceArray)
    assert_array_equal(resident.numpy(), found)


def test_statistics_chain_and_take_one_channel():
    assert_allclose(sc.median(sc.variance(sc.to_device(NOISE))).numpy(), [np.median(NOISE.var(1))])
    assert_allclose(sc.quantiles(NOISE[0], 0.25), [np.quantile(NOISE[0], 0.25)])
    assert_array_equal(np.isnan(sc.mean(WITH_NAN)), [False, False, True, False])


def test_histograms_and_covariance_are_numpys():
    expected = [np.histogram(row, 7, (-2, 1.5))[0] for row in NOISE]
    assert_array_equal(sc.histogram(sc.to_device(NOISE), 7, (-2, 1.5)), expected)
    assert_array_equal(sc.histogram(NOISE[0], 7, (-2, 1.5)), expected[0], strict=True)
    assert_allclose(sc.covariance(NOISE), np.cov(NOISE, ddof=0), atol=1e-12)


def test_pca_is_scikit_learns():
    traces = np.tri(4) @ NOISE + 3
    ours, theirs = sc.pca(traces, 2), PCA(2).fit(traces.T)
    signs = np.sign(np.sum(ours.components * theirs.components_, axis=1, keepdims=True))
    assert_allclose(ours.variances, theirs.explained_variance_)
    assert_allclose(ours.scores(traces), signs * theirs.transform(traces.T).T, atol=1e-9)


@pytest.mark.parametrize("dtype", ["int16", "uint16", "int32", "float32", ">u2"])
def test_frames_become_scaled_traces(dtype):
    frames = (1000 + 100 * NOISE.T).astype(dtype)
    traces = sc.frames_to_device(frames, columns=[3, 0], offset=[1000, 7], gain=0.5)
    assert_allclose(traces.numpy(), (frames[:, [3, 0]] - np.array([1000.0, 7])).T * 0.5, rtol=1e-6)
    assert_array_equal(sc.frames_to_device(frames).numpy(), frames.T)


def test_a_tone_is_subtracted_and_another_left():
    phases = 2 * np.pi * np.arange(3000) / FS
    hum, other = 40 * np.sin(1000 * phases + 1), np.sin(2500 * phases)
    traces = sc.to_device(hum + other)
    assert_allclose(sc.subtract_tones(traces, 1000, sample_rate=FS, step=600).numpy(), other, atol=0.01)
    assert_array_equal(traces.numpy(), hum + other)
    sc.subtract_tones(traces, [1000], sample_rate=FS, step=600, overwrite=True)
    with pytest.raises(ValueError, match="given up"):
        traces.numpy()


def test_the_response_has_settled_after_its_margin():
    sos = sc.butter(3, 300, "highpass", fs=FS)
    response = np.abs(signal.sosfilt(sos, signal.unit_impulse(5000)))
    margin = sc.settling(sos, 1e-4)
    # A margin holds the lags up to its own length.
    assert response[margin + 1 :].sum() <= 1e-4 * response.sum() < response[margin:].sum()


def test_sinc_taps_read_between_samples():
    assert sc.sinc_taps(0.3) @ np.cos(0.5 * np.arange(-5, 6) + 1) == pytest.approx(np.cos(0.5 * 0.3 + 1), abs=2e-3)


@pytest.mark.parametrize("raw_type", [np.int16, np.float64])
@pytest.mark.parametrize("filtered_type", [np.float32, np.float64])
def test_stuck_and_loud_stretches_are_blanked(raw_type, filtered_type):
    raw, filtered = (100 * NOISE).astype(raw_type), NOISE.astype(filtered_type)
    raw[:3, 160:192] = 32767
    filtered[:3, 650] = 50
    expected = filtered.copy()
    expected[:, 144:208] = expected[:, 624:672] = 0
    blanked, stretches = sc.blank_artefacts(raw, filtered, min_loud_channels=3, padding=16)
    assert stretches.tolist() == [[144, 208], [624, 672]]
    assert_array_equal(blanked, expected, strict=True)
    blanked, stretches = sc.blank_artefacts(raw, sc.to_device(filtered), padding=0, overwrite=True)
    assert isinstance(blanked, sc.DeviceArray)
    assert stretches.tolist() == [[160, 192]]


def test_each_fault_of_a_channel_is_named():
    traces = np.vstack([NOISE, 0 * NOISE[0], 0.1 * NOISE[0], 10 * NOISE[0], NOISE[1], 0 * NOISE[0]])
    faults = sc.find_bad_channels(traces, saturated=[8])
    words = {channel: fault.split(",")[0] for channel, fault in faults.items()}
    assert words == {4: "flat", 5: "quiet", 6: "noisy", 7: "a duplicate of channel 1", 8: "saturated"}
    assert sc.find_bad_channels(sc.to_device(NOISE)) == {}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_neighbours_are_scikit_learns(dtype):
    points, queries = NOISE.T[:300].astype(dtype), NOISE.T[300:350].astype(dtype)
    distances, indices = NearestNeighbors(n_neighbors=5).fit(points).kneighbors(queries)
    found = sc.nearest_neighbours(points, 5, queries=queries)
    assert_array_equal(found.indices, indices)
    assert_allclose(found.distances, distances, rtol=1e-5)
    assert_array_equal(sc.nearest_neighbours(sc.points_to_device(points), 2).indices[:, 0], np.arange(300))


def test_a_short_shank_is_untrackable():
    assert "span 60 µm" in sc.why_untrackable(LINE)
    assert sc.why_untrackable([[0, 20 * row] for row in range(32)]) is None


@pytest.mark.parametrize(
    ("evidence", "limits", "label", "errors"),
    [
        ({}, {}, "good", 0),
        ({"spikes": 10}, {}, "mua", 0),
        ({"firing_rate": 200}, {"refractory_ms": 3}, "noise", 0),
        ({"is_artefact": True}, {}, "noise", np.inf),
        ({"violations": 1, "contamination": 0.15}, {}, "good", 0),
        ({"violations": 5.0, "contamination": 0.15}, {"max_contamination": 0.1}, "mua", 0.15),
        ({"missed": 0.1}, {"max_missed": 0.05}, "mua", 1.35 / 9),
        ({"absent": 0.5}, {}, "good", 0.35 * 0.5),
        ({"absent": 0.5, "is_near_an_end": True}, {}, "mua", 1),
        ({"confused": 0.1, "split": 0.2}, {"min_accuracy": 0.7}, "good", 2.2 * 0.1 + 0.35 * 0.2),
    ],
)
def test_each_piece_of_evidence_counts(evidence, limits, label, errors):
    verdict = sc.label_unit(sc.Evidence(1000, 5.0)._replace(**evidence), **limits)
    assert verdict.label == label, verdict.reason
    assert verdict.estimated_accuracy == pytest.approx(1 / (1 + errors))


def test_the_missed_fraction_is_what_matching_lost():
    template, count = 6 * SHAPE / np.linalg.norm(SHAPE), 2000
    traces = np.random.default_rng(1).normal(size=(count, 60))
    traces[:, 20:35] += template
    found, _ = sc.match_templates(traces.ravel(), sc.TemplateSet(template[None, None], before=5))
    lost = 1 - len(found.samples) / count
    assert 0.1 < lost < 0.3
    assert sc.missed_fraction(found.amplitudes, 36) == pytest.approx(lost, abs=0.05)
    assert np.isnan(sc.missed_fraction([], 36))


def test_artefacts_show_in_their_timing_and_their_footprint():
    pulses = 3000 * np.arange(1, 101)
    neuron = np.sort(np.random.default_rng(2).choice(300_000, 100, replace=False))
    assert sc.keeps_a_clock(pulses, sample_rate=FS)
    assert not sc.keeps_a_clock(neuron, sample_rate=FS)
    assert sc.lies_at(pulses + 10, pulses, sample_rate=FS)
    assert not sc.lies_at(pulses + 60, pulses, sample_rate=FS)
    assert sc.is_wide_and_instant(np.outer(np.ones(16), SHAPE), extent_um=300, sample_rate=FS)
    assert not sc.is_wide_and_instant(np.outer(0.5 ** np.arange(16), SHAPE), extent_um=300, sample_rate=FS)
    assert not sc.is_wide_and_instant(np.ones((16, 0)), extent_um=300, sample_rate=FS)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sc.mean(NOISE[:, :0]), "no samples"),
        (lambda: sc.variance(NOISE[None]), "1 or 2 axes"),
        (lambda: sc.median(NOISE + 1j), "real numbers"),
        (lambda: sc.mad(NOISE[:, :0]), "no samples"),
        (lambda: sc.quantiles(NOISE, [25, 75]), "from 0 to 1"),
        (lambda: sc.histogram(NOISE, 10, (1, -1)), "rising range"),
        (lambda: sc.histogram(NOISE, 10, (0, 1, 2)), "low, high"),
        (lambda: sc.cross_correlation(NOISE, [(0, 4)], 3), "4 channels"),
        (lambda: sc.cross_correlation(NOISE, [(0, 1, 2)], 3), "two channels"),
        (lambda: sc.mean_squares(NOISE, 0), "cells of 0"),
        (lambda: sc.lower_quartiles(NOISE, 129), "1 to 128"),
        (lambda: sc.covariance(NOISE[:, :0]), "no samples"),
        (lambda: sc.pca(NOISE, 5), "from 1 to 4"),
        (lambda: sc.frames_to_device(NOISE.T), "dtype float64"),
        (lambda: sc.frames_to_device(np.zeros((9, 4), np.int16), columns=[4]), "from 0 to 3"),
        (lambda: sc.subtract_tones(NOISE, 20_000, sample_rate=FS, step=100), "half the rate"),
        (lambda: sc.settling(sc.notch(50, 30, fs=FS), 0), "tolerance is 0"),
        (lambda: sc.sinc_taps(0.7), "-0.5 to 0.5"),
        (lambda: sc.laplacian(NOISE[:3], sc.Neighbourhoods(LINE)), r"\[4, 1000\] is needed"),
        (lambda: sc.matched_filter(NOISE, LINE, 0 * SHAPE, centre=5, sizes_um=20), "not all 0"),
        (lambda: sc.matched_filter(NOISE[:3], LINE, SHAPE, centre=5, sizes_um=20), r"\[4, 1000\] is needed"),
        (lambda: sc.blank_artefacts(NOISE[:, :500], NOISE), r"\[4, 500\] is needed"),
        (lambda: sc.find_bad_channels(WITH_NAN), "channel 2 has a NaN"),
        (lambda: sc.nearest_neighbours(NOISE, 5), "5 neighbours among 4"),
        (lambda: sc.nearest_neighbours(NOISE, 0), "at least 1"),
        (lambda: sc.nearest_neighbours(WITH_NAN, 1), "NaN"),
        (lambda: sc.nearest_neighbours(NOISE, 1, queries=NOISE.T), "dimensions"),
        (lambda: sc.why_untrackable(np.zeros((0, 2))), "no channels"),
        (lambda: sc.label_unit(sc.Evidence(100, 5, missed=12)), "missed is 12"),
        (lambda: sc.label_unit(sc.Evidence(100, 5), min_accuracy=80), "share from 0 to 1"),
        (lambda: sc.missed_fraction([1, np.nan], 36), "NaN"),
        (lambda: sc.missed_fraction([1, 1], 0), "energy is 0"),
        (lambda: sc.keeps_a_clock([5, 3], sample_rate=FS), "put them in order"),
        (lambda: sc.lies_at([3, 5], [0.1, 0.2], sample_rate=FS), "give integers"),
        (lambda: sc.is_wide_and_instant(WITH_NAN, extent_um=60, sample_rate=FS), "NaN"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
