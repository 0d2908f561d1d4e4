"""float32 products: kept where they were right, mended where a few axes were not."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpupca
from gpupca._backends.cpu import CpuBackend

from ..conftest import place, tune
from ..reference import assert_accurate, normal, planted, reference

f32 = np.float32
pytestmark = pytest.mark.usefixtures("small_blocks")


@pytest.fixture(params=["cpu", "cpu-blocks", "cuda", "cuda-from-host"])
def float32_backend(request, monkeypatch):
    return place(request.param, request, monkeypatch)


def fit(backend, X, *args, wide=False, **options):
    """Return a model that has met the promise, and its one step."""
    X = X.T if wide else X
    solver = "gram_eigh" if wide else "covariance_eigh"
    model = backend.fit(X, *args, svd_solver=solver, **options)
    assert_accurate(model, X)
    return model, model.steps_[-1]


def layer_norm(X):
    X = X.astype(f32)
    return (X - X.mean(axis=1, keepdims=True)) / X.std(axis=1, keepdims=True)


@pytest.mark.parametrize("wide", [False, True])
def test_a_spot_check_keeps_a_pass_that_was_right(float32_backend, wide):
    X = normal(4000, 96).cumsum(axis=1).astype(f32)
    model, step = fit(float32_backend, X, 40, wide=wide)
    assert (len(model.steps_), step["precision"], step["refined"]) == (1, "float32", 0)


@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("units", [[1e2], [1e4, 1e4, 3e3], [1e5, 1e3, 30]], ids=str)
def test_columns_in_large_units_cost_the_noise_no_pass(float32_backend, units, center):
    X = normal(3000, 40) * np.append(units, np.linspace(2, 1, 40 - len(units)))
    model, step = fit(float32_backend, X.astype(f32), 5, center=center)
    assert (len(model.steps_), step["precision"], step["passes"]) == (1, "float32", 1)
    right = reference(X.astype(f32), center=center).variances[5:].mean()
    assert_allclose(model.noise_variance_, right, rtol=1e-3)


@pytest.mark.parametrize("difference", [0, 1e-4, 1e-3, 1e-2])
def test_large_columns_that_nearly_agree_leave_the_right_noise(float32_backend, difference):
    X = normal(3000, 40) * np.linspace(2, 1, 40)
    X[:, :6] = 1e3 * (X[:, :1] + difference * X[:, 1:7])
    model, _ = fit(float32_backend, X.astype(f32), 1)
    assert_allclose(model.noise_variance_, reference(X.astype(f32)).variances[1:].mean(), rtol=1e-3)


@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"center": False}], ids=str)
def test_one_null_axis_is_mended_alone(float32_backend, options):
    X = layer_norm(normal(3000, 80) * np.linspace(1, 3, 80))
    model, step = fit(float32_backend, X, whiten=True, **options)
    assert (step["precision"], step["refined"], step["passes"]) == ("float32", 1, 2)
    assert_array_equal(model.transform(X)[:, -1], 0)


@pytest.mark.parametrize("n_small", [3, 40])
@pytest.mark.parametrize("wide", [False, True])
def test_mended_axes_whiten_to_uncorrelated_scores(float32_backend, n_small, wide):
    singular = np.r_[np.linspace(2, 1, 63 - n_small), np.geomspace(1e-3, 1e-4, n_small)]
    X = planted(2000, 64, singular).astype(f32)
    model, step = fit(float32_backend, X, 63, wide=wide, whiten=True)
    assert step["precision"] == "float32"
    assert n_small <= step["refined"] < 50
    scores = model.transform((X.T if wide else X).astype(float))
    assert_allclose(np.cov(scores.T)[:62, :62], np.eye(62), atol=2e-3)


def test_constant_columns_are_not_mended(float32_backend):
    X = np.c_[np.zeros((3000, 20)), layer_norm(normal(3000, 60)), np.ones((3000, 9))].astype(f32)
    model, step = fit(float32_backend, X)
    assert step["refined"] == 1
    assert_array_equal(np.abs(model.components_[60:]).max(axis=1), 1)


def test_an_axis_hidden_among_trusted_ones_is_not_mended_by_halves(backend):
    large = 3e3 * normal(3000, 1)
    X = np.c_[large, large + normal(3000, 1, seed=1) * 2**0.5, normal(3000, 30, seed=2)].astype(f32)
    model, _ = fit(backend, X)
    assert_allclose(model.singular_values_, reference(X).singular, rtol=2e-4)


@pytest.mark.parametrize(
    ("seed", "shape", "outlier"), [(83, (6000, 300), 25), (416, (4000, 200), 9)]
)
@pytest.mark.parametrize("count", [None, 170])
def test_errors_that_gather_on_one_of_many_ties_are_not_missed(
    monkeypatch, seed, shape, outlier, count
):
    monkeypatch.undo()  # Long runs of rows are what gathers them.
    X = np.eye(shape[1], dtype=f32)[np.random.default_rng(seed).integers(shape[1], size=shape[0])]
    X[2000] = outlier
    assert_accurate(gpupca.PCA(count, device="cpu").fit(X), X)


@pytest.mark.parametrize("kind", ["steps", "counts"])
def test_leaning_roundings_in_few_chunks_keep_the_promise(monkeypatch, kind):
    monkeypatch.undo()
    tune(monkeypatch, CpuBackend, float32_operations=0, float32_saving=-np.inf)
    for seed in range(12 if kind == "steps" else 150):
        rng = np.random.default_rng(seed)
        if kind == "steps":
            X = np.arange(2500)[:, None] > np.sort(rng.uniform(250, 2250, 200))
        else:
            X = rng.poisson(rng.lognormal(-2, 1, 12), (3000, 12)).astype(float)
            X[rng.integers(3000)] = rng.uniform(3, 60) * rng.normal(size=12)
        X = (X * rng.choice([1, 0.7, 1 / 255])).astype(f32)
        assert_accurate(gpupca.PCA(device="cpu").fit(X), X)


def with_dead_channels(dtype):
    """As a sentence model gives: two channels vary by 1e-33, and one follows a live channel."""
    X = normal(3000, 40) / np.arange(1, 41) ** 0.5
    X[:, [7, 20]] = (normal(3000, 2, seed=1) + X[:, :1] * [0, 3] + 5) * [1e-33, 3e-36]
    return X.astype(dtype)


def test_dead_channels_do_not_cost_a_float64_pass(float32_backend):
    X = with_dead_channels(f32)
    _, step = fit(float32_backend, X, 10)
    assert (step["precision"], step["passes"]) == ("float32", 1)
    fit(float32_backend, X, 10, standardize=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("count", [38, 39, None])
def test_dead_channels_keep_their_own_variances(backend, dtype, count):
    X = with_dead_channels(dtype)
    model, _ = fit(backend, X, count)
    live = np.linalg.qr(np.c_[np.ones(len(X)), np.delete(X, [7, 20], axis=1)])[0]
    dead = X[:, [7, 20]].astype(float)
    right = np.linalg.svdvals(dead - live @ (live.T @ dead))
    assert_allclose(model.singular_values_[38:], right[: model.n_components_ - 38], rtol=1e-3)
    if dtype == "float64" and count:
        assert_allclose(model.noise_variance_, (right[count - 38 :] ** 2).mean() / 2999, rtol=1e-6)


def test_the_assertion_catches_a_spot_check_that_trusts_everything(monkeypatch):
    monkeypatch.setattr("gpupca._core.accuracy.UNMEASURED", 1e-6)
    monkeypatch.setattr("gpupca._core.accuracy.TIED_ERROR", 1e-6)
    X = planted(200, 3, [1, 1e-2, 1e-4]).astype(f32)
    with pytest.raises(AssertionError, match="singular values"):
        assert_accurate(gpupca.PCA().fit(X), X)
