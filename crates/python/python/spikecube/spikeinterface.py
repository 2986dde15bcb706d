"""Importing this adds ``"spikecube"`` to SpikeInterface's sorters, in this process."""

import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from . import __version__, default_settings, sort
from ._checks import require
from ._sort import plain_events, settings_json

require("spikeinterface", "spikecube.spikeinterface")

from spikeinterface.core import BaseRecording, BaseSorting, load
from spikeinterface.sorters import BaseSorter, sorterlist

from ._recording import sample_shifts

__all__ = ["SpikecubeSorter"]

# The keywords of `sort` that are parameters beside the settings, with their defaults and descriptions.
_OPTIONS = {
    "device": (None, "auto, host, cuda[:N] or wgpu[:N]; by default $SPIKECUBE_DEVICE where the job runs, else auto"),
    "model": (None, "The folder of an earlier day's sort, or of its run_sorter: neurons found again keep their ids"),
    "start": (None, "Where to start, in seconds"),
    "end": (None, "Where to end, in seconds"),
    "events": (None, "Stimuli whose artefacts are subtracted: a file, or onsets in seconds with optional durations"),
    "bad_channels": ((), "Channels to leave out: their ids, or their indices where the ids are not numbers"),
    "shank": (None, "The one shank to sort, counted from 0"),
    "tetrodes": (False, "Whether each four channels in a row are a tetrode"),
    "memory_budget": (None, "The most of the device's memory to use, in bytes or as '4GiB'"),
    "sample_shifts": ("auto", "How late each channel is sampled; auto takes inter_sample_shift unless it was undone"),
    "parallel_reads": (False, "Whether get_traces may run in several threads at once"),
}


def _model_folder(model: object) -> str | None:
    """The folder of the model as parameters are stored: as text, which holds in any working directory."""
    if model is None:
        return None
    if not isinstance(model, str | os.PathLike):
        raise TypeError(f"model is a {type(model).__name__}: give the folder of an earlier sort, or of SortModel.save")
    folder = Path(model).absolute()
    output = folder / "sorter_output"
    return str(output if output.is_dir() else folder)


class SpikecubeSorter(BaseSorter):
    """Runs `spikecube.sort`. ``sorter_output`` is a Phy folder, with the report."""

    sorter_name = "spikecube"
    sorter_description = "Motion correction, clustering and template matching, on any GPU or none."
    gpu_capability = "nvidia-optional"
    handle_multi_segment = True

    @classmethod
    def is_installed(cls) -> bool:
        """It is, wherever this class exists."""
        return True

    @classmethod
    def get_sorter_version(cls) -> str:
        """The version of spikecube."""
        return __version__

    @classmethod
    def _dynamic_params(cls) -> tuple[dict[str, Any], dict[str, str]]:
        options = dict.fromkeys(default_settings(), "A setting of the sorter: see docs/sorter.md of spikecube")
        defaults = default_settings() | {name: default for name, (default, _) in _OPTIONS.items()}
        return defaults, options | {name: description for name, (_, description) in _OPTIONS.items()}

    @classmethod
    def _check_params(cls, recording: BaseRecording, output_folder: Path, params: dict[str, Any]) -> dict[str, Any]:
        settings_json({name: value for name, value in params.items() if name not in _OPTIONS})
        # The recording reaches the sort through a file that drops most properties, so the shifts travel here.
        doubts: list[str] = []
        shifts = sample_shifts(recording, params["sample_shifts"], doubts)
        for message in doubts:
            warnings.warn(message, stacklevel=2)
        bad = np.asarray(list(params["bad_channels"])).tolist()
        events = plain_events(params["events"])
        model = _model_folder(params["model"])
        return params | {"sample_shifts": shifts, "events": events, "bad_channels": bad, "model": model}

    @classmethod
    def _check_apply_filter_in_params(cls, params: dict[str, Any]) -> bool:
        return True

    @classmethod
    def _setup_recording(cls, recording: BaseRecording, folder: Path, params: dict[str, Any], verbose: bool) -> None:
        """The samples are read where they are."""

    @classmethod
    def _run_from_folder(cls, folder: Path, params: dict[str, Any], verbose: bool) -> None:
        sorting = sort(cls.load_recording_from_folder(folder.parent), folder, progress=bool(verbose), **params)
        # A Phy folder has no segments, so the sorting is saved too. Reading it registers the recording again.
        sorting._recording = None
        sorting.save(folder=folder / "sorting")

    @classmethod
    def _get_result_from_folder(cls, folder: Path) -> BaseSorting:
        return load(Path(folder) / "sorting")


if SpikecubeSorter.sorter_name not in sorterlist.sorter_dict:
    sorterlist.sorter_full_list.append(SpikecubeSorter)
    sorterlist.sorter_dict[SpikecubeSorter.sorter_name] = SpikecubeSorter
