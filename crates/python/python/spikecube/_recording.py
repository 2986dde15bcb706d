"""A SpikeInterface recording as a source of samples for the sorter."""

import contextlib
import itertools
import json
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from spikeinterface.core import BaseRecording, BinaryFolderRecording
from spikeinterface.core.zarrextractors import ZarrRecordingExtractor

from . import _catgt, _native
from ._checks import for_each_channel, numbered
from ._stored import stored_as
from ._times import timed_segments

Shifts = Literal["auto"] | ArrayLike | None

# The types that the sorter reads, and those that fit one of them.
_SORTED_AS = {"int8": "int16", "uint8": "int16", "float16": "float32"} | {
    name: name for name in ("int16", "uint16", "int32", "float32")
}
_MICRONS = {"um": 1.0, "mm": 1e3, "m": 1e6}
# As in the sorter: without positions, this many channels are taken for one bundle of wires.
MOST_UNPLACED = 8


@dataclass(frozen=True)
class Reading:
    """How to read a recording, and what is known of it besides."""

    shifts: Shifts = "auto"
    parallel: bool = False
    # Whether a keyword or flag places the channels.
    has_layout: bool = False
    # Each channel's place in its group, where that is not the order of the recording.
    ranks: NDArray[np.integer[Any]] | None = None
    # For a recording that was opened by name: the path of each segment, and text that changes with its samples.
    names: list[str] | None = None
    fingerprint: str | None = None
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Opened:
    """A recording as a source. `starts` has the first frame of each segment, and `columns` that of each channel."""

    recording: BaseRecording
    reader: _native.Reader
    starts: list[int]
    columns: tuple[int, ...]


class Frames:
    """Reads the segments, joined end to end, in a type that the sorter takes and in the columns of any binary file."""

    def __init__(self, recording: BaseRecording, parallel: bool) -> None:
        self._recording = recording
        # Some readers seek in one open file, or keep a cache that no lock guards.
        self._turn = contextlib.nullcontext() if parallel else threading.Lock()
        lengths = (int(recording.get_num_samples(segment)) for segment in range(recording.get_num_segments()))
        self.starts = [0, *itertools.accumulate(lengths)]
        stored = np.dtype(recording.get_dtype())
        if stored.kind not in "iuf":
            raise ValueError(f"the recording has the dtype {stored}: give one of integers or floats")
        self.dtype = np.dtype(_SORTED_AS.get(stored.name, "float32"))
        self.stored = stored_as(recording, self.dtype)
        # A wider type's offset would use up the digits of float32. The sorter removes any offset in the end.
        self._baseline = None
        if stored.name not in _SORTED_AS and self.starts[-1]:
            first = np.concatenate(list(self._pieces(0, min(self.starts[-1], 1001))))
            self._baseline = np.nan_to_num(np.median(first, axis=0), posinf=0, neginf=0)

    def _pieces(self, first: int, end: int) -> Iterator[NDArray[Any]]:
        for segment, (opens, closes) in enumerate(itertools.pairwise(self.starts)):
            low, high = max(first, opens) - opens, min(end, closes) - opens
            if low >= high:
                continue
            with self._turn:
                traces = np.asarray(self._recording.get_traces(segment_index=segment, start_frame=low, end_frame=high))
            if traces.shape != (wanted := (high - low, self._recording.get_num_channels())):
                raise ValueError(
                    f"get_traces gave the shape {traces.shape} for frames {low} to {high} of segment {segment}, "
                    f"not {wanted}: check that the recording's files are whole"
                )
            yield traces

    def __call__(self, first: int, frames: int) -> NDArray[np.uint8]:
        pieces = list(self._pieces(first, first + frames))
        traces = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
        if self._baseline is not None:
            traces = traces - self._baseline
        if self.stored.width > traces.shape[1]:
            # Phy's channel map, and the model, then count the file's own columns.
            own, traces = traces, np.zeros((frames, self.stored.width), self.dtype)
            traces[:, self.stored.columns] = own
        return np.ascontiguousarray(traces, self.dtype).reshape(-1).view(np.uint8)


Placed = tuple[list[list[float]], list[int]]


