"""The base of all sources: folding a function over blocks, and mapping one over rows."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np

from .._backends import interchange, memory
from .._backends.choice import choose_backend
from .._backends.cpu import CpuBackend
from .._backends.interchange import is_instance as is_instance
from .._backends.portable import Backend, Rates, Read
from .._backends.summary import NonFiniteError, take_rows
from .._core.arrays import Array, Host, Precision, is_sparse
from .._core.projection import RowFunction
from . import checks, outputs
from .aliasing import Footprint
from .progress import Progress

T = TypeVar("T")
#: Takes a back end, a block on it, its rows' weights, and the columns that it holds.
BlockFunction: TypeAlias = Callable[[Backend, Array, Host | None, slice], T]
#: Takes a back end, the results so far and the next. It may overwrite the former.
Merge: TypeAlias = Callable[[Backend, T, T], T]
#: Takes a back end, the precision to work in, and the number of stored values to come.
Prepare: TypeAlias = Callable[[Backend, Precision, int], RowFunction]

#: Touching one value costs about this many floating-point operations.
TOUCH = 30
#: Below this many operations (about 2 ms), starting threads costs more than they save.
THREADED_WORK = 1.5e8
#: Workers each hold a few results. Past this many bytes in all, BLAS does the threading.
THREADED_MEMORY = 2e9
#: The copies of a block that a pass may hold at once.
BLOCK_COPIES = 3
#: However short memory is, a block keeps this many rows, or columns.
FEWEST_ROWS = 16
#: An output of up to this many values is checked on the host, which spares a GPU one wait.
SMALL_OUTPUT = 1 << 19
#: The assumed bytes a second from a disk or a network.
STORAGE_RATE = 5e8


@dataclass(frozen=True)
class Pass:
    """What one pass over the data does, from which its blocks are sized."""

    #: 0 for blocks of rows, 1 for panels of columns.
    axis: int = 0
    #: Operations for each value.
    work: float = 0
    #: Values in a block's result, for each value in one of its rows (or columns).
    result: int = 1
    #: Whether sparse blocks are made dense.
    dense: bool = True


class Source:
    """A matrix that is read in blocks. A subclass sets the attributes and defines `read`."""

    #: None until a stream of unknown length has been read.
    rows: int | None
    columns: int
    #: The precision of the results.
    dtype: Precision
    #: An input in the library and on the device that outputs follow.
    example: Array = np.empty(0)
    #: The input that has the feature names, and those names.
    frame: Any = None
    names: Host | None = None
    #: The columns' labels where they are not feature names: an xarray coordinate, or the labels of
    #: a table that are not strings.
    labels: Host | None = None
    #: The stored share of a sparse matrix.
    density: float | None = None
    rereadable = True
    #: Whether `reads` works in this process.
    local = True
    #: Bytes a second at which blocks can be read, where they are not simply views.
    read_rate = np.inf
    #: Bytes in memory maps. If they outgrow memory, each pass reads the disk again.
    mapped = 0
    #: Blocks should start at multiples of these rows and columns.
    alignment: tuple[int, ...] = (1, 1)
    weights: Host | None = None
    #: Set by a caller that will make several passes.
    reused = False
    progress = Progress()
    #: The estimator's parameter.
    device: object = "auto"
    #: Added to the row numbers in messages.
    first_row = 0
    #: Where `map` is writing, for checking input that could not be seen beforehand.
    _written: Footprint | None = None

    def read(self, backend: Backend, span: slice, axis: int) -> Array:
        """Return some rows (axis 0) or columns (axis 1)."""
        raise NotImplementedError

    def reads(self, backend: Backend, size: int, axis: int) -> Iterable[Read]:
        """List the blocks of about `size` rows or columns."""
        # Rereading stored chunks is slow, but better than holding most of the matrix at once.
        step = self.alignment[axis] if self.alignment[axis] <= 16 * size else 1
        length, size = self.length(axis) or 0, -(-size // step) * step
        cuts = (slice(start, min(start + size, length)) for start in range(0, length, size))
        return ((span, partial(self.read, backend, span, axis)) for span in cuts)

    def length(self, axis: int) -> int | None:
        return self.columns if axis else self.rows

    def assumed_rows(self) -> int:
        """Return the number of rows, taking a stream of unknown length to be long."""
        return 10**6 if self.rows is None else self.rows

    def stored(self) -> int:
        """Return the number of stored values."""
        return int(
            self.assumed_rows() * self.columns * (1 if self.density is None else self.density)
        )

    def read_seconds(self) -> float:
        """Estimate the time that each pass spends reading."""
        uncached = self.mapped > memory.NEGLIGIBLE and self.mapped > memory.host_memory()
        rate = STORAGE_RATE if uncached else self.read_rate
        return self.stored() * (4 if self.dtype == "float32" else 8) / rate

    def count_rows(self) -> None:
        """Set `rows` if it is unknown and can be found without using the data up."""

    def expect_iteration(self) -> None:
        """Prepare for many float64 passes over the same blocks."""

    def admit(self, item: Any) -> None:
        """Refuse input that is part of `out`. A stream shows each item before it copies it."""
        if self._written is not None:
            self._written.refuse_overlap(item)

    def weigh(self, sample_weight: Any) -> None:
        self.count_rows()
        self.weights = checks.checked_weights(sample_weight, self.rows)

    def choose_backend(
        self, pays: Callable[[Rates], bool] | None, *, warn: bool, fitting: bool
    ) -> Backend:
        """Return the back end for a call on this data."""
        return choose_backend(
            self.device, self.example, pays=pays, warn=warn, differentiable=not fitting
        )

    def fold(
        self, backend: Backend, function: BlockFunction[T], merge: Merge[T], job: Pass
    ) -> T | None:
        """Merge the function's results over all blocks, in order. None means no row has weight.

        The function never sees a row of weight 0. It and `merge` must be picklable.
        """

        def apply(span: slice, block: Array) -> T | None:
            rows, columns = (slice(None), span) if job.axis else (span, slice(None))
            weights = kept_weights = None if self.weights is None else self.weights[rows]
            kept = block
            if weights is not None:
                if len(weights) < block.shape[0]:
                    raise checks.wrong_weight_count(self.weights, f"at least {span.stop}")
                if not weights.any():
                    return None
                if not weights.all():
                    live = np.flatnonzero(weights)
                    kept, kept_weights = take_rows(backend, block, live), weights[live]
            try:
                return function(backend, kept, kept_weights, columns)
            except NonFiniteError:
                if job.axis == 0:
                    checks.refuse_non_finite(block, self.first_row + span.start, weights)
                raise

        total = None
        try:
            for _, result in self._run(backend, apply, job):
                total = merge_present(backend, merge, total, result)
                del result  # Or its memory would be held while the next one is computed.
        except NonFiniteError:
            raise self.blame(backend, job) from None
        if self.weights is not None and self.rows != len(self.weights):
            raise checks.wrong_weight_count(self.weights, self.rows)
        return total

    def blame(self, backend: Backend, job: Pass) -> ValueError:
        """Explain a result that is not finite, when the block that gave it could not."""
        if job.axis:  # The first bad value is the first by rows.
            self.fold(backend, _require_finite, lambda *_: None, Pass())
        return checks.overflow()

    def map(
        self, backend: Backend, prepare: Prepare, tail: tuple[int, ...], out: Any = None
    ) -> Any:
        """Apply a row function whose result for one row has shape `tail`.

        Returns `out`, or else an array in the input's library.
        """
        if interchange.is_traced(self.example):
            return self._map_traced(backend, prepare)
        if out is not None:
            self._written = Footprint(out)
            self.admit(getattr(self, "array", None))  # An unknown X shows it only once converted.
        width = tail[0] if tail else 1
        # A later block of a stream may be more precise than the first.
        product = backend.product_precision(self.dtype if self.rereadable else "float64")
        function = prepare(backend, product, self.stored())
        whole, writer = out, None
        if out is None and self.rows is not None:
            on_host = interchange.on_host(self.example)
            home = CpuBackend() if on_host and backend.name != "cpu" else backend
            whole = outputs.allocate(home, (self.rows, *tail), self.dtype, self.example)
            # Workers write straight into an output on their own device, and never into a store.
            if home is backend or 0 < self.rows * width <= SMALL_OUTPUT:
                writer = home

        def apply(span: slice, block: Array) -> Array:
            length, start = block.shape[0], span.start if writer else 0
            target = whole if writer else backend.empty((length, *tail), self.dtype)
            # Sparse rows are slow to cut, and need no scratch unless the result makes them dense.
            least = (
                length if is_sparse(block) and tail else min(256, 2**23 // (self.columns + 1) + 1)
            )
            for part in backend.chunks(length, max(self.columns, width), least):
                rows = block if part.stop - part.start == length else block[part, :]
                first_row = self.first_row + span.start + part.start
                result = function(rows)
                if writer not in (None, backend):
                    result = backend.to_host(result)
                result = outputs.checked(writer or backend, result, rows, self.dtype, first_row)
                target[start + part.start : start + part.stop, ...] = result
            return target

        job = Pass(work=2 * (width if tail else self.columns // 4), dense=not tail)
        with closing(self._run(backend, apply, job, width)) as results:
            if whole is None:
                parts = [outputs.deliver(backend, x, self.example) for _, x in results]
                with backend.lasting():
                    return interchange.concatenate(parts)
            if writer:
                deque(results, maxlen=0)
            else:
                outputs.fill(backend, whole, results)
        with backend.lasting():
            return interchange.like(whole, self.example) if out is None else out

    def _map_traced(self, backend: Backend, prepare: Prepare) -> Array:
        """Apply a row function in one piece: a trace would keep the bounds of any blocks."""
        if getattr(self, "array", None) is not self.example:
            raise interchange.cannot_trace("Reading X in blocks")
        function = prepare(backend, backend.product_precision(self.dtype), 0)
        return backend.asarray(function(self.example), self.dtype)

    def _run(
        self, backend: Backend, function: Callable[[slice, Array], T], job: Pass, width: int = 0
    ) -> Generator[tuple[slice, T], None, None]:
        """Yield the function's result for each block. `width` is that of its output rows."""
        length, across = self.length(job.axis), self.length(1 - job.axis) or 1
        stored = max(across * (1 if self.density is None else 3 * self.density), width, 1)
        # An operation on sparse data takes as long as several on dense.
        values = across if job.dense or self.density is None else 5 * stored
        work = max(values, width) * (job.work + TOUCH) * (length or np.inf)
        resident = interchange.gpu_index(self.example) is not None
        parallel = work > THREADED_WORK or length is None
        line = stored * (4 if self.dtype == "float32" else 8)
        size = int(backend.block_size(resident, line, length or np.inf) / line)
        size = max(size, min(8 * job.result, backend.merge_rows), 1)
        workers = backend.workers if parallel else 1
        # A block may be held as it was read, joined to others, and centred in float64.
        row_bytes, result_bytes = BLOCK_COPIES * 8 * values, 32 * across * job.result
        demand = workers * (row_bytes * min(size, length or size) + result_bytes)
        # Blocks grow with the solver's matrix. Beside a small one, they are not worth a query.
        tight = demand > memory.NEGLIGIBLE and backend.reserved > memory.NEGLIGIBLE / 2
        room = backend.spare_memory() / 2 if tight else np.inf
        if workers > 1:
            # Every worker needs enough rows to repay its own copy of the result.
            enough = (length or np.inf) >= workers * max(job.result, 1)
            parallel = enough and workers * result_bytes < min(THREADED_MEMORY, room)
        in_flight = workers + 1 if parallel else 1
        size = int(min(size, max(room / (in_flight * row_bytes), FEWEST_ROWS)))
        if parallel and length and workers > 1:
            size = -(-length // (workers * -(-length // (workers * size))))
        results = backend.run(
            lambda span, block: (span, function(span, block)),
            self.reads(backend, size, job.axis),
            parallel=parallel,
            resident=resident,
            keep=job.axis if self.reused else None,
        )
        with closing(results):
            for span, result in results:
                self.progress.report(span, length, job.axis)
                yield span, result
                del result


def merge_present(backend: Backend, merge: Merge[T], first: T | None, second: T | None) -> T | None:
    """Merge two results, either of which may be absent."""
    if first is None or second is None:
        return second if first is None else first
    return merge(backend, first, second)


def _require_finite(backend: Backend, block: Array, weights: Host | None, columns: slice) -> None:
    if not outputs.all_finite(backend, block.data if is_sparse(block) else block):
        raise NonFiniteError
