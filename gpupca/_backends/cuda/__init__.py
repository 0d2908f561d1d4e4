"""Finding a usable GPU. CuPy is imported only when one is wanted."""

import os
from functools import cache

import numpy as np

from ..portable import Backend, Rates

INSTALL = (
    'For CUDA 13 run `pip install "cupy-cuda13x[ctk]"`; for CUDA 12, '
    '`pip install "cupy-cuda12x[ctk]"`.'
)


def rates(double_penalty: float = 2.0) -> Rates:
    """Return the assumed speeds of a data-centre card whose float64 is this much slower."""
    return Rates(
        float32=40e12,
        float64=60e12 / double_penalty,
        scatter=150e12,
        sparse=1e12,
        bandwidth=2.5e12,
        eigh_cubic=1e-12 * max(1.0, double_penalty / 8),
        eigh_linear=1.8e-5,
        eigh_subset=1.0,
        latency=6e-4,
    )


def trip_seconds(size: float) -> float:
    """Estimate the cost of sending `size` bytes to a GPU, with its start-up if still due."""
    return size / 20e9 + (3e-3 if _probe.cache_info().currsize else 2.0)


def obstacle(index: int | None = None) -> str | None:
    """Return why this GPU, by default the current one, is not usable; None if it is."""
    try:
        return _probe(os.getpid(), index)  # A forked child cannot use its parent's context.
    except MemoryError as error:  # This may pass, so it is not remembered.
        return f"The GPU is out of memory ({error})."


@cache
def _probe(process: int, index: int | None) -> str | None:
    try:
        import cupy
    except ImportError as error:
        missing = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        return "CuPy is not installed." if missing else f"CuPy failed to load ({error})."
    if np.lib.NumpyVersion(cupy.__version__) < "14.2.0":
        return f"CuPy {cupy.__version__} is older than 14.2."
    try:
        count = cupy.cuda.runtime.getDeviceCount()
        if (index or 0) < count or not count:
            # CuPy imports with no driver, and its wheel brings no cuBLAS or cuSOLVER: use them all.
            with cupy.cuda.Device(index):
                square = cupy.eye(2)
                cupy.linalg.eigh(square @ square)[0].get()
            return None
    except MemoryError:
        raise
    except Exception as error:
        if "cudaErrorMemoryAllocation" in str(error):
            raise MemoryError(error) from None
        return f"CuPy cannot use a GPU ({type(error).__name__}: {str(error).strip()})."
    raise ValueError(
        f"device='cuda:{index}' does not exist: this machine has {count} GPU(s). "
        f"Pass an index from 0 to {count - 1}, or 'cuda'."
    )


def device_names() -> list[str]:
    """Return the name of each GPU. One must be usable."""
    from cupy.cuda import runtime

    indices = range(runtime.getDeviceCount())
    return [runtime.getDeviceProperties(index)["name"].decode() for index in indices]


def open_backend(index: int | None) -> Backend:
    """Return the back end of a GPU, by default the current one. One must be usable."""
    from .backend import CudaBackend

    return CudaBackend(index)
