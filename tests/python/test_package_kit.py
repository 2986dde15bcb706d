"""The parts that a sorter's author takes from the package."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from test_package_hdbscan import DEVICES
from test_package_sort import FS, assert_found, generate

import spikecube as sc

pytestmark = pytest.mark.filterwarnings("ignore:motion correction is off")

LINE = [[0, 20 * row] for row in range(4)]
NOISE = np.random.default_rng(0).normal(size=(4, 3000)).astype(np.float32)
SHAPE = -np.exp(-(((np.arange(15) - 5) / 2) ** 2))
TEMPLATES = np.array([[20, 10, 0, 0], [0, 0, 10, 20]])[:, :, None] * SHAPE
SAMPLES, UNITS = np.array([100, 500, 503, 900]), np.array([0, 1, 0, 1])


@pytest.fixture(autouse=True)
def on_the_host(monkeypatch):
    monkeypatch.setenv("SPIKECUBE_DEVICE", "host")


def spiking():
    traces = np.zeros_like(NOISE)
    for sample, unit in zip(SAMPLES, UNITS):
        traces[:, sample - 5 : sample + 10] += TEMPLATES[unit]
    return traces


def test_a_saved_model_finds_its_units(tmp_path):
    recording, truth = generate()
    model = sc.fit(recording)
    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match="overwrite=True"):
        model.save(tmp_path / "model")
    loaded = sc.SortModel.load(tmp_path / "model")
    assert (loaded.sample_rate, loaded.motion) == (FS, {})
    assert_array_equal(loaded.templates[0].waveform, model.templates[0].waveform)
    assert_found(sc.apply(loaded, recording), truth)


def test_whitening_is_zca():
    traces = (np.eye(4) + 0.5) @ NOISE
    assert_allclose(np.cov(sc.whiten(traces), ddof=0), np.eye(4), atol=1e-6)
    matrix = sc.whitening_matrix(traces, sc.Neighbourhoods(LINE, radius_um=25))
    assert matrix[0, 1] < 0 and matrix[0, 2] == 0
    assert_allclose(sc.mix_channels(matrix, traces), matrix @ traces, atol=1e-9)


def test_spikes_on_the_device_give_the_same_results():
    traces, near = sc.to_device(spiking()), pickle.loads(pickle.dumps(sc.Neighbourhoods(LINE, radius_um=25)))
    listed, held = sc.detect_spikes(traces, 5, near), sc.detect_spikes(traces, 5, near, on_device=True)
    assert_array_equal([held.samples.numpy(), held.channels.numpy()], [SAMPLES, 3 * UNITS])
    expected = sc.svd_features(traces, *listed[:2], near, [SHAPE], before=5).numpy()
    for samples, channels in (held[:2], sc.spikes_to_device(*listed[:2]), (held.samples, listed.channels)):
        features = sc.svd_features(traces, samples, channels, near, [SHAPE], before=5)
        assert_array_equal(features.numpy(), expected)
        places = sc.localize(features, channels, near, method="centre_of_mass")
        assert_allclose(places[:, 1], np.where(UNITS, 160 / 3, 20 / 3), atol=1e-3)
    assert_array_equal(sc.localize(expected, listed.channels, near), sc.localize(features, held.channels, near))
    with pytest.raises(ValueError, match="from 0 to 599"):
        sc.svd_features(NOISE[:, :600], *held[:2], near, [SHAPE], before=5)
    assert len(sc.detect_spikes(traces, 99, near, on_device=True).samples) == 0


@pytest.mark.parametrize("dtype", [np.int64, np.int32, np.uint64])
def test_spikes_are_checked_in_any_integer_type(dtype):
    def kept(samples, channels):
        spikes = np.array(samples, dtype)[::-1], np.array(channels, dtype)[::-1]
        return sc.extract_snippets(NOISE, *spikes, sc.Neighbourhoods(LINE), before=5, after=10)[1].tolist()

    assert (kept([100, 200], [0, 3]), kept([100, 2999], [0, 3]), kept([], [])) == ([0, 1], [1], [])
    with pytest.raises(ValueError, match="samples runs from 0 to 3000: give values from 0 to 2999"):
        kept([0, 3000], [0, 0])
    for wrong in np.iinfo(dtype).max, np.iinfo(dtype).min or 4:
        with pytest.raises(ValueError, match=f"channels runs from {wrong} "):
            kept([100], [wrong])


def test_a_large_array_is_uploaded_whole():
    values = np.arange(3 * 100_003, dtype=np.float32).reshape(3, -1)
    for device in DEVICES:
        traces = sc.to_device(values, device)
        sc.synchronize(device)
        assert_array_equal(np.from_dlpack(traces, device="cpu"), values)


def test_waveform_measures_are_spikeinterfaces():
    fixture = json.loads((Path(__file__).parents[2] / "crates/runtime-tests/fixtures/measures.json").read_text())
    for case in fixture["cases"]:
        found = sc.waveform_measures(case["template"], fixture["positions"], sample_rate=20_000)
        assert_allclose(list(found.values()), np.array(case["measures"], float), rtol=1e-4)
    with pytest.raises(ValueError, match="a row for each of the 4 positions"):
        sc.waveform_measures(TEMPLATES[0].T, LINE, sample_rate=20_000)


def test_templates_are_averaged_and_matched():
    near = sc.Neighbourhoods(LINE, radius_um=25)
    means, counts = sc.mean_waveforms(spiking(), SAMPLES, UNITS, [0, 3], near, before=5, after=10)
    assert counts.tolist() == [2, 2]
    assert_allclose(means, TEMPLATES, atol=1e-5)
    found, residual = sc.match_templates(spiking(), sc.TemplateSet(means, before=5))
    assert_array_equal([found.samples, found.templates], [SAMPLES, UNITS])
    assert abs(residual).max() < 0.01
    found, _ = sc.match_templates(spiking(), sc.TemplateSet(means, before=5, costs=[1e6, 0]))
    assert found.templates.tolist() == [1, 1]


def test_motion_is_found_and_undone():
    times, depths = np.repeat(np.arange(20) + 0.5, 4), np.tile([40.0, 95, 180, 215], 20)
    motion = sc.estimate_motion(times, depths + 12 * (times > 10))
    assert motion.at(15, 100) - motion.at(5, 100) == pytest.approx(12, abs=1)
    rows = np.arange(30) * 20.0
    bump = np.exp(-(((rows - 320) / 50) ** 2))[:, None]
    assert sc.correct_motion(bump, np.column_stack([0 * rows, rows]), 20).argmax() == 15


def test_groups_are_split():
    truth = np.random.default_rng(1).integers(2, size=600)
    points = np.random.default_rng(0).normal(size=(600, 4)) + 12 * np.eye(4)[truth]
    groups = np.arange(600) // 300
    clusters = sc.split_clusters(points, groups)
    assert len(set(clusters)) == len(set(zip(clusters, truth, groups))) == 4
    assert len(set(zip(sc.split_mixture(points), truth))) == len(set(sc.split_mixture(points))) == 2
    assert not sc.split_mixture(points[truth == 0]).any()


def test_the_evidence_for_merging():
    assert sc.compare_waveforms(TEMPLATES[0], np.roll(TEMPLATES[0], 2, 1), max_lag=3) == (2, pytest.approx(1, abs=1e-3))
    assert sc.without_duplicates([10, 12, 40], 5).tolist() == [True, False, True]
    assert sc.count_pairs([10, 40], [12, 100], 2) == 1
    random = np.random.default_rng(0)
    one, other = np.cumsum(100 + random.exponential(400, (2, 20_000)).astype(int), axis=1)
    first = random.random(len(one)) < 0.5
    assert sc.share_a_refractory_period(one[first], one[~first], sample_rate=30_000)
    assert sc.break_a_refractory_period(one, other, sample_rate=30_000)
    assert not sc.share_a_refractory_period(one, other, sample_rate=30_000)


def test_metrics():
    train = [1_000, 20_000, 20_015, 50_000]
    metrics = sc.quality_metrics(train, sample_rate=30_000, end=60_000, snr=4)
    assert (metrics["firing_rate"], metrics["isi_violations_count"], metrics["snr"]) == (2, 1, 4)
    assert sc.correlogram(train, sample_rate=30_000, window_ms=4).tolist() == [0, 1, 1, 0]
    assert sc.correlogram([45], [0], sample_rate=30_000, window_ms=4).tolist() == [0, 0, 0, 1]
    assert sc.isolation(NOISE[:2].T, NOISE[2:].T + [6, 0])["d_prime"] == pytest.approx(6, rel=0.05)
    score = sc.compare_sortings(train, [0] * 4, [*train, 55_000], [7, 7, 7, 7, 8], sample_rate=30_000)
    assert (score.paired, score.well_detected, score.false_positive) == ({0: 7}, [7], [8])


def test_a_recording_is_read_and_a_phy_folder_written(tmp_path):
    stored = (100 * NOISE).astype(np.int16)
    stored.T.tofile(tmp_path / "data.bin")
    recording = sc.RecordingFiles(tmp_path / "data.bin", sample_rate=FS, channels=4, tetrodes=True)
    assert_array_equal(recording.read(10, 50), stored[:, 10:50])
    with pytest.raises(ValueError, match="end is 3001"):
        recording.read(0, 3001)
    result = tmp_path / "out", recording, SAMPLES, UNITS, TEMPLATES
    sc.write_phy(*result, before=5, labels=["good", "noise"], metrics={"snr": [3, 4]})
    with pytest.raises(ValueError, match="overwrite=True"):
        sc.write_phy(*result, before=5)
    back = sc.read_phy(tmp_path / "out")
    assert_array_equal([back.samples, back.units], [SAMPLES, UNITS])
    assert_allclose(back.templates.min(axis=2), TEMPLATES.min(axis=2))
    assert (back.labels, back.metrics["snr"]) == ({0: "good", 1: "noise"}, {0: 3, 1: 4})


class HostTensor:
    def __dlpack__(self, **asked):
        return NOISE.__dlpack__(**asked)

    def __dlpack_device__(self):
        return 1, 0


class CudaTensor(HostTensor):
    def __dlpack_device__(self):
        return 2, 99


def test_dlpack_lends_memory_that_never_changes():
    traces = sc.to_device(HostTensor())
    view = np.from_dlpack(traces)
    assert np.shares_memory(view, np.from_dlpack(traces)) and not view.flags.writeable
    sc.common_reference(traces, overwrite=True)
    del traces
    sc.to_device(2 * NOISE)
    assert_array_equal(view, NOISE)
    with pytest.raises(ValueError, match="another device"):
        sc.to_device(CudaTensor())


class OldConsumer:
    """Asks as a library from before DLPack 1 does."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self):
        return self.array.__dlpack__()


