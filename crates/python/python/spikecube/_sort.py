"""The sorter."""

from __future__ import annotations

import contextlib
import json
import os
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from . import _native
from ._arrays import open_device
from ._checks import flag, real_array, require, whole, whole_or_none

if TYPE_CHECKING:
    from spikeinterface.core import BaseRecording, BaseSorting

    from ._recording import Shifts

AnyPath = str | os.PathLike[str]
Progress = Callable[[str, int, int], object]

_MOST_BYTES = 2**62


def default_settings() -> dict[str, Any]:
    """Every setting of `sort`, with its default."""
    defaults: dict[str, Any] = json.loads(_native.settings("{}"))
    return defaults


def settings_json(changes: Mapping[str, object]) -> str:
    """All the settings, once `changes` have been checked."""

    def plain(value: object) -> object:
        value = value.item() if isinstance(value, np.generic) else value
        # JSON has no infinity or NaN. As text, they and other strays get the message of a value of the wrong type.
        is_plain = np.isfinite(value) if isinstance(value, float) else isinstance(value, int | str)
        return value if is_plain else repr(value)

    return _native.settings(json.dumps({name: plain(value) for name, value in changes.items()}))


def plain_events(events: AnyPath | ArrayLike | None) -> str | list[list[float]]:
    """The absolute path of a file of events, or each one's onset and duration."""
    if events is None:
        return []
    if isinstance(events, str | os.PathLike):
        return os.path.abspath(events)
    advice = "give a path, onsets in seconds, or rows of an onset and a duration"
    try:
        shape = np.shape(events)
    except ValueError:
        raise ValueError(f"events has rows of different lengths: {advice}") from None
    if not shape or shape[1:] not in ((), (1,), (2,)):
        raise ValueError(f"events has the shape {shape}: {advice}")
    array = real_array("events", events, 1, 2)
    if array.dtype.kind == "b":
        raise ValueError(f"events has the dtype bool: {advice}")
    if shape[1:] != (2,):
        array = np.column_stack([array, np.zeros(len(array))])
    rows: list[list[float]] = array.astype(np.float64).tolist()
    return rows


@contextlib.contextmanager
def _observed(progress: bool | Progress) -> Iterator[Progress | None]:
    if callable(progress) or not progress:
        yield progress if callable(progress) else None
        return
    from tqdm.auto import tqdm

    with tqdm(unit="chunk") as bar:

        def show(stage: str, done: int, total: int) -> None:
            if (stage, total) != (bar.desc, bar.total) or done < bar.n:
                bar.set_description_str(stage, refresh=False)
                bar.reset(total)
            bar.update(done - bar.n)

        yield show


def _bytes(budget: int | str | None) -> int | None:
    if not isinstance(budget, str):
        return whole_or_none("memory_budget", budget, _MOST_BYTES)
    size = re.fullmatch(r"(\d{1,20}(?:\.\d*)?) *(?:([kmgt])i?)?b?", budget.strip().lower())
    if size is None:
        raise ValueError(f"memory_budget is {budget!r}: give bytes, or a size such as '4GiB'")
    # As for the command, 4G, 4GB and 4GiB are one size.
    unit = 1024 ** " kmgt".index(size[2] or " ")
    return whole("memory_budget", int(float(size[1]) * unit), _MOST_BYTES)


def _dtype_name(dtype: DTypeLike) -> str:
    try:
        return str(np.dtype(dtype))
    except TypeError:
        return str(dtype)


def _sorting(outcome: _native.Outcome, starts: list[int], recording: BaseRecording | None) -> BaseSorting:
    from spikeinterface.core import NumpySorting
    from spikeinterface.core.base import minimum_spike_dtype

    times, units, opens = outcome["times"].astype(np.int64), outcome["units"], np.array(starts)
    spikes = np.zeros(len(times), minimum_spike_dtype)
    spikes["segment_index"] = np.searchsorted(opens, times, side="right") - 1
    spikes["sample_index"], spikes["unit_index"] = times - opens[spikes["segment_index"]], outcome["spike_units"]
    sorting = NumpySorting(spikes, outcome["sample_rate"], np.arange(len(units)), num_segments=len(starts))
    sorting.annotate(**{f"spikecube_{key}": dict(outcome)[key] for key in ("warnings", "blanked")})
    sorting.annotate(spikecube_seconds=dict(outcome["seconds"]))
    if recording is not None:
        sorting.register_recording(recording)

    labels = np.array([unit[0] for unit in units], str)
    channels, shanks = np.array([unit[1:3] for unit in units], int).reshape(-1, 2).T
    properties = {"quality": labels, "channel": channels, "shank": shanks}
    properties["num_spikes"] = np.bincount(outcome["spike_units"], minlength=len(units))
    properties |= {name: np.array([unit[3][at] for unit in units]) for at, name in enumerate(outcome["metric_names"])}
    if recording is not None:
        properties["main_channel_id"] = recording.channel_ids[channels]
        if (groups := recording.get_channel_groups()) is not None:
            properties["group"] = groups[channels]
    for name, values in properties.items():
        sorting.set_property(name, values)
    return sorting


