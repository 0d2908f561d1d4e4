"""The variance that the kept components leave, from which the noise variance comes."""

from dataclasses import replace

import numpy as np

from .._arrays.types import Host
from .._core import accuracy
from .._core.spectrum import Shortfall, Spectrum, orthonormalize
from .._core.stats import ColumnStats
from .doubt import Scatter
from .matrix import DataMatrix, Solved
from .residual import residual


def remainder_by_difference(stats: ColumnStats, values: Host, count: int) -> float:
    """Return the remainder as the values give it: their tail, or the total less what is kept."""
    if count and values[count - 1] <= 0:
        return 0.0
    if len(values) >= stats.most_rank:
        return float(np.maximum(values[count : stats.most_rank], 0).sum())
    left = stats.total - float(values[:count].sum())
    return left if left > accuracy.ONE_PASS_RESOLUTION * stats.total else 0.0


def with_remainder(
    data: DataMatrix, spectrum: Spectrum, scatter: Scatter | None = None
) -> Solved | Shortfall:
    """Measure the remainder in one more pass, if a difference of large numbers would lose it.

    `scatter` is given where the spectrum is that matrix's own, with nothing mended.
    """
    stats, values = data.stats, spectrum.values
    count = data.options.count_wanted(stats, values)
    if spectrum.remainder is not None or not 0 < count < stats.most_rank or values[count - 1] <= 0:
        return Solved(stats, spectrum)
    iteration = float(np.sum(spectrum.errors(count)))
    left = remainder_by_difference(stats, values, count)
    dither = accuracy.dither_remainder_error(left, stats.noise()) if data.is_dithered() else 0
    if accuracy.remainder_is_sure(
        left, stats.total, iteration + dither, data.precision, stats.precision
    ):
        return Solved(stats, spectrum)
    if scatter is not None and _has_a_bound_by_column(scatter):
        error = iteration + count * accuracy.eigh_error(values[0])
        error += scatter.remainder_error(spectrum, count)
        # `error` has the products' rounding, so only the subtraction's is left to count.
        if accuracy.remainder_is_sure(left, stats.total, error, "float64", stats.precision):
            return Solved(stats, spectrum)
    if data.precision == "float32" and left < accuracy.FLOAT32_REMAINDER * stats.total:
        return Shortfall.PRECISION

    rows, axes = data.by_rows(), data.backend.asarray(spectrum.axes[:count, :])
    left = residual(rows, axes)
    if not accuracy.remainder_is_sure(left, 0, iteration, data.precision, stats.precision):
        # What the axes miss counts as remainder. One power step takes that out of them.
        left = min(left, residual(rows, orthonormalize(data.backend, rows.normal_product(axes))))
    return Solved(stats, replace(spectrum, remainder=left))


def _has_a_bound_by_column(scatter: Scatter) -> bool:
    """Tell whether `Scatter.remainder_error` holds, and could beat a bound by the total.

    A Gram matrix mixes the columns, and a spike's error is outside that bound. Columns in like
    units gain nothing from it, and float64 has a sharper way, in `judge_in_own_units`.
    """
    data = scatter.data
    if data.transposed or data.precision == "float64":
        return False
    return accuracy.is_graded(data.stats.squares) and data.spiky_energy(scatter.energy) is None
