"""Regularized iterative PCA (Josse and Husson, 2012): fill the gaps, fit, and repeat.

A round fills each row with its mean given its observed values, which is the method's fixed point
for that row. It costs one fit and one thin pass, and holds k scores for each row.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import orthogonal_procrustes
from sklearn.exceptions import ConvergenceWarning

from ._arrays.interchange import to_host
from ._arrays.types import EPS, Host, Precision
from ._backends.choice import warn_at_users_line
from ._core.imputation import Factors
from ._core.squarem import Squarem
from ._fit import Fit, finish, try_steps
from ._plan.options import Options
from ._plan.plan import plan_for
from ._runners.local import Runner
from ._solvers.matrix import Solved
from ._solvers.missing import read_fill
from ._solvers.remainder import remainder_by_difference
from ._sources.source import Description

#: It stops when the model's means and correlations seem this near their end, as a root mean square.
TOLERANCE: dict[Precision, float] = {"float32": 1e-4, "float64": 1e-5}
#: In a table of up to this many values a round costs little, so this much less is allowed.
SMALL_TABLE, SMALL_TABLE_SHARE = 100_000, 1e-2


def fit_by_rounds(runner: Runner, data: Description, options: Options, has_gaps: bool) -> Fit:
    """Fit rows whose gaps the runner fills with their columns' means, to begin with."""
    count = options.count or 0
    one_more = replace(options, n_components=count + 1, missing="mean")  # It bounds the noise.
    steps, tolerance = plan_for(data, one_more, runner.backend), TOLERANCE[runner.precision]
    if data.n_stored() <= SMALL_TABLE and runner.precision == "float64":
        tolerance *= SMALL_TABLE_SHARE
    runner.will_reread()
    used, distance, n_rounds = None, np.inf, 0
    while True:
        solved, tried = try_steps(runner, one_more, steps)
        noise, n_rounds = _noise(solved, count), n_rounds + 1
        if not (has_gaps and count):
            break
        found = _factors(solved, count, noise)
        if used is None:
            # In these units, a large mean's rounding is within the tolerance.
            units = np.maximum(np.sqrt(solved.stats.moments.variances()), found.deviation)
            units += EPS[runner.precision] * np.abs(found.mean) / tolerance
            accelerator = Squarem(units)
        else:
            found = _turned_towards(used, found, units)
            change = _distance(used, found, units)
            found = _extrapolated(used, found, accelerator)
            distance = change * accelerator.remaining_share()
        if distance <= tolerance:
            break
        if n_rounds == options.max_rounds:
            _warn_of_no_convergence(n_rounds, distance, tolerance)
            break
        runner.note_progress(f"round {n_rounds + 1}, error {distance:.0e}, aim {tolerance:.0e}")
        runner.fill_gaps_with(read_fill(runner, used := found))

    fit = finish(_without_last(solved, count), options, runner.backend, runner.device_name, tried)
    added = {"imputation_noise_": noise, "n_rounds_": n_rounds}
    return fit._replace(attributes=fit.attributes | added)


def _without_last(solved: Solved, count: int) -> Solved:
    stats, spectrum = solved
    if spectrum.remainder is None:
        return solved
    return Solved(stats, replace(spectrum, remainder=spectrum.remainder + spectrum.values[count]))


def _noise(solved: Solved, count: int) -> float:
    """Return the residual variance for each of its degrees of freedom, or the next if smaller."""
    stats, spectrum = _without_last(solved, count)
    left = spectrum.remainder or remainder_by_difference(stats, spectrum.values, count)
    n_rows, n_columns = max(stats.moments.effective_count, stats.moments.count), len(stats.mean)
    free_rows = n_rows - stats.centred
    freedom = (free_rows - count) * (n_columns - count)
    estimate = n_rows * n_columns / min(n_columns, free_rows) * left / freedom
    return float(max(min(estimate, spectrum.values[count]), 0) / stats.divisor)


def _factors(solved: Solved, count: int, noise: float) -> Factors:
    stats, spectrum = solved
    scale = np.ones_like(stats.mean) if stats.exact_scale is None else stats.exact_scale
    variances = np.maximum(spectrum.values[:count], 0) / stats.divisor
    axes = to_host(spectrum.axes[:count, :])
    return Factors.of(stats.mean, np.where(np.isinf(scale), 1, scale), axes, variances, noise)


def _distance(first: Factors, second: Factors, units: Host) -> float:
    """Return the root mean square difference of two models' means, or of their covariances."""
    # In terms of the loadings' sum and difference, nothing cancels and nothing is p x p.
    total, change = ((first.loadings + sign * second.loadings) / units for sign in (1, -1))
    mixed = total @ change.T
    squares = np.sum((total @ total.T) * (change @ change.T) + mixed * mixed.T) / 2
    means = np.mean(((first.mean - second.mean) / units) ** 2)
    noise = np.mean(((first.deviation / units) ** 2 - (second.deviation / units) ** 2) ** 2)
    return float(np.sqrt(max(squares / len(units) ** 2, means, noise)))


def _turned_towards(used: Factors, found: Factors, units: Host) -> Factors:
    """Any rotation of the loadings is the same model, so take the nearest to the last round's."""
    rotation, _ = orthogonal_procrustes((found.loadings / units).T, (used.loadings / units).T)
    return found._replace(loadings=rotation.T @ found.loadings)


def _extrapolated(used: Factors, found: Factors, accelerator: Squarem) -> Factors:
    before, after = np.vstack(used), np.vstack(found)
    point = accelerator.next_point(before, after)
    return Factors(point[0], point[1:-1], np.clip(point[-1], after[-1] / 2, after[-1] * 2))


def _warn_of_no_convergence(n_rounds: int, distance: float, tolerance: float) -> None:
    warn_at_users_line(
        f"missing='iterative' did not converge in {n_rounds} round(s): the model may be off by "
        f"{distance:.0e}, and the aim is {tolerance:.0e}. Raise max_rounds, fit fewer components, "
        "or drop the rows and columns that are mostly gaps.",
        ConvergenceWarning,
    )
