"""The CPU back end, with compiled kernels for the work on which BLAS and SciPy can be beaten."""

from dataclasses import replace

import numpy as np

from ..._arrays.types import Array, Host, Precision
from ..._core.sparse import subtract
from ..._core.spectrum import private_generator
from ..._core.tuning import Rates
from .. import integers
from ..cpu import CpuBackend
from . import gaps, products, scatter, sparse, sparse_scatter
from .compiler import has_whole_rows
from .processor import Target, targets

#: A dense product's kernel beats BLAS for up to this many columns, and rows at least this long.
THINNEST, SHORTEST_ROW = 16, 192
#: A sparse one holds its sums in registers for up to this many columns.
THINNEST_SPARSE = 32
#: The kernels' speeds, as multiples of BLAS's and SciPy's.
INT16_GAIN, SPARSE_GAIN = 1.7, 3.0
#: A product of two stored values takes as long as this many operations of a dense float64 scatter.
SPARSE_PRODUCT_COST = 36
#: A sparse column is shifted if its mean is more than this share of its squares.
MOST_MEAN_SHARE = 0.8


class SimdBackend(CpuBackend):
    """`target` is the set of instructions, by default the best that the processor has."""

    tuning = replace(
        CpuBackend.tuning, int16_gain=INT16_GAIN, sparse_product_cost=SPARSE_PRODUCT_COST
    )
    dither_noise = scatter.CHUNK_ROWS**0.5 / scatter.LARGEST_NORM / 2

    def __init__(self, target: Target | None = None) -> None:
        super().__init__()
        self.target = target or targets()[-1]
        if self.target not in targets():
            raise ValueError(f"This processor lacks {self.target.name}.")

    def rates(self) -> Rates:
        rates = super().rates()
        return replace(rates, sparse=SPARSE_GAIN * rates.sparse)

    def dithered_sums(self, block: Array, shift: Array, seed: int) -> tuple[Array, Array, Host]:
        if not (_has_whole_lines(block) and block.dtype == np.float32):
            block = np.array(block, "float32", order="C")
        columns, product = scatter.shifted_sums(
            self.target, block, shift, with_scatter=True, rng=private_generator(seed)
        )
        return columns.sums, product, (columns.widest_step / 2) ** 2

    def shifted_sums(
        self,
        block: Array,
        shift: Array,
        root_weights: Array | None,
        precision: Precision,
        with_scatter: bool,
    ) -> tuple[Array, Array, Array | None]:
        if root_weights is None and _has_whole_lines(block):
            if block.itemsize == 1 and integers.can_shift(block, shift):
                columns, product = scatter.shifted_sums(
                    self.target, block, shift, with_scatter=with_scatter
                )
                return columns.sums, product if with_scatter else columns.squares, None
            if block.dtype == np.float32 and precision == "float32" and not with_scatter:
                columns, _ = scatter.shifted_sums(self.target, block, shift, with_scatter=False)
                return columns.sums, columns.squares, columns.peak
        if with_scatter and precision == "float64" and _suits_sparse_scatter(block):
            return *self._sparse_sums(block, shift, root_weights), None
        return super().shifted_sums(block, shift, root_weights, precision, with_scatter)

    def _sparse_sums(
        self, block: Array, shift: Host, root_weights: Host | None
    ) -> tuple[Host, Host]:
        """Shift only the columns whose means would cancel. Correct the products for the rest."""
        weights = np.ones(block.shape[0]) if root_weights is None else root_weights**2
        sums, product = sparse_scatter.sparse_scatter(self.target, block, weights)
        total = weights.sum()
        applied = shift * (sums * sums > MOST_MEAN_SHARE * total * product.diagonal())
        if applied.any():
            del product
            rows = subtract(self, block, applied, "float64")
            sums, product = sparse_scatter.sparse_scatter(self.target, rows, weights)
        shifted_sums = sums - total * (shift - applied)
        self.add_outer(product, sums / total**0.5, -1)
        self.add_outer(product, shifted_sums / total**0.5, +1)
        return shifted_sums, product

    def observed_sums(self, block: Array, shift: Array, weights: Array | None) -> Array:
        if weights is None and has_whole_rows(block) and block.dtype == shift.dtype:
            return gaps.observed_sums(self.target, block, shift)
        return super().observed_sums(block, shift, weights)

    def fill(self, rows: Array, values: Array) -> Array:
        values = np.broadcast_to(values, rows.shape)
        if not (has_whole_rows(rows) and has_whole_rows(values)):
            return super().fill(rows, values)
        out = self._memory((rows.size + self.target.lanes) * rows.itemsize, "fill")
        return gaps.fill(self.target, rows, values, out.view(rows.dtype))

    def product(self, block: Array, thin: Array) -> Array:
        if _suits_sparse_kernel(block, thin):
            return sparse.sparse_product(self.target, block, thin)
        if self._suits_dense_kernel(block, thin):
            return products.rows_times(self.target, block, thin)
        if self._suits_dense_kernel(block.T, thin):
            return products.columns_times(self.target, block.T, thin)
        return super().product(block, thin)

    def normal_product(self, block: Array, thin: Array, offset: Array) -> tuple[Array, Array]:
        if _suits_sparse_kernel(block, thin):
            return sparse.sparse_products(self.target, block, thin, offset)
        if self._suits_dense_kernel(block, thin):
            return products.dense_normal_product(self.target, block, thin, offset)
        return super().normal_product(block, thin, offset)

    def _suits_dense_kernel(self, rows: Array, thin: Array) -> bool:
        if self._workers is None:  # BLAS then has its own threads, and wins.
            return False
        long_rows = has_whole_rows(rows) and rows.shape[1] >= SHORTEST_ROW
        return (
            long_rows and rows.dtype == thin.dtype == np.float32 and 0 < thin.shape[1] <= THINNEST
        )

    def add_outer(self, total: Array, root: Host, sign: int, term: Array | None = None) -> None:
        matrices = [total] if term is None else [total, term]
        if all(matrix.flags.c_contiguous and matrix.dtype == np.float64 for matrix in matrices):
            products.add_outer(self.target, total, np.ascontiguousarray(root, float), sign, term)
        else:
            super().add_outer(total, root, sign, term)


def _has_whole_lines(block: Array) -> bool:
    return has_whole_rows(block) or has_whole_rows(block.T)


def _suits_sparse_scatter(block: Array) -> bool:
    if isinstance(block, np.ndarray) or not block.has_canonical_format:
        return False
    dense_operations = block.shape[0] * block.shape[1] ** 2
    return bool(SPARSE_PRODUCT_COST * sparse_scatter.n_products(block) < dense_operations)


def _suits_sparse_kernel(block: Array, thin: Array) -> bool:
    in_float64 = not isinstance(block, np.ndarray) and block.dtype == thin.dtype == np.float64
    return bool(in_float64 and 0 < thin.shape[1] <= THINNEST_SPARSE)
