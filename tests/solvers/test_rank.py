"""One rule for rank, in each column's own units: on every solver, source and method."""

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose, assert_array_equal

import gpupca
from gpupca._arrays.interchange import to_host
from gpupca._core.spectrum import private_generator

from ..reference import assert_accurate, normal, planted, reference

f32 = np.float32
UNIFORM = np.random.default_rng(1).random(5000)
SMALL = normal(5000, 2) * [1, 0.3]


def in_batches(X, *args, **options):
    model = gpupca.IncrementalPCA(*args, **options)
    for batch in np.array_split(X, 7):
        model.partial_fit(batch)
    return model


ROUTES = {
    "array": lambda X, *args, **options: gpupca.PCA(*args, **options).fit(X),
    "sparse": lambda X, *args, **kw: gpupca.PCA(*args, **kw).fit(scipy.sparse.csr_array(X)),
    "generator": lambda X, *args, **kw: gpupca.PCA(*args, **kw).fit(iter(np.array_split(X, 7))),
    "batches": in_batches,
}


@pytest.fixture(params=ROUTES)
def route(request):
    return ROUTES[request.param]


def beside_a_large_column(large, small):
    """The variances of small columns, less what a far larger one explains."""
    basis = np.linalg.qr(np.c_[np.ones(len(large)), (large - large.mean()) / large.std()])[0]
    rest = small - basis @ (basis.T @ small)
    return np.r_[large.var(ddof=1), np.linalg.svd(rest, compute_uv=False) ** 2 / (len(large) - 1)]


@pytest.mark.parametrize("unit", [1, 1e9], ids=["seconds", "nanoseconds"])
@pytest.mark.parametrize("count", [2, 3])
def test_a_timestamp_hides_no_small_column(route, unit, count):
    time = (1.7e9 + 1e8 * UNIFORM) * unit
    X, right = np.c_[SMALL[:, 0], time, SMALL[:, 1]], beside_a_large_column(time, SMALL)
    model = route(X, count, whiten=True)
    assert_allclose(model.explained_variance_, right[:count], rtol=1e-8)
    assert_allclose(model.noise_variance_, right[count:].sum(), rtol=1e-6)
    assert_allclose(model.transform(X).var(axis=0, ddof=1), 1, rtol=1e-6)


@pytest.mark.parametrize("unit", [1, 1e9], ids=["seconds", "nanoseconds"])
def test_a_timestamp_hides_no_small_column_of_a_stack_or_a_covariance(backend, unit):
    time = (1.7e9 + 1e8 * UNIFORM) * unit
    X, right = np.c_[time, SMALL], beside_a_large_column(time, SMALL)
    stack = np.stack([X, normal(5000, 3)])
    fits = gpupca.batched_pca(backend.put(stack), 2, device=backend.device, whiten=True)
    assert_allclose(to_host(fits.explained_variance_)[0], right[:2], rtol=1e-8)
    assert_allclose(to_host(fits.noise_variance_)[0], right[2], rtol=1e-6)
    assert_allclose(backend.call(fits.transform, stack).var(axis=1, ddof=1), 1, rtol=1e-6)
    model = backend.pca().fit_covariance(np.cov(X.T), n_samples=5000)
    assert_allclose(model.explained_variance_, right, rtol=1e-8)


@pytest.mark.parametrize("unit", [1, 1e9], ids=["seconds", "nanoseconds"])
@pytest.mark.parametrize("name", ["covariance_eigh", "krylov", "full", "batches"])
def test_a_timestamp_beside_many_columns_and_a_dependent_one(unit, name):
    time, small = (
        (1.7e9 + 1e8 * UNIFORM[:900]) * unit,
        planted(900, 150, 30 * 0.9 ** np.arange(150)),
    )
    small = np.c_[small, small[:, 0] + small[:, 1]]
    X, right = np.c_[small, time], beside_a_large_column(time, small)
    model = in_batches(X, 6) if name == "batches" else gpupca.PCA(6, svd_solver=name).fit(X)
    assert_allclose(model.explained_variance_, right[:6], rtol=1e-7)
    assert_allclose(model.noise_variance_, right[6:].mean(), rtol=1e-5)


