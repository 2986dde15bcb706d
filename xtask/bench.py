"""Measure spikecube beside its peers, and print the tables of docs/performance.md.

`cargo xtask bench` builds the three programs and runs this. It can also be copied with them to a machine without Rust.
The peers need the packages that the yardstick's BASELINES.md lists.
"""

import argparse
import json
import os
import re
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

MEMORIES = ("host_bytes", "device_bytes")
PAIRED = 0.5
MADE_AT_ONCE = 4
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


class Recording(NamedTuple):
    """One of the yardstick's: tissue, or with no `channels` a sparse one of SpikeInterface's generator."""

    preset: str
    channels: int | None = 384
    seconds: int = 300
    seed: int = 1
    layout: str = "np1"

    def __str__(self) -> str:
        kind = f"tissue {self.preset}, {self.channels} channels, {self.layout}" if self.channels else self.preset
        return f"{kind}, {self.seconds} s, seed {self.seed}"

    def maker(self, folder: Path) -> tuple[str, list[object]]:
        """The script that makes it, and its arguments."""
        common = [self.preset, folder, "--seed", self.seed, "--seconds", self.seconds]
        if self.channels is None:
            return "make_recording.py", common
        return "make_tissue.py", [*common, "--channels", self.channels, "--layout", self.layout]


HEADLINE = Recording("drift")
LONG = Recording("drift", seconds=1200)
SMALL = Recording("still", 48)
SPARSE = (Recording("static", None, 600), Recording("drift", None, 360))
TISSUE = [
    Recording(preset, 96, seed=seed, layout=layout)
    for seed, layout in ((1, "np1"), (2, "np1"), (1, "np2"))
    for preset in ("still", "drift", "heavy")
]
SCORED = (*TISSUE, HEADLINE, *SPARSE)


class Timed(NamedTuple):
    """A whole process."""

    seconds: float
    cpu_seconds: float
    phy: Path


