"""Results by the row: checking them, and writing them where the caller wants."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np
from array_api_compat import array_namespace, is_cupy_array

from .._arrays import dtypes, interchange, memory, tracing
from .._arrays.layout import Layout
from .._arrays.types import BYTES, Array, Precision
from .._core import accuracy
from .._core.backend import Backend
from .._sources import checks
from .aliasing import Footprint


def checked(
    backend: Backend, result: Array, rows: Array, precision: Precision, first_row: int
) -> Array:
    """Return the rows' result in `precision`, or raise for NaN or infinity in them.

    NaN survives a product, so the smaller of the two tells without another pass.
    """
    result = backend.asarray(result, precision)
    width = math.prod(result.shape[1:])
    # Rows of another kind than the result are sparse, or were left on a GPU.
    by_rows = type(rows) is type(result) and not 0 < width <= rows.shape[1]
    if not backend.all_finite(backend.asarray(rows, precision) if by_rows else result):
        checks.refuse_non_finite(rows, first_row, None)
        if not backend.all_finite(result):
            raise accuracy.overflow()
    return result


def narrowed(backend: Backend, result: Array, precision: Precision) -> Array:
    """Return a result that may hold NaN in `precision`, or raise if it is too large for that."""
    narrow = backend.asarray(result, precision)
    if narrow.dtype != result.dtype and backend.xp.any(backend.xp.isinf(narrow)):
        raise accuracy.overflow()
    return narrow


def allocate(
    backend: Backend, shape: tuple[int, ...], precision: Precision, example: Array
) -> Array:
    """Return an empty output, or refuse one that the back end's memory cannot hold."""
    size = math.prod(shape) * BYTES[precision]
    if size > memory.NEGLIGIBLE_BYTES and size > (free := backend.free_memory()):
        remedy = "Pass fewer rows, or give transform a memory map, h5py or Zarr array as out=."
        raise memory.too_large("The output", size, free, f"{remedy} {backend.memory_advice}")
    return backend.output(shape, precision, example)


def deliver(backend: Backend, result: Array, example: Array) -> Array:
    """Return a result in the library and on the device of `example`, in memory that lasts."""
    with backend.callers_memory():
        delivered = interchange.like(result, example)
        return backend.hand_out(result) if delivered is result else delivered


def join(backend: Backend, results: Iterable[tuple[slice, Array]], example: Array) -> Array:
    """Return the results for a stream of unknown length as one array, where `example` is."""
    parts = [deliver(backend, part, example) for _, part in results]
    with backend.callers_memory():
        return interchange.concatenate(parts)


class Target(NamedTuple):
    """An array or a store for the results, and where their rows lie in it."""

    array: Any
    layout: Layout

    @classmethod
    def of_rows(cls, array: Any) -> Self:
        return cls(array, Layout(tuple(array.shape), tuple(range(1, len(array.shape)))))

    @classmethod
    def checked(cls, out: Any, X: Any, layout: Layout, *, any_length: bool) -> Self:
        """Refuse an `out` that cannot take the scores of X. A stream may have `any_length`."""
        if tracing.is_traced(X) or tracing.is_traced(out):
            raise tracing.cannot_trace("out=")
        shape, dtype = tuple(getattr(out, "shape", ())), getattr(out, "dtype", type(out))
        wanted: list[Any] = list(layout.shape)
        if any_length:
            first = layout.sample_axes[0]
            wanted[first] = shape[first] if len(shape) == len(wanted) else "n_samples"
        if shape != tuple(wanted) or "float" not in str(dtype) + getattr(dtype, "name", ""):
            raise ValueError(
                f"out must be a floating-point array of shape ({', '.join(map(str, wanted))}), and "
                f"it has shape {shape} and dtype {dtype}."
            )
        Footprint(out).refuse_overlap(X)
        return cls(out, layout._replace(shape=shape))

    def write(self, rows: slice, scores: Array) -> None:
        """Write scores into these rows, unless they would overflow the dtype."""
        limit = dtypes.largest_value(self.array)
        if math.prod(scores.shape) and limit < dtypes.largest_value(scores):
            xp = array_namespace(scores)
            with interchange.at_home(scores):
                sizes = xp.abs(tracing.detach(scores))
                peak = float(xp.max(xp.where(xp.isnan(sizes), xp.zeros_like(sizes), sizes)))
            if peak > limit:
                wider = "float32" if peak <= float(np.finfo("float32").max) else "float64"
                raise ValueError(
                    f"The scores reach {peak:.6g}, past {dtypes.dtype_name(self.array)}'s "
                    f"limit of {limit:.6g}. Pass a {wider} out."
                )
        for place, box, layout in self.layout.boxes(rows, 0):
            interchange.assign(self.array, box, layout.from_matrix(scores[place, ...]))

    def fill(self, backend: Backend, results: Iterable[tuple[slice, Array]]) -> Any:
        """Write each block's result, from this thread alone as stores require. Return the array."""
        out, length, filled = self.array, self.layout.matrix_shape[0], 0
        for span, part in results:
            filled = span.stop
            if filled > length:
                raise ValueError(f"out has {length} rows, and X has more. Pass a longer one.")
            if is_cupy_array(out) and dtypes.dtype_name(out) == "float64":
                part = backend.asarray(part, "float64")  # CuPy's own cast would flush the tiniest.
            self.write(span, part)
        if filled < length:
            raise ValueError(f"out has {length} rows, and X filled only the first {filled}.")
        return out
