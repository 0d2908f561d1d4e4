"""Weight, mean and scatter of a set of rows, and the one merge that joins two such sets."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from .._arrays.types import Array, Host
from .backend import Backend
from .gaps import Gaps, merged_fields


@dataclass(frozen=True)
class Moments:
    """Sufficient statistics for PCA, in float64. Only the matrices may be off the host."""

    #: Rows of positive weight.
    count: int
    weight: float
    weight_squares: float
    #: The mean is ``anchor + offset``. In one number, a mean of 1e9 would lose the digits that
    #: the differences between blocks need.
    anchor: Host
    offset: Host
    #: Each column's sum of squared deviations from its mean.
    squares: Host
    #: The sum of ``w * outer(x - mean, x - mean)``, if more than its diagonal was computed.
    scatter: Array | None
    #: Each column's sum of squares as it entered the products. It sizes their rounding error.
    energy: Host
    #: After float32 products, each column's greatest mean square in any one chunk.
    peak: Host | float = 0.0
    #: After dithered products, the greatest variance of the noise in any of a column's values.
    noise: Host | float = 0.0
    #: If the rows have gaps, each of which counts as its column's mean.
    gaps: Gaps | None = None

    @property
    def mean(self) -> Host:
        mean: Host = self.anchor + self.offset
        return mean

    @property
    def effective_count(self) -> float:
        """The sample size: the sum of counting weights, or Kish's size of relative ones."""
        return float(effective_count(self.weight, self.weight_squares))

    def divisor(self, ddof: float) -> float:
        """Return what turns a sum of squares into a variance: ``n - ddof`` without weights."""
        return float(divisor(self.weight, self.effective_count, ddof))

    def observed_means(self) -> Host:
        """Return each column's mean, which is NaN if it has no value."""
        return self.mean if self.gaps is None else np.where(self.gaps.observed, self.mean, np.nan)

    def variances(self) -> Host:
        """Return each column's variance with ``ddof=0``, which is NaN if it has no value."""
        variances: Host = np.maximum(self.squares, 0) / self.weight
        return variances if self.gaps is None else np.where(self.gaps.observed, variances, np.nan)

    def moved(self, move: Callable[[Array], Array | None]) -> Self:
        """Return the same moments with `move` applied to each of their matrices."""
        gaps = self.gaps
        if self.scatter is None:
            return self
        if gaps is not None:
            gaps = replace(gaps, cross=move(gaps.cross), pairs=move(gaps.pairs))
        return replace(self, scatter=move(self.scatter), gaps=gaps)

    def without_scatter(self) -> Self:
        return self.moved(lambda _: None)

    def absorb(self, other: Self, backend: Backend) -> Self:
        """Return the moments of both sets of rows, by Chan's update, which is associative.

        This one's scatter is the accumulator: it is overwritten, and belongs to the result.
        """
        weight = self.weight + other.weight
        totals: dict[str, Any] = {
            "count": self.count + other.count,
            "weight": weight,
            "weight_squares": self.weight_squares + other.weight_squares,
        }
        if self.gaps is not None or other.gaps is not None:
            return type(self)(**totals, **merged_fields(self, other, backend))
        # The heavier side's anchor is nearer the joint mean.
        heavy, light = (other, self) if other.weight > self.weight else (self, other)
        distance = (light.anchor - heavy.anchor) + (light.offset - heavy.offset)
        root = distance * (heavy.weight * (light.weight / weight)) ** 0.5
        if self.scatter is not None:
            backend.add_outer(self.scatter, root, +1, other.scatter)
        return type(self)(
            **totals,
            anchor=heavy.anchor,
            offset=heavy.offset + distance * (light.weight / weight),
            squares=self.squares + root * root + other.squares,
            scatter=self.scatter,
            energy=self.energy + other.energy,
            peak=np.maximum(self.peak, other.peak),
            noise=np.maximum(self.noise, other.noise),
        )


def effective_count(weight: Any, weight_squares: Any) -> Any:
    """Do as `Moments.effective_count`, for numbers or arrays of them."""
    return np.maximum(weight, weight * (weight / weight_squares))


def divisor(weight: Any, count: Any, ddof: float) -> Any:
    """Do as `Moments.divisor`, from the effective count."""
    return weight - ddof * (weight / count)


def noise_directions(n_rows: Any, effective: Any, n_columns: int, n_components: int) -> Any:
    """Return the number of directions over which the noise variance is the mean."""
    return np.maximum(np.minimum(np.maximum(n_rows, effective), n_columns) - n_components, 0)


def too_little_weight(effective: float, ddof: float, whose: str = "") -> ValueError:
    """Return the error for a `divisor` that is not positive."""
    return ValueError(
        f"The weights{whose} amount to {effective:g} sample(s), too few for a variance with "
        f"ddof={ddof}. Pass more even weights, or ddof=0."
    )


def side_by_side(panels: list[Moments]) -> Moments:
    """Join the moments of different columns of the same rows. They have no scatter or peak."""
    fields = ("anchor", "offset", "squares", "energy")
    joined = {name: np.concatenate([getattr(part, name) for part in panels]) for name in fields}
    return replace(panels[0], **joined, peak=0.0)  # type: ignore[arg-type]
