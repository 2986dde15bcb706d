"""Accuracy on a recording and by a score that are not ours. SPIKECUBE_YARDSTICK names the folder of both scripts."""

import json
import subprocess
import sys

from command import named_by, spikecube


def yardstick(script, *arguments):
    command = [sys.executable, named_by("SPIKECUBE_YARDSTICK") / script, *arguments]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()[-1])


def test_tiny_has_nine_well_detected_units(tmp_path):
    tiny, out = tmp_path / "tiny", tmp_path / "out"
    info = yardstick("make_recording.py", "tiny", tiny, "--seed", "0")
    described = ["--probe", tiny / "probe.json", "--sample-rate", info["sample_rate"]]
    spikecube("sort", tiny / "recording.bin", *described, "--out", out)
    score = yardstick("score.py", tiny, out)
    assert score["well_detected"] >= 9 and score["false_positive"] + score["redundant"] == 0, score
