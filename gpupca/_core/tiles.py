"""A piece of the standardized data, ``Z = sqrt(w) * (X - mean) / scale``, and its products."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from .arrays import Array, Device, Host, Precision, is_sparse

#: A mean within this many standard deviations can be taken out of a product afterwards, which
#: saves a third of the time and costs four bits. A larger one is subtracted first.
SMALL_MEAN = 16.0


@dataclass(frozen=True)
class Centring:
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
        dtype: Precision,
        explicit: Host | bool = True,
    ) -> Self:
        """Split the mean ``anchor + offset``, shifting only the columns marked `explicit`."""
        mean = anchor if offset is None else anchor + offset
        shift = (mean if explicit is True else mean * explicit).astype(dtype)
        rest = (mean - shift if offset is None else (anchor - shift) + offset).astype(dtype)
        return cls(
            shift if np.count_nonzero(shift) else None,
            rest if np.count_nonzero(rest) else None,
            None if scale is None else (1 / scale).astype(dtype),
        )

    def on(self, device: Device, columns: slice = slice(None)) -> Self:
        """Return these columns' part, on the device."""
        if device.xp is np and columns.stop is None:
            return self
        parts = (self.shift, self.rest, self.inverse_scale)
        return type(self)(*[None if x is None else device.asarray(x[columns]) for x in parts])

    def for_sparse(self, xp: Any, block: Array) -> Self:
        """Shift only the columns that are mostly stored, so that a CSR block at most doubles.

        In any other column the zeros are as far from the mean as it is large, and nothing cancels.
        """
        length, width = block.shape
        stored = xp.bincount(block.indices, minlength=width) if block.indices.size else 0
        shift = self.shift * (2 * stored > length)
        rest = self.shift - shift if self.rest is None else (self.shift - shift) + self.rest
        return type(self)(shift if shift.any() else None, rest, self.inverse_scale)


class Tile:
    """Some rows or columns of Z, dense or sparse, formed only as far as a product needs.

    A tile may live in the back end's scratch buffer: finish with it before making the next.
    """

    def __init__(
        self,
        device: Device,
        block: Array,
        centring: Centring,
        dtype: Precision,
        root_weights: Array | None = None,
        transposed: bool = False,
    ) -> None:
        if centring.shift is not None and is_sparse(block):
            centring = centring.for_sparse(device.xp, block)
        self.device, self.centring, self.dtype = device, centring, dtype
        self.root_weights, self.transposed = root_weights, transposed
        self.block = device.subtract(block, centring.shift, dtype)

    def dense(self) -> Array:
        """Return the tile's entries."""
        rows = self.device.densify(self.block)
        if self.centring.rest is not None:
            rows = self.device.subtract(rows, self.centring.rest, self.dtype)
        if self.centring.inverse_scale is not None:
            rows = rows * self.centring.inverse_scale
        if self.root_weights is not None:
            rows = rows * self.root_weights[:, None]
        return rows.T if self.transposed else rows

    def times(self, matrix: Array) -> Array:
        """Return ``tile @ matrix``."""
        return self._left(matrix) if self.transposed else self._right(matrix)

    def transposed_times(self, matrix: Array) -> Array:
        """Return ``tile.T @ matrix``."""
        return self._right(matrix) if self.transposed else self._left(matrix)

    def _right(self, matrix: Array) -> Array:
        if self.centring.inverse_scale is not None:
            matrix = matrix * self.centring.inverse_scale[:, None]
        product = _multiply(self.block, matrix)
        if self.centring.rest is not None:
            product -= self.centring.rest @ matrix
        if self.root_weights is not None:
            product *= self.root_weights[:, None]
        return product

    def _left(self, matrix: Array) -> Array:
        if self.root_weights is not None:
            matrix = matrix * self.root_weights[:, None]
        product = _multiply(self.block.T, matrix)
        if self.centring.rest is not None:
            sums = self.device.xp.ones_like(matrix[:, 0]) @ matrix
            rest = self.centring.rest  # The correction is formed in the product's own layout.
            product -= rest[:, None] * sums if is_sparse(self.block) else (sums[:, None] * rest).T
        if self.centring.inverse_scale is not None:
            product *= self.centring.inverse_scale[:, None]
        return product


def _multiply(block: Array, thin: Array) -> Array:
    # BLAS is about a fifth faster when the thin matrix comes first.
    return block @ thin if is_sparse(block) else (thin.T @ block.T).T
