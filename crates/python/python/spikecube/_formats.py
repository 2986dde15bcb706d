"""Opening, by its name alone, a recording in a format that SpikeInterface reads. Messages name the command's flags."""

import re
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import spikeinterface.core as si

from ._recording import MOST_UNPLACED, Opened, Reading, open_recording

# Below this rate a stream holds no spikes.
_LOWEST_RATE = 5_000

# The extractor of each format that Neo reads, and the name of its wide-band stream where others are as fast.
_NEO = {
    "Blackrock": ("BlackrockRecordingExtractor", ""),
    "Intan": ("IntanRecordingExtractor", r"RH[DS]2000 amplifier"),
    "Maxwell": ("MaxwellRecordingExtractor", ""),
    "Neuralynx": ("NeuralynxRecordingExtractor", ""),
    "Neuroscope": ("NeuroScopeRecordingExtractor", ""),
    "Plexon": ("PlexonRecordingExtractor", r"WB"),
    "Plexon 2": ("Plexon2RecordingExtractor", r"WB"),
    "SpikeGadgets": ("SpikeGadgetsRecordingExtractor", r"trodes"),
}


class _Refused(ValueError):
    """A refusal of our own, among the readers' exceptions."""


def _choose(rates: dict[str, float], wanted: str | None, usual: str = "") -> str:
    """The stream with the `wanted` name or words; else the only one with spikes, or the `usual` one among those."""
    if wanted is None:
        fast = [name for name, rate in rates.items() if rate >= _LOWEST_RATE] or list(rates)
        chosen = [name for name in fast if re.match(usual, name)] or fast
    else:
        words = re.compile(rf"(?<![^\W_]){re.escape(wanted.strip())}(?![^\W_])", re.IGNORECASE)
        chosen = [name for name in rates if name.lower() == wanted.lower()] or list(filter(words.search, rates))
    if len(chosen) == 1:
        return chosen[0]
    if not rates:
        raise _Refused("it holds no traces: name the file that was recorded")
    problem = "it holds several streams" if chosen else f"it has no stream {wanted!r}"
    listed = "".join(f"\n  {name}  ({rate:.0f} Hz)" for name, rate in rates.items())
    raise _Refused(f"{problem}; give --stream one of:{listed}")


def _nwb(path: Path, stream: str | None) -> si.BaseRecording:
    from spikeinterface.extractors.extractor_classes import NwbRecordingExtractor

    series = {
        name: NwbRecordingExtractor(path, electrical_series_path=name, load_time_vector=True)
        for name in NwbRecordingExtractor.fetch_available_electrical_series_paths(path)
    }
    return series[_choose({name: each.sampling_frequency for name, each in series.items()}, stream, "acquisition/")]


def _neo(name: str, path: Path, stream: str | None) -> si.BaseRecording:
    from spikeinterface.extractors import extractor_classes

    extractor, usual = getattr(extractor_classes, _NEO[name][0]), _NEO[name][1]
    # Without this, Neo refuses a recording with a pause. With it, each pause starts a segment.
    gaps = {"gap_tolerance_ms": 0.1} if name in ("Blackrock", "Neuralynx") else {}
    # Each of these files is one stream, although Neo lists those of its siblings too.
    if name in ("Blackrock", "Neuroscope") and stream is None:
        return extractor(path, **gaps)
    header = extractor.get_neo_io_reader(extractor.NeoRawIOClass, **extractor.map_to_neo_kwargs(path, **gaps)).header
    rate_by_id = {channel["stream_id"]: float(channel["sampling_rate"]) for channel in header["signal_channels"]}
    rates = {str(each["name"]): rate_by_id.get(each["id"], 0.0) for each in header["signal_streams"]}
    return extractor(path, stream_name=_choose(rates, stream, usual), **gaps)


def _open(name: str, path: Path, stream: str | None) -> si.BaseRecording:
    try:
        if name in _NEO:
            return _neo(name, path, stream)
        if name == "NWB":
            return _nwb(path, stream)
        if stream is not None:
            raise _Refused("it holds one stream: leave --stream out")
        recording = si.load(path)
        if not isinstance(recording, si.BaseRecording):
            raise _Refused(f"it holds a {type(recording).__name__}: name a recording")
        return recording
    except _Refused as refusal:
        raise ValueError(f"{path}: {refusal}") from None
    except ImportError as missing:
        raise ValueError(
            f"{path}: its reader lacks a package ({missing}): pip install 'spikecube[formats]'"
        ) from missing
    except Exception as cause:
        # The readers raise whatever a damaged file leads to.
        message = f"SpikeInterface cannot read it as {name} ({type(cause).__name__}: {cause}): is the file whole?"
        raise ValueError(f"{path}: {message}") from cause


def _neuroscope_groups(path: Path) -> list[list[int]]:
    """The channels of each anatomical group, from the top down and less those that are skipped. Neo keeps neither."""
    groups = ElementTree.parse(path.with_suffix(".xml")).iterfind("anatomicalDescription/channelGroups/group")
    return [[int(channel.text or "") for channel in group if channel.get("skip") != "1"] for group in groups]


def _grouped(recording: si.BaseRecording, groups: list[list[int]]) -> tuple[si.BaseRecording, Reading]:
    """The channels that are in a group, with each one's group and its place there from the tip up."""
    channels = recording.get_num_channels()
    places = {at: (group, rank) for group, own in enumerate(groups) for rank, at in enumerate(reversed(own))}
    kept = sorted(at for at in places if 0 <= at < channels)
    if not kept:
        return recording, Reading()
    recording = recording.select_channels(recording.channel_ids[kept])
    shanks, ranks = np.array([places[at] for at in kept]).T
    recording.set_channel_groups(shanks)
    warnings = []
    if ranks.max() >= MOST_UNPLACED:
        warnings.append("each group's channels are taken to lie in the order of the .xml file: if not, give --probe")
    return recording, Reading(ranks=ranks, warnings=warnings)


def _fingerprint(path: Path) -> str:
    """The size and time of change of all that may hold the recording."""
    related = (each for each in path.parent.iterdir() if each.stem == path.stem or each.suffix == ".dat")
    files = sorted(each.absolute() for each in (path.rglob("*") if path.is_dir() else related) if each.is_file())
    # An unfinished result may lie within a recording's folder.
    files = [each for each in files if ".spikecube-work" not in each.parts and each.name != ".spikecube.lock"]
    return repr([(str(each), each.stat().st_size, each.stat().st_mtime_ns) for each in files])


def open_by_name(formats: list[tuple[str, Path]], stream: str | None, has_layout: bool) -> Opened:
    """Opens each path with its format's reader, and joins them. With `has_layout`, the user places the channels."""
    paths = [Path(path) for _, path in formats]
    parts = [_open(name, path, stream) for (name, _), path in zip(formats, paths)]
    try:
        recording = parts[0] if len(parts) == 1 else si.append_recordings(parts)
    except (AssertionError, ValueError) as cause:
        raise ValueError(f"{paths[0]} and the others cannot be joined ({cause}): sort them apart") from cause
    reading = Reading()
    if formats[0][0] == "Neuroscope" and not has_layout:
        recording, reading = _grouped(recording, _neuroscope_groups(paths[0]))
    names = [str(path) for path, part in zip(paths, parts) for _ in range(part.get_num_segments())]
    fingerprint = "\n".join([str(stream), *map(_fingerprint, paths)])
    reading = replace(reading, has_layout=has_layout, names=names, fingerprint=fingerprint)
    return open_recording(recording, reading)
