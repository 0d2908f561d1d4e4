"""Results by the row: checking them, and writing them where the caller wants."""

import math
from collections.abc import Iterable
from typing import Any

from .._backends import interchange, memory
from .._backends.portable import Backend
from .._core.arrays import Array, Precision, is_sparse
from .._core.projection import RowFunction
from . import checks


def checked(
    backend: Backend, function: RowFunction, rows: Array, dtype: Precision, first_row: int
) -> Array:
    """Return the function's result in `dtype`, or raise for NaN or infinity in the rows.

    NaN survives a product, so the sum of the smaller of the two tells without another pass.
    """
    result = backend.asarray(function(rows), dtype)
    smaller = 0 < math.prod(result.shape[1:]) <= rows.shape[1] or is_sparse(rows)
    if not math.isfinite(backend.total(result if smaller else backend.asarray(rows, dtype))):
        checks.refuse_non_finite(rows, first_row, None)
        if not backend.xp.all(backend.xp.isfinite(result)):  # Or else only the sum overflowed.
            raise checks.overflow()
    return result


def allocate(backend: Backend, shape: tuple[int, ...], dtype: Precision) -> Array:
    """Return an empty output, or refuse one that the back end's memory cannot hold."""
    size = math.prod(shape) * (4 if dtype == "float32" else 8)
    if size > memory.NEGLIGIBLE and size > (free := backend.free_memory()):
        remedy = "Pass fewer rows, or give transform a memory map, h5py or Zarr array as out=."
        raise memory.too_large("The output", size, free, remedy)
    return backend.empty(shape, dtype)


def fill(out: Any, results: Iterable[tuple[slice, Array]]) -> Any:
    """Write each block's result into `out`, from this thread alone, as stores require."""
    length, filled = out.shape[0], 0
    for span, part in results:
        filled = span.stop
        if filled > length:
            raise ValueError(f"out has {length} rows, and X has more. Pass a longer one.")
        if interchange.dtype_name(out) == "float16" and float(abs(part).max()) > 65504:
            raise ValueError("The scores pass float16's limit of 65,504. Pass a float32 out.")
        interchange.assign(out, span, part)
    if filled < length:
        raise ValueError(f"out has {length} rows, and X filled only the first {filled}.")
    return out
