"""Whether a unit is a neuron, by the sorter's rules, on the host. A train is the ascending samples of its spikes."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._checks import finite, flag, positive, real, train_of, whole


class Evidence(NamedTuple):
    """What `label_unit` decides from. What is left out counts as no error."""

    spikes: int
    firing_rate: float
    """In Hz."""
    violations: int = 0
    """Pairs of spikes within the refractory period: the ``rp_violations`` of `quality_metrics`."""
    contamination: float = 0.0
    """The share of other neurons' spikes that those imply: its ``rp_contamination``. It counts from 2 violations."""
    missed: float = 0.0
    """Its `missed_fraction`."""
    is_artefact: bool = False
    """Such as by `keeps_a_clock`, `lies_at` or `is_wide_and_instant`."""
    absent: float = 0.0
    """The share of the time at whose displacements it is not seen."""
    is_near_an_end: bool = False
    """Whether drift can carry it off its shank."""
    confused: float = 0.0
    """For each of its spikes, those of other templates that noise would carry over to it."""
    split: float = 0.0
    """For each of its spikes, those of like templates that take turns with it as the tissue drifts."""


class Verdict(NamedTuple):
    """What `label_unit` decided."""

    label: str
    """``good``, ``mua`` or ``noise``."""
    reason: str
    estimated_accuracy: float
    """Against the neuron that the unit stands for: 0 for an artefact, and NaN without spikes."""


def _share(name: str, value: float) -> float:
    if not 0 <= real(name, value) <= 1:
        raise ValueError(f"{name} is {value}: give a share from 0 to 1")
    return float(value)


def _measured(name: str, value: float, most: float = math.inf) -> float:
    """NaN is taken, as the metrics give it for what they cannot tell."""
    if real(name, value) < 0 or value > most:
        raise ValueError(f"{name} is {value}: give a number from 0 to {most}")
    return float(value)


def label_unit(
    evidence: Evidence,
    *,
    refractory_ms: float = 1.5,
    max_contamination: float = 0.2,
    max_missed: float = 0.2,
    min_accuracy: float = 0.8,
) -> Verdict:
    """Phy's label for a unit, and why. The keywords are the limits of a good one."""
    if not isinstance(evidence, Evidence):
        raise TypeError(f"evidence is a {type(evidence).__name__}: give spikecube.Evidence(spikes, firing_rate, ...)")
    checked = Evidence(
        spikes=whole("spikes", evidence.spikes),
        firing_rate=_measured("firing_rate", evidence.firing_rate),
        violations=whole("violations", evidence.violations),
        contamination=_measured("contamination", evidence.contamination),
        missed=_measured("missed", evidence.missed, 1),
        is_artefact=flag("is_artefact", evidence.is_artefact),
        absent=_measured("absent", evidence.absent, 1),
        is_near_an_end=flag("is_near_an_end", evidence.is_near_an_end),
        confused=_measured("confused", evidence.confused),
        split=_measured("split", evidence.split),
    )
    verdict = _native.label(
        checked,
        positive("refractory_ms", refractory_ms),
        _share("max_contamination", max_contamination),
        _share("max_missed", max_missed),
        _share("min_accuracy", min_accuracy),
    )
    return Verdict(*verdict)


def missed_fraction(
    amplitudes: ArrayLike, energy: float, *, min_gain: float = 25.0, amplitude_spread: float = 0.2
) -> float:
    """The share of a unit's spikes that matching lost, from how they thin out towards its threshold.

    `amplitudes` are those that `match_templates` gave with these keywords, and `energy` is the sum of the squares of
    the whitened template. The share is at most 0.5, and NaN without spikes.
    """
    return _native.missed_fraction(
        finite("amplitudes", amplitudes, np.float32, 1),
        positive("energy", energy),
        positive("min_gain", min_gain),
        positive("amplitude_spread", amplitude_spread),
    )


def keeps_a_clock(train: ArrayLike, *, sample_rate: float) -> bool:
    """Whether most intervals repeat one of the two before, as those of a pulse's edges do. It takes 20 spikes."""
    return _native.keeps_a_clock(train_of("train", train), real("sample_rate", sample_rate))


def lies_at(train: ArrayLike, artefacts: ArrayLike, *, sample_rate: float) -> bool:
    """Whether most of a train, beyond chance, lies within 0.8 ms of the ascending samples of known `artefacts`."""
    return _native.lies_at(train_of("train", train), train_of("artefacts", artefacts), real("sample_rate", sample_rate))


def is_wide_and_instant(waveform: ArrayLike, *, extent_um: float, sample_rate: float) -> bool:
    """Whether a ``[channel, sample]`` waveform is wider than a neuron's field, and reaches all channels at once.

    It is unreferenced and unwhitened, on channels that span `extent_um`. Under 8 channels or 100 µm, none is.
    """
    values = finite("waveform", waveform, np.float32, 2)
    if not 0 <= real("extent_um", extent_um) < math.inf:
        raise ValueError(f"extent_um is {extent_um}: give the distance that the channels span")
    return _native.is_wide_and_instant(values, extent_um, positive("sample_rate", sample_rate))
