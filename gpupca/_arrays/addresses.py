"""Where in memory an array of any library has its values."""

import sys
from typing import Any

import numpy as np
from array_api_compat import is_cupy_array, is_jax_array, is_torch_array

from .dtypes import dtype_name
from .interchange import gpu_index, is_foreign, on_host, to_host
from .tracing import is_traced
from .types import Array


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
