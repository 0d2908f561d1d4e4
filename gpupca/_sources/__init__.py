"""Where rows come from. `open_source` recognizes an input and checks it without reading."""

from collections import UserList, deque
from collections.abc import Iterable
from typing import Any

import numpy as np
import scipy.sparse

from .._core.arrays import is_sparse
from . import containers
from .arrays import ArraySource
from .dask import DaskSource
from .dense import dense_array
from .frames import FrameSource, is_frame
from .labels import coordinate_labels
from .source import Source, is_instance
from .sparse import SparseSource
from .stores import StoreSource
from .streams import BlockList, BlockStream, holds_blocks

#: Like a list, these have all their items in memory. Other sequences may load each when asked.
_LIKE_LISTS: tuple[type[Iterable[Any]], ...] = (deque, UserList, type({}.values()))


def is_one_shot(data: Any) -> bool:
    """Tell whether this is an iterable of blocks that a call may read only once."""
    held = (np.ndarray, list, tuple, str, bytes, set, range)
    if isinstance(data, held) or hasattr(data, "shape") or containers.converts_itself(data):
        return False
    iterable = hasattr(data, "__iter__") or hasattr(data, "__getitem__")
    if not iterable or is_frame(data) or containers.is_keyed(data):
        return False
    if isinstance(data, _LIKE_LISTS) and holds_blocks(list(data)):
        return False
    return not containers.holds_rows(data)


def open_source(data: Any) -> Source:
    """Return the source for any accepted input. Of a stream, this takes the first block."""
    if type(data) is np.ndarray:
        return open_matrix(data)
    if is_one_shot(data):
        return BlockStream(data, open_matrix)
    if isinstance(data, _LIKE_LISTS):
        data = list(data)
    if holds_blocks(data):
        return BlockList(data, open_matrix)
    if containers.is_xarray(data):
        return _labelled(open_source(data.data), data)
    if is_instance(data, "dask.array", "Array"):
        return DaskSource(data, open_matrix)
    return open_matrix(data)


def open_matrix(data: Any) -> Source:
    """Return the source for a single matrix, in memory or in a store."""
    if type(data) is np.ndarray and data.dtype.kind in "fiub":
        return ArraySource(data)
    if containers.is_xarray(data):
        return _labelled(open_matrix(data.data), data)
    if is_sparse(data):
        return SparseSource(data)
    if isinstance(data, list | tuple):
        if data and all(is_sparse(row) and row.ndim == 1 for row in data):
            return SparseSource(scipy.sparse.vstack([row.reshape(1, -1) for row in data]))
    elif is_frame(data):
        return FrameSource(data)
    elif (sample := containers.store_sample(data)) is not None:
        return StoreSource(data, sample)
    array = dense_array(data)
    if isinstance(array, np.ma.MaskedArray):
        # It is refused when read, since only then does a block or a chunk know its first row.
        return StoreSource(array, array.data)
    return ArraySource(array, mapped=isinstance(data, np.memmap))


def _labelled(source: Source, data: Any) -> Source:
    if is_instance(data, "xarray", "DataArray"):
        source.labels = coordinate_labels(data)
    return source
