"""Read this first. A fit is here: choose a device, plan, try each step, build the model."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ._arrays.interchange import to_host
from ._arrays.types import BYTES, EPS, Host
from ._backends.choice import Job, host_backend
from ._core import accuracy, rank, selection
from ._core.backend import Backend
from ._core.model import Model, public_attributes
from ._core.moments import Moments, noise_directions
from ._core.spectrum import Shortfall, orient
from ._core.stats import ColumnStats
from ._plan.columns import LiveColumns
from ._plan.costs import SPARSE_READ
from ._plan.options import Options, SolverName
from ._plan.plan import Step, expected_seconds, plan_for, steps_after
from ._runners import kept, open_runner
from ._runners.local import Runner
from ._solvers.covariance import covariance_eigh
from ._solvers.gram import gram_eigh
from ._solvers.krylov import krylov
from ._solvers.matrix import Solved
from ._solvers.pilot import is_worth_trying
from ._solvers.qr import full_svd
from ._solvers.remainder import remainder_by_difference
from ._sources.source import Description, Source
from ._sources.weights import check_weight_count, no_weight

SOLVERS: dict[SolverName, Callable[[Runner, Options, Step], Solved | Shortfall]] = {
    "covariance_eigh": covariance_eigh,
    "gram_eigh": gram_eigh,
    "krylov": krylov,
    "full": full_svd,
}
#: Up to this width the covariance solver serves any number of rows, so they need no counting.
NARROW = 2048
#: A fit of fewer operations is not worth even an estimate of its time on a GPU.
FEWEST_GPU_OPERATIONS = 2e8


class Fit(NamedTuple):
    """The result of a fit."""

    #: By their public names.
    attributes: dict[str, Any]
    #: The number of directions over which the noise variance is the mean.
    noise_directions: float
    #: Without their scatter.
    moments: Moments

    def widened(self, columns: LiveColumns) -> "Fit":
        """Turn the fit of the live columns into that of them all."""
        return Fit(columns.widened(self.attributes), self.noise_directions, columns.moments)


@contextmanager
def fitting(
    source: Source,
    weights: Host | None,
    options: Options,
    *,
    will_reread: bool = False,
    warn: bool = True,
) -> Iterator[tuple[Fit, Runner]]:
    """Fit the rows. The runner stays open, with any blocks that it keeps, for a transform."""
    source, options = _ready_to_plan(source, weights, options)
    description = source.describe(weights)
    with runner_to_fit(source, weights, description, options, warn=warn) as runner:
        if will_reread:
            runner.will_reread()
        solved, tried = try_steps(runner, options, plan_for(description, options, runner.backend))
        fit = finish(solved, options, runner.backend, runner.device_name, tried)
        del solved  # Its device memory goes back with the runner's.
        yield fit, runner


def runner_to_fit(
    source: Source,
    weights: Host | None,
    description: Description,
    options: Options,
    *,
    warn: bool,
    repeats: int = 1,
) -> Runner:
    """Choose the device. With "auto", host data goes to a GPU if the planner expects a gain."""
    job, order = None, min(description.n_rows, description.n_columns)
    # A stored sparse value takes as long as several dense ones.
    slowness = 1 if description.density is None else SPARSE_READ
    if repeats * slowness * description.n_stored() * order >= FEWEST_GPU_OPERATIONS:
        # A share of the variance may need any number of components, so it is timed as all.
        timed = replace(options, n_components=None) if options.fraction else options
        job = Job(
            lambda rates: repeats * expected_seconds(description, timed, rates),
            bytes_to_send=source.n_stored() * BYTES[description.precision],
        )
    return open_runner(source, weights, options.device, options.progress, job=job, warn=warn)


def kept_if_smaller(source: Source, weights: Host | None, options: Options) -> Source:
    """Return a copy of a stream that can be reread, if its rows are smaller than their scatter."""
    if source.rereadable or options.solver != "auto":
        return source
    blocks, source = kept.copy_if_smaller(source)
    if blocks:
        source = kept.reopen(blocks, source.gaps)
        check_weight_count(weights, source.n_rows)
    return source


def _ready_to_plan(
    source: Source, weights: Host | None, options: Options
) -> tuple[Source, Options]:
    """Learn the number of rows where the plan depends on it, and check the options against it."""
    source = kept_if_smaller(source, weights, options)
    if source.n_columns > NARROW or options.solver not in ("auto", "covariance_eigh"):
        source = source.counted()
    n_rows = source.n_rows if weights is None else int(np.count_nonzero(weights))
    if n_rows == 0:
        raise no_weight()
    options.check_shape(np.inf if n_rows is None else n_rows, source.n_columns)
    if n_rows is None and options.solver == "auto" and source.rereadable:
        options = replace(options, solver="covariance_eigh")
    return source, options


def try_steps(
    runner: Runner, options: Options, steps: list[Step]
) -> tuple[Solved, list[dict[str, Any]]]:
    """Try each step in turn, until one meets the accuracy promise. Also return `steps_`."""
    tried: list[dict[str, Any]] = []
    while steps:
        step, *steps = steps
        if not is_worth_trying(step, runner, options):
            tried.append(step_report(step, "skipped"))
            continue
        if step.solver != "covariance_eigh":
            runner.will_reread()
        runner.reserve(step.memory)
        passes, operations = runner.passes, runner.operations
        result = SOLVERS[step.solver](runner, options, step)
        passes, operations = runner.passes - passes, runner.operations - operations
        if isinstance(result, Solved):
            tried.append(step_report(step, "done", passes, operations, result.spectrum.n_refined))
            return result, tried
        tried.append(step_report(step, result.value, passes, operations))
        steps = steps_after(step, result, steps)
    raise MemoryError(
        "The iteration did not converge in the memory that is free, and a direct solver does not "
        "fit. Pass a smaller integer as n_components, or a looser tol."
    )


def step_report(
    step: Step, outcome: str, passes: int = 0, operations: float = 0, n_refined: int = 0
) -> dict[str, Any]:
    """Return one entry of `steps_`."""
    return {
        "solver": step.solver,
        "precision": "int16" if step.dithered else step.precision,
        "outcome": outcome,
        "refined": n_refined,
        "passes": passes,
        "operations": float(operations),
        "planned_bytes": float(step.memory),
    }


def finish(
    solved: Solved,
    options: Options,
    backend: Backend,
    device_name: str,
    tried: list[dict[str, Any]],
) -> Fit:
    """Select components, fix their signs, and derive variances, ratios and noise."""
    stats, spectrum = solved
    # Separate rounds of refinement can leave near ties out of order by rounding.
    values = np.minimum.accumulate(np.maximum(spectrum.values, 0))
    values[stats.most_rank :] = 0
    if options.n_components == "mle":
        count = _count_by_mle(stats, values, to_host(spectrum.axes))
    else:
        count = options.count_wanted(stats, values)
    kept_values, axes = values[:count], spectrum.axes[:count, :]

    left = spectrum.remainder
    if left is None:
        left = remainder_by_difference(stats, values, count)
    if 0 < left <= stats.most_rounding() and rank.is_null_residual(
        np, to_host(axes), kept_values, left, stats.squares, stats.rounding(), EPS["float64"]
    ):
        left = 0
    moments = stats.moments
    directions = float(
        noise_directions(moments.count, moments.effective_count, len(stats.mean), count)
    )

    if not isinstance(axes, np.ndarray):  # They travel in their final precision.
        axes = to_host(backend.asarray(axes, stats.precision))
    axes = axes.astype(stats.precision, copy=False)
    model = Model(
        mean=stats.mean,
        scale=stats.scale,
        axes=np.ascontiguousarray(orient(np, axes) if count else axes),
        variances=kept_values / stats.divisor,
        noise=left / stats.divisor / directions if directions else 0.0,
        whiten=False,
        n_rows=moments.count,
        precision=stats.precision,
    )
    stored = accuracy.storage_precision(values[:1], stats.divisor, stats.precision)
    attributes = public_attributes(
        host_backend(), model, kept_values, np.array([stats.total]), stored
    )
    attributes |= {"solver_": tried[-1]["solver"], "device_": device_name, "steps_": tried}
    attributes |= {"var_": moments.variances(), "feature_variance_": stats.squares / stats.divisor}
    if options.feature_weight is not None:
        attributes["feature_weight_"] = options.feature_weight
    return Fit(attributes, directions, moments.without_scatter())


def _count_by_mle(stats: ColumnStats, values: Host, axes: Host) -> int:
    values, axes = values[: stats.most_components], axes[: stats.most_components]
    real = ~rank.is_null(axes, values, stats.rounding())
    if not real.all():  # A model with no noise has unbounded evidence.
        return int(np.flatnonzero(real).max(initial=0)) + 1
    return selection.count_by_evidence(values, stats.moments.effective_count)
