"""Finding a model's spikes in frames as they arrive."""

from typing import NamedTuple, NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._arrays import open_device
from ._checks import MOST_SAMPLE, flag, real, real_array, whole_or_none
from ._model import SortModel

# Frames of any other type are converted to the last.
_STORED_TYPES = ("int16", "uint16", "int32", "float32")


class LiveSpikes(NamedTuple):
    """Each spike's frame, its unit's id in the model, and its size as a multiple of that unit's template."""

    sample: NDArray[np.int64]
    unit: NDArray[np.uint32]
    amplitude: NDArray[np.float32]


class LiveStatus(NamedTuple):
    """What a `Live` has seen so far, and how the recording looks now.

    `noise` is the median channel's, as a multiple of the model's. `faulty_columns` are flat or wild, and the channels
    around each stand in for it. `transients` counts the events too large for any unit, which were left out.
    """

    next_sample: int
    frames: int
    spikes: int
    gaps: int
    missing_frames: int
    blanked_frames: int
    transients: int
    faulty_columns: list[int]
    noise: float
    displacement_um: float


class Live:
    """A model on a device, which is pushed frames and returns their spikes. It follows drift and noise as it goes.

    Spikes are looked for every `step_ms`: by default 2 on ``cuda``, 5 on ``host``, else 10. Each is reported once
    `look_ahead_ms`, by default 2, have followed its peak. The size of the blocks changes no result.

    A frame has `columns` values. Those in `sorted_columns` are read, and `uv_per_bit` has the model's gain of each.
    """

    def __init__(
        self,
        model: SortModel,
        *,
        device: str | None = None,
        step_ms: float | None = None,
        look_ahead_ms: float | None = None,
        rounds: int | None = None,
        correct_motion: bool = True,
    ) -> None:
        if not isinstance(model, SortModel):
            raise TypeError(f"model is a {type(model).__name__}: give that of spikecube.fit or SortModel.load")
        self._live = _native.Live(
            model._model,
            open_device(device),
            None if step_ms is None else real("step_ms", step_ms),
            None if look_ahead_ms is None else real("look_ahead_ms", look_ahead_ms),
            whole_or_none("rounds", rounds),
            flag("correct_motion", correct_motion),
        )
        self.columns, sorted_channels = self._live.layout()
        self.sorted_columns = [column for column, _ in sorted_channels]
        self.uv_per_bit = [gain for _, gain in sorted_channels]

    def push(self, frames: ArrayLike, first_sample: int | None = None) -> LiveSpikes:
        """Takes ``[frame, column]`` as the model's recording stored them, and gives the spikes that they complete.

        The frames follow the last ones, or begin at `first_sample`: any that are missing before it are a gap. A spike
        may lie before one that was given a step earlier.
        """
        array = real_array("frames", frames, 2)
        if array.shape[1] != self.columns:
            raise ValueError(
                f"frames has the shape {array.shape}: give [frame, column], with the {self.columns} columns that the "
                "model's recording stored, sync included"
            )
        dtype = array.dtype.name if array.dtype.name in _STORED_TYPES else _STORED_TYPES[-1]
        stored = np.ascontiguousarray(array, np.dtype(dtype).newbyteorder("<"))
        first = whole_or_none("first_sample", first_sample, MOST_SAMPLE)
        return LiveSpikes(*self._live.push(stored.reshape(-1).view(np.uint8), dtype, first))

    def flush(self) -> LiveSpikes:
        """Gives the spikes that are still held back, as at the end of a recording."""
        return LiveSpikes(*self._live.flush())

    @property
    def status(self) -> LiveStatus:
        """What it has seen so far."""
        return LiveStatus(**self._live.status())

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Live cannot be pickled: make one from the model in each process")
