"""When the frames of a SpikeInterface recording were taken."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from spikeinterface.core import BaseRecording

if TYPE_CHECKING:
    from ._native import Timed

# Timestamps are read this many at a time.
_BLOCK = 1 << 22
# A step between two that is off by this much is a gap: less is within what the seconds of spikes promise.
_GAP_S = 1e-4
# With more gaps than this, the timestamps are too coarse or too noisy to tell any.
_MOST_GAPS = 10_000


def _unbroken(times: Any, frames: int, rate: float, name: str, warnings: list[str]) -> list[Timed]:
    """The stretches between the gaps of a time vector, each at the rate that its ends give."""
    cuts = [0]
    for first in range(0, frames, _BLOCK):
        steps = np.diff(np.asarray(times[first : first + _BLOCK + 1], np.float64))
        cuts += (first + 1 + np.flatnonzero(abs(steps - 1 / rate) > _GAP_S)).tolist()
        if len(cuts) > _MOST_GAPS:
            warnings.append("the recording's timestamps are uneven throughout: only the first and the last are used")
            cuts = [0]
            break
    stretches: list[Timed] = []
    for first, end in itertools.pairwise([*cuts, frames]):
        start_s, last_s = float(times[first]), float(times[end - 1])
        own_rate = (end - 1 - first) / (last_s - start_s) if last_s > start_s else rate
        stretches.append({"file": name, "frames": end - first, "sample_rate": own_rate, "start_s": start_s})
    return stretches


def timed_segments(recording: BaseRecording, names: Sequence[str], warnings: list[str]) -> list[Timed]:
    """Each stretch with no gap, under the name of its segment."""
    rate = float(recording.sampling_frequency)
    timed: list[Timed] = []
    end_s = -np.inf
    for segment, name in enumerate(names):
        frames, known = int(recording.get_num_samples(segment)), recording.get_time_info(segment)
        start_s = None if known["t_start"] is None else float(known["t_start"])
        own: list[Timed] = [{"file": name, "frames": frames, "sample_rate": rate, "start_s": start_s}]
        if known["time_vector"] is not None and frames:
            own = _unbroken(known["time_vector"], frames, rate, name, warnings)
        # Many readers start each segment at 0, which says nothing of the time between them.
        first_s = own[0]["start_s"]
        if first_s is not None and not first_s >= end_s - _GAP_S:
            own[0]["start_s"] = None
            for part in own[1:]:
                part["start_s"] = (part["start_s"] or 0.0) + end_s - first_s
        last = own[-1]
        end_s = (max(end_s, 0.0) if last["start_s"] is None else last["start_s"]) + last["frames"] / last["sample_rate"]
        timed += own
    return timed
