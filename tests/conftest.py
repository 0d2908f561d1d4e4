"""One fixture runs a test on every back end."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pytest

import gpupca
from gpupca._arrays.interchange import to_host
from gpupca._backends import cuda
from gpupca._backends.cpu import CpuBackend
from gpupca._backends.simd.processor import targets
from gpupca.backends import Backend

from . import standin
from .optional import need


@dataclass
class Place:
    """Where a test's data lives, and the device that it asks for."""

    name: str
    device: str
    put: Callable

    def pca(self, *args, **kwargs):
        return gpupca.PCA(*args, device=self.device, **kwargs)

    def fit(self, X, *args, sample_weight=None, **kwargs):
        return self.pca(*args, **kwargs).fit(self.put(X), sample_weight=sample_weight)

    def call(self, method, X):
        return to_host(method(self.put(X)))


def read_only(X):
    if isinstance(X, np.ndarray):
        X = X.view()
        X.flags.writeable = False
    return X


def tune(monkeypatch, kind, **changes):
    """Change a built-in back end's tuning, for every `device` that leads to it."""
    monkeypatch.setattr(kind, "tuning", replace(kind.tuning, **changes))


def cuda_backend():
    return need("gpupca._backends.cuda.backend").CudaBackend


def simd_backend(monkeypatch, index):
    """The vector back end with the processor's plainest (0) or best (-1) instructions.

    It tries every kernel on any data, so that the checks of their results are what is tested.
    """
    need("llvmlite")
    if not targets():
        pytest.skip("needs AVX2")
    kind = need("gpupca._backends.simd.backend").SimdBackend
    eager = replace(CpuBackend.tuning, dithered_rows=0, tries_a_sample=False)
    monkeypatch.setattr(kind, "tuning", eager)
    return kind(targets()[index])


def shrink(monkeypatch, size=1 << 12):
    """Make small data take the paths of large data: blocks, threads and float32 products."""
    for kind in [Backend, CpuBackend, *([cuda_backend()] if sys.modules.get("cupy") else [])]:
        tune(monkeypatch, kind, float32_operations=0, float32_saving=-np.inf, threaded_operations=0)
    tune(monkeypatch, CpuBackend, block_bytes=size, merge_rows=1, blas_operations=0)


@pytest.fixture
def small_blocks(monkeypatch):
    shrink(monkeypatch)


def place(name, request, monkeypatch):
    if name == "cpu":
        return Place(name, "cpu", read_only)
    shrink(monkeypatch, 1 << 16)
    if name == "cpu-blocks":
        tune(monkeypatch, CpuBackend, chunk_bytes=1 << 14)
        return Place(name, "cpu", read_only)
    if name == "simd":
        return Place(name, simd_backend(monkeypatch, 0), read_only)
    if name == "portable":
        xp = need("array_api_strict")
        return Place(name, "auto", lambda X: xp.asarray(X, device=xp.Device("device1")))
    cupy = request.getfixturevalue("cupy")
    if name == "cuda":

        def put(X):
            if not hasattr(X, "tocsr"):
                return cupy.asarray(X)
            X = X if X.dtype.kind == "f" else X.astype(float)
            return getattr(need("cupyx.scipy.sparse"), f"{X.format}_matrix")(X)

        return Place(name, "auto", put)
    tune(monkeypatch, cuda_backend(), block_bytes=1 << 16)
    return Place(name, "cuda", read_only)


@pytest.fixture(params=["cpu", "cpu-blocks", "simd", "portable", "cuda", "cuda-from-host"])
def backend(request, monkeypatch):
    return place(request.param, request, monkeypatch)


@pytest.fixture(params=["cpu", "cpu-blocks", "simd", "cuda", "cuda-from-host"])
def sparse_backend(request, monkeypatch):
    return place(request.param, request, monkeypatch)


@pytest.fixture(params=["cpu-blocks", "cuda-from-host"])
def host_backend(request, monkeypatch):
    return place(request.param, request, monkeypatch)


@pytest.fixture(params=["covariance_eigh", "gram_eigh", "krylov", "full"])
def solver(request):
    return request.param


@pytest.fixture
def machine(request, cupy):
    """The stand-in's switches and counters."""
    if request.config.cuda != "stand-in":
        pytest.skip("counts calls on the stand-in")
    return standin.machine


@pytest.fixture
def real_gpu(request, cupy):
    if request.config.cuda != "gpu":
        pytest.skip("needs a real GPU")


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(
        cuda, "obstacle", lambda index=None: f"CuPy is not installed. {cuda.INSTALL}"
    )
