"""The module for Dask workers to preload. It adds the sorter to SpikeInterface, and gives the worker a device."""

import logging
import os
import re
from collections.abc import Sequence
from typing import Any

from . import devices
from . import spikeinterface as _registered  # noqa: F401
from ._arrays import DEVICE_VARIABLE, open_device

__all__ = ["dask_setup"]

_logger = logging.getLogger("distributed.worker.spikecube")


def _choices() -> list[str]:
    """Those that the variable lists, else every card of the backend that auto takes."""
    if listed := os.environ.get(DEVICE_VARIABLE, "").replace(",", " ").split():
        return listed
    found = devices()
    # Software adapters come after the host.
    cards = found[: found.index("host")]
    return [card for card in cards if card.split(":")[0] == cards[0].split(":")[0]] or ["host"]


def _pick(name: str, choices: Sequence[str]) -> str:
    # A worker with no name is called by its address, whose port says nothing.
    number = None if "://" in name else re.search(r"\d+$", name)
    if number is None and len(choices) > 1:
        _logger.warning("this worker's name ends in no number, so it takes the first of %s: give it --name", choices)
    return choices[int(number[0]) % len(choices) if number else 0]


def dask_setup(worker: Any) -> None:
    """Dask calls this as a worker starts. Workers take the devices in turn, by the number that ends their names."""
    device = open_device(_pick(str(worker.name), _choices())).name
    os.environ[DEVICE_VARIABLE] = device
    _logger.info("spikecube sorts on %s", device)
