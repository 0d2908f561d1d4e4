"""The scatter of dense rows: each chunk is measured, packed into panels, and multiplied.

A panel holds two vectors' worth of columns as 16-bit integers, two rows to a 32-bit lane. One
instruction multiplies twice as many of those as of float32 values, and their sums are exact.

8-bit integers are packed as they are. Each column of float32 values is scaled to fill the 16 bits,
and dithered: rounded at random. Plain rounding would lean one way in a column of few values.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..._arrays.types import Host, spans
from ..._core.backend import RUN_ROWS
from .. import threads
from .compiler import Extent, Rows, aligned_zeros, call, has_whole_rows
from .processor import Target
from .vectors import (
    FLOAT32,
    FLOAT64,
    INT32,
    Code,
    Matrix,
    Memory,
    Value,
    maximum,
    minimum,
    multiply_add,
    transposed,
    where,
)

#: The rows in a chunk. More would leave fewer bits to each value.
CHUNK_ROWS = 1024
#: A panel's lines. The spare one keeps the panels from competing for the same places in the cache.
DEPTH = CHUNK_ROWS // 2 + 1
#: Rows that are read together, and summed in float32.
RUN = 8
#: Panels that stay in the cache while all the others pass by.
RESIDENT_PANELS = 6
#: With a norm below the first, no int32 sum overflows, and a value below the second fits an int16.
LARGEST_NORM, LARGEST_VALUE = 46_250.0, 32_760.0
#: A smaller sum of squares has underflowed, and a smaller norm cannot be scaled, in float32.
LEAST_SQUARES, LEAST_NORM = 1e-30, 1e-33
#: How far ahead a contiguous column is fetched.
PREFETCHED_VALUES = 64
#: The values for one call of the kernel, between which an interrupt is noticed.
VALUES_AT_ONCE = 1 << 22


class Columns(NamedTuple):
    """float64 values for each column."""

    #: Of all the rows.
    sums: Any
    squares: Any
    #: The greatest mean square in any chunk, and the greatest step of any chunk's rounding.
    peak: Any
    widest_step: Any
    #: The sum of the squared roundings.
    noise: Any
    #: Of the chunk in hand: its sum of squares, largest value, and the size of its unit.
    chunk_squares: Any
    largest: Any
    step: Any


def shifted_sums(
    target: Target, rows: Host, shift: Host, *, with_scatter: bool, rng: Any = None
) -> tuple[Columns, Host | None]:
    """Return the statistics of ``rows - shift``, and any scatter, which `rng` dithers.

    Either each row or each column must be contiguous.
    """
    (n_rows, n_columns), panel = rows.shape, 2 * target.lanes
    padded = n_columns + -n_columns % panel
    order = padded if with_scatter else 0
    n_fields = len(Columns._fields)
    shifts = np.zeros(padded, "float32")
    shifts[:n_columns] = shift
    states = np.ones(padded, "int32") if rng is None else rng.integers(1, 2**31, padded, "int32")
    columns = aligned_zeros((n_fields, padded), "float64")
    packed, lower = aligned_zeros((order, DEPTH), "int32"), aligned_zeros((order, order), "float64")
    by_columns = not has_whole_rows(rows)
    n_turned = min(CHUNK_ROWS, n_rows + -n_rows % target.lanes)
    turned = aligned_zeros((n_turned if by_columns else 0, padded + target.lanes), "float32")

    for span in spans(n_rows, CHUNK_ROWS * max(VALUES_AT_ONCE // (CHUNK_ROWS * padded), 1)):
        threads.stop_if_abandoned()
        call(
            _sums_kernel,
            target,
            Rows(rows[span].T if by_columns else rows[span], rows.dtype),
            Extent(turned, "float32", turned.shape, written=True),
            padded,
            Extent(shifts, "float32", (padded,)),
            Extent(states, "int32", (padded,), written=True),
            Extent(columns, "float64", (n_fields, padded), written=True),
            Extent(packed, "int32", (order, DEPTH), written=True),
            Extent(lower, "float64", (order, order), written=True),
            with_scatter=with_scatter,
            by_columns=by_columns,
        )
    statistics = Columns(*columns[:, :n_columns])
    if not with_scatter:
        return statistics, None
    del packed
    scatter = aligned_zeros((n_columns, n_columns), "float64")
    mirror(target, lower, scatter)
    # The roundings' own squares are known. NaN and overflow show only in the squares.
    scatter.flat[:: n_columns + 1] += 0 * statistics.squares - statistics.noise
    return statistics, scatter


def _sums_kernel(
    code: Code,
    rows: Matrix,
    turned: Memory,
    padded: Value,
    shift: Memory,
    states: Memory,
    statistics: Memory,
    packed: Memory,
    scatter: Memory,
    *,
    with_scatter: bool,
    by_columns: bool,
) -> None:
    """If `by_columns`, `rows` is the transpose, and each chunk is first copied to `turned`."""
    columns = Columns(*(statistics + padded * i for i in range(len(Columns._fields))))
    dithered = with_scatter and rows.values.element == FLOAT32
    with code.loop(0, rows.n_columns if by_columns else rows.n_rows, CHUNK_ROWS) as start:
        if by_columns:
            length = minimum(rows.n_columns - start, CHUNK_ROWS)
            # The spare vector keeps the rows from competing for the same places in the cache.
            chunk = Matrix(turned, length, rows.n_rows, padded + code.lanes)
            _transpose(code, rows._replace(values=rows.values + start, n_columns=length), chunk)
        else:
            chunk = rows.part(start, CHUNK_ROWS)
        for first, column, run in _centred_runs(code, chunk, shift):
            _measure(columns, column, run, with_largest=dithered)
            if with_scatter and not dithered:
                _pack(code, packed, first, column, run)
        _close_chunk(code, columns, padded, chunk.n_rows, dithered=dithered)
        if dithered:
            for first, column, run in _centred_runs(code, chunk, shift):
                _pack(code, packed, first, column, _dither(code, columns, states, column, run))
        if with_scatter:
            _multiply(code, packed, chunk, padded, columns.step if dithered else None, scatter)


def _transpose(code: Code, source: Matrix, target: Matrix) -> None:
    """Copy a matrix into a float32 one, a square of vectors at a time. Those may overhang it."""
    with code.loop(0, source.n_rows, code.lanes) as first:
        starts, _ = source.run(first, code.lanes)
        for column, mask in code.vectors(source.n_columns, source.values.element):
            for start in starts:
                (start + (column + PREFETCHED_VALUES)).prefetch()
            square = [(start + column).load(code.lanes, mask).to(FLOAT32) for start in starts]
            for i, row in enumerate(transposed(square)):
                (target.values + ((column + i) * target.row_step + first)).store(row)


def _centred_runs(
    code: Code, rows: Matrix, shift: Memory
) -> Iterator[tuple[Value, Value, list[Value]]]:
    """Loop over runs of rows and vectors of columns. Yield their place and their float32 values."""
    with code.loop(0, rows.n_rows, RUN) as first:
        starts, present = rows.run(first, RUN)
        for column, mask in code.vectors(rows.n_columns, rows.values.element):
            for start in starts:
                (start + (RUN * rows.row_step + column)).prefetch()
            centre = (shift + column).load(code.lanes)
            run = [(start + column).load(code.lanes, mask).to(FLOAT32) - centre for start in starts]
            run = [where(is_row, x, 0) for is_row, x in zip(present, run, strict=True)]
            yield first, column, run


def _pack(code: Code, packed: Memory, first: Value, column: Value, run: list[Value]) -> None:
    panel = 2 * code.lanes
    panel_start = column // panel * panel
    place = packed + (panel_start * DEPTH + first // 2 * panel + (column - panel_start))
    for line in range(RUN // 2):
        low, high = run[2 * line].to(INT32), run[2 * line + 1].to(INT32)
        (place + line * panel).store((low & 0xFFFF) | (high << 16))


def _measure(columns: Columns, column: Value, run: list[Value], *, with_largest: bool) -> None:
    sums, squares, largest = run[0], run[0] * run[0], run[0].apply("fabs")
    for x in run[1:]:
        sums, squares = sums + x, multiply_add(x, x, squares)
        largest = maximum(largest, x.apply("fabs"))
    (columns.sums + column).add(sums.to(FLOAT64))
    (columns.chunk_squares + column).add(squares.to(FLOAT64))
    if with_largest:
        _raise_to(columns.largest + column, largest.to(FLOAT64))


def _raise_to(record: Memory, value: Value) -> None:
    record.store(maximum(record.load(value.lanes), value))


def _close_chunk(
    code: Code, columns: Columns, padded: Value, length: Value, *, dithered: bool
) -> None:
    """Add a chunk's statistics to the totals, and choose the step to which it is rounded."""
    lanes = code.lanes // 2
    with code.loop(0, padded, lanes) as column:
        at = Columns(*(field + column for field in columns))
        squares, largest = at.chunk_squares.load(lanes), at.largest.load(lanes)
        at.squares.add(squares)
        _raise_to(at.peak, squares / maximum(length, RUN_ROWS).to(FLOAT64))
        if dithered:
            at_most = largest * CHUNK_ROWS**0.5
            norm = where(squares < LEAST_SQUARES, at_most, squares.apply("sqrt"))
            step = maximum(maximum(norm, LEAST_NORM) / LARGEST_NORM, largest / LARGEST_VALUE)
            # The step is exactly the inverse of the float32 scale, which `_dither` finds again.
            one = code.constant(1, FLOAT64, lanes)
            at.step.store(one / (one / step).to(FLOAT32).to(FLOAT64))
            _raise_to(at.widest_step, where(code.constant(0, FLOAT64) < largest, step, 0))
        for field in (at.chunk_squares, at.largest):
            field.store(code.constant(0, FLOAT64, lanes))


