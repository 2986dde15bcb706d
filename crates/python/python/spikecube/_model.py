"""What a sort has learnt: fitting it, storing it, and applying it."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._checks import (
    flag,
)
from ._motion import Motion, motion_of
from ._sort import AnyPath, Progress, _observed, job_of

if TYPE_CHECKING:
    from spikeinterface.core import BaseRecording, BaseSorting


class UnitTemplate(NamedTuple):
    """A template's unit, if it has one; its columns of the recording, the main one first; and its whitened mean."""

    unit: int | None
    channels: list[int]
    waveform: NDArray[np.float32]


class SortModel:
    """All that is needed to find the spikes of known units. `fit` makes one, and `load` reads one."""

    def __init__(self, model: _native.Model) -> None:
        if not isinstance(model, _native.Model):
            raise TypeError("use spikecube.fit or SortModel.load to make a SortModel")
        self._model = model

    @classmethod
    def load(cls, folder: AnyPath) -> "SortModel":
        """Reads the model in the folder of a sort, or of `save`."""
        return cls(_native.Model(folder))

    def save(self, folder: AnyPath, *, overwrite: bool = False) -> None:
        """Writes the model's files into a folder, which is made if need be."""
        if not flag("overwrite", overwrite) and Path(folder, "sort_model.json").exists():
            raise ValueError(f"{folder} holds a model: pass overwrite=True to replace it, or give another folder")
        Path(folder).mkdir(parents=True, exist_ok=True)
        self._model.save(folder)

    @property
    def sample_rate(self) -> float:
        """That of the recording that it was fitted to."""
        return self._model.sample_rate

    @property
    def before(self) -> int:
        """The samples of a template ahead of its spike."""
        return self._model.before

    @property
    def templates(self) -> list[UnitTemplate]:
        """The templates. Several may belong to one unit."""
        return [
            UnitTemplate(unit, columns, mean.reshape(len(columns), -1))
            for unit, columns, mean in self._model.templates()
        ]

    @property
    def motion(self) -> dict[int, Motion]:
        """The motion of each shank that moved."""
        return {shank: motion_of(grid) for shank, grid in self._model.motion().items()}

    def __reduce__(self) -> NoReturn:
        raise TypeError("a SortModel cannot be pickled: use its save and SortModel.load")


def fit(
    recording: "BaseRecording | AnyPath | Sequence[AnyPath]", *, progress: bool | Progress = False, **keywords: Any
) -> SortModel:
    """Learns a model in which each template is still a unit of its own. It takes what `sort` does, but no folder."""
    job = job_of("spikecube.fit", recording, **keywords)
    with _observed(progress) as observer:
        model, messages = _native.fit(job.native, observer)
    for message in messages:
        warnings.warn(message, stacklevel=2)
    return SortModel(model)


def apply(
    model: SortModel,
    recording: "BaseRecording | AnyPath | Sequence[AnyPath]",
    *,
    progress: bool | Progress = False,
    **keywords: Any,
) -> "BaseSorting":
    """Finds the spikes of a model's units in a recording of the same probe, rate and gain, as `sort` gives them.

    It takes the keywords of `fit`. On another stretch or recording, motion is estimated anew and registered to the
    model's. Of the settings, only those of motion and of labels count.
    """
    if not isinstance(model, SortModel):
        raise TypeError(f"model is a {type(model).__name__}: give that of spikecube.fit or SortModel.load")
    job = job_of("spikecube.apply", recording, **keywords)
    with _observed(progress) as observer:
        outcome = _native.apply(model._model, job.native, observer)
    return job.sorting(outcome)