@dataclass
class Bench:
    spikecube: Path
    operations: Path
    memory: Path
    yardstick: Path
    work: Path
    results: Path
    scipy_peer: Path
    dspk: Path | None

    def script(self, name: str, *arguments: object) -> list[dict[str, Any]]:
        return json_lines(output(sys.executable, self.yardstick / name, *arguments))

    def folder(self, recording: Recording) -> Path:
        folder = self.work / "-".join(map(str, recording))
        if not (folder / "info.json").exists():
            script, arguments = recording.maker(folder)
            command = ("nice", sys.executable, self.yardstick / script, *arguments)
            output(*command, OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
        return folder

    def sort(self, recording: Recording, *flags: object, **env: str) -> Timed:
        folder = self.folder(recording)
        phy = Path(tempfile.mkdtemp(dir=self.results))
        info = json.loads((folder / "info.json").read_text())
        described = ["--probe", folder / "probe.json", "--sample-rate", info["sample_rate"]]
        described += ["--channels", info["channels"], "--uv-per-bit", info["uv_per_bit"]]
        used = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        start = time.perf_counter()
        output(self.spikecube, "sort", folder / "recording.bin", *described, "--out", phy, *flags, **env)
        return Timed(time.perf_counter() - start, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used, phy)

    def score(self, recording: Recording, phy: Path) -> dict[str, Any]:
        return self.script("score.py", self.folder(recording), phy, "--align")[0]

    def measured(self, device: str, pattern: str) -> list[str]:
        # With the drivers' own caches off, a first call compiles everything.
        uncached = {"CUDA_CACHE_DISABLE": "1", "__GL_SHADER_DISK_CACHE": "0"}
        lines = output(self.operations, "--bench", pattern, SPIKECUBE_DEVICE=device, **uncached).splitlines()
        return [line for line in lines if re.search(r"^\||a copy moves|MiB of", line)]

    def criterion(self, device: str, pattern: str) -> None:
        print("", *self.measured(device, pattern), sep="\n", flush=True)


def speed(bench: Bench) -> None:
    caches = {name: tempfile.mkdtemp(dir=bench.results) for name in ("XDG_CACHE_HOME", "CUDA_CACHE_PATH")}
    results: dict[str, Path] = {}

    def record(name: str) -> Any:
        return json.loads((results[name] / "spikecube.json").read_text())

    def row(name: str, recording: Recording, device: str, *flags: object, runs: int = 1) -> list[object]:
        timed = [bench.sort(recording, "--device", device, *flags, **caches) for _ in range(runs)]
        middle = sorted(timed)[runs // 2]
        results[name] = middle.phy
        memories = (f"{(peak or 0) / 2**30:.2f}" for peak in map(record(name)["peak_memory"].get, MEMORIES))
        return [name, f"{middle.seconds:.2f}", f"{middle.cpu_seconds:.0f}", *memories]

    def rows() -> Iterable[list[object]]:
        yield row("cuda, first run ever", HEADLINE, "cuda")
        yield row("cuda", HEADLINE, "cuda", runs=3)
        yield row("cuda, 4 GiB", HEADLINE, "cuda", "--memory-budget", "4GiB")
        yield row("cuda, 1,200 s", LONG, "cuda")
        yield row("cuda, sparse, 600 s", SPARSE[0], "cuda")
        yield row("wgpu, first run ever", HEADLINE, "wgpu")
        yield row("wgpu", HEADLINE, "wgpu")
        yield row("host", HEADLINE, "host")

    table(str(HEADLINE), ["run", "s", "CPU s", "host GiB", "device GiB"], rows())
    stages = [{stage["stage"]: f"{stage['seconds']:.2f}" for stage in record(name)["seconds"]} for name in results]
    names = dict.fromkeys(name for run in stages for name in run)
    table("Seconds by stage", ["stage", *results], ([name, *(run.get(name, "") for run in stages)] for name in names))
    devices = ("cuda", "wgpu", "host")
    with ThreadPoolExecutor() as pool:
        found = pool.map(lambda device: bench.score(HEADLINE, results[device])["well_detected"], devices)
        table("Well-detected units", devices, [list(found)])


def memory(bench: Bench) -> None:
    def row(seconds: int) -> list[object]:
        flags = ("--channels", 384, "--seconds", seconds, "--rate-hz", 10, "--device", "cuda", "--work", bench.results)
        run = json_lines(output(bench.memory, *flags))[0]
        memories = (f"{run[peak] / 2**30:.2f}" for peak in MEMORIES)
        return [seconds, run["units"], run["spikes"], *memories]

    header = ["recording, s", "units", "spikes", "host GiB", "device GiB"]
    table("Memory, 384 channels, a budget of 4 GiB", header, map(row, (360, 3_600, 36_000)))


def kilosort(bench: Bench) -> None:
    folder = bench.folder(HEADLINE)
    run = bench.script("run_kilosort.py", folder)[-1]
    row = [f"{run['sort_s'] - run['stages_s']['other']:.1f}", run["sort_s"]]
    table(f"Kilosort4: {HEADLINE}", ["s without plots", "s"], [row])
    score = bench.score(HEADLINE, folder / "kilosort4")
    counts = [score["well_detected"], score["false_positive"] + score["redundant"]]
    table("Its accuracy", ["well detected", "false + redundant"], [counts])


def estimate_error(folder: Path, phy: Path) -> float:
    """The mean absolute error of `estimated_accuracy`, over the units that score.py would pair."""
    from score import WINDOW_MS, agreement, aligned

    truth = np.load(folder / "truth.npz")
    true = truth["spike_samples"].astype(np.int64), np.unique(truth["spike_units"], return_inverse=True)[1]
    times, units = (np.load(phy / f"spike_{name}.npy").astype(np.int64) for name in ("times", "clusters"))
    per_ms = json.loads((folder / "info.json").read_text())["sample_rate"] / 1000
    actual = agreement(*true, aligned(*true, times, units, int(per_ms)), units, int(WINDOW_MS * per_ms)).max(axis=0)
    estimated = np.loadtxt(phy / "cluster_estimated_accuracy.tsv", skiprows=1)[: len(actual), 1]
    return float(np.nanmean(np.abs(estimated - actual)[actual > PAIRED]))


def accuracy(bench: Bench) -> None:
    def row(recording: Recording, phy: Path) -> list[object]:
        score = bench.score(recording, phy)
        error = estimate_error(bench.folder(recording), phy)
        shutil.rmtree(phy)
        well, both = score["well_detected"], score["good_and_well_detected"]
        lost = sum(of - found for found, of in map(score["well_detected_by_snr"].get, ("8-15", "15-inf")))
        shares = (f"{both / of:.0%}" for of in (score["labelled_good"], well))
        return [recording, well, score["false_positive"] + score["redundant"], *shares, f"{error:.3f}", lost]

    sys.path.insert(0, str(bench.yardstick))
    header = ["recording", "well detected", "false + redundant", "of good, well detected", "of those, good"]
    with ThreadPoolExecutor() as pool:
        # One sort at a time, while the earlier ones are scored.
        rows = [pool.submit(row, own, bench.sort(own).phy) for own in SCORED]
        table("Accuracy", [*header, "error of the estimate", "lost above SNR 8"], (own.result() for own in rows))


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
    timed = bench.sort(SMALL, "--device", "host", RAYON_NUM_THREADS="2")
    table(f"On 2 threads: {SMALL}", ["s", "CPU s"], [[f"{timed.seconds:.1f}", f"{timed.cpu_seconds:.0f}"]])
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


class Part(NamedTuple):
    """One that times nothing may run while the recordings of the others are being made."""

    run: Callable[[Bench], None]
    recordings: Sequence[Recording] = ()
    is_timed: bool = True


PARTS = {
    "memory": Part(memory, is_timed=False),
    "speed": Part(speed, (LONG, SPARSE[0], HEADLINE)),
    "kilosort": Part(kilosort, (HEADLINE,)),
    "clustering": Part(clustering),
    "accuracy": Part(accuracy, SCORED),
    "operations": Part(operations),
    "host": Part(host, (SMALL,)),
}


def run_parts(bench: Bench, parts: Sequence[Part]) -> None:
    recordings = dict.fromkeys(recording for part in parts for recording in part.recordings)
    with ThreadPoolExecutor(MADE_AT_ONCE) as pool:
        made = pool.map(bench.folder, recordings)
        for part in parts:
            if not part.is_timed:
                part.run(bench)
        list(made)
    for part in parts:
        if part.is_timed:
            part.run(bench)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(PARTS)}; by default all")
    parser.add_argument("--spikecube", type=Path, required=True, help="the command, built with cuda and wgpu")
    parser.add_argument("--operations", type=Path, required=True, help="the benchmarks of the operations")
    parser.add_argument("--memory", type=Path, required=True, help="the sorter's benchmark of memory")
    parser.add_argument("--yardstick", type=Path, required=True, help="the folder of make_recording.py and score.py")
    parser.add_argument(
        "--work", type=Path, required=True, help="a folder with room for 100 GB of recordings and results"
    )
    scipy_peer = Path(__file__).parent / "../crates/runtime-tests/benches/scipy_peer.py"
    parser.add_argument("--scipy-peer", type=Path, default=scipy_peer)
    parser.add_argument("--dspk", type=Path, help="the yardstick's dspk_peer, built")
    arguments = vars(parser.parse_args())
    parts = arguments.pop("parts") or list(PARTS)
    if unknown := set(parts) - set(PARTS):
        parser.error(f"unknown part {unknown.pop()}: choose from {', '.join(PARTS)}")
    arguments = {name: path and path.resolve() for name, path in arguments.items()}
    arguments["work"].mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=arguments["work"]) as results:
        run_parts(Bench(**arguments, results=Path(results)), [PARTS[part] for part in parts])


if __name__ == "__main__":
    main()
