"""The covariance solver when the data is gone, and only its float64 scatter is left."""

from dataclasses import replace

from .._arrays.interchange import to_host
from .._arrays.types import EPS
from .._core import accuracy
from .._core.backend import Backend
from .._core.graded import graded_eigh
from .._core.spectrum import Spectrum
from .._core.stats import ColumnStats
from .._plan.options import Options
from .eigen import eigensolver_for, leading_eigenpairs
from .matrix import Solved
from .remainder import remainder_by_difference


def solve_moments(backend: Backend, options: Options, stats: ColumnStats) -> Solved:
    """Decompose ``Z.T @ Z``, in its columns' own units if the largest would hide the others."""
    backend = eigensolver_for(backend, options, stats, len(stats.mean))
    scatter = stats.standardize(backend, stats.moments.scatter)
    found = leading_eigenpairs(backend, scatter, options, stats, accuracy.ONE_PASS)
    error = accuracy.ONE_PASS_RESOLUTION * found.values[0]
    found = Spectrum(accuracy.zero_unresolved(found.values, 2 * error), found.axes)
    if not accuracy.is_graded(stats.squares) or _is_sure(found, error, options, stats):
        return Solved(stats, found)
    del found
    return Solved(stats, graded_eigh(backend, scatter))


def without_entry_rounding(solved: Solved) -> Solved:
    """Zero the variances that the rounding of a given covariance matrix's entries could make."""
    stats, found = solved
    reach = accuracy.entry_reach(to_host(found.axes), stats.squares, found.values[0])
    values = accuracy.zero_unresolved(found.values, 2 * EPS[stats.precision] * reach)
    return Solved(stats, replace(found, values=values).sorted())


def _is_sure(found: Spectrum, error: float, options: Options, stats: ColumnStats) -> bool:
    """Tell whether the same error in every variance leaves the model accurate."""
    count = options.count_checked(stats, found.values)
    values = found.values[:count]
    if stats.tolerance().count_trusted(values, error, found.values[0]) < count or not values.all():
        return False
    left = remainder_by_difference(stats, found.values, count)
    noise_is_sure = accuracy.remainder_is_sure(left, stats.total, 0, "float64", stats.precision)
    return count == stats.most_rank or noise_is_sure
