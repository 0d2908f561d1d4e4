"""A covariance matrix in place of the rows that it came from."""

from typing import Any

import numpy as np

from .._arrays.types import EPS
from .._core.backend import Backend
from .._core.moments import Moments
from . import checks
from .arrays import host_array
from .source import Source

BLOCK_ROWS = 256
#: The relative precision of a printed table.
PRINTED_DIGITS = 1e-6


def covariance_moments(
    source: Source, host: Backend, count: int, ddof: float, mean: Any
) -> Moments:
    """Check that the source is a covariance matrix, and return the moments that it stands for."""
    width = source.n_columns
    if source.n_rows != width:
        raise ValueError(
            f"C has shape ({source.n_rows}, {width}), and a covariance matrix is square. "
            "To fit rows of data, use fit."
        )
    matrix = np.empty((width, width))
    for span, read in source.prepared(host, 0).blocks(host, BLOCK_ROWS, 0):
        matrix[span] = host.densify(host.load(checks.unmasked_block(read(), span.start, 0)))
    checks.refuse_non_finite(matrix, 0, None, "C")
    # Rounding the entries, even to the digits of a printed table, is no reason to refuse them.
    slack = max(width * EPS[source.precision], PRINTED_DIGITS) * np.abs(matrix).max()
    if np.abs(matrix - matrix.T).max() > slack:
        raise ValueError("C is not symmetric, so it is not a covariance matrix. Pass all of it.")
    matrix += matrix.T
    matrix /= 2
    try:
        np.linalg.cholesky(matrix + (slack or 1) * np.eye(width))
    except np.linalg.LinAlgError:
        raise ValueError(
            f"C has the negative eigenvalue {np.linalg.eigvalsh(matrix)[0]:.3g}, so it is not a "
            "covariance matrix. Compute it from complete rows, and keep all its digits."
        ) from None
    anchor = np.zeros(width) if mean is None else np.array(host_array(mean, "mean"), float)
    if anchor.shape != (width,) or not np.isfinite(anchor).all():
        raise ValueError(f"mean must be {width} finite numbers, and it has shape {anchor.shape}.")
    matrix *= count - ddof
    squares = matrix.diagonal().copy()
    return Moments(count, count, count, anchor, np.zeros(width), squares, matrix, squares)
