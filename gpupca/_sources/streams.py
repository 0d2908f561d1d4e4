"""Blocks of rows: a list that can be reread, or any other iterable, which is read once."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import Any, Self

import numpy as np

from .._arrays import interchange
from .._arrays.types import Array, Host, Read
from .._core.backend import Backend
from . import checks, containers
from .source import Source
from .stores import ChunkedSource

#: Returns the source for a single matrix.
type Opener = Callable[[Any], Source]


def _is_block(item: Any) -> bool:
    """Tell a block from a row. A dict counts as one, so that it is refused as a batch."""
    if type(item) in (list, float, int):
        return False
    return containers.dimensions(item) >= 2 or containers.is_keyed(item)


def unpack(item: Any) -> Any:
    """Return the features of an ``(x, y)`` pair, and any other block as it is."""
    paired = isinstance(item, list | tuple) and item and _is_block(item[0])
    return item[0] if paired else item


def finite_items(items: Any) -> Iterator[Any]:
    """Iterate over the items. A data set that is only indexed may never signal its end."""
    indexed = isinstance(items, Sized) and not hasattr(items, "__iter__")
    return islice(items, len(items) if indexed else None)


def holds_blocks(data: Any) -> bool:
    """Tell a list of blocks from a list of rows."""
    if not (isinstance(data, list | tuple) and data):
        return False
    return _is_block(unpack(data[0]))


@dataclass(frozen=True, kw_only=True, eq=False)
class BlockList(ChunkedSource):
    """A list of matrices, such as memory-mapped shards."""

    parts: tuple[Source, ...]

    in_blocks = True

    @classmethod
    def open(cls, items: Sequence[Any], open_matrix: Opener) -> Self:
        opener = _BlockOpener(open_matrix)
        parts = tuple(opener.open(index, item) for index, item in enumerate(items))
        head, n_rows = parts[0], sum(part.n_rows or 0 for part in parts)
        wide = any(part.precision == "float64" and part.n_rows for part in parts)
        density = None
        if any(part.density is not None for part in parts):
            density = sum(part.n_stored() for part in parts) / max(n_rows * head.n_columns, 1)
        # A panel of columns is read from every part, so the longest chunks decide its slabs.
        stores = [part for part in parts if isinstance(part, ChunkedSource)]
        own: dict[str, Any] = {
            "density": density,
            "precision": "float64" if wide else head.precision,
        }
        return cls(
            **_like(head) | own,
            parts=parts,
            n_rows=n_rows,
            mapped_bytes=sum(part.mapped_bytes for part in parts),
            read_rate=min(part.read_rate for part in parts),
            alignment=(1, max((store.alignment[1] for store in stores), default=1)),
            threadsafe=all(store.threadsafe for store in stores),
        )

    def prepared(self, backend: Backend, axis: int) -> Self:
        parts = tuple(part.prepared(backend, axis) for part in self.parts)
        return replace(super().prepared(backend, axis), parts=parts)

    def blocks(self, backend: Backend, size: int, axis: int) -> Iterable[Read]:
        if axis:
            return super().blocks(backend, size, axis)
        return regroup(
            chain.from_iterable(part.blocks(backend, size, 0) for part in self.parts), size
        )

    def sample(self, n_rows: int) -> Array | None:
        samples = [
            part.sample(math.ceil(n_rows * part.n_rows / (self.n_rows or 1)))
            for part in self.parts
            if part.n_rows
        ]
        return None if any(rows is None for rows in samples) else interchange.stack_rows(samples)

    def holds_bytes(self) -> bool:
        return all(part.holds_bytes() for part in self.parts)

    def read(self, span: slice, axis: int) -> Array:
        return interchange.stack_rows([part.read(span, axis) for part in self.parts if part.n_rows])


@dataclass(frozen=True, kw_only=True, eq=False)
class BlockStream(Source):
    """A generator, a `DataLoader`, or a reader of a file's chunks. Reading uses it up."""

    #: The items that have not been read, each with its source, which is opened as it arrives.
    items: Iterator[tuple[Any, Source]]

    rereadable, in_blocks = False, True

    @classmethod
    def open(cls, items: Iterable[Any], open_matrix: Opener) -> Self:
        numbered = enumerate(finite_items(items))
        opener = _BlockOpener(open_matrix)
        opened = ((item, opener.open(index, item)) for index, item in numbered)
        if (first := next(opened, None)) is None:
            raise ValueError(
                "X yielded no blocks. If it is a generator that was read, make a new one."
            )
        return cls(**_like(first[1]), n_rows=None, items=chain([first], opened))

    def next_parts(self, backend: Backend) -> Iterator[Source]:
        """Yield the blocks as the producer makes them, in memory of its own."""
        while True:
            with backend.callers_memory():
                opened = next(self.items, None)
            if opened is None:
                return
            yield opened[1]

    def resumed_after(self, taken: Iterable[Source]) -> Self:
        """Return the stream with blocks that were taken from it, or copies of them, put back."""
        return replace(self, items=chain(((None, part) for part in taken), self.items))

    def screened(self, check: Callable[[Any], None]) -> Self:
        def admit(opened: tuple[Any, Source]) -> tuple[Any, Source]:
            check(opened[0])
            return opened

        return replace(self, items=map(admit, self.items))

    def blocks(self, backend: Backend, size: int, axis: int) -> Iterable[Read]:
        return regroup(self._copied_blocks(backend, size), size)

    def _copied_blocks(self, backend: Backend, size: int) -> Iterator[Read]:
        for part in self.next_parts(backend):
            for span, read in part.prepared(backend, 0).blocks(backend, size, 0):
                # A producer may refill its buffer while a worker is still reading the last block.
                block = interchange.copy(read())
                backend.wait_for_borrowed()
                yield span, lambda block=block: block  # type: ignore[misc]


