"""The CUDA back end's own parts: kernels, products and the upload ring."""

import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import gpupca
from gpupca._arrays.interchange import to_host
from gpupca._backends import cuda

from .. import standin
from ..memory import peak_bytes
from ..optional import lacking, need
from ..reference import assert_accurate, decaying, normal

COMPILE = """
import sys
from pathlib import Path
from cuda.pathfinder import find_nvidia_header_directory
from cupy_backends.cuda.libs import nvrtc

for architecture in ("sm_75", "sm_90"):
    program = nvrtc.createProgram(Path(sys.argv[1]).read_text(), "kernels.cu", [], [])
    headers = find_nvidia_header_directory("cudart")
    try:
        nvrtc.compileProgram(program, [f"-arch={architecture}", "-ftz=true", f"-I{headers}"])
    finally:
        print(nvrtc.getProgramLog(program), file=sys.stderr)
    sys.stdout.buffer.write(nvrtc.getCUBIN(program))
"""
# Small jobs would otherwise go straight to float64.
pytestmark = pytest.mark.usefixtures("small_blocks")


@pytest.fixture
def scatter(cupy):
    standin.machine.truncate = True
    return need("gpupca._backends.cuda.scatter")


def test_the_kernels_compile_with_nvrtc(scatter, tmp_path):
    (tmp_path / "kernels.cu").write_text(need("gpupca._backends.cuda.kernels").source())
    run = subprocess.run(
        [sys.executable, "-c", COMPILE, tmp_path / "kernels.cu"], capture_output=True
    )
    if b"DynamicLibNotFoundError" in run.stderr:
        lacking("needs NVRTC")
    assert run.returncode == 0, run.stderr.decode()
    assert b"warning" not in run.stderr
    assert all(name in run.stdout for name in (b"measure", b"choose_grid", b"split", b"gather"))


COLUMNS = {
    "gaussian": (lambda x: x, 3e-7),
    "offset": (lambda x: x + 1e4, 5e-7),
    "two-valued": (lambda x: (x > 0.5) * 0.7, 1e-5),
    "graded": (lambda x: x * 10.0 ** np.linspace(-10, 10, x.shape[1]), 3e-7),
    "spiky": (lambda x: x**9, 1e-6),
}


@pytest.mark.parametrize("name", COLUMNS)
@pytest.mark.parametrize("layout", ["C", "F", "strided", "reversed"])
def test_the_tensor_core_scatter_has_float32_accuracy(cupy, scatter, name, layout):
    transform, bound = COLUMNS[name]
    X = transform(normal(20_000, 22)).astype("f4", order="F" if layout == "F" else "C")
    view = {"strided": np.s_[::2, ::2], "reversed": np.s_[::-1, ::-1]}.get(layout, np.s_[:, :])
    shift = X[view].mean(axis=0, dtype=float)
    sums, found = scatter.tensor_core_scatter(cupy.asarray(X)[view], cupy.asarray(shift), 1 << 21)
    rows = X[view] - shift
    right = rows.T @ rows
    norms = np.sqrt(right.diagonal())
    assert np.abs((found.get() - right) / norms / norms[:, None]).max() < bound
    assert np.abs((sums.get() - rows.sum(axis=0)) / norms).max() < 1e-9


def test_the_worst_two_valued_columns_pass_the_check_and_keep_the_promise(cupy, scatter):
    signs = np.sign(normal(4096, 40))
    amplitudes = np.r_[1.40522, 1.40533, np.linspace(1, 2, 38)]
    X = (np.r_[signs, -signs] * amplitudes).astype("f4")
    assert_accurate(gpupca.PCA().fit(cupy.asarray(X)), X)
    for spread in (0.2, 0.45, 0.8):  # A small variance beside the columns that round worst.
        X[:, 1] = X[:, 0] + spread * normal(8192)
        assert_accurate(gpupca.PCA().fit(cupy.asarray(X)), X)


def test_products_of_integers_on_the_grid_are_exact(cupy, scatter):
    high = np.rint(normal(2, 8192, 16) * 43).astype("f2")
    out = cupy.empty((2, 16, 16), "f4")
    scatter._gemm(cupy.asarray(high), cupy.asarray(high), out)
    assert_array_equal(out.get(), high.astype(float).mT @ high.astype(float))


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (9, 1), (2, 2), (4097, 3), (700, 530)])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_scatter_of_awkward_shapes(cupy, shape, order, dtype):
    X = (normal(*shape) + 1).astype(dtype, order=order)
    found = cuda.open_backend(None).scatter(cupy.asarray(X)).get()
    assert_allclose(found, X.T.astype(float) @ X, rtol=1e-6 if dtype == "float32" else 1e-12)


