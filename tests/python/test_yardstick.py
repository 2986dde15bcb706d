"""Accuracy on a recording and by a score that are not ours. SPIKECUBE_YARDSTICK names the folder of both scripts."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from command import named_by, spikecube


def yardstick(script, *arguments):
    command = [sys.executable, named_by("SPIKECUBE_YARDSTICK") / script, *arguments]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()[-1])


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    tiny = tmp_path_factory.mktemp("tiny")
    return tiny, yardstick("make_recording.py", "tiny", tiny, "--seed", "0")


def test_the_example_sorter_finds_six_units(recording, tmp_path, monkeypatch):
    tiny, info = recording
    monkeypatch.setenv("SPIKECUBE_DEVICE", os.environ.get("SPIKECUBE_DEVICE") or "host")
    example = Path(__file__).parents[2] / "crates/python/examples/position_sorter.py"
    arguments = [tiny / "recording.bin", tiny / "probe.json", str(info["sample_rate"]), tmp_path / "out"]
    subprocess.run([sys.executable, example, *arguments], check=True)
    score = yardstick("score.py", tiny, tmp_path / "out")
    assert score["well_detected"] >= 6, score


def test_tiny_has_nine_well_detected_units(recording, tmp_path):
    tiny, info = recording
    out = tmp_path / "out"
    described = ["--probe", tiny / "probe.json", "--sample-rate", info["sample_rate"]]
    spikecube("sort", tiny / "recording.bin", *described, "--out", out)
    score = yardstick("score.py", tiny, out)
    assert score["well_detected"] >= 9 and score["false_positive"] + score["redundant"] == 0, score
