"""A private copy of a source's rows, as blocks that can be read again."""

from collections.abc import Sequence

import numpy as np
from array_api_compat import is_cupy_array

from .._backends import interchange
from .._backends.portable import Backend
from .._core.arrays import Array, Host, is_sparse
from . import open_matrix
from .dask import DaskSource
from .source import Source
from .streams import BlockList, BlockStream

#: Values in a kept block. Fewer would slow every later pass.
BLOCK_VALUES = 1 << 24


def size(block: Array) -> int:
    """Return a block's bytes."""
    parts = (block.data, block.indices, block.indptr) if is_sparse(block) else (block,)
    return sum(int(part.nbytes) for part in parts)


def copy_rows(source: Source, backend: Backend, room: float) -> list[Array] | None:
    """Return the rows, or None if they take more than `room` bytes. A stream loses none by that."""
    if isinstance(source, BlockStream):
        blocks: list[Array] = []
        rows = 0
        for part in source.parts(backend):
            part.first_row, rows = rows, rows + (part.rows or 0)
            if _expected_size(part) > room:
                source.put_back(blocks, part)
                return None
            copied = _copy(part, backend)
            blocks += copied
            room -= sum(map(size, copied))
        return blocks
    source.count_rows()
    if _expected_size(source) > room:
        return None
    if isinstance(source, DaskSource):
        source = open_matrix(source.array.compute())
    return _copy(source, backend)


def reopen(blocks: Sequence[Array], weights: Host | None) -> Source:
    """Return kept blocks as a source."""
    source = BlockList(blocks, open_matrix)
    if weights is not None:
        source.weigh(weights)
    return source


def weighted_rows(
    blocks: list[Array], weights: Host | None
) -> tuple[tuple[Array, ...], Host | None]:
    """Drop the rows of weight 0, which may hold NaN, and return the others with their weights."""
    if weights is None:
        return tuple(blocks), None
    ends = np.cumsum([block.shape[0] for block in blocks])
    live = []
    for block, part in zip(blocks, np.split(weights, ends[:-1]), strict=True):
        if part.any():
            with interchange.at_home(block):
                index = interchange.like(np.flatnonzero(part), block)
                live.append(block if part.all() else block[index])
    return tuple(live), weights[weights > 0]


def _expected_size(source: Source) -> float:
    value = np.dtype(source.dtype).itemsize
    return source.stored() * (value if source.density is None else value + 4)


def _copy(source: Source, backend: Backend) -> list[Array]:
    """Copy each block: on its GPU if it is dense and CuPy can hold it, and else to the host."""
    blocks = []
    stored = source.columns * (source.density or 1)
    for _, read in source.reads(backend, max(int(BLOCK_VALUES / stored), 1), 0):
        block = backend.view(interchange.widen_bfloat16(read()))
        with backend.lasting():
            block = interchange.copy(block if is_cupy_array(block) else interchange.to_host(block))
        backend.settle()
        # Files hold neither extended precision nor ml_dtypes' types.
        plain = block.dtype.kind in "fiub" and block.dtype.itemsize <= 8
        blocks.append(block if plain else block.astype(source.dtype))
    return blocks
