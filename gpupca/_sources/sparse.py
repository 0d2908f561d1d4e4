"""SciPy and CuPy sparse matrices, as CSR blocks with no duplicate entries."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from .._arrays import dtypes, interchange
from .._arrays.memory import NEGLIGIBLE_BYTES
from .._arrays.types import Array, Host, all_in_range
from .._core.backend import Backend
from . import checks
from .source import Source

_FORMATS = ("csr", "csc")
#: A product of up to this many multiplications is too brief to repay cutting blocks for threads.
BRIEF_PRODUCT = 2e7
#: Turning CSC into CSR, or sorting its entries, takes as long as a product of this many columns.
REORDERING_WIDTH = 32


@dataclass(frozen=True, kw_only=True, eq=False)
class SparseSource(Source):
    """CSR is read in place by rows, and CSC by columns. Anything else is converted once."""

    matrix: Any
    #: The matrix's `indptr` on the host, once it is prepared.
    starts: Host | None = None

    @classmethod
    def open(cls, data: Any) -> Self:
        checks.check_matrix_shape(tuple(data.shape))
        if data.dtype.kind == "c":
            raise checks.not_numbers("Complex data not supported: X is complex")
        # Some libraries sort or sum the entries of a matrix that they are asked to convert.
        with interchange.at_home(data):
            matrix = data if getattr(data, "format", None) in _FORMATS else data.copy().tocsr()
        n_rows, n_columns = data.shape
        return cls(
            matrix=matrix,
            n_rows=n_rows,
            n_columns=n_columns,
            precision=dtypes.precision_of(data),
            example=np.empty(0) if interchange.on_host(matrix) else matrix.data,
            density=matrix.data.size / max(n_rows * n_columns, 1),
        )

    def with_columns(self, columns: Host) -> Self:
        """Return these columns alone. One sparse copy is quicker than a cut in each pass."""
        return self.open(interchange.take_columns(self.matrix, columns))

    def for_one_product(self, width: int) -> Array | None:
        matrix = self.matrix
        if not interchange.on_host(matrix) or 8 * matrix.shape[0] * width > NEGLIGIBLE_BYTES:
            return None
        refuse_damage(matrix)
        if self.n_stored() * width <= BRIEF_PRODUCT:
            return matrix
        needs_no_reordering = matrix.format == "csr" and matrix.has_canonical_format
        return None if needs_no_reordering or width > REORDERING_WIDTH else matrix

    def prepared(self, backend: Backend, axis: int) -> Self:
        matrix = self.matrix
        if interchange.on_host(matrix):
            refuse_damage(matrix)
        if matrix.format != _FORMATS[axis]:
            with interchange.at_home(matrix):
                private = matrix if interchange.on_host(matrix) else matrix.copy()
                matrix = private.asformat(_FORMATS[axis])
        return replace(self, matrix=matrix, starts=interchange.to_host(matrix.indptr))

    def read(self, span: slice, axis: int) -> Array:
        assert self.starts is not None
        matrix, length = self.matrix, span.stop - span.start
        first, last = int(self.starts[span.start]), int(self.starts[span.stop])
        with interchange.at_home(matrix):
            usable = axis == 0 and matrix.dtype == self.precision and matrix.has_canonical_format
            if usable and length == self.n_rows:
                return matrix
            parts = (
                matrix.data[first:last].astype(self.precision),
                matrix.indices[first:last].copy(),
                matrix.indptr[span.start : span.stop + 1] - first,
            )
            shape = (self.n_rows, length) if axis else (length, self.n_columns)
            block = type(matrix)(parts, shape=shape)
            if not matrix.has_canonical_format:
                block.sum_duplicates()
            return block.tocsr()


def refuse_damage(matrix: Any) -> None:
    """SciPy checks only the shapes of a matrix's arrays, and would write outside its own."""
    starts, across = matrix.indptr, matrix.shape[matrix.format == "csr"]
    ordered = all_in_range(starts, len(matrix.indices) + 1) and (starts[1:] >= starts[:-1]).all()
    if not (ordered and all_in_range(matrix.indices[: starts[-1]], across)):
        raise ValueError(
            f"X is a sparse matrix whose indices do not fit its shape {matrix.shape}. Build it "
            "again from the right arrays; X.check_format() names the wrong one."
        )
