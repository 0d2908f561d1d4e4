"""pandas, polars and Arrow tables, converted a block at a time."""

from decimal import Decimal
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from .._backends import interchange
from .._backends.portable import Backend
from .._core.arrays import Array, Host, Precision
from . import checks
from .dense import dense_array
from .labels import as_labels
from .source import Source, is_instance

_NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
#: What pandas calls a mixture of types, which may yet all be numbers, as True and 0 are.
_MIXTURES = {"mixed", "mixed-integer"}


def is_frame(data: Any) -> bool:
    """Tell whether this is a table, or something that should be turned into one."""
    return bool(
        nw.dependencies.is_into_dataframe(data)
        or nw.dependencies.is_polars_lazyframe(data)
        or nw.dependencies.is_dask_dataframe(data)
        or is_instance(data, "pyarrow", "RecordBatch")
    )


class FrameSource(Source):
    """A table of numeric columns, or of one column that holds a vector in each row."""

    read_rate = 8e9

    def __init__(self, data: Any) -> None:
        if is_instance(data, "pyarrow", "RecordBatch"):
            import pyarrow

            data = pyarrow.table(data)
        # Narwhals visits each pandas column in Python, which is slow on wide tables.
        self._is_pandas = nw.dependencies.is_pandas_dataframe(data)
        self._table: Any = data if self._is_pandas else nw.from_native(data)
        if isinstance(self._table, nw.LazyFrame):
            raise TypeError(
                "X is a lazy table. Pass X.collect(), X.to_dask_array() or an iterable of batches."
            )
        self.rows, self.columns = self._table.shape
        self._nested = self.columns == 1 and self._first_vector() is not None
        if self._nested:
            first = dense_array(self._vectors(slice(0, 1)))
            self.columns, narrow = first.shape[1], first.dtype.name in ("float16", "float32")
        else:
            narrow = self._check_pandas() if self._is_pandas else self._check_schema()
            self.frame, self.names = data, _names(self._table.columns)
            if self.names is None:
                self.labels = as_labels(self._table.columns)
        self.dtype = "float32" if narrow else "float64"
        if not (self._is_pandas or self._nested):  # Each block costs a call for each column.
            self.alignment = (max(min(512, 2**24 // max(self.columns, 1)), 1), 1)

    def read(self, backend: Backend, span: slice, axis: int) -> Array:
        if self._nested:
            if axis == 0:
                return self._checked_vectors(span, axis)
            cuts = backend.chunks(self.rows or 0, self.columns)
            parts = [self._checked_vectors(cut, axis)[:, span].copy() for cut in cuts]
            return np.concatenate(parts)
        if self._is_pandas:
            part = self._table.iloc[:, span] if axis else self._table.iloc[span]
            if self._plain:
                return part.to_numpy(self.dtype)
            mixed = self._mixed[span] if axis else self._mixed
            if not mixed.any():
                return _from_nullable(part, self.dtype)
            block = _from_mixed(part, mixed)
            return checks.unmasked_block(block, self.first_row + span.start, axis)
        part = self._table[:, span] if axis else self._table[span]
        if not self._plain:
            part = part.select(nw.all().cast(nw.Float64))
        return part.to_numpy()

    def _check_pandas(self) -> bool:
        """Refuse columns that are not numbers, and tell whether all are float32 or narrower."""
        from pandas.api.types import infer_dtype

        dtypes = self._table.dtypes.to_numpy()
        distinct = set(dtypes)
        self._plain = all(isinstance(dtype, np.dtype) and dtype.kind != "O" for dtype in distinct)
        self._mixed = np.zeros(len(dtypes), bool)
        if any(dtype.kind not in "fiub" for dtype in distinct):
            for index in np.flatnonzero([dtype.kind not in "fiub" for dtype in dtypes]):
                column = self._table.iloc[:, index]
                values = getattr(column.dtype, "categories", column)
                content = infer_dtype(values)
                if content in _MIXTURES and _all_numbers(values):
                    self._mixed[index] = True
                elif content not in _NUMBERS:
                    raise checks.not_numbers(f"Column {column.name!r} holds {content} values")
        names = {str(getattr(dtype, "subtype", dtype)).lower() for dtype in distinct}
        return names <= {"float16", "float32", "halffloat[pyarrow]", "float[pyarrow]"}

    def _check_schema(self) -> bool:
        """Do as `_check_pandas`, for any other table."""
        # Narwhals translates each column's dtype, so it is shown one column of each.
        native = self._table.to_native()
        dtypes = native.schema.types if self._table.implementation.is_pyarrow() else native.dtypes
        examples = sorted({dtype: index for index, dtype in list(enumerate(dtypes))[::-1]}.values())
        schema = self._table[:, examples].schema
        for name, dtype in schema.items():
            if not (dtype.is_numeric() or dtype == nw.Boolean):
                raise checks.not_numbers(f"Column {name!r} holds {dtype} values")
        kinds = {str(dtype) for dtype in schema.values()}
        self._plain = kinds in ({"Float32"}, {"Float64"})
        return kinds <= {"Float16", "Float32"}

    def _first_vector(self) -> Any:
        if self._is_pandas:
            first = self._table.iloc[0, 0] if self.rows else None
            return first if isinstance(first, np.ndarray | list | tuple) else None
        return (
            self._table[:1]
            if self.rows and self._table.schema.dtypes()[0] in (nw.Array, nw.List)
            else None
        )

    def _vectors(self, span: slice) -> Any:
        column = self._table.iloc[span, 0] if self._is_pandas else self._table[span, 0]
        native = column if self._is_pandas else column.to_native()
        if is_instance(native, "pyarrow", "ChunkedArray") and not native.null_count:
            lists = native.combine_chunks()
            if hasattr(lists.type, "list_size"):  # One buffer, with no Python object for each row.
                return lists.flatten().to_numpy(zero_copy_only=False).reshape(len(lists), -1)
        rows = column.to_numpy()
        if rows.ndim == 2:
            return rows
        width = np.shape(rows[0]) if span.start == 0 else (self.columns,)
        for index, row in enumerate(rows):
            if np.shape(row) != width:
                raise ValueError(
                    f"Row {span.start + index} holds a vector of shape {np.shape(row)}, and the "
                    f"first holds {width}. Drop the rows that are missing or of another length."
                )
        return list(rows)

    def _checked_vectors(self, span: slice, axis: int) -> Array:
        block = interchange.to_host(dense_array(self._vectors(span)))
        return checks.unmasked_block(block, self.first_row + span.start, axis)


def _all_numbers(values: Any) -> bool:
    """Tell whether each of a pandas column's objects is a real number or is missing."""
    numbers = (Real, Decimal, np.bool_, type(np.ma.masked))
    kinds = set(map(type, values.dropna()))
    return np.timedelta64 not in kinds and all(issubclass(kind, numbers) for kind in kinds)


def _from_nullable(table: Any, dtype: Precision) -> Array:
    return table.astype("Float64").to_numpy(dtype, na_value=np.nan)


def _from_mixed(table: Any, mixed: Host) -> Array:
    """Convert a pandas table whose `mixed` columns pandas itself would not cast."""
    objects = table.iloc[:, mixed]
    block = np.ma.zeros(table.shape)
    block[:, mixed] = dense_array(np.where(objects.isna(), np.nan, objects.to_numpy(object)))
    block[:, ~mixed] = _from_nullable(table.iloc[:, ~mixed], "float64")
    return block


def _names(labels: Any) -> Host | None:
    """Return the feature names as scikit-learn defines them: labels that are all strings."""
    names = np.asarray(labels, dtype=object)
    text = [isinstance(name, str) for name in names]
    if any(text) and not all(text):
        raise TypeError(
            "Feature names are only supported if all input features have string names, but these "
            "mix strings with other types. Use X.columns = X.columns.astype(str)."
        )
    return names.copy() if any(text) else None
