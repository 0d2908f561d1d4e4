"""The covariance solver, for tall data: form the p x p scatter, then `eigh`."""

import numpy as np

from .._backends.portable import Backend
from .._core.spectrum import RESOLUTION, Spectrum
from .eigen import checked_eigh
from .passes import Standardized
from .problem import Problem


def covariance_eigh(data: Standardized) -> Spectrum | None:
    """Decompose ``Z.T @ Z``.

    It costs n * p * p operations in the one pass that reads the moments, and a few p x p matrices.
    Very small variances take one or two more passes.
    """
    if not data.attempt.source.rereadable:
        return from_moments(data.backend, data.problem)
    scatter, energy = data.problem.scatter(data.backend)
    return checked_eigh(data, scatter, energy)


def from_moments(backend: Backend, problem: Problem) -> Spectrum:
    """Decompose ``Z.T @ Z`` when the data is gone. Variances are good to 100 eps of the largest."""
    count = problem.columns if problem.request.count is None else max(problem.request.count, 1)
    values, axes = backend.eigh(problem.scatter(backend)[0], count)
    return Spectrum(np.where(values > RESOLUTION * values[0], values, 0), axes)
