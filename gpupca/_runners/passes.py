"""What a pass over the data does, and the size of the blocks that follows from that."""

import math
from collections.abc import Callable
from typing import NamedTuple

from .._arrays import interchange
from .._arrays.memory import NEGLIGIBLE_BYTES
from .._arrays.types import BYTES, Array, Host
from .._core.backend import Backend
from .._core.scheduling import ROWS_PER_COLUMN
from .._sources.source import Source

#: Takes a back end, a block on it, its rows' weights, and the rows (or columns) that it holds.
type BlockFunction[T] = Callable[[Backend, Array, Host | None, slice], T]
#: Takes a back end, the results so far and the next. It may overwrite the former.
type Merge[T] = Callable[[Backend, T, T], T]

#: Reading one value costs about this many floating-point operations.
OPERATIONS_TO_READ = 30
#: Products outweigh work that one thread does alone when they take this many times as long.
SERIAL_MARGIN = 4
#: A stored sparse value takes the room of this many dense ones, and the time of this many more.
SPARSE_ROOM, SPARSE_TIME = 3, 5
#: Each worker's thin products with a sparse block are as large as the whole's, and the block is a
#: copy. So such a pass must be this many times longer to repay threads.
SPARSE_THREADING = 8
#: Bytes for each entry of a worker's result, which it holds a few times in float64.
RESULT_BYTES = 32
#: Past this many bytes of workers' results in all, BLAS does the threading.
MOST_RESULT_BYTES = 2e9
#: Bytes for each value of a block in flight: as it was read, joined to others, and centred.
IN_FLIGHT_BYTES = 24
#: However short memory is, a block keeps this many rows, or columns.
FEWEST_ROWS = 16


class Pass(NamedTuple):
    """One reading of all the data."""

    #: 0 for blocks of rows, 1 for panels of columns.
    axis: int = 0
    #: Operations for each value.
    operations: float = 0
    #: Values in a block's result, for each value in one of its rows (or columns).
    result_width: int = 1
    #: Whether sparse blocks are made dense.
    dense: bool = True
    #: Values in each row's own result, when a model is applied.
    output_width: int = 0
    #: Whether each tile needs little but a matrix product.
    is_one_product: bool = False
    #: Whether the products are a back end's own, and so get no threads from BLAS.
    is_compiled: bool = False
    #: Whether whole blocks are written and read again, and so should be no larger than a chunk.
    suits_the_cache: bool = False


def block_size(
    source: Source,
    backend: Backend,
    pass_: Pass,
    reserved: float,
    spare: Callable[[], float],
    *,
    iterating: bool,
) -> tuple[int, bool]:
    """Return the rows (or columns) in a block, and whether the pass should use threads.

    `spare` gives the bytes that are free beside the `reserved` ones.
    """
    length, across = source.length(pass_.axis) or math.inf, source.length(1 - pass_.axis) or 1
    sparse = source.density is not None and backend.keeps_sparse(source.example)
    stored = across * SPARSE_ROOM * (source.density or 0) if sparse else across
    stored = max(stored, pass_.output_width, 1)
    worked_on = SPARSE_TIME * stored if sparse and not pass_.dense else across
    operations = (
        max(worked_on, pass_.output_width) * (pass_.operations + OPERATIONS_TO_READ) * length
    )
    margin = SPARSE_THREADING if sparse and not pass_.dense else 1
    long = operations > margin * backend.tuning.threaded_operations
    if long and operations < backend.tuning.blas_operations and not iterating:
        long = not _suits_blas_threads(source, backend, pass_, operations)

    row_bytes = stored * BYTES[source.precision]
    resident = interchange.gpu_index(source.example) is not None
    block_bytes = backend.block_bytes(row_bytes, length, resident=resident)
    # A plain fit of gathered blocks gains more from fewer merges.
    if pass_.suits_the_cache or (source.gathers and pass_.output_width):
        block_bytes = min(block_bytes, backend.chunk_bytes())
    size = int(block_bytes / row_bytes)
    size = max(size, min(ROWS_PER_COLUMN * pass_.result_width, backend.tuning.merge_rows), 1)

    workers = backend.workers() if long else 1
    result_bytes = RESULT_BYTES * across * pass_.result_width
    demand = workers * (IN_FLIGHT_BYTES * worked_on * min(size, length) + result_bytes)
    # Blocks grow with the solver's matrix. Beside a small one, they are not worth a query.
    tight = demand > NEGLIGIBLE_BYTES and reserved > NEGLIGIBLE_BYTES / 2
    room = spare() / 2 if tight else math.inf
    if workers > 1:
        # Every worker needs enough rows to repay its own copy of the result.
        enough = length >= workers * max(pass_.result_width, 1)
        long = enough and workers * result_bytes < min(MOST_RESULT_BYTES, room)
    in_flight = workers + 1 if long else 1
    size = int(min(size, max(room / (in_flight * IN_FLIGHT_BYTES * worked_on), FEWEST_ROWS)))
    if long and workers > 1 and length < math.inf:
        blocks_per_worker = math.ceil(length / (workers * size))
        size = math.ceil(length / (workers * blocks_per_worker))
    return size, long


def _suits_blas_threads(source: Source, backend: Backend, pass_: Pass, operations: float) -> bool:
    """Tell whether a brief pass would be nearly as quick on BLAS's own threads as on workers."""
    if pass_.is_compiled or not source.is_plain():
        return False
    very_brief = operations < SERIAL_MARGIN * backend.tuning.threaded_operations
    across = source.length(1 - pass_.axis) or 0
    wide = across > SERIAL_MARGIN * OPERATIONS_TO_READ * backend.workers()
    fits_by_products = pass_.operations > 1 and not pass_.output_width
    return very_brief or pass_.is_one_product or (wide and fits_by_products)


def merge_present[T](
    backend: Backend, merge: Merge[T], first: T | None, second: T | None
) -> T | None:
    """Merge two results, either of which may be absent."""
    if first is None or second is None:
        return second if first is None else first
    return merge(backend, first, second)
