"""Checking a scatter's eigenpairs against its rounding, and solving again for those in doubt."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._arrays.types import Array, Host
from .._core import accuracy
from .._core.backend import Backend, diagonal
from .._core.graded import graded_eigh
from .._core.spectrum import Shortfall, Spectrum
from .matrix import DataMatrix, Solved
from .remainder import with_remainder
from .residual import residual


class _Checked(NamedTuple):
    spectrum: Spectrum
    #: How many leading pairs can be trusted, and whether those are all that are wanted.
    n_trusted: int
    is_sure: bool


def refine_if_doubtful(
    found: Spectrum, data: DataMatrix, backend: Backend, matrix: Array, energy: Array
) -> Solved | Shortfall:
    """Finish the spectrum of ``matrix = A.T @ A``, unless its float32 products fall short.

    `backend` holds the matrix, and need not be the one that reads the data. `energy` is the sum of
    squares with which each of A's columns entered the products.
    """
    found, n_trusted, is_sure = _check(
        found, accuracy.eigh_error(found.values[0]), data, backend, matrix, energy
    )
    unmixable = not data.transposed and accuracy.is_beyond_mixing(data.stats.squares)
    if is_sure and not unmixable:
        return with_remainder(data, data.to_axes(found))
    if data.precision == "float32":
        return Shortfall.PRECISION

    if not unmixable and _explains_all(data, found, n_trusted):
        values = np.where(np.arange(len(found.values)) < n_trusted, found.values, 0)
        return with_remainder(data, data.to_axes(Spectrum(values, found.axes)))
    if not data.transposed and accuracy.is_graded(data.stats.squares):
        found = graded_eigh(backend.to_host(matrix))
        found, n_trusted, is_sure = _check(found, 0, data, backend, matrix, energy)
        if is_sure:
            return with_remainder(data, data.to_axes(found))
    if found.axes.shape[0] < data.order:
        found = Spectrum(*backend.eigh(matrix, data.order))
    return with_remainder(data, data.to_axes(_refine(data, found, n_trusted)))


def _check(
    found: Spectrum,
    solver_error: float,
    data: DataMatrix,
    backend: Backend,
    matrix: Array,
    energy: Array,
) -> _Checked:
    """Zero the values that rounding accounts for, and count those that it leaves in bounds."""
    count, top, tolerance = (
        data.count_checked(found.values),
        found.values[0],
        data.stats.tolerance(),
    )
    values, vectors = found.values[:count], backend.asarray(found.axes[:count, :])
    rounding = data.backend.scatter_rounding if data.precision == "float32" else 1
    absorption = accuracy.absorption_error(backend, vectors, data.spiky_energy(energy))
    fixed = solver_error + found.errors(count) + absorption

    # No column has more near copies than there are columns, so counting them is often needless.
    at_most = energy * (rounding * data.order)
    error = fixed + accuracy.product_error(backend, vectors, at_most, data.precision)
    if (error < np.minimum(values, tolerance.variance(values, top))).all():
        return _Checked(found, count, is_sure=True)

    exposure = energy * rounding * accuracy.count_near_copies(backend.xp, matrix, energy)
    error = fixed + accuracy.product_error(backend, vectors, exposure, data.precision)
    n_trusted = tolerance.count_trusted(values, error, top)
    found = replace(found, values=accuracy.zero_unresolved(found.values, error[:n_trusted]))
    if n_trusted == count:
        return _Checked(found.sorted(), count, is_sure=True)
    n_positive = int(np.argmin(np.append(found.values > 0, False)))
    return _Checked(found, min(n_trusted, n_positive), is_sure=False)


def _explains_all(data: DataMatrix, found: Spectrum, count: int) -> bool:
    """Tell whether a few axes leave nothing of the data, which is cheaper than solving for it."""
    top, stats = found.values[0], data.stats
    if not 0 < 4 * count < data.order or found.values[count] > accuracy.MAYBE_NULL * top:
        return False
    limit = accuracy.null_remainder(stats.tolerance(), top, stats.squares)
    return residual(data, found.axes[:count, :]) <= limit


def _refine(data: DataMatrix, found: Spectrum, n_trusted: int) -> Spectrum:
    """Apply Rayleigh-Ritz to the axes from `n_trusted` on, which ``A.T @ A`` rounded away.

    Projecting the data on those axes first keeps the large variances out of the products. Each
    pass gains about six digits of variance, so one or two are usual.
    """
    backend, tolerance = data.backend, data.stats.tolerance()
    values, vectors = found.values, backend.asarray(found.axes)
    while n_trusted < data.count_checked(values):
        known, doubtful = vectors[:n_trusted, :], vectors[n_trusted:, :]
        small = _solve_within(data, doubtful, known, values[:n_trusted])
        assert isinstance(small.error, np.ndarray)
        # The largest of them is always resolved.
        n_settled = max(tolerance.count_trusted(small.values, small.error, values[0]), 1)
        vectors = backend.xp.concat([known, small.axes @ doubtful])
        # Projecting rounds too, in proportion to the columns that an axis draws on.
        drawn_on = _squares_drawn_on(data, vectors[n_trusted : n_trusted + n_settled, :], values[0])
        error = small.error[:n_settled] + accuracy.mixing_error(drawn_on)
        values = np.concatenate([values[:n_trusted], accuracy.zero_unresolved(small.values, error)])
        n_trusted += n_settled
    return Spectrum(values, vectors).sorted()


def _solve_within(data: DataMatrix, doubtful: Array, known: Array, known_values: Host) -> Spectrum:
    """Return the eigenpairs in the span of the doubtful axes, in their coordinates."""
    backend = data.backend
    cross, scatter = data.projected_products(doubtful)
    # The Schur complement removes what the doubtful axes still hold of the known ones.
    lengths = np.sqrt(np.where(known_values > 0, known_values, np.inf))
    coupling = (known @ cross) / backend.asarray(lengths)[:, None]
    schur, energy = scatter - coupling.T @ coupling, diagonal(scatter)
    if not data.transposed and accuracy.is_beyond_mixing(data.stats.squares):
        found = graded_eigh(backend.to_host(schur))
        values, rotation, solver_error = found.values, backend.asarray(found.axes), found.error
    else:
        values, rotation = backend.eigh(schur, doubtful.shape[0])
        solver_error = accuracy.eigh_error(values[0])
    exposure = energy * accuracy.count_near_copies(backend.xp, scatter, energy)
    error = accuracy.product_error(backend, rotation, exposure, "float64") + solver_error
    return Spectrum(values, rotation, error)


def _squares_drawn_on(data: DataMatrix, vectors: Array, top: float) -> Host | float:
    """Return the sum of squares in the columns that each axis draws on."""
    if data.transposed:
        return top
    return data.backend.to_host((vectors * vectors) @ data.backend.asarray(data.stats.squares))
