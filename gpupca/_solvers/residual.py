"""Measuring what some axes leave of the data, entry by entry, where a difference would cancel."""

from functools import partial

import numpy as np

from .._arrays.types import Array
from .._core import accuracy
from .._core.tiles import Tile
from .matrix import DataMatrix, add

#: Of sparse data, this many of the largest columns for each component are made dense.
HEAVY_COLUMNS = 8


def residual(data: DataMatrix, axes: Array) -> float:
    """Return the sum of squares that is left after projecting on the axes. It takes one pass.

    Sparse data takes a second, made dense in blocks, unless a few columns dwarf all the others.
    """
    sparse = data.runner.source.density is not None and not data.transposed
    if sparse and (left := _sparse_residual(data, axes)):
        return left
    function = partial(_residual_squares, axes, accuracy.has_faint_column(data.stats.squares))
    return float(data.backend.xp.sum(data.fold(function, add, width=axes.shape[0], dense=True)))


def _residual_squares(axes: Array, twice: bool, tile: Tile) -> Array:
    rows, axes = tile.dense(), tile.backend.asarray(axes, tile.precision)
    residuals = (rows @ axes.T) @ axes
    residuals -= rows
    if twice:  # The rounding of the largest columns would pass for the smallest's variance.
        residuals -= (residuals @ axes.T) @ axes
    return tile.backend.squares(residuals)


def _sparse_residual(data: DataMatrix, axes: Array) -> float | None:
    """Subtract the fit entry by entry in the largest columns, and as a sum in the light ones.

    Returns None if the light columns too are so well explained that their sum cancels.
    """
    stats, backend, (count, n_columns) = data.stats, data.backend, axes.shape
    width = (HEAVY_COLUMNS + 2) * count
    if width > n_columns // 4:
        return None
    heavy = np.argsort(stats.squares)[-HEAVY_COLUMNS * count :]
    picker, is_light = np.zeros((n_columns, len(heavy))), np.ones(n_columns)
    picker[heavy, np.arange(len(heavy))], is_light[heavy] = 1, 0
    parts = (axes.T, axes.T * backend.asarray(is_light)[:, None], backend.asarray(picker))
    function = partial(_split_squares, backend.xp.concat(parts, axis=1), count)
    light = float(stats.squares @ is_light)
    left = light + float(data.fold(function, add, width=width, exact=True))
    sure = accuracy.remainder_is_sure(left, 4 * light, 0, data.precision, stats.precision)
    return left if sure and left > accuracy.ROUNDING_REMAINDER * stats.total else None


def _split_squares(columns: Array, count: int, tile: Tile) -> Array:
    """Return the residual squares, less the light columns' own. See `_sparse_residual`."""
    xp, columns = tile.backend.xp, tile.backend.asarray(columns, tile.precision)
    whole, light, heavy = slice(0, count), slice(count, 2 * count), slice(2 * count, None)
    axes, light_axes, picker = columns[:, whole], columns[:, light], columns[:, heavy]
    product = tile.times(columns)
    scores = product[:, whole]
    heavy_residuals = product[:, heavy] - scores @ (axes.T @ picker)
    light_change = scores * (scores @ (light_axes.T @ light_axes) - 2 * product[:, light])
    return xp.sum(heavy_residuals**2) + xp.sum(light_change)
