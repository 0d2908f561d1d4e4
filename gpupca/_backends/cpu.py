"""The tuned CPU back end: NumPy, with threaded blocks, cache-sized chunks and top-k LAPACK."""

import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import TypeVar

import numpy as np
import scipy.linalg

from .._core.arrays import Array, Host, Precision, is_sparse
from . import interchange, threads
from .portable import Backend, Rates, Read, cpu_rates

T = TypeVar("T")

#: NumPy's inner loop over a row shorter than this spends its time starting and stopping.
LONG_ROW = 512


class CpuBackend(Backend):
    """NumPy and SciPy."""

    block_bytes = 1 << 25
    chunk_bytes = 1 << 20
    exact_float32 = True
    xp, device, name, differentiable = np, "cpu", "cpu", False

    def __init__(self, *, threaded: bool = True) -> None:
        self._threaded = threaded
        self._scratch: dict[int, Host] = {}

    @property
    def workers(self) -> int:  # type: ignore[override]
        return threads.available() if self._threaded else 1

    def rates(self) -> Rates:
        return cpu_rates(self.workers)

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
        if not (parallel and self._threaded):
            yield from super().run(function, reads, parallel=False)
            return

        def work(item: Read) -> T:
            with self.active():
                return function(item[0], self.load(item[1]()))

        with threads.claim() as workers:
            try:
                yield from threads.in_order(work, reads, workers, claimed=workers > 1)
            finally:
                self._scratch.clear()

    def chunks(self, length: int, width: int, least: int = 1) -> Iterator[slice]:
        for span in super().chunks(length, width, least):
            threads.stop_if_abandoned()
            yield span

    def subtract(self, rows: Array, shift: Array | None, dtype: Precision) -> Array:
        if is_sparse(rows):
            return super().subtract(rows, shift, dtype)
        if rows.size < 4096:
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

    def scatter(self, rows: Array) -> Array:
        # NumPy sees the symmetry and calls syrk. Chunks are short, so the caller does the summing.
        return rows.T @ rows

    def squares(self, rows: Array) -> Array:
        return np.einsum("ij,ij->j", rows, rows)

    def triangle(self, rows: Array) -> Array:
        return np.linalg.qr(rows, mode="r")

    def eigh(self, matrix: Array, count: int) -> tuple[Host, Array]:
        order = len(matrix)
        if order >= 200 and 0 < count <= order // 8:
            # The subset driver can fail on tied eigenvalues, or return too few of them.
            values, vectors, found, _, failed = scipy.linalg.lapack.dsyevr(
                matrix.T, range="I", il=order - count + 1, iu=order, lower=1, lwork=64 * order
            )
            if found == count and not failed:
                return values[:count][::-1], np.ascontiguousarray(vectors.T[::-1])
        values, vectors = super().eigh(matrix, count)
        return values, np.ascontiguousarray(vectors)
