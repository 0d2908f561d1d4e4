"""Products of a dense block with a thin matrix, which read the block once, unpacked."""

from itertools import product

from ..._arrays.types import Host
from .compiler import Extent, Rows, aligned_zeros, call, padded
from .processor import Target
from .vectors import FLOAT32, FLOAT64, Code, Matrix, Memory, Value, multiply_add, where

#: The columns of a thin matrix that meet a row at once, and the rows that are summed at once.
TILE_COLUMNS, RUN = 4, 8


def rows_times(target: Target, rows: Host, thin: Host) -> Host:
    """Return ``rows @ thin`` in float32, as dot products along the rows."""
    (n_rows, n_columns), vectors = rows.shape, padded(thin.T, TILE_COLUMNS, target.lanes)
    count, length = len(vectors), n_columns + -n_columns % target.lanes
    out = aligned_zeros((n_rows + -n_rows % RUN, count), "float32")
    call(
        _dots_kernel,
        target,
        Rows(rows, "float32"),
        Extent(vectors, "float32", (count, length)),
        count,
        length,
        Extent(out, "float32", out.shape, written=True),
    )
    return out[:n_rows, : thin.shape[1]]


def _dots_kernel(
    code: Code, rows: Matrix, vectors: Memory, count: Value, length: Value, out: Memory
) -> None:
    lanes, tile_rows = code.lanes, code.lanes // 4  # The sums fill half of the registers.
    places = list(product(range(tile_rows), range(TILE_COLUMNS)))
    with code.loop(0, rows.n_rows, tile_rows) as first, code.loop(0, count, TILE_COLUMNS) as vector:
        starts, _ = rows.run(first, tile_rows)
        tile = {place: code.variable(code.constant(0, FLOAT32, lanes)) for place in places}
        for column, mask in code.vectors(rows.n_columns, rows.values.element):
            x = [(start + column).load(lanes, mask) for start in starts]
            for start in starts:
                (start + (tile_rows * rows.row_step + column)).prefetch()
            v = [
                (vectors + ((vector + j) * length + column)).load(lanes)
                for j in range(TILE_COLUMNS)
            ]
            for (i, j), total in tile.items():
                total.store(multiply_add(x[i], v[j], total.load()))
        for (i, j), total in tile.items():
            (out + ((first + i) * count + vector + j)).store(total.load().sum())


def columns_times(target: Target, rows: Host, thin: Host) -> Host:
    """Return ``rows.T @ thin`` in float32, as weighted sums of the rows."""
    (n_rows, n_columns), count = rows.shape, thin.shape[1]
    length = n_columns + -n_columns % target.lanes
    out = aligned_zeros((count, length), "float32")
    call(
        _weighted_sums_kernel,
        target,
        Rows(rows, "float32"),
        Extent(padded(thin, RUN, 1), "float32", (n_rows + -n_rows % RUN, count)),
        length,
        Extent(out, "float32", (count, length), written=True),
        count=count,
    )
    return out[:, :n_columns].T


def _weighted_sums_kernel(
    code: Code, rows: Matrix, weights: Memory, length: Value, out: Memory, *, count: int
) -> None:
    with code.loop(0, rows.n_rows, RUN) as first:
        starts, _ = rows.run(first, RUN)  # Rows past the last have weights of 0.
        own_weights = weights + first * count
        for column, mask in code.vectors(rows.n_columns, rows.values.element):
            x = [(start + column).load(code.lanes, mask) for start in starts]
            for start in starts:
                (start + (RUN * rows.row_step + column)).prefetch()
            for j in range(count):
                total = x[0] * own_weights[j]
                for i in range(1, RUN):
                    total = multiply_add(x[i], own_weights[i * count + j], total)
                (out + (length * j + column)).add(total)


def dense_normal_product(target: Target, rows: Host, thin: Host, offset: Host) -> tuple[Host, Host]:
    """Do as `Backend.normal_product` in float32: both kernels on each band, while it is cached."""
    (n_rows, n_columns), vectors = rows.shape, padded(thin.T, TILE_COLUMNS, target.lanes)
    count, length = len(vectors), n_columns + -n_columns % target.lanes
    shape = n_rows + -n_rows % RUN, count
    scores, out = aligned_zeros(shape, "float32"), aligned_zeros((count, length), "float32")
    call(
        _dense_normal_kernel,
        target,
        Rows(rows, "float32"),
        Extent(vectors, "float32", (count, length)),
        length,
        Extent(padded(offset[None], 1, TILE_COLUMNS), "float32", (1, count)),
        Extent(scores, "float32", shape, written=True),
        Extent(out, "float32", (count, length), written=True),
        count=count,
    )
    return scores[:n_rows, : len(offset)], out[: len(offset), :n_columns].T


def _dense_normal_kernel(
    code: Code,
    rows: Matrix,
    vectors: Memory,
    length: Value,
    offset: Memory,
    scores: Memory,
    out: Memory,
    *,
    count: int,
) -> None:
    with code.loop(0, rows.n_rows, RUN) as first:
        band, own = rows.part(first, RUN), scores + first * count
        _dots_kernel(code, band, vectors, code.constant(count), length, own)
        for i in range(RUN):
            centred = (own + i * count).load(count) - offset.load(count)
            (own + i * count).store(where(first + i < rows.n_rows, centred, 0))
        _weighted_sums_kernel(code, band, own, length, out, count=count)


def add_outer(target: Target, total: Host, root: Host, sign: int, term: Host | None) -> None:
    """Add ``sign * outer(root, root)``, and any `term`, to a matrix in one pass."""
    order = len(root)
    call(
        _outer_kernel,
        target,
        Extent(total, "float64", (order, order), written=True),
        Extent(root, "float64", (order,)),
        Extent(total if term is None else term, "float64", (order, order)),
        order,
        sign,
        term is not None,
    )


def _outer_kernel(
    code: Code,
    total: Memory,
    root: Memory,
    term: Memory,
    order: Value,
    sign: Value,
    has_term: Value,
) -> None:
    with code.loop(0, order) as row:
        factor = root[row] * sign.to(FLOAT64)
        with code.loop(0, order) as column:
            place, product = row * order + column, factor * root[column]
            (total + place).add(where(has_term < 1, product, product + term[place]))
