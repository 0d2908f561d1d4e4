"""Moving arrays between libraries. Only this module knows PyTorch's and JAX's particulars."""

import dataclasses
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


def dtype_name(array: Array) -> str:
    """Return the dtype's name without its library's prefix."""
    dtype = array.dtype
    return dtype.type.__name__ if isinstance(dtype, np.dtype) else str(dtype).rpartition(".")[2]


def precision_of(array: Array) -> Precision:
    """Return the precision of the results for this array."""
    return "float32" if dtype_name(array) in ("float32", "float16", "bfloat16") else "float64"


def layout(block: Host) -> Literal["C", "F"]:
    """Return the order in which a copy of this block is quickest to make."""
    by_column = abs(block.strides[0]) < abs(block.strides[1]) and not block.flags.c_contiguous
    return "F" if by_column else "C"


def is_foreign(array: Array) -> bool:
    """Tell whether this is a dense array of an Array API library other than NumPy."""
    return not isinstance(array, np.ndarray) and is_array_api_obj(array)


def needs_gradient(array: Array) -> bool:
    """Tell whether results for this array must stay in PyTorch's graph."""
    return bool(getattr(array, "requires_grad", False))


def detach(array: Array) -> Array:
    """Return the array outside any graph of gradients."""
    return array.detach() if needs_gradient(array) else array


def _location(array: Array) -> tuple[int, int]:
    if is_sparse(array):
        array = array.data
    if not is_foreign(array) or (is_jax_array(array) and len(array.devices()) > 1):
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
        return array if on_host(array) else array.get()
    if is_dask_array(array):
        return to_host(array.compute())
    if not is_foreign(array):
        return np.asarray(array)
    if is_cupy_array(array):
        return array.get()
    array = widen_bfloat16(array)
    if is_torch_array(array):
        return array.numpy(force=True)
    return np.asarray(array) if is_jax_array(array) else np.from_dlpack(array, device="cpu")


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
    if type(result) is type(example) and device(result) == device(example):
        return result
    if _location(result) == (_DLPACK_CUDA[0], gpu):  # PyTorch and JAX reject managed memory.
        return _hand_over(result, xp)
    host: Host = to_host(result)
    if host.dtype == np.float64 and not has_float64(example):
        host = host.astype(np.float32)
    spread = is_jax_array(example) and len(example.devices()) > 1
    return xp.asarray(host, device=None if spread else device(example))


def _hand_over(array: Array, xp: Any) -> Array:
    """Copy a GPU array into another library's own memory, on the same GPU.

    DLPack orders only the hand-over. A view, once freed, would go back to the first library's
    pool: out of the second's reach, and maybe under work that the second still has queued.
    """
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
        out[rows, ...] = like(values, out)


def overlap(first: Array, second: Array) -> bool:
    """Tell whether two arrays in main memory may share some of it."""
    first, second = host_view(first), host_view(second)
    both = isinstance(first, np.ndarray) and isinstance(second, np.ndarray)
    return both and bool(np.shares_memory(first, second))
