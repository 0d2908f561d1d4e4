import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_limits

import gpupca
from gpupca._backends.cpu import CpuBackend

from ..memory import peak_bytes
from ..reference import assert_accurate, normal


def counts(rows, columns, dtype="float64", density=0.1):
    rng = np.random.default_rng(0)
    rates = density * rng.lognormal(-0.5, 1, (4, columns))[rng.integers(4, size=rows)]
    return scipy.sparse.csr_array(rng.poisson(rates).astype(dtype))


@pytest.mark.parametrize("count", [3, 0.3, None, "mle"])
@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"center": False}], ids=str)
def test_every_count_and_option(sparse_backend, solver, count, options):
    X, weights = counts(200, 130), np.arange(200) % 7
    model = sparse_backend.fit(X, count, sample_weight=weights, svd_solver=solver, **options)
    assert_accurate(model, X, weights)
    dense = gpupca.PCA(count, **options).fit(X.toarray(), sample_weight=weights)
    assert model.n_components_ == dense.n_components_


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
@pytest.mark.parametrize("dtype", ["float32", "int32", "bool"])
@pytest.mark.parametrize("shape", [(400, 150), (120, 700)])
def test_every_layout_dtype_and_method(sparse_backend, layout, dtype, shape):
    X = counts(*shape, dtype).asformat(layout)
    model = sparse_backend.fit(X, 3, svd_solver="arpack", whiten=True)
    assert model.solver_ == "krylov"
    assert_accurate(model, X)
    for method in (model.transform, model.score_samples, model.reconstruction_error):
        assert_allclose(sparse_backend.call(method, X), method(X.toarray()), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("dtype", "mean"), [("float32", 1e5), ("float64", 1e10)])
@pytest.mark.parametrize("standardize", [False, True])
def test_full_columns_with_large_means(sparse_backend, solver, dtype, mean, standardize):
    dense = np.c_[mean + 3 * normal(600, 2), np.full(600, 0.1), counts(600, 120).toarray()]
    dense = dense.astype(dtype)
    X = scipy.sparse.csr_array(dense)
    model = sparse_backend.fit(X, 3, svd_solver=solver, standardize=standardize)
    assert_accurate(model, X)
    right = (dense - model.mean_) / (model.scale_ if standardize else 1) @ model.components_.T
    assert_allclose(sparse_backend.call(model.transform, X), right, atol=1e-4)


@pytest.mark.parametrize("value", [0.0, 0.1])
def test_no_variance(sparse_backend, solver, value):
    model = sparse_backend.fit(scipy.sparse.csr_array(np.full((50, 3), value)), svd_solver=solver)
    assert_array_equal(model.explained_variance_ratio_, 0)


def test_tied_variances(sparse_backend, solver):
    X = scipy.sparse.csr_array(np.tile(np.eye(30), (10, 1)))
    assert_allclose(sparse_backend.fit(X, 3, svd_solver=solver).explained_variance_, [10 / 299] * 3)


@pytest.mark.parametrize("kind", [scipy.sparse.csr_array, scipy.sparse.csc_array])
def test_duplicate_entries_add_up_and_are_left_alone(sparse_backend, solver, kind):
    rng = np.random.default_rng(0)
    X = kind((rng.random(600), rng.integers(20, size=600), np.arange(21) * 30), shape=(20, 20))
    given = sparse_backend.put(X)
    assert_accurate(sparse_backend.pca(3, svd_solver=solver).fit(given), X)
    assert given.data.size == 600


@pytest.mark.parametrize("name", ["auto", "krylov"])
def test_many_components_make_no_dense_copy(name):
    rng, rows = np.random.default_rng(0), 100_000
    parts = rng.random(2 * rows), rng.integers(300, size=2 * rows), np.arange(rows + 1) * 2
    X = scipy.sparse.csr_array(parts, shape=(rows, 300))
    model = gpupca.PCA(200, device="cpu", svd_solver=name)
    with threadpool_limits(2):
        assert peak_bytes(model.fit, X) < 100e6
    scatter = (X.T @ X).toarray() - rows * np.outer(X.mean(axis=0), X.mean(axis=0))
    assert_allclose(model.singular_values_**2, np.linalg.eigvalsh(scatter)[:99:-1], rtol=1e-9)


