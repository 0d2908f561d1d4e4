"""A look at a sample of the rows, to skip a pass that would only have to be repeated."""

import math
from collections.abc import Callable

import numpy as np
import scipy.linalg

from .._arrays.types import Host
from .._backends.lapack import LAPACK_BLOCK
from .._core import accuracy, selection
from .._plan.options import Options
from .._plan.plan import Step
from .._runners.local import Runner
from .doubt import THIN_SHARE

#: The sample has this many rows for each variance that it is asked about, and this many more.
ROWS_PER_COMPONENT, SPARE_ROWS = 1.5, 48
#: It may give the last of those variances at as little as this share of its true size.
UNDERSTATED = 0.2
#: The look may take this share of the scatter's operations, which must be more than the second.
MOST_SHARE, FEWEST_OPERATIONS = 0.008, 3e8
#: A sample is asked about at most this many variances, to find how many hold a share of the whole.
MOST_FOR_A_FRACTION = 64
#: With fewer columns than this, a float64 scatter is quicker than a float32 one and its mending.
WORTH_MENDING = 300


def is_worth_trying(step: Step, runner: Runner, options: Options) -> bool:
    """Guess whether a step's products will be precise enough. A wrong guess only costs time."""
    if (step.solver, step.precision) != ("covariance_eigh", "float32"):
        return True
    return _suits_dither(runner, options) if step.dithered else _suits_float32(runner, options)


def _suits_float32(runner: Runner, options: Options) -> bool:
    """It is tried unless a sample shows that it would be past cheap mending."""
    n_columns = runner.source.n_columns
    is_brief = runner.source.n_stored() * n_columns < FEWEST_OPERATIONS
    if options.fraction or is_brief or not runner.backend.tuning.tries_a_sample:
        return True
    past_mending = n_columns - _n_mendable(n_columns)
    wanted = min(options.count or n_columns, past_mending, _most_wanted(runner))

    def least(top: float) -> float:
        return UNDERSTATED * accuracy.least_resolved(top)

    return _count_missing(runner, wanted, least) in (None, 0)


def _suits_dither(runner: Runner, options: Options) -> bool:
    """It is tried only on float32 rows, and where the wanted variances are seen to be ample."""
    source, two_rows = runner.source, runner.sample(2)
    if two_rows is None or runner.weights is not None:
        return False
    if two_rows.dtype != np.float32:
        return False

    def least(top: float) -> float:
        return accuracy.least_dithered(top, runner.backend.dither_noise, source.n_rows or 0)

    if not runner.backend.tuning.tries_a_sample:
        return True
    if options.fraction is None:
        wanted = options.count or source.n_columns
        return wanted <= _most_wanted(runner) and _count_missing(runner, wanted, least) == 0
    if 1 - options.fraction > least(1) / 2:  # The last kept variance is above the others' mean.
        return True
    wanted_at_most = min(_most_wanted(runner), MOST_FOR_A_FRACTION)
    if (correlations := _sample_correlations(runner, wanted_at_most)[0]) is None:
        return False
    with runner.backend.holding_threads():
        values = np.linalg.eigvalsh(correlations)[::-1]
    count = selection.count_for_fraction(values, values.sum(), options.fraction)
    return count <= wanted_at_most and bool(values[count - 1] > least(max(values[0], 1)))


def _most_wanted(runner: Runner) -> float:
    """Return how many variances a sample can be asked about, at a small share of the fit's cost."""
    budget, n_columns = MOST_SHARE * runner.source.n_stored(), runner.source.n_columns
    # A sample of m rows costs m * min(m, p) operations for each column.
    n_rows = max(math.sqrt(budget), budget / n_columns)
    return (n_rows - SPARE_ROWS) / ROWS_PER_COMPONENT


def _sample_correlations(runner: Runner, wanted: float) -> tuple[Host | None, int]:
    """Return a matrix with the spectrum of a sample's correlations, and its columns that vary."""
    n_rows = int(ROWS_PER_COMPONENT * wanted) + SPARE_ROWS
    if wanted < 1 or (sample := runner.sample(n_rows)) is None:
        return None, 0
    rows = np.array(sample, float)
    rows -= rows[0]
    rows -= rows.mean(axis=0)
    norms = np.sqrt(np.einsum("ij,ij->j", rows, rows))
    if not np.isfinite(norms).all():  # The pass itself says where.
        return None, 0
    rows /= np.where(norms > 0, norms, np.inf)
    with runner.backend.holding_threads():
        correlations = rows.T @ rows if len(rows) > len(norms) else rows @ rows.T
    return correlations, int(np.count_nonzero(norms))


def _count_missing(runner: Runner, wanted: float, least: Callable[[float], float]) -> int | None:
    """Count the wanted variances that fall short in a sample, if one can be had.

    `least` gives the limit from the largest variance. Both are shares of a column's.
    """
    correlations, n_varying = _sample_correlations(runner, wanted)
    if correlations is None:
        return None
    with runner.backend.holding_threads():
        top = max(float(np.linalg.norm(correlations)), 1)  # It is little more than the largest.
        correlations.flat[:: len(correlations) + 1] -= least(top)
        factor, pivots, _ = scipy.linalg.lapack.dsytrf(
            correlations.T, lwork=LAPACK_BLOCK * len(correlations), overwrite_a=True
        )
    # By Sylvester's law, an LDL factorization counts the variances above what was subtracted. Each
    # of its 2 x 2 pivots, which are marked twice, has one positive eigenvalue.
    single, paired = factor.diagonal()[pivots > 0] > 0, pivots < 0
    n_ample = int(np.count_nonzero(single) + np.count_nonzero(paired) // 2)
    needed = min(wanted, n_varying - _n_mendable(runner.source.n_columns))
    return max(int(needed) - n_ample, 0)


def _n_mendable(n_columns: int) -> float:
    return THIN_SHARE * max(n_columns - WORTH_MENDING, 0)
