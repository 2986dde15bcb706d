"""Score the ids that `sort --model` carries from the start of a simulated recording to its end, as one line of JSON.

    python xtask/days.py target/release/spikecube YARDSTICK data/heavy --device cuda

The recording is a folder of the yardstick's make_tissue.py. `kept_share` is the share of the neurons that are well
detected in both parts, sorted alone, whose unit has one id in both. `wrong_share` is the share of all kept ids,
whatever their label, whose unit agrees best with one neuron in the first part and with another in the last.
"""

import argparse
import importlib
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

WELL_DETECTED = 0.8


@dataclass
class Part:
    """One sorted stretch, against the truth of that stretch."""

    record: dict[str, Any]
    neuron_of: dict[int, int]  # the neuron that each unit agrees best with
    unit_of: dict[int, int]  # the unit of each neuron that is well detected


def scored(score: Any, recording: Path, folder: Path) -> Part:
    record = json.loads((folder / "spikecube.json").read_text())
    stretch = record["recording"]
    truth = np.load(recording / "truth.npz")
    within = (truth["spike_samples"] >= stretch["start_sample"]) & (truth["spike_samples"] < stretch["end_sample"])
    true_times = truth["spike_samples"][within]
    neurons, true_units = np.unique(truth["spike_units"][within], return_inverse=True)
    ids, units = np.unique(np.load(folder / "spike_clusters.npy"), return_inverse=True)
    samples_in_ms = stretch["sample_rate"] / 1000
    times = score.aligned(true_times, true_units, np.load(folder / "spike_times.npy"), units, int(samples_in_ms))
    accuracy = score.agreement(true_times, true_units, times, units, int(score.WINDOW_MS * samples_in_ms))
    well = accuracy.max(axis=1) >= WELL_DETECTED
    return Part(
        record,
        neuron_of=dict(zip(ids.tolist(), neurons[accuracy.argmax(axis=0)].tolist())),
        unit_of=dict(zip(neurons[well].tolist(), ids[accuracy.argmax(axis=1)][well].tolist())),
    )


def figures(first: Part, alone: Part, following: Part) -> dict[str, object]:
    day = following.record["day"]
    both = first.unit_of.keys() & alone.unit_of.keys()
    same = [neuron for neuron in both if following.unit_of.get(neuron) == first.unit_of[neuron]]
    kept = [unit["id"] for unit in day["units"] if unit["candidate"] == unit["id"]]
    wrong = [unit for unit in kept if first.neuron_of[unit] != following.neuron_of[unit]]
    kept_share, wrong_share = len(same) / max(len(both), 1), len(wrong) / max(len(kept), 1)
    return {
        "well_detected_in_both": len(both),
        "of_those_kept": len(same),
        "kept_share": round(kept_share, 4),
        "units": [len(first.neuron_of), len(following.neuron_of)],
        "kept_ids": len(kept),
        "wrong_ids": len(wrong),
        "wrong_share": round(wrong_share, 4),
        "doubtful": sum(unit["candidate"] not in (None, unit["id"]) for unit in day["units"]),
        "shift_um": [shift["shift_um"] for shift in day["shifts"]],
        "seconds": [round(sum(stage["seconds"] for stage in part.record["seconds"]), 2) for part in (alone, following)],
        "passed": kept_share >= 0.9 and wrong_share < 0.02,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", type=Path, help="the spikecube command")
    parser.add_argument("yardstick", type=Path, help="the folder of score.py")
    parser.add_argument("recording", type=Path, help="with recording.bin, probe.json, info.json and truth.npz")
    parser.add_argument("--seconds", type=float, default=80, help="the length of each part")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--keep", type=Path, help="leave the three sorts in this folder")
    args = parser.parse_args()
    sys.path.insert(0, str(args.yardstick))
    score = importlib.import_module("score")
    info = json.loads((args.recording / "info.json").read_text())

    def sort(folder: Path, *flags: object) -> Part:
        words = [args.command.absolute(), "sort", args.recording / "recording.bin", "--out", folder, "--overwrite"]
        words += ["--probe", args.recording / "probe.json", "--sample-rate", info["sample_rate"]]
        words += ["--uv-per-bit", info["uv_per_bit"], "--device", args.device, *flags]
        done = subprocess.run([str(word) for word in words], capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"the sort into {folder} failed:\n{done.stderr[-2000:]}")
        return scored(score, args.recording, folder)

    with tempfile.TemporaryDirectory() as scratch:
        out = args.keep or Path(scratch)
        start_s = info["samples"] / info["sample_rate"] - args.seconds
        first = sort(out / "first", "--end", args.seconds)
        alone = sort(out / "alone", "--start", start_s)
        following = sort(out / "following", "--start", start_s, "--model", out / "first")
    print(json.dumps(figures(first, alone, following)))


if __name__ == "__main__":
    main()