class _BlockOpener:
    """Opens the blocks of one X, and refuses any whose columns differ from the earlier ones."""

    def __init__(self, open_matrix: Opener) -> None:
        self._open_matrix = open_matrix
        self._n_columns: int | None = None
        #: The first block's names, and the labels or names of the first block that has any.
        self._names: Host | None = None
        self._labels: Host | None = None

    def open(self, index: int, item: Any) -> Source:
        block, where = unpack(item), f"Block {index} of X"
        if containers.is_keyed(block):
            raise containers.keyed_block(block, index)
        try:
            part = self._open_matrix(block)
        except (TypeError, ValueError) as error:
            raise type(error)(f"{where}: {error}") from None
        if self._n_columns is None:
            self._n_columns, self._names = part.n_columns, part.names
        if part.n_columns != self._n_columns:
            raise ValueError(
                f"{where} has {part.n_columns} features, and the first has {self._n_columns}."
            )
        labels = part.names if part.labels is None else part.labels
        if part.names is not None and self._names is not None:
            for column in np.flatnonzero(part.names != self._names)[:1]:
                raise ValueError(
                    f"{where} has the column {part.names[column]!r} where the first has "
                    f"{self._names[column]!r}. Give all the same columns in the same order."
                )
        else:
            checks.check_labels(self._labels, labels, where)
        self._labels = labels if self._labels is None else self._labels
        return part


def _like(head: Source) -> dict[str, Any]:
    """Return what a source of blocks takes from its first one."""
    names = ("n_columns", "precision", "density", "example", "frame", "names", "labels", "grid")
    return {name: getattr(head, name) for name in names}


def regroup(reads: Iterable[Read], size: int) -> Iterator[Read]:
    """Join short blocks of rows, so that their sizes do not affect the speed."""
    start = stop = 0
    waiting: list[Callable[[], Array]] = []
    for span, read in reads:
        waiting.append(read)
        stop += span.stop - span.start
        if 2 * (stop - start) >= size:
            yield slice(start, stop), partial(_read_as_one, waiting)
            start, waiting = stop, []
    if waiting:
        yield slice(start, stop), partial(_read_as_one, waiting)


def _read_as_one(reads: Sequence[Callable[[], Array]]) -> Array:
    return interchange.stack_rows([read() for read in reads])
