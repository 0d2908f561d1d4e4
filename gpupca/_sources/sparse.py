"""SciPy and CuPy sparse matrices, as CSR blocks with no duplicate entries."""

from typing import Any

from .._backends import interchange
from .._backends.portable import Backend
from .._core.arrays import Array
from . import checks
from .source import Source

#: Cutting a block costs half as much as multiplying by it, so an iteration keeps this many values.
KEPT_VALUES = 20_000_000


class SparseSource(Source):
    """CSR is read in place by rows, and CSC by columns. Anything else is converted once."""

    def __init__(self, data: Any) -> None:
        checks.check_matrix_shape(tuple(data.shape))
        if data.dtype.kind == "c":
            raise checks.not_numbers("Complex data not supported: X is complex")
        # Some libraries sort or sum the entries of a matrix that they are asked to convert.
        compressed = getattr(data, "format", None) in ("csr", "csc")
        with interchange.at_home(data):
            self.matrix = data if compressed else data.copy().tocsr()
        self.rows, self.columns = data.shape
        self.dtype = interchange.precision_of(data)
        self.density = self.matrix.data.size / max(data.shape[0] * data.shape[1], 1)
        if not interchange.on_host(self.matrix):
            self.example = self.matrix.data
        self._by_axis: dict[int, Any] = {}
        self._kept: dict[tuple[int, int, int], Array] = {}
        self._room = 0

    def expect_iteration(self) -> None:
        self._room = KEPT_VALUES

    def reads(self, backend: Backend, size: int, axis: int) -> Any:
        self._compressed(axis)  # Here, so that workers do not each convert it.
        return super().reads(backend, size, axis)

    def _compressed(self, axis: int) -> Any:
        if axis not in self._by_axis:
            matrix, wanted = self.matrix, ("csr", "csc")[axis]
            if matrix.format != wanted:
                with interchange.at_home(matrix):
                    private = matrix if interchange.on_host(matrix) else matrix.copy()
                    matrix = private.asformat(wanted)
            self._by_axis[axis] = matrix, interchange.to_host(matrix.indptr)
        return self._by_axis[axis]

    def read(self, backend: Backend, span: slice, axis: int) -> Array:
        key = axis, span.start, span.stop
        if key in self._kept:
            return self._kept[key]
        matrix, starts = self._compressed(axis)
        first, last, length = (
            int(starts[span.start]),
            int(starts[span.stop]),
            span.stop - span.start,
        )
        keep = last - first < self._room
        # A GPU's back end has its own, exact, cast.
        dtype = "float64" if keep and interchange.on_host(matrix) else self.dtype
        with interchange.at_home(matrix):
            usable = axis == 0 and matrix.dtype == dtype and matrix.has_canonical_format
            if usable and length == self.rows:
                return matrix
            parts = (
                matrix.data[first:last].astype(dtype),
                matrix.indices[first:last].copy(),
                matrix.indptr[span.start : span.stop + 1] - first,
            )
            block = type(matrix)(
                parts, shape=(self.rows, length) if axis else (length, self.columns)
            )
            if not matrix.has_canonical_format:
                block.sum_duplicates()
            block = block.tocsr()
        if keep:
            self._kept[key], self._room = block, self._room - (last - first)
        return block
