"""A look at a sample of the rows, to skip a float32 pass that would only have to be repeated."""

import math

import numpy as np
import scipy.linalg

from .._core import accuracy
from .._plan.options import Options
from .._runners.local import Runner
from .mend import THIN_SHARE

#: The sample has this many rows for each variance that it is asked about, and this many more.
ROWS_PER_COMPONENT, SPARE_ROWS = 1.5, 48
#: It gives the last of those variances at about this share of its true size.
UNDERSTATED = 0.2
#: The look may take this share of the scatter's operations, which must be more than the second.
MOST_SHARE, FEWEST_OPERATIONS = 0.008, 3e8
#: With fewer columns than this, a float64 scatter is quicker than a float32 one and its mending.
WORTH_MENDING = 300


def sample_needs_float64(runner: Runner, options: Options) -> bool:
    """Guess whether a float32 scatter would be past cheap mending. A wrong guess costs time."""
    source, backend, n_columns = runner.source, runner.backend, runner.source.n_columns
    operations = source.n_stored() * n_columns
    if not backend.tuning.tries_a_sample or options.fraction or operations < FEWEST_OPERATIONS:
        return False
    n_mended = THIN_SHARE * max(n_columns - WORTH_MENDING, 0)
    wanted = min(options.count or n_columns, n_columns - n_mended)
    n_rows = int(ROWS_PER_COMPONENT * wanted) + SPARE_ROWS
    if n_rows * n_columns * min(n_rows, n_columns) > MOST_SHARE * operations:
        n_rows = min(int(math.sqrt(MOST_SHARE * operations / n_columns)), n_rows)
        wanted = (n_rows - SPARE_ROWS) / ROWS_PER_COMPONENT
    if wanted < 1 or (sample := source.sample(n_rows)) is None:
        return False
    rows = np.array(backend.to_host(sample), float)
    rows -= rows[0]
    rows -= rows.mean(axis=0)
    norms = np.sqrt(np.einsum("ij,ij->j", rows, rows))
    rows /= np.where(norms > 0, norms, np.inf)
    with backend.holding_threads():
        correlations = rows.T @ rows if len(rows) > n_columns else rows @ rows.T
        top = max(float(np.linalg.norm(correlations)), 1)  # It is little more than the largest.
        correlations.flat[:: len(correlations) + 1] -= UNDERSTATED * accuracy.least_resolved(top)
        factor, pivots, _ = scipy.linalg.lapack.dsytrf(
            correlations.T, lwork=64 * len(correlations), overwrite_a=True
        )
    # By Sylvester's law, an LDL factorization counts the variances above what was subtracted. Each
    # of its 2 x 2 pivots, which are marked twice, has one positive eigenvalue.
    single, paired = factor.diagonal()[pivots > 0] > 0, pivots < 0
    n_resolved = np.count_nonzero(single) + np.count_nonzero(paired) // 2
    return bool(n_resolved < min(wanted, np.count_nonzero(norms) - n_mended))
