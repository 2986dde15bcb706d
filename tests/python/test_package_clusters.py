"""k-means, Gaussian mixtures and graph clustering, beside scikit-learn's."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import cluster, datasets, metrics, mixture, neighbors
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import check_estimator
from test_package_hdbscan import DEVICES

import spikecube as sc

POINTS, BLOBS = datasets.make_blobs(600, centers=[[0, 0], [6, 0], [0, 30]], cluster_std=[1, 1.5, 2], random_state=0)
FITTED, HELD_OUT = POINTS[:400], POINTS[400:]


@pytest.fixture(autouse=True)
def on_the_host(monkeypatch):
    monkeypatch.setenv("SPIKECUBE_DEVICE", "host")


@pytest.mark.parametrize("estimator", [sc.KMeans, sc.GaussianMixture])
def test_they_pass_check_estimator(estimator):
    results = check_estimator(estimator(), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 35


@pytest.mark.parametrize("device", DEVICES)
def test_kmeans_agrees_with_scikit_learn(device):
    theirs = cluster.KMeans(3, random_state=0).fit(FITTED)
    found = sc.kmeans(sc.to_device(FITTED.astype(np.float32), device), 3)
    assert metrics.adjusted_rand_score(found.labels, theirs.labels_) == 1 and found.converged
    assert found.inertia == pytest.approx(theirs.inertia_, rel=1e-5)
    ours = pickle.loads(pickle.dumps(sc.KMeans(3, device=device).fit(FITTED)))
    assert_array_equal(ours.cluster_centers_, found.centres)
    assert_array_equal(ours.predict(FITTED), found.labels)
    assert ours.score(HELD_OUT) == pytest.approx(theirs.score(HELD_OUT), rel=1e-5)


@pytest.mark.parametrize(("device", "kind"), [("host", "diag"), ("host", "tied"), *((on, "full") for on in DEVICES)])
def test_a_mixture_agrees_with_scikit_learn(device, kind):
    options = {"covariance_type": kind, "tol": 1e-6, "random_state": 0}
    theirs = mixture.GaussianMixture(3, **options).fit(FITTED)
    ours = pickle.loads(pickle.dumps(sc.GaussianMixture(3, **options, device=device).fit(FITTED)))
    order = ours.predict(theirs.means_)
    assert_allclose(ours.weights_[order], theirs.weights_, atol=1e-3)
    assert_allclose(ours.means_[order], theirs.means_, atol=1e-2)
    assert_allclose(ours.covariances_ if kind == "tied" else ours.covariances_[order], theirs.covariances_, atol=1e-2)
    assert_allclose(ours.predict_proba(HELD_OUT)[:, order], theirs.predict_proba(HELD_OUT), atol=1e-2)
    for measure in "score", "bic", "aic":
        assert getattr(ours, measure)(HELD_OUT) == pytest.approx(getattr(theirs, measure)(HELD_OUT), rel=1e-4)


@pytest.mark.parametrize("sets", [POINTS.reshape(3, 200, 2), [POINTS[:50], POINTS[50:]], []], ids=len)
def test_many_sets_give_what_each_does_alone(sets):
    assert [found.inertia for found in sc.kmeans_sets(sets, 3)] == [sc.kmeans(points, 3).inertia for points in sets]
    mixtures = sc.GaussianMixture(3, n_init=2).fit_sets(sets)
    scores = sc.GaussianMixture.score_sets(mixtures, sets)
    for points, means, fitted, (labels, densities) in zip(
        sets, sc.KMeans(3).fit_sets(sets), mixtures, scores, strict=True
    ):
        assert_array_equal(means.predict(points), sc.KMeans(3).fit_predict(points))
        alone = sc.GaussianMixture(3, n_init=2)
        assert_array_equal(labels, alone.fit_predict(points))
        assert_array_equal(densities, alone.score_samples(points))
        assert_array_equal(fitted.covariances_, alone.covariances_)


@pytest.mark.parametrize("device", DEVICES)
def test_resident_points_give_what_an_array_does(device):
    sets = POINTS.reshape(3, 200, 2)
    resident = sc.points_to_device(sets, device)
    each = pickle.loads(pickle.dumps(sc.kmeans_sets(resident, 3)))
    mixture = sc.GaussianMixture(3, device=device)
    for points, found, fitted in zip(sets, each, mixture.fit_sets(resident), strict=True):
        means = sc.KMeans(3, device=device).fit(points)
        assert_array_equal(found.centres, means.cluster_centers_)
        assert_array_equal(found.labels, means.labels_)
        assert_array_equal(found.labels, means.predict(sc.points_to_device(points, device)))
        assert_array_equal(fitted.covariances_, mixture.fit(points).covariances_)
        assert_array_equal(fitted.score_samples(sc.points_to_device(points, device)), mixture.score_samples(points))


def test_resident_points_may_be_float64():
    assert_array_equal(sc.kmeans(sc.to_device(POINTS), 3).centres, sc.kmeans(POINTS, 3).centres)


def test_the_best_of_several_starts_is_kept():
    inertias = [sc.KMeans(9, random_state=seed).fit(POINTS).inertia_ for seed in range(4)]
    assert sc.KMeans(9, n_init=4).fit(POINTS).inertia_ == min(inertias) < max(inertias)
    scores = [sc.GaussianMixture(9, random_state=seed).fit(POINTS).score(POINTS) for seed in range(4)]
    assert sc.GaussianMixture(9, n_init=4).fit(POINTS).score(POINTS) == max(scores) > min(scores)


def test_empty_clusters_leave_a_right_result():
    twice = np.repeat([[0.0, 0.0], [5.0, 5.0]], 10, axis=0)
    found = sc.kmeans(twice, 4)
    assert found.inertia == 0 and len(set(found.labels)) == 2
    fitted = sc.GaussianMixture(4).fit(twice)
    assert_allclose(np.sort(fitted.weights_), [0, 0, 0.5, 0.5], atol=1e-6)
    assert np.isfinite(fitted.score(twice))


def test_a_fit_that_was_cut_short_warns():
    with pytest.warns(ConvergenceWarning, match="raise max_iter"):
        assert not sc.GaussianMixture(9, max_iter=1).fit(POINTS).converged_


def test_points_may_be_float16():
    for estimator in sc.KMeans(2), sc.HDBSCAN(150):
        labels = estimator.fit_predict(POINTS.astype(np.float16))
        assert metrics.adjusted_rand_score(labels, BLOBS == 2) == 1


def test_a_graph_is_clustered_by_its_modularity():
    points, blobs = datasets.make_blobs(600, centers=[[0, 0], [30, 0], [0, 30]], random_state=0)
    found = sc.cluster_graph(points, neighbours=12, resolution=0.5)
    assert metrics.homogeneity_score(blobs, found.labels) == pytest.approx(1) and found.converged
    search = neighbors.NearestNeighbors(n_neighbors=12).fit(points[found.subsample])
    ends = found.subsample_labels[search.kneighbors(points, return_distance=False)]
    chance = sum(np.mean(found.labels == label) * np.mean(ends == label) for label in set(found.labels))
    assert found.modularity == pytest.approx(np.mean(ends == found.labels[:, None]) - 0.5 * chance)
    each = sc.cluster_graph_sets([points[:50], points], neighbours=12, resolution=0.5)
    assert_array_equal(each[1].labels, found.labels)


def edited(**attributes):
    fitted = sc.GaussianMixture().fit(POINTS)
    vars(fitted).update({name: np.array(values) for name, values in attributes.items()})
    return fitted.score(POINTS)


SPOILT = np.r_[POINTS, [[0, np.nan]]]
MISTAKES = {
    "2 points, too few for 3 clusters": lambda: sc.kmeans(POINTS[:2], 3),
    "set 1 has 2 points": lambda: sc.GaussianMixture(3).fit_sets([POINTS, POINTS[:2]]),
    "singular covariance": lambda: sc.GaussianMixture(reg_covar=0).fit(POINTS * [1, 0]),
    "row 600 has NaN in column 1": lambda: sc.KMeans().fit(SPOILT),
    "set 1: row 600 has NaN": lambda: sc.kmeans_sets([POINTS, SPOILT], 2),
    "row 600 has NaN in": lambda: sc.kmeans(sc.points_to_device(SPOILT), 2),
    "give an array of 3 axes": lambda: sc.kmeans_sets(sc.points_to_device(POINTS), 2),
    "X has 1 features": lambda: sc.KMeans().fit(POINTS).predict(sc.points_to_device(POINTS[:, :1])),
    "masked": lambda: sc.GaussianMixture().fit(np.ma.masked_less(POINTS, 0)),
    "sets has the shape": lambda: sc.kmeans_sets(POINTS, 2),
    "no dimensions": lambda: sc.kmeans(POINTS[:, :0], 2),
    "too few for 10 neighbours": lambda: sc.cluster_graph(POINTS[:5]),
    "clusters is 0": lambda: sc.kmeans(POINTS, 0),
    "n_init is 0": lambda: sc.KMeans(n_init=0).fit(POINTS),
    "random_state is 'a'": lambda: sc.KMeans(random_state="a").fit(POINTS),
    "covariance_type": lambda: sc.GaussianMixture(covariance_type="spherical").fit(POINTS),
    "covariance 0 is singular": lambda: edited(covariances_=[[[1, 1], [1, 1]]]),
    "not symmetric": lambda: edited(covariances_=[[[1, 0], [0.5, 1]]]),
    "weights above 0": lambda: edited(weights_=[-1]),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_bad_input_is_named(message):
    with pytest.raises(ValueError, match=message):
        MISTAKES[message]()
