"""Moving arrays between libraries. Only this module knows PyTorch's and JAX's particulars."""

import dataclasses
import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal

import numpy as np
from array_api_compat import (
    array_namespace,
    device,
    is_array_api_obj,
    is_cupy_array,
    is_dask_array,
    is_jax_array,
    is_torch_array,
)

from .._core.arrays import Array, Host, Precision, is_sparse

#: DLPack's device types: ordinary and pinned host memory; ordinary and managed CUDA memory.
_DLPACK_HOST, _DLPACK_CUDA = (1, 3), (2, 13)


def is_instance(value: Any, module: str, name: str) -> bool:
    """Test for an optional library's class, without importing a library that is not in use."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def dtype_name(array: Array) -> str:
    """Return the dtype's name without its library's prefix."""
    dtype = array.dtype
    return dtype.type.__name__ if isinstance(dtype, np.dtype) else str(dtype).rpartition(".")[2]


def precision_of(array: Array) -> Precision:
    """Return the precision of the results for this array."""
    return "float32" if dtype_name(array) in ("float32", "float16", "bfloat16") else "float64"


def largest_value(array: Any) -> float:
    """Return the largest finite value that a floating-point array or store can hold."""
    if not isinstance(array.dtype, np.dtype):
        return float(array_namespace(array).finfo(array.dtype).max)
    # NumPy knows the limits of only its own types, and bfloat16 is from ml_dtypes.
    library = sys.modules[array.dtype.type.__module__.partition(".")[0]]
    return float(library.finfo(array.dtype.type).max)


def layout(block: Host) -> Literal["C", "F"]:
    """Return the order in which a copy of this block is quickest to make."""
    by_column = abs(block.strides[0]) < abs(block.strides[1]) and not block.flags.c_contiguous
    return "F" if by_column else "C"


def is_foreign(array: Array) -> bool:
    """Tell whether this is a dense array of an Array API library other than NumPy."""
    return not isinstance(array, np.ndarray | np.generic) and is_array_api_obj(array)


def is_traced(array: Array) -> bool:
    """Tell whether the array stands for others: its library records or maps what is done to it."""
    if isinstance(array, np.ndarray):
        return False
    if not is_torch_array(array):
        return is_instance(array, "jax.core", "Tracer")
    torch = sys.modules["torch"]
    if torch.jit.is_tracing() or torch._C._are_functorch_transforms_active():
        return True
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")  # What torch.export records by.
    return getattr(proxies, "get_proxy_mode", lambda: None)() is not None


def cannot_trace(what: str) -> TypeError:
    """Return the error for work on a traced array that needs its values."""
    return TypeError(
        f"{what} cannot be traced, as by torch.jit.trace, torch.func or jax.jit. Fit outside the "
        "traced function. Inside it, give one array to transform, inverse_transform, "
        "reconstruction_error or score_samples, with no out= or set_output."
    )


def full_precision(array: Array) -> AbstractContextManager[Any]:
    """Return a context in which JAX multiplies float32 as float32, and not as TF32 or bfloat16."""
    if is_torch_array(array):
        return nullcontext()
    context: AbstractContextManager[Any] = sys.modules["jax"].default_matmul_precision("highest")
    return context


def needs_gradient(array: Array) -> bool:
    """Tell whether results for this array must stay in its library's graph or trace."""
    if isinstance(array, np.ndarray):
        return False
    if is_traced(array) or getattr(array, "requires_grad", False):
        return True
    if not is_torch_array(array):
        return False
    return sys.modules["torch"].autograd.forward_ad.unpack_dual(array).tangent is not None


def detach(array: Array) -> Array:
    """Return the array outside any graph of gradients."""
    if is_traced(array):
        raise cannot_trace("A result that is not an array of X's library")
    return array.detach() if needs_gradient(array) else array


