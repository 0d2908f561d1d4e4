"""Inputs that break other implementations of PCA, on every solver and back end."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ..conftest import shrink
from ..reference import B, assert_accurate, decaying, normal, planted

f32 = np.float32
HARD = {
    "large mean, float32": ((B + 1e4).astype(f32), None),
    "large mean, float64": (B + 1e9, None),
    "squared condition, float64": (planted(200, 3, [1, 1e-4, 1e-9]), None),
    "squared condition, float32": (planted(200, 3, [1, 1e-2, 1e-4]).astype(f32), None),
    "steep, float64": (planted(300, 200, 10.0 ** -np.arange(16)), 14),
    "steep, float32": (planted(300, 200, 4.0 ** -np.arange(12)).astype(f32), 10),
    "graded columns": (normal(300, 150) * 10.0 ** np.linspace(0, -13, 150), 20),
    "huge units": ((B * 1e18).astype(f32), None),
    "tiny units": ((B * 1e-25).astype(f32), None),
    "huge float64": (decaying(200, 150) * 1e140, 3),
    "tiny float64": (decaying(200, 150) * 1e-120, 3),
    "flat": (normal(600, 80), 3),
    "flat, float32": (normal(300, 200).astype(f32), 3),
    "tied": (np.tile(np.eye(30), (10, 1)), 3),
    "tied, wide enough to iterate": (np.tile(np.eye(250), (2, 1)), 20),
    "ties wider than a block": (planted(400, 300, np.r_[[5.0] * 35, np.linspace(2, 1, 200)]), 40),
    "rank 2": (planted(600, 80, [30, 20]).astype(f32), 2),
    "past the rank": (planted(250, 200, [3, 2, 1]), 9),
    "past the rank, float32": (planted(250, 200, [3, 2, 1]).astype(f32), 9),
    "wide, all components": (normal(20, 300) + 5, None),
    "wide, duplicated rows": (np.tile(normal(6, 200), (3, 1)).astype(f32), None),
    "constant columns": (np.c_[B, np.full(200, 0.1), np.zeros(200)].astype(f32), None),
    "duplicated binary columns": (np.tile(normal(500, 4) > 0.3, 8).astype(f32) * f32(0.7), None),
    "sorted rows": (np.sort(normal(500, 5), axis=0).astype(f32) * 100, None),
    "a first row far out": (np.r_[[[1e6, 0, 0]], B].astype(f32), None),
    "one column": (B[:, :1], None),
    "two rows": (B[:2], None),
    "uint8": ((normal(200, 5) * 40 + 128).clip(0, 255).astype(np.uint8), None),
    "bool": (normal(200, 5) > 0, None),
    "int64 near 2**40": ((B * 100).astype(np.int64) + 2**40, None),
}


@pytest.mark.parametrize("name", HARD)
def test_hard_data_meets_the_promise(backend, solver, name):
    X, count = HARD[name]
    assert_accurate(backend.fit(X, count, svd_solver=solver), X)


@pytest.mark.parametrize("name", HARD)
@pytest.mark.parametrize("options", [{"standardize": True}, {"center": False}], ids=str)
def test_hard_data_meets_the_promise_with_options(monkeypatch, solver, name, options):
    import gpupca

    X, count = HARD[name]
    shrink(monkeypatch, max(X.nbytes // 16, 1 << 12))
    assert_accurate(gpupca.PCA(count, svd_solver=solver, **options).fit(X), X)


def test_float16_gives_float32(host_backend, solver):
    X = (B + 50).astype(np.float16)
    assert_accurate(host_backend.fit(X, svd_solver=solver), X)


def test_many_float32_rows(backend):
    X = (normal(10**6, 2) * [2, 1] + 100).astype(f32)
    model = backend.fit(X)
    assert_accurate(model, X)
    assert_allclose(model.explained_variance_, [4, 1], atol=0.01)


@pytest.mark.parametrize("rows", [1, 100, 5000])
def test_scores_survive_a_large_mean(backend, rows):
    X = (normal(5000, 50) + 1e5).astype(f32)
    model = backend.fit(X[:100])
    right = (X[:rows] - X[:100].mean(axis=0, dtype=float)) @ model.components_.T
    assert_allclose(backend.call(model.transform, X[:rows]), right, atol=1e-4)


@pytest.mark.parametrize("unit", [1e-25, 1e-9, 1e18, 1e30])
def test_rescaling_changes_no_axis_ratio_or_whitened_score(backend, solver, unit):
    X = (B * unit).astype(f32)
    plain, scaled = (backend.fit(x, whiten=True, svd_solver=solver) for x in (B.astype(f32), X))
    assert_allclose(scaled.components_, plain.components_, atol=1e-5)
    assert_allclose(scaled.explained_variance_ratio_, plain.explained_variance_ratio_, rtol=1e-5)
    scores = backend.call(scaled.transform, X)
    assert_allclose(scores, backend.call(plain.transform, B.astype(f32)), atol=1e-4)
    assert_allclose(scores.var(axis=0, ddof=1), 1, rtol=1e-4)
    assert_allclose(backend.call(scaled.inverse_transform, scores) / unit, B, atol=1e-4)
    assert_allclose(scaled.score(backend.put(X)) + 3 * np.log(unit), plain.score(B), atol=1e-3)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("mean", [0, 1e6])
def test_a_null_axis_whitens_to_zero(backend, solver, dtype, mean):
    pair = 1000 * normal(200, 2)
    X = (np.c_[pair, pair.sum(axis=1)] + mean).astype(dtype)
    scores = backend.call(backend.fit(X, whiten=True, svd_solver=solver).transform, X)
    assert_array_equal(scores[:, 2], 0)
    assert_allclose(scores[:, :2].var(axis=0, ddof=1), 1, rtol=1e-4)


def test_whitening_stays_out_of_the_model(backend):
    plain, white = backend.fit(B), backend.fit(B, whiten=True)
    assert_allclose(white.get_covariance(), np.cov(B.T), rtol=1e-10)
    assert_allclose(white.get_precision(), np.linalg.inv(np.cov(B.T)), rtol=1e-10)
    assert white.score(backend.put(B)) == plain.score(backend.put(B))


def test_faint_noise_is_measured_in_float32_data(backend, solver):
    X = (planted(600, 80, [300, 200]) + 1e-3 * normal(600, 80, seed=5)).astype(f32)
    assert_allclose(backend.fit(X, 2, svd_solver=solver).noise_variance_, 1e-6, rtol=0.03)


def test_two_fits_agree_and_fit_transform_is_transform(backend, solver):
    X = normal(600, 200)
    first, second = backend.fit(X, 3, svd_solver=solver), backend.pca(3, svd_solver=solver)
    scores = backend.call(second.fit_transform, X)
    assert_allclose(first.components_, second.components_, atol=1e-12)
    assert_allclose(scores, backend.call(first.transform, X), atol=1e-12)


def test_tied_variances_have_the_known_value(backend, solver):
    model = backend.fit(np.tile(np.eye(30), (10, 1)), 3, svd_solver=solver)
    assert_allclose(model.explained_variance_, [10 / 299] * 3, rtol=1e-9)


def test_signs_do_not_depend_on_row_order(backend, solver):
    X, rng = normal(60, 2) @ [[1, 0.6], [0, 0.8]], np.random.default_rng(0)
    for _ in range(40):
        model = backend.fit(rng.permutation(X), standardize=True, svd_solver=solver)
        assert_array_equal(np.sign(model.components_), [[1, 1], [1, -1]])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(50, 3), (200, 150)])
def test_constant_data_has_no_variance(backend, solver, dtype, shape):
    X = np.full(shape, 0.1, dtype)
    model = backend.fit(X, 3, whiten=True, standardize=True, svd_solver=solver)
    assert_array_equal(model.explained_variance_, 0)
    assert_array_equal(model.explained_variance_ratio_, 0)
    assert_array_equal(model.scale_, 1)
    assert_allclose(model.components_ @ model.components_.T, np.eye(3), atol=1e-6)
    assert_array_equal(backend.call(model.transform, X), 0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_mle_finds_the_rank_in_any_units(backend, solver, dtype):
    signal = planted(400, 10, [200, 150, 100])
    tied = planted(400, 10, [200, 150, 100] + [2] * 7)
    for X in ((signal + 0.1 * normal(400, 10, seed=3)) * 1e-9, signal, signal + 50):
        assert backend.fit(X.astype(dtype), "mle", svd_solver=solver).n_components_ == 3
    assert backend.fit(tied.astype(dtype), "mle", svd_solver=solver).n_components_ == 3


@pytest.mark.parametrize("outlier", [1e12, np.nan])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_row_of_weight_zero_is_absent(backend, solver, outlier, dtype):
    X, weights = np.r_[np.full((1, 3), outlier), B].astype(dtype), np.r_[0, np.ones(200)]
    model = backend.fit(X, sample_weight=weights, svd_solver=solver)
    assert_accurate(model, X[1:])
    assert model.n_samples_ == 200
