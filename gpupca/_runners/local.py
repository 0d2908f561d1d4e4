"""The runner for data in this process: it folds a function over blocks, or maps one over rows."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from functools import cache, partial
from typing import Any, Self

import numpy as np

from .._arrays import dtypes, interchange, tracing
from .._arrays.types import Array, Host, Precision, Read, wider
from .._backends.choice import host_backend
from .._core import accuracy, sparse, tiles
from .._core.backend import Backend
from .._core.blocks import NonFiniteError
from .._core.imputation import Fill
from .._core.projection import MANY_VALUES, Expansion, Prepare, RowFunction
from .._sources import checks
from .._sources.arrays import ArraySource
from .._sources.source import Source
from .._sources.weights import wrong_weight_count
from . import outputs
from .aliasing import Footprint
from .outputs import Target
from .passes import BlockFunction, Merge, Pass, block_size, merge_present
from .progress import Progress

#: Up to this many values, cutting an array into blocks would take longer than the arithmetic.
FEW_VALUES = 1 << 16
#: An output of up to this many values is checked on the host, which spares a GPU one wait.
SMALL_OUTPUT = 1 << 19


class Runner:
    """All the state of one call: its source, weights and back end, and the blocks that it keeps.

    As a context, it makes the back end active. `first_row` is added to the row numbers in messages.
    """

    #: What the call has done so far.
    passes, operations = 0, 0.0
    #: The bytes that the running solver needs.
    reserved = 0.0
    _spare: float | None = None
    _rereading = _iterating = _fill_is_final = False
    _kept_bytes = 0
    _fill: Fill | None = None

    def __init__(
        self,
        source: Source,
        backend: Backend,
        weights: Host | None = None,
        progress: bool | str = False,
        first_row: int = 0,
    ) -> None:
        self.source, self.backend, self.weights = source, backend, weights
        #: The precision of the results, which a later block of a stream may raise.
        self.precision = source.precision
        self.device_name = backend.name
        self._first_row, self._progress = first_row, Progress(progress)
        self._prepared: dict[int, Source] = {}
        self._kept: dict[tuple[int, int, int], Array] = {}

    def __enter__(self) -> Self:
        self._active = self.backend.active()
        self._active.__enter__()
        return self

    def __exit__(self, *failure: Any) -> None:
        # Blocks are let go first, so that the back end can give their memory back.
        self._kept.clear()
        self._prepared.clear()
        self._progress.close()
        self._active.__exit__(*failure)

    # What the caller knows in advance

    def reserve(self, size: float) -> None:
        """Set aside the bytes that a solver will need."""
        self.reserved, self._spare = size, None

    def will_reread(self) -> None:
        """Keep blocks from now on, where the back end finds that worth its memory."""
        self._rereading = True

    def fill_gaps_with(self, fill: Fill | None, *, is_final: bool = False) -> None:
        """Fill each block that is folded from now on. Any scores are of the weighted rows alone.

        Sparse blocks are kept with their final means in them.
        """
        self._fill, self._fill_is_final = fill, is_final

    def note_progress(self, note: str) -> None:
        self._progress.note(note)

    @contextmanager
    def iterating(self) -> Iterator[None]:
        """Return the context for many short passes over the same blocks."""
        self._rereading = self._iterating = True
        try:
            with self.backend.holding_threads():
                yield
        finally:
            self._iterating = False

    # Fitting

    def holds_bytes(self) -> bool:
        """Tell whether every block that is folded holds 8-bit integers."""
        return self._fill is None and self.source.holds_bytes()

    def sample(self, n_rows: int) -> Host | None:
        """Return `Source.sample` on the host, with any gaps at their columns' means."""
        if (rows := self.source.sample(n_rows)) is None:
            return None
        sample: Host = self.backend.to_host(rows)
        if self._fill is None or sample.dtype.kind != "f":
            return sample
        return np.where(np.isnan(sample), self._fill.mean.astype(sample.dtype), sample)

    def fold[T](self, function: BlockFunction[T], merge: Merge[T], pass_: Pass) -> T | None:
        """Merge the function's results over all blocks, in order. None means no row has weight.

        The function never sees a row of weight 0. It and `merge` must be picklable.
        """
        if self._fill is not None:
            n_before = None if self.weights is None else np.cumsum(np.append(0, self.weights > 0))
            function = partial(_fill_first, self._fill, n_before, pass_.axis, function)
            pass_ = pass_._replace(suits_the_cache=self._fill.scores is not None)
        return self._fold(function, merge, pass_)

    def _fold[T](self, function: BlockFunction[T], merge: Merge[T], pass_: Pass) -> T | None:
        total, n_read = None, 0
        try:
            for span, result in self._run(partial(self._fold_block, function, pass_.axis), pass_):
                total, n_read = merge_present(self.backend, merge, total, result), span.stop
                del result  # Or its memory would be held while the next one is computed.
        except NonFiniteError:
            raise self._blame(pass_) from None
        if self.weights is not None and pass_.axis == 0 and n_read != len(self.weights):
            raise wrong_weight_count(self.weights, n_read)
        return total

    def _fold_block[T](
        self, function: BlockFunction[T], axis: int, span: slice, block: Array
    ) -> T | None:
        rows = slice(None) if axis else span
        if self._precision_of(block) == "float64":
            self.precision = "float64"
            if self.source.density is None and dtypes.precision_of(block) == "float32":
                block = self.backend.asarray(block, "float64")  # It has the others' promise.
        weights = None if self.weights is None else self.weights[rows]
        live_block, live_weights = block, weights
        if weights is not None:
            if len(weights) < block.shape[0]:
                raise wrong_weight_count(self.weights, f"at least {span.stop}")
            if not weights.any():
                return None
            if not weights.all():
                live = np.flatnonzero(weights)
                live_block, live_weights = sparse.take(self.backend, block, live, 0), weights[live]
        try:
            return function(self.backend, live_block, live_weights, span)
        except NonFiniteError:
            if axis == 0:
                first_row = self._first_row + span.start
                checks.refuse_non_finite(block, first_row, weights, gaps=self.source.gaps)
            raise

    def _blame(self, pass_: Pass) -> ValueError:
        """Explain a result that is not finite, when the block that gave it could not."""
        if pass_.axis:  # The first bad value is the first by rows.
            self.fold(_require_finite, _merge_nothing, Pass())
        return accuracy.overflow()

    # Applying a model

    def map(self, prepare: Prepare, row_shape: tuple[int, ...], out: Target | None = None) -> Any:
        """Apply a row function whose result for one row has shape `row_shape`.

        Returns the array of `out`, or else an array in the input's library.
        """
        source, backend = self.source, self.backend
        width = row_shape[0] if row_shape else 1
        if out is not None:
            self.source = source = source.screened(Footprint(out.array).refuse_overlap)
        elif self._is_one_piece(width):
            return self._map_whole(prepare, source.example)
        elif row_shape and (matrix := self._whole_sparse_matrix(width)) is not None:
            return self._map_whole(prepare, matrix)

        @cache  # A later block of a stream may be more precise than the first.
        def function_for(precision: Precision) -> RowFunction:
            return prepare(backend, backend.product_precision(precision), source.n_stored())

        function_for(source.precision)  # A model that cannot serve says so before any reading.

        # Workers write straight into an output that they can reach, and never into a store.
        whole: Array = None
        writer = None
        if out is None and source.n_rows is not None:
            home = host_backend() if backend.downloads_results(source.example) else backend
            shape = (source.n_rows, *row_shape)
            whole = outputs.allocate(home, shape, source.precision, source.example)
            if home is backend or 0 < source.n_rows * width <= SMALL_OUTPUT:
                writer = home

        def map_block(span: slice, block: Array) -> Array:
            n_rows, precision = block.shape[0], self._precision_of(block)
            target = whole if writer else backend.empty((n_rows, *row_shape), precision)
            start, function = span.start if writer else 0, function_for(precision)
            for tile in tiles.cut_to_apply(backend, block, width, dense=not row_shape):
                rows = block if tile.stop - tile.start == n_rows else block[tile, :]
                first_row = self._first_row + span.start + tile.start
                place = slice(start + tile.start, start + tile.stop)
                self._write(function, rows, precision, first_row, writer or backend, target, place)
            return target

        operations = 2 * (width if row_shape else source.n_columns // 4)
        pass_ = Pass(
            operations=operations,
            dense=not row_shape,
            output_width=width,
            is_one_product=bool(row_shape),
        )
        with closing(self._run(map_block, pass_)) as results:
            if out is not None:
                return out.fill(backend, results)
            if whole is None:
                return outputs.join(backend, results, source.example)
            if writer:
                deque(results, maxlen=0)
            else:
                Target.of_rows(whole).fill(backend, results)
        with backend.callers_memory():
            return interchange.like(whole, source.example)

    def _is_one_piece(self, width: int) -> bool:
        """Tell whether the input is too small to cut, or its library would record the cuts."""
        source, example = self.source, self.source.example
        if type(example) is np.ndarray:
            few = len(example) * max(source.n_columns, width) <= FEW_VALUES
            return (
                few
                and isinstance(source, ArraySource)
                and not self.backend.downloads_results(example)
            )
        if tracing.is_traced(example) and not isinstance(source, ArraySource):
            raise tracing.cannot_trace("Reading X in blocks")
        return isinstance(source, ArraySource) and tracing.needs_gradient(example)

    def _whole_sparse_matrix(self, width: int) -> Array | None:
        """Return a sparse input that is best multiplied where it is, in one product."""
        source, backend = self.source, self.backend
        if source.density is None or source.gaps is not None:
            return None
        if backend.downloads_results(source.example) or not backend.keeps_sparse(source.example):
            return None
        return source.for_one_product(width)

    def _map_whole(self, prepare: Prepare, matrix: Array) -> Array:
        backend, example, precision = self.backend, self.source.example, self.precision
        in_numpy = type(example) is np.ndarray
        is_traced = not in_numpy and tracing.is_traced(example)
        n_values = MANY_VALUES if is_traced else self.source.n_stored()
        function = prepare(backend, backend.product_precision(precision), n_values)
        rows = backend.load(matrix)
        if is_traced:  # A check would be made once, and not when the trace is replayed.
            return backend.asarray(function(rows), precision)
        result = self._applied(function, rows, precision, self._first_row, backend)
        return np.ascontiguousarray(backend.to_host(result)) if in_numpy else result

    def _write(
        self,
        function: RowFunction,
        rows: Array,
        precision: Precision,
        first_row: int,
        home: Backend,
        target: Array,
        place: slice,
    ) -> None:
        """Put the function's result in these rows of `target`, which is where `home` works."""
        if home is self.backend and type(function) is Expansion and function.can_write_into(target):
            in_place = partial(function.write_into, target[place, ...])
            self._applied(in_place, rows, precision, first_row, home)
        else:
            target[place, ...] = self._applied(function, rows, precision, first_row, home)

    def _applied(
        self,
        function: RowFunction,
        rows: Array,
        precision: Precision,
        first_row: int,
        home: Backend,
    ) -> Array:
        """Return the function's result where `home` works, or raise if it is not finite."""
        gaps = self.source.gaps
        try:
            result = function(rows)
        except NonFiniteError:  # A function that takes gaps may give NaN, so it checks for itself.
            checks.refuse_non_finite(rows, first_row, None, gaps=gaps)
            raise accuracy.overflow() from None
        if home is not self.backend:
            result = self.backend.to_host(result)
        if gaps is None:
            return outputs.checked(home, result, rows, precision, first_row)
        return outputs.narrowed(home, result, precision)

    # One pass

    def _precision_of(self, block: Array) -> Precision:
        if self.source.rereadable:
            return self.source.precision
        return wider(self.source.precision, dtypes.precision_of(block))

    def _run[T](
        self, function: Callable[[slice, Array], T], pass_: Pass
    ) -> Generator[tuple[slice, T], None, None]:
        """Yield the function's result for each block."""
        backend, axis = self.backend, pass_.axis
        source = self._prepared_source(axis)
        if any(key[0] != axis for key in self._kept):
            self._kept, self._kept_bytes = {}, 0
        size, long = block_size(
            source, backend, pass_, self.reserved, self._spare_memory, iterating=self._iterating
        )
        resident = interchange.gpu_index(source.example) is not None

        def run_block(span: slice, block: Array) -> tuple[slice, T]:
            if self._rereading and not resident:
                block = self._retained((axis, span.start, span.stop), block)
            return span, function(span, block)

        reads = (self._recalled(axis, *read) for read in source.blocks(backend, size, axis))
        span = slice(0, 0)
        with closing(backend.run(run_block, reads, long=long, resident=resident)) as results:
            for span, result in results:
                self._progress.report(span, source.length(axis), axis)
                yield span, result
                del result
        self._count(pass_, span.stop if source.n_rows is None else source.n_rows)

    def _prepared_source(self, axis: int) -> Source:
        if axis not in self._prepared:
            self._prepared[axis] = self.source.prepared(self.backend, axis)
        return self._prepared[axis]

    def _count(self, pass_: Pass, n_rows: int) -> None:
        self.passes += 1
        self.operations += (
            pass_.operations * n_rows * self.source.n_columns * (self.source.density or 1)
        )

    def _spare_memory(self) -> float:
        """Ask once for each solver, so that all its passes cut the same blocks."""
        if self._spare is None:
            self._spare = self.backend.memory_for_blocks(self.reserved)
        return self._spare

    def _recalled(self, axis: int, span: slice, read: Callable[[], Array]) -> Read:
        kept = self._kept.get((axis, span.start, span.stop))
        if kept is not None:
            return span, lambda: kept
        first_row = self._first_row + span.start
        return span, lambda: checks.unmasked_block(read(), first_row, axis, self.source.gaps)

    def _retained(self, key: tuple[int, int, int], block: Array) -> Array:
        if key in self._kept:
            return block
        if self.source.stays_on_disk and interchange.on_host(block):
            return block
        kept = self.backend.retain(
            block, held=self._kept_bytes, reserved=self.reserved, iterating=self._iterating
        )
        if kept is None:
            return block
        if self._fill is not None and self._fill_is_final and self.source.density is not None:
            kept = self._fill.within(slice(*key[1:]), key[0]).applied(self.backend, kept)
        self._kept[key] = kept
        self._kept_bytes += interchange.stored_bytes(kept)
        return kept


def _fill_first[T](
    fill: Fill,
    n_before: Host | None,
    axis: int,
    function: BlockFunction[T],
    backend: Backend,
    block: Array,
    weights: Host | None,
    span: slice,
) -> T:
    """`n_before` counts the rows of positive weight before each row."""
    place = span if axis or n_before is None else slice(n_before[span.start], n_before[span.stop])
    return function(backend, fill.within(place, axis).applied(backend, block), weights, span)


def _require_finite(backend: Backend, block: Array, weights: Host | None, span: slice) -> None:
    if not backend.all_finite(backend.asarray(interchange.stored_values(block), "float64")):
        raise NonFiniteError


def _merge_nothing(backend: Backend, first: None, second: None) -> None:
    return None
