"""Results that are known from elsewhere."""

import numpy as np
import pytest
import sklearn.decomposition
from numpy.testing import assert_allclose
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gpupca

from ..reference import B, assert_accurate, decaying, normal

TRAIN, TEST, Y_TRAIN, Y_TEST = train_test_split(
    *load_breast_cancer(return_X_y=True), random_state=42
)


def test_ten_components_hold_95_percent_of_breast_cancer(backend):
    model = backend.fit(TRAIN, 0.95, standardize=True)
    assert model.n_components_ == 10
    assert model.explained_variance_ratio_.sum() == pytest.approx(0.95186, abs=5e-6)
    assert model.device_.startswith("cuda" if "cuda" in backend.name else "cpu")


@pytest.mark.parametrize(("count", "scores"), [(2, (0.9577, 0.9650)), (30, (0.9836, 0.9580))])
def test_nearest_neighbours_on_breast_cancer(backend, count, scores):
    model = backend.fit(TRAIN, count, standardize=True)
    train, test = backend.call(model.transform, TRAIN), backend.call(model.transform, TEST)
    knn = KNeighborsClassifier(3).fit(train, Y_TRAIN)
    assert (knn.score(train, Y_TRAIN), knn.score(test, Y_TEST)) == pytest.approx(scores, abs=5e-5)


@pytest.mark.parametrize(("count", "error"), [(30, 0), (15, 0.01734), (3, 0.29817)])
def test_reconstruction_error_on_breast_cancer(backend, count, error):
    model = backend.fit(TRAIN, count, standardize=True)
    errors = backend.call(model.reconstruction_error, TEST)
    assert errors.mean() / 30 == pytest.approx(error, abs=5e-6)
    back = backend.call(model.inverse_transform, backend.call(model.transform, TEST))
    assert_allclose(errors, (((back - TEST) / model.scale_) ** 2).sum(axis=1), atol=1e-9)


def test_axes_of_a_given_covariance(backend):
    C = backend.put(np.array([[3, 2], [2, 4]]))
    model = backend.pca().fit_covariance(C, n_samples=100)
    assert_allclose(model.explained_variance_, [5.562, 1.438], atol=5e-4)
    assert_allclose(model.components_, [[0.615, 0.788], [0.788, -0.615]], atol=5e-4)


@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"center": False}, {"ddof": 0}])
def test_fit_covariance_equals_fit(options):
    X = B + [5, 0, -2]  # noqa: RUF005
    C = np.cov(X.T, ddof=options.get("ddof", 1))
    model = gpupca.PCA(2, **options).fit_covariance(C, n_samples=200, mean=X.mean(axis=0))
    assert_accurate(model, X)
    assert_allclose(model.transform(X), gpupca.PCA(2, **options).fit_transform(X), atol=1e-12)


def test_ddof_zero_is_the_textbook(backend):
    X = decaying(150, 6)
    model, centred = backend.fit(X, ddof=0), X - X.mean(axis=0)
    eigenvalues = np.linalg.eigvalsh(centred.T @ centred / 150)[::-1]
    assert_allclose(model.explained_variance_, eigenvalues)
    scores = backend.call(model.transform, X)
    assert_allclose(scores.T @ scores / 150, np.diag(eigenvalues), atol=1e-11)


@pytest.mark.parametrize("count", [None, 0, 1, 4, 0.8, "mle"])
@pytest.mark.parametrize("standardize", [False, True])
def test_every_result_is_scikit_learns(backend, solver, count, standardize):
    X = normal(120, 4) @ normal(4, 9, seed=1) + 0.3 * normal(120, 9, seed=2) + 4
    ours = backend.fit(X, count, standardize=standardize, svd_solver=solver)
    theirs = sklearn.decomposition.PCA(count, svd_solver="full")
    pipeline = make_pipeline(StandardScaler() if standardize else "passthrough", theirs).fit(X)
    for name in vars(theirs):
        if name.endswith("_") and not (standardize and name == "mean_"):
            assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-9, err_msg=name)
    for name in ("transform", "score_samples"):
        assert_allclose(backend.call(getattr(ours, name), X), getattr(pipeline, name)(X), atol=1e-8)
    assert ours.score(backend.put(X)) == pytest.approx(pipeline.score(X))
    assert_allclose(ours.get_covariance(), theirs.get_covariance(), atol=1e-9)
    assert_allclose(ours.get_precision(), theirs.get_precision(), atol=1e-7)
    assert list(ours.get_feature_names_out()) == list(theirs.get_feature_names_out())
    if count != 0:
        scores = pipeline.transform(X)
        assert_allclose(
            backend.call(ours.inverse_transform, scores), pipeline.inverse_transform(scores)
        )


@pytest.mark.parametrize("seed", range(12))
def test_mle_agrees_with_scikit_learn_on_borderline_spectra(seed):
    X = normal(60 + 20 * seed, 14, seed=seed) * np.r_[np.linspace(2.5, 1.2, 8), np.ones(6)]
    theirs = sklearn.decomposition.PCA("mle").fit(X)
    assert gpupca.PCA("mle").fit(X).n_components_ == theirs.n_components_


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_digits_with_their_constant_pixels(backend, dtype):
    X = load_digits().data.astype(dtype)
    assert_accurate(backend.fit(X), X)
    assert_accurate(backend.fit(X, standardize=True), X)


def test_uncentred_is_a_truncated_svd(backend, solver):
    X = decaying(40, 12)
    model = backend.fit(X, 3, center=False, svd_solver=solver)
    assert_allclose(model.singular_values_, np.linalg.svd(X, compute_uv=False)[:3])
    assert_allclose(backend.call(model.transform, X), X @ model.components_.T, atol=1e-12)


def test_loadings_are_covariances_with_the_whitened_scores(backend):
    model = backend.fit(TRAIN, 3, standardize=True, whiten=True, ddof=0)
    correlations = np.corrcoef(TRAIN.T, backend.call(model.transform, TRAIN).T)[:30, 30:]
    assert_allclose(model.loadings_, correlations, atol=1e-12)


@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"center": False}], ids=str)
@pytest.mark.parametrize("shape", [(90, 7), (12, 40)])
def test_integer_weights_are_repeated_rows(backend, solver, options, shape):
    X, weights = decaying(*shape), np.random.default_rng(0).integers(0, 5, shape[0])
    weighted = backend.fit(X, 4, sample_weight=weights, svd_solver=solver, **options)
    repeated = gpupca.PCA(4, **options).fit(X.repeat(weights, axis=0))
    for name in (
        "components_",
        "explained_variance_",
        "singular_values_",
        "mean_",
        "noise_variance_",
    ):
        assert_allclose(getattr(weighted, name), getattr(repeated, name), atol=1e-9, err_msg=name)


def test_weights_that_sum_to_one_are_numpys_aweights(backend, solver):
    weights = np.random.default_rng(0).dirichlet(np.ones(200))
    model = backend.fit(B, sample_weight=backend.put(weights), svd_solver=solver)
    assert_allclose(model.get_covariance(), np.cov(B.T, aweights=weights))
