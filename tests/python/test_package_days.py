"""`model=`, and what other tools make of ids with gaps."""

import numpy as np
import pytest
import spikeinterface.core as si
from numpy.testing import assert_allclose, assert_array_equal
from phylib.io.model import load_model
from spikeinterface import extractors, sorters

import spikecube
import spikecube.spikeinterface

FS = 20_000.0
# Each neuron's size on the four channels.
SIZES = np.array([[120, 50, 40, 10], [20, 130, 10, 40], [30, 10, 140, 30], [10, 40, 50, 120]])

pytestmark = pytest.mark.filterwarnings("ignore:motion correction is off", "ignore:The extractor is not serializable")


def day(neurons, seed, durations=(4.0,)):
    time_ms = np.arange(-20, 60) / FS * 1e3
    shape = -np.exp(-((time_ms / 0.15) ** 2)) + 0.3 * np.exp(-(((time_ms - 0.5) / 0.3) ** 2))
    templates = (shape[None, :, None] * SIZES[neurons][:, None, :]).astype(np.float32)
    return si.generate_ground_truth_recording(
        list(durations), FS, num_channels=4, num_units=len(neurons), templates=templates, seed=seed
    )[0]


def test_ids_with_gaps_reach_the_sorting_and_other_readers(tmp_path):
    monday, tuesday = tmp_path / "monday", tmp_path / "tuesday"
    spikecube.sort(day([0, 1, 3], seed=0), monday, device="host")
    recording = day([0, 2, 3], seed=1, durations=(2.5, 2.5))
    sorting = spikecube.sort(recording, tuesday, model=monday, device="host")
    assert_array_equal(sorting.unit_ids, [0, 2, 3])
    assert_array_equal(sorting.get_property("channel"), [0, 3, 2])
    assert_array_equal(sorting.get_property("identity"), ["kept", "kept", "new"])
    assert_array_equal(sorting.get_property("identity_candidate"), [0, 2, np.nan])
    assert (sorting.get_property("identity_confidence")[:2] > 0.9).all()
    counts = [[len(sorting.get_unit_spike_train(unit, segment)) for segment in (0, 1)] for unit in (0, 2, 3)]
    assert_array_equal(sorting.get_property("num_spikes_by_file"), counts)
    assert not sorting.get_property("changed_by_file").any()

    in_memory = spikecube.sort(recording, model=spikecube.SortModel.load(monday), device="host")
    applied = spikecube.apply(spikecube.SortModel.load(tuesday), recording, device="host")
    for other in (in_memory, applied):
        assert_array_equal(other.unit_ids, sorting.unit_ids)
        assert_array_equal(other.to_spike_vector(), sorting.to_spike_vector())

    analyzer = extractors.read_kilosort_as_analyzer(tuesday, gain_to_uV=1.0)
    assert_array_equal(analyzer.unit_ids, [0, 2, 3])
    peaks = abs(analyzer.get_extension("templates").get_data()).max(axis=1)
    assert_array_equal(peaks.argmax(axis=1), [0, 3, 2])
    assert_allclose(analyzer.sorting.get_property("firing_rate"), np.sum(counts, axis=1) / 5)
    phy = load_model(tuesday / "params.py")
    assert [phy.get_cluster_channels(unit)[0] for unit in (0, 2, 3)] == [0, 3, 2]
    phy.close()


def test_run_sorter_follows_an_earlier_run(tmp_path):
    monday, tuesday = tmp_path / "monday", tmp_path / "tuesday"
    sorters.run_sorter("spikecube", day([0, 1, 3], seed=0).save(folder=tmp_path / "first"), monday, device="host")
    recording = day([0, 2, 3], seed=1).save(folder=tmp_path / "second")
    sorting = sorters.run_sorter("spikecube", recording, tuesday, model=monday, device="host")
    assert_array_equal(sorting.unit_ids, [0, 2, 3])
    assert_array_equal(sorters.read_sorter_folder(tuesday).get_property("identity"), ["kept", "kept", "new"])
    model = spikecube.SortModel.load(monday / "sorter_output")
    with pytest.raises(TypeError, match="give the folder of an earlier sort"):
        sorters.run_sorter("spikecube", recording, tmp_path / "wednesday", model=model)


def test_a_model_that_is_none_of_the_two_is_refused(tmp_path):
    with pytest.raises(TypeError, match="give the folder of an earlier sort"):
        spikecube.sort(day([0], seed=0), model=3, device="host")
    with pytest.raises(ValueError, match="no folder"):
        spikecube.sort(day([0], seed=0), model=tmp_path / "sunday", device="host")
