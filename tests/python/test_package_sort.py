"""`spikecube.sort`, and the sorter inside SpikeInterface and on Dask."""

import os
import signal
import threading
import time

import numpy as np
import probeinterface
import pytest
import spikeinterface.core as si
import spikeinterface.preprocessing as spre
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from spikeinterface import sorters

import spikecube
import spikecube.spikeinterface
from spikecube import _recording
from spikecube.dask import _pick

FS = 20_000.0
POSITIONS = [[0, 0], [20, 0], [0, 20], [20, 20]]

pytestmark = pytest.mark.filterwarnings("ignore:motion correction is off", "ignore:The extractor is not serializable")


@pytest.fixture(autouse=True)
def on_the_host(monkeypatch):
    monkeypatch.setenv("SPIKECUBE_DEVICE", "host")


def generate(durations=(6.0,), seed=0):
    """A lazy tetrode with two clear units, and their spikes."""
    time_ms = np.arange(-20, 60) / FS * 1e3
    shape = -np.exp(-((time_ms / 0.15) ** 2)) + 0.3 * np.exp(-(((time_ms - 0.5) / 0.3) ** 2))
    templates = shape[None, :, None] * np.array([[120, 50, 40, 10], [10, 40, 50, 120]])[:, None, :]
    return si.generate_ground_truth_recording(
        list(durations), FS, num_channels=4, num_units=2, templates=templates.astype(np.float32), seed=seed
    )


@pytest.fixture(scope="module")
def tetrode():
    return generate()


def assert_found(sorting, truth):
    assert (sorting.get_num_units(), sorting.get_num_segments()) == (2, truth.get_num_segments())
    for segment in range(truth.get_num_segments()):
        for unit, true_unit in zip(sorting.unit_ids, truth.unit_ids):
            found, true = sorting.get_unit_spike_train(unit, segment), truth.get_unit_spike_train(true_unit, segment)
            matched = np.sum(abs(found[:, None] - true).min(axis=0) <= 4)
            assert matched / (len(found) + len(true) - matched) > 0.9


def in_memory(traces):
    recording = si.NumpyRecording(traces, FS)
    recording.set_dummy_probe_from_locations(POSITIONS)
    return recording


