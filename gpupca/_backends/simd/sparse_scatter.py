"""The scatter of CSR rows from their stored values alone, by Gustavson's method.

It costs half the square of each row's count. One row of the result is summed at a time, in the
nearest cache, from a chunk of the block that stays in the next.
"""

from typing import Any

import numpy as np

from ..._arrays.types import Host, spans
from .. import threads
from .compiler import Extent, aligned_zeros, call
from .processor import Target
from .scatter import mirror
from .vectors import FLOAT64, INT64, Code, Memory, Value

#: The rows in a chunk. More would lengthen each sum, and fewer would sweep the result more often.
CHUNK_ROWS = 1024
#: A row's values are taken this many at a time, so that the loop's own work is shared.
UNROLLED = 4


def n_products(block: Any) -> float:
    """Return the multiplications that `sparse_scatter` would take."""
    counts = np.diff(block.indptr).astype(float)
    return float(counts @ counts) / 2


def sparse_scatter(target: Target, block: Any, weights: Host) -> tuple[Host, Host]:
    """Return the weighted sums and scatter of the rows, in float64. Their columns must rise."""
    order = block.shape[1]
    scatter = aligned_zeros((order, order), "float64")
    sums, line = aligned_zeros((2, order), "float64")
    for span in spans(block.shape[0], CHUNK_ROWS):
        threads.stop_if_abandoned()
        # Rising starts give each stored value one row, and so one place in the index by column.
        starts = np.maximum.accumulate(block.indptr[span.start : span.stop + 1].astype("int64"))
        stored, n_rows = slice(starts[0], starts[-1]), len(starts) - 1
        values, indices = block.data[stored], block.indices[stored].astype("int32", copy=False)
        n_stored = len(values)
        call(
            _kernel,
            target,
            Extent(np.ascontiguousarray(values), values.dtype, (n_stored,)),
            Extent(np.ascontiguousarray(indices), "int32", (n_stored,), limit=order),
            Extent(starts - starts[0], "int64", (n_rows + 1,), limit=n_stored + 1),
            Extent(np.ascontiguousarray(weights[span]), "float64", (n_rows,)),
            n_rows,
            order,
            Extent(aligned_zeros((order + 2,), "int64"), "int64", (order + 2,), written=True),
            Extent(aligned_zeros((n_stored, 2), "int64"), "int64", (n_stored, 2), written=True),
            Extent(line, "float64", (order,), written=True),
            Extent(sums, "float64", (order,), written=True),
            Extent(scatter, "float64", (order, order), written=True),
        )
    mirror(target, scatter, scatter)
    return sums, scatter


def _kernel(
    code: Code,
    values: Memory,
    indices: Memory,
    starts: Memory,
    weights: Memory,
    n_rows: Value,
    order: Value,
    bounds: Memory,
    by_column: Memory,
    line: Memory,
    sums: Memory,
    scatter: Memory,
) -> None:
    def value(entry: Value) -> Value:
        return values[entry] if values.element == FLOAT64 else values[entry].to(FLOAT64)

    _index_by_column(code, indices, starts, n_rows, order, bounds, by_column)
    with code.loop(0, order) as column:
        total = code.variable(code.constant(0, FLOAT64))
        with code.loop(bounds[column], bounds[column + 1]) as item:
            row, last = by_column[2 * item], by_column[2 * item + 1]
            first, factor = starts[row], value(last) * weights[row]
            total.add(factor)
            in_groups = first + (last + 1 - first) // UNROLLED * UNROLLED
            for start, stop, step in ((first, in_groups, UNROLLED), (in_groups, last + 1, 1)):
                with code.loop(start, stop, step) as entry:
                    for i in range(step):
                        (line + indices[entry + i].to(INT64)).add(value(entry + i) * factor)
        (sums + column).add(total.load())
        in_vectors = (column + 1) // code.lanes * code.lanes
        for start, stop, lanes in ((0, in_vectors, code.lanes), (in_vectors, column + 1, None)):
            with code.loop(start, stop, lanes or 1) as other:
                (scatter + (column * order + other)).add((line + other).load(lanes))
                (line + other).store(code.constant(0, FLOAT64, lanes))


def _index_by_column(
    code: Code,
    indices: Memory,
    starts: Memory,
    n_rows: Value,
    order: Value,
    bounds: Memory,
    by_column: Memory,
) -> None:
    """List each stored value's row and place, by a counting sort. Column j's are in `bounds`."""
    one = code.constant(1)
    with code.loop(0, starts[n_rows]) as entry:
        (bounds + (indices[entry].to(INT64) + 2)).add(one)
    with code.loop(0, order) as column:
        (bounds + (column + 2)).add(bounds[column + 1])
    with code.loop(0, n_rows) as row, code.loop(starts[row], starts[row + 1]) as entry:
        cursor = bounds + (indices[entry].to(INT64) + 1)
        place = by_column + 2 * cursor.load()
        place.store(row)
        (place + 1).store(entry)
        cursor.add(one)
