"""Measure spikecube beside its peers, and print the tables of docs/performance.md.

`cargo xtask bench` builds the three programs and runs this. It can also be copied with them to a machine without Rust.
The peers need the packages that the yardstick's BASELINES.md lists.
"""

import argparse
import csv
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SECONDS = {"static": 600, "drift": 360}
MEMORIES = ("host_bytes", "device_bytes")
WELL_DETECTED = 0.8
ROWS = (
    "peak_candidates",
    "template_sparse",
    "template_dense",
    "snippets_sinc",
    "svd_features",
    "bandpass",
    "common_median",
    "resample_poly_1_12",
    "resample_poly_5_6",
)
OPERATIONS = f"/({'|'.join(ROWS)})/"


def output(*command: object, **env: str) -> str:
    done = subprocess.run([str(word) for word in command], env=os.environ | env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr[-2000:]}")
    return done.stdout


def json_lines(text: str) -> list[dict[str, Any]]:
    return [json.loads(line) for line in text.splitlines() if line.startswith("{")]


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints each row as soon as it is measured."""
    print(f"\n{title}\n\n| {' | '.join(header)} |\n|{' --- |' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


@dataclass
class Bench:
    spikecube: Path
    operations: Path
    memory: Path
    yardstick: Path
    work: Path
    scipy_peer: Path
    dspk: Path | None

    def script(self, name: str, *arguments: object) -> list[dict[str, Any]]:
        return json_lines(output(sys.executable, self.yardstick / name, *arguments))

    def recording(self, preset: str, seed: int) -> Path:
        folder = self.work / f"{preset}-{seed}"
        if not (folder / "info.json").exists():
            make = (self.yardstick / "make_recording.py", preset, folder, "--seed", seed, "--seconds", SECONDS[preset])
            output(sys.executable, *make, OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
        return folder

    def sort(self, recording: Path, *flags: object, copies: int = 1, **env: str) -> tuple[float, Path]:
        """The time of the whole process, and its result. Copies are joined into one long recording."""
        out = Path(tempfile.mkdtemp(dir=self.work))
        files = [out / f"{copy}.bin" for copy in range(copies)]
        for file in files:
            os.link(recording / "recording.bin", file)
        info, probe = json.loads((recording / "info.json").read_text()), recording / "probe.json"
        described = ("--probe", probe, "--sample-rate", info["sample_rate"], "--channels", info["channels"])
        start = time.perf_counter()
        output(self.spikecube, "sort", *files, *described, "--out", out / "phy", *flags, **env)
        return time.perf_counter() - start, out / "phy"

    def score(self, recording: Path, phy: Path) -> dict[str, Any]:
        return self.script("score.py", recording, phy)[0]

    def measured(self, device: str, pattern: str) -> list[str]:
        # With the drivers' own caches off, a first call compiles everything.
        uncached = {"CUDA_CACHE_DISABLE": "1", "__GL_SHADER_DISK_CACHE": "0"}
        lines = output(self.operations, "--bench", pattern, SPIKECUBE_DEVICE=device, **uncached).splitlines()
        return [line for line in lines if re.search(r"^\||a copy moves|MiB of", line)]

    def criterion(self, device: str, pattern: str) -> None:
        print("", *self.measured(device, pattern), sep="\n", flush=True)


def speed(bench: Bench) -> None:
    static, drift = bench.recording("static", 1), bench.recording("drift", 1)
    caches = {"XDG_CACHE_HOME": tempfile.mkdtemp(), "CUDA_CACHE_PATH": tempfile.mkdtemp()}
    results: dict[str, dict[str, Any]] = {}

    def row(name: str, recording: Path, *flags: object, runs: int = 1, copies: int = 1) -> list[object]:
        timed = [bench.sort(recording, *flags, copies=copies, **caches) for _ in range(runs)]
        summary = results[name] = json.loads((timed[-1][1] / "spikecube.json").read_text())
        whole = copies == 1 and "--end" not in flags
        host, device = (f"{(peak or 0) / 2**30:.2f}" for peak in map(summary["peak_memory"].get, MEMORIES))
        well = bench.score(recording, timed[-1][1])["well_detected"] if whole else ""
        return [name, f"{statistics.median(seconds for seconds, _ in timed):.2f}", well, host, device]

    def rows() -> Iterable[list[object]]:
        cuda = ("--device", "cuda")
        yield row("static 600 s, cuda, empty kernel caches", static, *cuda)
        yield row("static 600 s, cuda", static, *cuda, runs=3)
        yield row("drift 360 s, cuda", drift, *cuda, runs=3)
        yield row("static 600 s, cuda, 4 GiB", static, *cuda, "--memory-budget", "4GiB")
        yield row("first 120 s, cuda", static, *cuda, "--end", 120)
        yield row("1,200 s, cuda", static, *cuda, copies=2)
        yield row("static 600 s, wgpu", static, "--device", "wgpu")
        yield row("static 600 s, host", static, "--device", "host")

    table("Whole sorts, seed 1", ["run", "s", "well detected", "host GiB", "device GiB"], rows())
    shown = [name for name in results if name.startswith(("static", "drift"))]
    stages = [{stage["stage"]: f"{stage['seconds']:.2f}" for stage in results[name]["seconds"]} for name in shown]
    table("Seconds by stage", ["stage", *shown], ([name, *(run[name] for run in stages)] for name in stages[0]))


def memory(bench: Bench) -> None:
    def row(seconds: int) -> list[object]:
        flags = ("--channels", 384, "--seconds", seconds, "--rate-hz", 10, "--device", "cuda", "--work", bench.work)
        run = json_lines(output(bench.memory, *flags))[0]
        memories = (f"{run[peak] / 2**30:.2f}" for peak in MEMORIES)
        return [seconds, run["units"], run["spikes"], f"{run['s']:.1f}", *memories]

    header = ["recording, s", "units", "spikes", "sort, s", "host GiB", "device GiB"]
    table("Memory, 384 channels, a budget of 4 GiB", header, map(row, (360, 3_600, 36_000)))


def kilosort(bench: Bench) -> None:
    def row(preset: str) -> list[object]:
        recording = bench.recording(preset, 1)
        run, score = bench.script("run_kilosort.py", recording)[-1], bench.score(recording, recording / "kilosort4")
        sorting = run["sort_s"] - run["stages_s"]["other"]
        return [
            preset,
            f"{sorting:.1f}",
            run["sort_s"],
            score["well_detected"],
            score["false_positive"] + score["redundant"],
        ]

    table(
        "Kilosort4, seed 1",
        ["recording", "s without plots", "s", "well detected", "false + redundant"],
        map(row, SECONDS),
    )


def accuracy(bench: Bench) -> None:
    def row(preset: str, seed: int) -> list[object]:
        recording = bench.recording(preset, seed)
        phy = bench.sort(recording)[1]
        score = bench.score(recording, phy)
        with (phy / "cluster_group.tsv").open() as labels:
            good = {int(unit) for unit, label in csv.reader(labels, delimiter="\t") if label == "good"}
        both = len(good & well_detected_units(bench, recording, phy))
        return [preset, seed, score["well_detected"], score["false_positive"] + score["redundant"], len(good), both]

    header = ["recording", "seed", "well detected", "false + redundant", "labelled good", "good and well detected"]
    table("Accuracy, of 200 units", header, (row(preset, seed) for preset in SECONDS for seed in (1, 2)))


def well_detected_units(bench: Bench, recording: Path, phy: Path) -> set[int]:
    """By score.py's own agreement. A unit above 0.8 with a true one is always the one paired with it."""
    program = f"""
import sys, numpy as np
sys.path.insert(0, sys.argv[1]); import score
truth = np.load(sys.argv[2] + "/truth.npz")
times, units = (np.load(sys.argv[3] + name).astype(np.int64) for name in ("/spike_times.npy", "/spike_clusters.npy"))
scores = score.agreement(truth["spike_samples"], truth["spike_units"].astype(np.int64), times, units, 12)
print(np.flatnonzero(scores.max(axis=0) >= {WELL_DETECTED}).tolist())
"""
    return set(json.loads(output(sys.executable, "-c", program, bench.yardstick, recording, phy)))


