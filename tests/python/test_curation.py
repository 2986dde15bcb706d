"""`spikecube metrics` and `spikecube compare` on curated results, against SpikeInterface."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import spikeinterface.core as si
from command import named_by, spikecube
from phylib.io.model import load_model
from spikeinterface import comparison, extractors, preprocessing
from spikeinterface.metrics.quality import misc_metrics
from spikeinterface.metrics.spiketrain.metrics import compute_firing_rates

RATE = 10_000
SECONDS = 125
GAIN = 0.5
PEAKS_UV = [(317, 150, 90, 60), (20, 25, 90, 40), (60, 200, 50, 120)]
MERGED, EARLY, LATE = 10, 11, 12


def run(*arguments: object) -> subprocess.CompletedProcess[str]:
    """Runs a command that takes no device. It must succeed."""
    ended = subprocess.run([named_by("SPIKECUBE_BIN"), *map(str, arguments)], capture_output=True, encoding="utf-8")
    assert ended.returncode == 0, ended.stderr
    return ended


def column(folder: Path, name: str) -> dict[int, float]:
    return pd.read_csv(folder / f"cluster_{name}.tsv", sep="\t", index_col="cluster_id")[name].to_dict()


def contents(folder: Path, *patterns: str) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for pattern in patterns for path in folder.glob(pattern)}


@pytest.fixture(scope="module")
def original(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The sort of three neurons on a tetrode. Two whole minutes define every metric."""
    place = tmp_path_factory.mktemp("curation")
    random = np.random.default_rng(0)
    traces = random.normal(0, 10, (SECONDS * RATE, 4))
    time = np.arange(-10, 20)
    shape = -np.exp(-((time / 2) ** 2)) + 0.3 * np.exp(-(((time - 5) / 3) ** 2))
    for peaks in PEAKS_UV:
        times = np.cumsum(40 + random.exponential(RATE / 10, 12 * SECONDS)).astype(int)
        for at in times[times < len(traces) - 20]:
            traces[at + time] += np.outer(shape, peaks)
    (traces / GAIN).astype(np.int16).tofile(place / "day 1.bin")
    flags = ["--sample-rate", RATE, "--channels", 4, "--uv-per-bit", GAIN]
    spikecube("sort", place / "day 1.bin", *flags, "--out", place / "sorted")
    return place / "sorted"


@pytest.fixture
def curated(original: Path, request: pytest.FixtureRequest) -> Path:
    """A copy beside it, with the largest and the smallest unit merged, and the other split in time."""
    folder = Path(shutil.copytree(original, original.with_name(request.node.name)))
    peaks = column(folder, "peak_amplitude")
    small, middle, large = sorted(peaks, key=peaks.__getitem__)
    clusters = np.load(folder / "spike_clusters.npy")
    clusters[np.isin(clusters, [small, large])] = MERGED
    halves = np.where(np.load(folder / "spike_times.npy") < 55 * RATE, EARLY, LATE)
    np.save(folder / "spike_clusters.npy", np.where(clusters == middle, halves, clusters).astype(np.int32))
    (folder / "cluster_group.tsv").write_text(f"cluster_id\tgroup\n{MERGED}\tgood\n{EARLY}\tmine\n{LATE}\tgood\n")
    return folder


def sorting_of(folder: Path) -> si.BaseSorting:
    times, clusters = (np.load(folder / f"spike_{name}.npy") for name in ("times", "clusters"))
    return si.NumpySorting.from_samples_and_labels([times], [clusters], RATE)


def analyzer_of(folder: Path) -> si.SortingAnalyzer:
    recording = si.read_binary(folder.with_name("day 1.bin"), RATE, "int16", 4, gain_to_uV=GAIN, offset_to_uV=0)
    recording.set_dummy_probe_from_locations(np.load(folder / "channel_positions.npy"))
    band = preprocessing.bandpass_filter(recording, 300, 0.45 * RATE, filter_order=3, dtype="float32")
    analyzer = si.create_sorting_analyzer(sorting_of(folder), band, sparse=False)
    analyzer.compute("random_spikes", method="all")
    analyzer.compute("templates", progress_bar=False)
    analyzer.compute("noise_levels", random_slices_kwargs={"seed": 0})
    return analyzer


