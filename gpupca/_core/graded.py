"""Spectra of data whose columns are in very different units, to the accuracy of each column.

`eigh` errs by eps times the largest variance, which can be more than all the others. A float64
scatter itself is better: each entry is good to eps times the product of its two columns' norms.
"""

from contextlib import nullcontext

import numpy as np
import scipy.linalg

from .._arrays.types import Array, Host
from . import accuracy
from .accuracy import FAR_SMALLER, GROUP_RANGE, JACOBI_BELOW, JACOBI_COLUMN, ONE_PASS_RESOLUTION
from .backend import Backend
from .spectrum import Spectrum

#: Below this order, SciPy's BLAS runs on one thread: its own would fight NumPy's while those spin.
THREADED_ORDER = 600


def graded_eigh(backend: Backend, matrix: Array) -> Spectrum:
    """Return all eigenpairs of a scatter, on the host, as the SVD of a pivoted Cholesky factor."""
    scatter = backend.to_host(matrix)
    with backend.holding_threads() if len(scatter) < THREADED_ORDER else nullcontext():
        found = graded_svd(*_pivoted_cholesky(scatter))
    reach = accuracy.entry_reach(found.axes, scatter.diagonal(), found.values[0])
    values = accuracy.zero_unresolved(found.values, 2 * ONE_PASS_RESOLUTION * reach)
    error = found.error + accuracy.eigh_error(1) * reach
    return Spectrum(values, found.axes, error).sorted()


def _pivoted_cholesky(scatter: Host) -> tuple[Host, int]:
    """Return a square F with ``F.T @ F`` equal to the scatter, and the rank that it resolves.

    Larger columns come first, a group at a time, so that what one of them cannot resolve is not
    mistaken for a part of a far smaller one.
    """
    norms = np.sqrt(np.maximum(scatter.diagonal(), 0))
    live = np.argsort(-norms, kind="stable")[: np.count_nonzero(norms)]
    divisors = np.where(norms > 0, norms, np.inf)
    factor, rank, pivoted = np.zeros(scatter.shape), 0, np.zeros(len(norms), bool)
    while len(live):
        size = np.count_nonzero(norms[live] >= GROUP_RANGE * norms[live[0]])
        group, live = live[:size], live[size:]
        # As correlations, every column of the group has the same say in the rank.
        schur = scatter[group] / divisors
        schur /= divisors[group, None]
        schur -= factor[:rank, group].T @ factor[:rank]
        if not schur[np.arange(size), group].max() > ONE_PASS_RESOLUTION:
            continue
        triangle, order, count, _ = scipy.linalg.lapack.dpstrf(
            schur[:, group], tol=ONE_PASS_RESOLUTION
        )
        chosen, triangle = order[:count] - 1, np.triu(triangle[:count, :count])
        rows = factor[rank : rank + count]
        rows[:] = scipy.linalg.solve_triangular(
            triangle, schur[chosen], trans="T", check_finite=False
        )
        rows[:, pivoted | (FAR_SMALLER * norms > norms[group[0]])] = 0
        rows[:, group[chosen]] = triangle
        pivoted[group[chosen]], rank = True, rank + count
    factor *= norms
    return factor, rank


def graded_svd(square: Host, rank: int) -> Spectrum:
    """Return the squared singular values and right vectors of a matrix of at most this rank."""
    # Householder reflections keep small columns accurate if they meet the large ones first.
    columns = np.abs(square).max(axis=0)
    order = np.argsort(-columns, kind="stable")
    singular, axes = scipy.linalg.svd(square[:, order], overwrite_a=True, check_finite=False)[1:]
    error = accuracy.svd_error(singular)
    has_small_column = ((columns > 0) & (columns < JACOBI_COLUMN * singular[0])).any()
    if has_small_column and singular[max(rank - 1, 0)] < JACOBI_BELOW * singular[0]:
        scaled, _, vectors, scale, _, failed = scipy.linalg.lapack.dgejsv(
            square[:, order], joba=0, overwrite_a=True
        )
        if failed:
            raise np.linalg.LinAlgError("The Jacobi SVD did not converge.")
        singular, axes, error = scaled * (scale[0] / scale[1]), vectors.T, np.zeros(len(scaled))
    return Spectrum(singular**2, axes[:, np.argsort(order)], error)