@pytest.mark.parametrize(("unit", "seconds"), [(1e3, 5), (1e6, 3600), (1, 5)])
@pytest.mark.parametrize("order", [np.s_[:], np.s_[::-1]])
def test_start_and_end_times_hide_no_small_column(route, unit, seconds, order):
    start = (1.7e9 + 1e8 * UNIFORM) * unit
    end = start + seconds * unit * UNIFORM[::-1]
    found = route(np.c_[start, end, SMALL / 100][:, order]).explained_variance_
    # One pass may not resolve the duration itself.
    assert_allclose(found[(found > 0) & (found < 1e-3)], SMALL.var(axis=0) / 1e4, rtol=3e-3)


def test_noise_is_measured_beside_two_huge_columns(route):
    X = np.c_[1.7e18 + 1e17 * UNIFORM, 1.7e18 + 1e17 * UNIFORM[::-1], SMALL]
    model = route(X, 2)
    assert model.noise_variance_ == pytest.approx(SMALL.var(axis=0).mean(), rel=2e-3)
    assert model.reconstruction_error(X).mean() == pytest.approx(SMALL.var(axis=0).sum(), rel=2e-3)


def test_a_redundant_large_column_does_not_null_the_noise(route):
    large = 1e6 * normal(5000, seed=3)
    X, right = np.c_[large, large, SMALL].astype(f32), SMALL.var(axis=0).sum() / 3
    model = route(X, 1)
    assert model.noise_variance_ == pytest.approx(right, rel=2e-3)
    assert np.isfinite(model.score(X))
    assert gpupca.batched_pca(X[None], 1).noise_variance_ == pytest.approx(right, rel=2e-3)


def test_a_graded_covariance_of_few_rows_has_its_noise():
    X = normal(40, 60) * np.r_[1e9, np.ones(59)]
    found = gpupca.PCA(2).fit_covariance(np.cov(X.T), n_samples=40).noise_variance_
    assert found == pytest.approx(gpupca.PCA(2).fit(X).noise_variance_, rel=1e-6)


@pytest.mark.parametrize("shape", [(5000, 3), (400, 150), (60, 400)])
@pytest.mark.parametrize("factor", [1e4, 1e6, 1e9])
def test_small_float32_columns_whiten_to_unit_variance(backend, solver, shape, factor):
    if solver == "gram_eigh" and shape[0] > 1000:
        shape = (300, 3)
    X = (normal(*shape) * np.r_[factor, 1, np.full(shape[1] - 2, 0.3)]).astype(f32)
    model = backend.fit(X, 3, whiten=True, svd_solver=solver)
    assert_accurate(model, X)
    assert_allclose(backend.call(model.transform, X).var(axis=0, ddof=1), 1, rtol=1e-3)


def test_likelihoods_hold_beside_large_float32_columns(route):
    X = (normal(3000, 2) @ [[1e6, 3e5, 0, 0], [0, 1e6, 0, 0]] + normal(3000, 4, seed=1)).astype(f32)
    ours, exact = route(X, 2), gpupca.PCA(2, svd_solver="full").fit(X.astype(float))
    assert_allclose(ours.score_samples(X), exact.score_samples(X.astype(float)), rtol=1e-4)
    errors = exact.reconstruction_error(X.astype(float))
    assert_allclose(ours.reconstruction_error(X), errors, atol=1e-3)
    assert_allclose(ours.get_precision().diagonal()[2:], exact.get_precision().diagonal()[2:], 1e-3)


def nearly_constant(level):
    column = np.full(500, level, f32)
    column[7] = np.nextafter(column[7], f32(np.inf))
    return np.c_[normal(500, 6) @ normal(6, 6, seed=1), column].astype(f32)


