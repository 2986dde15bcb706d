"""The sorter."""

from __future__ import annotations

import contextlib
import json
import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from . import _native
from ._arrays import open_device
from ._checks import flag, real_array, require, whole, whole_or_none

if TYPE_CHECKING:
    from spikeinterface.core import BaseRecording, BaseSorting

    from ._model import SortModel
    from ._recording import Opened, Shifts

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
    """The absolute path of a file of events, the name of a digital input, or each one's onset and duration."""
    if events is None:
        return []
    if isinstance(events, str | os.PathLike):
        is_line = isinstance(events, str) and re.fullmatch(r".+:\s*\d+\s*", events) and not os.path.exists(events)
        return os.fspath(events) if is_line else os.path.abspath(events)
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


def _listed(bad_channels: Iterable[int | str] | None) -> list[Any]:
    if bad_channels is None:
        return []
    if isinstance(bad_channels, str | bytes) or not isinstance(bad_channels, Iterable):
        raise ValueError(f"bad_channels is {bad_channels!r}: give a list, as [3, 7]")
    return list(bad_channels)


def _bad_columns(opened: Opened, bad_channels: list[Any]) -> list[int]:
    """The columns of a SpikeInterface recording's channels, from their ids or, where those are text, their indices."""
    ids = opened.recording.channel_ids
    columns = dict(zip(ids.tolist(), opened.columns))
    if ids.dtype.kind not in "iu":
        columns |= dict(enumerate(opened.columns))
    for channel in bad_channels:
        if isinstance(channel, bool | np.bool_) or channel not in columns:
            raise ValueError(f"bad_channels has {channel!r}: give some of the recording's channel_ids")
    return [columns[channel] for channel in bad_channels]


def _described(
    probe: AnyPath | None, stream: str | None, shank: int | None, tetrodes: bool, bad_channels: Iterable[Any] = ()
) -> _native.Described:
    return {
        "probe": probe,
        "stream": stream,
        "sample_rate": None,
        "channels": None,
        "dtype": None,
        "uv_per_bit": None,
        "offset": None,
        "bad_channels": [whole("a channel of bad_channels", channel) for channel in bad_channels],
        "shank": whole_or_none("shank", shank),
        "tetrodes": flag("tetrodes", tetrodes),
    }


def _paths(recording: object) -> Sequence[AnyPath]:
    paths: Sequence[Any] = recording if isinstance(recording, list | tuple) else [recording]
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        raise ValueError(
            f"recording is a {type(recording).__name__}: give paths or one SpikeInterface recording, such as "
            "NumpyRecording of an array or append_recordings of several"
        )
    return paths


def _open_paths(
    paths: Sequence[AnyPath], described: _native.Described
) -> tuple[_native.Files | _native.Reader, Opened | None]:
    """What spikecube cannot read itself may be in a format that SpikeInterface reads."""
    try:
        return _native.Files(paths, described), None
    except ValueError:
        if (formats := _native.other_formats(paths, described)) is None:
            raise
    from ._formats import open_by_name

    try:
        opened = open_by_name(formats, described["stream"], described["probe"] is not None or described["tetrodes"])
    except ValueError as refusal:
        raise ValueError(_native.reworded(str(refusal))) from refusal.__cause__
    return opened.reader.described(described, formats[0][1]), opened


def _sorting(outcome: _native.Outcome, opened: Opened | None, by_name: bool) -> BaseSorting:
    from spikeinterface.core import NumpySorting
    from spikeinterface.core.base import minimum_spike_dtype

    starts = opened.starts if opened else [0]
    times, units, opens = outcome["times"].astype(np.int64), outcome["units"], np.array(starts)
    spikes = np.zeros(len(times), minimum_spike_dtype)
    spikes["segment_index"] = np.searchsorted(opens, times, side="right") - 1
    spikes["sample_index"] = times - opens[spikes["segment_index"]]
    ids = np.array(outcome["unit_ids"], np.int64)
    spikes["unit_index"] = np.searchsorted(ids, outcome["spike_units"])
    sorting = NumpySorting(spikes, outcome["sample_rate"], ids, num_segments=len(starts))
    sorting.annotate(**{f"spikecube_{key}": dict(outcome)[key] for key in ("warnings", "blanked")})
    sorting.annotate(spikecube_seconds=dict(outcome["seconds"]))
    # A file that was opened by name is closed again, so that `write_nwb` can add to it.
    if opened is not None and not by_name:
        sorting.register_recording(opened.recording)

    labels = np.array([unit[0] for unit in units], str)
    channels, shanks = np.array([unit[1:3] for unit in units], int).reshape(-1, 2).T
    properties = {"quality": labels, "channel": channels, "shank": shanks}
    properties["num_spikes"] = np.bincount(spikes["unit_index"], minlength=len(units))
    properties |= {name: np.array([unit[3][at] for unit in units]) for at, name in enumerate(outcome["metric_names"])}
    properties |= {name: np.array(values) for name, values in (outcome["identities"] or {}).items()}
    properties |= {f"{name}_by_file": np.reshape(values, (len(ids), -1)) for name, values in outcome["by_file"].items()}
    if opened is not None:
        indices = np.searchsorted(opened.columns, channels)
        properties["channel"] = channels if by_name else indices
        properties["main_channel_id"] = opened.recording.channel_ids[indices]
        if (groups := opened.recording.get_channel_groups()) is not None:
            properties["group"] = groups[indices]
    for name, values in properties.items():
        sorting.set_property(name, values)
    return sorting


