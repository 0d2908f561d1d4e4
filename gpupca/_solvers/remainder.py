"""The variance that the kept components leave, from which the noise variance comes."""

from dataclasses import replace
from functools import partial

import numpy as np

from .._core.accuracy import RESOLUTION, remainder_is_sure
from .._core.arrays import Array
from .._core.graded import is_beyond_mixing
from .._core.spectrum import Shortfall, Spectrum, orthonormalize
from .._core.tiles import Tile
from .passes import Standardized, add
from .problem import Problem

#: float32 axes leave more than this share of the variance by their own error.
FLOAT32_REMAINDER = 1e-7


def difference(problem: Problem, spectrum: Spectrum, count: int) -> float:
    """Return the remainder as the spectrum gives it: its tail, or the total less what is kept."""
    values = spectrum.values
    if count and values[count - 1] <= 0:
        return 0.0
    if len(values) >= problem.rank:
        return float(np.maximum(values[count : problem.rank], 0).sum())
    left = problem.total - float(values[:count].sum())
    return left if left > RESOLUTION * problem.total else 0.0


def with_remainder(data: Standardized, spectrum: Spectrum) -> Spectrum | Shortfall:
    """Measure the remainder in one more pass, if a difference of large numbers would lose it."""
    problem, count = data.problem, data.problem.wanted(spectrum.values)
    known = spectrum.complete or count >= problem.rank or not count
    if known or spectrum.values[count - 1] <= 0 or not data.attempt.source.rereadable:
        return spectrum
    iteration = float(np.sum(spectrum.errors(count)))
    left = difference(problem, spectrum, count)
    if remainder_is_sure(left, problem.total, iteration, data.dtype, problem.dtype):
        return spectrum
    if data.dtype == "float32" and left < 100 * FLOAT32_REMAINDER * problem.total:
        return Shortfall.PRECISION
    rows, axes = data.by_rows(), data.backend.asarray(spectrum.axes[:count, :])
    left = residual(rows, axes)
    if not remainder_is_sure(left, 0, iteration, data.dtype, problem.dtype):
        # What the axes miss counts as remainder. One power step takes that out of them.
        left = min(left, residual(rows, orthonormalize(data.backend, rows.product(axes))))
    return replace(spectrum, remainder=left)


def residual(data: Standardized, axes: Array) -> float:
    """Return the sum of squares that is left after projecting on the axes. It takes one pass."""
    function = partial(_residual_squares, axes, is_beyond_mixing(data.problem.squares))
    return float(data.backend.xp.sum(data.fold(function, add, width=axes.shape[0], dense=True)))


def _residual_squares(axes: Array, twice: bool, tile: Tile) -> Array:
    rows, axes = tile.dense(), tile.device.asarray(axes, tile.dtype)
    residuals = (rows @ axes.T) @ axes
    residuals -= rows
    if twice:  # The rounding of the largest columns would pass for the smallest's variance.
        residuals -= (residuals @ axes.T) @ axes
    return tile.device.squares(residuals)
