"""Sets of points for k-means and mixtures."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._arrays import DeviceArray, adopted, open_device
from ._checks import packed

Sets = ArrayLike | Sequence[ArrayLike]


def on_host(name: str, points: Any, device: str | None) -> tuple[Any, _native.Device]:
    """The points where they can be checked, and the device to work on: the one named, else theirs."""
    points = adopted(name, points, None)
    if isinstance(points, DeviceArray):
        return points.numpy(), open_device(points.device if device is None else device)
    return points, open_device(device)


def blocks_of(sets: Sets, device: str | None) -> tuple[list[NDArray[np.float32]], _native.Device]:
    """The sets as arrays of ``[set, point, dimension]``, and the device to work on."""
    if not isinstance(sets, list | tuple):
        block, there = on_host("sets", sets, device)
        return [packed("sets", block, np.float32, 3)], there
    found = [on_host(f"set {at}", points, device) for at, points in enumerate(sets)]
    blocks = [packed(f"set {at}", points, np.float32, 2)[None] for at, (points, _) in enumerate(found)]
    return blocks, found[0][1] if found else open_device(device)


class PlacedSets(NamedTuple):
    """Sets that the native module can fit or score."""

    source: "_native._Source"
    lens: list[int]
    dimensions: int

    def rows(self) -> list[slice]:
        """Each set's place among the labels of all."""
        return [slice(end - count, end) for count, end in zip(self.lens, itertools.accumulate(self.lens))]


def placed_blocks(blocks: list[NDArray[np.float32]], device: _native.Device) -> PlacedSets:
    lens = [count for block in blocks for count in [block.shape[1]] * len(block)]
    return PlacedSets((blocks, device), lens, blocks[0].shape[2] if blocks else 0)


def resident(name: str, points: Any, device: str | None, axes: int) -> PlacedSets | None:
    """One set (2 `axes`) or many (3) that are on the device to work on already; else None."""
    points = adopted(name, points, None)
    if not isinstance(points, DeviceArray) or device is not None and open_device(device).name != points.device:
        return None
    if points.ndim != axes:
        raise ValueError(f"{name} has the shape {points.shape}: give an array of {axes} axes")
    sets, count, dimensions = (1, *points.shape)[-3:]
    return PlacedSets((points._array, (sets, count, dimensions)), [count] * sets, dimensions)


def placed_points(points: ArrayLike, device: str | None) -> PlacedSets:
    if (held := resident("points", points, device, 2)) is not None:
        return held
    points, there = on_host("points", points, device)
    return placed_blocks([packed("points", points, np.float32, 2)[None]], there)


def placed_sets(sets: Sets, device: str | None) -> PlacedSets:
    return resident("sets", sets, device, 3) or placed_blocks(*blocks_of(sets, device))
