"""A look at the first rows, to skip a float32 pass that would only have to be repeated."""

import numpy as np
import scipy.linalg

from .._core import accuracy
from .._plan.options import Options
from .._runners.local import Runner

#: The sample's rows for each column, and in all. With fewer, its small variances say little.
ROWS_PER_COLUMN, FEWEST_ROWS = 4, 256
#: The sample may be at most this share of the data, which must have more than this many values.
MOST_SHARE, FEWEST_VALUES = 0.03, 2e6


def sample_needs_float64(runner: Runner, options: Options) -> bool:
    """Guess whether a float32 scatter would be doubted. A wrong guess only costs time."""
    source, backend = runner.source, runner.backend
    n_columns, n_rows = source.n_columns, max(ROWS_PER_COLUMN * source.n_columns, FEWEST_ROWS)
    cheap = n_rows <= MOST_SHARE * (source.n_rows or 0) and source.n_stored() > FEWEST_VALUES
    if not (cheap and backend.tuning.tries_a_sample and options.fraction is None):
        return False
    with backend.holding_threads():
        rows = runner.first_rows(n_rows)
        if rows is None:
            return False
        rows -= rows[0]
        rows -= rows.mean(axis=0)
        scatter = rows.T @ rows
        energy = scatter.diagonal().copy()
        near_copies = accuracy.count_near_copies(np, scatter, energy)
        scatter.flat[:: n_columns + 1] -= accuracy.sample_error(energy, near_copies)
        factor, pivots, _ = scipy.linalg.lapack.dsytrf(scatter, lwork=64 * n_columns)
    # By Sylvester's law, an LDL factorization counts the variances that clear that error. Each of
    # its 2 x 2 pivots, which are marked twice, has one positive eigenvalue.
    n_clear = (
        np.count_nonzero(factor.diagonal()[pivots > 0] > 0) + np.count_nonzero(pivots < 0) // 2
    )
    wanted = n_columns if options.count is None else options.count
    return int(n_clear) < min(wanted, int(np.count_nonzero(energy)))
