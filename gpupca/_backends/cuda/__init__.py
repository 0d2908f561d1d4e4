"""Finding a usable GPU. CuPy is imported only when one is wanted."""

import os
from functools import cache
from typing import Any

import numpy as np

from ..._core.backend import Backend
from .hardware import Card, describe

#: CUDA 12 serves every card since 2014, and runs on the drivers of CUDA 13 too.
INSTALL = 'Run `pip install "cupy-cuda12x[ctk]"`, which serves CUDA 12 and 13 drivers alike.'
SHORT_OF_MEMORY = (
    "Other frameworks may be holding unused memory on this GPU: call torch.cuda.empty_cache(), "
    "start JAX with XLA_PYTHON_CLIENT_PREALLOCATE=false, or shrink RMM's pool. Or pass "
    "device='cpu'."
)
#: Bytes a second to a GPU, and the seconds that each call, and CUDA's own start, add.
UPLOAD_RATE, CALL_SECONDS, START_SECONDS = 20e9, 3e-3, 2.0


def trip_seconds(size: float) -> float:
    """Estimate the cost of sending `size` bytes to a GPU, with its start-up if still due."""
    return size / UPLOAD_RATE + (CALL_SECONDS if _probe.cache_info().currsize else START_SECONDS)


def obstacle(index: int | None = None) -> str | None:
    """Return why this GPU, by default the current one, is not usable and what to do; or None."""
    try:
        return _probe(os.getpid(), index)  # A forked child cannot use its parent's context.
    except MemoryError:  # This may pass, so it is not remembered.
        return f"The GPU is out of memory. {SHORT_OF_MEMORY}"


@cache
def _probe(process: int, index: int | None) -> str | None:
    try:
        import cupy
    except ImportError as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
            return f"CuPy is not installed. {INSTALL}"
        return f"CuPy failed to load ({error}). Uninstall every cupy package. {INSTALL}"
    version = np.lib.NumpyVersion(cupy.__version__)
    if version < "14.0.1" or version == "14.1.0":
        return (
            f"CuPy {cupy.__version__} is not supported. Upgrade it: gpupca takes 14.0.1, and "
            "14.1.1 or later."
        )
    if cupy.cuda.runtime.is_hip:
        return (
            "This CuPy is built for ROCm, and gpupca's kernels need CUDA. With device='auto', an "
            "array that is on the GPU is still fitted there, in float64."
        )
    try:
        count = cupy.cuda.runtime.getDeviceCount()
        if index is None:
            return _probe(process, cupy.cuda.Device().id)
        if index < count or not count:
            open_backend(index).try_libraries()  # type: ignore[attr-defined]
            return None
    except MemoryError:
        raise
    except Exception as error:
        if "cudaErrorMemoryAllocation" in str(error) or "ALLOC_FAILED" in str(error):
            raise MemoryError(error) from None
        return _diagnose(cupy, index, f"{type(error).__name__}: {str(error).strip()}")
    raise ValueError(
        f"device='cuda:{index}' does not exist: this machine has {count} GPU(s). "
        f"Pass an index from 0 to {count - 1}, or 'cuda'."
    )


def _diagnose(cupy: Any, index: int | None, failure: str) -> str:
    """Turn the probe's failure into its likely cause, and the remedy."""
    driver = cupy.cuda.runtime.driverGetVersion() // 1000
    wheel = cupy.cuda.driver.get_build_version() // 1000
    swap = f'`pip uninstall cupy-cuda{wheel}x`, then `pip install "cupy-cuda12x[ctk]"`'
    if not driver:
        return (
            "CuPy is installed, but no NVIDIA driver is. If this machine has an NVIDIA GPU, "
            "install its driver (`nvidia-smi` should list it); if not, pass device='auto'."
        )
    if driver < wheel:
        return (
            f"CuPy is built for CUDA {wheel}, and the driver is for CUDA {driver}. Update the "
            f"driver{f', or run {swap}' if driver >= 12 else ''}."
        )
    if "cudaErrorNoDevice" in failure:
        return "The NVIDIA driver sees no GPU. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES."
    if "cudaErrorInitializationError" in failure:
        return f"CUDA cannot start ({failure}). If this is a forked process, spawn it instead."
    if "cudaError" not in failure or "NoKernelImage" in failure:
        found = card(index)
        if wheel >= 13 and found.capability < 75:
            return f"CUDA {wheel} does not support the {found.name}, and CUDA 12 does. Run {swap}."
        return (
            f"CuPy cannot use the GPU ({failure}). If a CUDA library is missing, "
            f'`pip install "cupy-cuda{wheel}x[ctk]"` adds it.'
        )
    return f"CuPy cannot use the GPU ({failure}). Check its state with `nvidia-smi`."


def card(index: int | None) -> Card:
    """Describe a GPU, by default the current one."""
    import cupy

    return describe(cupy.cuda.Device(index).id)


def cards() -> list[Card]:
    """Describe each GPU. One must be usable."""
    from cupy.cuda import runtime

    return [describe(index) for index in range(runtime.getDeviceCount())]


def open_backend(index: int | None) -> Backend:
    """Return the back end of a GPU, by default the current one. One must be usable."""
    from .backend import CudaBackend

    return CudaBackend(index)
