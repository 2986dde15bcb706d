"""Other tools' own readers get the right depths, amplitudes and spikes from a result."""

from dataclasses import dataclass
from pathlib import Path

import neo
import numpy as np
import pandas as pd
import pynapple
import pytest
from command import named_by, spikecube
from numpy.testing import assert_allclose, assert_array_equal
from phylib.io.model import load_model
from scipy import signal
from spikeinterface import extractors

RATE = 30_000
# Far from 1, so that a gain that is applied twice, or not at all, shows.
GAIN = 0.195
# Each has what a reader of `params.py` splits its lines at.
NAMES = ["day 1.bin", "day 2, dose = 5.bin", "#3.bin"]

pytestmark = pytest.mark.filterwarnings("ignore:Can't extract `ms_before`")


@dataclass
class Result:
    folder: Path
    uv_per_bit: float
    # The recording in µV, `[sample, column]`, filtered with no help from the sorter.
    traces: np.ndarray
    # How far the size of a template may be from that of its spikes' mean in those traces.
    tolerance: float

    def array(self, name):
        return np.load(self.folder / f"{name}.npy")

    def column(self, name):
        table = pd.read_csv(self.folder / f"cluster_{name}.tsv", sep="\t", index_col="cluster_id")
        return table[name].to_numpy()


def high_passed(traces):
    return signal.sosfiltfilt(signal.butter(3, 300, "highpass", fs=RATE, output="sos"), traces, axis=0)


@pytest.fixture(scope="module")
def joined(tmp_path_factory):
    """Three files of 16 channels with unequal and shared noise, and three neurons."""
    folder = tmp_path_factory.mktemp("joined")
    random = np.random.default_rng(0)
    positions = np.array([[32 * (channel % 2), 20 * (channel // 2)] for channel in range(16)])
    traces = random.normal(0, 1, (9 * RATE, 16)) * random.uniform(5, 10, 16) + random.normal(0, 3, (9 * RATE, 1))
    time = np.arange(-30, 60)
    waveform = -np.exp(-((time / 4) ** 2)) + 0.3 * np.exp(-(((time - 14) / 9) ** 2))
    for place, size in [([0, 25], 220), ([32, 70], 150), ([8, 112], 180)]:
        footprint = size * np.exp(-np.sum((positions - place) ** 2, axis=1) / (2 * 22**2))
        for at in np.cumsum(random.integers(500, 2000, 180)):
            traces[at + time] += np.outer(waveform, footprint)
    files = [folder / name for name in NAMES]
    for file, part in zip(files, np.split(traces, 3)):
        np.round(part / GAIN).astype(np.int16).tofile(file)
    np.save(folder / "probe.npy", positions)
    flags = ["--probe", folder / "probe.npy", "--sample-rate", RATE, "--uv-per-bit", GAIN]
    spikecube("sort", *files, *flags, "--out", folder / "sorted")
    return Result(folder / "sorted", GAIN, high_passed(traces), tolerance=0.1)


@pytest.fixture(scope="module")
def excerpt(tmp_path_factory):
    """Half a second of a Neuropixels 2.0 probe, whose units have few spikes to take a mean of."""
    data = named_by("SPIKECUBE_TEST_NP2") / "spikeglx"
    folder = tmp_path_factory.mktemp("excerpt")
    spikecube("sort", data, "--out", folder)
    recording = extractors.read_spikeglx(data, stream_id="imec0.ap")
    traces = high_passed(recording.get_traces(return_in_uV=True))
    traces -= np.median(traces, axis=1, keepdims=True)
    return Result(folder, float(recording.get_channel_gains()[0]), traces, tolerance=0.2)


@pytest.fixture(params=["joined", "excerpt"])
def result(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def model(result):
    model = load_model(result.folder / "params.py")
    yield model
    model.close()


def templates_in_spikeinterface(result):
    analyzer = extractors.read_kilosort_as_analyzer(result.folder, gain_to_uV=result.uv_per_bit, offset_to_uV=0.0)
    return analyzer.get_extension("templates").get_data()


def test_phylib_finds_the_depths_of_the_spikes(result, model):
    depths = model.get_depths()
    assert np.isfinite(depths).all()
    errors = np.abs(depths - result.array("spike_positions")[:, 1])
    units = result.array("spike_clusters")
    # A single spike's depth is noisy in both.
    assert max(np.median(errors[units == unit]) for unit in np.unique(units)) <= 8


def test_phylib_and_spikeinterface_unwhiten_to_the_same_microvolts(result, model):
    templates = templates_in_spikeinterface(result)
    assert_allclose(model.sparse_templates.data @ model.wmi * result.uv_per_bit, templates, atol=0.01)
    assert_allclose(np.abs(templates).max(axis=(1, 2)), result.column("peak_amplitude"), rtol=0.02)
    assert_allclose(model.wm @ model.wmi, np.eye(model.n_channels), atol=1e-3)
    # phylib scales each template by its spikes' mean amplitude.
    _, _, sizes = model.get_amplitudes_true(result.uv_per_bit)
    assert_allclose(sizes, np.ptp(templates, axis=1).max(axis=1), rtol=result.tolerance)


def test_amplitudes_are_those_in_the_recording(result, model):
    templates = templates_in_spikeinterface(result)
    spike_sizes, _, _ = model.get_amplitudes_true(result.uv_per_bit)
    times = result.array("spike_times")
    window = np.arange(-20, 40)
    is_inside = (times + window[0] >= 0) & (times + window[-1] < len(result.traces))
    ratios = []
    for unit, template in enumerate(templates):
        spikes = is_inside & (result.array("spike_clusters") == unit)
        channel = np.ptp(template, axis=0).argmax()
        mean = result.traces[times[spikes, None] + window, result.array("channel_map")[channel]].mean(axis=0)
        ratios.append([spike_sizes[spikes].mean() / np.ptp(mean), np.ptp(template[:, channel]) / np.ptp(mean)])
    assert_allclose(np.median(ratios, axis=0), 1, atol=result.tolerance)


def test_the_tables_that_kilosort_writes_are_there(result, model):
    units = len(result.array("templates"))
    amplitudes = result.column("Amplitude")
    contamination = result.column("ContamPct")
    assert len(amplitudes) == len(contamination) == units
    assert (amplitudes > 0).all()
    assert (contamination >= 0).all()
    assert {"Amplitude", "ContamPct"} <= set(model.metadata)
    assert_allclose(extractors.read_phy(result.folder).get_property("Amplitude"), amplitudes)


def test_neo_and_pynapple_load_the_spikes(result):
    seconds = result.array("spike_times") / extractors.read_phy(result.folder).sampling_frequency
    units = result.array("spike_clusters")
    trains = neo.io.PhyIO(result.folder).read_block().segments[0].spiketrains
    group = pynapple.EphysReader(result.folder, format="PhyIO")["TsGroup"]
    assert len(trains) == len(group) == len(np.unique(units)) > 1
    for unit, train, series in zip(np.unique(units), trains, group.values()):
        assert_allclose(train.rescale("s").magnitude, seconds[units == unit])
        assert_allclose(series.t, seconds[units == unit], atol=1e-8)
        assert train.annotations["peak_amplitude"] == pytest.approx(result.column("peak_amplitude")[unit])


def test_phylib_reads_the_samples_of_every_joined_file(joined):
    model = load_model(joined.folder / "params.py")
    stored = np.concatenate([np.fromfile(joined.folder.parent / name, np.int16) for name in NAMES]).reshape(-1, 16)
    assert_array_equal(model.traces[:], stored)
    model.close()
