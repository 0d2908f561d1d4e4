"""The covariance solver, for tall data: form the p x p scatter, then `eigh`."""

import numpy as np

from .._backends.portable import Backend
from .._core.accuracy import Tolerance
from .._core.spectrum import RESOLUTION, Shortfall, Spectrum
from .eigen import checked_eigh, eigensolver, leading
from .passes import Standardized
from .problem import Problem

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
    """Decompose ``Z.T @ Z`` when the data is gone. Variances are good to 100 eps of the largest."""
    solver = eigensolver(backend, problem, problem.columns)
    found = leading(solver, problem, problem.scatter(solver)[0], ONE_PASS)
    values, axes = found.values, found.axes
    return Spectrum(np.where(values > RESOLUTION * values[0], values, 0), axes)
