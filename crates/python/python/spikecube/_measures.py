"""Measures of a unit's mean waveform, on the host."""

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._checks import packed, real, whole
from ._spikes import probe_of


def waveform_measures(
    template: ArrayLike,
    positions: ArrayLike,
    *,
    sample_rate: float,
    upsampling: int = 10,
    recovery_ms: float = 0.7,
    spread_threshold: float = 0.2,
    spread_smoothing_um: float = 20.0,
) -> dict[str, float]:
    """SpikeInterface's template metrics of a ``[channel, sample]`` template, under its names and with its defaults.

    Durations and widths are in seconds, slopes per second, the spread in µm and velocities in µm/ms. Those in time are
    of the largest channel. One that the waveform does not have is NaN.
    """
    rows = packed("template", template, np.float32, 2)
    places, _ = probe_of(positions, None)
    if len(rows) != len(places):
        raise ValueError(f"template has the shape {rows.shape}: give a row for each of the {len(places)} positions")
    return dict(
        _native.waveform_measures(
            rows,
            places,
            real("sample_rate", sample_rate),
            whole("upsampling", upsampling),
            real("recovery_ms", recovery_ms),
            real("spread_threshold", spread_threshold),
            real("spread_smoothing_um", spread_smoothing_um),
        )
    )
