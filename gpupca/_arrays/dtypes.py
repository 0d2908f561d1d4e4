"""What an array's dtype means to PCA, in any library."""

import sys
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from .types import Array, Host, Precision


def dtype_name(array: Array) -> str:
    """Return the dtype's name without its library's prefix."""
    dtype = array.dtype
    return dtype.type.__name__ if isinstance(dtype, np.dtype) else str(dtype).rpartition(".")[2]


def precision_of(array: Array) -> Precision:
    """Return the precision of the results for this array."""
    return "float32" if dtype_name(array) in ("float32", "float16", "bfloat16") else "float64"


def holds_integers(array: Array) -> bool:
    """Tell whether the dtype is an integer or a boolean one."""
    return dtype_name(array).startswith(("int", "uint", "bool"))


def holds_bytes(array: Array) -> bool:
    """Tell whether the dtype is an integer of 8 bits, or a boolean."""
    return dtype_name(array) in ("int8", "uint8", "bool")


def largest_value(array: Any) -> float:
    """Return the largest finite value that a floating-point array or store can hold."""
    if not isinstance(array.dtype, np.dtype):
        return float(array_namespace(array).finfo(array.dtype).max)
    # NumPy knows the limits of only its own types, and bfloat16 is from ml_dtypes.
    library = sys.modules[array.dtype.type.__module__.partition(".")[0]]
    return float(library.finfo(array.dtype.type).max)


def portable_dtype(block: Host) -> np.dtype[Any]:
    """Return the block's own dtype if other libraries have it, and else its results' precision."""
    dtype: np.dtype[Any] = block.dtype
    if dtype.kind in "biuf" and dtype.itemsize <= 8 and dtype_name(block) != "longdouble":
        return dtype.newbyteorder("=")
    return np.dtype(precision_of(block))
