"""Arrays that are read by slicing, such as h5py's, Zarr's and netCDF's."""

import math
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any, Self

from .._arrays import dtypes, memory
from .._arrays.types import BYTES, Array, Host, Read, is_instance
from .._core.backend import Backend
from . import checks, containers
from .dense import dense_array
from .source import MOST_GROWTH, STORAGE_RATE, Source

#: A slab's share of the free memory. The slab before it and the decoder's buffers need room too.
SLAB_SHARE = 0.25
_THREADSAFE = (("h5py", "Dataset"), ("zarr", "Array"))


@dataclass(frozen=True, kw_only=True, eq=False)
class ChunkedSource(Source):
    """A matrix stored in chunks of shape `alignment`, which are decoded whole for any part.

    Where chunks are much longer than blocks, it reads a slab of many blocks at a time.
    """

    #: Whether worker threads may read. If not, the caller's thread reads for them.
    threadsafe: bool = True
    #: The free bytes when it was prepared, so that every pass cuts the same blocks. A small or
    #: unchunked store does not ask.
    free_at_start: float = math.inf

    def prepared(self, backend: Backend, axis: int) -> Self:
        is_small = self._bytes(self.length(axis) or 0, axis) < SLAB_SHARE * memory.NEGLIGIBLE_BYTES
        if is_small or self.alignment[axis] == 1:
            return self
        return replace(self, free_at_start=memory.host_memory())

    def blocks(self, backend: Backend, size: int, axis: int) -> Iterable[Read]:
        if self._blocks_can_hold_chunks(backend, size, axis):
            reads = super().blocks(backend, size, axis)
        else:
            reads = self._reads_from_slabs(size, axis)
        return reads if self.threadsafe else ((span, _read_now(read)) for span, read in reads)

    def _bytes(self, length: int, axis: int) -> int:
        """Return the size of this many rows (axis 0) or columns (axis 1)."""
        return length * (self.length(1 - axis) or 1) * BYTES[self.precision]

    def _blocks_can_hold_chunks(self, backend: Backend, size: int, axis: int) -> bool:
        chunk, length = self.alignment[axis], self.length(axis) or 0
        if min(chunk, length) <= size:
            return chunk <= MOST_GROWTH * size
        if chunk > MOST_GROWTH * size:
            return False
        in_flight = min((backend.workers() + 1) * chunk, length)
        return self._bytes(in_flight, axis) <= SLAB_SHARE * self.free_at_start

    def _reads_from_slabs(self, size: int, axis: int) -> Iterator[Read]:
        # A slab is a whole number of blocks, so free memory moves no block's edges.
        room = SLAB_SHARE * memory.host_memory()
        slab_size = size * max(math.floor(room / self._bytes(size, axis)), 1)
        for chunk in _cut(slice(0, self.length(axis)), self.alignment[axis]):
            for extent in _cut(chunk, slab_size):
                slab = _Slab(partial(self.read, extent, axis), extent.start, axis)
                for span in _cut(extent, size):
                    yield span, partial(slab.block, span)


def _cut(span: slice, size: int) -> Iterator[slice]:
    return (slice(at, min(at + size, span.stop)) for at in range(span.start, span.stop, size))


def _read_now(read: Callable[[], Array]) -> Callable[[], Array]:
    block = read()
    return lambda: block


class _Slab:
    """Consecutive blocks, read together when one is first wanted: a GPU may have kept them all."""

    def __init__(self, read: Callable[[], Array], start: int, axis: int) -> None:
        self._read, self._start, self._axis = read, start, axis
        self._lock = threading.Lock()
        self._values: Array = None

    def block(self, span: slice) -> Array:
        with self._lock:
            if self._values is None:
                self._values = self._read()
        within = slice(span.start - self._start, span.stop - self._start)
        return self._values[:, within] if self._axis else self._values[within, :]


@dataclass(frozen=True, kw_only=True, eq=False)
class StoreSource(ChunkedSource):
    """A matrix whose slices are NumPy arrays, and may come back masked."""

    store: Any
    in_bytes: bool

    @classmethod
    def open(cls, store: Any, sample: Host) -> Self:
        checks.check_matrix_shape(tuple(store.shape))
        return cls(
            store=store,
            in_bytes=dtypes.holds_bytes(sample),
            n_rows=int(store.shape[0]),
            n_columns=int(store.shape[1]),
            precision=dtypes.precision_of(dense_array(sample)),
            read_rate=STORAGE_RATE,
            alignment=chunk_shape(store),
            threadsafe=is_threadsafe(store),
        )

    def holds_bytes(self) -> bool:
        return self.in_bytes

    def read(self, span: slice, axis: int) -> Array:
        across = slice(0, self.length(1 - axis))
        return containers.read_store(self.store, (across, span) if axis else (span, across))

    def screened(self, check: Callable[[Any], None]) -> Self:
        check(self.store)
        return self


def is_threadsafe(store: Any) -> bool:
    """netCDF's C library, for one, crashes when two threads are in it."""
    return any(is_instance(store, *kind) for kind in _THREADSAFE)


def chunk_shape(store: Any) -> tuple[int, ...]:
    """Return the shape of a chunk as netCDF, h5py and Zarr, or PyTables state it, if one does."""
    if callable(getattr(store, "chunking", None)):
        shape = store.chunking()
    else:
        shape = getattr(store, "chunks", None) or getattr(store, "chunkshape", None)
    whole = isinstance(shape, list | tuple) and len(shape) == len(store.shape)
    if whole and all(isinstance(length, Integral) and int(length) > 0 for length in shape):
        return tuple(map(int, shape))
    return (1,) * len(store.shape)
