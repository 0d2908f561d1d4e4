"""The one rule for rank: which variances are only the rounding of the stored values.

Each column is judged in its own units. Its values are uncertain by a share of its deviation and by
a share of its mean, and a direction is null when its deviation is no more than that of the
uncertainty along it. The largest variance plays no part, so a column in large units hides nothing.
A solver reports as exactly 0 what it cannot tell from 0, which is then null too.

Leading dimensions of the arrays are a stack of models.
"""

import math
from typing import Any

from .accuracy import PROMISE
from .arrays import EPS, Array, Precision

#: A column counts as explained when the components leave no more than this share of its variance.
UNEXPLAINED = 1e-3


def is_constant(xp: Any, deviation: Array, mean: Array, stored: Precision) -> Array:
    """Mark the columns that vary by no more than the last digit of their values."""
    return deviation <= max(EPS[stored], 2 * EPS["float64"]) * xp.abs(mean)


def column_rounding(
    xp: Any, variances: Array, mean: Array, rows: float, stored: Precision
) -> Array:
    """Return the variance that rounding may account for in each column."""
    # A column cannot hold more rounding than it has variance. The 2 is a margin for equality.
    from_mean = xp.minimum((EPS[stored] * mean) ** 2, 2 * variances)
    from_spread = PROMISE[stored].singular_floor ** 2 * variances
    return _chance(variances.shape[-1], rows) * (from_spread + from_mean)


def most_rounding(total: float, mean: Array, rows: float, stored: Precision) -> float:
    """Bound the sum of `column_rounding`, cheaply, from the total variance."""
    from_spread = PROMISE[stored].singular_floor ** 2 * total
    return _chance(len(mean), rows) * (from_spread + EPS[stored] ** 2 * float(mean @ mean))


def _chance(columns: int, rows: float) -> float:
    """Among few rows, noise in many columns lines up by chance (Marchenko and Pastur)."""
    return max(1.0, (1 + math.sqrt(columns / rows)) / 3) ** 2


def model_rounding(
    xp: Any,
    axes: Array,
    variances: Array,
    noise: Array,
    mean: Array,
    rows: float,
    stored: Precision,
) -> Array:
    """Return `column_rounding` from a model's attributes. `mean` is in the units of the axes."""
    columns = (variances[..., None, :] @ (axes * axes))[..., 0, :] + noise
    return column_rounding(xp, columns, mean, rows, stored)


def is_null(axes: Array, variances: Array, rounding: Array) -> Array:
    """Mark the components that hold only rounding."""
    return variances <= ((axes * axes) @ rounding[..., None])[..., 0]


def is_null_residual(
    xp: Any,
    axes: Array,
    variances: Array,
    left: Array,
    columns: Array | None,
    rounding: Array,
    eps: float,
) -> Array:
    """Tell whether `left`, the variance that the axes leave in all, is only rounding.

    `columns` is each column's variance, if it is known. `eps` is the precision of the axes.
    """
    uncovered = 1 - xp.sum(axes * axes, axis=-2)
    uncovered = xp.where(uncovered > 8 * eps, uncovered, xp.zeros_like(uncovered))
    explained = (variances[..., None, :] @ (axes * axes))[..., 0, :]
    if columns is None:
        columns = explained + uncovered * left / max(axes.shape[-1] - axes.shape[-2], 1)
    # The rounding of large columns must not cover for a small one that is left unexplained.
    all_explained = xp.all(columns - explained <= rounding + UNEXPLAINED * columns, axis=-1)
    return (left <= 0) | (all_explained & (left <= xp.sum(uncovered * rounding, axis=-1)))
