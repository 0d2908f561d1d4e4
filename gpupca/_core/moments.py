"""Weight, mean and scatter of a set of rows, and the one merge that joins two such sets."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from array_api_compat import array_namespace

from .arrays import EPS, Array


@dataclass(frozen=True)
class Moments:
    """Sufficient statistics for PCA. All arrays are float64."""

    #: Rows of positive weight.
    count: int
    weight: float
    weight_squares: float
    #: The mean is ``anchor + offset``. In one number, a mean of 1e9 would lose the digits that
    #: the differences between blocks need.
    anchor: Array
    offset: Array
    #: The sum of ``w * outer(x - mean, x - mean)``, or only its diagonal.
    scatter: Array
    #: Each column's sum of squares as it entered the products. It sizes their rounding error.
    energy: Array

    @property
    def mean(self) -> Array:
        return self.anchor + self.offset

    @property
    def squares(self) -> Array:
        """Each column's sum of squared deviations from its mean."""
        return diagonal(self.scatter)

    @property
    def effective_count(self) -> float:
        """The sample size: the sum of counting weights, or Kish's size of relative ones."""
        return max(self.weight, self.weight * (self.weight / self.weight_squares))

    def divisor(self, ddof: float) -> float:
        """Return what turns a sum of squares into a variance: ``n - ddof`` without weights."""
        return self.weight - ddof * (self.weight / self.effective_count)

    def merge(self, other: Self) -> Self:
        """Return the moments of both sets of rows. The operation is associative."""
        if other.weight > self.weight:  # The heavier side's anchor is nearer the joint mean.
            return other.merge(self)
        weight = self.weight + other.weight
        step = (other.anchor - self.anchor) + (other.offset - self.offset)
        scatter = outer(step, self.weight * (other.weight / weight), self.scatter.ndim)
        scatter += self.scatter
        scatter += other.scatter
        return type(self)(
            count=self.count + other.count,
            weight=weight,
            weight_squares=self.weight_squares + other.weight_squares,
            anchor=self.anchor,
            offset=self.offset + step * (other.weight / weight),
            scatter=scatter,
            energy=self.energy + other.energy,
        )


def diagonal(scatter: Array) -> Array:
    """Return a scatter's diagonal, which may be all that was computed."""
    if scatter.ndim == 1:
        return scatter
    xp = np if isinstance(scatter, np.ndarray) else array_namespace(scatter)
    return xp.linalg.diagonal(scatter)


def outer(vector: Array, weight: float, ndim: int = 2) -> Array:
    """Return ``weight * outer(vector, vector)``, or its diagonal when `ndim` is 1."""
    root = vector * weight**0.5
    return root * root if ndim == 1 else root[:, None] * root


def standard_scale(xp: Array, variance: Array, mean: Array) -> Array:
    """Return each column's standard deviation, or 1 where it is constant to the last digits."""
    deviation = xp.sqrt(xp.abs(variance))
    constant = deviation <= 2 * EPS["float64"] * xp.abs(mean)
    return xp.where(constant, xp.ones_like(deviation), deviation)
