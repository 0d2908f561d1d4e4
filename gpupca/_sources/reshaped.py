"""Arrays and stores of any shape, read as the matrix that a `Layout` makes of them."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from .._arrays import dtypes, interchange, tracing
from .._arrays.layout import Box, Layout
from .._arrays.types import Array, Host, Read, is_instance, odd_stride, spans
from .._core.backend import Backend
from . import containers
from .dense import dense_array
from .frames import is_frame
from .source import STORAGE_RATE, Source
from .stores import StoreSource, chunk_shape, is_threadsafe
from .streams import Opener

#: An array of up to this many values is quicker to copy whole than to read in boxes.
FEW_VALUES = 1 << 18
#: A block may be this many times shorter than was asked, if that can spare a copy.
MOST_SHRINKAGE = 4


def open_reshaped(data: Any, layout: Layout, open_matrix: Opener) -> Source:
    """Return the source for an array, a store or a Dask array in this layout."""
    if layout.is_matrix:
        return open_matrix(data)
    sparse = containers.sparse_matrix(data)
    if sparse is not None and sparse.ndim == 2 and layout.feature_axes == (0,):
        return open_matrix(sparse.T)
    if sparse is not None or is_frame(data):
        raise ValueError(
            f"feature_axes={layout.feature_axes} does not suit a {type(data).__name__} of shape "
            f"{layout.shape}. Pass a matrix with one sample a row, such as X.T, or a dense array."
        )
    if is_instance(data, "dask.array", "Array"):
        return open_matrix(layout.to_matrix(data))
    if (sample := containers.store_sample(data)) is not None:
        return ReshapedStore.open_as(data, sample, layout)
    array, mapped = dense_array(data), isinstance(data, np.memmap)
    # A trace or a graph of gradients must see the whole array reshaped.
    few = tracing.needs_gradient(array) or math.prod(layout.shape) <= FEW_VALUES
    if few or layout.is_view(array):
        source = open_matrix(layout.to_matrix(array))
    else:
        source = ReshapedArray.open(array, layout)
    return replace(source, mapped_bytes=array.nbytes) if mapped else source


@dataclass(frozen=True, kw_only=True, eq=False)
class ReshapedArray(Source):
    """An array whose strides make no matrix. Blocks are views where they can be, or else copies."""

    array: Array
    layout: Layout

    gathers = True

    @classmethod
    def open(cls, array: Array, layout: Layout) -> Self:
        return cls(array=array, example=array, **_describe(array, layout))

    def holds_bytes(self) -> bool:
        return dtypes.holds_bytes(self.array)

    def prepared(self, backend: Backend, axis: int) -> Self:
        is_foreign = interchange.is_foreign(self.array)
        return replace(self, array=backend.view(self.array)) if is_foreign else self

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
        return self.layout.samples_first(array)[index].reshape(len(rows), -1)

    def blocks(self, backend: Backend, size: int, axis: int) -> Iterable[Read]:
        length = self.length(axis) or 0
        run = length // (self.layout.feature_shape if axis else self.layout.sample_shape or (1,))[0]
        if size > MOST_SHRINKAGE * run:
            cuts = spans(length, size - size % run)
        else:  # One entry of the outer axis, such as an image's pixels, is often a view.
            parts = spans(run, math.ceil(run / math.ceil(run / size)))
            cuts = [slice(at + x.start, at + x.stop) for at in range(0, length, run) for x in parts]
        return ((span, partial(self.read, span, axis)) for span in cuts)

    def read(self, span: slice, axis: int) -> Array:
        return _gathered(self.array.__getitem__, self.layout, span, axis)


@dataclass(frozen=True, kw_only=True, eq=False)
class ReshapedStore(StoreSource):
    """A store of any shape."""

    layout: Layout

    @classmethod
    def open_as(cls, store: Any, sample: Host, layout: Layout) -> Self:
        chunks = chunk_shape(store)
        return cls(
            store=store,
            in_bytes=dtypes.holds_bytes(sample),
            read_rate=STORAGE_RATE,
            alignment=tuple(
                _whole_chunks(layout.shape, chunks, axes)
                for axes in (layout.sample_axes, layout.feature_axes)
            ),
            threadsafe=is_threadsafe(store),
            **_describe(dense_array(sample), layout),
        )

    def read(self, span: slice, axis: int) -> Array:
        return _gathered(partial(containers.read_store, self.store), self.layout, span, axis)


def _gathered(read_box: Callable[[Box], Array], layout: Layout, span: slice, axis: int) -> Array:
    """Return some rows or columns, from the few boxes that hold them."""
    places, boxes, layouts = zip(*layout.boxes(span, axis), strict=True)
    parts = list(map(read_box, boxes))
    is_numpy = all(type(part) is np.ndarray for part in parts)
    if not is_numpy or (len(parts) == 1 and layouts[0].is_view(parts[0])):
        return interchange.concatenate(list(map(Layout.to_matrix, layouts, parts)), axis)
    shape = list(layout.matrix_shape)
    shape[axis] = span.stop - span.start
    # A copy is many times quicker if neighbours stay neighbours.
    steps = np.where(np.array(layout.shape) > 1, np.abs(parts[0].strides), np.inf)
    by_rows = int(np.argmin(steps)) in layout.feature_axes
    block = np.empty(shape, parts[0].dtype, order="C" if by_rows else "F")
    for place, part_layout, part in zip(places, layouts, parts, strict=True):
        part_layout.from_matrix(block[:, place] if axis else block[place])[...] = part
    return block


def _describe(values: Array, layout: Layout) -> dict[str, Any]:
    n_rows, n_columns = layout.matrix_shape
    return {
        "layout": layout,
        "n_rows": int(n_rows),
        "n_columns": int(n_columns),
        "precision": dtypes.precision_of(values),
    }


def _whole_chunks(shape: tuple[int, ...], chunks: tuple[int, ...], axes: tuple[int, ...]) -> int:
    """Return the fewest consecutive entries, along these axes flattened, that cut no chunk."""
    for position, axis in enumerate(axes):
        if (length := min(chunks[axis], shape[axis])) > 1:
            return length * math.prod(shape[inner] for inner in axes[position + 1 :])
    return 1
