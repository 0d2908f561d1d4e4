"""The tuned CUDA back end, on CuPy."""

import math
import os
import sys
import traceback
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial
from typing import Any

import cupy
import cupyx
import numpy as np
from array_api_compat import cupy as compat

from ..._arrays import dtypes, interchange, tracing
from ..._arrays.types import Array, Host, Precision, Read, is_sparse
from ..._core.backend import Backend
from ..._core.tuning import Rates, Tuning
from .. import cuda
from ..cpu import CpuBackend
from . import kernels, pool, scatter, transfer

#: Below this order cuSOLVER is all latency, and the host's LAPACK is assumed to win.
HOST_EIGH = 192
#: Past this order the host would need memory that no plan has counted.
LARGEST_HOST_EIGH = 1536
#: The host solves a matrix unless it is expected to take this much longer. It compiles no kernel,
#: and its time does not depend on waits.
HOST_PREFERENCE = 1.5
#: Bytes a second from a GPU to ordinary host memory.
DOWNLOAD_RATE = 8e9
#: Work on this many bytes is not cut up, so it need not ask how much memory is free.
SMALL_PIECE = 1 << 22
#: The most bytes in a scatter's scratch.
LARGEST_SCRATCH = 900 << 20
#: Blocks from the host are this large, if a tensor-core chunk fits in that. Smaller ones overlap
#: their upload with the arithmetic sooner.
UPLOAD_BYTES = 1 << 27
#: A piece of work may take this share of the free memory. That leaves room for three blocks in
#: flight, their scratch and the solver.
PIECE_SHARE = 1 / 16
#: Ten exact float16 products beat one in float64 on a card where that is this much slower than
#: float32, given this many rows.
SLOW_FLOAT64, FEWEST_SLICED_ROWS = 16, 256


