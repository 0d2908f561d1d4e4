"""Refusing an `out` that is the input under another name."""

import gc
import os
from collections import UserList, deque
from collections.abc import Iterator, ValuesView
from contextlib import suppress
from functools import partial
from numbers import Number
from typing import Any

import numpy as np

from .._arrays.addresses import has_addresses
from .._arrays.types import is_instance
from . import regions

#: Libraries whose objects are Python wrappers around arrays, stores and one another.
WRAPPERS = frozenset({"anndata", "cupyx", "dask", "pandas", "scipy", "xarray"})


class Footprint:
    """The memory, files and data sets that writing to `out` would change. It can be pickled."""

    def __init__(self, out: Any) -> None:
        if is_instance(out, "xarray", "DataArray"):  # It may share coordinates with X.
            out = out.data
        self._regions = list(_regions(out, regions.Maps(), written=True))

    def refuse_overlap(self, X: Any) -> None:
        """Raise if any part of X lies there. X is not read, computed or iterated over."""
        # Memory is a single region, and only something more can be reached through a memory map.
        maps = regions.Maps() if len(self._regions) > 1 else None
        for region in _regions(X, maps, written=False):
            if any(region.meets(own) for own in self._regions):
                raise ValueError(
                    "out shares memory or storage with X, which is never written to. Pass another "
                    "array or data set."
                )


def _regions(data: Any, maps: regions.Maps | None, *, written: bool) -> Iterator[regions.Region]:
    """Yield the regions of all the arrays and stores that `data` is, or holds."""
    waiting, seen = [data], {}
    while waiting:
        item = waiting.pop()
        if id(item) in seen or _is_scalar(item):
            continue
        seen[id(item)] = item  # Kept alive, so that no other object takes its id.
        if (contents := _contents(item)) is not None:
            waiting.extend(contents)
        elif is_instance(item, "h5py", "Dataset"):
            yield from regions.in_hdf5(item)
        elif is_instance(item, "zarr", "Array"):
            yield regions.in_zarr(item)
        elif has_addresses(item):
            yield regions.in_memory(item)
            if maps is not None:
                yield from maps.in_file(item, written=written)
        elif hasattr(item, "shape"):
            # With no address to go by, as on Apple's MPS, all views of one tensor count as one.
            base = getattr(item, "_base", None)
            yield regions.Region((os.getpid(), id(item if base is None else base)))


def _is_scalar(item: Any) -> bool:
    return isinstance(item, str | bytes | Number | np.generic | type | None)


def _contents(item: Any) -> list[Any] | None:
    """Return what a container holds, without copying any values, and None for anything else."""
    if isinstance(item, np.ndarray):
        if item.dtype != object:
            return None
        return [] if item.size and _is_scalar(item.flat[0]) else list(item.flat)
    if isinstance(item, memoryview):
        return [np.asarray(item)]
    if isinstance(item, list | deque | UserList | ValuesView):
        # A row of numbers is not worth a look at each.
        return [] if isinstance(next(iter(item), None), Number) else list(item)
    libraries = {str(kind.__module__).partition(".")[0] for kind in type(item).__mro__}
    if isinstance(item, tuple | dict | partial) or libraries & WRAPPERS:
        return gc.get_referents(item)
    if "pyarrow" in libraries:
        return _arrow_contents(item)
    if "polars" in libraries:
        return _polars_contents(item)
    return None


def _arrow_contents(item: Any) -> list[Any]:
    import pyarrow

    if isinstance(item, pyarrow.Table | pyarrow.RecordBatch):
        return list(item.columns)
    if isinstance(item, pyarrow.ChunkedArray):
        return list(item.chunks)
    if isinstance(item, pyarrow.ExtensionArray):
        return [item.storage]
    if not (isinstance(item, pyarrow.Array) and len(item)):
        return []
    if pyarrow.types.is_floating(item.type) or pyarrow.types.is_integer(item.type):
        values = np.frombuffer(item.buffers()[1], np.uint8)
        width = item.type.byte_width
        return [values[item.offset * width : (item.offset + len(item)) * width]]
    return [item.flatten()] if pyarrow.types.is_nested(item.type) else []


def _polars_contents(item: Any) -> list[Any]:
    import polars

    if isinstance(item, polars.DataFrame):
        return [chunk for column in item.get_columns() for chunk in column.get_chunks()]
    if isinstance(item, polars.Series):
        values = item.explode() if item.dtype == polars.List else item
        with suppress(RuntimeError):  # What NumPy cannot view did not come from an array.
            return [values.to_numpy(allow_copy=False)]
    return []
