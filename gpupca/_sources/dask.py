"""Dask arrays. Their chunks are read by Dask's workers, each as a source of its own."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from .._arrays import dtypes, interchange
from .._arrays.types import Host
from . import checks, containers
from .source import STORAGE_RATE, Source

#: A guess at the density of sparse chunks, which only affects the choice of solver.
ASSUMED_DENSITY = 0.05


@dataclass(frozen=True, kw_only=True, eq=False)
class DaskSource(Source):
    """A 2-D Dask array of dense or sparse chunks."""

    array: Any

    @classmethod
    def open(cls, array: Any) -> Self:
        checks.check_matrix_shape(array.shape)
        if array.dtype.kind not in "fiub":
            raise checks.not_numbers(f"X holds {array.dtype} values")
        if np.isnan(array.shape[1]):
            array = with_chunk_sizes(array)
        return cls(
            array=array,
            n_rows=None if np.isnan(array.shape[0]) else array.shape[0],
            n_columns=array.shape[1],
            precision=dtypes.precision_of(array),
            density=None if containers.sparse_matrix(array._meta) is None else ASSUMED_DENSITY,
            read_rate=STORAGE_RATE,  # Its chunks may be read or computed afresh in each pass.
        )

    def with_columns(self, columns: Host) -> Self:
        """Return these columns alone."""
        if self.density is None:
            return self.open(self.array[:, columns])
        rows = self.array.rechunk({1: -1})  # Dask cannot index sparse chunks itself.
        chunks = (rows.chunks[0], (len(columns),))
        take = partial(interchange.take_columns, columns=columns)
        return self.open(rows.map_blocks(take, chunks=chunks, meta=rows._meta))

    def counted(self) -> Self:
        if self.n_rows is not None:
            return self
        array = with_chunk_sizes(self.array)
        return replace(self, array=array, n_rows=array.shape[0])


def with_chunk_sizes(array: Any) -> Any:
    """Return the array with its shape computed, and leave the caller's as it is."""
    return array.copy().compute_chunk_sizes()
