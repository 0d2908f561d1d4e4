"""Mending the axes that are left in doubt, from one float64 product with them."""

from dataclasses import replace

import numpy as np

from .._arrays.types import Array
from .._core import accuracy
from .._core.backend import Backend
from .._core.graded import graded_eigh
from .._core.spectrum import Spectrum
from .doubt import THIN_SHARE, Scatter
from .first_pass import read_moments

#: Values that are this close to the first doubted one are mended with it, since they mix.
NEIGHBOURS = 1.05


def mend(found: Spectrum, n_trusted: int, scatter: Scatter) -> Spectrum | None:
    """Solve again in the span of the doubted axes, or return None if that falls short too.

    `found` has all the axes. In their basis the true scatter is nearly diagonal, and the product
    gives its doubted rows exactly. Their Schur complement has the eigenvalues that are wanted.
    """
    data, backend, xp = scatter.data, scatter.backend, scatter.backend.xp
    values, vectors, squares = found.values, backend.asarray(found.axes), data.stats.squares
    unmixable = data.is_beyond_mixing()
    if unmixable and accuracy.is_beyond_mixing(squares[accuracy.mixable_columns(squares)]):
        return None
    # Constant columns have the last axes, which are exact.
    end = data.order if data.transposed else int(np.count_nonzero(squares))
    first_doubted = max(values[n_trusted], 0) if n_trusted < end else 0
    n_known = int(np.count_nonzero(values[:n_trusted] > NEIGHBOURS * first_doubted))
    if data.is_dithered() and not scatter.is_thin(n_known):
        return None  # A float32 scatter is quicker than one in float64.
    known, doubted, known_values = vectors[:n_known, :], vectors[n_known:end, :], values[:n_known]

    product = _exact_product(scatter, doubted)
    coupling = known @ product.T
    turn = coupling / backend.asarray(known_values)[:, None]
    if not float(xp.sum(turn * turn)) < accuracy.LARGEST_TURN[data.stats.precision] ** 2:
        return None
    schur = product @ doubted.T - turn.T @ coupling
    small = solve_complement(backend, schur, graded=unmixable)
    rotation = backend.asarray(small.axes)
    mended, coupling, turn = rotation @ doubted, coupling @ rotation.T, turn @ rotation.T

    values = np.concatenate([known_values, small.values, values[end:]])
    allowed = data.stats.tolerance().variance(values[:end], values[0])
    allowed[:n_known] /= 2  # The known values have errors of their own.
    error = accuracy.coupling_errors(
        backend.to_host(coupling), known_values, allowed[:n_known], small.values
    )
    error[n_known:] += small.error
    # A new product did not underflow where the float32 one may have.
    fresh = data.precision == "float32" and not data.transposed
    energy = backend.asarray(squares) if fresh else scatter.energy
    error[n_known:] += accuracy.product_error(backend, mended, scatter.exposure(energy), "float64")
    if not (error <= allowed).all():
        return None

    values[n_known:end] = accuracy.zero_unresolved(small.values, error[n_known:])
    axes = xp.concat([*_turned_apart(known, mended, turn), vectors[end:, :]])
    spectrum = Spectrum(values, axes, n_refined=end - n_known).sorted()

    # If only mended values are left out, their sum spares a pass for the noise variance.
    count = data.count_checked(spectrum.values)
    left = float(np.maximum(spectrum.values[count : data.stats.most_rank], 0).sum())
    left_error, promise = float(error[n_known:].sum()), data.stats.precision
    if count >= n_known and accuracy.remainder_is_sure(left, 0, left_error, "float64", promise):
        return replace(spectrum, remainder=left)
    return spectrum


def solve_complement(backend: Backend, schur: Array, *, graded: bool) -> Spectrum:
    """Return all the eigenpairs of a Schur complement, with the eigensolver's error."""
    if graded:
        return graded_eigh(backend, schur)
    values, rotation = backend.eigh(schur, schur.shape[0])
    return Spectrum(values, rotation, accuracy.eigh_error(abs(values[0])))


def _exact_product(scatter: Scatter, rows: Array) -> Array:
    """Return ``rows @ A.T @ A`` in float64, on the back end that holds the rows."""
    data, backend = scatter.data.in_float64(), scatter.backend
    if scatter.data.precision == "float64":
        return rows @ scatter.matrix
    if rows.shape[0] <= THIN_SHARE * data.order:
        return backend.load(data.normal_product(backend.to_host(rows)))
    if data.transposed:
        return rows @ backend.load(data.scatter())
    moments = read_moments(data.runner, "float64", with_scatter=True)
    return rows @ data.stats.standardize(backend, moments.scatter)


def _turned_apart(known: Array, mended: Array, turn: Array) -> tuple[Array, Array]:
    """Rotate two sets of axes by these small angles, so that their scores are uncorrelated."""
    into_known, out_of_mended = turn @ mended, turn.T @ known
    # The terms of second order keep them orthonormal.
    return (
        known + into_known - turn @ out_of_mended / 2,
        mended - out_of_mended - turn.T @ into_known / 2,
    )