def describe_raw(
    described: _native.Described,
    sample_rate: float | None,
    channels: int | None,
    dtype: DTypeLike | None,
    uv_per_bit: float | None,
    offset: int | None,
) -> None:
    """Adds what a raw file does not say of itself."""
    described["sample_rate"] = sample_rate
    described["channels"] = whole_or_none("channels", channels)
    described["dtype"] = None if dtype is None else _dtype_name(dtype)
    described["uv_per_bit"] = uv_per_bit
    described["offset"] = whole_or_none("offset", offset, _MOST_BYTES)


@dataclass(frozen=True)
class Job:
    """A recording with its checked keywords."""

    native: _native.Job
    opened: Opened | None
    by_name: bool

    def sorting(self, outcome: _native.Outcome) -> BaseSorting:
        for message in outcome["warnings"]:
            warnings.warn(message, stacklevel=3)
        return _sorting(outcome, self.opened, self.by_name)


def job_of(
    caller: str,
    recording: BaseRecording | AnyPath | Sequence[AnyPath],
    /,
    *,
    device: str | None = None,
    start: float | None = None,
    end: float | None = None,
    events: AnyPath | ArrayLike | None = None,
    bad_channels: Iterable[int | str] | None = None,
    shank: int | None = None,
    tetrodes: bool = False,
    memory_budget: int | str | None = None,
    sample_shifts: Shifts = "auto",
    parallel_reads: bool = False,
    probe: AnyPath | None = None,
    stream: str | None = None,
    sample_rate: float | None = None,
    channels: int | None = None,
    dtype: DTypeLike | None = None,
    uv_per_bit: float | None = None,
    offset: int | None = None,
    **settings: Any,
) -> Job:
    require("spikeinterface", caller)
    from spikeinterface.core import BaseRecording

    from ._recording import Reading, open_recording

    checked, budget = settings_json(settings), _bytes(memory_budget)
    stimuli = plain_events(events)
    bad, by_name = _listed(bad_channels), not isinstance(recording, BaseRecording)
    described = _described(probe, stream, shank, tetrodes, bad if by_name else ())
    source: _native.Files | _native.Reader
    if by_name:
        paths = _paths(recording)
        if not (isinstance(sample_shifts, str) and sample_shifts == "auto"):
            raise ValueError("sample_shifts is for a SpikeInterface recording: a path's metadata gives its own")
        describe_raw(described, sample_rate, channels, dtype, uv_per_bit, offset)
        source, opened = _open_paths(paths, described)
    else:
        if any(value is not None for value in (probe, stream, sample_rate, channels, dtype, uv_per_bit, offset)):
            raise ValueError(
                "probe, stream, sample_rate, channels, dtype, uv_per_bit and offset describe a path: a SpikeInterface "
                "recording takes them from set_probe and the like"
            )
        opened = open_recording(recording, Reading(sample_shifts, parallel_reads, has_layout=tetrodes))
        described["bad_channels"] = _bad_columns(opened, bad)
        source = opened.reader.described(described, "the recording")

    native: _native.Job = {
        "recording": source,
        "device": open_device(device),
        "settings": checked,
        "range_s": (start, end),
        "memory_budget": budget,
        "events": stimuli,
    }
    return Job(native, opened, by_name)


def _earlier(model: object) -> _native.Model | AnyPath | None:
    from ._model import SortModel

    if isinstance(model, SortModel):
        return model._model
    if model is None or isinstance(model, str | os.PathLike):
        return model
    raise TypeError(f"model is a {type(model).__name__}: give the folder of an earlier sort, or a SortModel")


