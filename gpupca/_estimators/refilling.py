"""Giving `impute`'s result the container that X came in."""

from collections.abc import Callable
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from .._arrays import dtypes, interchange
from .._arrays.types import Host, is_instance, spans
from .._sources import containers
from .._sources.backed import sparse_group
from .._sources.frames import is_frame

#: The values of a sparse matrix that are made dense at once.
DENSE_VALUES = 1 << 22
_ANNOTATIONS = ("obs", "var", "uns", "obsm", "varm", "obsp", "varp", "raw")


def in_container_of(X: Any, impute: Callable[[Any], Any]) -> Any:
    """Return a copy of one matrix or array with its gaps filled. `impute` gives a dense array."""
    if is_instance(X, "anndata", "AnnData"):
        copied = X.to_memory(copy=True)
        kind: Any = type(copied)
        filled = in_container_of(copied.X, lambda matrix: impute(kind(matrix, var=copied.var[[]])))
        layers = {name: layer for name, layer in copied.layers.items() if name is not None}
        annotations = {name: getattr(copied, name) for name in _ANNOTATIONS}
        return kind(filled, layers=layers, **annotations)  # X is also the layer with no name.
    if sparse_group(X) is not None:
        raise TypeError(
            "X is a backed sparse matrix. Pass a dense array as out=, or read it into memory, as "
            "by anndata.io.read_elem of its group."
        )
    if containers.sparse_matrix(X) is not None:
        return _refilled_sparse(containers.sparse_matrix(X), impute)
    if is_instance(X, "dask.array", "Array") and containers.sparse_matrix(X._meta) is not None:
        return X.rechunk({1: -1}).map_blocks(_refilled_sparse, impute, meta=X._meta)
    filled = impute(X)
    if containers.is_xarray(X):
        return X.copy(data=_as_stored(containers.unwrap(filled), X.data))
    if is_frame(X) and X.shape == filled.shape:
        is_pandas = nw.dependencies.is_pandas_dataframe(X)
        return _refilled_pandas(X, filled) if is_pandas else _refilled_table(X, filled)
    if np.ma.isMaskedArray(X):
        return np.ma.array(_as_stored(filled, X), mask=np.isnan(filled), fill_value=X.fill_value)
    return _as_stored(filled, X)


def _as_stored(filled: Any, X: Any) -> Any:
    """Return floating-point values in their own dtype. Integers that had gaps cannot be."""
    if not hasattr(X, "dtype") or "float" not in dtypes.dtype_name(X):
        return filled
    is_store = containers.store_sample(X) is not None
    return filled if is_store else interchange.astype(filled, X.dtype)


def _refilled_sparse(X: Any, impute: Callable[[Host], Host]) -> Any:
    matrix = interchange.to_host(X).tocsr(copy=True)
    matrix.sum_duplicates()
    places = np.flatnonzero(np.isnan(matrix.data))
    rows, which = np.unique(
        np.searchsorted(matrix.indptr, places, "right") - 1, return_inverse=True
    )
    for span in spans(max(len(rows), 1), max(DENSE_VALUES // matrix.shape[1], 1)):
        filled = impute(matrix[rows[span] if len(rows) else span])
        within = slice(*np.searchsorted(which, [span.start, span.stop]))
        own = places[within]
        matrix.data[own] = filled[which[within] - span.start, matrix.indices[own]]
    with interchange.at_home(X):
        return type(X)(matrix)


def _refilled_pandas(table: Any, filled: Host) -> Any:
    if set(table.dtypes) == {filled.dtype}:
        return type(table)(filled, table.index, table.columns).__finalize__(table)
    table = table.copy()
    for index in np.flatnonzero(table.isna().any()):
        dtype = table.dtypes.iloc[index]
        nullable = dtype.kind != "O" and not isinstance(dtype, np.dtype)
        column = type(table)(filled[:, index], table.index)[0]
        wanted = dtype if dtype.kind == "f" else "Float64" if nullable else "float64"
        table.isetitem(index, column.astype(wanted))
    return table


def _refilled_table(native: Any, filled: Host) -> Any:
    if is_instance(native, "pyarrow", "RecordBatch"):
        import pyarrow

        (batch,) = _refilled_table(pyarrow.table(native), filled).combine_chunks().to_batches()
        return batch
    table, columns = nw.from_native(native), []
    for index, (name, dtype) in enumerate(table.schema.items()):
        if table[name].null_count() or (dtype.is_float() and table[name].is_nan().any()):
            column = nw.new_series(name, filled[:, index], backend=table.implementation)
            columns.append(column.cast(dtype if dtype.is_float() else nw.Float64))
    refilled = table.with_columns(columns) if columns else table.clone()
    if table.implementation.is_pyarrow() and refilled.schema != table.schema:
        return refilled.to_native().replace_schema_metadata()  # It may name the old dtypes.
    return refilled.to_native()
