"""The tuned CUDA back end, on CuPy."""

import os
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from typing import TypeVar

import cupy
import cupyx
import numpy as np
from array_api_compat import cupy as compat

from ..._core.arrays import Array, Host, Precision, is_sparse
from .. import cuda, interchange
from ..cpu import CpuBackend
from ..portable import Backend, Rates, Read
from . import scatter, transfer

T = TypeVar("T")

#: Below this order cuSOLVER is all latency, and the host's LAPACK is assumed to win.
HOST_EIGH = 192


class CudaBackend(Backend):
    """One GPU. Work is queued on the caller's current stream."""

    xp, differentiable = compat, False
    #: `block_size` sees to this, so that every pass cuts the same blocks.
    merge_rows = 1
    scatter_rounding = 4

    def __init__(self, index: int | None) -> None:
        self.device = cupy.cuda.Device(index)
        self.name = f"cuda:{self.device.id}"
        # This switch turns every float32 matmul of CuPy's into TF32.
        self.exact_float32 = os.environ.get("CUPY_TF32", "0") in ("", "0")
        # A sixteenth each leaves room for three blocks in flight, their scratch and the solver.
        self._room = max(self.free_memory() // 16, 1 << 16)
        self.chunk_bytes = min(1 << 29, self._room)
        self._kept: dict[tuple[int, int, int], Array] = {}

    @contextmanager
    def active(self) -> Iterator[None]:
        with super().active(), self.device, cupyx.errstate(linalg="raise"):
            yield

    def rates(self) -> Rates:
        return cuda.rates(self.device.attributes["SingleToDoublePrecisionPerfRatio"])

    def free_memory(self) -> int:
        with self.device:
            pool = cupy.get_default_memory_pool()
            free = int(cupy.cuda.runtime.memGetInfo()[0] + pool.free_bytes())
            return min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free

    def asarray(self, array: Array, dtype: Precision | None = None) -> Array:
        return cupy.asarray(array, dtype)

    def view(self, array: Array) -> Array:
        if interchange.gpu_index(array) is None:
            return interchange.host_view(array)
        if isinstance(array, cupy.ndarray) or is_sparse(array):
            return array
        array = interchange.detach(array)
        if interchange.dtype_name(array) == "bfloat16":
            return array
        with cupy.cuda.Device(interchange.gpu_index(array)):
            return cupy.from_dlpack(array)

    def load(self, block: Array) -> Array:
        home = interchange.gpu_index(block)
        if is_sparse(block):
            from cupyx.scipy.sparse import csr_matrix

            return block if home == self.device.id else csr_matrix(interchange.to_host(block))
        if home is None:
            block = interchange.to_host(block)
            return cupy.asarray(block.astype(transfer.device_dtype(block), copy=False))
        block = self.view(interchange.widen_bfloat16(block))
        if home != self.device.id:
            with block.device:  # Only contiguous memory can be copied between cards.
                block = cupy.ascontiguousarray(block)
                cupy.cuda.get_current_stream().synchronize()
        return cupy.asarray(block)

    def block_size(self, resident: bool, line: float) -> float:
        return min(1 << 29, self._room, np.inf if resident else max(1 << 27, scatter.CHUNK * line))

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
            yield from super().run(function, reads, parallel=False)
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
                if keep is None or (key := (keep, span.start, span.stop)) in self._kept:
                    continue
                if self.free_memory() > 8 * self._room + self.reserved:
                    self._kept[key] = block

    def densify(self, block: Array) -> Array:
        if not is_sparse(block):
            return block
        from cupyx.cusparse import sparseToDense

        # toarray would copy and sort the entries first, which the source has done.
        block.sum_duplicates()
        return sparseToDense(block) if block.data.size else cupy.zeros(block.shape, block.dtype)

    def subtract(self, rows: Array, shift: Array | None, dtype: Precision) -> Array:
        if is_sparse(rows):
            return super().subtract(rows, shift, dtype)
        if shift is not None:
            return cupy.subtract(rows, shift, dtype=dtype)
        # CuPy would copy a strided operand again for each product.
        compact = rows.flags.c_contiguous or rows.flags.f_contiguous
        return rows.astype(dtype, copy=not compact)

    def scatter(self, rows: Array) -> Array:
        if rows.dtype == np.float64:
            return scatter.float64_scatter(rows)
        return self._tensor_core_sums(rows, cupy.zeros(rows.shape[1]))[1]

    def shifted_sums(
        self, block: Array, shift: Array, root_weights: Array | None, dtype: Precision, full: bool
    ) -> tuple[Array, Array]:
        if (
            full
            and block.dtype == dtype == "float32"
            and root_weights is None
            and not is_sparse(block)
        ):
            return self._tensor_core_sums(block, self.asarray(shift, "float64"))
        return super().shifted_sums(block, shift, root_weights, dtype, full)

    def _tensor_core_sums(self, rows: Array, shift: Array) -> tuple[Array, Array]:
        result = scatter.float32_scatter(rows, shift, min(900 << 20, 2 * self._room))
        if result is not None:
            return result
        warnings.warn(
            "The tensor-core product failed its diagonal check, so these rows were multiplied "
            "again in float64. The result is right. Please report this, with the card's name.",
            RuntimeWarning,
            stacklevel=2,
        )
        sums, total = None, None
        for span in self.chunks(*rows.shape):
            centred = rows[span] - shift
            sums = self.add(sums, centred.sum(axis=0))
            total = self.add(total, super().scatter(centred))
        return sums, total

    def triangle(self, rows: Array) -> Array:
        return cupy.linalg.qr(rows, mode="r")

    def eigh(self, matrix: Array, count: int) -> tuple[Host, Array]:
        if len(matrix) >= HOST_EIGH:
            return super().eigh(matrix, count)
        values, vectors = CpuBackend().eigh(matrix.get(), count)
        return values, cupy.asarray(vectors)
