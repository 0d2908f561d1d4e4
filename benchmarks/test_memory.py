"""The plan's estimate of memory, beside the peak that the operating system saw."""

import ctypes
import gc
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import gpupca
from gpupca._backends import threads
from gpupca._backends.cpu import CpuBackend
from gpupca._plan import costs
from gpupca._solvers.stacked import matrices_at_once

from . import data, inputs

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")

#: The blocks that each worker may hold: the one in hand, its centred copy, and the next.
BLOCKS = 3 * 32e6


def peak_bytes(call):
    """The rise in resident memory, which counts LAPACK's workspaces where tracemalloc does not."""

    def read(name):
        return 1024 * int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    gc.collect()
    getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
    try:
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        pytest.skip("this kernel cannot reset the peak")
    before = read("VmRSS")
    call()
    return read("VmHWM") - before


@pytest.fixture
def compare(report):
    def run(job, call, known=0, model=None):
        """The estimate is the bytes that are `known`, and those that `model` was planned with."""
        peak = peak_bytes(call)
        planned = max(step["planned_bytes"] for step in model.steps_) if model else 0
        estimate, blocks = planned + known, BLOCKS * threads.available()
        report(
            "Planned and used memory",
            job=job,
            estimate=f"{estimate / 1e6:.0f} MB",
            peak=f"{peak / 1e6:.0f} MB",
            peak_over_estimate=f"{peak / estimate:.2f}x" if estimate > blocks else "",
            peak_over_limit=f"{peak / (1.3 * estimate + blocks):.2f}x",
        )
        assert peak <= 1.3 * estimate + blocks

    return run


SOURCES = ["NumPy", "memory map", "h5py", "pandas", "blocks", "Dask", "stream"]
FITS = [("covariance_eigh", 12_000, 2_500, 20, name) for name in SOURCES]
FITS += [("gram_eigh", 600, 40_000, 300, name) for name in SOURCES if name != "stream"]
FITS += [("krylov", 8_000, 6_000, 150, name) for name in ("NumPy", "memory map", "blocks")]
FITS += [
    ("covariance_eigh", 8_000, 3_000, None, "NumPy"),
    ("covariance_eigh", 8_000, 3_000, 0.9, "NumPy"),
    ("gram_eigh", 2_500, 9_000, None, "NumPy"),
    ("krylov", 1_000, 80_000, 100, "NumPy"),
    ("full", 6_000, 2_000, None, "NumPy"),
    ("full", 1_200, 12_000, 100, "NumPy"),
]


@pytest.mark.parametrize(("solver", "rows", "columns", "count", "source"), FITS)
def test_fit(compare, size, small, tmp_path, solver, rows, columns, count, source):
    X = inputs.held_as(source, data.factors(*size(rows, columns)), tmp_path)
    model = gpupca.PCA(3 if small else count, device="cpu", svd_solver=solver)
    compare(
        f"{solver} {rows:,}×{columns:,}, k={count}, {source}", lambda: model.fit(X), model=model
    )


@pytest.mark.parametrize(
    ("rows", "columns", "density", "count"),
    [(600_000, 300, 0.007, 200), (20_000, 20_000, 0.002, 150), (1_500, 60_000, 0.005, 200)],
)
def test_sparse(compare, size, small, rows, columns, density, count):
    X = data.log_counts(*size(rows, columns), max(density, 0.2 * small))
    model = gpupca.PCA(3 if small else count, device="cpu")
    compare(f"auto sparse {rows:,}×{columns:,}, k={count}", lambda: model.fit(X), model=model)


def test_graded_stream(compare, size):
    X = data.factors(*size(5_000, 2_000), "float64")
    X[:, 0] *= 1e6
    model = gpupca.IncrementalPCA(5, device="cpu")
    compare(
        "IncrementalPCA 5,000×2,000, graded columns", lambda: model.fit(X).components_, model=model
    )


@pytest.mark.parametrize(("rows", "columns"), [(12_000, 2_500), (1_000, 65_536)])
def test_partial_fit(compare, size, rows, columns):
    X, model = data.factors(*size(rows, columns)), gpupca.IncrementalPCA(50, device="cpu")

    def call():
        for batch in np.array_split(X, 10):
            model.partial_fit(batch)
        return model.components_

    kept = X.nbytes if rows < columns else 0
    compare(f"partial_fit {rows:,}×{columns:,}, k=50", call, kept, model)


def test_fit_covariance(compare, size):
    C = np.cov(data.factors(*size(4_000, 2_500)).T)
    model = gpupca.PCA(device="cpu")
    compare(
        "fit_covariance of order 2,500",
        lambda: model.fit_covariance(C, n_samples=4000),
        model=model,
    )


@pytest.mark.parametrize("shape", [(20_000, 50, 40), (2, 3_000, 1_500), (6, 200, 20_000)])
def test_stack(compare, small, shape):
    X = np.random.default_rng(0).standard_normal((2, 50, 40) if small else shape, "float32")
    results, each = costs.stack_memory(X.shape, 20, matrices_at_once(CpuBackend(), X.shape))
    compare(
        "batched_pca {}×{}×{}, k=20".format(*shape),
        lambda: gpupca.batched_pca(X, 20, device="cpu"),
        results + threads.available() * each,
    )


@pytest.mark.parametrize(
    "method", ["transform", "inverse_transform", "score_samples", "reconstruction_error"]
)
@pytest.mark.parametrize("kind", ["dense", "sparse", "stream"])
def test_method(compare, size, small, method, kind):
    rows, columns = size(200_000, 600)
    X = (
        data.log_counts(rows, columns, 0.2 if small else 0.01)
        if kind == "sparse"
        else data.factors(rows, columns)
    )
    model = gpupca.PCA(columns // 2, device="cpu").fit(X[:5000])
    X = X[:, : columns // 2] if method == "inverse_transform" else X
    width = {"transform": columns // 2, "inverse_transform": columns}.get(method, 1)
    given = iter(np.array_split(X, 50)) if kind == "stream" else X
    # A stream's results are joined at the end, which holds them twice.
    output = 4 * rows * width * (2 if kind == "stream" else 1)
    compare(f"{method} 200,000×600, k=300, {kind}", lambda: getattr(model, method)(given), output)
