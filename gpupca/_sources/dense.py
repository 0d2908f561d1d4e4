"""Turning any dense input into one array of real numbers, without losing a mask on the way."""

import struct
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain, starmap
from numbers import Number
from typing import Any

import numpy as np

from .._arrays import dtypes, interchange, tracing
from .._arrays.types import Array, Host, is_instance
from . import checks, containers

#: Items that `np.asarray` converts faithfully.
_SCALARS = (Number, np.generic, str, bytes, type(None))
#: NumPy's limit on dimensions. It ends the search of a list that holds itself.
MOST_DIMENSIONS = 64


def dense_array(data: Any, name: str = "X") -> Array:
    """Return an array of real numbers, which is a masked array only if some value is masked."""
    data = containers.unwrap(data)
    if is_instance(data, "dask.array", "Array"):
        raise checks.lazy(name)
    if isinstance(data, str | bytes) or hasattr(data, "__fspath__"):
        raise TypeError(f"{name} is {data!r}, not data. Open a file first, as by np.load.")
    array = _gather(data, name)
    if "complex" in dtypes.dtype_name(array) or getattr(array.dtype, "kind", "") == "c":
        raise checks.not_numbers(f"Complex data not supported: {name} is complex")
    if interchange.is_foreign(array):
        if is_instance(array, "torch", "Tensor") and str(array.layout) != "torch.strided":
            raise TypeError(
                f"{name} is a sparse tensor. Pass a SciPy or CuPy sparse matrix instead."
            )
        return array
    if array.dtype.kind == "O":
        return _from_objects(array, name)
    if array.dtype.kind not in "fiub" and dtypes.dtype_name(array) != "bfloat16":
        content = "text" if array.dtype.kind in "UST" else array.dtype
        raise checks.not_numbers(f"{name} holds {content} values")
    return _with_mask(np.asarray(array), np.ma.getmask(array))


def _with_mask(values: Host, mask: Any) -> Host:
    return np.ma.array(values, mask=mask) if mask is not np.ma.nomask and mask.any() else values


def _gather(data: Any, name: str) -> Array:
    """Return the values as one array, of any dtype."""
    if isinstance(data, list | tuple):
        if (matrix := _rows_of_floats(data)) is not None:
            return matrix
        return np.asarray(data) if _is_plain(data) else _stack(data, name)
    if isinstance(data, (np.ndarray, *_SCALARS)):
        return np.asanyarray(data)
    if interchange.is_foreign(data):
        return data
    if containers.sparse_matrix(data) is not None or containers.is_keyed(data):
        raise containers.not_a_matrix(data, name)
    if containers.store_sample(data) is not None:
        return containers.read_store(data, tuple(slice(0, length) for length in data.shape))
    if containers.converts_itself(data):
        return np.asanyarray(data)
    if containers.holds_rows(data) or isinstance(data, Sequence):
        return _gather(containers.listed(data), name)
    raise containers.not_a_matrix(data, name)


def _rows_of_floats(rows: Sequence[Any]) -> Host | None:
    """Convert even lists of Python's own numbers, in half of NumPy's time. Else return None."""
    if not (rows and set(map(type, rows)) <= {list, tuple} and rows[0]):
        return None
    if type(rows[0][0]) not in (float, int):
        return None
    with suppress(TypeError, ValueError, OverflowError, struct.error), np.errstate(all="ignore"):
        # A mask, a tensor or any other library's value would make the sum one of its own.
        if type(sum(map(sum, rows))) in (float, int):
            packed = bytearray().join(starmap(struct.Struct(f"{len(rows[0])}d").pack, rows))
            return np.frombuffer(packed).reshape(len(rows), -1)
    return None


def _is_plain(items: Sequence[Any]) -> bool:
    """Tell whether nested lists hold only scalars and ordinary NumPy arrays."""
    lists: Sequence[Iterable[Any]] = [items]
    for _ in range(MOST_DIMENSIONS):
        kinds = set(map(type, chain.from_iterable(lists))) - {float, int, np.ndarray}
        nested = [kind for kind in kinds if not issubclass(kind, _SCALARS)]
        if not nested:
            break
        if not all(issubclass(kind, list | tuple) for kind in nested):
            return False
        lists = [item for item in chain.from_iterable(lists) if isinstance(item, list | tuple)]
    return True


def _stack(items: Sequence[Any], name: str) -> Array:
    """Join items along a new first axis, in their own library if they share one."""
    parts = [
        _gather(containers.unwrap(item), f"{name}[{index}]") for index, item in enumerate(items)
    ]
    if _share_a_library(parts):
        if interchange.runs_portably(parts[0]) or any(map(tracing.needs_gradient, parts)):
            return interchange.concatenate([part[None, ...] for part in parts])
        # JAX would compile a program with an argument for each part.
        return interchange.like(np.stack([interchange.to_host(part) for part in parts]), parts[0])
    parts = [interchange.to_host(part) for part in parts]
    values = np.asarray([np.asarray(part) for part in parts])
    if values.dtype.names or not any(map(np.ma.is_masked, parts)):
        return values
    return _with_mask(values, np.array([np.ma.getmaskarray(part) for part in parts]))


def _share_a_library(parts: Sequence[Array]) -> bool:
    """Tell whether all are alike, on one device, and of a library other than NumPy and Dask."""
    if not all(map(interchange.is_foreign, parts)) or is_instance(parts[0], "dask.array", "Array"):
        return False
    kinds = {(type(x), tuple(x.shape), str(x.dtype), interchange.gpu_index(x)) for x in parts}
    return len(kinds) == 1


def _from_objects(array: Host, name: str) -> Array:
    """Convert an array of Python objects to float64."""
    objects, mask = np.asarray(array), np.ma.getmaskarray(array)
    first = objects[0] if objects.ndim == 1 and objects.size else None
    if isinstance(first, list | tuple) or containers.dimensions(first):  # A column of vectors.
        return dense_array(objects.tolist(), name)
    kinds = set(map(type, objects.flat))
    if type(np.ma.masked) in kinds:
        mask = mask | np.reshape([value is np.ma.masked for value in objects.flat], objects.shape)
    if mask.any():
        objects = np.where(mask, 0, objects)
    if any(issubclass(kind, str | bytes) for kind in kinds):  # NumPy would read "007" as 7.
        text = next((value for value in objects.flat if isinstance(value, str | bytes)), None)
        if text is not None:
            raise checks.not_numbers(f"{name} holds the text {text!r}")
    return _with_mask(objects.astype(float), mask)
