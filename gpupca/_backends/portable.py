"""The portable back end: all that PCA asks of a device, written against the Array API."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias, TypeVar

import numpy as np
from array_api_compat import array_namespace, device

from .._core.arrays import Array, Host, Precision, is_sparse
from .._core.moments import diagonal
from .._core.spectrum import descending_eigh
from . import interchange
from .memory import host_memory

T = TypeVar("T")
#: Which rows or columns a block holds, and how to read it.
Read: TypeAlias = tuple[slice, Callable[[], Array]]
#: Rows that are summed in one run. Over more, float32 picks up a bias.
RUN = 256


@dataclass(frozen=True)
class Rates:
    """Rough speeds, for choosing between solvers and devices. Only their ratios matter."""

    #: Operations a second in a large matrix product.
    float32: float
    float64: float
    #: The same for a float32 scatter, counting ``n * p * p``.
    scatter: float
    #: The same for a float32 sparse-by-dense product.
    sparse: float
    #: Bytes a second from the device's memory.
    bandwidth: float
    #: `eigh` of order p takes ``eigh_cubic * p**3 + eigh_linear * p`` seconds.
    eigh_cubic: float
    eigh_linear: float
    #: The share of that time which a few leading pairs take.
    eigh_subset: float
    #: Seconds of calls and waits in one step of an iteration.
    latency: float


@cache
def cpu_rates(cores: int) -> Rates:
    """Return the speeds of this many AVX2 cores."""
    return Rates(
        float32=85e9 * cores,
        float64=41e9 * cores,
        scatter=78e9 * cores,
        sparse=4.4e9 * cores,
        bandwidth=14e9 * cores**0.8,
        eigh_cubic=1.7e-10 / cores**0.5,
        eigh_linear=1e-5,
        eigh_subset=0.45,
        latency=3e-4,
    )


def spans(length: int, size: int) -> list[slice]:
    """Cut ``range(length)`` into slices of `size`, the last one shorter."""
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


class Backend:
    """Runs on any array library that has float64 and assignment. Subclasses only add speed.

    An instance serves one public call, so it may keep scratch memory.
    """

    #: A block is the unit of reading, threading and merging. Larger ones cost memory, and
    #: delay an interrupt.
    block_bytes = 1 << 27
    #: A chunk is the part of a block that is centred at once.
    chunk_bytes = 1 << 27
    #: Rows in one product of a scatter. More are faster, and round more in float32.
    product_rows = 4096
    #: The most rows that a block takes on so that merging its p x p result is cheap beside it.
    merge_rows = 16384
    #: Blocks that run at once.
    workers = 1
    #: Bytes that the running solver needs, which a cache of blocks must leave free.
    reserved = 0.0
    _spare: float | None = None
    #: An unknown library may run float32 products in TF32 or bfloat16 (PyTorch's autocast).
    exact_float32 = False
    #: The worst rounding of a float32 scatter, as a multiple of BLAS's.
    scatter_rounding = 1
    #: What to try when the device's memory is short, besides a smaller job.
    memory_advice = ""
    _home: AbstractContextManager[Any] = nullcontext()

    def __init__(self, example: Array, *, differentiable: bool = False) -> None:
        self.xp: Any = array_namespace(example)
        self.device: Any = device(example)
        self.name = "cpu" if interchange.on_host(example) else str(self.device)
        self.differentiable = differentiable
        self.exact_float32 = not interchange.has_float64(example)
        self._home = interchange.at_home(example)

    # Memory and data movement

    @contextmanager
    def active(self) -> Iterator[None]:
        """Return the context in which a public call runs. Results are checked, not warned of."""
        with np.errstate(all="ignore"), self._home:
            yield

    def lasting(self) -> AbstractContextManager[Any]:
        """Return the context in which to allocate arrays that outlive the call."""
        return nullcontext()

    def settle(self) -> None:
        """Wait for queued work that reads another library's memory, which may then be freed."""

    def steady(self) -> AbstractContextManager[Any]:
        """Return the context for a run of short passes with small products between them."""
        return nullcontext()

    def rates(self) -> Rates:
        return cpu_rates(8)

    def eigensolver(self, order: int, seconds: Callable[[Rates], float]) -> "Backend":
        """Return the back end to decompose a matrix on, given the time that takes at any speeds."""
        return self

    def free_memory(self) -> int:
        return host_memory()

    def reserve(self, size: float) -> None:
        """Set aside the bytes that a solver will need."""
        self.reserved, self._spare = size, None

    def spare_memory(self) -> float:
        """Return the bytes left for blocks, as they were when the solver first asked."""
        if self._spare is None:
            self._spare = self.free_memory() - self.reserved
        return self._spare

    def keep(self, array: Array) -> Array:
        """Return the array, or a copy, in memory that may outlive the call."""
        return array

    def product_precision(self, wanted: Precision) -> Precision:
        """Return the precision in which to multiply, for results at least as good as `wanted`."""
        return wanted if self.exact_float32 else "float64"

    def asarray(self, array: Array, dtype: Precision | None = None) -> Array:
        """Return a NumPy array, or one of this back end, on the device."""
        if isinstance(array, np.ndarray):
            return self.xp.asarray(np.array(array, dtype=dtype), device=self.device)
        return (
            array if dtype is None else self.xp.astype(array, getattr(self.xp, dtype), copy=False)
        )

    def to_host(self, array: Array) -> Host:
        host: Host = interchange.to_host(array)
        return host

    def empty(self, shape: tuple[int, ...], dtype: Precision) -> Array:
        return self.xp.empty(shape, dtype=getattr(self.xp, dtype), device=self.device)

    def output(self, shape: tuple[int, ...], dtype: Precision, example: Array) -> Array:
        """Return an empty array for a result that will go where `example` is."""
        return self.empty(shape, dtype)

    def view(self, array: Array) -> Array:
        """Return a whole input in the form from which blocks are cut, without copying it."""
        return array if self.differentiable else interchange.detach(array)

    def load(self, block: Array) -> Array:
        """Return a block on the device, in its own dtype."""
        return self.asarray(block)

    def block_size(self, resident: bool, line: float, length: float) -> float:
        """Return the bytes in a block of `length` rows of `line` bytes, maybe on a GPU already."""
        return self.block_bytes

    def run(
        self,
        function: Callable[[slice, Array], T],
        reads: Iterable[Read],
        *,
        parallel: bool,
        resident: bool = False,
        keep: int | None = None,
    ) -> Generator[T, None, None]:
        """Read and load each block, and yield the function's results in order.

        The keywords are hints: threads would pay; the data is on a GPU already; the same blocks,
        cut along axis `keep`, will be asked for again.
        """
        for span, read in reads:
            yield function(span, self.load(read()))

    def chunks(self, length: int, width: int, least: int = 1) -> Iterable[slice]:
        """Cut `length` rows of `width` values into chunks, of `least` rows or more."""
        return spans(length, max(least, self.chunk_bytes // (8 * max(width, 1))))

    # Arithmetic

    def densify(self, block: Array) -> Array:
        """Return a dense block as it is, and a sparse one with its zeros."""
        return block.toarray() if is_sparse(block) else block

    def subtract(self, rows: Array, shift: Array | None, dtype: Precision) -> Array:
        """Return ``rows - shift`` in `dtype`. The caller must not write to it, or keep it.

        Sparse rows stay sparse: only the shifted columns fill in.
        """
        if not is_sparse(rows):
            rows = self.asarray(rows, dtype)
            return rows if shift is None else rows - shift
        xp, rows = self.xp, rows.astype(dtype) if rows.dtype != dtype else rows
        if shift is None:
            return rows
        columns, length = xp.nonzero(shift)[0], rows.shape[0]
        values, starts = xp.tile(shift[columns], length), xp.arange(length + 1) * len(columns)
        return rows - type(rows)((values, xp.tile(columns, length), starts), shape=rows.shape)

    def matmul(self, left: Array, right: Array) -> Array:
        """Return ``left @ right``, using the whole device even inside `steady`."""
        return left @ right

    def scatter(self, rows: Array) -> Array:
        """Return ``rows.T @ rows``: one batched matmul over chunks of rows, summed in float64."""
        xp, (length, width) = self.xp, rows.shape
        # Chunks at least as long as they are wide keep the partial products smaller than the rows.
        size = max(self.product_rows, width)
        whole = length - length % size
        total = xp.zeros((width, width), dtype=xp.float64, device=self.device)
        if whole:
            stack = xp.reshape(rows[:whole, :], (-1, size, width))
            total += xp.sum(xp.matrix_transpose(stack) @ stack, axis=0, dtype=xp.float64)
        if whole < length:
            total += self.asarray(rows[whole:, :].T @ rows[whole:, :], "float64")
        return total

    def total(self, array: Array) -> float:
        """Return a sum over all entries, which is finite only if they all are."""
        return float(self.xp.sum(interchange.detach(array)))

    def sums(self, rows: Array, weights: Array | None) -> Array:
        """Return the weighted sum of the rows."""
        xp, terms = self.xp, rows if weights is None else rows * weights[:, None]
        # In two stages, because one sum down a few long columns leaves most of a GPU idle.
        whole = rows.shape[0] - rows.shape[0] % RUN
        runs = xp.reshape(terms[:whole, :], (whole // RUN, RUN, rows.shape[1]))
        parts = [xp.sum(runs, axis=1, dtype=xp.float64)] if whole else []
        parts += [self.asarray(terms[whole:, :], "float64")] if whole < rows.shape[0] else []
        return xp.sum(interchange.concatenate(parts), axis=0)

    def squares(self, rows: Array) -> Array:
        """Return the diagonal of `scatter`."""
        return self.sums(rows * rows, None)

    def shifted_sums(
        self, block: Array, shift: Array, root_weights: Array | None, dtype: Precision, full: bool
    ) -> tuple[Array, Array, Array | None]:
        """Return the weighted sum and the scatter (or its diagonal) of ``block - shift``.

        The third result is `Moments.peak`, where one huge value could spoil the sums.
        """
        (length, width), sums, scatter, peak = block.shape, None, None, None
        for span in self.chunks(length, width, min(8 * width, self.product_rows) if full else 1):
            rows = self.subtract(self.densify(block[span, :]), shift, dtype)
            root = None if root_weights is None else root_weights[span]
            if root is not None:
                rows = rows * root[:, None]
            sums = self.add(sums, self.sums(rows, root))
            part = self.scatter(rows) if full else self.squares(rows)
            if dtype == "float32":
                rate = diagonal(part) / max(rows.shape[0], RUN)
                peak = rate if peak is None else self.xp.maximum(peak, rate)
            scatter = self.add(scatter, part)
        return sums, scatter, peak

    def add(self, total: Array | None, term: Array) -> Array:
        """Add a term to a running float64 total, in place."""
        if total is None:
            return self.asarray(term, "float64")
        total += term
        return total

    def add_outer(self, total: Array, root: Host, sign: int, term: Array | None = None) -> None:
        """Add ``sign * outer(root, root)``, and any `term`, to a symmetric matrix in place."""
        total += self.asarray(sign * root)[:, None] * self.asarray(root)
        if term is not None:
            total += term

    def triangle(self, rows: Array) -> Array:
        """Return the R of a QR factorization."""
        return self.xp.linalg.qr(rows)[1]

    def eigh(self, matrix: Array, count: int) -> tuple[Host, Array]:
        """Return `count` or more descending eigenvalues, and `count` eigenvectors as rows.

        The matrix may be on the host.
        """
        values, vectors = descending_eigh(self.xp, self.asarray(matrix), count)
        return self.to_host(values), vectors
