"""Sparse matrices that stay in an .h5ad file or a Zarr store, in AnnData's format."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse

from .._arrays import dtypes
from .._arrays.types import BYTES, Array, Host, is_instance, spans
from . import checks
from .source import STORAGE_RATE
from .sparse import refuse_damage
from .stores import ChunkedSource

_KINDS = {"csr_matrix": scipy.sparse.csr_array, "csc_matrix": scipy.sparse.csc_array}
#: The stored values that are read at once, when blocks run across the stored rows or columns.
SCANNED_VALUES = 1 << 22


def sparse_group(data: Any) -> Any:
    """Return the group that holds a backed sparse matrix, if this is one or is such a group."""
    if any(is_instance(data, "anndata.abc", name) for name in ("CSRDataset", "CSCDataset")):
        return data.group
    is_group = is_instance(data, "h5py", "Group") or is_instance(data, "zarr", "Group")
    return data if is_group and data.attrs.get("encoding-type") in _KINDS else None


@dataclass(frozen=True, kw_only=True, eq=False)
class BackedSparseSource(ChunkedSource):
    """CSR is read by rows, and CSC by columns. The other way, each slab scans the whole file."""

    values: Any
    indices: Any
    starts: Host
    #: The axis along which the values are stored in order.
    major: int

    stays_on_disk = True

    @classmethod
    def open(cls, group: Any) -> Self:
        values, shape = group["data"], [int(length) for length in group.attrs["shape"]]
        if values.dtype.kind not in "fiub":
            raise checks.not_numbers(f"X holds {values.dtype} values")
        major = int(group.attrs["encoding-type"] == "csc_matrix")
        return cls(
            values=values,
            indices=group["indices"],
            starts=group["indptr"][:],
            major=major,
            n_rows=shape[0],
            n_columns=shape[1],
            precision=dtypes.precision_of(values),
            density=values.shape[0] / max(shape[0] * shape[1], 1),
            read_rate=STORAGE_RATE,
            alignment=(max(shape[0], 1), 1) if major else (1, max(shape[1], 1)),
        )

    def screened(self, check: Callable[[Any], None]) -> Self:
        check(self.values)
        return self

    def read(self, span: slice, axis: int) -> Array:
        if axis == self.major:
            return self._stored(span).tocsr()
        length = len(self.starts) - 1
        cuts = spans(length, max(SCANNED_VALUES * length // max(int(self.starts[-1]), 1), 1))
        parts = [self._stored(cut)[(slice(None), span) if axis else span] for cut in cuts]
        return (scipy.sparse.hstack if self.major else scipy.sparse.vstack)(parts).tocsr()

    def _stored(self, span: slice) -> Array:
        """Return some of the stored rows or columns."""
        starts = self.starts[span.start : span.stop + 1]
        stored, length = slice(int(starts[0]), int(starts[-1])), span.stop - span.start
        indices = self.indices[stored]
        # SciPy would widen the indices to suit the starts.
        starts = (starts - starts[0]).astype(
            np.result_type(indices, np.min_scalar_type(-len(indices) - 1))
        )
        parts = self.values[stored].astype(self.precision, copy=False), indices, starts
        if self.major:
            block = scipy.sparse.csc_array(parts, shape=(self.n_rows, length))
        else:
            block = scipy.sparse.csr_array(parts, shape=(length, self.n_columns))
        refuse_damage(block)
        block.sum_duplicates()
        return block

    def _bytes(self, length: int, axis: int) -> int:
        # A slab is held in parts, joined, and turned to CSR.
        each = 3 * (BYTES[self.precision] + 4) * (self.density or 0)
        return max(int(length * (self.length(1 - axis) or 1) * each), 1)
