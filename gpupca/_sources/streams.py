"""Blocks of rows: a list that can be reread, or any other iterable, which is read once."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np
import scipy.sparse

from .._backends import interchange
from .._backends.portable import Backend, Read
from .._core.arrays import Array, Host, is_sparse
from . import checks, containers
from .source import Source
from .stores import ChunkedSource


def _is_block(item: Any) -> bool:
    """Tell a block from a row. A dict counts as one, so that it is refused as a batch."""
    if type(item) in (list, float, int):
        return False
    return containers.dimensions(item) >= 2 or containers.is_keyed(item)


def _unpack(item: Any) -> Any:
    """Return the features of an ``(x, y)`` pair, and any other block as it is."""
    paired = isinstance(item, list | tuple) and item and _is_block(item[0])
    return item[0] if paired else item


def holds_blocks(data: Any) -> bool:
    """Tell a list of blocks from a list of rows."""
    if not (isinstance(data, list | tuple) and data):
        return False
    return _is_block(_unpack(data[0]))


def _join(reads: Sequence[Callable[[], Array]]) -> Array:
    """Read several blocks as one."""
    if len(reads) == 1:
        return reads[0]()
    blocks = [read() for read in reads]
    if any(is_sparse(block) for block in blocks):
        parts = [
            scipy.sparse.csr_array(interchange.to_host(block).astype(float)) for block in blocks
        ]
        return scipy.sparse.vstack(parts, format="csr")
    if len({(type(block), block.dtype, interchange.gpu_index(block)) for block in blocks}) > 1:
        blocks = [interchange.to_host(block) for block in blocks]
    return interchange.concatenate(blocks)


class _Blocks(Source):
    """Cuts long blocks and joins short ones, so that their sizes do not affect the speed."""

    def __init__(self, first: Any, open_matrix: Callable[[Any], Source]) -> None:
        self._open_matrix = open_matrix
        #: The labels or names of the first block that has any.
        self._known_labels: Host | None = None
        head = self._open(first, 0)
        self.columns, self.dtype, self.density = head.columns, head.dtype, head.density
        self.example, self.frame, self.names = head.example, head.frame, head.names
        self.labels = head.labels

    def _open(self, item: Any, index: int) -> Source:
        self.admit(item)
        block = _unpack(item)
        if containers.is_keyed(block):
            raise containers.keyed_block(block, index)
        try:
            part = self._open_matrix(block)
        except (TypeError, ValueError) as error:
            raise type(error)(f"Block {index} of X: {error}") from None
        if index and part.columns != self.columns:
            raise ValueError(
                f"Block {index} of X has {part.columns} features, and the first has {self.columns}."
            )
        if index and not (part.names is None or self.names is None):
            differs = np.flatnonzero(part.names != self.names)
            if differs.size:
                raise ValueError(
                    f"Block {index} of X has the column {part.names[differs[0]]!r} where the first "
                    f"has {self.names[differs[0]]!r}. Give all the same columns in the same order."
                )
        labels = part.names if part.labels is None else part.labels
        if self._known_labels is None:
            self._known_labels = labels
        elif part.names is None or self.names is None:
            checks.check_labels(self._known_labels, labels, f"Block {index} of X")
        if part.dtype == "float64" and part.rows:
            self.dtype = "float64"
        return part

    def _regroup(self, backend: Backend, parts: Iterable[Source], size: int) -> Iterator[Read]:
        start = stop = 0
        waiting: list[Callable[[], Array]] = []
        for part in parts:
            part.first_row = self.first_row + stop
            for span, read in part.reads(backend, size, 0):
                waiting.append(self._hold(backend, read))
                stop += span.stop - span.start
                if 2 * (stop - start) >= size:
                    yield slice(start, stop), partial(_join, waiting)
                    start, waiting = stop, []
        if waiting:
            yield slice(start, stop), partial(_join, waiting)
        self.rows = stop

    def _hold(self, backend: Backend, read: Callable[[], Array]) -> Callable[[], Array]:
        return read


class BlockList(_Blocks, ChunkedSource):
    """A list of matrices, such as memory-mapped shards."""

    def __init__(self, items: Sequence[Any], open_matrix: Callable[[Any], Source]) -> None:
        super().__init__(items[0], open_matrix)
        self._parts = [self._open(item, index) for index, item in enumerate(items)]
        self.rows = sum(part.rows or 0 for part in self._parts)
        self.mapped = sum(part.mapped for part in self._parts)
        self.read_rate = min(part.read_rate for part in self._parts)
        # A panel of columns is read from every part, so the longest chunks decide its slabs.
        stores = [part for part in self._parts if isinstance(part, ChunkedSource)]
        self.alignment = (1, max((store.alignment[1] for store in stores), default=1))
        self.threadsafe = all(store.threadsafe for store in stores)
        if any(part.density is not None for part in self._parts):
            stored = sum(part.stored() for part in self._parts)
            self.density = stored / max(self.rows * self.columns, 1)

    def reads(self, backend: Backend, size: int, axis: int) -> Iterable[Read]:
        return (
            super().reads(backend, size, 1) if axis else self._regroup(backend, self._parts, size)
        )

    def read(self, backend: Backend, span: slice, axis: int) -> Array:
        return _join([partial(part.read, backend, span, axis) for part in self._parts if part.rows])


class BlockStream(_Blocks):
    """A generator, a `DataLoader`, or a reader of a file's chunks."""

    rereadable = False

    def __init__(self, items: Iterable[Any], open_matrix: Callable[[Any], Source]) -> None:
        # A data set that is only indexed may never signal its end.
        indexed = isinstance(items, Sized) and not hasattr(items, "__iter__")
        iterator = islice(items, len(items) if indexed else None)  # type: ignore[arg-type]
        first = next(iterator, None)
        if first is None:
            raise ValueError(
                "X yielded no blocks. If it is a generator that was read, make a new one."
            )
        super().__init__(first, open_matrix)
        self.rows, self._items = None, enumerate(chain([first], iterator))
        self._returned: deque[Source] = deque()

    def parts(self, backend: Backend) -> Iterator[Source]:
        """Yield each block that has not been taken yet."""
        while self._returned:
            yield self._returned.popleft()
        while True:
            with backend.lasting():  # What the producer allocates is its own.
                index, item = next(self._items, (None, None))
            if index is None:
                return
            yield self._open(item, index)

    def put_back(self, blocks: list[Array], last: Source) -> None:
        """Return what was taken: copies of the earlier blocks, and the last one itself."""
        self._returned.extend([*map(self._open_matrix, blocks), last])

    def reads(self, backend: Backend, size: int, axis: int) -> Iterable[Read]:
        return self._regroup(backend, self.parts(backend), size)

    def _hold(self, backend: Backend, read: Callable[[], Array]) -> Callable[[], Array]:
        # A producer may refill its buffer while a worker is still reading the last block.
        block = interchange.copy(read())
        backend.settle()
        return lambda: block