def test_a_lazy_recording_sorts_and_nothing_is_written(tetrode, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recording, steps = spre.highpass_filter(tetrode[0], 300.0), []
    sorting = spikecube.sort(recording, progress=lambda *step: steps.append(step), memory_budget="1 GiB")
    assert_found(sorting, tetrode[1])
    assert not list(tmp_path.iterdir()) and ("matching", 6, 6) in steps
    assert sorting.get_property("main_channel_id").tolist() == recording.channel_ids[[0, 3]].tolist()
    assert sorting.get_property("quality").tolist() == ["good", "good"] and all(sorting.get_property("snr") > 8)
    assert sorting.get_property("num_spikes").tolist() == list(sorting.count_num_spikes_per_unit().values())
    assert si.create_sorting_analyzer(sorting, recording, sparse=False).get_num_units() == 2


def test_segments_share_their_units():
    recording, truth = generate([3.3, 2.9])
    assert_found(spikecube.sort(recording, parallel_reads=True), truth)


@pytest.mark.parametrize(
    ("dtype", "scale", "offset"),
    [("int8", 0.7, 0), ("uint16", 4, 2**15), (">i2", 4, 0), ("uint32", 4, 2**31), ("float64", 1e-6, 1e3)],
)
def test_any_dtype_sorts_with_its_gain(tetrode, dtype, scale, offset):
    recording = in_memory((tetrode[0].get_traces().astype(np.float64) * scale + offset).astype(dtype))
    recording.set_channel_gains(1 / scale)
    sorting = spikecube.sort(recording)
    assert_found(sorting, tetrode[1])
    assert_allclose(abs(sorting.get_property("peak_amplitude")), 110, rtol=0.15)


def test_a_file_gives_what_its_recording_does(tetrode, tmp_path):
    path, probe = tmp_path / "tetrode.bin", tmp_path / "probe.json"
    (tetrode[0].get_traces() * 4).astype(np.int16).tofile(path)
    probeinterface.write_probeinterface(probe, tetrode[0].get_probe())
    with pytest.raises(ValueError, match="sample_rate="):
        spikecube.sort(path)
    ours = spikecube.sort(path, tmp_path / "a", sample_rate=FS, dtype=np.int16, probe=probe)
    assert_found(ours, tetrode[1])
    assert_array_equal(np.load(tmp_path / "a/spike_times.npy").ravel(), ours.to_spike_vector()["sample_index"])
    with pytest.raises(ValueError, match="overwrite=True"):
        spikecube.sort(path, tmp_path / "a", sample_rate=FS, probe=probe)

    recording = si.read_binary(path, FS, "int16", 4)
    recording.set_probe(tetrode[0].get_probe())
    assert_array_equal(spikecube.sort(recording, tmp_path / "b").to_spike_vector(), ours.to_spike_vector())
    assert "../tetrode.bin" in (tmp_path / "b/params.py").read_text() and (tmp_path / "b/report.html").is_file()


def test_groups_are_shanks_even_without_a_probe(tetrode):
    recording = si.NumpyRecording(np.hstack([tetrode[0].get_traces(), generate(seed=1)[0].get_traces()]), FS)
    recording.set_channel_groups(["left"] * 4 + ["right"] * 4)
    with pytest.warns(UserWarning, match="no probe"):
        sorting = spikecube.sort(recording)
    assert sorting.get_property("group").tolist() == ["left", "left", "right", "right"]
    assert sorting.get_property("shank").tolist() == [0, 0, 1, 1]


def test_a_probe_keeps_its_wiring_units_and_shanks():
    probe = probeinterface.Probe(si_units="mm")
    probe.set_contacts(
        [[0, 0], [0, 0.02], [0.2, 0], [0.2, 0.02]], shape_params={"radius": 0.005}, shank_ids=list("aabb")
    )
    upright = probe.to_3d(axes="xz")
    upright.set_shank_ids(probe.shank_ids)
    for form in (probe, upright):
        form.set_device_channel_indices([3, 0, 1, 2])
        recording = si.NumpyRecording(np.zeros((10, 4)), FS)
        recording.set_probe(form, group_mode="by_probe")
        assert _recording._probe(recording, []) == ([[0, 20], [200, 0], [200, 20], [0, 0]], [0, 1, 1, 0])


def test_sample_shifts_are_undone_once(tmp_path):
    recording, shifts = si.generate_recording(4, FS, [0.5]), [0, 0.25, 0.5, 0.75]
    recording.set_property("inter_sample_shift", shifts)
    shifted, filtered = spre.phase_shift(recording), spre.highpass_filter(recording, 300.0)

    def left(recording, given="auto"):
        return _recording.sample_shifts(recording, given, [])

    assert left(recording) == left(filtered) == left(filtered.save(folder=tmp_path / "filtered")) == shifts
    assert left(spre.common_reference(shifted)) is left(shifted.save(folder=tmp_path / "shifted")) is None
    assert left(filtered.save(format="zarr", folder=tmp_path / "filtered.zarr")) == shifts
    assert left(shifted.save(format="zarr", folder=tmp_path / "shifted.zarr")) is None
    twice, doubts = spre.highpass_filter(si.load(tmp_path / "shifted"), 300.0).save(folder=tmp_path / "twice"), []
    assert _recording.sample_shifts(twice, "auto", doubts) is None and "sample_shifts=" in doubts[0]
    assert left(recording, None) is None and left(shifted, shifts) == shifts
    assert left(spre.decimate(recording, 2, antialias=True)) == [shift / 2 for shift in shifts]


def test_noise_gives_an_empty_sorting_and_a_warning():
    noise = np.random.default_rng(0).normal(size=(2, 20_000, 4)).astype(np.float32)
    with pytest.warns(UserWarning, match="no units"):
        sorting = spikecube.sort(in_memory(list(noise)))
    assert (sorting.get_num_units(), sorting.get_num_segments()) == (0, 2)
    assert (sorting.get_property("snr") > 5).shape == sorting.get_property("quality").shape == (0,)


@pytest.mark.parametrize(
    ("message", "options"),
    [
        ("did you mean highpass_hz", {"hipass_hz": 200}),
        ("overwrite is 'False'", {"overwrite": "False"}),
        ("chunk_s", {"chunk_s": np.nan}),
        ("nothing to sort", {"start": 99}),
        ("memory_budget", {"memory_budget": "lots"}),
        ("describe a path", {"sample_rate": FS}),
        ("2 values for 4", {"sample_shifts": [0, 1]}),
    ],
)
def test_bad_options_are_named(tetrode, message, options):
    with pytest.raises(ValueError, match=message):
        spikecube.sort(tetrode[0], **options)


def test_bad_recordings_are_named(tmp_path):
    with pytest.raises(ValueError, match="NumpyRecording"):
        spikecube.sort(np.zeros((100, 4)))
    with pytest.raises(ValueError, match="set_probe"):
        spikecube.sort(si.NumpyRecording(np.zeros((100, 16)), FS))
    with pytest.raises(ValueError, match="NaN"):
        spikecube.sort(in_memory(np.full((20_000, 4), np.nan)))
    with pytest.raises(ValueError, match="absent.bin"):
        spikecube.sort(tmp_path / "absent.bin")


def test_a_readers_exception_comes_through(tetrode):
    recording = in_memory(tetrode[0].get_traces())
    recording.get_traces = lambda **_: 1 / 0
    with pytest.raises(ZeroDivisionError):
        spikecube.sort(recording)
    recording.get_traces = lambda **_: np.zeros((3, 4), np.float32)
    with pytest.raises(ValueError, match="get_traces gave the shape"):
        spikecube.sort(recording)


def test_reads_take_turns_and_ctrl_c_ends_a_sort(tetrode, tmp_path):
    recording, reading, overlaps = in_memory(tetrode[0].get_traces()), threading.Semaphore(), []
    get_traces = recording.get_traces

    def slow(**frames):
        overlaps.append(not reading.acquire(blocking=False))
        if len(overlaps) == 4:
            signal.raise_signal(signal.SIGINT)
        time.sleep(0.02)
        reading.release()
        return get_traces(**frames)

    recording.get_traces = slow
    with pytest.raises(KeyboardInterrupt):
        spikecube.sort(recording, tmp_path)
    assert not any(overlaps) and not (tmp_path / "spike_times.npy").exists()


def test_run_sorter(tmp_path):
    recording, truth = generate([3.3, 2.9])
    recording = recording.save(folder=tmp_path / "saved")
    recording.annotate(is_filtered=False)
    recording.set_property("inter_sample_shift", [0, 0, 0.1, 0.1])
    assert "spikecube" in sorters.available_sorters()
    assert (
        sorters.get_default_sorter_params("spikecube").keys()
        == sorters.get_sorter_params_description("spikecube").keys()
    )
    sorting = sorters.run_sorter("spikecube", recording, tmp_path / "out", highpass_hz=250, verbose=True)
    assert_found(sorting, truth)
    direct = spikecube.sort(recording, highpass_hz=250)
    assert_array_equal(sorters.read_sorter_folder(tmp_path / "out").to_spike_vector(), direct.to_spike_vector())
    assert_array_equal(sorting.get_property("snr"), direct.get_property("snr"))
    assert_found(sorters.run_sorter("spikecube", recording, tmp_path / "gone", delete_output_folder=True), truth)


def test_the_artefacts_of_events_are_subtracted(tetrode, tmp_path):
    rng = np.random.default_rng(0)
    frames = np.arange(2_000, 116_000, 3_000) + rng.integers(0, 1_000, 38)
    traces = tetrode[0].get_traces().copy()
    for frame in frames:
        traces[frame : frame + 10] += np.array([60, -150, 150, -60], np.float32)
    recording = in_memory(traces)
    onsets = frames / FS
    rows = np.column_stack([onsets, np.full(len(onsets), 10 / FS)])
    np.savetxt(tmp_path / "laser.csv", rows, "%.5f", ",", header="onset,duration", comments="")

    listed = spikecube.sort(recording, events=rows)
    assert_found(listed, tetrode[1])
    assert_found(spikecube.sort(recording, events=onsets.tolist()), tetrode[1])
    from_file = spikecube.sort(recording, events=tmp_path / "laser.csv")
    assert_array_equal(from_file.to_spike_vector(), listed.to_spike_vector())
    wrapped = sorters.run_sorter("spikecube", recording.save(folder=tmp_path / "saved"), tmp_path / "out", events=rows)
    assert_array_equal(wrapped.to_spike_vector(), listed.to_spike_vector())


@pytest.mark.parametrize(
    ("events", "cause"),
    [
        ([30_000, 50_000, 90_000], "if they are samples"),
        ([1_500.5, 2_500.5], "if they are milliseconds"),
        ([1.0, np.nan], "event 1, counting from 0"),
        ([[1.0, -0.5]], "event 0, counting from 0"),
        (np.ones((2, 3)), r"events has the shape \(2, 3\)"),
        (1.5, r"events has the shape \(\)"),
        ([[1.0, 0.1], [2.0]], "rows of different lengths"),
        ([False, True], "dtype bool"),
        (["1.5"], "give real numbers"),
        ("no_such_events.csv", "no_such_events.csv"),
    ],
)
def test_bad_events_are_refused(tetrode, events, cause):
    with pytest.raises(ValueError, match=cause):
        spikecube.sort(tetrode[0], events=events)


def test_workers_take_devices_in_turn():
    names = [0, 1, 2, "rig-1", "SLURMCluster-4-1", "tcp://127.0.0.1:4001"]
    assert [_pick(str(name), "ab") for name in names] == list("ababba")


def test_jobs_on_a_dask_cluster(tmp_path, monkeypatch):
    second = "wgpu:0" if "wgpu" in os.environ.get("SPIKECUBE_BACKENDS", "") else "host"
    monkeypatch.setenv("SPIKECUBE_DEVICE", f"host,{second}")
    made = [generate(seed=seed) for seed in range(2)]
    # The jobs name the host, since a software adapter takes minutes over a sort.
    job = {"sorter_name": "spikecube", "device": "host"}
    jobs = [
        job | {"recording": recording.save(folder=tmp_path / f"in{at}"), "folder": tmp_path / f"out{at}"}
        for at, (recording, _) in enumerate(made)
    ]
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": tmp_path / "dask"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, preload=["spikecube.dask"], **local) as cluster,
        Client(cluster) as client,
    ):
        assert sorted(client.run(lambda: spikecube.to_device([0.0]).device).values()) == ["host", second]
        assert len({os.getpid(), *client.run(os.getpid).values()}) == 3
        sorters.run_sorter_jobs(jobs, engine="dask", engine_kwargs={"client": client})
    for job, (_, truth) in zip(jobs, made):
        assert_found(sorters.read_sorter_folder(job["folder"]), truth)
