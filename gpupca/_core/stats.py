"""The statistics of each column of Z: the centred, scaled and weighted data to decompose."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from .._arrays import interchange
from .._arrays.types import Array, Host, Precision
from . import accuracy, rank
from .backend import Backend
from .moments import Moments, too_little_weight


@dataclass(frozen=True, kw_only=True)
class ColumnStats:
    """What every solver starts from. All arrays are on the host."""

    moments: Moments
    #: The precision of the stored values, and so of the promise.
    precision: Precision
    centred: bool
    #: Turns a sum of squares into a variance.
    divisor: float
    #: What is subtracted, as `Moments` splits it and whole: 0 unless `centred`.
    anchor: Host
    offset: Host
    mean: Host
    #: What users see, and what divides. The latter has the columns' weights in it, and is
    #: infinite in a constant column, which centring empties.
    scale: Host | None
    exact_scale: Host | None
    #: Each column's sum of squares before and after scaling, and the sum of the latter.
    unscaled_squares: Host
    squares: Host
    total: float
    #: The most components that there can be, and the most that can have any variance.
    most_components: int
    most_rank: int

    @classmethod
    def of(
        cls,
        moments: Moments,
        precision: Precision,
        *,
        center: bool,
        standardize: bool | str,
        ddof: float,
        feature_weight: Host | None = None,
    ) -> Self:
        """Derive the statistics, or refuse data whose variances do not exist in float64."""
        divisor = moments.divisor(ddof)
        if not divisor > 0:
            raise too_little_weight(moments.effective_count, ddof)
        anchor, offset, mean = moments.anchor, moments.offset, moments.mean
        unscaled = np.maximum(moments.squares, 0)
        accuracy.refuse_underflow(mean, unscaled, each_column_counts=bool(standardize))
        scale = exact_scale = None
        if standardize:
            deviation = np.sqrt(unscaled / moments.weight)
            factor = (moments.weight / divisor) ** 0.5 if standardize == "correlation" else 1.0
            scale, exact_scale = rank.standard_scales(
                np, deviation, mean, precision, center, factor
            )
        if feature_weight is not None:
            exact_scale = (1 if exact_scale is None else exact_scale) / np.sqrt(feature_weight)
        if not center:
            unscaled = unscaled + moments.weight * mean * mean
            anchor = offset = mean = np.zeros_like(mean)
        squares = unscaled if exact_scale is None else unscaled / exact_scale / exact_scale
        total = float(squares.sum())
        if not np.isfinite(total):
            raise accuracy.overflow()
        return cls(
            moments=moments,
            precision=precision,
            centred=center,
            divisor=divisor,
            anchor=anchor,
            offset=offset,
            mean=mean,
            scale=scale,
            exact_scale=exact_scale,
            unscaled_squares=unscaled,
            squares=squares,
            total=total,
            most_components=min(moments.count, len(mean)),
            most_rank=min(moments.count - center, int(np.count_nonzero(squares))),
        )

    def tolerance(self) -> accuracy.Tolerance:
        """Return the promise for these columns."""
        return accuracy.PROMISE[self.precision].for_columns(self.squares)

    def scaled(self, values: Host) -> Host:
        """Return one value for each column in the units of Z."""
        return values if self.exact_scale is None else values / self.exact_scale

    def standardize(self, backend: Backend, scatter: Array) -> Array:
        """Turn the moments' scatter into ``Z.T @ Z``, on the back end."""
        scatter = backend.load(scatter)
        if not self.centred:
            scatter = interchange.copy(scatter)
            backend.add_outer(scatter, self.moments.mean * self.moments.weight**0.5, +1)
        if self.exact_scale is None:
            return scatter
        inverse = backend.asarray(1 / self.exact_scale)
        scatter = scatter * inverse
        scatter *= inverse[:, None]
        return scatter

    def energy(self) -> Host:
        """Return each column's sum of squares as it entered the scatter, in the units of Z."""
        return self.scaled(self.scaled(self.moments.energy))

    def noise(self) -> Host:
        """Return the variance of the dither in each value of a column, in the units of Z."""
        return self.scaled(self.scaled(self.moments.noise + np.zeros_like(self.mean)))

    def rounding(self) -> Host:
        """Return the sum of squares in each column of Z that rounding may account for."""
        mean = self.scaled(self.mean) * self.moments.weight**0.5
        rounding: Host = accuracy.column_rounding(
            np, self.squares, mean, self.moments.count, self.precision
        )
        return rounding

    def most_rounding(self) -> float:
        """Bound the sum of `rounding`."""
        weight, count = self.moments.weight, self.moments.count
        variance, mean = self.total / weight, self.scaled(self.mean)
        return weight * accuracy.most_rounding(variance, mean, count, self.precision)