def test_dlpack_gives_a_copy_to_whoever_may_write():
    traces = sc.to_device(NOISE[0].astype(np.float64))
    own = np.from_dlpack(traces, copy=True)
    own += 1
    old = np.from_dlpack(OldConsumer(traces))
    assert not np.shares_memory(old, np.from_dlpack(traces))
    assert_array_equal([old, traces.numpy()], [NOISE[0], NOISE[0]])
    assert np.from_dlpack(sc.to_device(NOISE[:, :0])).shape == (4, 0)
    with pytest.raises(BufferError, match="another device"):
        traces.__dlpack__(dl_device=(2, 0))


def test_overwrite_gives_an_array_up_unless_the_call_is_refused():
    traces = sc.to_device(NOISE)
    address = np.from_dlpack(traces).ctypes.data
    # A capsule that nobody takes gives the memory back too.
    traces.__dlpack__(max_version=(1, 0))
    expected = sc.common_reference(traces).numpy()
    with pytest.raises(ValueError, match="masked"):
        sc.common_reference(traces, masked=[9], overwrite=True)
    assert_array_equal(traces.numpy(), NOISE)
    result = np.from_dlpack(sc.common_reference(traces, overwrite=True))
    assert_array_equal(result, expected)
    assert result.ctypes.data == address
    with pytest.raises(ValueError, match="given up"):
        traces.numpy()