def test_a_search_for_a_share_is_refused_once_it_outgrows_memory(monkeypatch):
    monkeypatch.setattr(CpuBackend, "free_memory", lambda self: 100e6)
    X = scipy.sparse.random_array((6000, 5000), density=1e-3, rng=np.random.default_rng(0))
    with pytest.raises(MemoryError, match="smaller integer"):
        gpupca.PCA(0.9, device="cpu").fit(X)


def test_a_large_matrix_is_never_made_dense():
    rng = np.random.default_rng(0)
    X = scipy.sparse.random_array((40_000, 30_000), density=1e-4, format="csr", rng=rng)
    X = X @ scipy.sparse.diags_array(np.r_[1e7, 300, 200, 100, np.ones(29_996)])
    model = gpupca.PCA(3, device="cpu")
    assert peak_bytes(model.fit_transform, X) < 100e6
    assert_allclose(
        model.explained_variance_, np.sort(X[:, :4].toarray().var(axis=0, ddof=1))[:0:-1], rtol=1e-3
    )
    assert gpupca.PCA(0.5, device="cpu").fit(X).n_components_ == 1


@pytest.mark.parametrize("largest", [1e6, 1e8, 1e12])
@pytest.mark.parametrize("standardize", [False, True])
def test_the_noise_beside_a_few_huge_columns(sparse_backend, largest, standardize):
    rng = np.random.default_rng(0)
    X = scipy.sparse.random_array((600, 160), density=0.02, format="csr", rng=rng)
    X = X @ scipy.sparse.diags_array(np.r_[largest, 300, 200, np.ones(157)])
    model = sparse_backend.fit(X, 3, svd_solver="krylov", standardize=standardize)
    exact = gpupca.PCA(3, svd_solver="full", device="cpu", standardize=standardize).fit(X.toarray())
    assert_allclose(model.noise_variance_, exact.noise_variance_, rtol=1e-8)


def test_wide_sparse_data_of_low_rank_has_no_noise(sparse_backend):
    X = scipy.sparse.csr_array(np.tile(counts(2, 700, density=0.5).toarray(), (80, 1)))
    model = sparse_backend.fit(X, 4, svd_solver="gram_eigh")
    assert_accurate(model, X)
    assert_array_equal([*model.explained_variance_[1:], model.noise_variance_], 0)


@pytest.mark.parametrize("layout", ["csr", "csc"])
@pytest.mark.parametrize(
    ("part", "value"), [("indices", 10**6), ("indices", -1), ("indptr", 10**6), ("indptr", 0)]
)
def test_indices_out_of_range_are_refused(layout, part, value):
    X = counts(300, 20).asformat(layout)
    model = gpupca.PCA(2).fit(X)
    getattr(X, part)[15] = value
    for call in (model.transform, model.fit):
        with pytest.raises(ValueError, match="indices do not fit"):
            call(X)


def with_duplicates(X):
    """Each value as two halves, in falling order of the columns."""
    parts = np.repeat(X.data[::-1], 2) / 2, np.repeat(X.indices[::-1], 2)
    return scipy.sparse.csr_array((*parts, 2 * (X.nnz - X.indptr[::-1])), shape=X.shape)


@pytest.mark.parametrize("mean", [0, 1e5])
@pytest.mark.parametrize(
    "stored", [scipy.sparse.csr_array, scipy.sparse.csc_array, with_duplicates]
)
def test_a_matrix_that_is_transformed_whole_is_right_and_unchanged(stored, mean):
    rows = normal(4000, 100) * (normal(4000, 100, seed=1) > 0.5)
    rows[:, 3] += mean
    X = stored(scipy.sparse.csr_array(rows.astype("f4")))
    before, model = X.copy(), gpupca.PCA(5, device="cpu", standardize=True).fit(X)
    right = (X.toarray() - model.mean_) / model.scale_ @ model.components_.T
    assert_allclose(model.transform(X), right, atol=1e-5)
    assert_array_equal(X.indices, before.indices)
    assert_array_equal(X.data, before.data)
    X.data[-1] = np.inf
    with pytest.raises(ValueError, match="contains infinity, first at row 3999"):
        model.transform(X)
