"""The Krylov solver, for a few components of data that is large both ways, or sparse."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from .._core import accuracy
from .._core.accuracy import MIXED_RESOLUTION, PRODUCT_ERROR, Tolerance, rounding_error
from .._core.arrays import EPS, Array
from .._core.graded import is_beyond_mixing
from .._core.spectrum import Shortfall, Spectrum, householder
from .eigen import search
from .passes import Standardized
from .remainder import difference

#: One round of deflation settles the variances down to this share of its largest.
ROUND_RANGE = 1e-4


def krylov(data: Standardized) -> Spectrum | Shortfall:
    """Iterate with ``Z.T @ (Z @ V)``, never forming a square matrix.

    Each product is one pass of 4 operations for each stored value and vector. Five to fifteen are
    usual, more on a flat spectrum. Memory is a small multiple of k vectors.
    """
    # The covariance solver reaches further down, in the units of each column.
    can_give_way = not data.transposed and data.attempt.step.allowance < np.inf
    if can_give_way and is_beyond_mixing(data.problem.squares):
        return Shortfall.PACE
    data.attempt.source.expect_iteration()
    with data.backend.steady():
        return _iterate(data)


def _iterate(data: Standardized) -> Spectrum | Shortfall:
    backend, problem, attempt = data.backend, data.problem, data.attempt
    tolerance, tol = problem.tolerance, problem.request.tol
    approximate = attempt.job.steps is not None or tol > tolerance.singular
    tolerance = replace(
        tolerance, singular=max(tolerance.singular, tol), axis=max(tolerance.axis, tol)
    )
    find = partial(
        search,
        backend,
        problem,
        data.order,
        job=attempt.job,
        allowance=attempt.step.allowance,
        dtype=data.dtype,
    )
    found = find(data.product, tolerance=tolerance)
    if found is None:
        return Shortfall.PACE
    spectrum = data.spectrum(found)
    checked = min(problem.wanted(found.values), problem.rank)
    values, axes = found.values[:checked], spectrum.axes[:checked, :]
    error = rounding_error(backend, axes, backend.asarray(problem.squares), data.dtype)
    spiky = data.spiky_energy(problem.squares)
    if spiky is not None:  # Every product mixes the axes, so what one loses, any may.
        error += accuracy.ABSORPTION_ERROR * EPS["float32"] * min(spiky.sum(), found.values[0])
    # A mean that is taken out afterwards enters only one side of each product.
    means = backend.to_host((axes * axes) @ backend.asarray(data.means_left_in()))
    error += PRODUCT_ERROR * EPS[data.dtype] * np.sqrt(means) * np.sqrt(np.abs(values))
    # Lanczos mixes the largest component into every vector that it rounds.
    error += 2 * EPS[data.dtype] * found.values[0] + accuracy.eigh_error(found.values)
    error += found.errors(checked)
    if approximate:  # No pass is spent on the noise variance either.
        return replace(spectrum, remainder=difference(problem, spectrum, checked))
    if tolerance.trusted(values, error, found.values[0]) == checked:
        return replace(
            spectrum,
            values=accuracy.resolved(found.values, error),
            error=found.errors(spectrum.axes.shape[0]),
        ).sorted()
    if data.dtype == "float32":
        return Shortfall.PRECISION
    return _deflating(data, find, tolerance, found.values[0], spectrum.axes.shape[0])


def _deflating(
    data: Standardized,
    find: Callable[..., Spectrum | None],
    tolerance: Tolerance,
    top: float,
    count: int,
) -> Spectrum | Shortfall:
    """Find the large components to full precision, then look for the rest in what they leave."""
    xp, problem = data.backend.xp, data.problem
    values, known = np.empty(0), data.backend.empty((0, data.order), "float64")
    strict = replace(tolerance, axis=0, axis_floor=0)

    def deflate(rows: Array) -> Array:
        return rows - (rows @ known.T) @ known

    def noise(largest: float) -> float:
        share = top / problem.total
        return float(EPS["float64"] * np.sqrt(share * max(largest, 0)) + 1e-26 * share)

    while len(values) < count:
        found = find(
            lambda rows: deflate(data.product(deflate(deflate(rows)), exact=True)),
            tolerance=strict,
            count=count - len(values),
            noise=noise,
        )
        if found is None:
            return Shortfall.PACE
        # What an axis far below the round's largest still holds of the rest would spoil them.
        good = max(int(np.count_nonzero(found.values > ROUND_RANGE * found.values[0])), 1)
        values = np.concatenate([values, found.values[:good]])
        known = householder(xp, xp.concat([known, found.axes[:good, :]]))
    return data.spectrum(Spectrum(accuracy.resolved(values, 2 * MIXED_RESOLUTION**2 * top), known))