def test_a_faulty_card_cannot_give_a_wrong_answer(cupy, machine):
    machine.gain, X = 0.999, decaying(3000, 100, "float32")
    with pytest.warns(RuntimeWarning, match="diagonal check"):
        assert_accurate(gpupca.PCA(3).fit(cupy.asarray(X)), X)


@pytest.mark.parametrize("shape", [(3000, 100), (100, 3000)])
def test_tall_and_wide_data_use_the_tensor_cores(cupy, scatter, monkeypatch, shape):
    calls, original, X = [], scatter.tensor_core_scatter, decaying(*shape, "float32")
    monkeypatch.setattr(
        scatter, "tensor_core_scatter", lambda *args: calls.append(1) or original(*args)
    )
    assert_accurate(gpupca.PCA(3).fit(cupy.asarray(X)), X)
    assert calls


def test_tf32_mode_moves_products_to_float64(cupy, monkeypatch):
    monkeypatch.setenv("CUPY_TF32", "1")
    assert cuda.open_backend(None).product_precision("float32") == "float64"


@pytest.mark.parametrize(
    ("name", "capability"), [("Tesla P100", 60), ("GeForce GTX 1080", 61), ("GTX 1660 Ti", 75)]
)
@pytest.mark.parametrize("shape", [(6000, 40), (60, 3000)])
def test_a_card_without_tensor_cores_multiplies_in_float32(cupy, machine, name, capability, shape):
    vars(machine).update(name=name, capability=capability, float64_penalty=32, truncate=True)
    for X in (decaying(*shape, "float32"), np.sign(normal(*shape)).astype("f4") * 1.40522):
        assert_accurate(gpupca.PCA(3).fit(cupy.asarray(X)), X)
    assert set(machine.products) == {"float32"}


@pytest.mark.parametrize("unit", [1e-33, 1e-38, 1e-41])
@pytest.mark.parametrize("given", ["device", "host", "sparse"])
def test_subnormal_float32_values_are_not_taken_for_zero(cupy, solver, unit, given):
    standin.machine.flush, X = True, (decaying(300, 6) * unit).astype("f4")
    put = {
        "device": cupy.asarray,
        "host": np.asarray,
        "sparse": lambda X: need("cupyx.scipy.sparse").csr_matrix(scipy.sparse.csr_matrix(X)),
    }[given]
    for whiten in (False, True):
        model = gpupca.PCA(3, device="cuda", svd_solver=solver, whiten=whiten).fit(put(X))
        assert_accurate(model, X)
        right = (X - model.mean_) @ model.components_.T.astype(float)
        right /= np.sqrt(model.explained_variance_) if whiten else 1
        scores = to_host(model.transform(put(X)))
        assert_allclose(scores, right, rtol=0, atol=1e-6 * np.abs(right).max() + 2e-45)
    back = to_host(model.inverse_transform(cupy.asarray(scores)))
    assert_allclose(back, model.inverse_transform(scores.astype(float)), atol=1e-5 * unit + 2e-45)


def test_one_subnormal_column_counts_in_every_estimator(cupy):
    standin.machine.flush, X = True, (decaying(300, 4) * [1, 1e-41, 1, 1]).astype("f4")
    for kind in (gpupca.PCA, gpupca.IncrementalPCA):
        model = kind(standardize=True).fit(cupy.asarray(X))
        assert_accurate(model, X)
        right = model.transform(X.astype(float))
        assert_allclose(model.transform(cupy.asarray(X)).get(), right, atol=1e-5)
    fits = gpupca.batched_pca(cupy.asarray(X[None]), 4, standardize=True)
    assert_allclose(fits.transform(cupy.asarray(X[None])).get()[0], right, atol=1e-5)


def test_casts_are_exact_over_the_whole_range(cupy):
    values = np.r_[0, 1, 2, 0x7FFFFF, 0x800000, 0x800001, 0x3F800001, 0x7F7FFFFF].astype("u4")
    narrow = np.stack([values, values | 1 << 31]).view("f4")
    backend = cuda.open_backend(None)
    for view in (np.s_[:, :], np.s_[::-1, ::2], np.s_[0]):
        wide = backend.asarray(cupy.asarray(narrow)[view], "float64")
        assert_array_equal(wide.get(), narrow[view].astype(float), strict=True)
    wide = narrow.astype(float)[:, :-1] * [[1.25], [0.75]]
    found = backend.asarray(cupy.asarray(wide).T, "float32")
    assert_array_equal(found.get(), wide.T.astype("f4"), strict=True)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32"])
def test_host_data_crosses_once_in_its_own_dtype(machine, solver, dtype):
    X = np.asfortranarray(np.abs(decaying(150, 4000) * 9).astype(dtype))
    X = X if solver == "gram_eigh" else X.T
    gpupca.PCA(1, device="cuda", svd_solver=solver).fit_transform(X)
    # Wide data is cut by columns to fit, and by rows to transform.
    assert sum(memory.nbytes for memory in machine.pinned) == X.nbytes * (
        1 + (solver == "gram_eigh")
    )


