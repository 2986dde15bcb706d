"""Measure `spikecube live` on a recording of the yardstick, and print a line of JSON for each result.

    python xtask/live.py target/release/spikecube ../shared/yardstick data/drift --device cuda

A model is sorted from the first half. Each part then works on the second half:

    offline  scores the Python package's `apply` of the model
    afresh   scores a sort of its own, which needs only the command
    live     scores `spikecube live`, unpaced, and gives its share of the well-detected units of the two above
    delay    writes the frames to the standard input a millisecond at a time, at the recording's speed, and times each
             line that comes back from the moment at which the block with its peak was due; if it feeds all that is
             scored, it is scored too
"""

import argparse
import json
import os
import select
import shlex
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Spikes = NDArray[np.int64]  # [spike, (sample, unit)]

PARTS = ("offline", "afresh", "live", "delay")
BLOCK_S = 1e-3
READ_BYTES = 1 << 16


def report(part: str, **results: object) -> None:
    print(json.dumps({"part": part, **results}), flush=True)


def run(*command: object) -> subprocess.CompletedProcess[bytes]:
    done = subprocess.run([str(word) for word in command], capture_output=True)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr.decode()[-2000:]}")
    return done


def parse(lines: bytes) -> Spikes:
    return np.array(lines.split(), dtype=float).reshape(-1, 3)[:, :2].astype(np.int64)


def summary(messages: bytes) -> list[str]:
    """What the command said of itself at the end, and its warnings."""
    return [line for line in messages.decode().splitlines() if line.startswith("warning") or " spikes in " in line]