@pytest.mark.parametrize("level", [0.1, 1e9])
def test_a_column_that_is_constant_to_its_precision_is_not_scaled_up(route, level):
    X = nearly_constant(level)
    model = route(X, 3, standardize=True, whiten=True)
    assert model.scale_[6] == 1
    assert_allclose(model.transform(X).var(axis=0, ddof=1), 1, rtol=1e-4)
    assert route(X, "mle", standardize=True).n_components_ == 6
    fits = gpupca.batched_pca(X[None], 3, standardize=True, whiten=True)
    assert_allclose(fits.transform(X[None])[0], model.transform(X), atol=1e-4)


def test_a_large_column_that_only_flickers_hides_no_other():
    X = nearly_constant(1e9)
    variances = gpupca.PCA(whiten=True).fit_transform(X).var(axis=0, ddof=1)
    assert np.count_nonzero(np.abs(variances - 1) < 1e-3) >= 6


def layer_norm(dtype):
    X = normal(2000, 64).astype(dtype)
    return (X - X.mean(axis=1, keepdims=True)) / X.std(axis=1, keepdims=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("count", ["mle", 63, None])
def test_a_null_direction_leaves_no_likelihood(route, dtype, count):
    X = layer_norm(dtype)
    model = route(X, count, whiten=True)
    assert (model.n_components_, model.noise_variance_) == (64 if count is None else 63, 0)
    assert_array_equal(model.transform(X)[:, 63:], 0)
    for method in (model.get_precision, lambda: model.score(X)):
        with pytest.raises(LinAlgError, match="singular"):
            method()
    assert route(X, 62).score(X) == pytest.approx(gpupca.PCA(62).fit(layer_norm(float)).score(X))


def test_a_null_direction_of_a_stack_or_a_covariance_is_null_too():
    X = layer_norm("float32")
    assert gpupca.batched_pca(X[None], 63).noise_variance_ == 0
    for seed in range(8):  # The rounded matrix's least eigenvalue has either sign.
        C = np.cov(X[seed:].T).astype(f32)
        assert gpupca.PCA("mle").fit_covariance(C, n_samples=2000).n_components_ == 63


def test_the_rounding_of_a_large_mean_is_null_in_wide_data(solver):
    X = (planted(20, 900, [900, 600]) + 1000).astype(f32)
    scores = gpupca.PCA(5, whiten=True, svd_solver=solver).fit_transform(X)
    assert_allclose(scores.var(axis=0, ddof=1), [1, 1, 0, 0, 0], atol=1e-3)


faint_shapes = pytest.mark.parametrize("shape", [(3000, 50), (600, 300), (80, 600)])
faint_levels = pytest.mark.parametrize(
    ("dtype", "level"), [("f8", 1e-9), ("f8", 1e-5), ("f4", 1e-4), ("f4", 2e-2)]
)


def with_faint_noise(rows, columns, dtype, level):
    """Data of rank 3 plus noise, and its noise variance."""
    signal = normal(rows, 3) @ normal(3, columns, seed=1)
    X = (signal + level * normal(rows, columns, seed=2)).astype(dtype)
    tail = np.linalg.svd(X - X.mean(axis=0, dtype=float), compute_uv=False)[3:]
    return X, (tail**2).mean() / (rows - 1)


@faint_shapes
@faint_levels
def test_faint_noise_is_measured(backend, solver, shape, dtype, level):
    shape = (300, 50) if solver == "gram_eigh" and shape[0] > 1000 else shape
    X, right = with_faint_noise(*shape, dtype, level)
    assert_allclose(backend.fit(X, 3, svd_solver=solver).noise_variance_, right, rtol=1e-3)


@faint_shapes
@faint_levels
def test_faint_noise_is_measured_in_a_stack(backend, shape, dtype, level):
    X, right = with_faint_noise(*shape, dtype, level)
    fits = gpupca.batched_pca(backend.put(X), 3, device=backend.device)
    assert_allclose(to_host(fits.noise_variance_), right, rtol=1e-3)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("sizes", "count"),
    [
        ([9, 5, 1, 1, 1], 2),
        ([9, 9, 1, 1, 1, 1], 2),
        ([9, 1.02, 1.02, 1.01, 1.01, 1, 1], 1),
        ([1] * 4, 1),
    ],
)
def test_ties_earn_mle_nothing(route, dtype, sizes, count):
    X = scipy.linalg.hadamard(64)[:, 1 : len(sizes) + 1] * np.array(sizes)
    rotated = X @ np.linalg.qr(normal(len(sizes), len(sizes)))[0]
    for rows in (X, rotated):
        assert route(rows.astype(dtype), "mle").n_components_ == count