def _dither(
    code: Code, columns: Columns, states: Memory, column: Value, run: list[Value]
) -> list[Value]:
    """Round each value up with the probability of its fraction, so that its mean is unchanged."""
    step, state = (columns.step + column).load(code.lanes), (states + column).load(code.lanes)
    scale = (code.constant(1, FLOAT64) / step).to(FLOAT32)
    rounded, noise = [], code.constant(0, FLOAT32, code.lanes)
    for i, x in enumerate(run):
        if i % 2 == 0:  # Marsaglia's xorshift gives 16 random bits to each of two rows.
            state ^= state << 13
            state ^= state >> 17
            state ^= state << 5
        bits = state >> 16 if i % 2 else state & 0xFFFF
        scaled, unit = x * scale, code.constant(2.0**-16, FLOAT32)
        whole = multiply_add(bits.to(FLOAT32), unit, scaled).apply("floor")
        noise = multiply_add(whole - scaled, whole - scaled, noise)
        rounded.append(whole)
    (states + column).store(state)
    (columns.noise + column).add(noise.to(FLOAT64) * step * step)
    return rounded


def _multiply(
    code: Code, packed: Memory, chunk: Matrix, padded: Value, step: Memory | None, scatter: Memory
) -> None:
    """Add the products of the panels to the scatter's lower triangle, a tile at a time."""
    lanes, panel = code.lanes, 2 * code.lanes
    tile_rows, group = lanes // 2, RESIDENT_PANELS * panel  # The sums fill half of the registers.
    n_lines = (chunk.n_rows + (RUN - 1)) // RUN * (RUN // 2)
    with (
        code.loop(0, padded, group) as group_start,
        code.loop(group_start, padded, panel) as left_start,
        code.loop(group_start, minimum(group_start + group, left_start + 1), panel) as right_start,
        code.loop(0, minimum(chunk.n_columns - left_start, panel), tile_rows) as offset,
    ):
        left, right = packed + (left_start * DEPTH + offset), packed + right_start * DEPTH
        zero = code.constant(0, INT32, lanes)
        tile = {(i, j): code.variable(zero) for i in range(tile_rows) for j in (0, lanes)}
        with code.loop(0, n_lines * panel, panel) as line:
            across = {j: (right + line + j).load(lanes) for j in (0, lanes)}
            down = [(left + line)[i].broadcast(lanes) for i in range(tile_rows)]
            for (i, j), total in tile.items():
                total.store(multiply_add(down[i], across[j], total.load()))
        for (i, j), total in tile.items():
            row, column = left_start + offset + i, right_start + j
            product = total.load().to(FLOAT64)
            if step is not None:
                product = product * (step + column).load(lanes) * step[row]
            (scatter + (row * padded + column)).add(product)


def mirror(target: Target, lower: Host, whole: Host) -> None:
    """Fill a symmetric matrix from a lower triangle, which may be larger, or be its own."""
    order, padded = len(whole), max(len(lower), len(whole))
    triangle = Extent(lower, "float64", (padded, padded))
    square = Extent(whole, "float64", (order, order), written=True)
    call(_mirror_kernel, target, triangle, padded, square, order)


def _mirror_kernel(code: Code, lower: Memory, padded: Value, whole: Memory, order: Value) -> None:
    """It works in strips that stay in the cache."""
    with (
        code.loop(0, order, RUN) as strip,
        code.loop(strip, order) as row,
        code.loop(strip, minimum(strip + RUN, row + 1)) as column,
    ):
        value = lower[row * padded + column]
        (whole + (row * order + column)).store(value)
        (whole + (column * order + row)).store(value)
