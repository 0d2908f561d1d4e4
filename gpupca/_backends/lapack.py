"""Eigensolves on the host."""

import numpy as np
import scipy.linalg

from .._arrays.types import Host

#: Above this order SciPy's `eigh` is a little faster than NumPy's. Below, it is slower to call.
SCIPY_EIGH_ORDER = 1000
#: The columns that LAPACK's blocked routines take at once.
LAPACK_BLOCK = 64


def full_eigh(matrix: Host, count: int) -> tuple[Host, Host]:
    """Return all eigenvalues, largest first, and `count` eigenvectors as rows."""
    if len(matrix) > SCIPY_EIGH_ORDER:
        values, vectors = scipy.linalg.eigh(matrix.T, driver="evd", check_finite=False)
    else:
        values, vectors = np.linalg.eigh(matrix)
    return values[::-1], np.ascontiguousarray(vectors.T[::-1][:count])


def leading_eigh(matrix: Host, count: int) -> tuple[Host, Host] | None:
    """Do the same from the tridiagonal form, with inverse iteration for a few vectors.

    LAPACK's driver for a subset bisects for each value, which takes longer than all the rest.
    Returns None if the iteration fails, as it can on ties.
    """
    lapack, order = scipy.linalg.lapack, len(matrix)
    unit = matrix.diagonal().max() or 1.0  # These routines do not guard against overflow.
    reflectors, diagonal, beside, scales, _ = lapack.dsytrd(
        matrix.T / unit, lower=1, lwork=LAPACK_BLOCK * order, overwrite_a=True
    )
    values, values_failed = lapack.dsterf(diagonal, beside)
    one_block = np.ones(order, "intc"), np.full(order, order, "intc")
    vectors, failed = lapack.dstein(diagonal, beside, values[-count:], *one_block)
    if values_failed or failed or not np.isfinite(vectors).all():
        return None
    work = LAPACK_BLOCK * (order + 2 * LAPACK_BLOCK)
    vectors[1:] = lapack.dormqr("L", "N", reflectors[1:, :-1], scales, vectors[1:], work)[0]
    return values[::-1] * unit, np.ascontiguousarray(vectors.T[::-1])
