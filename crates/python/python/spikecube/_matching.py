"""Templates: averaged from spikes, and matched with traces."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._arrays import DeviceArray, Traces, like, placed, to_change
from ._checks import (
    index_array,
    indices,
    one_each,
    packed,
    real,
    reals,
    whole,
)
from ._spikes import Neighbourhoods, native_near


class TemplateSet:
    """``[template, channel, sample]`` waveforms, whose sample `before` lies at the spike, prepared for many chunks.

    Rows of zeros cost nothing. A spike must gain its template's cost on top of the least gain: with ``2 ln k`` for a
    unit that fires ``k`` times more rarely than the busiest, it goes to the likeliest unit.
    """

    def __init__(self, templates: ArrayLike, *, before: int, costs: ArrayLike | None = None) -> None:
        dense = packed("templates", templates, np.float32, 3)
        each = [0.0] * len(dense) if costs is None else reals("costs", costs)
        if len(each) != len(dense):
            raise ValueError(f"costs has {len(each)} values for {len(dense)} templates: give one for each")
        self._templates = _native.Templates(dense, whole("before", before, max(dense.shape[2] - 1, 0)), each)


class Matches(NamedTuple):
    """Each spike's sample and template, the factor on that, its shift within ±0.5 samples, and its drop in energy."""

    samples: NDArray[np.int64]
    templates: NDArray[np.int64]
    amplitudes: NDArray[np.float32]
    shifts: NDArray[np.float32]
    gains: NDArray[np.float32]


def match_templates(
    traces: Traces,
    templates: TemplateSet,
    *,
    min_gain: float = 25.0,
    amplitude_spread: float = 0.2,
    min_amplitude: float = 0.4,
    max_amplitude: float = 2.5,
    rounds: int = 20,
    search_step: int = 1,
    overwrite: bool = False,
    device: str | None = None,
) -> tuple[Matches, Traces]:
    """The spikes of the templates in whitened traces, colliding ones too, in the order of time; and the residual.

    A spike lowers the energy by `min_gain` variances of the noise, after a penalty of ``((amplitude - 1) /
    amplitude_spread)**2``. A `search_step` of 2 is about three times as fast, and suits traces that are low-passed at
    a fifth of their sample rate. `overwrite` gives a `DeviceArray` up, to save a copy.
    """
    if not isinstance(templates, TemplateSet):
        raise TypeError(f"templates is a {type(templates).__name__}: give spikecube.TemplateSet(templates, before=)")
    asked = {
        "min_gain": real("min_gain", min_gain),
        "amplitude_spread": real("amplitude_spread", amplitude_spread),
        "min_amplitude": real("min_amplitude", min_amplitude),
        "max_amplitude": real("max_amplitude", max_amplitude),
        "rounds": whole("rounds", rounds),
        "search_step": whole("search_step", search_step),
    }
    found, residual = _native.match_templates(
        placed(traces, device), templates._templates, asked, to_change(traces, overwrite)
    )
    return Matches(**found), like(traces, residual)


def mean_waveforms(
    traces: NDArray[Any] | DeviceArray,
    samples: ArrayLike,
    units: ArrayLike,
    main_channels: ArrayLike,
    near: Neighbourhoods,
    *,
    before: int,
    after: int,
    device: str | None = None,
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Each unit's mean, ``[unit, channel, sample]``, and the spikes in it: those whose window is inside the traces.

    Unit ``u`` is 0 outside the neighbourhood of ``main_channels[u]``, and everywhere if it has no spike.
    """
    array, window = placed(traces, device), (whole("before", before), whole("after", after))
    mains = indices("main_channels", main_channels, array.shape[0])
    times, owners = index_array("samples", samples, array.shape[1]), index_array("units", units, len(mains))
    one_each(samples=times, units=owners)
    sums, counts = _native.waveform_sums(array, times, owners, mains, native_near(near), window)
    # Padded neighbours, at -1, go to a spare last channel.
    dense = np.zeros((len(mains), array.shape[0] + 1, sum(window)))
    rows = sums.download().reshape(len(mains), near.channels.shape[1], sum(window))
    dense[np.arange(len(mains))[:, None], near.channels[mains]] = rows
    return dense[:, :-1] / np.maximum(counts, 1)[:, None, None], counts.astype(np.int64)
