"""The tuned CUDA back end, on CuPy."""

import math
import os
import sys
import traceback
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from functools import cached_property, partial
from typing import Any, TypeVar

import cupy
import cupyx
import numpy as np
from array_api_compat import cupy as compat

from ..._core.arrays import Array, Host, Precision, is_sparse
from .. import cuda, interchange
from ..cpu import CpuBackend
from ..portable import Backend, Rates, Read
from . import kernels, pool, scatter, transfer

T = TypeVar("T")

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
#: The most bytes in a block or a chunk, and in a scatter's scratch.
LARGEST_PIECE, LARGEST_SCRATCH = 1 << 29, 900 << 20


class CudaBackend(Backend):
    """One GPU. Work is queued on the caller's current stream."""

    xp, differentiable = compat, False
    #: `block_size` sees to this, so that every pass cuts the same blocks.
    merge_rows = 1
    memory_advice = cuda.SHORT_OF_MEMORY

    def __init__(self, index: int | None) -> None:
        self.device = cupy.cuda.Device(index)
        self.name = f"cuda:{self.device.id}"
        # This switch turns every float32 matmul of CuPy's into TF32.
        self.exact_float32 = os.environ.get("CUPY_TF32", "0") in ("", "0")
        self._callers_allocator = cupy.cuda.get_allocator()
        self._kept: dict[tuple[int, int, int], Array] = {}
        #: Views of other libraries' memory that queued work may have yet to read.
        self._borrowed: list[Array] = []
        self._cards_used = {self.device.id}

    def try_libraries(self) -> None:
        """Use NVRTC, cuBLAS and cuSOLVER once. CuPy imports without them, and without a driver."""
        with self.active():
            square = kernels.widen(cupy.asarray(np.eye(2, dtype="float32")))
            cupy.linalg.eigh(square @ square)[0].get()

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
                self.settle()
                self._kept.clear()
                for index in self._cards_used:
                    with cupy.cuda.Device(index):
                        pool.release()

    def lasting(self) -> AbstractContextManager[Any]:
        context: AbstractContextManager[Any] = cupy.cuda.using_allocator(self._callers_allocator)
        return context

    def output(self, shape: tuple[int, ...], dtype: Precision, example: Array) -> Array:
        allocator = cupy.cuda.get_allocator()
        if interchange.gpu_index(example) == self.device.id:
            if isinstance(example, cupy.ndarray):
                allocator = self._callers_allocator
            elif math.prod(shape) * np.dtype(dtype).itemsize > pool.RESERVE:
                # Another library can take this as it is, where pooled memory would be copied.
                allocator = partial(pool.allocate_alone, self._callers_allocator)
        with cupy.cuda.using_allocator(allocator):
            return self.empty(shape, dtype)

    def keep(self, array: Array) -> Array:
        # A small array may be part of a large allocation, all of which it would hold.
        if not pool.is_overgrown():
            return array
        with self.lasting():
            return array.copy()

    def spare_memory(self) -> float:
        return np.inf  # `block_size` has seen to it.

    def settle(self) -> None:
        for index in {array.device.id for array in self._borrowed}:
            with cupy.cuda.Device(index):
                cupy.cuda.get_current_stream().synchronize()
        self._borrowed.clear()

    def free_memory(self) -> int:
        with self.device:
            return pool.free_bytes(self._callers_allocator)

    @cached_property
    def _room(self) -> int:
        # A sixteenth each leaves room for three blocks in flight, their scratch and the solver.
        return max(self.free_memory() // 16, 1 << 16)

    def _is_small(self, size: float) -> bool:
        """Tell whether work on `size` bytes can do without a first look at the free memory."""
        return size <= SMALL_PIECE and "_room" not in vars(self)

    @property
    def chunk_bytes(self) -> int:  # type: ignore[override]
        return min(LARGEST_PIECE, self._room)

    def chunks(self, length: int, width: int, least: int = 1) -> Iterable[slice]:
        if length and self._is_small(8 * length * width):
            return [slice(0, length)]
        return super().chunks(length, width, least)

    def block_size(self, resident: bool, line: float, length: float) -> float:
        if self._is_small(2 * line * length):
            return SMALL_PIECE
        return min(self.chunk_bytes, np.inf if resident else max(1 << 27, kernels.CHUNK * line))

    # Speeds

    def rates(self) -> Rates:
        return cuda.card(self.device.id).rates()

    @property
    def scatter_rounding(self) -> int:  # type: ignore[override]
        # A plain product's chunks are too long to show a spike, so one is assumed.
        return 4 if cuda.card(self.device.id).has_tensor_cores else 10

    def eigensolver(self, order: int, seconds: Callable[[Rates], float]) -> Backend:
        host = CpuBackend()
        there = seconds(host.rates()) + 8 * order**2 / DOWNLOAD_RATE
        quicker = order < HOST_EIGH or there < HOST_PREFERENCE * seconds(self.rates())
        return host if quicker and order <= LARGEST_HOST_EIGH else self

    # Data movement

    def asarray(self, array: Array, dtype: Precision | None = None) -> Array:
        if isinstance(array, cupy.ndarray) and dtype is not None:
            if dtype == "float64" and interchange.dtype_name(array) in ("float32", "bfloat16"):
                return kernels.widen(interchange.widen_bfloat16(array))
            if dtype == "float32" and array.dtype == np.float64:
                return kernels.narrow(array)
        return cupy.asarray(array, dtype)

    def view(self, array: Array) -> Array:
        if interchange.gpu_index(array) is None:
            return interchange.host_view(array)
        if isinstance(array, cupy.ndarray) or is_sparse(array):
            return array
        array = interchange.detach(array)
        if interchange.dtype_name(array) == "bfloat16":  # `load` widens it a block at a time.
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
            return cupy.asarray(block.astype(transfer.device_dtype(block), copy=False))
        block = self.view(interchange.widen_bfloat16(block))
        return block if home == self.device.id else transfer.from_other_card(block)

    def run(
        self,
        function: Callable[[slice, Array], T],
        reads: Iterable[Read],
        *,
        parallel: bool,
        resident: bool = False,
        keep: int | None = None,
    ) -> Generator[T, None, None]:
        if resident or (not parallel and keep is None):
            for span, read in reads:
                yield function(span, self.load(read()))
                self.settle()
            return
        if any(key[0] != keep for key in self._kept):
            self._kept.clear()

        def recalled(span: slice, read: Callable[[], Array]) -> Read:
            kept = None if keep is None else self._kept.get((keep, span.start, span.stop))
            return span, (read if kept is None else lambda: kept)

        with closing(transfer.upload((recalled(*item) for item in reads), self.device)) as blocks:
            for span, arrived in blocks:
                block = self.load(arrived)
                yield function(span, block)
                self.settle()
                if keep is None or (key := (keep, span.start, span.stop)) in self._kept:
                    continue
                if self.free_memory() > 8 * self._room + self.reserved:
                    self._kept[key] = block

    # Arithmetic

    def densify(self, block: Array) -> Array:
        if not is_sparse(block):
            return block
        from cupyx.cusparse import sparseToDense

        # toarray would copy and sort the entries first, which the source has done.
        block.sum_duplicates()
        return sparseToDense(block) if block.data.size else cupy.zeros(block.shape, block.dtype)

    def subtract(self, rows: Array, shift: Array | None, dtype: Precision) -> Array:
        if is_sparse(rows):
            if rows.dtype != dtype:
                parts = (self.asarray(rows.data, dtype), rows.indices, rows.indptr)
                rows = type(rows)(parts, shape=rows.shape)
            return super().subtract(rows, shift, dtype)
        if dtype == "float64" and rows.dtype == np.float32:
            return kernels.widen(rows, None if shift is None else cupy.ascontiguousarray(shift))
        if shift is not None:
            return cupy.subtract(rows, shift, dtype=dtype)
        # CuPy would copy a strided operand again for each product.
        compact = rows.flags.c_contiguous or rows.flags.f_contiguous
        return rows.astype(dtype, copy=not compact)

    def scatter(self, rows: Array) -> Array:
        if self._suits_tensor_cores(rows):
            return self._tensor_core_sums(rows, cupy.zeros(rows.shape[1]))[1]
        return scatter.plain_scatter(rows, self._scratch(rows))

    def shifted_sums(
        self, block: Array, shift: Array, root_weights: Array | None, dtype: Precision, full: bool
    ) -> tuple[Array, Array, Array | None]:
        plain = full and dtype == "float32" and root_weights is None and not is_sparse(block)
        if plain and self._suits_tensor_cores(block):
            return *self._tensor_core_sums(block, self.asarray(shift, "float64")), None
        return super().shifted_sums(block, shift, root_weights, dtype, full)

    def _suits_tensor_cores(self, rows: Array) -> bool:
        return rows.dtype == np.float32 and cuda.card(self.device.id).has_tensor_cores

    def _scratch(self, rows: Array) -> int:
        return SMALL_PIECE if self._is_small(rows.nbytes) else min(LARGEST_SCRATCH, 2 * self._room)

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
        return super().shifted_sums(rows, shift, None, "float64", full=True)[:2]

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
