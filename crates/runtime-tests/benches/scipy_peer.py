"""Time SciPy and NumPy on the work that the `operations` benchmarks give the host.

    python scipy_peer.py [--channels 384] [--samples 1800000] [--only REGEX]

One JSON line per operation, with the median wall time of calls on float32 noise. Each operation is split over as many
threads as this process has cores; NumPy and SciPy release the GIL inside their loops. The numbers of events and spikes
are those of a minute, scaled to the samples.
"""

import argparse
import json
import os
import re
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

# The pool below uses every core, so BLAS must not start threads of its own.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np
import scipy
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import signal

Floats = NDArray[np.float32]
Indices = NDArray[np.int64]
Call = Callable[[], object]

RATE, MINUTE, HEIGHT = 30_000, 1_800_000, 3.5
SPIKES, NEIGHBOURS, WIDTH, BEFORE, RADIUS, COMPONENTS, MAX_LAG = 200_000, 16, 61, 20, 5, 6, 8
THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
POOL = ThreadPoolExecutor(THREADS)


def in_pieces(length: int, most: int, work: Callable[[slice], object]) -> Call:
    """A call that gives each thread work, in pieces of at most `most`, so that temporaries stay in the caches."""
    size = max(1, min(most, length // THREADS))
    return lambda: list(POOL.map(work, (slice(first, first + size) for first in range(0, length, size))))


def by_channel(traces: Floats, work: Callable[[Floats], object]) -> Call:
    return in_pieces(len(traces), 500_000 // traces.shape[1], lambda rows: work(traces[rows]))


def minima(rows: Floats) -> object:
    channels, times = np.divmod(np.flatnonzero(rows <= -HEIGHT), rows.shape[1])
    inner = (times > 0) & (times < rows.shape[1] - 1)
    channels, times = channels[inner], times[inner]
    values = rows[channels, times]
    peaks = (rows[channels, times - 1] > values) & (values <= rows[channels, times + 1])
    return channels[peaks], times[peaks], values[peaks]


def common_median(traces: Floats) -> Call:
    """Into a second array, since the median of traces that were referenced before is easier to find."""
    out = np.empty_like(traces)

    def work(times: slice) -> None:
        frames = traces[:, times].T.copy()
        np.subtract(traces[:, times], np.median(frames, axis=1, overwrite_input=True), out=out[:, times])

    return in_pieces(traces.shape[1], 250_000 // len(traces), work)


def template_filter(traces: Floats, events: Indices, template: Floats) -> Call:
    """Events in order, in place. Threads take runs of events that overlap no other run."""
    starts = np.sort(events) - BEFORE - MAX_LAG
    starts = starts[(starts >= 0) & (starts + WIDTH + 2 * MAX_LAG <= traces.shape[1])]
    runs = np.split(starts, np.flatnonzero(np.diff(starts) >= WIDTH + 2 * MAX_LAG) + 1)
    energy = np.einsum("ct,ct->c", template, template)
    taps = np.arange(WIDTH)
    diagonals = taps, taps + np.arange(2 * MAX_LAG + 1)[:, None]

    def work(some: slice) -> None:
        for start in np.concatenate(runs[some]):
            products = template.T @ traces[:, start : start + WIDTH + 2 * MAX_LAG]
            first = start + products[diagonals].sum(axis=1).argmax()
            window = traces[:, first : first + WIDTH]
            window -= np.maximum(np.vecdot(window, template) / energy, 0)[:, None] * template

    return in_pieces(len(runs), 64, work)


def spikes(traces: Floats, rng: np.random.Generator) -> Iterator[tuple[str, Call]]:
    channels, samples = traces.shape
    count, neighbours = SPIKES * samples // MINUTE, min(NEIGHBOURS, channels)
    starts = np.sort(rng.integers(RADIUS, samples - WIDTH - RADIUS, count))[:, None]
    rows = rng.integers(channels - neighbours + 1, size=(count, 1)) + np.arange(neighbours)
    basis = rng.standard_normal((WIDTH, COMPONENTS), dtype=np.float32)
    lags = np.arange(-RADIUS, RADIUS + 1)
    window = signal.windows.blackmanharris(2 * RADIUS + 3)[1:-1]

    def shifted(some: slice) -> object:
        wide = sliding_window_view(traces, WIDTH + 2 * RADIUS, axis=1)[rows[some], starts[some] - RADIUS]
        before, trough, after = wide[:, 0, RADIUS + BEFORE - 1 : RADIUS + BEFORE + 2].T
        shifts = np.clip((before - after) / (2 * (before - 2 * trough + after)), -0.5, 0.5)
        taps = (np.sinc(lags - shifts[:, None]) * window).astype(np.float32)
        taps /= taps.sum(axis=1, keepdims=True)
        # Each spike's taps as a banded matrix, which makes its shift one product.
        bands = sliding_window_view(np.pad(taps, ((0, 0), (WIDTH - 1, WIDTH - 1))), WIDTH + 2 * RADIUS, axis=1)
        return wide @ np.ascontiguousarray(bands[:, ::-1]).mT

    def features(some: slice) -> object:
        return sliding_window_view(traces, WIDTH, axis=1)[rows[some], starts[some]].reshape(-1, WIDTH) @ basis

    yield "snippets_sinc", in_pieces(count, 128, shifted)
    yield "svd_features", in_pieces(count, 256, features)


def operations(traces: Floats, rng: np.random.Generator) -> Iterator[tuple[str, Call]]:
    sos = signal.butter(3, (300, 6000), "bandpass", fs=RATE, output="sos").astype(np.float32)
    yield "peak_candidates", by_channel(traces, minima)
    yield from spikes(traces, rng)
    yield "bandpass", by_channel(traces, partial(signal.sosfiltfilt, sos, axis=1))
    yield "common_median", common_median(traces)
    for up, down in (1, 12), (5, 6):
        yield f"resample_poly_{up}_{down}", by_channel(traces, partial(signal.resample_poly, up=up, down=down, axis=1))
    yield "median", by_channel(traces, partial(np.median, axis=1))

    # These change the traces, so they come last.
    template = rng.standard_normal((len(traces), WIDTH), dtype=np.float32)
    sparse, dense = np.arange(6_000), np.arange(60_000)
    yield "template_sparse", template_filter(traces, 100 + sparse * 299 + sparse**2 * 7_919 % 293, template)
    yield "template_dense", template_filter(traces, 100 + (dense**2 * 7_919 + dense * 104_729) % 1_799_801, template)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--channels", type=int, default=384)
    parser.add_argument("--samples", type=int, default=MINUTE)
    parser.add_argument("--repeats", type=int, default=3, help="timed calls, after one that warms up")
    parser.add_argument("--only", default="", metavar="REGEX", help="the operations to time")
    args = parser.parse_args()
    if args.channels < 1 or args.samples < 1000 or args.repeats < 1:
        parser.error("give at least 1 channel, 1000 samples and 1 repeat")

    rng = np.random.default_rng(0)
    traces = np.resize(rng.standard_normal(4_000_037, dtype=np.float32), (args.channels, args.samples))
    setting = {"shape": traces.shape, "threads": THREADS, "numpy": np.__version__, "scipy": scipy.__version__}
    for name, call in operations(traces, rng):
        if re.search(args.only, name):
            times = []
            for _ in range(1 + args.repeats):
                start = time.perf_counter()
                call()
                times.append(1e3 * (time.perf_counter() - start))
            print(json.dumps({"op": name, "ms": round(statistics.median(times[1:]), 3), **setting}), flush=True)


if __name__ == "__main__":
    main()
