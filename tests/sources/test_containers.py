"""Every kind of input gives the result of a clean NumPy array."""

from collections import deque

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import gpupca
from gpupca._arrays.interchange import to_host

from ..optional import need
from ..reference import assert_accurate, decaying
from .mocks import Indexed, Variable


def memory_map(X, folder):
    np.save(folder / "X.npy", X)
    return np.load(folder / "X.npy", mmap_mode="r")


def hdf5(X, folder, **options):
    return need("h5py").File(folder / "X.h5", "w").create_dataset("X", data=X, **options)


def arrow_vectors(X):
    pa = need("pyarrow")
    return pa.table({"embedding": pa.FixedSizeListArray.from_arrays(X.ravel(), X.shape[1])})


def named(X):
    return {f"x{j}": X[:, j].copy() for j in range(X.shape[1])}


def unaligned(X):
    copy = np.zeros(X.nbytes + 1, "u1")[1:].view(X.dtype).reshape(X.shape)
    copy[:] = X
    return copy


def chunked(X, chunks=(23, -1)):
    return need("dask.array").from_array(X, chunks=chunks)


def no_float64(X):
    if X.dtype == float:
        pytest.skip("this device cannot hold the data")
    xp = need("array_api_strict")
    return xp.asarray(X, device=xp.Device("no_float64"))


def jax_array(X):
    jax = need("jax")
    if X.dtype == float:
        pytest.skip("JAX is float32 by default")
    return jax.numpy.asarray(X)


CONTAINERS = {
    "fortran": lambda X, _: np.asfortranarray(X),
    "strided": lambda X, _: X.repeat(2, axis=0).repeat(3, axis=1)[::2, ::3],
    "reversed": lambda X, _: X[::-1, ::-1].copy()[::-1, ::-1],
    "big-endian": lambda X, _: X.astype(X.dtype.newbyteorder(">")),
    "unaligned": lambda X, _: unaligned(X),
    "unmasked": lambda X, _: np.ma.array(X),
    "list of rows": lambda X, _: list(X),
    "deque of rows": lambda X, _: deque(X),
    "dict values": lambda X, _: dict(enumerate(X)).values(),
    "data set of rows": lambda X, _: Indexed(X),
    "torch rows": lambda X, _: list(need("torch").tensor(X)),
    "jax rows": lambda X, _: list(jax_array(X)),
    "sparse rows": lambda X, _: [scipy.sparse.coo_array(row) for row in X],
    "deque of blocks": lambda X, _: deque(np.split(X, 2)),
    "netcdf": lambda X, _: Variable(X),
    "memory map": memory_map,
    "h5py": hdf5,
    "h5py chunks": lambda X, folder: hdf5(X, folder, chunks=(7, 5), compression="gzip"),
    "zarr": lambda X, folder: need("zarr").create_array(folder / "z", data=X, chunks=(32, 32)),
    "xarray": lambda X, _: need("xarray").DataArray(X),
    "pandas": lambda X, _: need("pandas").DataFrame(named(X)),
    "pandas nullable": lambda X, _: need("pandas").DataFrame(X).astype(X.dtype.name.title()),
    "pandas vectors": lambda X, _: need("pandas").DataFrame({"embedding": list(X)}),
    "series of vectors": lambda X, _: need("pandas").Series(list(X)),
    "xarray blocks": lambda X, _: [need("xarray").DataArray(x) for x in np.split(X, 2)],
    "polars": lambda X, _: need("polars").DataFrame(named(X)),
    "polars vectors": lambda X, _: need("polars").DataFrame({"embedding": X}),
    "arrow": lambda X, _: need("pyarrow").table(named(X)),
    "arrow batch": lambda X, _: need("pyarrow").record_batch(named(X)),
    "arrow vectors": lambda X, _: arrow_vectors(X),
    "arrow lists": lambda X, _: need("pyarrow").table({"embedding": list(X)}),
    "torch": lambda X, _: need("torch").tensor(X),
    "jax": lambda X, _: jax_array(X),
    "no float64": lambda X, _: no_float64(X),
    "csr": lambda X, _: scipy.sparse.csr_matrix(X),
    "csc": lambda X, _: scipy.sparse.csc_array(X),
    "coo": lambda X, _: scipy.sparse.coo_array(X),
    "blocks": lambda X, _: [X[:1], X[1:1], np.asfortranarray(X[1:20]), X[20:]],
    "mixed blocks": lambda X, _: (X[:9], (scipy.sparse.csr_array(X[9:20]), "y"), [X[20:], None]),
    "dask": lambda X, _: chunked(X),
    "dask split columns": lambda X, _: chunked(X, (40, 25)),
    "dask sparse": lambda X, _: chunked(X).map_blocks(scipy.sparse.csr_array),
    "dask unknown lengths": lambda X, _: chunked(X)[chunked(X)[:, 0] < np.inf],
    "xarray of dask": lambda X, _: need("xarray").DataArray(chunked(X)),
    "xarray variable of dask": lambda X, _: need("xarray").Variable(("a", "b"), chunked(X)),
}