def sort(
    recording: BaseRecording | AnyPath | Sequence[AnyPath],
    folder: AnyPath | None = None,
    *,
    model: SortModel | AnyPath | None = None,
    overwrite: bool = False,
    progress: bool | Progress = False,
    **keywords: Any,
) -> BaseSorting:
    """Sorts a recording, and gives a SpikeInterface sorting with each unit's label, channel and metrics.

    Parameters
    ----------
    recording
        A SpikeInterface recording, whose segments are sorted together; or a data file, a metadata file or a folder; or
        several of those, which are joined into one segment. A path in a format that only SpikeInterface reads, such as
        NWB, is opened through it, and keeps its segments. For several probes, see `sort_run`.
    folder
        Where to write a Phy folder and ``report.html``. By default nothing is written.
    model
        The folder of an earlier day's sort of the same probe, or its `SortModel`. Neurons that are found again keep
        their ids, and the properties ``identity``, ``identity_candidate`` and ``identity_confidence`` say which. The
        next day can follow this one's `folder`.
    overwrite
        Whether to replace a finished sort in `folder`.
    progress
        Whether to show a bar; or a function of the stage, the steps done and all its steps.

    Other Parameters
    ----------------
    device
        By default ``$SPIKECUBE_DEVICE``, else ``"auto"``.
    start, end
        The part to sort, in seconds from the first sample, with segments joined end to end.
    events
        The stimuli whose artefacts are to be subtracted, in seconds as `start` counts them: onsets of shape ``[n]``,
        onsets and durations of shape ``[n, 2]``, or a text, CSV or ``.npy`` file of either. With a run's folder,
        it may name a digital input, as ``"nidq:3"``, and times count through the gaps between its files.
    bad_channels
        Channels to leave out. Of a path, its columns, from 0; of a SpikeInterface recording, its channel ids or,
        where those are text, their indices.
    shank
        The one shank to sort, as the property ``shank`` counts them.
    tetrodes
        Whether each four channels in a row are a tetrode. It takes the place of a probe.
    memory_budget
        The most of the device's memory to use, in bytes or as ``"4GiB"``.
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
    earlier = _earlier(model)
    job = job_of("spikecube.sort", recording, **keywords)
    with _observed(progress) as observer:
        outcome = _native.sort(job.native, folder, flag("overwrite", overwrite), earlier, observer)
    return job.sorting(outcome)


def sort_run(
    run: AnyPath | Sequence[AnyPath],
    folder: AnyPath,
    *,
    model: AnyPath | None = None,
    device: str | None = None,
    start: float | None = None,
    end: float | None = None,
    events: AnyPath | ArrayLike | None = None,
    shank: int | None = None,
    tetrodes: bool = False,
    overwrite: bool = False,
    memory_budget: int | str | None = None,
    progress: bool | Progress = False,
    probe: AnyPath | None = None,
    stream: str | None = None,
    **settings: float | bool | str,
) -> dict[str, Path]:
    """Sorts every probe of a SpikeGLX run or an Open Ephys session, and gives each one's Phy folder by its name.

    Those lie in `folder`, and their ``spike_seconds.npy`` are on the first probe's clock. The same call resumes an
    unfinished run. `run` is its folder, or the folders of its gates, and `model` is the `folder` of an earlier day's
    run. The other arguments are those of `sort`.

    Raises
    ------
    ValueError, OSError, RuntimeError
        As `sort` does. A probe's failure is raised once the others are sorted.
    """
    checked, budget = settings_json(settings), _bytes(memory_budget)
    with _observed(progress) as observer:
        outcomes = _native.sort_run(
            _paths(run),
            _described(probe, stream, shank, tetrodes),
            open_device(device),
            folder,
            flag("overwrite", overwrite),
            checked,
            (start, end),
            budget,
            plain_events(events),
            model,
            observer,
        )
    for outcome in outcomes:
        for message in outcome["warnings"]:
            warnings.warn(f"{outcome['name']}: {message}", stacklevel=2)
    if failures := {outcome["name"]: outcome["failure"] for outcome in outcomes if outcome["failure"] is not None}:
        first = next(iter(failures.values()))
        causes = "".join(f"\n  {name}: {failure}" for name, failure in failures.items())
        raise type(first)(f"{len(failures)} of the {len(outcomes)} probes could not be sorted{causes}") from first
    return {outcome["name"]: Path(folder, outcome["name"]) for outcome in outcomes}
