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
RISKIEST, SPREAD = 5, 8
#: A thin product with this share of the axes costs as much as the whole scatter.
THIN_SHARE = 1 / 8
#: A spot check takes as long as mending this many axes.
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
        drawn_energy = accuracy.drawn_on(backend, vectors, self.energy)
        bound = self._error_per_energy()
        if data.is_dithered():
            noise = accuracy.drawn_on(backend, vectors, data.stats.noise())
            n_rows, total = data.stats.moments.count, data.stats.total
            error = accuracy.dither_error(found.values, noise, n_rows, total, data.order)
            return self._verdict(found, fixed + error + bound * drawn_energy)

        # No column has more near copies than there are columns, so counting them is often needless.
        error = fixed + bound * data.order * accuracy.WORST_OUTLIER * drawn_energy
        if (error < np.minimum(values, tolerance.variance(values, top))).all():
            return Verdict(found, count, is_sure=True)

        exposure = self.exposure(self.energy) * backend.asarray(data.outlier_factors())
        error = fixed + bound * accuracy.drawn_on(backend, vectors, exposure)
        n_trusted = tolerance.count_trusted(values, error, top)
        if n_trusted < count and data.precision == "float32":
            least = fixed + accuracy.least_measured_error(drawn_energy)
            at_best = tolerance.count_trusted(values, least, top)
            if self._would_gain(found, n_trusted, at_best, count):
                doubted = np.arange(n_trusted, at_best)
                measured = self._spot_check(found.values, vectors, drawn_energy, doubted)
                measured = np.minimum(error, fixed + measured)
                n_measured = tolerance.count_trusted(values, measured, top)
                # A whole float64 scatter mends every axis that the bound doubts, at no more cost.
                error = measured if n_measured == count or self.is_thin(n_measured) else error
        return self._verdict(found, error)

    def _verdict(self, found: Spectrum, error: Host) -> Verdict:
        data, count = self.data, len(error)
        tolerance = data.stats.tolerance()
        n_trusted = tolerance.count_trusted(found.values[:count], error, found.values[0])
        found = replace(found, values=accuracy.zero_unresolved(found.values, error[:n_trusted]))
        if n_trusted == count:
            wanted = found.axes[: data.options.count_wanted(data.stats, found.values), :]
            return Verdict(replace(found, axes=wanted).sorted(), count, is_sure=True)
        n_positive = int(np.argmin(np.append(found.values > 0, False)))
        return Verdict(found, min(n_trusted, n_positive), is_sure=False)

    def judge_in_own_units(self, whole: Spectrum) -> Verdict:
        """Judge all the pairs of a float64 scatter, each beside the columns that it draws on.

        Where the later values add up to an accurate remainder, that spares a pass.
        """
        stats, backend, axes = self.data.stats, self.backend, self.backend.asarray(whole.axes)
        errors = accuracy.product_error(backend, axes, self.exposure(self.energy), "float64")
        errors += whole.error
        found, n_trusted, is_sure = self.judge(whole, 0)
        n_resolved = accuracy.count_resolved(
            whole.values, errors, accuracy.drawn_on(backend, axes, stats.squares), stats.precision
        )
        count = self.data.count_checked(whole.values)
        if n_resolved < count:
            return Verdict(whole, min(n_trusted, n_resolved), is_sure=False)
        left, left_error = (float(x[count : stats.most_rank].sum()) for x in (whole.values, errors))
        tail_is_sure = accuracy.remainder_is_sure(left, 0, left_error, "float64", stats.precision)
        if is_sure and left and tail_is_sure:
            found = replace(found, remainder=left)
        return Verdict(found, n_trusted, is_sure)

    def remainder_error(self, found: Spectrum, count: int) -> float:
        """Bound the products' error in the sum of all the values after `count`.

        The total is this matrix's own trace, so the leading values take their errors out of it.
        What stays is that of the other axes, in proportion to the columns that they draw on. Any
        dither meets scores that are no larger than the last kept axis's.
        """
        data, backend = self.data, self.backend
        axes = backend.asarray(found.axes[:count, :])
        undrawn = np.maximum(1 - backend.to_host(backend.xp.sum(axes * axes, axis=0)), 0)
        exposure = backend.to_host(self.exposure(self.energy)) * data.outlier_factors()
        products = self._error_per_energy() * float(undrawn @ exposure)
        dither, n_rows = undrawn @ data.stats.noise(), data.stats.moments.count
        deviation = accuracy.dither_deviation(found.values[count - 1], dither, n_rows)
        return products + accuracy.DEVIATIONS * float(deviation)

    def is_thin(self, n_trusted: int) -> bool:
        """Tell whether the other axes are few enough to mend without a whole float64 scatter."""
        return self.data.stats.most_rank - n_trusted <= max(THIN_SHARE * self.data.order, 1)

    def _would_gain(self, found: Spectrum, n_trusted: int, at_best: int, count: int) -> bool:
        """Tell whether a spot check could spare the mending, or enough of it to pay for itself."""
        can_mend = found.axes.shape[0] == self.data.order and self.is_thin(at_best)
        return at_best == count or (can_mend and at_best - n_trusted > WORTH_MEASURING)

    def _error_per_energy(self) -> float:
        return accuracy.PRODUCT_ERROR * EPS[self.data.precision] * self._rounding()

    def _rounding(self) -> float:
        """Return the products' worst rounding, as a multiple of BLAS's."""
        if self.data.is_dithered():
            return accuracy.DITHER_ROUNDING
        if self.data.has_integer_scatter() and self.data.runner.weights is None:
            return accuracy.INTEGER_ROUNDING
        return self.data.backend.scatter_rounding if self.data.precision == "float32" else 1

    def _spot_check(self, values: Host, vectors: Array, drawn_energy: Host, doubted: Host) -> Host:
        """Estimate each value's error, from one thin pass that measures some that are `doubted`.

        Along an axis, the data's own sum of squares cancels before it is squared, so float32 gives
        it far better than the scatter did. The pass checks the scatter's diagonal too.
        """
        backend, count = self.backend, len(drawn_energy)
        allowed = self.data.stats.tolerance().variance(values[:count], values[0])
        by_risk = doubted[np.argsort(-(drawn_energy / allowed)[doubted])]
        last = doubted[-accuracy.LAST_MEASURED :]
        spread = np.linspace(len(by_risk) - 1, 0, SPREAD, endpoint=False).astype(int)
        picks = np.unique(np.concatenate([by_risk[:RISKIEST], last, by_risk[spread]]))
        picked = backend.xp.take(vectors, backend.asarray(picks), axis=0)

        column_squares, axis_squares = self.data.squares_along(backend.to_host(picked))
        column_errors = accuracy.column_errors(
            backend.to_host(diagonal(self.matrix)), column_squares, backend.to_host(self.energy)
        )
        drawn_errors = accuracy.drawn_on(backend, vectors, column_errors)
        seen = axis_squares - values[picks]
        return accuracy.measured_error(values, self.data.order, drawn_errors, allowed, picks, seen)
