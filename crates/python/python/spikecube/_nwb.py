"""A result as the units table of an NWB file."""

from __future__ import annotations

import csv
import json
import os
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ._checks import require

if TYPE_CHECKING:
    from pynwb import NWBFile
    from pynwb.misc import Units

_DESCRIPTIONS = {
    "probe": "The probe that recorded the unit",
    "cluster_id": "The unit's number in its probe's Phy folder",
    "quality": "good, mua or noise, from the sorter or from curation in Phy",
    "depth_um": "The median position of its spikes along the shank, in µm",
}
# Tables that hold no measure, or Phy's copy of all the others.
_NO_MEASURES = {"group", "KSLabel", "info"}


@dataclass(frozen=True)
class _Result:
    """One probe's clusters as they now are, with a value of each column for each."""

    sample_rate: float
    trains: list[NDArray[np.float64]]
    observed: NDArray[np.float64]
    columns: dict[str, list[Any]]


def _rows(path: Path) -> list[dict[str, str]]:
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def _table(folder: Path, name: str) -> dict[int, str]:
    """What ``cluster_<name>.tsv`` says of each cluster."""
    path = folder / f"cluster_{name}.tsv"
    rows = _rows(path) if path.exists() else []
    return {int(row["cluster_id"]): row[name] for row in rows if row.get("cluster_id") and row.get(name)}


def _observed(folder: Path, recording: dict[str, Any]) -> NDArray[np.float64]:
    """The start and end of each stretch that was sorted, ascending and apart."""
    rate, start, end = recording["sample_rate"], recording["start_sample"], recording["end_sample"]
    table = folder / "recording_files.txt"
    if not table.exists():
        return np.array([[start / rate, end / rate]])
    stretches = []
    for row in _rows(table):
        first, frames = int(row["first_sample"]), int(row["samples"])
        if first < end and start < first + frames:
            times = [float(row["start_s"]), float(row["end_s"])]
            stretches.append(np.interp([start, end], [first, first + frames], times).tolist())
    united: list[list[float]] = []
    for opens, closes in sorted(stretches):
        if united and opens < united[-1][1] + 0.5 / rate:
            united[-1][1] = max(closes, united[-1][1])
        else:
            united.append([opens, closes])
    return np.array(united)


def _read(folder: Path) -> _Result:
    recording = json.loads((folder / "spikecube.json").read_text(encoding="utf-8-sig"))["recording"]
    clusters = np.load(folder / "spike_clusters.npy").ravel()
    if (folder / "spike_seconds.npy").exists():
        seconds = np.load(folder / "spike_seconds.npy").ravel()
    else:
        seconds = np.load(folder / "spike_times.npy").ravel() / recording["sample_rate"]
    depths = np.load(folder / "spike_positions.npy")[:, 1]
    if not len(clusters) == len(seconds) == len(depths):
        raise ValueError(f"{folder}: its spike_*.npy files differ in length: if spikes were removed, do so in each")
    order = np.argsort(clusters, kind="stable")
    ids, firsts = np.unique(clusters[order], return_index=True)
    spikes = np.split(order, firsts[1:])[: len(ids)]
    labels = _table(folder, "group")
    columns: dict[str, list[Any]] = {
        "cluster_id": ids.tolist(),
        "quality": [labels.get(cluster, "unsorted") for cluster in ids],
        "depth_um": [float(np.median(depths[own])) for own in spikes],
    }
    for name in sorted({path.stem.removeprefix("cluster_") for path in folder.glob("cluster_*.tsv")} - _NO_MEASURES):
        try:
            values = {cluster: float(value) for cluster, value in _table(folder, name).items()}
        except ValueError:
            continue
        columns.setdefault(name, [values.get(cluster, np.nan) for cluster in ids])
    # Triggers that overlap hold a spike twice.
    trains = [np.unique(seconds[own]) for own in spikes]
    return _Result(recording["sample_rate"], trains, _observed(folder, recording), columns)


