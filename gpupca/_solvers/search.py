"""Lanczos within a budget of time and memory, on a matrix or on the data."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .._arrays.memory import NEGLIGIBLE_BYTES
from .._arrays.types import EPS, Array, Precision
from .._core.accuracy import Tolerance
from .._core.backend import Backend
from .._core.lanczos import leading_pairs
from .._core.spectrum import Spectrum, private_generator
from .._core.stats import ColumnStats
from .._plan import costs
from .._plan.options import Options
from .._sources.source import Description


@dataclass(frozen=True, kw_only=True)
class Search:
    """Lanczos for the wanted eigenpairs. For a share of the variance, it asks for more and more."""

    backend: Backend
    options: Options
    stats: ColumnStats
    data: Description
    order: int
    #: That of products with the data. None stands for products with a matrix.
    precision: Precision | None
    #: The seconds, and the planned bytes, that it may take.
    allowance: float
    reserved: float

    def find(
        self,
        product: Callable[[Array], Array],
        tolerance: Tolerance,
        count: int | None = None,
        product_error: Callable[[float], float] | None = None,
    ) -> Spectrum | None:
        """Return `count` pairs, or else the wanted ones. None means too slow, or too large.

        `product_error` gives a product's rounding from the largest eigenvalue found, with the total
        variance as the unit.
        """
        options, stats, allowance = self.options, self.stats, self.allowance
        fraction = options.fraction if count is None else None
        if count is None:
            first_guess = min(costs.FIRST_GUESS, stats.most_components)
            count = first_guess if fraction else options.count_wanted(stats, np.empty(0))
        unit = stats.total or 1.0  # Lanczos squares the eigenvalues, which could overflow.
        eps, rates = EPS[self.precision or "float64"], self.backend.rates()
        while True:
            schedule, seconds = costs.iteration(
                self.data, options, rates, self.order, count, allowance, self.precision
            )
            if seconds > allowance or not self._fits(
                costs.iteration_memory(schedule, self.order, count)
            ):
                return None
            found = leading_pairs(
                self.backend,
                lambda rows: product(rows) / unit,
                self.order,
                max(count, 1),
                tolerance=tolerance,
                noise=product_error or (lambda top: eps * top),
                schedule=schedule,
                rng=private_generator(options.seed),
            )
            if found is None:
                return None
            values = found.values[: max(count, 1)] * unit
            if not fraction or options.count_wanted(stats, values) <= count:
                return Spectrum(values, found.axes, found.error * unit)
            del found
            # No later component is larger than the last, so at least this many more are needed.
            more = (fraction * stats.total - values.sum()) / max(
                values[-1], EPS["float64"] ** 2 * unit
            )
            count = int(min(2 * (count + more), stats.most_components))
            allowance -= seconds

    def _fits(self, size: float) -> bool:
        return size <= max(self.reserved, NEGLIGIBLE_BYTES) or size <= self.backend.free_memory()