def test_nullable_integers_are_numbers():
    table = pd.DataFrame(LINE, dtype="Int64")
    assert_array_equal(sc.Neighbourhoods(table).channels, sc.Neighbourhoods(LINE).channels)
    assert sc.count_pairs(table[1], table[1], 0) == 4
    table.iloc[0, 0] = pd.NA
    with pytest.raises(ValueError, match="missing"):
        sc.Neighbourhoods(table)


MISTAKES = {
    "X has masked": lambda: sc.HDBSCAN().fit(np.ma.masked_less(NOISE.T, 0)),
    "template 0": lambda: sc.TemplateSet(0 * TEMPLATES, before=5),
    "cost is -1": lambda: sc.TemplateSet(TEMPLATES, before=5, costs=[0, -1]),
    "search step of 3": lambda: sc.match_templates(NOISE, sc.TemplateSet(TEMPLATES, before=5), search_step=3),
    "channels": lambda: sc.match_templates(NOISE[:3], sc.TemplateSet(TEMPLATES, before=5)),
    "depths_um has a NaN": lambda: sc.estimate_motion([0, 1], [0, np.nan]),
    "finite": lambda: sc.split_clusters(np.full((50, 2), np.nan)),
    "decrease": lambda: sc.without_duplicates([5, 1], 2),
    "covariance": lambda: sc.whiten(NOISE[:3], sc.Neighbourhoods(LINE)),
    "2 features but 1": lambda: sc.localize(np.ones((2, 1, 4)), [0], sc.Neighbourhoods(LINE)),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_bad_input_is_named(message):
    with pytest.raises(ValueError, match=message):
        MISTAKES[message]()
