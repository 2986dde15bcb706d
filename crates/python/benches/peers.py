"""Times calls from Python, and k-means and Gaussian mixtures beside PyTorch and scikit-learn.

    python peers.py [--device cuda:0] [--scale 1] [calls] [torch] [sklearn]

Each result is printed as it comes, in ms. A part that fails is reported, and the others still run.
"""

import argparse
import functools
import importlib
import math
import statistics
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

import spikecube as sc

Job = Callable[[], None]

# The sizes of docs/performance.md.
CHANNELS, SAMPLES, SPIKES, EVENTS = 384, 1_800_000, 200_000, 6000
NEIGHBOURS, BEFORE, AFTER, COMPONENTS = 16, 20, 41, 6
# The noise repeats with this prime period, which is quick to make.
PERIOD = 4_000_037
ITERATIONS, HOST_ITERATIONS = 20, 3
# scikit-learn's mixture would take minutes on all the points, so both sides fit this share on the host.
HOST_MIXTURE_SHARE = 0.1
# As spikecube: the candidates for each seed, and what is added to each variance.
TRIALS, REGULARISATION = 6, 1e-6
# Untimed calls go on for this long, to compile kernels and raise a GPU's clock. The timed ones end after as long again.
WARM_S = 0.2
FEWEST_CALLS, MOST_CALLS = 3, 21


class Size(NamedTuple):
    sets: int
    points: int
    dimensions: int
    clusters: int

    def scaled(self, scale: float) -> "Size":
        if self.sets > 1:
            return self._replace(sets=max(2, round(self.sets * scale)))
        return self._replace(points=round(self.points * scale))

    def __str__(self) -> str:
        return f"{self.sets} x {self.points} x {self.dimensions}, {self.clusters} clusters"


SIZES = [Size(1, 1_000_000, 16, 64), Size(400, 5000, 8, 4)]


def median_ms(call: Callable[..., object], wait: Job, make: Callable[[], tuple[Any, ...]] = tuple) -> float:
    """The median of synchronised calls. `make` gives each its arguments, off the clock."""

    def once() -> float:
        arguments = make()
        wait()
        start = time.perf_counter()
        call(*arguments)
        wait()
        return time.perf_counter() - start

    once()
    warm = time.perf_counter() + WARM_S
    while time.perf_counter() < warm:
        once()
    times: list[float] = []
    while len(times) < FEWEST_CALLS or len(times) < MOST_CALLS and sum(times) < WARM_S:
        times.append(once())
    return 1e3 * statistics.median(times)


