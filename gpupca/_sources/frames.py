"""pandas, polars and Arrow tables, converted a block at a time."""

from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np

from .._arrays import interchange
from .._arrays.types import Array, Host, Precision, is_instance, odd_stride, spans
from . import checks
from .dense import dense_array
from .labels import as_labels
from .source import Source

#: Bytes a second at which a table is converted.
TABLE_RATE = 8e9
#: Each block of a polars or Arrow table costs a call for each column. So it has this many rows,
#: unless that makes more than this many values.
TABLE_ROWS, TABLE_VALUES = 512, 1 << 24
#: Values that are converted at once to cut a panel from a column of vectors.
VECTOR_VALUES = 1 << 19
_NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
#: What pandas calls a mixture of types, which may yet all be numbers, as True and 0 are.
_MIXTURES = {"mixed", "mixed-integer"}


def is_frame(data: Any) -> bool:
    """Tell whether this is a table, or something that should be turned into one."""
    if isinstance(data, np.ndarray) or interchange.is_foreign(data):  # Narwhals is slow to say no.
        return False
    return bool(
        nw.dependencies.is_into_dataframe(data)
        or nw.dependencies.is_polars_lazyframe(data)
        or nw.dependencies.is_dask_dataframe(data)
        or is_instance(data, "pyarrow", "RecordBatch")
    )


def open_frame(data: Any) -> Source:
    """Return the source for a table of numeric columns, or of one column of vectors."""
    if is_instance(data, "pyarrow", "RecordBatch"):
        import pyarrow

        data = pyarrow.table(data)
    # Narwhals visits each pandas column in Python, which is slow on wide tables.
    is_pandas = nw.dependencies.is_pandas_dataframe(data)
    table = data if is_pandas else nw.from_native(data)
    if isinstance(table, nw.LazyFrame):
        raise TypeError(
            "X is a lazy table. Pass X.collect(), X.to_dask_array() or an iterable of batches."
        )
    if table.shape[1] == 1 and table.shape[0] and _holds_vectors(table):
        return VectorSource.open(table)
    return PandasSource.open(table) if is_pandas else NarwhalsSource.open(table)


@dataclass(frozen=True, kw_only=True, eq=False)
class PandasSource(Source):
    """A pandas table of numeric columns."""

    #: Whether all columns have NumPy's dtypes, and which hold a mixture of Python numbers.
    plain: bool
    mixed: Host

    @classmethod
    def open(cls, table: Any) -> Self:
        from pandas.api.types import infer_dtype

        dtypes = table.dtypes.to_numpy()
        distinct, mixed = set(dtypes), np.zeros(len(dtypes), bool)
        if any(dtype.kind not in "fiub" for dtype in distinct):
            for index in np.flatnonzero([dtype.kind not in "fiub" for dtype in dtypes]):
                column = table.iloc[:, index]
                values = getattr(column.dtype, "categories", column)
                content = infer_dtype(values)
                mixed[index] = content in _MIXTURES and _all_numbers(values)
                if not mixed[index] and content not in _NUMBERS:
                    raise checks.not_numbers(f"Column {column.name!r} holds {content} values")
        names = {str(getattr(dtype, "subtype", dtype)).lower() for dtype in distinct}
        narrow = names <= {"float16", "float32", "halffloat[pyarrow]", "float[pyarrow]"}
        plain = all(isinstance(dtype, np.dtype) and dtype.kind != "O" for dtype in distinct)
        return cls(**_describe(table, table, narrow), plain=plain, mixed=mixed)

    def sample(self, n_rows: int) -> Array:
        length = len(self.frame)
        return self.read(slice(0, length, odd_stride(length, min(n_rows, length))), 0)

    def read(self, span: slice, axis: int) -> Array:
        part = self.frame.iloc[:, span] if axis else self.frame.iloc[span]
        if self.plain:
            return part.to_numpy(self.precision)
        mixed = self.mixed[span] if axis else self.mixed
        return _from_mixed(part, mixed) if mixed.any() else _from_nullable(part, self.precision)


