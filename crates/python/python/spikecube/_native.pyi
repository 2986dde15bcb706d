import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn, TypeAlias, TypedDict, final, type_check_only

import numpy as np
from numpy.typing import NDArray

_Path: TypeAlias = str | os.PathLike[str]
_F64: TypeAlias = NDArray[np.float64]
_Floats: TypeAlias = NDArray[np.floating[Any]]
_Sections: TypeAlias = list[list[float]]
_Listed: TypeAlias = tuple[NDArray[np.uint32], NDArray[np.uint32], _F64]
_Near: TypeAlias = tuple[list[list[float]], list[int], float, int]
_Spikes: TypeAlias = tuple[list[int], list[int]]
_Pair: TypeAlias = tuple[int, int]
_Parameters: TypeAlias = tuple[int, int | None, float, int | None, str, bool]

VERSION: str

@final
class Device:
    def __new__(cls, name: str) -> Device: ...
    @property
    def name(self) -> str: ...
    def release_memory(self) -> None: ...

@final
class Array:
    def __new__(cls, device: Device, values: _Floats) -> Array: ...
    @property
    def shape(self) -> _Pair: ...
    @property
    def dtype(self) -> str: ...
    @property
    def device(self) -> Device: ...
    def download(self) -> _Floats: ...

@final
class Causal:
    def __new__(cls, first: Array, sos: _Sections, steady: bool) -> Causal: ...
    def apply(self, traces: Array) -> Array: ...

@type_check_only
class Described(TypedDict):
    probe: _Path | None
    stream: str | None
    sample_rate: float | None
    channels: int | None
    dtype: str | None
    uv_per_bit: float | None
    offset: int | None
    bad_channels: list[int]
    shank: int | None
    tetrodes: bool

@type_check_only
class Timed(TypedDict):
    file: str
    frames: int
    sample_rate: float
    start_s: float | None

@type_check_only
class Layout(TypedDict):
    sample_rate: float
    frames: int
    stored_channels: int
    columns: Sequence[int]
    dtype: str
    boundaries: list[int]
    probe: tuple[list[list[float]], list[int]] | None
    uv_per_bit: list[float] | None
    sample_shifts: list[float] | None
    segments: list[Timed]
    files: Sequence[str]
    offset: int
    fingerprint: str | None
    warnings: list[str]

@final
class Files:
    def __new__(cls, paths: Sequence[_Path], described: Described) -> Files: ...

@final
class Reader:
    def __new__(cls, read: Callable[[int, int], NDArray[np.uint8]], layout: Layout) -> Reader: ...
    def described(self, described: Described, name: _Path) -> Reader: ...

@type_check_only
class ProbeOutcome(TypedDict):
    name: str
    warnings: list[str]
    failure: Exception | None

@type_check_only
class Outcome(TypedDict):
    sample_rate: float
    times: NDArray[np.uint64]
    spike_units: NDArray[np.uint32]
    units: list[tuple[str, int, int, list[float]]]
    metric_names: list[str]
    blanked: list[_Pair]
    warnings: list[str]
    seconds: list[tuple[str, float]]

def devices() -> list[str]: ...
def design(
    family: str, order: int, ripple_db: float, kind: str, cutoffs: tuple[float, float], rate: float
) -> _Sections: ...
def notch(frequency: float, quality: float, rate: float) -> _Sections: ...
def zero_phase(traces: Array, sos: _Sections, edge: str, padding: int) -> Array: ...
def fir(traces: Array, taps: list[float], centre: int, flip: bool, edge: str) -> Array: ...
def gaussian(traces: Array, sigma: float, edge: str) -> Array: ...
def median(traces: Array, window: int, edge: str) -> Array: ...
def teager_kaiser(traces: Array, lag: int, edge: str) -> Array: ...
def reference(traces: Array, operator: str, groups: list[int], masked: list[int]) -> Array: ...
def resample(traces: Array, up: int, down: int, taps: list[float] | None, edge: str) -> Array: ...
def decimate(traces: Array, factor: int, kind: str) -> Array: ...
def delay(traces: Array, delays: list[float], radius: int, edge: str) -> Array: ...
def subtract_template(
    traces: Array,
    shape: Sequence[int],
    template: list[float],
    centre: int,
    events: list[int],
    max_lag: int,
    scale: bool,
) -> tuple[Array, NDArray[np.int64], NDArray[np.bool_]]: ...
def neighbours(near: _Near) -> list[list[int]]: ...
def noise_level(traces: Array) -> _F64: ...
def candidates(traces: Array, heights: list[float], polarity: str, range: _Pair) -> _Listed: ...
def find_peaks(
    traces: Array,
    minima: bool,
    ranges: Sequence[tuple[float, float]],
    distance: int,
    window: int | None,
    width_depth: float,
) -> tuple[_Listed, _F64, _F64]: ...
def detect(
    traces: Array, heights: list[float], near: _Near, polarity: str, exclusion: int, range: _Pair
) -> _Listed: ...
def snippets(
    traces: Array, spikes: _Spikes, near: _Near, window: _Pair, align: bool, radius: int, subtract_mean: bool
) -> tuple[Array, NDArray[np.uint32]]: ...
def fit_basis(traces: Array, spikes: _Spikes, window: _Pair, components: int) -> _F64: ...
def features(traces: Array, spikes: _Spikes, near: _Near, window: _Pair, components: list[float]) -> Array: ...
def hdbscan(
    device: Device, points: _Floats, parameters: _Parameters
) -> tuple[NDArray[np.int32], _F64, _F64, _F64, _F64, _F64]: ...
def hdbscan_predict(
    device: Device, fitted: _Floats, new: _Floats, tree: _F64, core_distances: list[float], parameters: _Parameters
) -> tuple[NDArray[np.int32], _F64]: ...
def settings(changes: str) -> str: ...
def sort(
    recording: Files | Reader,
    device: Device,
    folder: _Path | None,
    overwrite: bool,
    settings: str,
    range_s: tuple[float | None, float | None],
    memory_budget: int | None,
    events: str | list[list[float]],
    progress: Callable[[str, int, int], object] | None,
) -> Outcome: ...
def sort_run(
    paths: Sequence[_Path],
    described: Described,
    device: Device,
    folder: _Path,
    overwrite: bool,
    settings: str,
    range_s: tuple[float | None, float | None],
    memory_budget: int | None,
    events: str | list[list[float]],
    progress: Callable[[str, int, int], object] | None,
) -> list[ProbeOutcome]: ...
def other_formats(paths: Sequence[_Path], described: Described) -> list[tuple[str, Path]] | None: ...
def reworded(message: str) -> str: ...
def command(arguments: list[str]) -> NoReturn: ...
