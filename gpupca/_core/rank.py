"""The one rule for rank: which variances are only the rounding of the stored values.

Each column is judged in its own units. Its values are uncertain by a share of its deviation and by
a share of its mean, and a direction is null when its deviation is no more than that of the
uncertainty along it. The largest variance plays no part, so a column in large units hides nothing.
A solver reports as exactly 0 what it cannot tell from 0, which is then null too.

`accuracy.column_rounding` estimates the uncertainty. Leading axes are a stack of models.
"""

from typing import Any

from .._arrays.types import EPS, Array, Precision
from .accuracy import COVERAGE_ROUNDING, UNEXPLAINED


def standard_scales(
    xp: Any, deviation: Array, mean: Array, stored: Precision, centred: bool, factor: Any
) -> tuple[Array, Array]:
    """Return the scale that users see, and the one that divides: `factor` times the deviation.

    A column that varies by no more than the last digit of its values is constant. It has scale 1,
    and centring leaves nothing of it.
    """
    constant = deviation <= max(EPS[stored], 2 * EPS["float64"]) * xp.abs(mean)
    scale = xp.where(constant, xp.ones_like(deviation), deviation * factor)
    return scale, xp.where(constant, xp.inf * scale, scale) if centred else scale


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
    uncovered = xp.where(uncovered > COVERAGE_ROUNDING * eps, uncovered, xp.zeros_like(uncovered))
    explained = (variances[..., None, :] @ (axes * axes))[..., 0, :]
    if columns is None:
        columns = explained + uncovered * left / max(axes.shape[-1] - axes.shape[-2], 1)
    # The rounding of large columns must not cover for a small one that is left unexplained.
    all_explained = xp.all(columns - explained <= rounding + UNEXPLAINED * columns, axis=-1)
    return (left <= 0) | (all_explained & (left <= xp.sum(uncovered * rounding, axis=-1)))