def test_data_larger_than_the_card_streams_through_small_blocks(machine):
    X, machine.free = decaying(100_000, 16, "float32"), 1 << 21
    model = gpupca.PCA(3, device="cuda")
    assert peak_bytes(model.fit, X) < X.nbytes / 2
    assert_accurate(model, X)
    assert len(machine.pinned) <= 4


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32"])
@pytest.mark.parametrize("layout", ["F", "strided"])
def test_device_data_is_not_copied_whole(cupy, machine, dtype, layout):
    X = np.abs(normal(200_000, 32) * 4).astype(dtype)
    given = cupy.asarray(np.asfortranarray(X)) if layout == "F" else cupy.asarray(X)[:, ::-1]
    machine.free, model = 1 << 22, gpupca.PCA(1)
    assert peak_bytes(model.fit_transform, given) < 0.7 * X.nbytes
    top = np.linalg.eigvalsh(np.cov(X.astype(float), rowvar=False))[-1]
    assert_allclose(model.explained_variance_, top, rtol=1e-5)


def test_the_ring_keeps_every_block_intact(cupy):
    from gpupca._backends.cuda import transfer

    blocks = [normal(50, 7, seed=i).astype("f4", order="CF"[i % 2]) for i in range(30)]
    reads = [(slice(i, i + 1), lambda block=block: block) for i, block in enumerate(blocks)]
    arrived = [block + 0 for _, block in transfer.upload(reads, cupy.cuda.Device())]
    assert_array_equal([block.get() for block in arrived], blocks)


def test_the_callers_stream_is_used_and_kept(cupy, real_gpu):
    X = decaying(5000, 64, "float32")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        model = gpupca.PCA(3).fit(cupy.asarray(X) + 0)
        assert cupy.cuda.get_current_stream() == stream
    assert_accurate(model, X)


@pytest.fixture
def consumer_card(machine):
    vars(machine).update(float64_penalty=64, truncate=True)
    return machine


@pytest.mark.parametrize("name", COLUMNS)
@pytest.mark.parametrize("order", ["C", "F"])
def test_sliced_products_leave_a_null_direction_null(cupy, scatter, name, order):
    X = COLUMNS[name][0](normal(9000, 11)).astype("f4")
    tripled_exactly = (X[:, 0].view("i4") & ~3).view("f4")
    X = np.asarray(np.c_[X, 3 * tripled_exactly, tripled_exactly], order=order)
    shift = X[:50].mean(axis=0, dtype=float)
    _, found = scatter.tensor_core_scatter(cupy.asarray(X), cupy.asarray(shift), 1, sliced=True)
    right, found = (X - shift).T @ (X - shift), found.get()
    norms = np.sqrt(right.diagonal()) + 1e-300
    assert (np.abs(found - right) <= 2e-7 * norms * norms[:, None]).all()
    assert abs([1, -3] @ found[-2:, -2:] @ [1, -3]) <= 1e-13 * right[-2, -2]


@pytest.mark.parametrize("unit", [1, 1e-41, 1e30])
def test_a_stream_uses_tensor_cores_where_float64_is_slow(cupy, consumer_card, unit):
    X = normal(3000, 24) * 0.7 ** np.arange(24) @ normal(24, 24, seed=1)
    X = (unit * (X - X.mean(axis=1, keepdims=True))).astype("f4")
    batches = [cupy.asarray(part) for part in np.split(X, 3)]
    model = gpupca.IncrementalPCA(whiten=True)
    for batch in batches:
        model.partial_fit(batch)
    for fitted in (model, gpupca.PCA().fit(iter(batches))):
        assert_accurate(fitted, X)
    if unit >= 1:
        assert set(consumer_card.products) == {"float16"}
        assert_array_equal(model.transform(X)[:, -1], 0)


def test_float32_blocks_among_float64_ones_keep_float64s_promise(cupy, consumer_card):
    X = (np.sign(normal(4000, 5)) * 1.40522).astype("f4")
    blocks = [cupy.asarray(X[:3990]), cupy.asarray(X[3990:], float)]
    assert_accurate(gpupca.PCA().fit(blocks), X.astype(float))


def test_smooth_data_stays_on_the_tensor_cores(cupy, consumer_card):
    X = normal(9000, 64).cumsum(axis=1).astype("f4")
    model = gpupca.PCA(0.995).fit(cupy.asarray(X))
    assert_accurate(model, X)
    assert [(step["precision"], step["passes"]) for step in model.steps_] == [("float32", 2)]
    assert set(consumer_card.products) == {"float16"}
