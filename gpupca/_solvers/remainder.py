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
#: Of sparse data, this many of the largest columns for each component are made dense.
HEAVY_COLUMNS = 8
#: A remainder below this share of the variance can be the rounding of the largest columns.
ROUNDING_REMAINDER = 1e-18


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
    """Return the sum of squares that is left after projecting on the axes. It takes one pass.

    Sparse data takes a second, made dense in blocks, unless a few columns dwarf all the others.
    """
    if data.attempt.source.density is not None and (left := _sparse_residual(data, axes)):
        return left
    function = partial(_residual_squares, axes, is_beyond_mixing(data.problem.squares))
    return float(data.backend.xp.sum(data.fold(function, add, width=axes.shape[0], dense=True)))


def _residual_squares(axes: Array, twice: bool, tile: Tile) -> Array:
    rows, axes = tile.dense(), tile.device.asarray(axes, tile.dtype)
    residuals = (rows @ axes.T) @ axes
    residuals -= rows
    if twice:  # The rounding of the largest columns would pass for the smallest's variance.
        residuals -= (residuals @ axes.T) @ axes
    return tile.device.squares(residuals)


def _sparse_residual(data: Standardized, axes: Array) -> float | None:
    """Subtract the fit entry by entry in the largest columns, and as a sum in the light ones.

    Returns None if the light columns too are so well explained that their sum cancels.
    """
    problem, backend = data.problem, data.backend
    count, width = axes.shape
    if (HEAVY_COLUMNS + 2) * count > width // 4:
        return None
    heavy = np.argsort(problem.squares)[-HEAVY_COLUMNS * count :]
    picker, is_light = np.zeros((width, len(heavy))), np.ones(width)
    picker[heavy, np.arange(len(heavy))], is_light[heavy] = 1, 0
    parts = (axes.T, axes.T * backend.asarray(is_light)[:, None], backend.asarray(picker))
    function = partial(_split_squares, backend.xp.concat(parts, axis=1), count)
    change = data.fold(function, add, width=(HEAVY_COLUMNS + 2) * count, exact=True)
    light = float(problem.squares @ is_light)
    left = light + float(change)
    sure = remainder_is_sure(left, 4 * light, 0, data.dtype, problem.dtype)
    return left if sure and left > ROUNDING_REMAINDER * problem.total else None


def _split_squares(columns: Array, count: int, tile: Tile) -> Array:
    """Return the residual squares, less the light columns' own. See `_sparse_residual`."""
    xp, columns = tile.device.xp, tile.device.asarray(columns, tile.dtype)
    axes, light_axes, picker = (
        columns[:, :count],
        columns[:, count : 2 * count],
        columns[:, 2 * count :],
    )
    product = tile.times(columns)
    scores, light_scores = product[:, :count], product[:, count : 2 * count]
    heavy_residuals = product[:, 2 * count :] - scores @ (axes.T @ picker)
    light_change = scores * (scores @ (light_axes.T @ light_axes) - 2 * light_scores)
    return xp.sum(heavy_residuals**2) + xp.sum(light_change)
