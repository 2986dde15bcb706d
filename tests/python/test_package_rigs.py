"""The installed command, other rigs' formats by name, whole runs, cleaned recordings, and NWB."""

import json
import runpy
import shutil
import struct
import subprocess
from datetime import datetime, timezone

import numpy as np
import pandas as pd
import pynwb
import pytest
import spikeinterface.core as si
import spikeinterface.extractors as se
from numpy.testing import assert_allclose, assert_array_equal
from nwbinspector import Importance, inspect_nwbfile
from phylib.io.model import load_model
from pynwb.ecephys import ElectricalSeries
from test_package_sort import FS, POSITIONS, assert_found, generate

import spikecube

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*motion correction is off", "ignore:The extractor is not serializable", "ignore:the recording has no probe"
)

GAIN = 0.25
SESSION = {
    "session_start_time": datetime(2025, 3, 1, 10, tzinfo=timezone.utc),
    "subject": {"subject_id": "m7", "species": "Mus musculus", "sex": "F", "age": "P90D"},
}


@pytest.fixture(autouse=True)
def on_the_host(monkeypatch):
    monkeypatch.setenv("SPIKECUBE_DEVICE", "host")


@pytest.fixture(scope="module")
def tetrode():
    """Three seconds of frames, and their spikes."""
    recording, truth = generate([3.0])
    return (recording.get_traces() / GAIN).astype(np.int16), truth


def command(*arguments, status=0):
    """Runs the command that the wheel installs."""
    ended = subprocess.run([shutil.which("spikecube"), *map(str, arguments)], capture_output=True, text=True)
    assert ended.returncode == status and "Traceback" not in ended.stderr, ended.stderr
    return ended


def write_nwb_recording(path, frames):
    """Acquisition starts at 5 s, and pauses for 9 s after the first."""
    file = pynwb.NWBFile("a made recording", "made", SESSION["session_start_time"])
    file.subject = pynwb.file.Subject(**SESSION["subject"])
    group = file.create_electrode_group("tetrode", "wires", "CA1", file.create_device("rig"))
    for x, y in POSITIONS:
        file.add_electrode(group=group, location="CA1", rel_x=float(x), rel_y=float(y))
    times = 5 + np.arange(len(frames)) / FS + 9 * (np.arange(len(frames)) >= FS)
    for name, data, timing in [("wide", frames, {"timestamps": times}), ("slow", frames[::20], {"rate": FS / 20})]:
        electrodes = file.create_electrode_table_region([0, 1, 2, 3], "all")
        file.add_acquisition(
            ElectricalSeries(name=name, data=data, electrodes=electrodes, conversion=GAIN * 1e-6, **timing)
        )
    with pynwb.NWBHDF5IO(path, "w") as io:
        io.write(file)
    return times


def write_zarr(path, frames):
    recording = si.NumpyRecording(frames, FS)
    recording.set_dummy_probe_from_locations(POSITIONS)
    recording.set_channel_gains(GAIN)
    recording.set_channel_offsets(0)
    recording.save(format="zarr", folder=path, progress_bar=False)
    return np.arange(len(frames)) / FS


def write_neuroscope(path, frames):
    """Column 0 is in no group, and column 3 is skipped."""
    np.insert(frames, [0, 2], 1000, axis=1).tofile(path)
    channels = "".join(f'<channel skip="{int(at == 3)}">{at}</channel>' for at in range(1, 6))
    path.with_suffix(".xml").write_text(
        f"<parameters><acquisitionSystem><nBits>16</nBits><nChannels>6</nChannels><samplingRate>{FS:.0f}</samplingRate>"
        f"<voltageRange>20</voltageRange><amplification>{20e6 / 2**16 / GAIN}</amplification></acquisitionSystem>"
        f"<anatomicalDescription><channelGroups><group>{channels}</group></channelGroups></anatomicalDescription>"
        "</parameters>"
    )
    return np.arange(len(frames)) / FS