def peers(title: str, lines: Iterable[dict[str, Any]]) -> None:
    table(title, ["operation", "ms"], ([line["op"], line.get("ms", line.get("s", 0) * 1e3)] for line in lines))


def operations(bench: Bench) -> None:
    for device in ("cuda", "wgpu"):
        bench.criterion(device, OPERATIONS)
    # Operations share kernels, so each has a process of its own. The kernels are those of any other length.
    first_calls = ([row, bench.measured("cuda", f"/{row}/384x60000")[-1].split(" | ")[2]] for row in ROWS)
    table("The first call of a process, on cuda", ["operation", "ms"], first_calls)
    peers("PyTorch and CuPy", bench.script("peer_ops.py", "gpu")[1:])
    if bench.dspk:
        peers("dspk", json_lines(output(bench.dspk)))


def host(bench: Bench) -> None:
    bench.criterion("host", OPERATIONS)
    for channels, samples, repeats in (384, 1_800_000, 1), (384, 60_000, 5), (4, 1_800_000, 1):
        flags = ("--channels", channels, "--samples", samples, "--repeats", repeats, "--only", "|".join(ROWS))
        peers(f"SciPy and NumPy, {channels} x {samples}", json_lines(output(sys.executable, bench.scipy_peer, *flags)))


def clustering(bench: Bench) -> None:
    bench.criterion("cuda", "hdbscan|knn")
    bench.criterion("host", "hdbscan_blobs_1x100000x10$")
    # The script's own warm-up may leave some of Numba's compiling to the first fit.
    program = "import peer_ops; [peer_ops.cluster('fast_hdbscan') for _ in range(3)]"
    path = f"import sys; sys.path.insert(0, sys.argv[1]); {program}"
    peers("fast_hdbscan, three fits", json_lines(output(sys.executable, "-c", path, bench.yardstick)))


PARTS = {part.__name__: part for part in (speed, memory, kilosort, accuracy, operations, host, clustering)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(PARTS)}; by default all")
    parser.add_argument("--spikecube", type=Path, required=True, help="the command, built with cuda and wgpu")
    parser.add_argument("--operations", type=Path, required=True, help="the benchmarks of the operations")
    parser.add_argument("--memory", type=Path, required=True, help="the sorter's benchmark of memory")
    parser.add_argument("--yardstick", type=Path, required=True, help="the folder of make_recording.py and score.py")
    parser.add_argument("--work", type=Path, required=True, help="a folder with room for 50 GB of recordings")
    scipy_peer = Path(__file__).parent / "../crates/runtime-tests/benches/scipy_peer.py"
    parser.add_argument("--scipy-peer", type=Path, default=scipy_peer)
    parser.add_argument("--dspk", type=Path, help="the yardstick's dspk_peer, built")
    arguments = vars(parser.parse_args())
    parts = arguments.pop("parts") or list(PARTS)
    if unknown := set(parts) - set(PARTS):
        parser.error(f"unknown part {unknown.pop()}: choose from {', '.join(PARTS)}")
    arguments = {name: path and path.resolve() for name, path in arguments.items()}
    arguments["work"].mkdir(parents=True, exist_ok=True)
    for part in parts:
        PARTS[part](Bench(**arguments))


if __name__ == "__main__":
    main()