def _units(results: dict[str, _Result]) -> Units:
    from hdmf.common import VectorData, VectorIndex
    from pynwb.misc import Units

    def ragged(name: str, description: str, rows: list[NDArray[np.float64]]) -> list[VectorData]:
        data = VectorData(name=name, description=description, data=np.concatenate(rows))
        ends = np.cumsum([len(row) for row in rows], dtype=np.uint64)
        return [data, VectorIndex(name=f"{name}_index", data=ends, target=data)]

    each = list(results.values())
    trains = [train for result in each for train in result.trains]
    observed = [result.observed for result in each for _ in result.trains]
    columns = ragged("spike_times", "In seconds from the start of acquisition", trains)
    columns += ragged("obs_intervals", "The stretches that were recorded and sorted, in seconds", observed)
    values: dict[str, list[Any]] = {}
    if len(results) > 1:
        values["probe"] = [name for name, result in results.items() for _ in result.trains]
    for name in dict.fromkeys(name for result in each for name in result.columns):
        values[name] = [value for own in each for value in own.columns.get(name, [np.nan] * len(own.trains))]
    for name, data in values.items():
        description = _DESCRIPTIONS.get(name, f"The measure in cluster_{name}.tsv of the unit's Phy folder")
        columns.append(VectorData(name=name, description=description, data=data))
    return Units(
        name="units",
        description="Units sorted by spikecube",
        id=list(range(len(trains))),
        columns=columns,
        resolution=1 / min(result.sample_rate for result in each),
    )


def _new_file(path: Path, metadata: Mapping[str, Any]) -> NWBFile:
    from pynwb import NWBFile
    from pynwb.file import Subject

    if missing := [name for name in ("session_start_time", "subject") if name not in metadata]:
        raise ValueError(f"{path} is a new file, for which NWB needs {' and '.join(missing)}: give each as a keyword")
    subject = metadata["subject"]
    defaults = {"session_description": "Units sorted by spikecube", "identifier": str(uuid.uuid4())}
    return NWBFile(
        **defaults | dict(metadata) | {"subject": Subject(**subject) if isinstance(subject, Mapping) else subject}
    )


def write_nwb(result: str | os.PathLike[str], path: str | os.PathLike[str], **metadata: Any) -> None:
    """Writes the clusters of a result, as they are after any curation, as the units table of an NWB file.

    Each has its spike times in seconds, the stretches that were sorted, its label, its depth and its metrics.

    Parameters
    ----------
    result
        The folder of a sort; or that of a run, whose probes all go into the table.
    path
        An NWB file with no units, to which they are added; or a new one.
    **metadata
        For a new file, the arguments of `pynwb.NWBFile`. It needs ``session_start_time``, which is when acquisition
        began, and ``subject``, which may be a dict of the arguments of `pynwb.file.Subject`.

    Raises
    ------
    ValueError
        If `result` holds no finished sort or no unit, if the file has units, and if `metadata` is missing for a new
        file or is given for an existing one.
    """
    require("pynwb", "spikecube.write_nwb", extra="nwb")
    from pynwb import NWBHDF5IO

    folder, path = Path(result), Path(path)
    if (folder / ".spikecube-run").exists():
        raise ValueError(f"{folder}: not every probe of this run is sorted: finish it, or name one probe's folder")
    found = [folder] if (folder / "spike_times.npy").exists() else sorted(folder.glob("*/"))
    found = [own for own in found if (own / "spike_times.npy").exists() and (own / "spikecube.json").exists()]
    if not found:
        raise ValueError(f"{folder} holds no finished sort: name the folder that spikecube wrote")
    results = {own.name: _read(own) for own in found}
    if not any(own.trains for own in results.values()):
        raise ValueError(f"{folder} has no units to write")
    units = _units(results)

    if path.exists():
        if metadata:
            raise ValueError(
                f"{path} exists, and keeps its own metadata: leave out {', '.join(metadata)}, or name a new file"
            )
        with NWBHDF5IO(path, "r+") as io:
            file = io.read()
            if file.units is not None:
                raise ValueError(f"{path} has a units table already, and NWB holds one: name a new file")
            file.units = units
            io.write(file)
        return
    file = _new_file(path, metadata)
    file.units = units
    partial = path.with_name(f".{path.stem}.{os.getpid()}.partial.nwb")
    try:
        with NWBHDF5IO(partial, "w") as io:
            io.write(file)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
