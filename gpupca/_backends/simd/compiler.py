"""Compiling kernels for this processor, and the one checked way to call them."""

import ctypes
import math
import os
import threading
from collections.abc import Callable
from itertools import islice
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np

from ..._arrays.types import Host, all_in_range
from .processor import Target
from .vectors import Code, Matrix

CACHE_LINE = 64


class Extent(NamedTuple):
    """A contiguous array, and what the kernel takes it to be. It arrives as a `Memory`."""

    array: Host
    dtype: Any
    shape: tuple[int, ...]
    written: bool = False
    #: The values of an array of indices must be in ``range(limit)``.
    limit: int | None = None


class Rows(NamedTuple):
    """A matrix to read, for which `has_whole_rows` holds. It arrives as a `Matrix`."""

    array: Host
    dtype: Any


_compiled: dict[Any, tuple[Callable[..., None], Any]] = {}
#: LLVM takes one thread at a time, and a forked child must not start in the middle of its work.
_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def has_whole_rows(array: Any) -> bool:
    """Tell whether this is a NumPy matrix in which each row is contiguous and aligned."""
    is_matrix = isinstance(array, np.ndarray) and array.ndim == 2
    return is_matrix and array.flags.aligned and array.strides[1] == array.itemsize


def aligned_zeros(shape: tuple[int, ...], dtype: str) -> Host:
    """Return zeros that start a cache line, so that no vector of them straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + CACHE_LINE, "uint8")
    return np.ndarray(shape, dtype, memory, offset=-memory.ctypes.data % CACHE_LINE)


def padded(matrix: Host, row_multiple: int, column_multiple: int) -> Host:
    """Return an aligned copy, with zeros up to a multiple of these rows and columns."""
    length, width = matrix.shape
    shape = length + -length % row_multiple, width + -width % column_multiple
    copy = aligned_zeros(shape, matrix.dtype.name)
    copy[:length, :width] = matrix
    return copy


def call(kernel: Callable[..., None], target: Target, *arguments: Any, **variant: Any) -> None:
    """Check the arguments, compile the kernel on its first use, and run it without the GIL.

    Each argument is an `Extent`, `Rows` or an integer. The kernel takes a `Code`, those, and the
    `variant`.
    """
    values = [value for argument in arguments for value in _checked(argument)]
    key = (
        kernel,
        target,
        *(getattr(argument, "dtype", None) for argument in arguments),
        *variant.items(),
    )
    if key not in _compiled:
        with _lock:
            if key not in _compiled:
                _compiled[key] = _compile(_written(kernel, target, arguments, variant), target)
    _compiled[key][0](*values)


def _checked(argument: Extent | Rows | int) -> list[int]:
    """Return the integers that stand for an argument, once it is known to be safe."""
    if not isinstance(argument, Extent | Rows):
        return [int(argument)]
    array = argument.array
    if not isinstance(array, np.ndarray) or array.dtype != argument.dtype:
        raise TypeError(f"A kernel needs an array of {argument.dtype}.")
    if isinstance(argument, Rows):
        if not has_whole_rows(array):
            raise TypeError("A kernel needs a matrix of contiguous rows.")
        return [array.ctypes.data, *array.shape, array.strides[0] // array.itemsize]
    flags = array.flags
    usable = flags.c_contiguous and flags.aligned and (flags.writeable or not argument.written)
    if array.shape != argument.shape or not usable:
        raise TypeError(f"A kernel needs a contiguous array of shape {argument.shape}.")
    if argument.limit is not None and not all_in_range(array, argument.limit):
        raise IndexError("A kernel was given an index that is out of range.")
    return [array.ctypes.data]


def _written(kernel: Callable[..., None], target: Target, arguments: Any, variant: Any) -> Code:
    dtypes: list[str | None] = []
    for argument in arguments:
        dtypes.append(
            np.dtype(argument.dtype).name if isinstance(argument, Extent | Rows) else None
        )
        dtypes += [None] * 3 if isinstance(argument, Rows) else []
    code = Code("kernel", dtypes, target.lanes)
    unused = iter(code.parameters)
    parameters = [
        Matrix(*islice(unused, 4)) if isinstance(argument, Rows) else next(unused)
        for argument in arguments
    ]
    kernel(code, *parameters, **variant)
    code.ret_void()
    return code


def _compile(code: Code, target: Target) -> tuple[Callable[..., None], Any]:
    """Return the function, and the engine that owns its memory."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine(
        "x86-64", target.features, opt=2, jit=True
    )
    module = llvm.parse_assembly(str(code.module))
    # The kernels are written as they should run, so their variables only need registers.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    signature = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(code.parameters))
    return signature(engine.get_function_address("kernel")), engine