@pytest.mark.parametrize("sorter", ["spikecube", "another"])
def test_metrics_of_curated_clusters_are_spikeinterfaces(curated: Path, sorter: str) -> None:
    if sorter == "another":
        (curated / "spikecube.json").unlink()
    users = contents(curated, "*.npy", "params.py", "cluster_group.tsv")
    assert "warning" not in run("metrics", curated).stderr
    assert contents(curated, "*.npy", "params.py", "cluster_group.tsv") == users

    analyzer = analyzer_of(curated)
    assert list(analyzer.unit_ids) == [MERGED, EARLY, LATE]
    isi = misc_metrics.compute_isi_violations(analyzer)
    refractory = misc_metrics.compute_refrac_period_violations(analyzer)
    for name, expected in {
        "firing_rate": compute_firing_rates(analyzer),
        "presence_ratio": misc_metrics.compute_presence_ratios(analyzer),
        "isi_violations_count": isi.isi_violations_count,
        "rp_violations": refractory.rp_violations,
    }.items():
        assert column(curated, name) == pytest.approx(expected, rel=1e-9), name
    assert column(curated, "presence_ratio")[EARLY] == 0.5
    assert isi.isi_violations_count[MERGED] > 10
    assert column(curated, "isi_violations_ratio")[MERGED] == pytest.approx(isi.isi_violations_ratio[MERGED])
    assert column(curated, "rp_contamination")[MERGED] == pytest.approx(refractory.rp_contamination[MERGED])

    assert column(curated, "estimated_accuracy")[MERGED] < 0.6 < column(curated, "estimated_accuracy")[LATE]
    # The halves of one neuron lie in each other.
    assert column(curated, "l_ratio")[EARLY] > 0.3

    # Ours are of 200 spikes. The share of the large neuron's among those of the merged cluster varies by 7%.
    templates = analyzer.get_extension("templates").get_data()
    peaks = np.abs(templates).max(axis=(1, 2)) / (1 if sorter == "spikecube" else GAIN)
    snrs = misc_metrics.compute_snrs(analyzer)
    for unit, peak in zip(analyzer.unit_ids, peaks, strict=True):
        tolerance = 0.15 if unit == MERGED else 0.04
        assert column(curated, "peak_amplitude")[unit] == pytest.approx(peak, rel=tolerance)
        assert column(curated, "snr")[unit] == pytest.approx(snrs[unit], rel=tolerance)

    if sorter == "spikecube":
        read = extractors.read_phy(curated)
        assert list(read.unit_ids) == [MERGED, EARLY, LATE]
        assert read.get_property("spikecube_label")[0] == "mua"
    model = load_model(curated / "params.py")
    assert model.metadata["group"][EARLY] == "mine"
    assert "unlike waveforms" in model.metadata["label_reason"][MERGED]
    model.close()


def test_a_sort_has_single_spikes_and_metrics_leaves_its_tables_as_they_are(original: Path) -> None:
    folder = Path(shutil.copytree(original, original.with_name("again")))
    assert (folder / "report.html").read_text(encoding="utf-8").count('"singles":') == len(PEAKS_UV)
    run("metrics", folder)
    tables = contents(folder, "cluster_*.tsv")
    assert tables.pop("cluster_spikecube_label.tsv").split()[2:] == tables["cluster_KSLabel.tsv"].split()[2:]
    assert tables == contents(original, "cluster_*.tsv")


def test_metrics_runs_on_kilosorts_folder_without_its_recording(tmp_path: Path) -> None:
    for path in (named_by("SPIKECUBE_TEST_DATA") / "phy/ks1_phy-data").iterdir():
        shutil.copyfile(path, tmp_path / path.name)
    before = contents(tmp_path, "*")
    ended = run("metrics", tmp_path)
    assert "sim_binary.dat, is not there" in ended.stderr
    assert contents(tmp_path, *before) == before

    units, counts = np.unique(np.load(tmp_path / "spike_clusters.npy"), return_counts=True)
    seconds = (np.load(tmp_path / "spike_times.npy").max() + 1) / 25_000
    rates = column(tmp_path, "firing_rate")
    np.testing.assert_allclose([rates[unit] for unit in units], counts / seconds)
    assert [int(line.split()[0]) for line in ended.stdout.splitlines()[1:]] == list(units)


def test_compare_finds_the_merge_and_the_split(original: Path, curated: Path, tmp_path: Path) -> None:
    result = json.loads(run("compare", original, curated, "--json", "--out", tmp_path / "page.html").stdout)
    assert result["counts"] == {"split": 1, "merged": 1}
    assert [group["b"] for group in result["groups"]] == [[EARLY, LATE], [MERGED]]
    assert "spikecube comparison" in (tmp_path / "page.html").read_text(encoding="utf-8")

    scores = comparison.compare_two_sorters(sorting_of(original), sorting_of(curated)).agreement_scores
    for link in (link for group in result["groups"] for link in group["links"]):
        assert link["agreement"] == pytest.approx(scores.at[link["a"], link["b"]])
    rows = [line.split()[0] for line in run("compare", original, curated).stdout.splitlines()]
    assert rows == ["verdict", "split", "merged"]
