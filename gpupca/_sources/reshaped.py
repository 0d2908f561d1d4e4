"""Arrays and stores of any shape, read as the matrix that a `Layout` makes of them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from .._arrays import interchange, tracing
from .._arrays.layout import Box, Layout
from .._arrays.types import Array, Host, is_instance, is_sparse, odd_stride
from .._core.backend import Backend
from . import containers
from .dense import dense_array
from .source import STORAGE_RATE, Source
from .stores import ChunkedSource, chunk_shape, is_threadsafe
from .streams import Opener

#: An array of up to this many values is quicker to copy whole than to read in boxes.
FEW_VALUES = 1 << 18


def open_reshaped(data: Any, layout: Layout, open_matrix: Opener) -> Source:
    """Return the source for an array, a store or a Dask array in this layout."""
    if layout.is_matrix:
        return open_matrix(data)
    if is_sparse(data):
        return open_matrix(data.T)
    if is_instance(data, "dask.array", "Array"):
        return open_matrix(layout.to_matrix(data))
    if (sample := containers.store_sample(data)) is not None:
        return ReshapedSource.of_store(data, sample, layout)
    array, mapped = dense_array(data), isinstance(data, np.memmap)
    # A trace or a graph of gradients must see the whole array reshaped.
    few = tracing.needs_gradient(array) or math.prod(layout.shape) <= FEW_VALUES
    if few or layout.is_view(array):
        source = open_matrix(layout.to_matrix(array))
    else:
        source = ReshapedSource.of_array(array, layout)
    return replace(source, mapped_bytes=array.nbytes) if mapped else source


@dataclass(frozen=True, kw_only=True, eq=False)
class ReshapedSource(ChunkedSource):
    """Each block is gathered from the few boxes of the array that hold it."""

    array: Any
    layout: Layout
    is_store: bool
    in_bytes: bool

    @classmethod
    def of_array(cls, array: Array, layout: Layout) -> Self:
        return cls(**_describe(array, array, layout), is_store=False, example=array)

    @classmethod
    def of_store(cls, store: Any, sample: Host, layout: Layout) -> Self:
        chunks = chunk_shape(store)
        return cls(
            **_describe(store, dense_array(sample), layout),
            is_store=True,
            read_rate=STORAGE_RATE,
            alignment=tuple(
                _whole_chunks(layout.shape, chunks, axes)
                for axes in (layout.sample_axes, layout.feature_axes)
            ),
            threadsafe=is_threadsafe(store),
        )

    def holds_bytes(self) -> bool:
        return self.in_bytes

    def prepared(self, backend: Backend, axis: int) -> Self:
        source = super().prepared(backend, axis)
        is_foreign = interchange.is_foreign(self.array)
        return replace(source, array=backend.view(self.array)) if is_foreign else source

    def screened(self, check: Callable[[Any], None]) -> Self:
        check(self.array)
        return self

    def sample(self, n_rows: int) -> Array | None:
        array, length = interchange.host_view(self.array), self.n_rows or 0
        if type(array) is not np.ndarray:
            return None
        rows = np.arange(0, length, odd_stride(length, min(n_rows, length)))
        sample_shape = self.layout.sample_shape
        index = np.unravel_index(rows, sample_shape) if sample_shape else ()
        return np.ascontiguousarray(self.layout.samples_first(array)[index].reshape(len(rows), -1))

    def read(self, span: slice, axis: int) -> Array:
        boxes = list(self.layout.boxes(span, axis))
        parts = [self._read_box(box) for _, box, _ in boxes]
        if len(parts) == 1 or any(type(part) is not np.ndarray for part in parts):
            layouts = [layout for _, _, layout in boxes]
            return interchange.concatenate(list(map(Layout.to_matrix, layouts, parts)), axis)
        # To reshape each box and then join them would copy twice.
        length = span.stop - span.start
        shape = (self.n_rows or 0, length) if axis else (length, self.n_columns)
        block = np.empty(shape, parts[0].dtype)
        for (place, _, layout), part in zip(boxes, parts, strict=True):
            layout.from_matrix(block[:, place] if axis else block[place])[...] = part
        return block

    def _read_box(self, box: Box) -> Array:
        return containers.read_store(self.array, box) if self.is_store else self.array[box]


def _describe(array: Any, values: Array, layout: Layout) -> dict[str, Any]:
    n_rows, n_columns = layout.matrix_shape
    return {
        "array": array,
        "layout": layout,
        "n_rows": int(n_rows),
        "n_columns": int(n_columns),
        "precision": interchange.precision_of(values),
        "in_bytes": interchange.holds_bytes(values),
    }


def _whole_chunks(shape: tuple[int, ...], chunks: tuple[int, ...], axes: tuple[int, ...]) -> int:
    """Return the fewest consecutive entries, along these axes flattened, that cut no chunk."""
    for position, axis in enumerate(axes):
        if (length := min(chunks[axis], shape[axis])) > 1:
            return length * math.prod(shape[inner] for inner in axes[position + 1 :])
    return 1