def _bundles(recording: BaseRecording, reading: Reading, warnings: list[str]) -> Placed | None:
    """Positions for a recording with no probe: each group is a shank of two columns."""
    channels = recording.get_num_channels()
    groups, ranks = np.array(numbered("the property group", recording.get_channel_groups(), channels)), reading.ranks
    if reading.has_layout:
        return None
    if ranks is None:
        if np.bincount(groups).max() > MOST_UNPLACED:
            if reading.names is not None:
                fix = "give --probe, which may be a table of channel,shank, or --tetrodes"
                warnings.append(f"the recording does not say where its {channels} channels are: {fix}")
                return None
            if groups.any():
                raise ValueError(f"the recording has no probe, and a group of over {MOST_UNPLACED}: call its set_probe")
            raise ValueError(f"the recording does not say where its {channels} channels are: call its set_probe")
        if not groups.any():
            return None
        ranks = np.array([np.sum(groups[:channel] == group) for channel, group in enumerate(groups)])
    warnings.append("the recording has no probe: each group of channels was taken for one bundle, 20 µm apart")
    return np.column_stack([200.0 * groups + 20 * (ranks % 2), 20 * (ranks // 2)]).tolist(), groups.tolist()


def _probe(recording: BaseRecording, warnings: list[str]) -> Placed:
    """Positions in µm, and a shank for each combination of group, probe and shank."""
    channels = recording.get_num_channels()
    groups = np.array(numbered("the property group", recording.get_channel_groups(), channels))
    contacts = recording.get_probegroup().to_numpy(complete=True)
    contacts = contacts[np.argsort(contacts["device_channel_indices"])]
    keys = [
        numbered(key, contacts[key], channels) for key in ("probe_index", "shank_ids") if key in contacts.dtype.names
    ]
    shanks = np.unique(np.column_stack([groups, *keys]), axis=0, return_inverse=True)[1].ravel()
    positions = np.column_stack([contacts[axis] for axis in "xyz" if axis in contacts.dtype.names])
    positions = positions * np.array([[_MICRONS[unit]] for unit in contacts["si_units"]])
    if positions.shape[1] == 3:
        extents = np.max([np.ptp(positions[shanks == shank], axis=0) for shank in np.unique(shanks)], axis=0)
        flattest = 2 - int(np.argmin(extents[::-1]))
        if extents[flattest] > 1:
            warnings.append(f"the probe's shanks are not flat along any axis: {'xyz'[flattest]} was left out")
        positions = np.delete(positions, flattest, axis=1)
    return positions.tolist(), shanks.tolist()


def _lineage(recording: BaseRecording) -> list[BaseRecording]:
    """The recording and all that it was made from, an original last."""
    found = [recording]
    for each in found:
        for value in each._kwargs.values():
            values = (
                value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else [value]
            )
            found += [parent for parent in values if isinstance(parent, BaseRecording) and parent not in found]
    return found


def _history(recording: BaseRecording) -> bytes:
    """What a saved recording noted of the steps that made it. It is only searched for the names of classes."""
    if isinstance(recording, ZarrRecordingExtractor):
        return str(recording._root.attrs.get("provenance") or "").encode()
    if isinstance(recording, BinaryFolderRecording):
        return b"".join(path.read_bytes() for path in Path(recording._kwargs["folder_path"]).glob("provenance.*"))
    return b""


def _spikeglx_sources(step: Any, base: Path) -> Iterator[tuple[Path, str]]:
    """Each SpikeGLX folder or file, with its stream, in SpikeInterface's description of a step and its parents."""
    if isinstance(step, dict):
        name = str(step.get("class")).rpartition(".")[2]
        if name == "SpikeGLXRecordingExtractor":
            kwargs = step["kwargs"]
            yield base / kwargs["folder_path"], kwargs.get("stream_id") or kwargs.get("stream_name") or ".ap"
        elif name == "CompressedBinaryIblExtractor":
            yield base / (step["kwargs"].get("cbin_file_path") or step["kwargs"]["folder_path"]), ".ap"
        step = list(step.values())
    if isinstance(step, list):
        for part in step:
            yield from _spikeglx_sources(part, base)


def _is_aligned_by_catgt(lineage: list[BaseRecording], warnings: list[str]) -> bool:
    """SpikeInterface sets inter_sample_shift by the type of the probe, whatever has been done to the file."""
    found: set[_catgt.Alignment] = set()
    for each in lineage:
        step: Any = {"class": type(each).__name__, "kwargs": each._kwargs}
        base = Path()
        if isinstance(each, ZarrRecordingExtractor):
            base = Path(each._kwargs["folder_path"])
            step = each._root.attrs.get("provenance")
        elif isinstance(each, BinaryFolderRecording):
            base = Path(each._kwargs["folder_path"])
            step = [json.loads(path.read_bytes()) for path in base.glob("provenance.json")]
        for source, stream in _spikeglx_sources(step, base):
            found |= _catgt.alignments(source, stream)
    if "unaligned" in found and len(found) > 1:
        raise ValueError(
            "CatGT has aligned the channels in time in only some of the recording's files: read files of one kind, "
            "or give sample_shifts= as None or as the inter_sample_shift property"
        )
    if "assumed" in found:
        warnings.append(
            "CatGT is taken to have aligned the channels in time, as it does by default from version 2.2, but its "
            "metadata does not tell: if it did not, pass inter_sample_shift as sample_shifts="
        )
    return bool(found) and "unaligned" not in found


def sample_shifts(recording: BaseRecording, given: Shifts, warnings: list[str]) -> list[float] | None:
    """The shifts that are still to be undone. SpikeInterface keeps the property after it has undone them."""
    channels = recording.get_num_channels()
    if not isinstance(given, str):
        return None if given is None else for_each_channel("sample_shifts", given, channels)
    if given != "auto":
        raise ValueError(f"sample_shifts is {given!r}: give 'auto', None, or a number for each channel")
    shifts = recording.get_property("inter_sample_shift")
    if shifts is None:
        return None
    lineage = _lineage(recording)
    history = b"".join(map(_history, lineage))
    if b"PhaseShiftRecording" in history or any(type(each).__name__ == "PhaseShiftRecording" for each in lineage):
        return None
    if _is_aligned_by_catgt(lineage, warnings):
        return None
    # The history of a copy of a copy stops at the first copy.
    is_whole = history and b"BinaryFolderRecording" not in history and b"ZarrRecording" not in history
    is_copy = isinstance(lineage[-1], BinaryFolderRecording | ZarrRecordingExtractor)
    if is_copy and lineage[-1].is_filtered() and not is_whole:
        warnings.append(
            "the recording was saved after filtering, so its inter_sample_shift was taken to be undone: if it was not, "
            "pass it as sample_shifts="
        )
        return None
    # A shift is a share of the sampling period, and resampling leaves the property as it was.
    scale = recording.sampling_frequency / lineage[-1].sampling_frequency
    return for_each_channel("inter_sample_shift", np.nan_to_num(shifts) * scale, channels)


def open_recording(recording: BaseRecording, reading: Reading) -> Opened:
    """The recording as a source, with all its channels."""
    frames, channels = Frames(recording, reading.parallel), recording.get_num_channels()
    stored, segments = frames.stored, recording.get_num_segments()
    gains = recording.get_channel_gains()
    warnings = list(reading.warnings)
    names = reading.names or (stored.files if len(stored.files) == segments else [""] * segments)
    layout: _native.Layout = {
        "sample_rate": float(recording.sampling_frequency),
        "frames": frames.starts[-1],
        "stored_channels": stored.width,
        "columns": stored.columns,
        "dtype": frames.dtype.name,
        "boundaries": frames.starts[1:-1],
        "probe": _probe(recording, warnings) if recording.has_probe() else _bundles(recording, reading, warnings),
        "uv_per_bit": None if gains is None else for_each_channel("gain_to_uV", gains, channels),
        "sample_shifts": sample_shifts(recording, reading.shifts, warnings),
        "segments": timed_segments(recording, names, warnings),
        "files": stored.files,
        "offset": stored.offset,
        "fingerprint": reading.fingerprint,
        "warnings": warnings,
    }
    return Opened(recording, _native.Reader(frames, layout), frames.starts[:-1], stored.columns)
