"""A private copy of a source's rows, for when they come only once and their scatter is larger."""

from collections.abc import Sequence

import numpy as np

from .._arrays import dtypes, interchange
from .._arrays.memory import NEGLIGIBLE_BYTES
from .._arrays.types import BYTES, Array, Host
from .._backends.choice import choose_backend
from .._core.backend import Backend
from .._plan import costs
from .._sources import checks, open_matrix
from .._sources.dask import DaskSource
from .._sources.source import Source
from .._sources.streams import BlockList, BlockStream

#: Up to this width the scatter is too small, and too quickly solved, to be worth avoiding.
ALWAYS_SCATTER = 256
#: Kept rows may fill this share of the free memory. The rest is for solving them.
ROW_SHARE = 0.5
#: Values in a kept block. Fewer would slow every later pass.
BLOCK_VALUES = 1 << 24


def copy_if_smaller(source: Source, held: float = 0) -> tuple[list[Array] | None, Source]:
    """Return a copy of the rows if they should be kept, beside `held` bytes of earlier ones.

    If not, the second result is the source to go on with: a stream loses no rows by the look.
    """
    if source.n_columns <= ALWAYS_SCATTER:
        return None, source
    backend = choose_backend("auto", source.example)
    with backend.active():
        room = _room(source.n_columns, backend, held)
        if isinstance(source, BlockStream):
            return _copy_stream(source, backend, room)
        source = source.counted()
        if _expected_bytes(source) > room:
            return None, source
        return copy_rows(source, backend, 0, source.gaps), source


def reopen(blocks: Sequence[Array], gaps: Host | None = None) -> Source:
    """Return kept blocks as a source."""
    return BlockList.open(blocks, open_matrix).with_gaps(gaps)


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


def _room(n_columns: int, backend: Backend, held: float) -> float:
    """Return the bytes of further rows to keep: up to their scatter's, if that could be solved."""
    scatter, to_solve = 8.0 * n_columns**2, costs.square_memory(n_columns)
    if to_solve < NEGLIGIBLE_BYTES:
        return scatter - held
    free = backend.free_memory()
    return min(scatter - held if to_solve < free else np.inf, ROW_SHARE * free)


def _copy_stream(
    stream: BlockStream, backend: Backend, room: float
) -> tuple[list[Array] | None, Source]:
    taken: list[Array] = []
    n_rows = 0
    for part in stream.next_parts(backend):
        if _expected_bytes(part) > room:
            return None, stream.resumed_after([*map(open_matrix, taken), part])
        copied = copy_rows(part, backend, n_rows, stream.gaps)
        taken += copied
        room -= sum(map(interchange.stored_bytes, copied))
        n_rows += part.n_rows or 0
    return taken, stream


def _expected_bytes(source: Source) -> float:
    index_bytes = 0 if source.density is None else 4
    return source.n_stored() * (BYTES[source.precision] + index_bytes)


def copy_rows(source: Source, backend: Backend, first_row: int, gaps: Host | None) -> list[Array]:
    """Return a source's rows as blocks of their own. Masked values in `gaps` become NaN."""
    if isinstance(source, DaskSource):
        source = open_matrix(source.array.compute())
    blocks = []
    block_rows = max(int(BLOCK_VALUES / (source.n_columns * (source.density or 1))), 1)
    for span, read in source.prepared(backend, 0).blocks(backend, block_rows, 0):
        block = checks.unmasked_block(read(), first_row + span.start, 0, gaps)
        block = backend.keep(backend.view(interchange.widen_bfloat16(block)), copy=True)
        backend.wait_for_borrowed()
        # Files hold neither extended precision nor ml_dtypes' types.
        blocks.append(
            block.astype(dtypes.portable_dtype(block), copy=False)
            if isinstance(block, np.ndarray)
            else block
        )
    return blocks
