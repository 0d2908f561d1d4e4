"""The vector back end: each kernel with each set of instructions, and when it is chosen."""

import ctypes
import math
import mmap
import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import gpupca
from gpupca._backends import simd
from gpupca._backends.simd.processor import targets
from gpupca.backends import check_backend

from ..conftest import shrink, simd_backend
from ..memory import peak_bytes
from ..optional import need
from ..reference import assert_accurate, normal

need("llvmlite")
pytestmark = pytest.mark.skipif(not targets(), reason="needs AVX2")
compiler, products, sparse, scatter, backend, gaps, sparse_scatter = (
    need(f"gpupca._backends.simd.{name}")
    for name in ("compiler", "products", "sparse", "scatter", "backend", "gaps", "sparse_scatter")
)
LENGTHS, WIDTHS = (1, 2, 7, 8, 9, 1023, 1025), (1, 7, 8, 15, 16, 17, 33, 197)


@pytest.fixture(params=targets(), ids=lambda target: target.name)
def target(request):
    return request.param


@pytest.fixture(params=["start", "end"])
def guarded(request, monkeypatch):
    """Copies an array to where one byte more, before or after it, crashes. So for kernels' own."""
    if sys.platform != "linux":
        pytest.skip("needs mprotect")
    protect, page = ctypes.CDLL(None).mprotect, mmap.PAGESIZE

    def zeros(shape, dtype):
        size = math.prod(shape) * np.dtype(dtype).itemsize
        room = size + -size % page
        memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), "uint8")
        for edge in (0, page + room):
            assert protect(ctypes.c_void_p(memory.ctypes.data + edge), page, 0) == 0
        return np.ndarray(shape, dtype, memory, page + (room - size) * (request.param == "end"))

    def copy(array):
        copied = zeros(array.shape, array.dtype)
        copied[...] = array
        return copied

    for module in (compiler, scatter, products, sparse, gaps, sparse_scatter):
        monkeypatch.setattr(module, "aligned_zeros", zeros)
    return copy


@pytest.mark.parametrize("dtype", ["float32", "uint8", "int8"])
@pytest.mark.parametrize("by_columns", [False, True])
def test_the_scatter_of_odd_sizes_stays_in_bounds(target, guarded, dtype, by_columns):
    rng = np.random.default_rng(0)
    for length in LENGTHS:
        for width in WIDTHS:
            shape = (width, length) if by_columns else (length, width)
            X = guarded(rng.integers(-128, 128, shape).astype(dtype))[:: (-1) ** length]
            X = X.T if by_columns else X
            shift = np.rint(X.mean(axis=0)) + 3
            rows = X - shift
            columns, found = scatter.shifted_sums(target, X, shift, with_scatter=True, rng=rng)
            right = rows.T @ rows
            noise = 12 * columns.widest_step.max() * np.sqrt(right.max()) / 2
            assert_allclose(found, right, rtol=0, atol=noise)
            for each in (columns, scatter.shifted_sums(target, X, shift, with_scatter=False)[0]):
                assert_array_equal(each.sums, rows.sum(axis=0))
                assert_array_equal(each.squares, right.diagonal())


@pytest.mark.parametrize("count", [3, 8])
def test_products_of_odd_sizes_stay_in_bounds(target, guarded, count):
    rng = np.random.default_rng(0)
    for length in LENGTHS:
        for width in WIDTHS:
            X, right, left = (
                guarded(rng.integers(-3, 4, shape).astype("f4"))
                for shape in ((length, width), (width, count), (length, count))
            )
            assert_array_equal(products.rows_times(target, X, right), X @ right)
            assert_array_equal(products.columns_times(target, X, left), X.T @ left)
            S = scipy.sparse.csr_array(X.astype(float))
            index_dtype = "i4" if count == 3 else "i8"
            S.data = guarded(S.data)
            S.indices, S.indptr = (guarded(x.astype(index_dtype)) for x in (S.indices, S.indptr))
            assert_array_equal(sparse.sparse_product(target, S, right.astype(float)), X @ right)
            assert_array_equal(sparse.sparse_product(target, S.T, left.astype(float)), X.T @ left)
            scores = X @ right - left[0]
            for found in (
                products.dense_normal_product(target, X, right, left[0]),
                sparse.sparse_products(target, S, right.astype(float), left[0].astype(float)),
            ):
                assert_array_equal(found[0], scores)
                assert_array_equal(found[1], X.T @ scores)