def sort(
    recording: BaseRecording | AnyPath | Sequence[AnyPath],
    folder: AnyPath | None = None,
    *,
    device: str | None = None,
    start: float | None = None,
    end: float | None = None,
    events: AnyPath | ArrayLike | None = None,
    overwrite: bool = False,
    memory_budget: int | str | None = None,
    progress: bool | Progress = False,
    sample_shifts: Shifts = "auto",
    parallel_reads: bool = False,
    probe: AnyPath | None = None,
    stream: str | None = None,
    sample_rate: float | None = None,
    channels: int | None = None,
    dtype: DTypeLike | None = None,
    uv_per_bit: float | None = None,
    offset: int | None = None,
    **settings: float | bool | str,
) -> BaseSorting:
    """Sorts a recording, and gives a SpikeInterface sorting with each unit's label, channel and metrics.

    Parameters
    ----------
    recording
        A SpikeInterface recording, whose segments are sorted together; or a data file, a metadata file or a folder; or
        several of those, which are joined into one segment.
    folder
        Where to write a Phy folder and ``report.html``. By default nothing is written.
    device
        By default ``$SPIKECUBE_DEVICE``, else ``"auto"``.
    start, end
        The part to sort, in seconds from the first sample, with segments joined end to end.
    events
        The stimuli whose artefacts are to be subtracted, in seconds as `start` counts them: onsets of shape ``[n]``,
        onsets and durations of shape ``[n, 2]``, or a text, CSV or ``.npy`` file of either.
    overwrite
        Whether to replace a finished sort in `folder`.
    memory_budget
        The most of the device's memory to use, in bytes or as ``"4GiB"``.
    progress
        Whether to show a bar; or a function of the stage, the steps done and all its steps.
    sample_shifts
        For a SpikeInterface recording: how late each channel is sampled, as a share of a period. ``"auto"`` takes its
        ``inter_sample_shift``, unless ``phase_shift`` has undone that.
    parallel_reads
        For a SpikeInterface recording: whether its ``get_traces`` may run in several threads at once.
    probe, stream, sample_rate, channels, dtype, uv_per_bit, offset
        For a path: what its metadata does not say, as the command's flags do.
    **settings
        Any of `default_settings`.

    Raises
    ------
    ValueError
        On bad input, such as a path with no file. A read or write that fails is an `OSError`, and a failing device
        a `RuntimeError`. What ``get_traces`` or `progress` raises comes through unchanged.
    """
    require("spikeinterface", "spikecube.sort")
    from spikeinterface.core import BaseRecording

    from ._recording import reader

    checked, budget = settings_json(settings), _bytes(memory_budget)
    stimuli = plain_events(events)
    described = (
        probe,
        stream,
        sample_rate,
        whole_or_none("channels", channels),
        None if dtype is None else _dtype_name(dtype),
        uv_per_bit,
        whole_or_none("offset", offset, _MOST_BYTES),
    )
    source: _native.Files | _native.Reader
    if isinstance(recording, BaseRecording):
        if any(value is not None for value in described):
            raise ValueError(
                "probe, stream, sample_rate, channels, dtype, uv_per_bit and offset describe a path: a SpikeInterface "
                "recording takes them from set_probe and the like"
            )
        lazy, (source, starts) = recording, reader(recording, sample_shifts, parallel_reads)
    else:
        paths: Sequence[Any] = recording if isinstance(recording, list | tuple) else [recording]
        if not all(isinstance(path, str | os.PathLike) for path in paths):
            raise ValueError(
                f"recording is a {type(recording).__name__}: give paths or one SpikeInterface recording, such as "
                "NumpyRecording of an array or append_recordings of several"
            )
        if not (isinstance(sample_shifts, str) and sample_shifts == "auto"):
            raise ValueError("sample_shifts is for a SpikeInterface recording: a path's metadata gives its own")
        lazy, source, starts = None, _native.Files(paths, *described), [0, 0]

    with _observed(progress) as observer:
        outcome = _native.sort(
            source,
            open_device(device),
            folder,
            flag("overwrite", overwrite),
            checked,
            (start, end),
            budget,
            stimuli,
            observer,
        )
    for message in outcome["warnings"]:
        warnings.warn(message, stacklevel=2)
    return _sorting(outcome, starts[:-1], lazy)
