"""Where rows come from. `open_source` recognizes an input and checks it without reading."""

from typing import Any

import numpy as np

from .._core.arrays import is_sparse
from .arrays import ArraySource
from .dask import DaskSource
from .frames import FrameSource, is_frame
from .source import Source, is_instance
from .sparse import SparseSource
from .streams import BlockList, BlockStream, holds_blocks


def is_one_shot(data: Any) -> bool:
    """Tell whether this is an iterable of blocks that a call may read only once."""
    held = (np.ndarray, list, tuple, str, bytes, dict, set, range)
    if isinstance(data, held) or hasattr(data, "shape") or hasattr(data, "__array__"):
        return False
    iterable = hasattr(data, "__iter__") or hasattr(data, "__getitem__")
    return iterable and not is_frame(data)


def open_source(data: Any) -> Source:
    """Return the source for any accepted input. Of a stream, this takes the first block."""
    if holds_blocks(data):
        return BlockList(data, open_matrix)
    if is_one_shot(data):
        return BlockStream(data, open_matrix)
    if is_instance(data, "xarray", "DataArray"):
        data = data.data
    if is_instance(data, "dask.array", "Array"):
        return DaskSource(data, open_matrix)
    return open_matrix(data)


def open_matrix(data: Any) -> Source:
    """Return the source for a single matrix, in memory or in a store."""
    if type(data) is not np.ndarray:
        if is_sparse(data):
            return SparseSource(data)
        if is_frame(data):
            return FrameSource(data)
    return ArraySource(data)