def write_intan(path, frames):
    """Version 1.0 of Intan's format, with an analog input after the amplifier's channels."""

    def text(words):
        return struct.pack("<I", 2 * len(words)) + words.encode("utf-16-le")

    kinds = [0] * frames.shape[1] + [3]
    header = struct.pack("<I2hfh6fh2f", 0xC6912702, 1, 0, FS, 0, *[1.0] * 6, 0, 1, 1) + text("") * 3
    header += struct.pack("<h", 1) + text("Port A") + text("A") + struct.pack("<3h", 1, len(kinds), frames.shape[1])
    for at, kind in enumerate(kinds):
        header += text(f"A-{at:03}") * 2 + struct.pack("<10h2f", at, at, kind, 1, at, 0, 0, 0, 0, 0, 0, 0)
    blocks = np.zeros(len(frames) // 60, [("times", "<i4", 60), ("values", "<u2", (len(kinds), 60))])
    blocks["times"] = np.arange(len(frames)).reshape(-1, 60)
    blocks["values"][:, :-1] = (frames.astype(int) + 2**15).reshape(len(blocks), 60, -1).transpose(0, 2, 1)
    path.write_bytes(header + blocks.tobytes())


def write_spikeglx(root, frames, probe=0, trigger=0, first_sample=0):
    folder = root / f"run_g0_imec{probe}"
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"run_g0_t{trigger}.imec{probe}.ap.bin"
    wave = (first_sample + np.arange(len(frames)) + 3000) % FS < FS / 2
    np.column_stack([frames, 64 * wave]).astype(np.int16).tofile(path)
    table = "".join(f"({at} 0 0 500 250 1)" for at in range(384))
    path.with_suffix(".meta").write_text(
        f"typeThis=imec\nfileName=D:/{path.name}\nimSampRate={FS}\nimAiRangeMax=0.6\nimDatPrb_pn=NP1000\nimDatPrb_type=0\n"
        f"nSavedChans=5\nsnsApLfSy=4,0,1\nacqApLfSy=384,384,1\nsnsSaveChanSubset=0:3,768\nfirstSample={first_sample}\n"
        f"fileSizeBytes={path.stat().st_size}\n~imroTbl=(0,384){table}\n"
        "~snsChanMap=(384,384,1)(AP0;0:0)(AP1;1:1)(AP2;2:2)(AP3;3:3)(SY0;768:768)\n"
    )
    return path


@pytest.mark.parametrize(
    ("name", "write"), [("rat.nwb", write_nwb_recording), ("rat.zarr", write_zarr), ("rat.dat", write_neuroscope)]
)
def test_a_format_sorts_by_its_name_alone(tetrode, tmp_path, name, write):
    frames, truth = tetrode
    times = write(tmp_path / name, frames)
    command("sort", tmp_path / name, "--out", tmp_path / "out", "--device", "host")
    sorting = spikecube.sort(tmp_path / name)
    assert_found(sorting, truth)
    assert_allclose(abs(sorting.get_property("peak_amplitude")), 110, rtol=0.15)
    samples = np.load(tmp_path / "out/spike_times.npy")
    assert_array_equal(samples, sorting.to_spike_vector()["sample_index"])
    assert_allclose(np.load(tmp_path / "out/spike_seconds.npy"), times[samples], atol=1e-7, rtol=0)
    if name == "rat.dat":
        assert sorting.get_property("channel").tolist() == [1, 5]
        model = load_model(tmp_path / "out/params.py")
        assert_array_equal(model.traces[:100], frames[:100])


def test_a_format_with_no_positions_takes_them_from_a_flag(tetrode, tmp_path):
    frames, truth = tetrode
    write_intan(tmp_path / "rat.rhd", np.tile(frames, 3))
    (tmp_path / "groups.csv").write_text("channel,shank\n" + "".join(f"{at},{at // 4}\n" for at in range(12)))
    with pytest.raises(ValueError, match="where its 12 channels are"):
        spikecube.sort(tmp_path / "rat.rhd")
    assert_found(spikecube.sort(tmp_path / "rat.rhd", probe=tmp_path / "groups.csv", shank=2), truth)


def test_the_command_describes_another_format(tetrode, tmp_path):
    write_nwb_recording(tmp_path / "rat.nwb", tetrode[0])
    described = json.loads(command("info", tmp_path / "rat.nwb", "--json", "--bad-channels", "1").stdout)
    assert [described[key] for key in ("format", "sorted_columns", "start_s")] == ["NWB", [0, 2, 3], 5]
    assert "Usage: spikecube" in command(status=2).stderr


def test_bad_files_of_other_formats_are_named(tetrode, tmp_path):
    for name in ("cut.nwb", "cut.rhd", "cut.ns6", "cut.plx"):
        (tmp_path / name).write_bytes(b"cut short")
        with pytest.raises(ValueError, match="SpikeInterface cannot read it as"):
            spikecube.sort(tmp_path / name)
    write_neuroscope(tmp_path / "rat.dat", tetrode[0])
    with pytest.raises(ValueError, match="sample_rate= is 30000, but .*rat.dat says 20000"):
        spikecube.sort(tmp_path / "rat.xml", sample_rate=30_000)
    write_nwb_recording(tmp_path / "rat.nwb", tetrode[0])
    with pytest.raises(ValueError, match="give stream= one of:\n  acquisition/slow"):
        spikecube.sort(tmp_path / "rat.nwb", stream="other")


def test_phy_finds_the_traces_of_spikeglx_through_spikeinterface(tetrode, tmp_path):
    frames = tetrode[0]
    path = write_spikeglx(tmp_path / "run_g0", frames, first_sample=40_000)
    recording = se.read_spikeglx(tmp_path / "run_g0", stream_id="imec0.ap")
    sorting = spikecube.sort(recording.select_channels(recording.channel_ids[1:]), tmp_path / "out")
    assert sorting.get_property("main_channel_id")[-1] == recording.channel_ids[3]
    assert sorting.get_property("channel")[-1] == 2
    parameters = runpy.run_path(tmp_path / "out/params.py")
    assert (tmp_path / "out" / parameters["dat_path"]).samefile(path) and parameters["n_channels_dat"] == 5
    assert_array_equal(load_model(tmp_path / "out/params.py").traces[:100], frames[:100, 1:])
    assert_allclose(np.load(tmp_path / "out/spike_seconds.npy"), 2 + np.load(tmp_path / "out/spike_times.npy") / FS)


def test_channels_are_chosen_as_by_the_command(tetrode, tmp_path):
    frames, truth = tetrode
    wide = np.tile(frames, 3)
    wide.tofile(tmp_path / "wide.bin")
    choice = {"tetrodes": True, "shank": 1}
    of_path = spikecube.sort(tmp_path / "wide.bin", sample_rate=FS, channels=12, bad_channels=np.array([5]), **choice)
    assert_found(of_path, truth)
    assert of_path.get_property("channel").tolist() == [4, 7] and of_path.get_property("shank").tolist() == [1, 1]
    recording = si.NumpyRecording(wide, FS, channel_ids=np.arange(100, 112))
    assert_array_equal(
        spikecube.sort(recording, bad_channels=[105], **choice).to_spike_vector(), of_path.to_spike_vector()
    )
    for options, message in [
        ({"bad_channels": [5]}, "channel_ids"),
        ({"bad_channels": "105"}, "give a list"),
        ({"shank": 3}, r"shank= is 3, .* \[0, 1, 2\]"),
    ]:
        with pytest.raises(ValueError, match=message):
            spikecube.sort(recording, tetrodes=True, **options)


def test_a_cleaned_recording_opens_in_spikeinterface(tetrode, tmp_path):
    write_spikeglx(tmp_path / "run_g0", tetrode[0], first_sample=40_000)
    command("clean", tmp_path / "run_g0", "--bad-channels", "1", "--out", tmp_path / "made", "--device", "host")
    cleaned = si.load((tmp_path / "made").rename(tmp_path / "moved"))
    described = json.loads((tmp_path / "moved/cleaned.json").read_text())
    assert_array_equal(cleaned.get_traces().ravel(), np.fromfile(tmp_path / "moved/traces.bin", np.int16))
    assert (cleaned.channel_ids.tolist(), cleaned.sampling_frequency) == (["0", "2", "3"], FS)
    assert cleaned.is_filtered() and cleaned.get_start_time() == 2
    assert_array_equal(cleaned.get_channel_locations(), described["probe"]["positions"])
    assert_allclose(cleaned.get_channel_gains(), described["uv_per_bit"])


def assert_accepted(path):
    messages = list(inspect_nwbfile(path, importance_threshold=Importance.BEST_PRACTICE_VIOLATION))
    assert not messages, messages


def test_a_run_is_sorted_and_written_as_nwb(tetrode, tmp_path):
    for probe in (0, 1):
        for trigger, frames in enumerate(np.split(tetrode[0], 2)):
            write_spikeglx(tmp_path / "run_g0", frames, probe, trigger, int(FS) * (2 + 10 * trigger))
    with pytest.raises(ValueError, match="give stream= one of: imec0, imec1"):
        spikecube.sort(tmp_path / "run_g0")
    folders = spikecube.sort_run(tmp_path / "run_g0", tmp_path / "out")
    assert folders == {name: tmp_path / "out" / name for name in ("imec0", "imec1")}
    with pytest.raises(ValueError, match="2 of the 2 probes(.|\n)*overwrite=True"):
        spikecube.sort_run(tmp_path / "run_g0", tmp_path / "out")
    assert se.read_phy(folders["imec1"]).get_num_units() == 2
    assert pd.read_csv(folders["imec1"] / "recording_files.txt", sep="\t")["start_s"].tolist() == [2, 12]

    # As Phy leaves a merge.
    np.save(folders["imec1"] / "spike_clusters.npy", np.load(folders["imec1"] / "spike_clusters.npy") * 0 + 2)
    (folders["imec1"] / "cluster_group.tsv").write_text("cluster_id\tgroup\n2\tmua\n")
    with pytest.raises(ValueError, match="needs session_start_time and subject"):
        spikecube.write_nwb(tmp_path / "out", tmp_path / "units.nwb")
    spikecube.write_nwb(tmp_path / "out", tmp_path / "units.nwb", **SESSION)
    assert_accepted(tmp_path / "units.nwb")
    with pynwb.NWBHDF5IO(tmp_path / "units.nwb") as io:
        units = io.read().units.to_dataframe()
    assert units[["probe", "cluster_id"]].values.tolist() == [["imec0", 0], ["imec0", 1], ["imec1", 2]]
    assert units["quality"].tolist() == [*se.read_phy(folders["imec0"]).get_property("quality"), "mua"]
    assert_array_equal(units["spike_times"][2], np.unique(np.load(folders["imec1"] / "spike_seconds.npy")))
    assert_allclose(units["obs_intervals"][2], [[2, 3.5], [12, 13.5]])
    assert units["snr"][0] > 5 and np.isnan(units["snr"][2])


def test_units_are_added_to_the_nwb_file_that_was_sorted(tetrode, tmp_path):
    path = tmp_path / "rat.nwb"
    times = write_nwb_recording(path, tetrode[0])
    sorting = spikecube.sort(path, tmp_path / "out")
    samples = sorting.get_unit_spike_train(0)
    spikecube.write_nwb(tmp_path / "out", path)
    assert_accepted(path)
    with pynwb.NWBHDF5IO(path) as io:
        assert_allclose(io.read().units["spike_times"][0], times[samples])
    with pytest.raises(ValueError, match="has a units table already"):
        spikecube.write_nwb(tmp_path / "out", path)
    with pytest.raises(ValueError, match="no finished sort"):
        spikecube.write_nwb(tmp_path / "absent", path)
