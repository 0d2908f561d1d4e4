"""Moving arrays between libraries. Only this folder knows PyTorch's and JAX's particulars."""

import dataclasses
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal

import numpy as np
import scipy.sparse
from array_api_compat import (
    array_namespace,
    device,
    is_array_api_obj,
    is_cupy_array,
    is_dask_array,
    is_jax_array,
    is_torch_array,
)

from .dtypes import dtype_name, precision_of
from .tracing import detach, is_traced, needs_gradient
from .types import Array, Host, is_instance, is_sparse

#: DLPack's device types: ordinary and pinned host memory; ordinary and managed CUDA memory.
_DLPACK_HOST, _DLPACK_CUDA = (1, 3), (2, 13)


def stored_values(array: Array) -> Array:
    """Return a sparse matrix's stored values, and a dense array as it is."""
    return array.data if is_sparse(array) else array


def stored_bytes(block: Array) -> int:
    """Return the bytes of a dense or CSR block."""
    parts = (block.data, block.indices, block.indptr) if is_sparse(block) else (block,)
    return sum(int(part.nbytes) for part in parts)


def non_finite_entries(block: Any) -> tuple[Host, Host, Host]:
    """Return the row, column and value of each NaN and infinity in a block on the host."""
    if not is_sparse(block):
        rows, columns = np.nonzero(~np.isfinite(block))
        return rows, columns, block[rows, columns]
    stored = block.tocoo()
    bad = ~np.isfinite(stored.data)
    return stored.row[bad], stored.col[bad], stored.data[bad]


def layout(block: Host) -> Literal["C", "F"]:
    """Return the order in which a copy of this block is quickest to make."""
    by_column = abs(block.strides[0]) < abs(block.strides[1]) and not block.flags.c_contiguous
    return "F" if by_column else "C"


def is_foreign(array: Array) -> bool:
    """Tell whether this is a dense array of an Array API library other than NumPy."""
    return not isinstance(array, np.ndarray | np.generic) and is_array_api_obj(array)


def _location(array: Array) -> tuple[int, int]:
    array = stored_values(array)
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


def _is_plain_tensor(array: Array) -> bool:
    """Tell whether this is a tensor that NumPy can view, with no gradient or trace to follow."""
    torch = sys.modules.get("torch")
    if torch is None or type(array) is not torch.Tensor:
        return False
    plain = array.is_cpu and array.layout is torch.strided and not array.is_nested
    plain = plain and not array.is_neg()
    return plain and array.dtype in (torch.float32, torch.float64) and not needs_gradient(array)


def viewed(data: Any) -> tuple[Any, Callable[[Any], Any]]:
    """Return a plain tensor as NumPy, and the way back for a result. Other data stays as it is.

    Asking a tensor at each stage where it lives, and who records it, takes longer than a few rows.
    """
    if type(data) is not np.ndarray and _is_plain_tensor(data):
        return data.numpy(), sys.modules["torch"].from_numpy
    return data, _unchanged


def _unchanged(result: Any) -> Any:
    return result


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
    example = stored_values(example)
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
        return (
            np.array(block, subok=np.ma.isMA(block))
            if isinstance(block, np.ndarray)
            else block.copy()
        )


def concatenate(blocks: list[Array], axis: int = 0) -> Array:
    """Join dense blocks of one library."""
    if len(blocks) == 1:
        return blocks[0]
    if isinstance(blocks[0], np.ndarray):
        masked = any(isinstance(block, np.ma.MaskedArray) for block in blocks)
        return np.ma.concatenate(blocks, axis) if masked else np.concatenate(blocks, axis)
    with at_home(blocks[0]):
        return array_namespace(*blocks).concat(blocks, axis=axis)


def stack_rows(blocks: list[Array]) -> Array:
    """Join blocks of rows of any kinds: on their device if they are alike, and else on the host."""
    if len(blocks) == 1:
        return blocks[0]
    if any(is_sparse(block) for block in blocks):
        blocks = [to_host(block) for block in blocks]
        if any(np.ma.is_masked(block) for block in blocks):  # A sparse matrix would drop the mask.
            return concatenate([block.toarray() if is_sparse(block) else block for block in blocks])
        parts = [scipy.sparse.csr_array(block.astype(precision_of(block))) for block in blocks]
        return scipy.sparse.vstack(parts, format="csr")
    if len({(type(block), block.dtype, gpu_index(block)) for block in blocks}) > 1:
        blocks = [to_host(block) for block in blocks]
        blocks = [block.astype(precision_of(block), copy=False) for block in blocks]
    return concatenate(blocks)


def take_columns(block: Array, columns: Host) -> Array:
    """Return a copy of some columns of a dense or sparse block, where the block is."""
    if isinstance(block, np.ndarray):
        return block[:, columns] if layout(block) == "F" else block.take(columns, axis=1)
    with at_home(block):
        index = like(columns, block)
        return (
            block[:, index]
            if is_sparse(block)
            else array_namespace(block).take(block, index, axis=1)
        )


def astype(array: Array, dtype: Any) -> Array:
    """Cast an array of any library, without a copy if it has that dtype."""
    with at_home(array):
        return array if array.dtype == dtype else array_namespace(array).astype(array, dtype)


def assign(out: Any, box: tuple[slice, ...], values: Array) -> None:
    """Write values of any library and device into this part of an array or a store."""
    to_numpy = is_cupy_array(values) and isinstance(out, np.ndarray) and out.dtype == values.dtype
    if to_numpy and out[box].flags.c_contiguous:
        values.get(out=out[box])
        return
    with at_home(out):
        values = like(values, out)
        if is_foreign(out) and not is_viewable(out):  # The standard leaves a narrowing undefined.
            values = array_namespace(out).astype(values, out.dtype)
        out[box] = values
