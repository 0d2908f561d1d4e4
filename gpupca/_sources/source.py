"""The base of all sources: a matrix that describes itself, and is read in blocks."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from .._arrays import memory
from .._arrays.types import BYTES, Array, Host, Precision, Read, spans
from .._core.backend import Backend
from .grid import Grid

#: The assumed bytes a second from a disk or a network.
STORAGE_RATE = 5e8
#: A stream of unknown length is taken to have this many rows.
ASSUMED_ROWS = 10**6
#: A block may grow this many times to hold whole stored chunks.
MOST_GROWTH = 16
_NUMPY = np.empty(0)


class Description(NamedTuple):
    """All that the planner knows of the data."""

    n_rows: int
    n_columns: int
    precision: Precision
    density: float | None = None
    rereadable: bool = True
    #: What it costs to read the data once, beyond reading main memory.
    read_seconds: float = 0.0
    #: Whether the values are dense 8-bit integers.
    in_bytes: bool = False

    def n_stored(self) -> int:
        return int(self.n_rows * self.n_columns * (1 if self.density is None else self.density))


@dataclass(frozen=True, kw_only=True, eq=False)
class Source:
    """It only reads, and never changes. A subclass adds its data, and defines `read`."""

    #: None for a stream, or for a Dask array that has not been counted.
    n_rows: int | None
    n_columns: int
    #: The precision of the results. A later block of a stream may raise it.
    precision: Precision
    #: An input in the library and on the device that outputs follow.
    example: Array = field(default_factory=lambda: _NUMPY)
    #: The input that has the feature names, and those names.
    frame: Any = None
    names: Host | None = None
    #: The columns' labels where they are not feature names: an xarray coordinate, or the labels of
    #: a table that are not strings.
    labels: Host | None = None
    #: The features' shape and coordinates, where `feature_axes` chose them.
    grid: Grid | None = None
    #: Marks the columns in which NaN and masked values are gaps, and not errors.
    gaps: Host | None = None
    #: The stored share of a sparse matrix.
    density: float | None = None
    #: Bytes in memory maps. If they outgrow memory, each pass reads the disk again.
    mapped_bytes: int = 0
    #: Bytes a second at which blocks can be read, where they are not simply views.
    read_rate: float = np.inf
    #: Blocks should start at multiples of these rows and columns.
    alignment: tuple[int, ...] = (1, 1)

    rereadable = True
    #: Whether the user gave X in several blocks.
    in_blocks = False
    #: Whether reading a block copies it from memory, and so is quickest if it fits the cache.
    gathers = False
    #: Whether it is stored so as to spare main memory, which its blocks should then not fill.
    stays_on_disk = False

    def read(self, span: slice, axis: int) -> Array:
        """Return some rows (axis 0) or columns (axis 1). Masked values stay masked."""
        raise NotImplementedError

    def blocks(self, backend: Backend, size: int, axis: int) -> Iterable[Read]:
        """List the blocks of about `size` rows or columns."""
        # Rereading stored chunks is slow, but better than holding most of the matrix at once.
        step = self.alignment[axis] if self.alignment[axis] <= MOST_GROWTH * size else 1
        aligned_size = size + -size % step
        cuts = spans(self.length(axis) or 0, aligned_size)
        return ((span, partial(self.read, span, axis)) for span in cuts)

    def for_one_product(self, width: int) -> Array | None:
        """Return a sparse matrix as it is stored, if cutting it would slow a product this wide."""
        return None

    def is_plain(self) -> bool:
        """Tell whether blocks are views that BLAS can take as they are."""
        return False

    def holds_bytes(self) -> bool:
        """Tell whether every block is dense, and of 8-bit integers or booleans."""
        return False

    def sample(self, n_rows: int) -> Array | None:
        """Return about this many dense rows from all over the matrix, if that is quick."""
        return None

    def prepared(self, backend: Backend, axis: int) -> Self:
        """Return the same matrix, ready for this back end's passes along `axis`."""
        return self

    def counted(self) -> Self:
        """Return the same matrix with `n_rows`, if that can be found without using it up."""
        return self

    def screened(self, check: Callable[[Any], None]) -> Self:
        """Return the same matrix, once `check` has seen, or will see, what the user's X hid."""
        return self

    def with_gaps(self, columns: Host | None) -> Self:
        """Return the same matrix, in which these columns may have gaps."""
        return self if columns is None else replace(self, gaps=columns)

    def on_grid(self, grid: Grid) -> Self:
        """Return the same matrix, whose columns are this grid flattened."""
        labels = grid.labels(0) if len(grid.shape) == 1 else None
        return replace(self, grid=grid, labels=self.labels if labels is None else labels)

    def length(self, axis: int) -> int | None:
        return self.n_columns if axis else self.n_rows

    def n_stored(self) -> int:
        """Return the number of stored values."""
        n_rows = ASSUMED_ROWS if self.n_rows is None else self.n_rows
        return int(n_rows * self.n_columns * (1 if self.density is None else self.density))

    def describe_one_pass(self) -> Description:
        """Describe a pass for the scatter, which with gaps is of twice the order."""
        width = self.n_columns * (1 if self.gaps is None else 2)
        return self.describe()._replace(rereadable=False, n_columns=width)

    def describe(self, weights: Host | None = None) -> Description:
        """Describe the rows of positive weight, for the planner."""
        mapped = self.mapped_bytes
        uncached = mapped > memory.NEGLIGIBLE_BYTES and mapped > memory.host_memory()
        seconds = (
            self.n_stored() * BYTES[self.precision] / (STORAGE_RATE if uncached else self.read_rate)
        )
        n_rows = self.n_rows if weights is None else int(np.count_nonzero(weights))
        return Description(
            n_rows or ASSUMED_ROWS,
            self.n_columns,
            self.precision,
            self.density,
            self.rereadable,
            seconds,
            self.holds_bytes(),
        )
