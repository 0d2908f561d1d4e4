"""A look at the first rows, to skip a float32 pass that would only have to be repeated."""

import numpy as np
import scipy.linalg

from .._backends.portable import Backend
from .._core.accuracy import PRODUCT_ERROR, PROMISE, multiplicity
from .._core.arrays import EPS
from .._sources.source import Source
from .problem import Request

#: The sample's rows for each column. With fewer, its small variances say little of the data's.
SAMPLE = 4
#: The sample may be at most this share of the data.
SHARE = 0.03


def foresees_doubt(source: Source, backend: Backend, request: Request) -> bool:
    """Guess whether a float32 scatter would fail the doubt test. A wrong guess only costs time."""
    width, length = source.columns, max(SAMPLE * source.columns, 256)
    affordable = length <= SHARE * (source.rows or 0) and source.stored() > 2e6
    if not (affordable and source.local and backend.xp is np and request.fraction is None):
        return False
    with backend.steady():
        _, read = next(iter(source.reads(backend, length, 0)))
        rows = backend.densify(backend.load(read())[:length]).astype(float)
        rows -= rows[0]
        rows -= rows.mean(axis=0)
        scatter = rows.T @ rows
        energy = scatter.diagonal().copy()
        # A sample understates the smallest variances, by about half.
        floor = PRODUCT_ERROR * EPS["float32"] / (4 * PROMISE["float32"].singular)
        scatter.flat[:: width + 1] -= floor * energy * multiplicity(backend, scatter, energy)
        # By Sylvester's law, an LDL factorization counts the variances that clear that floor.
        factor, pivots, _ = scipy.linalg.lapack.dsytrf(scatter, lwork=64 * width)
    clear = np.count_nonzero(factor.diagonal()[pivots > 0] > 0) + np.count_nonzero(pivots < 0) // 2
    wanted = width if request.count is None else request.count
    return int(clear) < min(wanted, int(np.count_nonzero(energy)))
