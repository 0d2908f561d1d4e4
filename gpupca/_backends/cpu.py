"""The tuned CPU back end: NumPy, with threaded blocks, cache-sized chunks and top-k LAPACK."""

import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any, TypeVar

import numpy as np
import scipy.linalg

from .._core.arrays import Array, Host, Precision, is_sparse
from . import interchange, threads
from .portable import RUN, Backend, Rates, Read, cpu_rates, spans

T = TypeVar("T")

#: NumPy broadcasts along a row shorter than this through a buffer, at half the speed.
LONG_ROW = 1 << 14


class CpuBackend(Backend):
    """NumPy and SciPy."""

    block_bytes = 1 << 25
    chunk_bytes = 1 << 22
    exact_float32 = True
    xp: Any = np
    device, name, differentiable = "cpu", "cpu", False

    def __init__(self, *, threaded: bool = True) -> None:
        #: Workers, once that is settled: by the caller, or by holding the claim on BLAS's threads.
        self._workers = None if threaded else 1
        self._scratch: dict[int, Host] = {}
        self._rates: Rates | None = None

    @property
    def workers(self) -> int:  # type: ignore[override]
        return self._workers or threads.available()

    def active(self) -> AbstractContextManager[Any]:  # type: ignore[override]
        return np.errstate(all="ignore")

    @contextmanager
    def steady(self) -> Iterator[None]:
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

    def rates(self) -> Rates:
        self._rates = self._rates or cpu_rates(self.workers)
        return self._rates

    def asarray(self, array: Array, dtype: Precision | None = None) -> Array:
        return np.asarray(array, dtype)

    def view(self, array: Array) -> Array:
        return interchange.host_view(array)

    def load(self, block: Array) -> Array:
        return interchange.to_host(block)

    def run(
        self,
        function: Callable[[slice, Array], T],
        reads: Iterable[Read],
        *,
        parallel: bool,
        resident: bool = False,
        keep: int | None = None,
    ) -> Generator[T, None, None]:
        # Blocks on a GPU must be fetched on the caller's own stream.
        if not parallel or resident or self.workers == 1:
            yield from super().run(function, reads, parallel=False)
            return

        def work(item: Read) -> T:
            with self.active():
                return function(item[0], self.load(item[1]()))

        with self.steady():
            yield from threads.in_order(work, reads, self.workers, claimed=self.workers > 1)

    def chunks(self, length: int, width: int, least: int = 1) -> Iterator[slice]:
        for span in super().chunks(length, max(width, 32), least):
            threads.stop_if_abandoned()
            yield span

    def subtract(self, rows: Array, shift: Array | None, dtype: Precision) -> Array:
        if is_sparse(rows):
            return super().subtract(rows, shift, dtype)
        if rows.size < 2 * LONG_ROW:
            rows = rows.astype(dtype, copy=False)
            return rows if shift is None else rows - shift
        ready = rows.dtype == dtype and rows.itemsize in rows.strides and min(rows.strides) > 0
        if ready and shift is None:
            return rows
        out = self._buffer(rows, dtype)
        if not ready:  # Casting apart from subtracting keeps both in NumPy's vectorized loops.
            np.copyto(out, rows, casting="unsafe")
            rows = out
        if shift is None:
            return out
        length, width = rows.shape
        fold = LONG_ROW // width
        whole = length - length % fold if fold > 1 and rows.flags.c_contiguous else 0
        if whole:
            long = (-1, fold * width)
            tiled = shift[None].repeat(fold, axis=0).reshape(-1)
            np.subtract(rows[:whole].reshape(long), tiled, out=out[:whole].reshape(long))
        if whole < length:
            np.subtract(rows[whole:], shift, out=out[whole:])
        return out

    def _buffer(self, rows: Host, dtype: Precision) -> Host:
        """Return this thread's scratch memory, in the shape and layout of `rows`."""
        size, thread = rows.size * np.dtype(dtype).itemsize, threading.get_ident()
        memory = self._scratch.get(thread)
        if memory is None or memory.size < size:
            memory = self._scratch[thread] = np.empty(size, np.uint8)
        return np.ndarray(rows.shape, dtype, memory, order=interchange.layout(rows))

    def matmul(self, left: Array, right: Array) -> Array:
        # Starting a worker costs about as much as four million operations.
        workers = min(self._workers or 1, right.size * max(len(left), 16) // 6_000_000)
        if workers < 2:
            return left @ right
        out = np.empty((len(left), right.shape[1]))

        def work(part: slice) -> None:
            np.matmul(left, right[:, part], out=out[:, part])

        parts = spans(out.shape[1], -(-out.shape[1] // workers))
        list(threads.in_order(work, parts, workers, claimed=True))
        return out

    def scatter(self, rows: Array) -> Array:
        # NumPy sees the symmetry and calls syrk. Chunks are short, so the caller does the summing.
        return rows.T @ rows

    def total(self, array: Array) -> float:
        flat = array.ravel("K")
        return float(flat.dot(flat))

    def sums(self, rows: Array, weights: Array | None) -> Array:
        weights = np.ones(len(rows), rows.dtype) if weights is None else weights
        if rows.dtype == np.float64:
            return weights @ rows
        return _in_runs(lambda w, x: (w.mT @ x)[:, 0], weights[:, None], rows)

    def squares(self, rows: Array) -> Array:
        return _in_runs(partial(np.einsum, "rij,rij->rj"), rows, rows)

    def triangle(self, rows: Array) -> Array:
        return np.linalg.qr(rows, mode="r")

    def eigh(self, matrix: Array, count: int) -> tuple[Host, Array]:
        order = len(matrix)
        if order >= 200 and 0 < count <= order // 8:
            # SciPy has a BLAS of its own, whose threads would fight NumPy's while those spin.
            with self.steady() if order < 1500 else nullcontext():
                values, vectors, found, _, failed = scipy.linalg.lapack.dsyevr(
                    matrix.T, range="I", il=order - count + 1, iu=order, lower=1, lwork=64 * order
                )
            # The subset driver can fail on tied eigenvalues, or return too few of them.
            if found == count and not failed:
                return values[:count][::-1], np.ascontiguousarray(vectors.T[::-1])
        # SciPy's is a little faster on a large matrix, and slower to call.
        large = partial(scipy.linalg.eigh, driver="evd", check_finite=False)
        values, vectors = large(matrix.T) if order > 1000 else np.linalg.eigh(matrix)
        return values[::-1], np.ascontiguousarray(vectors.T[::-1][:count])


def _in_runs(reduce: Callable[[Host, Host], Host], left: Host, right: Host) -> Array:
    """Apply a reduction over rows to stacks of short runs, and add those up in float64."""
    whole = len(right) - len(right) % RUN if right.dtype == np.float32 else 0
    if not whole:
        return reduce(left[None], right[None])[0]
    runs = (x[:whole].reshape(whole // RUN, RUN, -1) for x in (left, right))
    total = reduce(*runs).sum(axis=0, dtype=float)
    return total if whole == len(right) else total + _in_runs(reduce, left[whole:], right[whole:])
