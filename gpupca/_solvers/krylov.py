"""The Krylov solver, for a few components of data that is large both ways, or sparse."""

from dataclasses import replace

import numpy as np

from .._arrays.types import Array, Host
from .._core import accuracy
from .._core.accuracy import Tolerance
from .._core.spectrum import Shortfall, Spectrum, householder
from .._plan.options import Options
from .._plan.plan import Step
from .._runners.local import Runner
from .first_pass import read_matrix
from .matrix import DataMatrix, Solved
from .remainder import remainder_by_difference, with_remainder
from .search import Search


def krylov(runner: Runner, options: Options, step: Step) -> Solved | Shortfall:
    """Run block Lanczos on ``Z.T @ (Z @ V)``, never forming a square matrix.

    Each product is one pass of 4 operations for each stored value and vector. Five to forty are
    usual, more on a flat spectrum. Memory is a small multiple of k vectors.
    """
    data = read_matrix(runner, options, step)
    # The covariance solver reaches further down, in the units of each column.
    can_give_way = not data.transposed and step.allowance < np.inf
    if can_give_way and accuracy.is_beyond_mixing(data.stats.squares):
        return Shortfall.PACE
    search = Search(
        backend=runner.backend,
        options=options,
        stats=data.stats,
        data=runner.source.describe(runner.weights),
        order=data.order,
        precision=data.precision,
        allowance=step.allowance,
        reserved=step.memory,
    )
    with runner.iterating():
        spectrum = _iterate(data, search)
    if isinstance(spectrum, Shortfall):
        return spectrum
    return with_remainder(data, spectrum)


def _iterate(data: DataMatrix, search: Search) -> Spectrum | Shortfall:
    promise, options = data.stats.tolerance(), data.options
    tolerance = replace(
        promise, singular=max(promise.singular, options.tol), axis=max(promise.axis, options.tol)
    )
    found = search.find(data.normal_product, tolerance)
    if found is None:
        return Shortfall.PACE
    spectrum, count = data.to_axes(found), data.count_checked(found.values)
    if options.most_products is not None or options.tol > promise.singular:
        # An approximation was asked for, so no pass is spent on the noise variance either.
        return replace(spectrum, remainder=remainder_by_difference(data.stats, found.values, count))

    error, n_axes = _errors(data, spectrum, count), spectrum.axes.shape[0]
    if tolerance.count_trusted(found.values[:count], error, found.values[0]) == count:
        values = accuracy.zero_unresolved(found.values, error)
        return replace(spectrum, values=values, error=found.errors(n_axes)).sorted()
    if data.precision == "float32":
        return Shortfall.PRECISION
    return _deflating(data, search, tolerance, found.values[0], n_axes)


def _errors(data: DataMatrix, spectrum: Spectrum, count: int) -> Host:
    """Estimate the errors of the leading values."""
    backend, squares, axes = data.backend, data.stats.squares, spectrum.axes[:count, :]
    error = accuracy.product_error(backend, axes, squares, data.precision)
    means = accuracy.drawn_on(backend, axes, data.means_left_in())
    error += accuracy.lanczos_error(
        spectrum.values[:count],
        spectrum.values[0],
        means,
        data.spiky_energy(squares),
        data.precision,
    )
    error += spectrum.errors(count)
    return error


def _deflating(
    data: DataMatrix, search: Search, tolerance: Tolerance, top: float, count: int
) -> Spectrum | Shortfall:
    """Find the large components to full precision, then look for the rest in what they leave."""
    xp, strict = data.backend.xp, replace(tolerance, axis=0, axis_floor=0)
    values, known = np.empty(0), data.backend.empty((0, data.order), "float64")

    def deflate(rows: Array) -> Array:
        return rows - (rows @ known.T) @ known

    def product(rows: Array) -> Array:
        return deflate(data.normal_product(deflate(deflate(rows)), exact=True))

    def product_error(largest: float) -> float:
        return accuracy.deflated_product_error(top / data.stats.total, largest)

    while len(values) < count:
        found = search.find(product, strict, count - len(values), product_error)
        if found is None:
            return Shortfall.PACE
        # What an axis far below the round's largest still holds of the rest would spoil them.
        settled = found.values > accuracy.DEFLATION_RANGE * found.values[0]
        n_settled = max(int(np.count_nonzero(settled)), 1)
        values = np.concatenate([values, found.values[:n_settled]])
        known = householder(xp, xp.concat([known, found.axes[:n_settled, :]]))
    return data.to_axes(
        Spectrum(accuracy.zero_unresolved(values, accuracy.mixing_error(top)), known)
    )
