"""The promise and its invariances, on data that Hypothesis builds."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import gpupca
from gpupca._core.spectrum import Spectrum
from gpupca._fit import SOLVERS

from .. import standin
from ..conftest import shrink, simd_backend
from ..generated import seeded
from ..reference import B, assert_accurate, decaying, planted, reference

options = st.fixed_dictionaries(
    {"center": st.booleans(), "standardize": st.booleans(), "ddof": st.sampled_from([0, 1])}
)


@st.composite
def data(draw):
    """A matrix of any shape, dtype, offset, scale, rank, decay and ties, with a count."""
    sizes = st.sampled_from([2, 3, 17, 90, 160, 330])
    rows, columns = draw(sizes), draw(st.just(1) | sizes)
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    most = min(rows - 1, columns)
    rank, tie = draw(st.just(most) | st.integers(1, most)), draw(st.sampled_from([1, 1, 2, 12, 40]))
    singular = draw(st.sampled_from([1, 0.999, 0.97, 0.7, 0.1])) ** (np.arange(rank) // tie)
    X = planted(rows, columns, singular * rows**0.5, seed=int(rng.integers(99)))
    if draw(st.booleans()):
        X = X if draw(st.booleans()) else (0.1 * X.max() < X) * 0.7
        X = X[np.argsort(X[:, 0])] * 10 ** rng.uniform(-draw(st.sampled_from([0, 5])), 0, columns)
    X = X + draw(st.sampled_from([0, 1, 1e3, 1e6])) * rng.standard_normal(columns) * X.std(axis=0)
    X = (X * draw(st.sampled_from([1, 1e-20, 1e15]))).astype(draw(st.sampled_from(["f4", "f8"])))
    return X, draw(st.none() | st.integers(1, min(rows, columns, 25)))


@st.composite
def awkward_data(draw):
    """Full-rank data from a seed that users pick, in graded units, maybe with one row far out."""
    rows, columns = draw(st.sampled_from([(40, 3), (300, 12), (400, 130), (900, 300)]))
    rng = np.random.default_rng(draw(st.sampled_from([0, 1, 42, 123])))
    X = rng.standard_normal((rows, columns)) / np.arange(1, columns + 1) ** 0.3
    X += draw(st.sampled_from([0, 0.5])) * X[:, :1] + draw(st.sampled_from([0, 30]))
    X[draw(st.sampled_from([0, rows // 2]))] *= draw(st.sampled_from([1, 50]))
    large = rng.permutation(columns)[: draw(st.integers(1, 2))]
    X[:, large] *= 10.0 ** draw(st.sampled_from([0, 2, 5, 8]))
    count = draw(st.integers(1, min(columns, 8)))
    return X.astype(draw(st.sampled_from(["f4", "f8"]))), count


@st.composite
def doubtful_data(draw):
    """float32 data with variances near the limit of its products, and roundings that lean."""
    rows = draw(st.sampled_from([700, 3000, 20_000]))
    columns = draw(st.sampled_from([3, 12, 40, 130] if rows < 5000 else [3, 12, 40]))
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    n_factors = draw(st.sampled_from([1, 3, columns // 2]))
    factors = rng.standard_t(draw(st.sampled_from([2, 50])), (rows, n_factors))
    factors = np.sign(factors) if draw(st.booleans()) else factors
    mixing = rng.standard_normal((n_factors, columns))
    copies = np.arange(columns) % n_factors == np.arange(n_factors)[:, None]
    noise = 10 ** rng.uniform(-3, -0.5) * 10 ** rng.uniform(0, draw(st.integers(0, 1)), columns)
    sparsity = draw(st.sampled_from([1, 1, 0.01]))
    noise = noise * rng.standard_normal((rows, columns)) * (rng.random((rows, columns)) < sparsity)
    X = factors @ (copies if draw(st.booleans()) else mixing) + noise / sparsity**0.5
    X = np.rint(X * 40) / 40 if draw(st.booleans()) else X
    X = X[np.argsort(X[:, 0])] if draw(st.booleans()) else X
    X = X * rng.uniform(1, 2) * 10 ** rng.uniform(0, draw(st.sampled_from([0, 2])), columns)
    X = X.T if draw(st.integers(0, 3)) == 0 else X
    return X.astype("f4"), draw(st.none() | st.integers(1, columns))


def assert_methods(model, X, call=lambda method, X: method(X)):
    """Compare every method with the reference's."""
    ref = reference(X, standardize=model.standardize)
    (rows, columns), count = X.shape, model.n_components_
    singular = ref.singular
    variances, loose = singular**2 / ref.divisor, 2e-3 if X.dtype == np.float32 else 1e-5
    noise = variances[count:].mean() if count < columns else 0
    assert_allclose(model.explained_variance_, variances[:count], rtol=loose)
    assert_allclose(model.noise_variance_, noise, rtol=loose)
    white = call(model.transform, X).astype(float)
    assert_allclose(white.T @ white / ref.divisor, np.eye(count), atol=loose)
    # Axes that nearly tie may mix, which these sums over the rows do not notice.
    errors = call(model.reconstruction_error, X).astype(float).sum()
    floor = 1e-10 * singular[0] ** 2 * (count == columns)
    assert errors == pytest.approx((singular[count:] ** 2).sum(), rel=loose, abs=floor)
    spread = np.r_[variances[:count], np.full(columns - count, noise)]
    right = -0.5 * (np.log(2 * np.pi * spread).sum() + columns * ref.divisor / rows)
    assert call(model.score_samples, X).mean() == pytest.approx(right, abs=loose * columns)
    if count == columns:
        back = call(model.inverse_transform, white.astype(X.dtype))
        assert (np.abs(back - X).max(axis=0) <= loose * np.abs(X).max(axis=0)).all()


