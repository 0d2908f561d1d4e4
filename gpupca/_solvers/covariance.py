"""The covariance solver, for tall data: form the p x p scatter, then `eigh`."""

from dataclasses import replace

import numpy as np

from .._backends.interchange import to_host
from .._backends.portable import Backend
from .._core.accuracy import RESOLUTION, Tolerance, remainder_is_sure, resolved
from .._core.arrays import EPS
from .._core.graded import graded_eigh, is_graded
from .._core.spectrum import Shortfall, Spectrum
from .eigen import checked_eigh, eigensolver, leading
from .passes import Standardized
from .problem import Problem
from .remainder import difference

#: Drives an iteration until its variances are as good as a direct solver's.
ONE_PASS = Tolerance(singular=1e-15, singular_floor=0, axis=1e-9, axis_floor=1e-14)


def covariance_eigh(data: Standardized) -> Spectrum | Shortfall:
    """Decompose ``Z.T @ Z``.

    It costs n * p * p operations in the one pass that reads the moments, and a few p x p matrices.
    Very small variances take one or two more passes.
    """
    if not data.attempt.source.rereadable:
        return from_moments(data.backend, data.problem)
    solver = eigensolver(data.backend, data.problem, data.order)
    return checked_eigh(data, solver, *data.problem.scatter(solver))


def from_moments(backend: Backend, problem: Problem) -> Spectrum:
    """Decompose ``Z.T @ Z`` when the data is gone. See docs/accuracy.md, One pass."""
    solver = eigensolver(backend, problem, problem.columns)
    scatter = problem.scatter(solver)[0]
    found = leading(solver, problem, scatter, ONE_PASS)
    found = Spectrum(
        np.where(found.values > RESOLUTION * found.values[0], found.values, 0), found.axes
    )
    if not is_graded(problem.squares) or _is_sure(problem, found):
        return found
    del found
    return graded_eigh(solver.to_host(scatter))


def without_entry_rounding(problem: Problem, found: Spectrum) -> Spectrum:
    """Zero the variances that the rounding of a given covariance matrix's entries could make."""
    axes = to_host(found.axes)
    reach = np.minimum((np.abs(axes) @ np.sqrt(problem.squares)) ** 2, found.values[0])
    return replace(found, values=resolved(found.values, 2 * EPS[problem.dtype] * reach)).sorted()


def _is_sure(problem: Problem, found: Spectrum) -> bool:
    """Tell whether an error in proportion to the largest variance leaves the model accurate."""
    values, count = found.values, min(problem.wanted(found.values), problem.rank)
    if (
        problem.tolerance.trusted(values[:count], np.full(count, RESOLUTION * values[0]), values[0])
        < count
    ):
        return False
    if count and values[count - 1] == 0:
        return False
    left = difference(problem, found, count)
    return count == problem.rank or remainder_is_sure(
        left, problem.total, 0, "float64", problem.dtype
    )