@dataclass(frozen=True, kw_only=True, eq=False)
class NarwhalsSource(Source):
    """Any other table of numeric columns."""

    table: Any
    #: Whether all columns have the same floating-point dtype.
    plain: bool

    @classmethod
    def open(cls, table: Any) -> Self:
        # Narwhals translates each column's dtype, so it is shown one column of each.
        native = table.to_native()
        dtypes = native.schema.types if table.implementation.is_pyarrow() else native.dtypes
        first_columns: dict[Any, int] = {}
        for index, dtype in enumerate(dtypes):
            first_columns.setdefault(dtype, index)
        schema = table[:, list(first_columns.values())].schema
        for name, dtype in schema.items():
            if not (dtype.is_numeric() or dtype == nw.Boolean):
                raise checks.not_numbers(f"Column {name!r} holds {dtype} values")
        kinds = {str(dtype) for dtype in schema.values()}
        block_rows = max(min(TABLE_ROWS, TABLE_VALUES // max(table.shape[1], 1)), 1)
        return cls(
            **_describe(native, table, kinds <= {"Float16", "Float32"}),
            table=table,
            plain=kinds in ({"Float32"}, {"Float64"}),
            alignment=(block_rows, 1),
        )

    def read(self, span: slice, axis: int) -> Array:
        part = self.table[:, span] if axis else self.table[span]
        if not self.plain:
            part = part.select(nw.all().cast(nw.Float64))
        return part.to_numpy().astype(self.precision, copy=False)


@dataclass(frozen=True, kw_only=True, eq=False)
class VectorSource(Source):
    """A table whose one column holds a vector in each row."""

    table: Any

    @classmethod
    def open(cls, table: Any) -> Self:
        first = dense_array(_vectors(table, slice(0, 1), None))
        narrow = first.dtype.name in ("float16", "float32")
        return cls(
            table=table,
            n_rows=table.shape[0],
            n_columns=first.shape[1],
            precision="float32" if narrow else "float64",
            read_rate=TABLE_RATE,
        )

    def read(self, span: slice, axis: int) -> Array:
        if axis == 0:
            return interchange.to_host(dense_array(_vectors(self.table, span, self.n_columns)))
        cuts = spans(self.n_rows or 0, max(VECTOR_VALUES // self.n_columns, 1))
        return interchange.concatenate([self.read(cut, 0)[:, span].copy() for cut in cuts])


def _describe(frame: Any, table: Any, narrow: bool) -> dict[str, Any]:
    names = _names(table.columns)
    return {
        "n_rows": table.shape[0],
        "n_columns": table.shape[1],
        "precision": "float32" if narrow else "float64",
        "frame": frame,
        "names": names,
        "labels": as_labels(table.columns) if names is None else None,
        "read_rate": TABLE_RATE,
    }


def _holds_vectors(table: Any) -> bool:
    if isinstance(table, nw.DataFrame):
        return table.schema.dtypes()[0] in (nw.Array, nw.List)
    return isinstance(table.iloc[0, 0], np.ndarray | list | tuple)


def _vectors(table: Any, span: slice, width: int | None) -> Any:
    """Return some rows of a column of vectors, which must all have this width or the first's."""
    in_narwhals = isinstance(table, nw.DataFrame)
    column = table[span, 0] if in_narwhals else table.iloc[span, 0]
    native = column.to_native() if in_narwhals else column
    if is_instance(native, "pyarrow", "ChunkedArray") and not native.null_count:
        lists = native.combine_chunks()
        if hasattr(lists.type, "list_size"):  # One buffer, with no Python object for each row.
            return lists.flatten().to_numpy(zero_copy_only=False).reshape(len(lists), -1)
    rows = column.to_numpy()
    if rows.ndim == 2:
        return rows
    shape = np.shape(rows[0]) if width is None else (width,)
    for index, row in enumerate(rows):
        if np.shape(row) != shape:
            raise ValueError(
                f"Row {span.start + index} holds a vector of shape {np.shape(row)}, and the "
                f"first holds {shape}. Drop the rows that are missing or of another length."
            )
    return list(rows)


def _all_numbers(values: Any) -> bool:
    """Tell whether each of a pandas column's objects is a real number or is missing."""
    numbers = (Real, Decimal, np.bool_, type(np.ma.masked))
    kinds = set(map(type, values.dropna()))
    return np.timedelta64 not in kinds and all(issubclass(kind, numbers) for kind in kinds)


def _from_nullable(table: Any, precision: Precision) -> Array:
    return table.astype("Float64").to_numpy(precision, na_value=np.nan)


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
