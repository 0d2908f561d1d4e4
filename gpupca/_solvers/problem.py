"""What a fit asks for, and the statistics of the data that every solver starts from."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._backends.interchange import copy, to_host
from .._backends.portable import Backend
from .._core import rank, selection
from .._core.accuracy import PROMISE
from .._core.arrays import Array, Host, Precision
from .._core.moments import Moments
from .._sources import checks


@dataclass(frozen=True)
class Request:
    """The estimator's parameters, as the solvers need them."""

    n_components: Any
    center: bool
    standardize: bool
    ddof: float
    tol: float = 0.0
    seed: int = 0

    @property
    def count(self) -> int | None:
        """The number of components, when it is given."""
        given = self.n_components
        return int(given) if isinstance(given, int | np.integer) else None

    @property
    def fraction(self) -> float | None:
        """The share of the variance to keep, when that is given."""
        given = self.count is None and self.n_components not in (None, "mle")
        return float(self.n_components) if given else None

    def check_shape(self, rows: float, columns: int) -> None:
        """Refuse a request that data of this shape cannot serve."""
        if rows < 2 or rows <= self.ddof:
            raise ValueError(
                f"Found {rows:g} sample(s) of non-zero weight (n_samples={rows:g}), and a variance "
                f"with ddof={self.ddof} needs at least {max(2, int(self.ddof) + 1)} rows."
            )
        limit = int(min(rows, columns))
        if self.count is not None and self.count > limit:
            raise ValueError(
                f"n_components={self.count} must be between 0 and min(n_samples, n_features)="
                f"{limit}. Pass {limit} or fewer, or None."
            )
        if self.n_components == "mle" and rows < columns:
            raise ValueError(
                "n_components='mle' is only supported if n_samples >= n_features, and X is "
                f"{rows:g} x {columns}. Pass a count or a fraction."
            )


class Problem:
    """A request applied to moments. Z is the centred, scaled and weighted data to decompose."""

    def __init__(self, request: Request, moments: Moments, dtype: Precision) -> None:
        self.request, self.moments, self.dtype = request, moments, dtype
        self.anchor, self.offset, squares = moments.anchor, moments.offset, moments.squares
        self.divisor = moments.divisor(request.ddof)
        if not self.divisor > 0:
            raise ValueError(
                f"The weights amount to {moments.effective_count:g} sample(s), too few for a "
                f"variance with ddof={request.ddof}. Pass more even weights, or ddof=0."
            )
        mean, squares = self.anchor + self.offset, np.maximum(squares, 0)
        _check_range(mean, squares, request.standardize)
        self.variance = squares / moments.weight
        #: The public scale, and the one that Z has: centring leaves nothing of a constant column.
        self.scale = self.divisors = None
        if request.standardize:
            deviation = np.sqrt(self.variance)
            constant = rank.is_constant(np, deviation, mean, dtype)
            self.scale = np.where(constant, 1.0, deviation)
            self.divisors = np.where(constant, np.inf if request.center else 1.0, deviation)
        if not request.center:
            squares = squares + moments.weight * mean * mean
            self.anchor = self.offset = mean = np.zeros_like(mean)
        self.mean = mean
        #: The sum of squares of each column of Z, before and after scaling.
        self.raw_squares, self.squares = squares, self.scaled(self.scaled(squares))
        self.total = float(self.squares.sum())
        if not np.isfinite(self.total):
            raise checks.overflow()
        self.columns = len(mean)
        #: The most components that there can be, and the most that can have any variance.
        self.limit = min(moments.count, self.columns)
        self.rank = min(moments.count - request.center, int(np.count_nonzero(self.squares)))
        self.tolerance = PROMISE[dtype].for_columns(self.squares)

    def scaled(self, values: Host) -> Host:
        return values if self.divisors is None else values / self.divisors

    def scatter(self, backend: Backend) -> tuple[Array, Array]:
        """Return ``Z.T @ Z`` from full moments, and the energy behind each of its columns."""
        scatter = backend.load(self.moments.scatter)
        if not self.request.center:
            scatter = copy(scatter)
            backend.add_outer(scatter, self.moments.mean * self.moments.weight**0.5, +1)
        energy = backend.asarray(self.scaled(self.scaled(self.moments.energy)))
        if self.divisors is None:
            return scatter, energy
        inverse = backend.asarray(1 / self.divisors)
        scatter = scatter * inverse
        scatter *= inverse[:, None]
        return scatter, energy

    def rounding(self) -> Host:
        """Return the sum of squares in each column of Z that rounding may account for."""
        mean = self.scaled(self.mean) * self.moments.weight**0.5
        rounding: Host = rank.column_rounding(
            np, self.squares, mean, self.moments.count, self.dtype
        )
        return rounding

    def most_rounding(self) -> float:
        """Bound the sum of `rounding`."""
        weight, mean = self.moments.weight, self.scaled(self.mean)
        return weight * rank.most_rounding(
            self.total / weight, mean, self.moments.count, self.dtype
        )

    def wanted(self, values: Host) -> int:
        """Return how many leading eigenpairs must be right, given those found so far."""
        if self.request.fraction is not None:
            count = selection.count_for_fraction(values, self.total, self.request.fraction)
            return min(count, self.limit, max(self.rank, 1))
        return self.limit if self.request.count is None else self.request.count

    def kept(self, values: Host, axes: Array) -> int:
        """Return how many components the model keeps."""
        if self.request.n_components != "mle":
            return self.wanted(values)
        real = ~rank.is_null(to_host(axes)[: self.limit], values[: self.limit], self.rounding())
        if not real.all():  # A model with no noise has unbounded evidence.
            return int(np.flatnonzero(real).max(initial=0)) + 1
        return selection.count_by_evidence(values[: self.limit], self.moments.effective_count)


def no_weight() -> ValueError:
    """Return the error for data in which no row counts."""
    return ValueError("X has 0 sample(s) of non-zero weight. Pass at least one non-zero weight.")


def storage_precision(largest: Host, divisor: float, dtype: Precision) -> Precision:
    """Return the precision for variances: float64 if float32's range cannot hold them.

    `largest` is the leading squared singular value of each model.
    """
    if dtype == "float64":
        return dtype
    live = largest[largest > 0]
    fits = (
        (live > 1e-24 * divisor) & (live < 1e38 * divisor) & (live > 1e-60) & (live < 1e76)
    ).all()
    return dtype if fits else "float64"


def _check_range(mean: Host, squares: Host, standardize: bool) -> None:
    """Refuse data whose squares underflow float64, which would pass for constant."""
    if (squares.min() if standardize else squares.max()) > 1e-280:
        return
    tiny = (squares <= 1e-280) & (mean != 0) & (np.abs(mean) < 1e-130)
    if tiny.any():
        raise checks.too_small(f"Column {tiny.argmax()} of X", mean[tiny.argmax()])
