"""Where rows come from. `open_source` recognizes an input and checks it without reading."""

from collections import UserList, deque
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .._arrays.types import is_instance
from . import containers
from .arrays import ArraySource
from .backed import BackedSparseSource, sparse_group
from .dask import DaskSource
from .dense import dense_array
from .frames import is_frame, open_frame
from .labels import coordinate_labels
from .source import Source
from .sparse import SparseSource
from .stores import StoreSource
from .streams import BlockList, BlockStream, Opener, finite_items, holds_blocks, unpack

#: Like a list, these have all their items in memory. Other sequences may load each when asked.
_LIKE_LISTS: tuple[type[Iterable[Any]], ...] = (deque, UserList, type({}.values()))
#: Bytes a second at which a masked array becomes a plain one.
MASKED_RATE = 2e9


def is_one_shot(data: Any) -> bool:
    """Tell whether this is an iterable of blocks that a call may read only once."""
    containers.refuse_nested(data)
    held = (np.ndarray, list, tuple, str, bytes, set, range)
    if isinstance(data, held) or hasattr(data, "shape") or containers.converts_itself(data):
        return False
    iterable = hasattr(data, "__iter__") or hasattr(data, "__getitem__")
    if not iterable or is_frame(data) or containers.is_keyed(data):
        return False
    if isinstance(data, _LIKE_LISTS) and holds_blocks(list(data)):
        return False
    return not containers.holds_rows(data)


def blocks_of(data: Any) -> Iterable[Any] | None:
    """Return the matrices of a list or a stream of blocks, and None for any other input."""
    if is_one_shot(data) or holds_blocks(list(data) if isinstance(data, _LIKE_LISTS) else data):
        return map(unpack, finite_items(data))
    return None


def _as_it_is(open_2d: Opener, data: Any) -> Source:
    return open_2d(data)


def open_source(data: Any, reshape: Callable[[Opener, Any], Source] = _as_it_is) -> Source:
    """Return the source for any accepted input. Of a stream, this takes the first block.

    `reshape` opens X, or each of its blocks, with the help of a function that opens matrices.
    """
    if type(data) is np.ndarray:
        return reshape(open_matrix, data)
    if is_one_shot(data):
        return BlockStream.open(data, partial(reshape, open_matrix))
    if isinstance(data, _LIKE_LISTS):
        data = list(data)
    if holds_blocks(data):
        return BlockList.open(data, partial(reshape, open_matrix))
    return reshape(_open_whole, data)


def _open_whole(data: Any) -> Source:
    """Do as `open_matrix`, for an X that may also be lazy."""
    if containers.is_xarray(data):
        return _labelled(_open_whole(data.data), data)
    if is_instance(data, "anndata", "AnnData"):
        return _annotated(_open_whole, data)
    if is_instance(data, "dask.array", "Array"):
        return DaskSource.open(data)
    return open_matrix(data)


def open_matrix(data: Any) -> Source:
    """Return the source for a single matrix, in memory or in a store."""
    if type(data) is np.ndarray and data.dtype.kind in "fiub":
        return ArraySource.open(data)
    if containers.is_xarray(data):
        return _labelled(open_matrix(data.data), data)
    if is_instance(data, "anndata", "AnnData"):
        return _annotated(open_matrix, data)
    if (group := sparse_group(data)) is not None:
        return BackedSparseSource.open(group)
    if (matrix := containers.sparse_matrix(data)) is not None:
        return SparseSource.open(matrix)
    listed = isinstance(data, list | tuple)
    if not listed and is_frame(data):
        return open_frame(data)
    if not listed and (sample := containers.store_sample(data)) is not None:
        return StoreSource.open(data, sample)
    array = dense_array(data)
    if isinstance(array, np.ma.MaskedArray):
        # Only when it is read is it known whether gaps are taken, and what row a block starts at.
        return replace(StoreSource.open(array, array.data), read_rate=MASKED_RATE)
    return ArraySource.open(array, mapped=isinstance(data, np.memmap))


def _annotated(open_2d: Opener, data: Any) -> Source:
    """Return the source for an AnnData's matrix, with its variables' names."""
    import pandas

    if (matrix := data.X) is None:
        raise ValueError("The AnnData has no X. Pass one of its layers, as adata.layers[name].")
    frame = pandas.DataFrame(np.empty((0, data.n_vars)), columns=data.var_names)
    return replace(open_2d(matrix), names=np.array(frame.columns, object), frame=frame)


def _labelled(source: Source, data: Any) -> Source:
    if is_instance(data, "xarray", "DataArray"):
        return replace(source, labels=coordinate_labels(data))
    return source
