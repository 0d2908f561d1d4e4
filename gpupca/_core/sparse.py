"""Arithmetic on blocks that may be sparse, and are to stay so."""

from typing import Any

from .._arrays.dtypes import precision_of
from .._arrays.interchange import stored_values
from .._arrays.types import Array, Host, Precision, is_sparse
from .backend import Backend


def matmul_into(xp: Any, block: Array, matrix: Array, out: Array) -> None:
    """Set `out` to ``block @ matrix``. Only a dense block can write it there directly."""
    if is_sparse(block):
        out[...] = block @ matrix
    else:
        xp.matmul(block, matrix, out=out)


def subtract(backend: Backend, rows: Array, shift: Array | None, precision: Precision) -> Array:
    """Do as `Backend.subtract`. In CSR rows, only the shifted columns fill in."""
    if not is_sparse(rows):
        return backend.subtract(rows, shift, precision)
    xp, csr, n_rows = backend.xp, type(rows), rows.shape[0]
    if rows.dtype != precision:
        values = backend.asarray(rows.data, precision)
        rows = csr((values, rows.indices, rows.indptr), shape=rows.shape)
    if shift is None:
        return rows
    columns = xp.nonzero(shift)[0]
    values, starts = xp.tile(shift[columns], n_rows), xp.arange(n_rows + 1) * len(columns)
    return rows - csr((values, xp.tile(columns, n_rows), starts), shape=rows.shape)


def take(backend: Backend, block: Array, indices: Host, axis: int) -> Array:
    """Return a copy of some rows (axis 0) or columns (axis 1)."""
    index = backend.asarray(indices)
    if not is_sparse(block):
        return backend.xp.take(block, index, axis=axis)
    return block[:, index] if axis else block[index]


def column_sums(
    backend: Backend, block: Array, shift: Array, root_weights: Array | None
) -> tuple[Array, Array]:
    """Return the weighted sums, and sums of squares, of a CSR block less `shift`, in float64."""
    rows = subtract(backend, block, shift if backend.xp.any(shift != 0) else None, "float64")
    weights = backend.xp.ones(block.shape[0]) if root_weights is None else root_weights**2
    return rows.T @ weights, rows.power(2).T @ weights


def mostly_stored(xp: Any, block: Array) -> Array:
    """Mark the columns of a CSR block that have more stored values than zeros."""
    n_rows, n_columns = block.shape
    stored = xp.bincount(block.indices, minlength=n_columns) if block.indices.size else 0
    return 2 * stored > n_rows


# Gaps. In a sparse block they are stored NaN, and its zeros are values.


def sample_for_a_shift(backend: Backend, block: Array, stride: int) -> Host | None:
    """Return some dense rows. A shift fills a sparse column in, so it waits until one is needed."""
    return (
        None
        if is_sparse(block)
        else backend.to_host(backend.asarray(block[::stride, :], "float64"))
    )


def observed_sums(
    backend: Backend, block: Array, shift: Host, weights: Array | None, precision: Precision
) -> tuple[Host, Host]:
    """Do as `Backend.observed_sums`, on the host. Also return the shift as it was applied."""
    xp = backend.xp
    if not is_sparse(block):
        narrow = shift.astype(precision)
        sums = backend.observed_sums(block, backend.asarray(narrow), weights)
        return narrow.astype(float), backend.to_host(sums)
    rows = subtract(backend, block, backend.asarray(shift) if shift.any() else None, "float64")
    weights = xp.ones(rows.shape[0]) if weights is None else backend.asarray(weights, "float64")
    places, values = xp.nonzero(xp.isnan(rows.data))[0], rows.data.copy()
    observed = xp.full(rows.shape[1], weights.sum())
    if len(places):
        values[places] = 0
        lost = weights[_rows_of(xp, rows, places)]
        observed -= xp.bincount(rows.indices[places], lost, minlength=rows.shape[1])
    totals = _with_values(rows, values).T @ weights
    values *= values
    return shift, backend.to_host(
        xp.stack([observed, totals, _with_values(rows, values).T @ weights])
    )


def gap_marks(backend: Backend, block: Array, precision: Precision) -> Array:
    """Return a block that is 1 in each gap, and 0 elsewhere."""
    values = stored_values(block)
    marks = backend.asarray(values != values, precision)
    return _with_values(block, marks) if is_sparse(block) else marks


def has_no_value(backend: Backend, block: Array, counted: Host) -> Array:
    """Mark the rows that are NaN in all the `counted` columns."""
    xp = backend.xp
    if is_sparse(block):
        if int(xp.diff(block.indptr).max()) < counted.sum():
            return xp.zeros(block.shape[0], bool)
        gaps = gap_marks(backend, block, "float64")
        return gaps @ backend.asarray(counted, "float64") == int(counted.sum())
    is_gap = block != block
    return xp.all(is_gap if counted.all() else is_gap | backend.asarray(~counted), axis=1)


def fill(
    backend: Backend, block: Array, mean: Array, scores: Array = None, loadings: Array = None
) -> Array:
    """Return the block with ``mean + scores @ loadings`` in place of each NaN."""
    xp = backend.xp
    if not is_sparse(block):
        if scores is not None:
            ones = xp.ones_like(scores[:, :1])  # The product then adds the mean.
            mean = xp.concat([scores, ones], axis=1) @ xp.concat([loadings, mean[None, :]])
        return backend.fill(backend.asarray(block, precision_of(mean)), mean)
    if backend.all_finite(block.data):
        return block
    places = xp.nonzero(xp.isnan(block.data))[0]
    values, columns = block.data.astype(mean.dtype), block.indices[places]
    values[places] = mean[columns]
    if scores is not None:
        rows = _rows_of(xp, block, places)
        for span in backend.chunks(len(places), len(loadings)):
            values[places[span]] += (scores[rows[span]] * loadings.T[columns[span]]).sum(axis=1)
    return _with_values(block, values)


def _rows_of(xp: Any, block: Array, places: Array) -> Array:
    """Return the row of each of these stored values, which are in rising order."""
    before = xp.searchsorted(places, block.indptr.astype(places.dtype))
    return xp.cumsum(xp.bincount(before[1:], minlength=len(places) + 1))[:-1]


def _with_values(block: Array, values: Array) -> Array:
    return type(block)((values, block.indices, block.indptr), shape=block.shape)
