"""The tuned CPU back end: NumPy, with threaded blocks, cache-sized chunks and top-k LAPACK."""

import math
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np

from .._arrays import interchange
from .._arrays.types import DTYPES, Array, Host, Precision, Read, spans
from .._core import sparse
from .._core.backend import RUN_ROWS, Backend
from .._core.tuning import SUBSET_SHARE, Rates, Tuning, cpu_rates
from . import integers, lapack, threads

#: NumPy broadcasts along a row shorter than this through a buffer, at half the speed.
LONG_ROW = 1 << 14
#: In a product with up to this many values, the call costs more than the arithmetic.
FEW_VALUES = 1 << 12
#: Chunks are sized as if rows had at least this many values, which keeps float32 runs short.
NARROWEST = 32
#: A worker's start costs about as much as a `matmul` of this many values times rows.
MATMUL_PER_WORKER = 6_000_000
#: Cutting a sparse block costs half as much as multiplying by it, so an iteration keeps this much.
KEPT_SPARSE_BYTES = 240_000_000
#: Gaps are filled in this many values at a time, which stay in the cache.
FILLED_VALUES = 1 << 15
#: Squares are summed in runs this short, since they are the measure of a scatter's rounding.
SQUARES_RUN = 16
#: BLAS's dot product sums in many lanes, and so gathers no bias in rows of up to this length.
LONGEST_DOT = 4096
#: Solving for only a few eigenvectors wins from this order.
SUBSET_ORDER = 64
#: Below this order, SciPy's BLAS runs on one thread: its own would fight NumPy's while those spin.
THREADED_SUBSET_ORDER = 1500


