"""Some of the columns of another source."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from .._arrays.interchange import take_columns
from .._arrays.types import Array, Host, Read
from .._core.backend import Backend
from .dask import DaskSource
from .source import Source
from .sparse import SparseSource
from .streams import regroup


def select_columns(source: Source, columns: Host) -> Source:
    """Return the source for these columns, in rising order, of one that can be reread."""
    gaps = np.ones(len(columns), bool)
    if isinstance(source, DaskSource | SparseSource):
        return source.with_columns(columns).with_gaps(gaps)
    return SelectedColumns(
        whole=source,
        columns=columns,
        n_rows=source.n_rows,
        n_columns=len(columns),
        precision=source.precision,
        example=source.example,
        density=source.density,
        mapped_bytes=source.mapped_bytes,
        read_rate=source.read_rate * len(columns) / source.n_columns,
        gaps=gaps,
    )


@dataclass(frozen=True, kw_only=True, eq=False)
class SelectedColumns(Source):
    """Blocks are read whole, and cut down."""

    whole: Source
    columns: Host

    def holds_bytes(self) -> bool:
        return self.whole.holds_bytes()

    def sample(self, n_rows: int) -> Array | None:
        rows = self.whole.sample(n_rows)
        return None if rows is None else take_columns(rows, self.columns)

    def prepared(self, backend: Backend, axis: int) -> Self:
        return replace(self, whole=self.whole.prepared(backend, axis))

    def blocks(self, backend: Backend, size: int, axis: int) -> Iterable[Read]:
        if axis:
            return self._panels(backend, size)
        # The wider rows are read fewer at a time, in the same memory.
        reads = self.whole.blocks(backend, max(size * self.n_columns // self.whole.n_columns, 1), 0)
        narrow = ((span, partial(_read_columns, read, self.columns)) for span, read in reads)
        return regroup(narrow, size)

    def _panels(self, backend: Backend, size: int) -> Iterable[Read]:
        for span, read in self.whole.blocks(backend, size, 1):
            first, last = map(int, np.searchsorted(self.columns, [span.start, span.stop]))
            if first < last:
                within = self.columns[first:last] - span.start
                yield slice(first, last), partial(_read_columns, read, within)


def _read_columns(read: Callable[[], Array], columns: Host) -> Array:
    return take_columns(read(), columns)
