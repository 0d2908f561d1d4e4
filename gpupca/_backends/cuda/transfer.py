"""Blocks on their way to a GPU: from the host, from another GPU, or from another library.

Host blocks pass through a ring of pinned buffers, overlapped with the arithmetic. ``cupy.asarray``
would pin a buffer the size of the whole input, fill it on one thread, and keep it.
"""

import math
from collections.abc import Generator, Iterable
from contextlib import closing
from typing import Any

import cupy
import cupyx
import numpy as np

from ..._arrays import dtypes, interchange
from ..._arrays.types import Array, Host, Read, spans
from .. import threads

#: Threads that read blocks. With the block being copied, they keep READERS + 2 slots busy.
READERS = 2
#: One thread cannot fill pinned memory as fast as the bus empties it.
FILLERS = 8
INT32_RANGE = 1 << 31


class _Slot:
    """One pinned buffer of the ring."""

    def __init__(self) -> None:
        self._memory: Host | None = None
        #: Passed once the GPU has read the slot, which may then be filled again.
        self.copied: Any = None

    def fill(self, block: Host, fillers: threads.Pool) -> Host:
        """Copy the block in, keeping its layout, and return that view of the slot."""
        if self.copied is not None:
            self.copied.synchronize()
        dtype = dtypes.portable_dtype(block)  # Narrow values cross the bus faster.
        if self._memory is None or self._memory.size < block.size * dtype.itemsize:
            self._memory = cupyx.empty_pinned(block.size * dtype.itemsize, np.uint8)
        staged = np.ndarray(block.shape, dtype, self._memory, order=interchange.layout(block))
        target, origin = (staged, block) if staged.flags.c_contiguous else (staged.T, block.T)

        def copy(piece: slice) -> None:
            np.copyto(target[piece], origin[piece], "unsafe")

        pieces = spans(len(target), math.ceil(len(target) / FILLERS))
        for copied in [fillers.submit(copy, piece) for piece in pieces]:
            copied.result()
        return staged

    def send(self, staged: Host, compute: Any, copy: Any) -> Array:
        """Queue the upload of what `fill` returned, on the `copy` stream."""
        block = cupy.empty(staged.shape, staged.dtype, "C" if staged.flags.c_contiguous else "F")
        # The pool may hand out memory that queued kernels have yet to read.
        copy.wait_event(compute.record())
        block.set(staged, stream=copy)
        self.copied = copy.record()
        return block


def borrow(array: Array) -> Array:
    """Return a CuPy view of another library's GPU array, ordered after that library's work."""
    with cupy.cuda.Device(interchange.gpu_index(array)):
        view = cupy.from_dlpack(array)
        extent = sum(abs(step) * n for step, n in zip(view.strides, view.shape, strict=True))
        if view.nbytes <= INT32_RANGE < extent:
            # CuPy 14.0.1 chooses 32-bit offsets by an array's size and not by its extent. A view
            # inherits the choice, so this one is cut from an array of a larger size.
            shape, strides = (INT32_RANGE, *view.shape), (0, *view.strides)
            return cupy.ndarray(shape, view.dtype, view.data, strides)[0]
        return view


def from_other_card(block: Array) -> Array:
    """Copy a block to the current GPU."""
    with block.device:  # Only contiguous memory can be copied between cards.
        block = cupy.ascontiguousarray(block)
        cupy.cuda.get_current_stream().synchronize()
    copy = cupy.asarray(block)
    # The other card's pool knows nothing of this stream, and would reuse the block at once.
    cupy.cuda.get_current_stream().synchronize()
    return copy


def upload(reads: Iterable[Read], device: Any) -> Generator[tuple[slice, Array], None, None]:
    """Yield each block, ready for the current stream, while the next one is on its way.

    Blocks that are sparse or on a GPU already pass through as they are.
    """
    compute, copy = cupy.cuda.get_current_stream(), cupy.cuda.Stream(non_blocking=True)
    ring = [_Slot() for _ in range(READERS + 2)]

    def stage(item: tuple[int, Read]) -> tuple[slice, Array, _Slot | None]:
        index, (span, read) = item
        with device, compute:  # Both are per thread, and a block may come from the GPU.
            block = interchange.host_view(read())
            if not isinstance(block, np.ndarray):
                return span, block, None
            slot = ring[index % len(ring)]
            return span, slot.fill(block, fillers), slot

    def arrive(span: slice, block: Array, copied: Any) -> tuple[slice, Array]:
        if copied is not None:
            compute.wait_event(copied)
        return span, block

    ahead = None
    with (
        closing(threads.Pool(FILLERS)) as fillers,
        closing(threads.in_order(stage, enumerate(reads), READERS)) as staged,
    ):
        try:
            for span, block, slot in staged:
                sent = (
                    (span, block, None)
                    if slot is None
                    else (span, slot.send(block, compute, copy), slot.copied)
                )
                if ahead is not None:
                    yield arrive(*ahead)
                ahead = sent
            if ahead is not None:
                yield arrive(*ahead)
        finally:
            copy.synchronize()  # Before the buffers of either side go back to their pools.
