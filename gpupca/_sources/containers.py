"""Telling what an unfamiliar object holds, from one item of it at most.

`np.asarray` is no test: it walks anything that can be indexed, and some objects have no bottom.
"""

from collections.abc import Iterator, Mapping, Sized, ValuesView
from contextlib import suppress
from itertools import islice
from numbers import Number
from typing import Any

import numpy as np
import scipy.sparse

from .._arrays import interchange
from .._arrays.types import Host, is_instance, is_sparse

#: What an object raises for a kind of index that it does not take.
_BAD_INDEX = (TypeError, ValueError, LookupError, NotImplementedError)
#: A message lists at most this many keys.
SHOWN_KEYS = 8


def is_xarray(data: Any) -> bool:
    """Tell whether this is one of xarray's wrappers around a single array."""
    return is_instance(data, "xarray", "DataArray") or is_instance(data, "xarray", "Variable")


def unwrap(data: Any) -> Any:
    """Return the array inside an xarray object, and anything else as it is."""
    return data.data if is_xarray(data) else data


def sparse_matrix(data: Any) -> Any:
    """Return a sparse matrix, or the one that a list of sparse rows makes, and else None."""
    if is_sparse(data):
        return data
    if isinstance(data, list | tuple) and data and all(is_sparse(x) and x.ndim == 1 for x in data):
        return scipy.sparse.vstack([row.reshape(1, -1) for row in data])
    return None


def dimensions(item: Any) -> int:
    """Return the length of the item's shape, or 0 if it has none."""
    refuse_nested(item)
    return len(getattr(item, "shape", None) or ())


def refuse_nested(item: Any) -> None:
    """Refuse PyTorch's nested tensors, which raise an internal error when asked for a shape."""
    if is_instance(item, "torch", "Tensor") and item.is_nested:
        raise TypeError(
            "X is a nested tensor, as inside a TransformerEncoder that is given a padding mask. "
            "Pass torch.cat(X.unbind()) with no mask: its padding is gone already."
        )


def converts_itself(data: Any) -> bool:
    """Tell whether NumPy can take this as an array without walking through it."""
    if hasattr(data, "__array__") or hasattr(data, "__array_interface__"):
        return True
    try:
        memoryview(data)
    except TypeError:
        return False
    return True


def is_keyed(data: Any) -> bool:
    """Tell whether this holds things by name, as a dict, a dataset or an open file does."""
    if isinstance(data, Mapping):
        return True
    if not hasattr(data, "__getitem__") or converts_itself(data):
        return False
    return callable(getattr(data, "keys", None)) or is_instance(data, "netCDF4", "Dataset")


def holds_rows(data: Any) -> bool:
    """Tell whether this is a sized sequence of rows or numbers, which `listed` can take."""
    if not isinstance(data, Sized) or isinstance(data, Iterator):
        return False
    with suppress(*_BAD_INDEX, StopIteration):
        first = _first(data)
        if hasattr(first, "shape"):
            return dimensions(first) < 2
        return _is_number(first) or (not is_keyed(first) and _is_number(_first(first)))
    return False


def _first(items: Any) -> Any:
    # Starting to iterate may start a loader's processes, or use up a stream.
    return next(iter(items)) if isinstance(items, ValuesView) else items[0]


def _is_number(item: Any) -> bool:
    return item is None or isinstance(item, Number) or getattr(item, "shape", None) == ()


def listed(rows: Any) -> list[Any]:
    """Return a sequence's items. One that is only indexed may never signal its end."""
    return list(islice(rows, len(rows)))


def store_sample(data: Any) -> Host | None:
    """Return a slice of few or no values if this is an array that is read by slicing, or None.

    Its dtype may not be the store's own, since netCDF scales packed integers as it reads them.
    """
    dtype = getattr(data, "dtype", None) if dimensions(data) else None
    if not isinstance(dtype, np.dtype) or dtype.kind == "O":
        return None
    held = isinstance(data, np.ndarray) or is_instance(data, "pandas", "Series")
    if held or is_sparse(data) or interchange.is_foreign(data):
        return None
    for length in (0, 1):  # An empty slice decodes no chunk, but not every store takes one.
        with suppress(*_BAD_INDEX):
            sample = read_store(data, (slice(0, length),) * len(data.shape))
            if sample.ndim == len(data.shape):
                return sample
    return None


def read_store(store: Any, index: tuple[slice, ...]) -> Host:
    """Return a part of a store as a NumPy array, with its mask if it comes with one."""
    part = store[index if len(index) > 1 else index[0]]
    if is_sparse(part):
        part = part.toarray()
    if not converts_itself(part):
        raise TypeError(f"A slice of X is of type {type(part).__name__}. Pass an array.")
    values: Host = np.asanyarray(part)
    return values


def not_a_matrix(data: Any, name: str) -> TypeError:
    """Return the error for an object that is no dense array, saying where its matrix may be."""
    if is_sparse(data):
        return TypeError(f"{name} is sparse, and must be dense here. Pass {name}.toarray().")
    problem = f"{name} is of type {type(data).__name__}, which is not an array."
    if "X" in dir(data) and not is_keyed(data):
        remedy = f"Pass the matrix that it holds: {name}.X, as in adata.raw.X."
    elif is_keyed(data):
        keys, key = _keys(data)
        remedy = f"Its keys are {keys}. Pass the entry that holds the values, as {name}[{key}]."
        if isinstance(data, dict):
            remedy += f" If each entry is a column, pass pandas.DataFrame({name})."
        elif is_instance(data, "xarray", "Dataset"):
            remedy += f" If each variable is a column, pass {name}.to_dataarray().T."
    else:
        remedy = "Pass the array that it holds, or a list of its rows."
    return TypeError(f"{problem} {remedy}")


def keyed_block(block: Any, index: int) -> TypeError:
    """Return the error for a batch that is a dict or the like."""
    keys, key = _keys(block)
    remedy = f"Pick the entry that holds the rows, as in (batch[{key}] for batch in X)."
    if isinstance(block, dict) and all(dimensions(value) < 2 for value in block.values()):
        remedy += (
            " If each entry is a column, pass map(pandas.DataFrame, X), or pandas.DataFrame(X) "
            "if each dict is one row."
        )
    return TypeError(
        f"Block {index} of X is of type {type(block).__name__}, with the keys {keys}. {remedy}"
    )


def _keys(data: Any) -> tuple[str, str]:
    """Return the first keys, and the one that is surely meant or else a placeholder, as code."""
    names = data.keys() if hasattr(data, "keys") else data.variables
    keys = list(islice(names, SHOWN_KEYS + 1))
    likely = keys
    if isinstance(data, dict):  # Looking at the entries of a file might read them.
        likely = [key for key, value in data.items() if dimensions(value) > 1] or keys
    shown = ", ".join(map(repr, keys[:SHOWN_KEYS])) + (", ..." if len(keys) > SHOWN_KEYS else "")
    return f"[{shown}]", repr(likely[0]) if len(likely) == 1 else "key"