def _location(array: Array) -> tuple[int, int]:
    if is_sparse(array):
        array = array.data
    if not is_foreign(array) or is_traced(array):
        return _DLPACK_HOST[0], 0  # A traced array has no memory that could be borrowed.
    if is_jax_array(array) and len(array.devices()) > 1:
        return _DLPACK_HOST[0], 0  # A JAX array spread over devices is gathered on the host.
    kind, index = detach(array).__dlpack_device__()
    return int(kind), int(index)


def at_home(array: Array) -> AbstractContextManager[Any]:
    """Return a context in which the array's GPU is the current one, as CuPy's kernels require."""
    values: Array = getattr(array, "data", None) if is_sparse(array) else array
    context: AbstractContextManager[Any] = values.device if is_cupy_array(values) else nullcontext()
    return context


def on_host(array: Array) -> bool:
    """Tell whether the array is in main memory."""
    return _location(array)[0] in _DLPACK_HOST


def gpu_index(array: Array) -> int | None:
    """Return the CUDA device that holds the array, if one does."""
    kind, index = _location(array)
    return index if kind in _DLPACK_CUDA else None


def has_float64(array: Array) -> bool:
    """Tell whether the array's device has float64, which Apple's MPS lacks."""
    info = array_namespace(array).__array_namespace_info__()
    return "float64" in info.dtypes(device=device(array), kind="real floating")


def runs_portably(array: Array) -> bool:
    """Tell whether the array's own library can run the solvers, which assign to slices."""
    return is_foreign(array) and not is_jax_array(array) and has_float64(array)


def is_viewable(array: Array) -> bool:
    """Tell whether NumPy or CuPy can share this library's memory."""
    return bool(is_torch_array(array) or is_jax_array(array) or is_cupy_array(array))


def widen_bfloat16(array: Array) -> Array:
    """Cast bfloat16, which NumPy and CuPy lack, to float32."""
    if dtype_name(array) != "bfloat16":
        return array
    xp = array_namespace(array)
    with at_home(array):
        return xp.astype(array, xp.float32)


def host_view(array: Array) -> Array:
    """Return a NumPy view of a PyTorch or JAX array in main memory, and anything else as it is."""
    if isinstance(array, np.ndarray) or not is_viewable(array):
        return array
    return to_host(array) if on_host(array) and dtype_name(array) != "bfloat16" else detach(array)


def to_host(array: Array) -> Any:
    """Return the array in NumPy (SciPy, if sparse), sharing its memory where that is possible."""
    if isinstance(array, np.ndarray):
        return array
    if is_sparse(array):
        return array if on_host(array) else _fetch(array)
    if is_dask_array(array):
        return to_host(array.compute())
    if not is_foreign(array):
        return np.asarray(array)
    if is_cupy_array(array):
        return _fetch(array)
    array = widen_bfloat16(detach(array))
    if is_torch_array(array):
        return array.numpy(force=True)
    return np.asarray(array) if is_jax_array(array) else np.from_dlpack(array, device="cpu")


def _fetch(array: Array) -> Any:
    with at_home(array):  # The copy must follow the work on its own card's stream.
        return array.get()


def download(result: Any) -> Any:
    """Bring every array in a fold's result to the host."""
    if isinstance(result, tuple | list):
        return type(result)(download(part) for part in result)
    if dataclasses.is_dataclass(result) and not isinstance(result, type):
        return dataclasses.replace(result, **{k: download(v) for k, v in vars(result).items()})
    return to_host(result) if is_foreign(result) else result


def like(result: Array, example: Array) -> Array:
    """Return `result` in the library and on the device of `example`; NumPy if it has none."""
    if is_sparse(example):
        example = example.data
    if not is_foreign(example):
        return to_host(result)
    xp, gpu = array_namespace(example), gpu_index(example)
    if is_traced(example) and is_foreign(result) and array_namespace(result) is xp:
        return result.to(example.device) if is_torch_array(result) else result
    if type(result) is type(example) and device(result) == device(example):
        return result
    if _location(result) == (_DLPACK_CUDA[0], gpu):  # PyTorch and JAX reject managed memory.
        return _hand_over(result, xp)
    host: Host = to_host(result)
    if host.dtype == np.float64 and not has_float64(example):
        host = host.astype(np.float32)
    spread = is_jax_array(example) and (is_traced(example) or len(example.devices()) > 1)
    return xp.asarray(host, device=None if spread else device(example))


