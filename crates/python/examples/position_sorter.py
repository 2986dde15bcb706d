"""A sorter that clusters all spikes at once by where they came from and by their shape, after HerdingSpikes.

    python position_sorter.py recording.bin probe.json 30000 sorted

It holds the whole recording on the device, so it suits short ones.
"""

import importlib
import importlib.util
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

import spikecube as sc

# The step in torch uses only what NumPy spells alike.
torch = importlib.import_module("torch" if importlib.util.find_spec("torch") else "numpy")
# The devices on which it reads spikecube's memory with no copy.
SHARED = ("host", "cuda") if torch is not np and torch.cuda.is_available() else ("host",)

# The samples around a spike: 2 ms at 30 kHz.
BEFORE, AFTER = 20, 40
# In standard deviations. Noise alone all but never reaches it.
THRESHOLD = 5.0
# In samples: about half the width of a trough, so that faint spikes stand out of the noise.
SMOOTHING = 2.0
# Twice the usual: the traces are not whitened in time, so noise along a template has a variance above 1.
MIN_GAIN = 50.0
# A change of 1 in a shape's score, or in the logarithm of its size, counts as this distance.
SHAPE_UM, SIZE_UM = 10.0, 20.0
FEWEST_SPIKES = 15
# Clusters whose means have this cosine are one unit.
SAME_COSINE = 0.9


def shape_scores(features: sc.DeviceArray) -> NDArray[Any]:
    """The step in torch: each spike's shape on its main channel, on the two axes along which shapes differ most."""
    shapes = torch.from_dlpack(features if features.device.startswith(SHARED) else features.numpy())[:, :, 0]
    shapes = shapes / (shapes**2).sum(1)[:, None] ** 0.5
    shapes = shapes - shapes.mean(0)
    axes = torch.linalg.svd(shapes, full_matrices=False)[2]
    return np.array((shapes @ axes[:2].T).tolist())


def distinct(templates: NDArray[Any], counts: NDArray[Any]) -> list[int]:
    """The templates that are like none with more spikes."""
    kept: list[int] = []
    for unit in np.argsort(-counts):
        if all(sc.compare_waveforms(templates[unit], templates[other], max_lag=5)[1] < SAME_COSINE for other in kept):
            kept.append(unit)
    return kept


def main(path: str, probe: str, sample_rate: str, folder: str) -> None:
    recording = sc.RecordingFiles(path, probe=probe, sample_rate=float(sample_rate))
    assert recording.positions is not None
    near = sc.Neighbourhoods(recording.positions, radius_um=100, shanks=recording.shanks)
    band = sc.butter(3, (300, 6000), "bandpass", fs=recording.sample_rate)
    traces = sc.whiten(sc.sosfiltfilt(band, sc.to_device(recording.read())), near)

    smooth = sc.gaussian_filter(traces, SMOOTHING)
    samples, channels, _ = sc.detect_spikes(smooth, THRESHOLD * sc.noise_level(smooth), near, on_device=True)
    basis = sc.fit_basis(traces, samples, channels, before=BEFORE, after=AFTER, components=3)
    features = sc.svd_features(traces, samples, channels, near, basis, before=BEFORE)
    places = sc.localize(features, channels, near, method="centre_of_mass")
    points = np.column_stack([places[:, :2], SIZE_UM * np.log(places[:, 3]), SHAPE_UM * shape_scores(features)])
    labels = sc.HDBSCAN(FEWEST_SPIKES).fit(points).labels_

    clustered = labels >= 0
    peak_channels = channels.numpy()
    mains = [np.bincount(peak_channels[labels == unit]).argmax() for unit in range(labels.max() + 1)]
    templates, counts = sc.mean_waveforms(
        traces, samples.numpy()[clustered], labels[clustered], mains, near, before=BEFORE, after=AFTER
    )
    templates = templates[distinct(templates, counts)]

    found, _ = sc.match_templates(traces, sc.TemplateSet(templates, before=BEFORE), min_gain=MIN_GAIN, overwrite=True)
    sc.write_phy(
        folder, recording, found.samples, found.templates, templates, before=BEFORE, amplitudes=found.amplitudes
    )
    print(f"{len(found.samples)} spikes of {len(templates)} units: {folder}")


if __name__ == "__main__":
    main(*sys.argv[1:])
