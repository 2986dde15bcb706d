"""The command and the package agree on whether CatGT has already aligned the channels in time."""

import json
import shutil
import subprocess

import pytest
import spikeinterface.core as si
import spikeinterface.preprocessing as spre
from command import named_by
from spikeinterface.extractors import read_spikeglx

from spikecube import _recording

SUPERCAT = "catGTCmdline=<CatGT -t=cat -ap -prb=0 -supercat={/d,a_g0}{/d,b_g0} -dest=/d>"


def excerpt(folder, commands, year=2024):
    """The Neuropixels 2.0 excerpt, as if CatGT had written it with these commands in this year."""
    shutil.copytree(named_by("SPIKECUBE_TEST_NP2") / "spikeglx", folder)
    with next(folder.glob("*.ap.meta")).open("a") as meta:
        meta.write(f"\nfileCreateTime={year}-03-01T10:00:00\n{commands}\n")
    return read_spikeglx(folder, stream_id="imec0.ap")


@pytest.mark.parametrize(
    ("year", "commands", "aligned", "assumed"),
    [
        (2024, "", False, False),
        (2024, SUPERCAT, True, True),
        (2024, f"{SUPERCAT}\ncatGTCmdline0=<CatGT -no_tshift>", False, False),
        (2024, "catGTCmdline0=<CatGT -dir=/d/test-no_tshift -ap -gbldmx>", True, False),
        (2024, "catGTCmdline0=<CatGT -t=0 -ap -no_tshift>\ncatGTCmdline1=<CatGT -t=cat -ap>", False, False),
        (2024, "catGTCmdline0=<CatGT -ap -aphipass=300>", False, False),
        (2021, "catGTCmdline0=<CatGT -ap -aphipass=300 -tshift>", True, False),
        (2022, "catGTCmdline0=<CatGT -ap -apfilter=butter,12,300,9000>", True, False),
        (2022, "catGTCmdline0=<CatGT -ap -gbldmx>", False, False),
        (2022, "catGTCmdline0=<CatGT -ap -gblcar>", True, True),
        (2020, "catGTCmdline0=<CatGT -ap>", False, False),
    ],
)
def test_channels_are_aligned_once(tmp_path, year, commands, aligned, assumed):
    recording = spre.highpass_filter(excerpt(tmp_path / "run", commands, year))
    warnings = []
    assert (_recording.sample_shifts(recording, "auto", warnings) is None) == aligned
    assert len(warnings) == assumed

    info = subprocess.check_output([named_by("SPIKECUBE_BIN"), "info", "--json", tmp_path / "run"])
    described = json.loads(info)
    assert described["sample_shifts_corrected"] == aligned
    assert len(described["warnings"]) == assumed


@pytest.mark.parametrize(("kind", "name"), [("binary", "copy"), ("zarr", "copy.zarr")])
def test_a_saved_copy_is_not_aligned_again(tmp_path, kind, name):
    source = tmp_path / "catgt_run_g0"
    copy = excerpt(source, "catGTCmdline0=<CatGT -ap>").frame_slice(0, 100).save(format=kind, folder=tmp_path / name)
    warnings = []
    assert _recording.sample_shifts(copy, "auto", warnings) is None
    assert not warnings
    shutil.rmtree(source)
    assert _recording.sample_shifts(copy, "auto", warnings) is None
    assert "sample_shifts=" in warnings[0]


def test_aligned_and_unaligned_files_are_not_joined(tmp_path):
    parts = [excerpt(tmp_path / "raw", ""), excerpt(tmp_path / "aligned", "catGTCmdline0=<CatGT -ap>")]
    with pytest.raises(ValueError, match="only some"):
        _recording.sample_shifts(si.concatenate_recordings(parts), "auto", [])