def _hand_over(array: Array, xp: Any) -> Array:
    """Copy a GPU array into another library's own memory, on the same GPU.

    DLPack orders only the hand-over. A view, once freed, would go back to the first library's
    pool: out of the second's reach, and maybe under work that the second still has queued.
    """
    if is_cupy_array(array) and is_instance(array.data.mem, "cupy.cuda", "Memory"):
        return xp.from_dlpack(array)  # It is in no pool, and cudaFree waits for all queued work.
    copied = xp.asarray(xp.from_dlpack(array), copy=True)
    for side in filter(is_cupy_array, (array, copied)):
        side.device.synchronize()
    return copied


def copy(block: Array) -> Array:
    """Return a block that later writes to the original cannot change."""
    if is_torch_array(block):
        return block.clone()
    with at_home(block):
        if is_foreign(block):
            return array_namespace(block).asarray(block, copy=True)
        return block.copy() if is_sparse(block) else np.array(block)


def concatenate(blocks: list[Array], axis: int = 0) -> Array:
    """Join dense blocks of one library."""
    if len(blocks) == 1:
        return blocks[0]
    if isinstance(blocks[0], np.ndarray):
        return np.concatenate(blocks, axis)
    with at_home(blocks[0]):
        return array_namespace(*blocks).concat(blocks, axis=axis)


def assign(out: Any, rows: slice, values: Array) -> None:
    """Write values of any library and device into these rows of an array or a store."""
    to_numpy = is_cupy_array(values) and isinstance(out, np.ndarray) and out.dtype == values.dtype
    if to_numpy and out.flags.c_contiguous:
        values.get(out=out[rows])
        return
    with at_home(out):
        values = like(values, out)
        if is_foreign(out) and not is_viewable(out):  # The standard leaves a narrowing undefined.
            values = array_namespace(out).astype(values, out.dtype)
        out[rows, ...] = values


def has_addresses(array: Any) -> bool:
    """Tell whether this is a dense array in main or CUDA memory that `addresses` can locate."""
    if not is_foreign(array):
        return isinstance(array, np.ndarray)
    if is_traced(array) or not hasattr(array, "__dlpack_device__"):
        return False
    if is_torch_array(array):
        return array.device.type in ("cpu", "cuda") and array.layout == sys.modules["torch"].strided
    in_cupy = "cupy" in sys.modules and dtype_name(array) != "bfloat16"
    return on_host(array) or (gpu_index(array) is not None and in_cupy)


def addresses(array: Array) -> tuple[int, tuple[int, ...], int]:
    """Return the address of an array's first value, and its strides and item size in bytes."""
    if is_torch_array(array):
        size, start = array.element_size(), array.data_ptr()
        return start, tuple(size * step for step in array.stride()), size
    if on_host(array):
        view = np.asarray(array) if is_jax_array(array) else to_host(array)
        return view.ctypes.data, view.strides, view.itemsize
    view = array if is_cupy_array(array) else sys.modules["cupy"].from_dlpack(array)
    return view.data.ptr, view.strides, view.itemsize


def owns_memory(array: Array) -> bool:
    """Tell whether the array's memory is known to be its library's own, and so to map no file."""
    if not isinstance(array, np.ndarray):
        if is_torch_array(array) and on_host(array):
            return bool(array.untyped_storage().resizable() and not array.is_shared())
        return not on_host(array)
    return owns_memory(array.base) if isinstance(array.base, np.ndarray) else array.flags.owndata