class CpuBackend(Backend):
    """NumPy and SciPy."""

    xp: Any = np
    device, name = "cpu", "cpu"
    exact_float32 = matmul_takes_out = True
    tuning = Tuning(
        block_bytes=1 << 25,
        chunk_bytes=1 << 22,
        blas_operations=1.2e10,
        stack_chunks=2,
        stack_matrices=4096,
        tries_a_sample=True,
        narrow_integers=True,
    )

    def __init__(self, *, threaded: bool = True) -> None:
        #: Workers, once that is settled: by the caller, or by holding the claim on BLAS's threads.
        self._workers = None if threaded else 1
        self._scratch: dict[tuple[int, str], Host] = {}
        self._rates: Rates | None = self.tuning.rates

    # Scheduling

    def _settle_on(self, example: Array) -> None:
        self._scratch = {}

    def active(self) -> AbstractContextManager[Any]:
        return np.errstate(all="ignore")

    def product_precision(self, wanted: Precision) -> Precision:
        return wanted

    def downloads_results(self, example: Array) -> bool:
        return False

    def rates(self) -> Rates:
        self._rates = self._rates or cpu_rates(self.workers())
        return self._rates

    def workers(self) -> int:
        return self._workers or threads.available()

    def chunks(self, n_rows: int, n_columns: int, fewest: int = 1) -> Iterator[slice]:
        for span in super().chunks(n_rows, max(n_columns, NARROWEST), fewest):
            threads.stop_if_abandoned()
            yield span

    def for_sparse_products(self, thin: Array) -> Array:
        return np.ascontiguousarray(thin)  # Or SciPy would reorder it for each block.

    @contextmanager
    def holding_threads(self) -> Iterator[None]:
        # OpenBLAS's threads spin for a while after each call, which would halve the workers' speed.
        if self._workers is not None:
            yield
            return
        with threads.claim() as workers:
            try:
                self._workers = workers
                yield
            finally:
                self._workers = None
                self._scratch.clear()

    def run[T](
        self,
        function: Callable[[slice, Array], T],
        reads: Iterable[Read],
        *,
        long: bool,
        resident: bool,
    ) -> Generator[T, None, None]:
        # Blocks on a GPU must be fetched on the caller's own stream.
        threaded = long and not resident and self.workers() > 1
        if threaded:  # A stream counts as long until it turns out to be one block.
            threaded, reads = _has_several(reads)
        if not threaded:
            yield from super().run(function, reads, long=long, resident=resident)
            return

        def work(item: Read) -> T:
            span, read = item
            with self.active():
                return function(span, self.load(read()))

        with self.holding_threads():
            yield from threads.in_order(work, reads, self.workers(), claimed=self.workers() > 1)

    def retain(self, block: Array, *, held: int, reserved: float, iterating: bool) -> Array | None:
        # A dense block is a view, or else too large to hold.
        if not iterating or isinstance(block, np.ndarray):
            return None
        fits = held + 12 * block.nnz < KEPT_SPARSE_BYTES
        return sparse.subtract(self, block, None, "float64") if fits else None

    # Moving data

    def asarray(self, array: Array, precision: Precision | None = None) -> Array:
        return np.asarray(array, DTYPES[precision])

    def view(self, array: Array) -> Array:
        return interchange.host_view(array)

    def load(self, block: Array) -> Array:
        return block if type(block) is np.ndarray else interchange.to_host(block)

    # Arithmetic

    def subtract(self, rows: Array, shift: Array | None, precision: Precision) -> Array:
        if rows.size < 2 * LONG_ROW:
            rows = rows.astype(DTYPES[precision], copy=False)
            return rows if shift is None else rows - shift
        suits_blas = (
            rows.dtype == precision and rows.itemsize in rows.strides and min(rows.strides) > 0
        )
        if suits_blas and shift is None:
            return rows
        out = self._buffer(rows, precision)
        if not suits_blas:  # Casting apart from subtracting keeps both in NumPy's vectorized loops.
            np.copyto(out, rows, casting="unsafe")
            rows = out
        return out if shift is None else _in_long_rows(np.subtract, rows, shift, out)

    def add_to_rows(self, rows: Array, shift: Array) -> Array:
        if rows.size < 2 * LONG_ROW:
            return super().add_to_rows(rows, shift)
        return _in_long_rows(np.add, rows, shift, rows)

    def fill(self, rows: Array, values: Array) -> Array:
        out, values = self._buffer(rows, rows.dtype, "fill"), np.broadcast_to(values, rows.shape)
        arrays = (rows, values, out) if out.flags.c_contiguous else (rows.T, values.T, out.T)
        for span in spans(len(arrays[0]), max(FILLED_VALUES // max(arrays[0].shape[1], 1), 1)):
            given, spare, filled = (array[span] for array in arrays)
            # Unlike `where`, these do not branch. They pass over a NaN once it does not signal.
            np.multiply(given, 1, out=filled)
            np.fmax(filled, np.fmin(filled, spare), out=filled)
        return out

    def _buffer(self, rows: Host, dtype: Any, use: str = "subtract") -> Host:
        """Return this thread's scratch memory for one use, in the shape and layout of `rows`."""
        memory = self._memory(rows.size * np.dtype(dtype).itemsize, use)
        return np.ndarray(rows.shape, dtype, memory, order=interchange.layout(rows))

    def _memory(self, size: int, use: str) -> Host:
        key = threading.get_ident(), use
        memory = self._scratch.get(key)
        if memory is None or memory.size < size:
            memory = self._scratch[key] = np.empty(size, np.uint8)
        return memory[:size]

    def product(self, block: Array, thin: Array) -> Array:
        if type(block) is np.ndarray:
            if block.size <= FEW_VALUES:
                return block.dot(thin)
            if block.strides[1] == block.itemsize == 4:  # Only float32 rows are quicker this way.
                return block @ thin
        return super().product(block, thin)

    def matmul(self, left: Array, right: Array) -> Array:
        workers = min(self._workers or 1, right.size * max(len(left), 16) // MATMUL_PER_WORKER)
        if workers < 2:
            return left @ right
        out = np.empty((len(left), right.shape[1]))

        def work(part: slice) -> None:
            np.matmul(left, right[:, part], out=out[:, part])

        parts = spans(out.shape[1], math.ceil(out.shape[1] / workers))
        list(threads.in_order(work, parts, workers, claimed=True))
        return out

    def scatter(self, rows: Array) -> Array:
        # NumPy sees the symmetry and calls syrk. Chunks are short, so the caller does the summing.
        return rows.T @ rows

    def shifted_sums(
        self,
        block: Array,
        shift: Array,
        root_weights: Array | None,
        precision: Precision,
        with_scatter: bool,
    ) -> tuple[Array, Array, Array | None]:
        unweighted_integers = root_weights is None and integers.can_shift(block, shift)
        if unweighted_integers and with_scatter:
            if exact := integers.shifted_scatter(self, block, shift):
                return *exact, None
        elif unweighted_integers and block.itemsize == 1:  # Their short runs are exact too.
            narrow = shift.astype("float32")
            return *super().shifted_sums(block, narrow, None, "float32", False)[:2], None
        return super().shifted_sums(block, shift, root_weights, precision, with_scatter)

    def all_finite(self, array: Array) -> bool:
        flat = array.ravel("K")
        return math.isfinite(flat.dot(flat)) or bool(np.isfinite(flat).all())

    def sums(self, rows: Array, weights: Array | None) -> Array:
        weights = np.ones(len(rows), rows.dtype) if weights is None else weights
        if rows.dtype == np.float64:
            return weights @ rows
        return _in_runs(lambda w, x: (w.mT @ x)[:, 0], weights[:, None], rows, RUN_ROWS)

    def squares(self, rows: Array) -> Array:
        return _in_runs(partial(np.einsum, "rij,rij->rj"), rows, rows, SQUARES_RUN)

    def row_squares(self, rows: Array) -> Array:
        if not rows.flags.c_contiguous:
            return super().row_squares(rows)
        if rows.shape[1] <= LONGEST_DOT:
            return np.vecdot(rows, rows)
        parts = (rows[:, span] for span in spans(rows.shape[1], LONGEST_DOT))
        return np.sum([np.vecdot(part, part) for part in parts], axis=0, dtype=float)

    def triangle(self, rows: Array) -> Array:
        return np.linalg.qr(rows, mode="r")

    def eigh(self, matrix: Array, count: int) -> tuple[Host, Array]:
        order = len(matrix)
        if order >= SUBSET_ORDER and 0 < count <= order * SUBSET_SHARE:
            with self.holding_threads() if order < THREADED_SUBSET_ORDER else nullcontext():
                if found := lapack.leading_eigh(matrix, count):
                    return found
        return lapack.full_eigh(matrix, count)


def _has_several(reads: Iterable[Read]) -> tuple[bool, Iterator[Read]]:
    """Tell whether there is more than one read, and return them all."""
    reads = iter(reads)
    first = deque(islice(reads, 2))
    # They leave the queue as they are taken, or their blocks would be held to the end.
    return len(first) > 1, chain((first.popleft() for _ in range(len(first))), reads)


def _in_long_rows(operation: np.ufunc, rows: Host, shift: Host, out: Host) -> Host:
    """Apply a shift to each row. Short rows are laid end to end, to make long ones."""
    n_rows, n_columns = rows.shape
    joined = LONG_ROW // n_columns
    n_joined = n_rows - n_rows % joined if joined > 1 and rows.flags.c_contiguous else 0
    if n_joined:
        shape, tiled = (-1, joined * n_columns), shift[None].repeat(joined, axis=0).reshape(-1)
        operation(rows[:n_joined].reshape(shape), tiled, out=out[:n_joined].reshape(shape))
    if n_joined < n_rows:
        operation(rows[n_joined:], shift, out=out[n_joined:])
    return out


def _in_runs(reduce: Callable[[Host, Host], Host], left: Host, right: Host, run: int) -> Array:
    """Apply a reduction over rows to stacks of short runs, and add those up in float64."""
    whole = len(right) - len(right) % run
    if not whole:
        return reduce(left[None], right[None])[0]
    runs = (x[:whole].reshape(whole // run, run, -1) for x in (left, right))
    total = reduce(*runs).sum(axis=0, dtype=float)
    if whole < len(right):
        total += reduce(left[None, whole:], right[None, whole:])[0]
    return total
