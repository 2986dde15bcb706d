"""The readers of recordings, and Phy folders. None needs SpikeInterface."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import _native
from ._checks import (
    flag,
    index_array,
    packed,
    reals,
    train_of,
    whole,
)
from ._sort import AnyPath, _described, _paths, describe_raw


class RecordingFiles:
    """A SpikeGLX, Open Ephys, mtscomp or raw recording, opened as `sort` opens a path.

    Each array has an entry for each neural channel, and is None where the files do not say. `columns` are the stored
    ones, `positions` are in µm, and `sample_shifts` are shares of a period.
    """

    def __init__(
        self,
        path: AnyPath | Sequence[AnyPath],
        *,
        probe: AnyPath | None = None,
        stream: str | None = None,
        shank: int | None = None,
        tetrodes: bool = False,
        sample_rate: float | None = None,
        channels: int | None = None,
        dtype: DTypeLike | None = None,
        uv_per_bit: float | None = None,
        offset: int | None = None,
    ) -> None:
        described = _described(probe, stream, shank, tetrodes)
        describe_raw(described, sample_rate, channels, dtype, uv_per_bit, offset)
        self._files = _native.Files.for_reading(_paths(path), described)
        facts = self._files.facts()
        positions, shanks = facts["probe"] or (None, None)
        self._width: int = facts["stored_channels"]
        self.sample_rate: float = facts["sample_rate"]
        self.num_samples: int = facts["frames"]
        self.dtype: np.dtype[Any] = np.dtype(facts["dtype"])
        self.files: list[Path] = facts["files"]
        self.columns: NDArray[np.int64] = np.array(facts["columns"], np.int64)
        self.positions = _optional(positions)
        self.shanks = _optional(shanks)
        self.uv_per_bit = _optional(facts["uv_per_bit"])
        self.sample_shifts = _optional(facts["sample_shifts"])
        for message in facts["warnings"]:
            warnings.warn(_native.reworded(message), stacklevel=2)

    def read(self, start: int = 0, end: int | None = None) -> NDArray[Any]:
        """The neural channels from sample `start` to before `end`, as stored: ``[channel, sample]``."""
        end = self.num_samples if end is None else whole("end", end, self.num_samples)
        start = whole("start", start, end)
        frames = np.empty((end - start, self._width), self.dtype)
        self._files.read(start, frames.reshape(-1).view(np.uint8))
        return frames.T[self.columns]


def _optional(values: ArrayLike | None) -> NDArray[Any] | None:
    return None if values is None else np.array(values)


def write_phy(
    folder: AnyPath,
    recording: RecordingFiles,
    samples: ArrayLike,
    units: ArrayLike,
    templates: ArrayLike,
    *,
    before: int,
    amplitudes: ArrayLike | None = None,
    positions: ArrayLike | None = None,
    labels: Sequence[str] | None = None,
    metrics: Mapping[str, ArrayLike] | None = None,
    overwrite: bool = False,
) -> None:
    """Writes any sorter's spikes, in the order of time, as a Phy folder. It appears whole or not at all.

    `templates` are ``[unit, channel, sample]``, with the spike at sample `before`. Each spike may have an amplitude and
    an ``(x, y)``, and each unit `metrics` and a label: ``"good"``, ``"mua"`` (the default) or ``"noise"``.
    """
    if not isinstance(recording, RecordingFiles):
        raise TypeError(f"recording is a {type(recording).__name__}: give spikecube.RecordingFiles(path)")
    dense = packed("templates", templates, np.float32, 3)
    if dense.shape[1] != len(recording.columns):
        raise ValueError(
            f"templates has the shape {dense.shape}: give [unit, {len(recording.columns)} channels, sample]"
        )
    verdicts = ["mua"] * len(dense) if labels is None else list(labels)
    if len(verdicts) != len(dense):
        raise ValueError(f"labels has {len(verdicts)} values for {len(dense)} templates: give one for each")
    places = None if positions is None else packed("positions", positions, np.float32, 2)
    if places is not None and places.shape[1] != 2:
        raise ValueError(f"positions has the shape {places.shape}: give a row (x, y) for each spike")
    found = {
        "samples": train_of("samples", samples, recording.num_samples),
        "units": index_array("units", units, len(dense)),
        "templates": dense,
        "before": whole("before", before),
        "labels": verdicts,
        "amplitudes": None if amplitudes is None else packed("amplitudes", amplitudes, np.float32, 1),
        "positions": places,
        "metrics": [(name, reals(name, values)) for name, values in (metrics or {}).items()],
    }
    for message in _native.write_phy(folder, recording._files, found, flag("overwrite", overwrite)):
        warnings.warn(message, stacklevel=2)


class PhyFolder(NamedTuple):
    """Spikes in the order of time, with their units after any curation. What the folder lacks is None or empty."""

    sample_rate: float
    samples: NDArray[np.int64]
    units: NDArray[np.int64]
    amplitudes: NDArray[np.float32] | None
    positions: NDArray[np.float32] | None
    spike_templates: NDArray[np.uint32] | None
    templates: NDArray[np.float32] | None
    """``[template, channel, sample]``, whitened as stored."""
    labels: dict[int, str]
    metrics: dict[str, dict[int, float]]


def read_phy(folder: AnyPath) -> PhyFolder:
    """Reads a folder that spikecube, Kilosort or Phy wrote. ``params.py`` is not run."""
    held = _native.read_phy(folder)
    held["samples"] = held["samples"].astype(np.int64)
    held["units"] = held["units"].astype(np.int64)
    if held["positions"] is not None:
        held["positions"] = held["positions"].reshape(-1, 2)
    if held["templates"] is not None:
        values, shape = held["templates"]
        held["templates"] = values.reshape(shape).transpose(0, 2, 1)
    return PhyFolder(**held)
