"""Phy's and SpikeInterface's own readers open what the command writes."""

import json
import os
import shutil

import numpy as np
import pytest
from command import named_by, spikecube
from phylib.io.model import load_model
from spikeinterface import extractors


def check_opens(folder, recording, columns):
    """Each reader gives the folder's own spikes, and Phy gives the recording's own samples."""
    times, units = (np.load(folder / f"spike_{name}.npy") for name in ("times", "clusters"))
    described = json.loads((folder / "spikecube.json").read_text())["recording"]
    assert len(times) > 1

    for sorting in (extractors.read_phy(folder), extractors.read_kilosort_as_analyzer(folder).sorting):
        assert sorting.sampling_frequency == described["sample_rate"]
        assert sorting.count_total_num_spikes() == len(times)
        for unit in np.unique(units):
            np.testing.assert_array_equal(sorting.get_unit_spike_train(unit), times[units == unit])

    model = load_model(folder / "params.py")
    np.testing.assert_array_equal(model.spike_samples, times)
    np.testing.assert_array_equal(model.spike_clusters, units)
    np.testing.assert_array_equal(model.channel_positions, np.load(folder / "channel_positions.npy"))
    stored = np.fromfile(recording, np.int16, count=100 * columns).reshape(100, columns)
    np.testing.assert_array_equal(model.traces[:100], stored[:, np.load(folder / "channel_map.npy")])
    for unit in np.unique(units):
        spikes, channels = np.flatnonzero(units == unit), model.get_template(unit).channel_ids
        assert np.isfinite(model.get_features(spikes, channels[:1])).all()
        assert model.get_features(spikes, channels).any()
        assert model.get_waveforms(spikes[1:3], channels).any()
    model.close()
    return np.unique(units)


def one_unit(path):
    """Two seconds of a tetrode with one large unit."""
    traces = np.random.default_rng(0).normal(0, 20, (60_000, 4))
    time = np.arange(-30, 60)
    waveform = -np.exp(-((time / 4) ** 2)) + 0.3 * np.exp(-(((time - 14) / 9) ** 2))
    for at in range(500, 59_500, 997):
        traces[at + time] += np.outer(waveform, [400, 200, 150, 80])
    traces.astype(np.int16).tofile(path)
    return [path, "--sample-rate", 30_000, "--channels", 4]


def test_the_demo_opens_after_it_is_moved(tmp_path):
    spikecube("demo", "--out", tmp_path / "demo")
    moved = shutil.move(tmp_path / "demo", tmp_path / "moved")
    assert len(check_opens(moved, moved / "simulated/recording.bin", 16)) >= 6


def test_the_locust_tetrode_opens(tmp_path):
    data = named_by("SPIKECUBE_TEST_DATA") / "recordings/locust_tetrode"
    recording = data / "locust_trial_01.raw"
    spikecube("sort", recording, "--probe", data / "probe.json", "--sample-rate", 15_000, "--out", tmp_path)
    assert len(check_opens(tmp_path, recording, 4)) >= 3


def test_the_neuropixels_2_excerpt_opens(tmp_path):
    data = named_by("SPIKECUBE_TEST_NP2") / "spikeglx"
    spikecube("sort", data, "--out", tmp_path)
    check_opens(tmp_path, next(data.glob("*.bin")), 385)


def test_one_unit_opens(tmp_path):
    spikecube("sort", *one_unit(tmp_path / "data.bin"), "--out", tmp_path / "out")
    assert len(check_opens(tmp_path / "out", tmp_path / "data.bin", 4)) == 1


@pytest.mark.skipif(os.name == "nt", reason="Windows allows no such name")
def test_quotes_and_a_backslash_in_a_path_stay_text(tmp_path):
    recording = tmp_path / "Anna's \"best\" \\n '''µ.bin"
    spikecube("sort", *one_unit(recording), "--out", tmp_path / "it's \\out")
    check_opens(tmp_path / "it's \\out", recording, 4)
