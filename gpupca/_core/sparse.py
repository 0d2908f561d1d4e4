"""Arithmetic on blocks that may be sparse, and are to stay so."""

from typing import Any

from .._arrays.types import Array, Host, Precision, is_sparse
from .backend import Backend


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