def test_the_sparse_scatter_of_odd_sizes_stays_in_bounds(target, guarded):
    rng = np.random.default_rng(0)
    for length in LENGTHS:
        for width in WIDTHS:
            X = rng.integers(-3, 4, (length, width)) * (rng.random((length, width)) < 0.4)
            S, weights = scipy.sparse.csr_array(X.astype(float)), rng.integers(0, 3, length) * 1.0
            S.data, S.indices = guarded(S.data), guarded(S.indices)
            found = sparse_scatter.sparse_scatter(target, S, guarded(weights))
            assert_array_equal(found[0], weights @ X)
            assert_array_equal(found[1], X.T * weights @ X)


@pytest.mark.parametrize("weighted", [False, True])
def test_sparse_rows_are_multiplied_as_they_are_stored(weighted):
    X = normal(6000, 80) * (normal(6000, 80, seed=1) > 1.7)
    X[:, 0], X[:, 1], X[:, 2], X[:, 3] = 1e8 + X[:, 0], 0.1, 0, 0.1 * (X[:, 4] > 0)
    X[:, 5], weights = X[:, 3] + 1e-7 * X[:, 6], np.arange(6000) % 3 if weighted else None
    model = gpupca.PCA(device=backend.SimdBackend).fit(scipy.sparse.csr_array(X), None, weights)
    assert_accurate(model, X, weights)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_gaps_in_odd_sizes_stay_in_bounds(target, guarded, dtype):
    rng = np.random.default_rng(0)
    for length in LENGTHS:
        for width in WIDTHS:
            X, spare = (
                guarded(rng.choice(values, (length, width)).astype(dtype))
                for values in ([np.nan, 1, 4], [5, 6])
            )
            out = guarded(np.empty(X.size + target.lanes, dtype))
            assert_array_equal(gaps.fill(target, X, spare, out), np.where(np.isnan(X), spare, X))
            right = [
                np.nansum(terms, axis=0) for terms in (X == X, X - spare[0], (X - spare[0]) ** 2)
            ]
            assert_array_equal(gaps.observed_sums(target, X, spare[0]), right)


def test_any_byte_but_zero_is_true(target):
    truth = normal(3000, 21) > 0.5
    X = (truth * np.uint8(255)).view(bool)
    assert_accurate(gpupca.PCA(device=backend.SimdBackend(target)).fit(X), truth)


@pytest.mark.parametrize("dtype", ["u4", "i2", ">i4"])
def test_sparse_indices_of_any_dtype(dtype):
    X = scipy.sparse.csr_array(normal(900, 90) / np.arange(1, 91) * (normal(900, 90, seed=1) > 0))
    right, X.indices = X.copy(), X.indices.astype(dtype)
    assert_accurate(gpupca.PCA(2, device=backend.SimdBackend, svd_solver="krylov").fit(X), right)


def test_no_sum_overflows(target):
    X = np.zeros((2048, 6), "f4")
    X[:, 0], X[::2, 1], X[5, 2], X[6:8, 3], X[:, 4], X[:, 5] = 1, -3, 1e9, -7, 1e-17, 1e14
    rng = np.random.default_rng(0)
    found = scatter.shifted_sums(target, X, np.zeros(6), with_scatter=True, rng=rng)[1]
    right = X.T.astype(float) @ X
    norms = np.sqrt(right.diagonal())
    assert (np.abs(found - right) < 1e-4 * norms * norms[:, None]).all()


def test_it_passes_the_check(target):
    with (held := backend.SimdBackend(target)).holding_threads():
        assert check_backend(held) is None


def test_the_check_catches_plain_rounding():
    class Undithered(backend.SimdBackend):
        def dithered_sums(self, block, shift, seed):
            rows = np.rint((block - shift) * 1001.0) / 1001
            return rows.sum(axis=0), rows.T.astype(float) @ rows, np.full(len(shift), 2.5e-7)

    with pytest.raises(AssertionError, match="dithered_sums"):
        check_backend(Undithered)


def test_no_pointer_to_a_wrong_array_is_passed():
    right, frozen = np.zeros((4, 4)), np.zeros((4, 4))
    frozen.flags.writeable = False
    unaligned = np.ndarray((4, 4), float, bytearray(129), 1)
    for wrong in (
        right[:3],
        right.astype("f4"),
        right.astype(">f8"),
        right[::-1],
        frozen,
        unaligned,
    ):
        with pytest.raises(TypeError, match="A kernel needs"):
            products.add_outer(targets()[0], wrong, np.ones(4), 1, None)
    with pytest.raises(TypeError, match="contiguous rows"):
        products.rows_times(targets()[0], np.ones((4, 4), "f4").T, np.ones((4, 4), "f4"))
    for part, value in (("indices", 4), ("indices", -1), ("indptr", 5), ("indptr", -1)):
        S = scipy.sparse.csr_array(np.eye(4))
        getattr(S, part)[2] = value
        with pytest.raises(IndexError):
            sparse.sparse_product(targets()[0], S, right)