@pytest.mark.parametrize("generator", [np.random.default_rng, private_generator])
@pytest.mark.parametrize("seed", [None, 42])
def test_data_drawn_from_the_seed_cannot_hide_its_top_axis(generator, seed):
    axes = np.linalg.qr(generator(seed or 0).standard_normal((200, 800)).T)[0]
    singular = np.random.default_rng(5).uniform(size=200)
    singular[:8], singular[5] = 0.3, 0.9
    left = normal(900, 200, seed=9)
    X = (np.linalg.qr(left - left.mean(axis=0))[0] * singular) @ axes.T
    model = gpupca.PCA(1, svd_solver="krylov", random_state=seed).fit(X)
    assert_allclose(model.singular_values_, singular.max(), rtol=1e-9)


def test_axes_past_the_rank_do_not_come_from_the_datas_stream():
    X = normal(1, 4, 30)
    fits = gpupca.batched_pca(np.concatenate([X[:, :2], X[:, :2]], axis=1), 4, center=False)
    assert_allclose(fits.components_[0] @ fits.components_[0].T, np.eye(4), atol=1e-12)
    assert_allclose(X[0, :2] @ fits.components_[0, 2:].T, 0, atol=1e-12)


@pytest.mark.parametrize(("rows", "copies"), [(2_300_000, 1), (1_100_000, 6)])
@pytest.mark.parametrize("name", ["auto", "krylov"])
@pytest.mark.parametrize("place", [0, 1])
def test_one_huge_row_does_not_swallow_its_neighbours(rows, copies, name, place):
    signs = np.sign(normal(rows, 1))
    X = np.c_[np.tile(signs * [1, -1], copies), 0.3 * normal(rows, seed=1)].astype(f32)
    X[place, :-1] = 5800 if copies == 1 else 4100
    assert_accurate(gpupca.PCA(2, svd_solver=name, device="cpu").fit(X), X)


@pytest.mark.parametrize("count", [3, 5])
def test_the_noise_beside_a_column_in_large_units_takes_no_further_pass(count):
    X = (normal(5000, 7) + normal(5000, 1, seed=1)) * [4e5, 3, 2, 1, 0.5, 0.3, 0.1]
    model = gpupca.PCA(count, device="cpu").fit(X)
    assert [step["passes"] for step in model.steps_] == [1]
    assert model.noise_variance_ == pytest.approx(reference(X).variances[count:].mean(), rel=1e-9)


@pytest.mark.parametrize("units", [1e4, 1e6, 1e8, 1e16])
@pytest.mark.parametrize("rank", [2, 12])
@pytest.mark.parametrize("solver", ["covariance_eigh", "full"])
def test_a_large_column_hides_no_near_dependence_among_the_others(backend, solver, units, rank):
    small = normal(400, rank) @ normal(rank, 13, seed=1) + 1e-7 * normal(400, 13, seed=2)
    large = normal(400, 1, seed=3)
    # Beside so large a column, the others count only for what it does not explain of them.
    basis = np.linalg.qr(np.c_[np.ones(400), large])[0]
    right = np.linalg.svdvals(small - basis @ (basis.T @ small)) ** 2 / 399
    X = np.c_[large * units, small]
    whole, cut = (backend.fit(X, count, svd_solver=solver) for count in (None, rank + 1))
    assert_allclose(whole.explained_variance_[1:], right, rtol=1e-3)
    assert_allclose(cut.noise_variance_, right[rank:].mean(), rtol=1e-6)
