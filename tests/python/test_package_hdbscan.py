"""`spikecube.HDBSCAN` as a scikit-learn estimator."""

import os
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import cluster, datasets, metrics
from sklearn.utils.estimator_checks import check_estimator

from spikecube import HDBSCAN

DEVICES = ["host"] + [name for name in ("wgpu", "cuda") if name in os.environ.get("SPIKECUBE_BACKENDS", "")]
POINTS, BLOBS = datasets.make_blobs(300, centers=[[0, 0], [9, 0], [0, 30]], random_state=0)


def test_it_passes_check_estimator():
    results = check_estimator(HDBSCAN(device="host"), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "options",
    [
        {"min_cluster_size": 20},
        {"min_samples": 1, "cluster_selection_method": "leaf"},
        {"min_samples": 1, "max_cluster_size": 50},
        {"min_cluster_size": 150, "min_samples": 1, "allow_single_cluster": True},
    ],
    ids=str,
)
def test_it_agrees_with_scikit_learn(device, options):
    ours = HDBSCAN(**options, device=device).fit(POINTS if device == "host" else POINTS.astype(np.float32))
    theirs = cluster.HDBSCAN(**options, copy=True).fit(POINTS)
    assert metrics.adjusted_rand_score(ours.labels_, theirs.labels_) == 1
    assert_allclose(ours.probabilities_, theirs.probabilities_, atol=1e-3)


def test_a_restored_estimator_labels_new_points():
    fitted = pickle.loads(pickle.dumps(HDBSCAN(20, device="host").fit(POINTS)))
    assert_array_equal(fitted.predict(POINTS), fitted.labels_)
    labels, strengths = fitted.predict_membership([[0, 30], [500, 500]])
    assert labels.tolist() == [fitted.labels_[BLOBS == 2][0], -1] and strengths[0] > 0.9 and strengths[1] == 0
    assert (fitted.spanning_tree_.shape, len(fitted.cluster_persistence_)) == ((299, 3), 3)
    leaves = fitted.condensed_tree_[fitted.condensed_tree_["child_size"] == 1]
    assert leaves["child"].tolist() == list(range(300)) and leaves["parent"].min() >= 300


@pytest.mark.parametrize("value", [np.nan, np.inf, np.finfo(float).max])
def test_a_point_that_is_no_number_is_named(value):
    spoilt = np.r_[POINTS, [[0, value]]]
    for call in HDBSCAN(device="host").fit, HDBSCAN(device="host").fit(POINTS).predict:
        with pytest.raises(ValueError, match="row 300 has .* in column 1"):
            call(spoilt)


def test_too_few_points_are_noise():
    assert HDBSCAN(device="host").fit(POINTS[:3]).predict(POINTS[:2]).tolist() == [-1, -1]


@pytest.mark.parametrize(
    ("name", "value"),
    [("min_cluster_size", 1), ("min_samples", -1), ("cluster_selection_method", "x"), ("device", "gpu")],
)
def test_a_bad_parameter_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        HDBSCAN(**{name: value}).fit(POINTS)