@pytest.fixture(scope="module")
def long():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((120_000, 160), "f4") + 5
    return X + rng.standard_normal((len(X), 4), "f4") @ rng.standard_normal((4, 160), "f4")


def precisions(model):
    return [step["precision"] for step in model.steps_ if step["outcome"] != "skipped"]


def test_long_fits_use_it_and_agree_bit_for_bit(long, monkeypatch):
    first, second = (gpupca.PCA(4, device="cpu").fit(long) for _ in range(2))
    assert (precisions(first), first.device_) == (["int16"], "cpu")
    assert_array_equal(first.components_, second.components_)
    with_kernels = peak_bytes(second.fit, long)
    monkeypatch.setattr(simd, "obstacle", lambda: "Absent.")
    assert with_kernels <= peak_bytes(second.fit, long)
    assert precisions(second) == ["float32"]
    assert_allclose(first.explained_variance_, second.explained_variance_, rtol=1e-5)


def test_columns_in_large_units_are_dithered_once(long):
    X = long * np.append([1e4, 1e3], np.ones(158)).astype("f4")
    model = gpupca.PCA(4, device="cpu").fit(X)
    assert [(step["precision"], step["passes"]) for step in model.steps_] == [("int16", 1)]
    right = np.linalg.eigvalsh(np.cov(X.T))[:-4].mean()
    assert_allclose(model.noise_variance_, right, rtol=1e-3)


def test_small_variances_are_not_dithered(long):
    X = long.copy()
    X[:, 80:] = X[:, :80] + 0.03 * normal(len(X), 80)
    model = gpupca.PCA(100, device="cpu").fit(X)
    assert [step["outcome"] for step in model.steps_] == ["skipped", "done"]


TWO_VALUED = (normal(512, 24) > 0.3) * 1.40522
HARD = {
    "exact ties": np.tile(scipy.linalg.hadamard(256)[:, 1:], (40, 1)) * 0.7,
    "repeated blocks": np.tile(TWO_VALUED + TWO_VALUED[:, :1], (200, 1)),
    "one loud chunk": normal(60_000, 24) * np.where(np.arange(60_000) < 300, 300, 1)[:, None],
    "faint noise": normal(30_000, 2) @ normal(2, 24, seed=1) + 0.05 * normal(30_000, 24, seed=2),
}


@pytest.mark.parametrize("name", HARD)
@pytest.mark.parametrize("count", [1, 2, None])
def test_dither_keeps_the_promise(monkeypatch, name, count):
    shrink(monkeypatch, 512 * 24 * 4)
    X = HARD[name].astype("f4")
    model = gpupca.PCA(count, device=simd_backend(monkeypatch, -1), svd_solver="covariance_eigh")
    assert_accurate(model.fit(X), X)
    assert precisions(model)[0] == "int16"
    exact = gpupca.PCA(count, svd_solver="covariance_eigh").fit(X.astype(float))
    assert_allclose(model.noise_variance_, exact.noise_variance_, rtol=1e-3)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_bad_value_is_located(monkeypatch, small_blocks, value):
    X = normal(3000, 20).astype("f4")
    X[2100, 7] = value
    with pytest.raises(ValueError, match="row 2100, column 7"):
        gpupca.PCA(2, device=simd_backend(monkeypatch, -1)).fit(X)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_threads_and_forks_may_compile_at_once(monkeypatch, small_blocks):
    monkeypatch.setattr(compiler, "_compiled", {})
    X, device = (
        normal(5000, 6).astype("f4") * np.arange(1, 7, dtype="f4"),
        simd_backend(monkeypatch, -1),
    )

    def fit(_=None):
        assert_accurate(gpupca.PCA(1, device=device).fit(X), X)

    with ThreadPoolExecutor(3) as pool:
        fits = pool.map(fit, range(3))
        child = multiprocessing.get_context("fork").Process(target=fit, daemon=True)
        child.start()
        list(fits)
    child.join(60)
    assert child.exitcode == 0


def test_small_jobs_never_import_llvmlite():
    script = (
        "import sys, numpy, gpupca; gpupca.PCA(5).fit_transform(numpy.eye(5000, 200, dtype='f4'))"
    )
    command = [sys.executable, "-c", f"{script}; print('llvmlite' in sys.modules)"]
    assert subprocess.check_output(command, text=True).strip() == "False"
