"""A stand-in for CuPy that runs the CUDA back end's own code on the CPU.

It is stricter than it is fast. Device arrays do not mix with NumPy's or with another device's,
fresh memory holds NaN, copies wait on their stream until something waits for them, and every name
and keyword must exist in the real CuPy. None of this is a GPU result.
"""

import sys
from contextlib import nullcontext
from types import ModuleType

import numpy as np

from . import arrays, kernels, memory, runtime, sparse
from .runtime import machine

__all__ = ["install", "machine"]


def _module(name, real=None, /, **members):
    if real is not None:
        missing = [key for key in members if not hasattr(real, key)]
        assert not missing, f"{name} has no {missing}"
    module = sys.modules[name] = ModuleType(name)
    module.__spec__, module.__path__ = getattr(real, "__spec__", None), []
    vars(module).update(members)
    module.__all__ = [key for key in members if not key.startswith("_")]
    return module


def _mirror(real, source):
    """Everything that CuPy's module shares with NumPy's, computed by NumPy."""
    members = {}
    for name in set(dir(real)) & set(dir(source)):
        value = getattr(source, name)
        if not (name.startswith("_") or isinstance(value, ModuleType)):
            computes = callable(value) and getattr(real, name) is not value
            computes = computes and not isinstance(value, type)
            members[name] = arrays.on_device(value, getattr(real, name)) if computes else value
    return members


def install():
    """Replace CuPy, which must be installed, for the rest of this process."""
    import cupy
    import cupyx
    import cupyx.scipy.sparse

    arrays.REAL["ndarray"] = cupy.ndarray
    sparse.REAL["matrix"] = cupyx.scipy.sparse.csr_matrix
    device = _module(
        "cupy.cuda.device", cupy.cuda.device, Device=runtime.Device, get_cublas_handle=lambda: 1
    )
    cuda = _module(
        "cupy.cuda",
        cupy.cuda,
        device=device,
        Device=runtime.Device,
        Stream=runtime.Stream,
        get_current_stream=lambda: runtime.COMPUTE,
        Memory=memory.Memory,
        MemoryPointer=lambda allocation, offset: allocation,
        MemoryPool=memory.MemoryPool,
        get_allocator=memory.get_allocator,
        using_allocator=memory.using_allocator,
        memory=_module(
            "cupy.cuda.memory", cupy.cuda.memory, OutOfMemoryError=memory.OutOfMemoryError
        ),
        driver=_module("cupy.cuda.driver", cupy.cuda.driver, get_build_version=lambda: 13000),
        runtime=_module(
            "cupy.cuda.runtime",
            cupy.cuda.runtime,
            CUDARuntimeError=runtime.CUDARuntimeError,
            is_hip=False,
            driverGetVersion=lambda: machine.driver,
            getDeviceCount=runtime.device_count,
            getDeviceProperties=lambda index: {"name": machine.name.encode()},
            memGetInfo=machine.memory_info,
        ),
    )
    own = {
        "__version__": cupy.__version__,
        "ndarray": arrays.ndarray,
        "array": arrays.array,
        "asarray": arrays.asarray,
        "asnumpy": lambda array: array.get(),
        "empty": arrays.empty,
        "RawModule": kernels.RawModule,
        "get_default_memory_pool": lambda: memory.DEFAULT_POOL,
        "from_dlpack": arrays.from_dlpack,
        "cuda": cuda,
        "fft": _module("cupy.fft", cupy.fft, **_mirror(cupy.fft, np.fft)),
        "linalg": _module("cupy.linalg", cupy.linalg, **_mirror(cupy.linalg, np.linalg)),
    }
    _module("cupy", cupy, **_mirror(cupy, np) | own)
    matrices = _module("cupyx.scipy.sparse", cupyx.scipy.sparse, **sparse.CLASSES)
    _module(
        "cupyx",
        cupyx,
        errstate=lambda *, linalg: nullcontext(),
        empty_pinned=runtime.empty_pinned,
        scipy=_module("cupyx.scipy", cupyx.scipy, sparse=matrices),
    )
    _module("cupyx.cusparse", sparseToDense=sparse.sparse_to_dense)
    cublas = _module(
        "cupy_backends.cuda.libs.cublas",
        CUBLAS_OP_N=0,
        CUBLAS_OP_T=1,
        gemmStridedBatchedEx=kernels.gemm_strided_batched,
    )
    sys.modules["cupy_backends.cuda.libs"].cublas = cublas
