"""A piece of the standardized data, ``Z = sqrt(w) * (X - mean) / scale``, and its products."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

from .._arrays.types import DTYPES, Array, Host, Precision, is_sparse, spans
from . import sparse
from .backend import Backend

#: Rows in a tile that meets a thin matrix. Fewer fit the cache; more repay the matrix's traffic.
THIN_ROWS = 1024
#: Values in such a tile, or in its product with the matrix, past which it takes fewer rows.
THIN_VALUES = 1 << 22
#: Rows in a tile that a fitted model is applied to, and the values past which it takes fewer.
APPLIED_ROWS, APPLIED_VALUES = 256, 1 << 23


class Centring(NamedTuple):
    """A mean in two parts, and a scale. `None` stands for nothing to do."""

    #: Subtracted from the data, where it cancels exactly.
    shift: Array | None
    #: Subtracted from products.
    rest: Array | None
    inverse_scale: Array | None

    @classmethod
    def split(
        cls,
        anchor: Host,
        offset: Host | None,
        scale: Host | None,
        precision: Precision,
        shifted: Host | bool = True,
    ) -> Self:
        """Split the mean ``anchor + offset``, shifting only the columns that are marked."""
        mean = anchor if offset is None else anchor + offset
        dtype = DTYPES[precision]
        shift = (mean if shifted is True else mean * shifted).astype(dtype)
        rest = (mean - shift if offset is None else (anchor - shift) + offset).astype(dtype)
        return cls(
            shift if _has_nonzero(shift) else None,
            rest if _has_nonzero(rest) else None,
            None if scale is None else (1 / scale).astype(dtype),
        )

    def on(self, backend: Backend, columns: slice = slice(None)) -> Self:
        """Return these columns' part, on the back end."""
        shift, rest, inverse_scale = self
        return type(self)(
            None if shift is None else backend.asarray(shift[columns]),
            None if rest is None else backend.asarray(rest[columns]),
            None if inverse_scale is None else backend.asarray(inverse_scale[columns]),
        )

    def for_sparse(self, xp: Any, block: Array) -> Self:
        """Shift only the columns that are mostly stored, so that a CSR block at most doubles.

        In any other column the zeros are as far from the mean as it is large, and nothing cancels.
        """
        if self.shift is None:
            return self
        shift = self.shift * sparse.mostly_stored(xp, block)
        rest = self.shift - shift if self.rest is None else (self.shift - shift) + self.rest
        return type(self)(shift if shift.any() else None, rest, self.inverse_scale)


def _has_nonzero(values: Host) -> bool:
    return bool(values[0] or values.any())  # The first value nearly always tells.


class Tile:
    """Some rows or columns of Z, dense or sparse, formed only as far as a product needs.

    A tile may live in the back end's scratch buffer: finish with it before making the next.
    """

    def __init__(
        self,
        backend: Backend,
        block: Array,
        centring: Centring,
        precision: Precision,
        root_weights: Array | None = None,
        transposed: bool = False,
    ) -> None:
        self._is_sparse = is_sparse(block)
        if self._is_sparse:
            block = block if centring.shift is None else block.tocsr()
            centring = centring.for_sparse(backend.xp, block)
            self.block = sparse.subtract(backend, block, centring.shift, precision)
        else:
            self.block = backend.subtract(block, centring.shift, precision)
        self.backend, self.centring, self.precision = backend, centring, precision
        self.root_weights, self.transposed = root_weights, transposed

    def dense(self) -> Array:
        """Return the tile's entries."""
        rows = self.backend.densify(self.block)
        if self.centring.rest is not None:
            rows = self.backend.subtract(rows, self.centring.rest, self.precision)
        if self.centring.inverse_scale is not None:
            rows = rows * self.centring.inverse_scale
        if self.root_weights is not None:
            rows = rows * self.root_weights[:, None]
        return rows.T if self.transposed else rows

    def times(self, matrix: Array) -> Array:
        """Return ``tile @ matrix``."""
        return self._sum_over_rows(matrix) if self.transposed else self._sum_over_columns(matrix)

    def transposed_times(self, matrix: Array) -> Array:
        """Return ``tile.T @ matrix``."""
        return self._sum_over_columns(matrix) if self.transposed else self._sum_over_rows(matrix)

    def normal_times(self, matrix: Array) -> Array:
        """Return ``tile.T @ tile @ matrix``."""
        rest, inverse_scale = self.centring.rest, self.centring.inverse_scale
        if self.transposed or self.root_weights is not None:
            return self.transposed_times(self.times(matrix))
        if inverse_scale is not None:
            matrix = matrix * inverse_scale[:, None]
        offset = self.backend.xp.zeros_like(matrix[0, :]) if rest is None else rest @ matrix
        return self._centred_and_scaled(*self.backend.normal_product(self.block, matrix, offset))

    def _sum_over_columns(self, matrix: Array) -> Array:
        if self.centring.inverse_scale is not None:
            matrix = matrix * self.centring.inverse_scale[:, None]
        product = self.backend.product(self.block, matrix)
        if self.centring.rest is not None:
            product = self.backend.add_to_rows(product, -(self.centring.rest @ matrix))
        if self.root_weights is not None:
            product *= self.root_weights[:, None]
        return product

    def _sum_over_rows(self, matrix: Array) -> Array:
        if self.root_weights is not None:
            matrix = matrix * self.root_weights[:, None]
        return self._centred_and_scaled(matrix, self.backend.product(self.block.T, matrix))

    def _centred_and_scaled(self, matrix: Array, product: Array) -> Array:
        """Finish the product of the block's transpose with a matrix."""
        if self.centring.rest is not None:
            sums = self.backend.xp.ones_like(matrix[:, 0]) @ matrix
            rest = self.centring.rest  # The correction is formed in the product's own layout.
            product -= rest[:, None] * sums if self._is_sparse else (sums[:, None] * rest).T
        if self.centring.inverse_scale is not None:
            product *= self.centring.inverse_scale[:, None]
        return product


def cut_to_fit(
    backend: Backend, block: Array, axis: int, width: int, *, dense: bool
) -> Iterable[slice]:
    """Cut a block along `axis` into tiles that each meet a matrix of `width` columns."""
    length, across = block.shape[axis], block.shape[1 - axis]
    if dense and width == across:
        return backend.chunks(length, across, backend.scatter_rows(across))
    if is_sparse(block) and not dense:  # Only its products are dense.
        return spans(length, max(THIN_VALUES // width, 1))
    return backend.chunks(length, across, min(THIN_ROWS, max(THIN_VALUES // across, width)))


def cut_to_apply(backend: Backend, block: Array, width: int, *, dense: bool) -> Iterable[slice]:
    """Cut a block's rows into tiles for a fitted model, whose results have `width` columns."""
    n_rows, n_columns = block.shape
    fewest = min(APPLIED_ROWS, APPLIED_VALUES // (n_columns + 1) + 1)
    if is_sparse(block) and not dense:  # It is slow to cut, and needs no scratch.
        fewest = n_rows
    return backend.chunks(n_rows, max(n_columns, width), fewest)