@settings(seeded, max_examples=seeded.max_examples // 4)
@given(awkward_data(), st.booleans())
def test_every_method_is_right_in_any_units(backend, solver, case, standardize):
    X, count = case
    model = backend.fit(X, count, whiten=True, standardize=standardize, svd_solver=solver)
    assert_accurate(model, X)
    assert_methods(model, X, backend.call)


@seeded
@given(awkward_data(), st.booleans(), st.integers(1, 9))
def test_every_method_is_right_after_one_pass(case, standardize, batches):
    (X, count), options = case, {"whiten": True, "standardize": standardize}
    model = gpupca.IncrementalPCA(count, **options)
    for part in np.array_split(X, batches):
        model.partial_fit(part)
    assert_methods(model, X)
    assert_methods(gpupca.PCA(count, **options).fit(iter(np.array_split(X, batches))), X)
    stack = gpupca.batched_pca(X[None], count, **options)
    assert_allclose(stack.explained_variance_[0], model.explained_variance_, rtol=1e-5)
    assert_allclose(stack.transform(X[None])[0].var(axis=0, ddof=1), 1, rtol=1e-3)


@seeded
@given(doubtful_data(), st.booleans())
@pytest.mark.parametrize("device", ["cpu", "simd", "cuda"])
def test_measured_rounding_keeps_the_promise(request, monkeypatch, device, case, standardize):
    if device == "cuda":
        request.getfixturevalue("cupy")
        standin.machine.truncate = True
    shrink(monkeypatch, 1 << 22)
    X, count = case
    device = simd_backend(monkeypatch, -1) if device == "simd" else device
    assert_accurate(gpupca.PCA(count, device=device, standardize=standardize).fit(X), X)


def weights_for(X, seed):
    weights = np.random.default_rng(seed).integers(0, 4, len(X))
    weights[:25] += 1
    return weights


@seeded
@given(data(), options, st.none() | st.integers(0, 9))
def test_the_promise_holds_on_every_back_end(backend, solver, case, options, seed):
    (X, count), weights = case, None if seed is None else weights_for(case[0], seed) / 7
    model = backend.fit(X, count, sample_weight=weights, svd_solver=solver, **options)
    assert_accurate(model, X, weights)


@seeded
@given(data(), options, st.sampled_from(["sparse", "blocks", "fortran"]), st.randoms())
def test_row_order_and_source_do_not_matter(small_blocks, solver, case, options, source, random):
    X, count = case
    rows = X[random.sample(range(len(X)), len(X))] if len(X) < 100 else X[::-1]
    given = {
        "sparse": scipy.sparse.csr_array(rows),
        "blocks": np.array_split(rows, random.randint(1, 9)),
        "fortran": np.asfortranarray(rows),
    }[source]
    assert_accurate(gpupca.PCA(count, svd_solver=solver, **options).fit(given), X)


@seeded
@given(data(), options, st.lists(st.floats(0, 1), max_size=5))
def test_any_split_merge_and_save_gives_the_whole(tmp_path, case, options, cuts):
    X, count = case
    parts = [x for x in np.split(X, sorted(int(cut * len(X)) for cut in cuts)) if len(x)]
    model = gpupca.IncrementalPCA(count, **options)
    for part in parts[::-1]:
        model.merge(gpupca.IncrementalPCA().partial_fit(part)).save(tmp_path / "model.npz")
        model = gpupca.load(tmp_path / "model.npz")
    assert_accurate(model, X, one_pass=True)
    assert_accurate(gpupca.PCA(count, **options).fit(iter(parts)), X, one_pass=True)


@seeded
@given(data(), options, st.integers(0, 9))
def test_weights_equal_repeated_rows(solver, case, options, seed):
    (X, count), weights = case, weights_for(case[0], seed)
    model = gpupca.PCA(count, svd_solver=solver, **options).fit(X, sample_weight=weights)
    assert_accurate(model, X.repeat(weights, axis=0))


@seeded
@given(data(), options)
def test_a_rows_scores_do_not_depend_on_its_batch(backend, case, options):
    X, count = case
    model = backend.fit(X, count, **options)
    rows = (X - model.mean_) / (1 if model.scale_ is None else model.scale_)
    right = rows @ model.components_.T.astype(float)
    slack = 200 * np.finfo(X.dtype).eps * np.linalg.norm(rows, axis=1).max()
    assert_allclose(backend.call(model.transform, X), right, rtol=0, atol=slack)
    assert_allclose(backend.call(model.transform, X[:1]), right[:1], rtol=0, atol=slack)


@pytest.mark.parametrize("width", [1, 2, 24, 150])
@pytest.mark.parametrize("solver", ["covariance_eigh", "krylov"])
@pytest.mark.parametrize("mean", [0, 4])
def test_long_sorted_runs_of_few_values_gather_no_bias(width, solver, mean):
    rows = 3_000_000 // (width + 10)
    steps = np.arange(rows)[:, None] > np.linspace(0.31, 0.4, width) * rows
    X = (steps * 0.7 + mean * 1.1).astype("f4")
    assert_accurate(gpupca.PCA(1, svd_solver=solver, device="cpu").fit(X), X)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda values, axes: (values * (1 + 1e-8), axes),
        lambda values, axes: (values, axes + 1e-6 * axes[::-1] * [[1], [0], [-1]]),
        lambda values, axes: (values, axes * (1 + 1e-9)),
    ],
    ids=["variances", "axes", "lengths"],
)
def test_the_assertion_catches_a_slightly_wrong_solver(monkeypatch, spoil):
    right = SOLVERS["full"]

    def wrong(*arguments):
        solved = right(*arguments)
        return solved._replace(
            spectrum=Spectrum(*spoil(solved.spectrum.values, solved.spectrum.axes))
        )

    monkeypatch.setitem(SOLVERS, "full", wrong)
    with pytest.raises(AssertionError):
        assert_accurate(gpupca.PCA(svd_solver="full").fit(B), B)


def test_the_assertion_catches_a_fit_that_never_escalates(small_blocks, monkeypatch):
    monkeypatch.setattr("gpupca._core.accuracy.PRODUCT_ERROR", 0)
    X = planted(200, 3, [1, 1e-2, 1e-4]).astype("f4")
    with pytest.raises(AssertionError, match="singular values"):
        assert_accurate(gpupca.PCA().fit(X), X)


@pytest.mark.parametrize("shape", [(3000, 300), (300, 3000)])
def test_ordinary_float32_data_is_not_escalated(solver, shape):
    model = gpupca.PCA(10, device="cpu", svd_solver="auto" if "eigh" in solver else solver)
    assert len(model.fit(decaying(*shape, "float32")).steps_) == 1
