"""The plain binary files, if there are any, in which Phy can find a SpikeInterface recording's very frames."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from spikeinterface.core import (
    AppendSegmentRecording,
    BaseRecording,
    ChannelSliceRecording,
    ConcatenateSegmentRecording,
)


@dataclass(frozen=True)
class Stored:
    """Files of interleaved frames of `width` columns, among which `columns` are the recording's channels."""

    files: tuple[str, ...]
    offset: int
    dtype: np.dtype[Any]
    width: int
    columns: tuple[int, ...]


def _joined(parts: list[Stored | None]) -> Stored | None:
    """Phy has one layout for all its files."""
    known = [part for part in parts if part is not None]
    if len(known) < len(parts) or len({replace(part, files=()) for part in known}) != 1:
        return None
    return replace(known[0], files=tuple(file for part in known for file in part.files))


def _of_neo_segment(recording: BaseRecording, segment: int) -> Stored | None:
    reader = recording.neo_reader
    stream = reader.header["signal_streams"][recording.stream_index]
    buffer = reader.get_analogsignal_buffer_description(recording.block_index, segment, stream["buffer_id"])
    if buffer["type"] != "raw" or buffer.get("time_axis", 0) != 0 or buffer["order"] != "C":
        return None
    path, offset, dtype = Path(buffer["file_path"]).absolute(), int(buffer["file_offset"]), np.dtype(buffer["dtype"])
    frames, width = map(int, buffer["shape"])
    # Phy takes all the rest of a file for frames.
    if (path.stat().st_size - offset) // (width * dtype.itemsize) != frames:
        return None
    chosen = reader._stream_buffer_slice[stream["id"]]
    columns = np.arange(width)[slice(None) if chosen is None else chosen]
    return Stored((str(path),), offset, dtype, width, tuple(columns.tolist()))


def _find(recording: BaseRecording) -> Stored | None:
    if isinstance(recording, ChannelSliceRecording):
        whole = _find(recording.get_parent())
        return whole and replace(whole, columns=tuple(whole.columns[at] for at in recording._parent_channel_indices))
    if isinstance(recording, AppendSegmentRecording | ConcatenateSegmentRecording):
        return _joined([_find(part) for part in recording._kwargs["recording_list"]])
    if recording.is_binary_compatible():
        binary, width = recording.get_binary_description(), recording.get_num_channels()
        files = tuple(str(Path(path).absolute()) for path in binary["file_paths"])
        stored = Stored(files, int(binary["file_offset"]), np.dtype(binary["dtype"]), width, tuple(range(width)))
        return stored if binary["time_axis"] == 0 else None
    if hasattr(recording, "neo_reader") and recording.neo_reader.has_buffer_description_api():
        segments = range(recording.get_num_segments())
        return None if recording.inverted_gain else _joined([_of_neo_segment(recording, at) for at in segments])
    return None


def stored_as(recording: BaseRecording, dtype: np.dtype[Any]) -> Stored:
    """Where the frames are stored as `dtype`; else in no file, with just the recording's channels."""
    stored = _find(recording)
    # The sorter takes channels in stored order.
    if stored and stored.dtype == dtype and np.all(np.diff(stored.columns) > 0):
        return stored
    channels = recording.get_num_channels()
    return Stored((), 0, dtype, channels, tuple(range(channels)))
