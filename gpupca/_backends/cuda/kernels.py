"""Compiling and launching kernels.cu, and its kernels that stand alone."""

import math
from functools import cache
from importlib.resources import files
from typing import Any

import cupy
import numpy as np

from ..._arrays.types import Array

#: Rows in one tensor-core product. More make GEMM faster, and leave fewer bits for the integers.
CHUNK = 8192
#: Threads that share a column of a chunk.
LANES = 64
THREADS = 128
#: The digits of a value in an exact product, and the bits in each after the first.
SLICES, SLICE_BITS = 4, 6


def source() -> str:
    """Return the kernels' CUDA C++."""
    code = files(__package__).joinpath("kernels.cu").read_text(encoding="utf-8")
    constants = {"CHUNK": CHUNK, "LANES": LANES, "SLICES": SLICES, "SLICE_BITS": SLICE_BITS}
    return "".join(f"#define {name} {value}\n" for name, value in constants.items()) + code


@cache
def _kernel(name: str, device: int) -> Any:
    return _module(device).get_function(name)


@cache
def _module(device: int) -> Any:
    return cupy.RawModule(code=source())


def launch(name: str, threads: int, *arguments: Any) -> None:
    """Queue a kernel on the current stream. Its integer parameters are all 64-bit."""
    values = tuple(np.int64(x) if isinstance(x, int) else x for x in arguments)
    if threads:
        _kernel(name, cupy.cuda.Device().id)((math.ceil(threads / THREADS),), (THREADS,), values)


def matrix_arguments(rows: Array) -> tuple[Array, int, int, int, int, int]:
    """Return the kernels' MATRIX parameters. The last tells whether columns are contiguous."""
    row_step, column_step = (stride // rows.itemsize for stride in rows.strides)
    length, width = rows.shape
    return rows, length, width, row_step, column_step, int(abs(row_step) < abs(column_step))


def widen(array: Array, shift: Array | None = None) -> Array:
    """Return float32 values in float64, less `shift`. CuPy's cast makes 0 of any under 1e-38."""
    rows = array if array.ndim == 2 else array.reshape(1, array.size)
    matrix = matrix_arguments(rows)
    out = cupy.empty(rows.shape, "float64", "F" if matrix[-1] else "C")
    shifted = shift is not None
    launch("widen", out.size, *matrix, int(shifted), shift if shifted else out, out)
    return out if array.ndim == 2 else out.reshape(array.shape)


def narrow(array: Array) -> Array:
    """Return float64 values in float32, those under 1e-38 included."""
    order = "F" if array.flags.f_contiguous else "C"
    out = cupy.empty(array.shape, "float32", order)
    launch("narrow", out.size, cupy.asarray(array, order=order), out.size, out)
    return out
