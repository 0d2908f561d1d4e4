"""What a call asks for."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from .._arrays.types import Host, Precision
from .._core import selection
from .._core.moments import Moments
from .._core.stats import ColumnStats

type SolverName = Literal["covariance_eigh", "gram_eigh", "krylov", "full"]


@dataclass(frozen=True, kw_only=True)
class Options:
    """An estimator's parameters, validated once. Everything below the estimators trusts them."""

    n_components: Any = None
    center: bool = True
    #: True, False or "correlation".
    standardize: bool | str = False
    ddof: float = 1
    #: One for each column.
    feature_weight: Host | None = None
    missing: str = "error"
    max_rounds: int = 0
    device: Any = "auto"
    progress: bool | str = False
    solver: SolverName | Literal["auto"] = "auto"
    # For Krylov alone.
    tol: float = 0.0
    seed: int = 0
    oversamples: int = 10
    #: Its products, when the user has asked for an approximation.
    most_products: int | None = None

    @property
    def count(self) -> int | None:
        """The number of components, when it is given."""
        given = self.n_components
        return int(given) if isinstance(given, int | np.integer) else None

    @property
    def fraction(self) -> float | None:
        """The share of the variance to keep, when that is given."""
        given = self.n_components
        return None if given is None or isinstance(given, int | np.integer | str) else float(given)

    def tolerated_gaps(self, n_columns: int) -> Host | None:
        """Mark the columns that may hold NaN, if any may. A dropped one always may."""
        if self.missing != "error":
            return np.ones(n_columns, bool)
        weights = self.feature_weight
        return None if weights is None or weights.all() else weights == 0

    def counted_columns(self, n_columns: int) -> Host | None:
        """Mark the columns in one of which a row needs a value, if rows without are left out."""
        if self.missing == "error":
            return None
        return np.ones(n_columns, bool) if self.feature_weight is None else self.feature_weight > 0

    def check_shape(self, n_rows: float, n_columns: int) -> None:
        """Refuse options that data of this shape cannot serve. Rows not yet seen are infinite."""
        if n_rows < 2 or n_rows <= self.ddof:
            raise ValueError(
                f"Found {n_rows:g} sample(s) of non-zero weight (n_samples={n_rows:g}), and a "
                f"variance with ddof={self.ddof} needs at least {max(2, int(self.ddof) + 1)} rows."
            )
        limit = int(min(n_rows, n_columns))
        if (self.count or 0) > limit:
            raise ValueError(
                f"n_components={self.count} must be between 0 and min(n_samples, n_features)="
                f"{limit}. Pass {limit} or fewer, or None."
            )
        most = min(n_rows - int(self.center), n_columns) - 1
        if self.missing == "iterative" and (self.count or 0) > most:
            raise ValueError(
                f"n_components={self.count} leaves missing='iterative' no noise to estimate in "
                f"{n_rows:g} rows and {n_columns} columns with values. Pass {most:g} or fewer."
            )
        if self.n_components == "mle" and n_rows < n_columns:
            raise ValueError(
                "n_components='mle' is only supported if n_samples >= n_features, and X is "
                f"{n_rows:g} x {n_columns}. Pass a count or a fraction."
            )

    def column_stats(self, moments: Moments, precision: Precision) -> ColumnStats:
        """Return the statistics of the columns, centred and scaled as asked."""
        return ColumnStats.of(
            moments,
            precision,
            center=self.center,
            standardize=self.standardize,
            ddof=self.ddof,
            feature_weight=self.feature_weight,
        )

    def count_wanted(self, stats: ColumnStats, values: Host) -> int:
        """Return how many leading eigenpairs must be found, given the values found so far."""
        if (count := self.count) is not None:
            return count
        if (fraction := self.fraction) is None:
            return stats.most_components
        count = selection.count_for_fraction(values, stats.total, fraction)
        return min(count, stats.most_components, max(stats.most_rank, 1))

    def count_checked(self, stats: ColumnStats, values: Host) -> int:
        """Return how many of those can have any variance, and so must be checked."""
        return min(self.count_wanted(stats, values), stats.most_rank)