@pytest.fixture(params=CONTAINERS)
def container(request, tmp_path):
    return lambda X: CONTAINERS[request.param](X, tmp_path)


@pytest.mark.parametrize(
    ("shape", "dtype", "solver"),
    [
        ((900, 12), "float32", "auto"),
        ((30, 400), "float64", "auto"),
        ((100, 90), "float32", "krylov"),
        ((70, 9), "float64", "full"),
    ],
)
def test_the_container_changes_no_result(host_backend, container, shape, dtype, solver):
    X = decaying(*shape, dtype)
    given, weights = container(X), np.arange(len(X)) % 3
    model = host_backend.pca(2, standardize=True, svd_solver=solver)
    scores = to_host(model.fit_transform(given, sample_weight=weights))
    assert_accurate(model, X, weights)
    rows = (X - model.mean_) / model.scale_
    assert scores.dtype == dtype
    close = {"rtol": 2e-4, "atol": 2e-4} if dtype == "float32" else {"atol": 1e-10}
    assert_allclose(scores, rows @ model.components_.T, **close)
    errors = ((rows - scores @ model.components_) ** 2).sum(axis=1)
    assert_allclose(to_host(model.reconstruction_error(given)), errors, **close)


@pytest.mark.parametrize("shape", [(300, 12), (30, 400)])
def test_nan_is_located_in_any_container(small_blocks, container, shape):
    X = decaying(*shape, "float32")
    X[[27, 29], [11, 1]] = np.nan
    with pytest.raises(ValueError, match=r"NaN.* row 27, column 11"):
        gpupca.PCA(2).fit(container(X))


@pytest.mark.parametrize("dtype", [np.longdouble, object, np.int8, np.uint64])
def test_other_dtypes_give_float64(host_backend, dtype):
    X = np.abs(decaying(60, 5)).round()
    model = host_backend.pca().fit(X.astype(dtype))
    assert_accurate(model, X)
    assert model.transform(X.astype(dtype)).dtype == np.float64


@pytest.mark.parametrize("sequence", [list, deque])
def test_a_sequence_of_rows_stays_in_their_library(backend, sequence):
    X, weights = decaying(40, 5), np.arange(40.0)
    rows = sequence(backend.put(row) for row in X)
    model = backend.pca(2)
    scores = model.fit_transform(rows, sample_weight=[backend.put(np.array(w)) for w in weights])
    assert_accurate(model, X, weights)
    assert type(scores) is type(rows[0])
    fits = gpupca.batched_pca(sequence(backend.put(part) for part in np.split(X, 2)), 2)
    assert_allclose(to_host(fits.mean_), X.reshape(2, 20, 5).mean(axis=1))


def test_rows_of_several_libraries_are_joined_on_the_host(cupy):
    X = decaying(40, 5)
    assert_accurate(gpupca.PCA(2).fit([cupy.asarray(X[0]), X[1].tolist(), *X[2:]]), X)


def test_a_sequence_that_loads_its_blocks_is_still_a_stream():
    X = decaying(40, 5)
    blocks = Indexed(np.split(X, 2))
    with pytest.raises(ValueError, match="read only once"):
        gpupca.PCA(2).fit_transform(blocks)
    assert_accurate(gpupca.PCA(2).fit(blocks), X, one_pass=True)


@pytest.mark.parametrize(
    ("last_row", "message"),
    [
        ([1.0, "007"], "text"),
        ([1.0, np.ma.masked], "masked values, first at row 2, column 1"),
        ([1.0, None], "NaN .*row 2, column 1"),
        ([1.0, 2j], "Complex"),
        ([1.0], "inhomogeneous"),
        ([1.0, 2.0, 3.0], "inhomogeneous"),
    ],
)
def test_one_odd_value_in_lists_of_floats_is_refused(last_row, message):
    with pytest.raises(ValueError, match=message):
        gpupca.PCA().fit([[0.5, 1.0], [2, 3.5], last_row])