@dataclass
class Bench:
    args: argparse.Namespace
    info: dict[str, Any]
    work: Path

    @property
    def half(self) -> int:
        return int(self.info["samples"]) // 2

    def seconds(self, frames: int) -> float:
        return frames / float(self.info["sample_rate"])

    def frames(self, seconds: float | None) -> range:
        """That much of the second half; by default all."""
        most = self.info["samples"] - self.half
        return range(self.half, self.half + (min(most, round(seconds * self.info["sample_rate"])) if seconds else most))

    def sort(self, name: str, *flags: object) -> Path:
        recording = self.args.recording
        described = ["--sample-rate", self.info["sample_rate"], "--probe", recording / "probe.json"]
        described += ["--uv-per-bit", self.info["uv_per_bit"], "--device", self.args.device]
        run(self.args.command, "sort", recording / "recording.bin", *described, *flags, "--out", self.work / name)
        return self.work / name

    def live(self, model: Path, flags: str) -> list[str]:
        return [
            str(self.args.command),
            "live",
            "--model",
            str(model),
            "--device",
            self.args.device,
            *shlex.split(flags),
        ]

    def score(self, spikes: Spikes, frames: range) -> dict[str, Any]:
        """As the yardstick scores it, against the neurons' spikes among those frames."""
        from score import score

        folder = Path(tempfile.mkdtemp(dir=self.work))
        truth = np.load(self.args.recording / "truth.npz")
        samples = truth["spike_samples"]
        inside = (samples >= frames.start) & (samples < frames.stop)
        np.savez(folder / "truth.npz", spike_samples=samples[inside], spike_units=truth["spike_units"][inside])
        (folder / "info.json").write_text(json.dumps(self.info))
        np.save(folder / "spike_times.npy", spikes[:, 0])
        np.save(folder / "spike_clusters.npy", spikes[:, 1])
        scores = score(folder, folder, align=True)
        return {name: scores[name] for name in ("well_detected", "mean_accuracy", "units_found", "spikes_found")}

    def compare(self, spikes: Spikes, frames: range, baselines: dict[str, int]) -> dict[str, Any]:
        """The scores, and their share of the well-detected units of each of the `baselines`."""
        scores = self.score(spikes, frames)
        shares = {f"share_of_{name}": round(scores["well_detected"] / max(of, 1), 3) for name, of in baselines.items()}
        return scores | shares

    def offline(self, model: Path, frames: range) -> Spikes:
        import spikecube

        sorting = spikecube.apply(
            spikecube.SortModel.load(model),
            self.args.recording / "recording.bin",
            sample_rate=self.info["sample_rate"],
            probe=self.args.recording / "probe.json",
            uv_per_bit=self.info["uv_per_bit"],
            device=self.args.device,
            start=self.seconds(frames.start),
            end=self.seconds(frames.stop),
        )
        spikes = sorting.to_spike_vector()
        return np.column_stack([spikes["sample_index"], spikes["unit_index"]])

    def afresh(self, frames: range) -> Spikes:
        folder = self.sort("afresh", "--start", self.seconds(frames.start), "--end", self.seconds(frames.stop))
        return np.column_stack([np.load(folder / f"spike_{name}.npy") for name in ("times", "clusters")])

    def unpaced(self, model: Path, flags: str, frames: range, baselines: dict[str, int]) -> None:
        stretch = ["--start", self.seconds(frames.start), "--end", self.seconds(frames.stop)]
        done = run(*self.live(model, flags), "--from", self.args.recording / "recording.bin", "--unpaced", *stretch)
        report("live", flags=flags, **self.compare(parse(done.stdout), frames, baselines), said=summary(done.stderr))

    def delay(self, model: Path, flags: str, frames: range, baselines: dict[str, int]) -> None:
        block = round(BLOCK_S * self.info["sample_rate"])
        frame_bytes = 2 * self.info["channels"]
        command = [*self.live(model, flags), "--from", "-", "--first-sample", str(frames.start)]
        messages = Path(tempfile.mkdtemp(dir=self.work), "messages")
        with (
            open(messages, "wb") as stderr,
            open(self.args.recording / "recording.bin", "rb") as recording,
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr, bufsize=0) as child,
        ):
            assert child.stdin and child.stdout
            while b"ready:" not in messages.read_bytes():
                if child.poll() is not None:
                    sys.exit(f"{' '.join(command)} failed:\n{messages.read_text()}")
                time.sleep(0.05)
            recording.seek(frames.start * frame_bytes)
            feeder = Feeder(child.stdin.fileno(), child.stdout.fileno())
            for at in range(len(frames) // block):
                feeder.feed(recording.read(block * frame_bytes), self.seconds((at + 1) * block))
            child.stdin.close()
            feeder.drain()
        spikes = parse(b"".join(feeder.pieces))
        samples = spikes[:, 0]
        heard = np.repeat(feeder.heard_s, [piece.count(b"\n") for piece in feeder.pieces])
        delays_ms = 1e3 * (heard - ((samples - frames.start) // block + 1) * self.seconds(block))
        shares = {"median_ms": 50, "p90_ms": 90, "p99_ms": 99, "most_ms": 100}
        quantiles = {name: round(float(np.percentile(delays_ms, share)), 2) for name, share in shares.items()}
        late_ms = round(1e3 * float(np.percentile(feeder.late_s, 99)), 2)
        said = summary(messages.read_bytes())
        scores = self.compare(spikes, frames, baselines) if baselines else {}
        report("delay", flags=flags, **quantiles, **scores, spikes=len(samples), feeder_p99_late_ms=late_ms, said=said)


class Feeder:
    """Writes to one pipe on time, and notes when each piece comes back from another. One thread does both."""

    def __init__(self, frames: int, lines: int) -> None:
        self.frames = frames
        self.lines = lines
        self.pieces: list[bytes] = []
        self.heard_s: list[float] = []
        self.late_s: list[float] = []
        os.set_blocking(frames, False)
        self.begun = time.perf_counter()

    def now_s(self) -> float:
        return time.perf_counter() - self.begun

    def read(self) -> bool:
        self.pieces.append(os.read(self.lines, READ_BYTES))
        self.heard_s.append(self.now_s())
        return bool(self.pieces[-1])

    def feed(self, block: bytes, due_s: float) -> None:
        while block:
            wait_s = due_s - self.now_s()
            writers, timeout_s = ([], wait_s) if wait_s > 0 else ([self.frames], None)
            readable, writable, _ = select.select([self.lines], writers, [], timeout_s)
            if readable and not self.read():
                sys.exit("spikecube live ended before its input did")
            if writable:
                block = block[os.write(self.frames, block) :]
        self.late_s.append(self.now_s() - due_s)

    def drain(self) -> None:
        while self.read():
            pass


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", type=Path, help="the spikecube program")
    parser.add_argument("yardstick", type=Path, help="the folder with score.py")
    parser.add_argument("recording", type=Path, help="a folder that make_tissue.py wrote")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--model", type=Path, help="a sort of the first half, if there is one already")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=["offline", "live", "delay"])
    parser.add_argument("--seconds", type=float, help="score only this much of the second half")
    parser.add_argument("--paced-seconds", type=float, help="measure the delay over only this much of it")
    parser.add_argument("--flags", action="append", help="more flags, as --flags='--step-ms 1'; each is one more run")
    args = parser.parse_args()
    if "offline" in args.parts and not all(map(find_spec, ("spikecube", "spikeinterface"))):
        parser.error("the part offline needs the Python package and SpikeInterface: install them, or give --parts")
    sys.path.insert(0, str(args.yardstick))
    with tempfile.TemporaryDirectory() as work:
        bench = Bench(args, json.loads((args.recording / "info.json").read_text()), Path(work))
        model = args.model or bench.sort("model", "--end", bench.seconds(bench.half))
        templates = json.loads((model / "sort_model.json").read_text())["model"]["templates"]["list"]
        report("model", device=args.device, channels=bench.info["channels"], templates=len(templates))
        scored = bench.frames(args.seconds)
        baselines = {}
        for part in ("offline", "afresh"):
            if part in args.parts:
                scores = bench.score(
                    bench.offline(model, scored) if part == "offline" else bench.afresh(scored), scored
                )
                report(part, **scores)
                baselines[part] = scores["well_detected"]
        for flags in args.flags or [""]:
            if "live" in args.parts:
                bench.unpaced(model, flags, scored, baselines)
            if "delay" in args.parts:
                paced = bench.frames(args.paced_seconds)
                bench.delay(model, flags, paced, baselines if paced == scored else {})


if __name__ == "__main__":
    main()