def calls(device: str, scale: float) -> Iterator[Job]:
    random, samples = np.random.default_rng(0), round(SAMPLES * scale)
    traces = sc.to_device(np.resize(random.standard_normal(PERIOD, np.float32), (CHANNELS, samples)), device)
    channel = np.arange(CHANNELS)
    positions = np.column_stack([np.array([43, 11, 59, 27])[channel % 4], 20 * (channel // 2)])
    near = sc.Neighbourhoods(positions, max_channels=NEIGHBOURS)
    times = np.sort(random.integers(50, samples - 50, round(SPIKES * scale)))
    listed = times, random.integers(CHANNELS, size=len(times))
    basis = random.standard_normal((COMPONENTS, BEFORE + AFTER))
    template = random.standard_normal((CHANNELS, BEFORE + AFTER))
    event = np.arange(round(EVENTS * scale))
    events = np.sort(100 + 299 * event + 7919 * event**2 % 293)

    def job(name: str, call: Callable[..., object], make: Callable[[], tuple[Any, ...]] = tuple) -> Job:
        return lambda: print(f"{name}: {median_ms(call, lambda: sc.synchronize(device), make):.2f}")

    def fresh() -> tuple[sc.DeviceArray]:
        return (sc.common_reference(traces, "average"),)

    def snippets(samples: Any, channels: Any) -> object:
        return sc.extract_snippets(traces, samples, channels, near, before=BEFORE, after=AFTER, align=True)

    def features(samples: Any, channels: Any) -> object:
        return sc.svd_features(traces, samples, channels, near, basis, before=BEFORE)

    held = sc.spikes_to_device(*listed, device)
    for call in snippets, features:
        yield job(f"{call.__name__}, NumPy spikes", call, lambda: listed)
        yield job(f"{call.__name__}, spikes on the device", call, lambda: held)
    yield job("template filter", lambda: sc.template_filter(traces, template, events, centre=BEFORE))
    yield job(
        "template filter, overwrite=True",
        lambda own: sc.template_filter(own, template, events, centre=BEFORE, overwrite=True),
        fresh,
    )
    yield job("common median", lambda: sc.common_reference(traces))
    yield job("common median, overwrite=True", lambda own: sc.common_reference(own, overwrite=True), fresh)


@functools.cache
def blobs(size: Size) -> NDArray[np.float32]:
    """``[set, point, dimension]``: blobs of unit variance, with centres uniform in [-10, 10]."""
    random = np.random.default_rng(0)
    centres = random.uniform(-10, 10, (size.sets, size.clusters, size.dimensions)).astype(np.float32)
    picks = random.integers(size.clusters, size=(size.sets, size.points))
    points: NDArray[np.float32] = centres[np.arange(size.sets)[:, None], picks]
    return points + random.standard_normal(points.shape, np.float32)


def our_fit(model: str, points: ArrayLike, clusters: int, iterations: int, device: str) -> list[Any]:
    """Checks, seeding and `iterations`, to the centres or components on the host. Labels stay, as PyTorch's do."""
    if model == "k-means":
        return sc.kmeans_sets(points, clusters, max_iterations=iterations, tolerance=0, device=device)
    mixture = sc.GaussianMixture(clusters, tol=0, max_iter=iterations, kmeans_iter=0, device=device)
    return mixture.set_params(covariance_type=model).fit_sets(points)  # type: ignore[no-any-return]


def our_score(model: str, fits: list[Any], points: NDArray[np.float32]) -> float:
    """The inertia, or the log-likelihood, for each point."""
    if model == "k-means":
        return float(np.mean([fit.inertia for fit in fits])) / int(points.shape[1])
    return float(np.mean([densities.mean() for _, densities in sc.GaussianMixture.score_sets(fits, points)]))


class TorchPeer:
    """Both fits in float32 on resident ``[set, point, dimension]``, by batched products, with no wait in a loop."""

    def __init__(self, points: NDArray[np.float32], clusters: int, device: str) -> None:
        self.torch: Any = importlib.import_module("torch")
        self.points, self.clusters = self.torch.from_numpy(points).to(device), clusters

    def wait(self) -> None:
        if self.points.is_cuda:
            self.torch.cuda.synchronize(self.points.device)

    def distances(self, centres: Any) -> Any:
        """``[set, point, centre]``, squared and less each point's own square."""
        return self.torch.baddbmm(centres.square().sum(2)[:, None], self.points, centres.mT, alpha=-2)

    def seeds(self) -> Any:
        """Greedy k-means++."""
        torch, points = self.torch, self.points
        torch.manual_seed(0)
        sets, squares = torch.arange(len(points), device=points.device), points.square().sum(2)
        seeds = [points[:, 0]]
        nearest = (self.distances(points[:, :1])[:, :, 0] + squares).clamp_(min=0)
        for _ in range(1, self.clusters):
            sums = nearest.cumsum(1)
            draws = torch.rand(len(points), TRIALS, device=points.device) * sums[:, -1:]
            tried = points[sets[:, None], torch.searchsorted(sums, draws).clamp_(max=points.shape[1] - 1)]
            left = torch.baddbmm(squares[:, None] + tried.square().sum(2)[:, :, None], tried, points.mT, alpha=-2)
            left = torch.minimum(left, nearest[:, None])
            best = left.sum(2).argmin(1)
            seeds.append(tried[sets, best])
            nearest = left[sets, best].clamp_(min=0)
        return torch.stack(seeds, 1)

    def members(self, labels: Any) -> Any:
        return self.points.new_zeros(*labels.shape[:2], self.clusters).scatter_(2, labels, 1.0)

    def kmeans(self, centres: Any, scatter: bool) -> float:
        """Sums each cluster's points by atomic additions, or by a product."""
        torch = self.torch
        counted = torch.nn.functional.pad(self.points, (0, 1), value=1.0)
        for _ in range(ITERATIONS):
            labels = self.distances(centres).argmin(2, keepdim=True)
            if scatter:
                sums = counted.new_zeros(len(counted), self.clusters, counted.shape[2])
                sums.scatter_add_(1, labels.expand_as(counted), counted)
            else:
                sums = self.members(labels).mT @ counted
            centres = torch.where(sums[:, :, -1:] > 0, sums[:, :, :-1] / sums[:, :, -1:], centres)
        return float((self.distances(centres).min(2).values + self.points.square().sum(2)).mean())

    def mixture(self, centres: Any, full: bool) -> float:
        """A log density is linear in the products of a point's coordinates, so each step is one matrix product."""
        torch, points = self.torch, self.points
        dimensions = points.shape[2]
        identity = torch.eye(dimensions, device=points.device)
        rows, columns = (torch.ones_like(identity).triu() if full else identity).nonzero().T
        terms = torch.cat([points[:, :, rows] * points[:, :, columns], points, torch.ones_like(points[:, :, :1])], 2)
        factors = torch.where(rows == columns, -0.5, -1.0)
        shares = self.members(self.distances(centres).argmin(2, keepdim=True))
        for iteration in range(ITERATIONS + 1):
            moments = shares.mT @ terms
            counts = moments[:, :, -1:] + 1e-6
            means = moments[:, :, len(rows) : -1] / counts
            spread = moments[:, :, : len(rows)] / counts - means[:, :, rows] * means[:, :, columns]
            if full:
                covariances = points.new_zeros(*means.shape, dimensions)
                covariances[:, :, columns, rows] = spread
                factor = torch.linalg.cholesky_ex(covariances + REGULARISATION * identity).L
                whitening = torch.linalg.solve_triangular(factor, identity, upper=False)
                precisions = whitening.mT @ whitening
                quadratic, linear = precisions[:, :, rows, columns], (precisions @ means[..., None])[..., 0]
                log_volume = factor.diagonal(dim1=2, dim2=3).log().sum(2, keepdim=True)
            else:
                quadratic = 1 / (spread + REGULARISATION)
                linear, log_volume = quadratic * means, -0.5 * quadratic.log().sum(2, keepdim=True)
            constant = (counts / points.shape[1]).log() - log_volume - 0.5 * (linear * means).sum(2, keepdim=True)
            densities = terms @ torch.cat([factors * quadratic, linear, constant], 2).mT
            if iteration < ITERATIONS:
                shares = densities.softmax(2)
        return float(densities.logsumexp(2).mean()) - 0.5 * int(dimensions) * math.log(math.tau)


def beside_torch(model: str, size: Size, device: str) -> None:
    points = blobs(size)
    fit = functools.partial(our_fit, model, sc.points_to_device(points, device), size.clusters, device=device)
    ours, start = (median_ms(functools.partial(fit, count), lambda: None) for count in (ITERATIONS, 0))
    from_host = median_ms(lambda: our_fit(model, points, size.clusters, ITERATIONS, device), lambda: None)
    score = our_score(model, fit(ITERATIONS), points)
    print(f"{model}, {size}, {ITERATIONS} iterations")
    print(f"  spikecube, resident: {ours:.1f}, of which {start:.1f} to check, seed and download; score {score:.3f}")
    print(f"  spikecube, from a host array: {from_host:.1f}")
    if model == "k-means":
        print(f"  spikecube, resident, labels read: {median_ms(lambda: fit(ITERATIONS)[0].labels, lambda: None):.1f}")
    peer = TorchPeer(points, size.clusters, device if device.startswith("cuda") else "cpu")
    seeds, seeding = peer.seeds(), median_ms(peer.seeds, peer.wait)
    if model == "k-means":
        ways = [functools.partial(peer.kmeans, seeds, scatter) for scatter in (False, True)]
    else:
        ways = [functools.partial(peer.mixture, seeds, model == "full")]
    theirs = min(median_ms(way, peer.wait) for way in ways)
    print(f"  PyTorch, resident: {seeding + theirs:.1f}, of which {seeding:.1f} to seed; score {ways[0]():.3f}")
    print(f"  times as fast: {(seeding + theirs) / ours:.1f} in all, {theirs / (ours - start):.1f} in the iterations")


def beside_sklearn(model: str, size: Size) -> None:
    from sklearn import cluster, mixture

    points = blobs(size)
    options = {"max_iter": HOST_ITERATIONS, "tol": 0, "random_state": 0}
    if model == "k-means":
        peer = cluster.KMeans(size.clusters, n_init=1, **options)
    else:
        peer = mixture.GaussianMixture(size.clusters, covariance_type=model, init_params="k-means++", **options)
    # A first fit starts the threads of each.
    few = points[:1, : 20 * size.clusters]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        peer.fit(few[0])
        start = time.perf_counter()
        for one in points:
            peer.fit(one)
        theirs = time.perf_counter() - start
    our_fit(model, few, size.clusters, HOST_ITERATIONS, "host")
    start = time.perf_counter()
    our_fit(model, points, size.clusters, HOST_ITERATIONS, "host")
    ours = time.perf_counter() - start
    print(
        f"{model}, {size}, seeding and {HOST_ITERATIONS} iterations: host {1e3 * ours:.0f}, "
        f"scikit-learn {1e3 * theirs:.0f}; {theirs / ours:.1f} times as fast"
    )


def torch_jobs(device: str, scale: float) -> Iterator[Job]:
    for size in SIZES:
        for model in "k-means", "full", "diag":
            yield functools.partial(beside_torch, model, size.scaled(scale), device)


def sklearn_jobs(device: str, scale: float) -> Iterator[Job]:
    for size in SIZES:
        yield functools.partial(beside_sklearn, "k-means", size.scaled(scale))
        yield functools.partial(beside_sklearn, "full", size.scaled(scale * HOST_MIXTURE_SHARE))


PARTS = {"calls": calls, "torch": torch_jobs, "sklearn": sklearn_jobs}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; by default all")
    parser.add_argument("--device", help="by default SPIKECUBE_DEVICE, else auto")
    parser.add_argument("--scale", type=float, default=1.0, help="the share of the samples, points and sets")
    asked = parser.parse_args()
    if unknown := set(asked.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    device, start = sc.to_device([0.0], asked.device).device, time.perf_counter()
    failures = []

    def attempt(job: Job) -> None:
        try:
            job()
        except Exception as failure:
            traceback.print_exc(file=sys.stdout)
            failures.append(repr(failure))

    def run_part(name: str) -> None:
        for job in PARTS[name](device, asked.scale):
            attempt(job)

    for name in asked.parts or PARTS:
        print(f"== {name}, on {'host' if name == 'sklearn' else device}, at {time.perf_counter() - start:.0f} s")
        attempt(functools.partial(run_part, name))
        attempt(lambda: sc.release_memory(device))
    print(f"== {len(failures)} failed, at {time.perf_counter() - start:.0f} s")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
