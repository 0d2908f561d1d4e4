"""Rows with NaN in them: summing what is observed, and filling the rest, each in one reading."""

from ..._arrays.types import Host
from .compiler import Extent, Rows, aligned_zeros, call, padded
from .processor import Target
from .vectors import FLOAT64, Code, Matrix, Memory, Value, multiply_add, where

#: Rows that are read together, and summed in their own precision.
RUN = 8


def observed_sums(target: Target, rows: Host, shift: Host) -> Host:
    """Return the count, the sum and the sum of squares of each column of ``rows - shift``."""
    shifts = padded(shift[None], 1, target.lanes)
    totals = aligned_zeros((3, shifts.size), "float64")
    call(
        _sums_kernel,
        target,
        Rows(rows, rows.dtype),
        Extent(shifts, rows.dtype, shifts.shape),
        shifts.size,
        Extent(totals, "float64", totals.shape, written=True),
    )
    return totals[:, : rows.shape[1]]


def _sums_kernel(code: Code, rows: Matrix, shift: Memory, width: Value, totals: Memory) -> None:
    zero, one = (code.constant(x, rows.values.element, code.lanes) for x in (0, 1))
    with code.loop(0, rows.n_rows, RUN) as first:
        starts, present = rows.run(first, RUN)
        for column, mask in code.vectors(rows.n_columns, rows.values.element):
            centre, count, sums, squares = (shift + column).load(code.lanes), zero, zero, zero
            for start, is_row in zip(starts, present, strict=True):
                (start + (RUN * rows.row_step + column)).prefetch()
                x = (start + column).load(code.lanes, mask) - centre
                is_seen = x.is_number() & is_row
                x = where(is_seen, x, 0)
                count, sums = count + where(is_seen, one, 0), sums + x
                squares = multiply_add(x, x, squares)
            for index, total in enumerate((count, sums, squares)):
                wide = total if total.element == FLOAT64 else total.to(FLOAT64)
                (totals + (width * index + column)).add(wide)


def fill(target: Target, rows: Host, values: Host, out: Host) -> Host:
    """Return the rows with each NaN replaced by the value in its place.

    `out` is flat, and one vector longer: a row's last runs into the next, which is written later.
    """
    call(
        _fill_kernel,
        target,
        Rows(rows, rows.dtype),
        Rows(values, rows.dtype),
        Extent(out, rows.dtype, (rows.size + target.lanes,), written=True),
    )
    return out[: rows.size].reshape(rows.shape)


def _fill_kernel(code: Code, rows: Matrix, values: Matrix, out: Memory) -> None:
    with code.loop(0, rows.n_rows) as row:
        own, spare = (x.values + row * x.row_step for x in (rows, values))
        for column, mask in code.vectors(rows.n_columns, rows.values.element):
            x, other = ((start + column).load(code.lanes, mask) for start in (own, spare))
            (out + (row * rows.n_columns + column)).store(where(x.is_number(), x, other))
