"""Which eigenvalues of a scatter its rounding leaves in doubt: by a bound, then by measuring."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .._arrays.types import EPS, Array, Host
from .._core import accuracy
from .._core.backend import Backend, diagonal
from .._core.spectrum import Spectrum
from .matrix import DataMatrix

#: A spot check measures this many of the riskiest axes, and this many more from among the rest.
RISKIEST, SPREAD = 6, 10
#: Its pass takes as long as mending this many axes.
WORTH_MEASURING = 24


class Verdict(NamedTuple):
    #: With 0 for the trusted values that rounding accounts for.
    spectrum: Spectrum
    #: How many leading pairs can be trusted, and whether those are all that are wanted.
    n_trusted: int
    is_sure: bool


@dataclass(frozen=True)
class Scatter:
    """The matrix ``A.T @ A`` as it was computed, and what is known of its rounding."""

    data: DataMatrix
    #: The one that holds the matrix, which need not be the one that reads the data.
    backend: Backend
    matrix: Array
    #: That of each of A's columns.
    energy: Array

    def exposure(self, energy: Array) -> Array:
        """Return each column's `energy` times its near copies, whose rounding errors add up."""
        return energy * accuracy.count_near_copies(self.backend.xp, self.matrix, self.energy)

    def judge(self, found: Spectrum, solver_error: float) -> Verdict:
        """Count the values that rounding leaves within the promise."""
        data, backend, top = self.data, self.backend, found.values[0]
        count, tolerance = data.count_checked(found.values), data.stats.tolerance()
        values, vectors = found.values[:count], backend.asarray(found.axes[:count, :])
        absorption = accuracy.absorption_error(backend, vectors, data.spiky_energy(self.energy))
        fixed = solver_error + found.errors(count) + absorption
        bound = accuracy.PRODUCT_ERROR * EPS[data.precision] * self._rounding()

        # No column has more near copies than there are columns, so counting them is often needless.
        drawn_energy = accuracy.drawn_on(backend, vectors, self.energy)
        error = fixed + bound * data.order * drawn_energy
        if (error < np.minimum(values, tolerance.variance(values, top))).all():
            return Verdict(found, count, is_sure=True)

        error = fixed + bound * accuracy.drawn_on(backend, vectors, self.exposure(self.energy))
        n_trusted = tolerance.count_trusted(values, error, top)
        if n_trusted < count and data.precision == "float32":
            least = fixed + accuracy.least_measured_error(drawn_energy)
            at_best = tolerance.count_trusted(values, least, top)
            can_mend = found.axes.shape[0] == data.order
            if at_best == count or (can_mend and at_best - n_trusted > WORTH_MEASURING):
                measured = self._spot_check(values, vectors, drawn_energy, n_trusted)
                error = np.minimum(error, fixed + measured)
                n_trusted = tolerance.count_trusted(values, error, top)

        found = replace(found, values=accuracy.zero_unresolved(found.values, error[:n_trusted]))
        if n_trusted == count:
            wanted = found.axes[: data.options.count_wanted(data.stats, found.values), :]
            return Verdict(replace(found, axes=wanted).sorted(), count, is_sure=True)
        n_positive = int(np.argmin(np.append(found.values > 0, False)))
        return Verdict(found, min(n_trusted, n_positive), is_sure=False)

    def _rounding(self) -> float:
        """Return the products' worst rounding, as a multiple of BLAS's."""
        if self.data.has_integer_scatter() and self.data.runner.weights is None:
            return accuracy.INTEGER_ROUNDING
        return self.data.backend.scatter_rounding if self.data.precision == "float32" else 1

    def _spot_check(self, values: Host, vectors: Array, drawn_energy: Host, first: int) -> Host:
        """Estimate each value's error, from one thin pass that measures some from `first` on.

        Along an axis, the data's own sum of squares cancels before it is squared, so float32 gives
        it far better than the scatter did. The pass checks the scatter's diagonal too.
        """
        backend = self.backend
        allowed = self.data.stats.tolerance().variance(values, values[0])
        by_risk = first + np.argsort(-(drawn_energy / allowed)[first:])
        spread = np.linspace(0, len(by_risk) - 1, SPREAD + 1).astype(int)
        picks = np.union1d(by_risk[:RISKIEST], by_risk[spread])
        picked = backend.xp.take(vectors, backend.asarray(picks), axis=0)

        column_squares, axis_squares = self.data.squares_along(backend.to_host(picked))
        column_errors = accuracy.column_errors(
            backend.to_host(diagonal(self.matrix)), column_squares, backend.to_host(self.energy)
        )
        drawn_errors = accuracy.drawn_on(backend, vectors, column_errors)
        return accuracy.measured_error(drawn_errors, allowed, picks, axis_squares - values[picks])
