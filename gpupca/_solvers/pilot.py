"""A look at a sample of the rows, to skip a pass that would only have to be followed by another."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.linalg

from .._arrays.types import Host
from .._backends.lapack import LAPACK_BLOCK
from .._core import accuracy, selection
from .._core.tuning import SUBSET_SHARE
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
#: A sample's variances are computed, and not just counted, if at most this many are asked about.
MOST_DECOMPOSED = 64
#: With fewer columns than this, a float64 scatter is quicker than a float32 one and a second pass.
WORTH_MENDING = 300


class Sample(NamedTuple):
    #: A matrix with the spectrum of some rows' correlations.
    correlations: Host
    n_varying: int


def is_worth_trying(step: Step, runner: Runner, options: Options) -> bool:
    """Guess whether a step's products are precise enough to pay. A wrong guess only costs time."""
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

    if (sample := _sample(runner, wanted)) is None:
        return True
    # Measuring the noise takes a pass of its own, which narrow data does not repay.
    share = accuracy.PLAIN_REMAINDER if n_columns < WORTH_MENDING else accuracy.FLOAT32_REMAINDER
    if wanted == options.count and _leaves_too_little(runner, sample, options.count, share):
        return False
    return _has_ample_variances(runner, sample, wanted, least)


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
        sample = _sample(runner, wanted) if wanted <= _most_wanted(runner) else None
        if sample is None or _leaves_too_little(runner, sample, wanted, accuracy.FLOAT32_REMAINDER):
            return False
        return _has_ample_variances(runner, sample, wanted, least)
    if 1 - options.fraction > least(1) / 2:  # The last kept variance is above the others' mean.
        return True
    wanted_at_most = min(_most_wanted(runner), MOST_DECOMPOSED)
    if (sample := _sample(runner, wanted_at_most)) is None:
        return False
    values = _variances(runner, sample)
    count = selection.count_for_fraction(values, values.sum(), options.fraction)
    return count <= wanted_at_most and bool(values[count - 1] > least(max(values[0], 1)))


def _most_wanted(runner: Runner) -> float:
    """Return how many variances a sample can be asked about, at a small share of the fit's cost."""
    budget, n_columns = MOST_SHARE * runner.source.n_stored(), runner.source.n_columns
    # A sample of m rows costs m * min(m, p) operations for each column.
    n_rows = max(math.sqrt(budget), budget / n_columns)
    return (n_rows - SPARE_ROWS) / ROWS_PER_COMPONENT


def _sample(runner: Runner, wanted: float) -> Sample | None:
    """Take enough rows to be asked about this many variances, if they can be had."""
    n_rows = int(ROWS_PER_COMPONENT * wanted) + SPARE_ROWS
    if wanted < 1 or (sample := runner.sample(n_rows)) is None:
        return None
    rows = np.array(sample, float)
    rows -= rows[0]
    rows -= rows.mean(axis=0)
    norms = np.sqrt(np.einsum("ij,ij->j", rows, rows))
    if not np.isfinite(norms).all():  # The pass itself says where.
        return None
    rows /= np.where(norms > 0, norms, np.inf)
    with runner.backend.holding_threads():
        correlations = rows.T @ rows if len(rows) > len(norms) else rows @ rows.T
    return Sample(correlations, int(np.count_nonzero(norms)))


def _variances(runner: Runner, sample: Sample) -> Host:
    with runner.backend.holding_threads():
        return np.linalg.eigvalsh(sample.correlations)[::-1]


def _leaves_too_little(runner: Runner, sample: Sample, count: int, share: float) -> bool:
    """Tell whether a few components leave the noise less than this share of the variance."""
    # Past that share, all the axes are solved for, and mending them gives the noise.
    if count > min(MOST_DECOMPOSED, SUBSET_SHARE * sample.n_varying):
        return False
    total = sample.n_varying
    # This bound on the sum of the leading variances spares most data the eigensolve.
    if math.sqrt(count * np.square(sample.correlations).sum()) < (1 - share) * total:
        return False
    return bool(_variances(runner, sample)[count:].sum() < share * total)


def _has_ample_variances(
    runner: Runner, sample: Sample, wanted: float, least: Callable[[float], float]
) -> bool:
    """Tell whether none of the wanted variances falls short in a sample, or few enough to mend.

    `least` gives the limit from the largest variance. Both are shares of a column's.
    """
    correlations, n_varying = sample.correlations.copy(), sample.n_varying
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
    return n_ample >= int(needed)


def _n_mendable(n_columns: int) -> float:
    return THIN_SHARE * max(n_columns - WORTH_MENDING, 0)