class CudaBackend(Backend):
    """One GPU. Work is queued on the caller's current stream."""

    xp = compat
    matmul_takes_out = True
    # `block_bytes` sees to the merges, so that every pass cuts the same blocks.
    tuning = Tuning(block_bytes=1 << 29, chunk_bytes=1 << 29, merge_rows=1)
    memory_advice = cuda.SHORT_OF_MEMORY

    def __init__(self, index: int | None = None) -> None:
        self.device = cupy.cuda.Device(index)
        self.name = f"cuda:{self.device.id}"
        # This switch turns every float32 matmul of CuPy's into TF32.
        self.exact_float32 = os.environ.get("CUPY_TF32", "0") in ("", "0")
        self._callers_allocator = cupy.cuda.get_allocator()
        self._measured_room: int | None = None
        #: Views of other libraries' memory that queued work may have yet to read.
        self._borrowed: list[Array] = []
        self._cards_used = {self.device.id}

    def try_libraries(self) -> None:
        """Use NVRTC, cuBLAS and cuSOLVER once. CuPy imports without them, and without a driver."""
        with self.active():
            square = kernels.widen(cupy.asarray(np.eye(2, dtype="float32")))
            cupy.linalg.eigh(square @ square)[0].get()

    def _settle_on(self, example: Array) -> None:
        CudaBackend.__init__(self, self.device.id)

    def keeps_sparse(self, example: Array) -> bool:
        return True

    def downloads_results(self, example: Array) -> bool:
        return interchange.on_host(example)

    # Memory

    @contextmanager
    def active(self) -> Iterator[None]:
        callers_error = sys.exception()
        allocator = cupy.cuda.using_allocator(partial(pool.allocate, self._callers_allocator))
        with super().active(), self.device, allocator, cupyx.errstate(linalg="raise"):
            try:
                yield
            except BaseException as error:
                if pool.is_overgrown():
                    _drop_locals(error, callers_error)
                if isinstance(error, cupy.cuda.memory.OutOfMemoryError):
                    raise MemoryError(f"{self.name}: {error} {self.memory_advice}") from None
                raise
            finally:
                self.wait_for_borrowed()
                for index in self._cards_used:
                    with cupy.cuda.Device(index):
                        pool.release()

    def callers_memory(self) -> AbstractContextManager[Any]:
        context: AbstractContextManager[Any] = cupy.cuda.using_allocator(self._callers_allocator)
        return context

    def output(self, shape: tuple[int, ...], precision: Precision, example: Array) -> Array:
        allocator = cupy.cuda.get_allocator()
        if interchange.gpu_index(example) == self.device.id:
            if isinstance(example, cupy.ndarray):
                allocator = self._callers_allocator
            elif math.prod(shape) * np.dtype(precision).itemsize > pool.RESERVE:
                # Another library can take this as it is, where pooled memory would be copied.
                allocator = partial(pool.allocate_alone, self._callers_allocator)
        with cupy.cuda.using_allocator(allocator):
            return self.empty(shape, precision)

    def hand_out(self, array: Array) -> Array:
        with self.callers_memory():
            return array.copy()

    def keep(self, array: Array, *, copy: bool = False) -> Array:
        if not isinstance(array, cupy.ndarray):
            return super().keep(array, copy=copy)
        # A small array may be part of a large allocation, all of which it would hold.
        if not (copy or pool.is_overgrown()):
            return array
        with self.callers_memory():
            return interchange.copy(array)

    def memory_for_blocks(self, reserved: float) -> float:
        return np.inf  # `block_bytes` has seen to it.

    def retain(self, block: Array, *, held: int, reserved: float, iterating: bool) -> Array | None:
        return block if self.free_memory() > 8 * self._room() + reserved else None

    def wait_for_borrowed(self) -> None:
        for index in {array.device.id for array in self._borrowed}:
            with cupy.cuda.Device(index):
                cupy.cuda.get_current_stream().synchronize()
        self._borrowed.clear()

    def free_memory(self) -> int:
        with self.device:
            return pool.free_bytes(self._callers_allocator)

    def _room(self) -> int:
        """Return the bytes for one piece of work, by the memory that was free when first asked."""
        if self._measured_room is None:
            self._measured_room = max(int(self.free_memory() * PIECE_SHARE), 1 << 16)
        return self._measured_room

    def _is_small(self, size: float) -> bool:
        """Tell whether work on `size` bytes can do without a first look at the free memory."""
        return size <= SMALL_PIECE and self._measured_room is None

    def chunk_bytes(self) -> int:
        return min(self.tuning.chunk_bytes, self._room())

    def chunks(self, n_rows: int, n_columns: int, fewest: int = 1) -> Iterable[slice]:
        if n_rows and self._is_small(8 * n_rows * n_columns):
            return [slice(0, n_rows)]
        return super().chunks(n_rows, n_columns, fewest)

    def block_bytes(self, row_bytes: float, n_rows: float, *, resident: bool) -> float:
        if self._is_small(2 * row_bytes * n_rows):
            return min(self.tuning.block_bytes, SMALL_PIECE)
        upload = np.inf if resident else max(UPLOAD_BYTES, kernels.CHUNK * row_bytes)
        return min(self.tuning.block_bytes, self._room(), upload)

    # Speeds

    def rates(self) -> Rates:
        return self.tuning.rates or cuda.card(self.device.id).rates()

    @property
    def scatter_rounding(self) -> float:  # type: ignore[override]
        # A plain product's chunks are too long to show a spike, so one is assumed.
        return 4 if cuda.card(self.device.id).has_tensor_cores else 10

    def solves_on_host(self, order: int, seconds: Callable[[Rates], float]) -> bool:
        on_host = seconds(CpuBackend().rates()) + 8 * order**2 / DOWNLOAD_RATE
        quicker = order < HOST_EIGH or on_host < HOST_PREFERENCE * seconds(self.rates())
        return quicker and order <= LARGEST_HOST_EIGH

    # Data movement

    def asarray(self, array: Array, precision: Precision | None = None) -> Array:
        if isinstance(array, cupy.ndarray) and precision is not None:
            if precision == "float64" and dtypes.dtype_name(array) in ("float32", "bfloat16"):
                return kernels.widen(interchange.widen_bfloat16(array))
            if precision == "float32" and array.dtype == np.float64:
                return kernels.narrow(array)
        return cupy.asarray(array, precision)

    def view(self, array: Array) -> Array:
        if interchange.gpu_index(array) is None:
            return interchange.host_view(array)
        if isinstance(array, cupy.ndarray) or is_sparse(array):
            return array
        array = tracing.detach(array)
        if dtypes.dtype_name(array) == "bfloat16":  # `load` widens it a block at a time.
            return array
        self._borrowed.append(view := transfer.borrow(array))
        return view

    def load(self, block: Array) -> Array:
        home = interchange.gpu_index(block)
        if home is not None:
            self._cards_used.add(home)
        if is_sparse(block):
            from cupyx.scipy.sparse import csr_matrix

            return block if home == self.device.id else csr_matrix(interchange.to_host(block))
        if home is None:
            block = interchange.to_host(block)
            return cupy.asarray(block.astype(dtypes.portable_dtype(block), copy=False))
        block = self.view(interchange.widen_bfloat16(block))
        return block if home == self.device.id else transfer.from_other_card(block)

    def run[T](
        self,
        function: Callable[[slice, Array], T],
        reads: Iterable[Read],
        *,
        long: bool,
        resident: bool,
    ) -> Generator[T, None, None]:
        if resident or not long:
            blocks: Generator[tuple[slice, Array], None, None] = (
                (span, read()) for span, read in reads
            )
        else:
            blocks = transfer.upload(reads, self.device)
        with closing(blocks):
            for span, block in blocks:
                yield function(span, self.load(block))
                self.wait_for_borrowed()

    # Arithmetic

    def densify(self, block: Array) -> Array:
        if not is_sparse(block):
            return block
        from cupyx.cusparse import sparseToDense

        # toarray would copy and sort the entries first, which the source has done.
        block.sum_duplicates()
        return sparseToDense(block) if block.data.size else cupy.zeros(block.shape, block.dtype)

    def subtract(self, rows: Array, shift: Array | None, precision: Precision) -> Array:
        if precision == "float64" and rows.dtype == np.float32:
            return kernels.widen(rows, None if shift is None else cupy.ascontiguousarray(shift))
        if shift is not None:
            return cupy.subtract(rows, shift, dtype=precision)
        # CuPy would copy a strided operand again for each product.
        compact = rows.flags.c_contiguous or rows.flags.f_contiguous
        return rows.astype(precision, copy=not compact)

    def scatter(self, rows: Array) -> Array:
        if self._suits_tensor_cores(rows):
            return self._tensor_core_sums(rows, cupy.zeros(rows.shape[1]))[1]
        return scatter.plain_scatter(rows, self._scratch(rows))

    def shifted_sums(
        self,
        block: Array,
        shift: Array,
        root_weights: Array | None,
        precision: Precision,
        with_scatter: bool,
    ) -> tuple[Array, Array, Array | None]:
        plain = with_scatter and root_weights is None and not is_sparse(block)
        if plain and self._suits_tensor_cores(block):
            shift64, scratch = self.asarray(shift, "float64"), self._scratch(block)
            if precision == "float32":
                return *self._tensor_core_sums(block, shift64), None
            slow = cuda.card(self.device.id).float64_penalty >= SLOW_FLOAT64
            if slow and len(block) >= FEWEST_SLICED_ROWS:
                exact = scatter.tensor_core_scatter(block, shift64, scratch, sliced=True)
                if exact is not None:
                    return *exact, None
        return super().shifted_sums(block, shift, root_weights, precision, with_scatter)

    def _suits_tensor_cores(self, rows: Array) -> bool:
        return rows.dtype == np.float32 and cuda.card(self.device.id).has_tensor_cores

    def _scratch(self, rows: Array) -> int:
        return (
            SMALL_PIECE if self._is_small(rows.nbytes) else min(LARGEST_SCRATCH, 2 * self._room())
        )

    def _tensor_core_sums(self, rows: Array, shift: Array) -> tuple[Array, Array]:
        result = scatter.tensor_core_scatter(rows, shift, self._scratch(rows))
        if result is not None:
            return result
        warnings.warn(
            "The tensor-core product failed its diagonal check, so these rows were multiplied "
            "again in float64. The result is right. Please report this, with the card's name.",
            RuntimeWarning,
            stacklevel=2,
        )
        return super().shifted_sums(rows, shift, None, "float64", with_scatter=True)[:2]

    def add_outer(self, total: Array, root: Host, sign: int, term: Array | None = None) -> None:
        # Both matrices are symmetric, so either layout serves.
        other = (0, total) if term is None else (1, term)
        kernels.launch("add_outer", total.size, total, len(root), cupy.asarray(root), sign, *other)

    def triangle(self, rows: Array) -> Array:
        return cupy.linalg.qr(rows, mode="r")

    def eigh(self, matrix: Array, count: int) -> tuple[Host, Array]:
        if len(matrix) >= HOST_EIGH:
            return super().eigh(matrix, count)
        values, vectors = CpuBackend().eigh(self.to_host(matrix), count)
        return values, cupy.asarray(vectors)


def _drop_locals(error: BaseException | None, stop: BaseException | None) -> None:
    """Empty the frames in an error's tracebacks, which a notebook keeps with all their arrays."""
    while error is not None and error is not stop:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__
