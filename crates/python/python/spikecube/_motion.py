"""Motion of the tissue along a shank."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._arrays import Traces, like, placed
from ._checks import (
    finite,
    for_each_channel,
    one_each,
    real,
    reals,
)
from ._spikes import probe_of

# Far more bins than any recording has seconds: past it, the times are in another unit.
_MOST_BINS = 10_000_000


class Motion(NamedTuple):
    """``[time, depth]`` displacements on a grid. A unit at ``y`` is seen at ``y + displacement``."""

    times_s: NDArray[np.float64]
    depths_um: NDArray[np.float64]
    displacement_um: NDArray[np.float64]

    def at(self, times_s: ArrayLike, depths_um: ArrayLike) -> NDArray[np.float64]:
        """The displacement at any times and depths, which broadcast: linear within the grid, and constant beyond."""
        times, depths = np.broadcast_arrays(
            finite("times_s", times_s, np.float64, 0, 1, 2), finite("depths_um", depths_um, np.float64, 0, 1, 2)
        )
        values = reals("displacement_um", np.ravel(self.displacement_um))
        grid = reals("times_s", self.times_s), reals("depths_um", self.depths_um), values
        return _native.displacement_at(grid, times.flatten(), depths.flatten()).reshape(times.shape)


def motion_of(grid: tuple[NDArray[np.float64], ...]) -> Motion:
    times_s, depths_um, displacement_um = grid
    return Motion(times_s, depths_um, displacement_um.reshape(len(times_s), len(depths_um)))


def estimate_motion(
    times_s: ArrayLike,
    depths_um: ArrayLike,
    *,
    bin_s: float = 1.0,
    window_um: float = 400.0,
    max_shift_um: float = 80.0,
) -> Motion:
    """The motion of one shank from the time and depth of its spikes, by decentralised registration on the host.

    Depths `window_um` apart move on their own; ``inf`` is rigid motion. The median at each depth is 0.
    """
    times, depths = finite("times_s", times_s, np.float64, 1), finite("depths_um", depths_um, np.float64, 1)
    one_each(times_s=times, depths_um=depths)
    if not len(times):
        raise ValueError("there are no spikes to estimate motion from: give at least two, at different depths")
    if not 0 < real("bin_s", bin_s) < math.inf or np.ptp(times) / bin_s > _MOST_BINS:
        raise ValueError(f"bin_s is {bin_s}: give a positive length, of which times_s span at most {_MOST_BINS}")
    bins = np.floor(times / bin_s)
    first = bins.min()
    centres = (np.arange(first, bins.max() + 1) + 0.5) * bin_s
    extent = depths.min(), depths.max()
    options = real("window_um", window_um), real("max_shift_um", max_shift_um)
    return motion_of(
        _native.estimate_motion(centres.tolist(), extent, (bins - first).astype(np.uint32), depths, *options)
    )


def correct_motion(
    traces: Traces,
    positions: ArrayLike,
    displacement_um: ArrayLike,
    *,
    sigma_um: float = 20.0,
    shanks: ArrayLike | None = None,
    device: str | None = None,
) -> Traces:
    """Undoes a displacement, one for all channels or each one's `Motion.at`, by kriging between channels.

    `sigma_um` should be about the distance between the nearest channels.
    """
    probe = probe_of(positions, shanks)
    each = for_each_channel(
        "displacement_um", finite("displacement_um", displacement_um, np.float64, 0, 1), len(probe[0])
    )
    return like(traces, _native.undo_displacement(placed(traces, device), probe, each, real("sigma_um", sigma_um)))


def why_untrackable(positions: ArrayLike) -> str | None:
    """Why motion cannot be followed on a shank with these ``[channel, (x, y)]`` positions, or None if it can."""
    return _native.why_untrackable(probe_of(positions, None)[0])
