"""From a source to a fitted model: one loop over the plan, then the steps all solvers share."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._backends import memory
from .._backends.portable import Backend
from .._core import rank
from .._core.arrays import EPS, Host
from .._core.moments import Moments
from .._core.spectrum import Shortfall, Spectrum, orient
from .._sources.source import Source
from .covariance import covariance_eigh
from .gram import gram_eigh
from .iterative import krylov
from .passes import Attempt, Standardized
from .pilot import foresees_doubt
from .plan import MAX_ORDER, SQUARE_BYTES, Job, SolverName, Step, plan
from .problem import Problem, Request, storage_precision
from .qr import full_svd
from .remainder import difference, with_remainder

SOLVERS: dict[SolverName, Callable[[Standardized], Spectrum | Shortfall]] = {
    "covariance_eigh": covariance_eigh,
    "gram_eigh": gram_eigh,
    "krylov": krylov,
    "full": full_svd,
}


@dataclass(frozen=True)
class Fit:
    """The estimator's attributes, by their public names, and two facts behind them."""

    components_: Host
    explained_variance_: Host
    explained_variance_ratio_: Host
    singular_values_: Host
    noise_variance_: np.floating[Any]
    mean_: Host
    scale_: Host | None
    n_components_: int
    n_samples_: int
    solver_: str
    device_: str
    noise_directions: float
    #: Without their scatter.
    moments: Moments


def describe_job(source: Source, request: Request) -> Job:
    """Return what the planner must know to fit this source."""
    rows = source.rows if source.weights is None else int(np.count_nonzero(source.weights))
    return Job(
        rows=rows or source.assumed_rows(),
        columns=source.columns,
        count=request.count,
        dtype=source.dtype,
        fraction=request.fraction is not None,
        density=source.density,
        rereadable=source.rereadable,
        read_seconds=source.read_seconds(),
    )


def plan_for(job: Job, backend: Backend) -> list[Step]:
    """Plan a job for a back end."""
    order = job.columns if job.solver != "gram_eigh" else job.rows
    small = 48 * max(order**2, job.columns * min(job.rows, order)) < memory.NEGLIGIBLE
    free = np.inf if small else backend.free_memory()
    return plan(job, backend.rates(), free, backend.exact_float32, backend.memory_advice)


def check_square_fits(what: str, order: int, backend: Backend) -> None:
    """Refuse a matrix on the host whose decomposition cannot fit, there or on the back end."""
    needed = SQUARE_BYTES * order**2
    remedy = "Pass the rows to fit instead, with a small integer as n_components."
    if order > MAX_ORDER:
        raise MemoryError(
            f"{what} needs an eigensolve past the limit of order {MAX_ORDER:,}. {remedy}"
        )
    if needed > memory.NEGLIGIBLE and needed > (
        free := min(backend.free_memory(), memory.host_memory())
    ):
        raise memory.too_large(what, needed, free, f"{remedy} {backend.memory_advice}")


def solve(source: Source, backend: Backend, request: Request, job: Job) -> Fit:
    """Try the plan's solvers until one meets the accuracy promise."""
    too_slow = None
    for step in plan_for(job, backend):
        quick = (step.solver, step.dtype) == ("covariance_eigh", "float32")
        if step.solver == too_slow or (quick and foresees_doubt(source, backend, request)):
            continue
        source.reused = source.reused or step.solver != "covariance_eigh"
        backend.reserve(step.memory)
        attempt = Attempt(source, backend, request, job, step)
        data = attempt.standardize(full=step.solver == "covariance_eigh")
        spectrum = SOLVERS[step.solver](data)
        if isinstance(spectrum, Spectrum):
            spectrum = with_remainder(data, spectrum)
        if isinstance(spectrum, Spectrum):
            return finish(backend, data.problem, spectrum, step.solver)
        too_slow = step.solver if spectrum is Shortfall.PACE else too_slow
        del data  # Its matrix, before the next attempt forms another.
    raise MemoryError(
        "The iteration did not converge in the memory that is free, and a direct solver does not "
        "fit. Pass a smaller integer as n_components, or a looser tol."
    )


def finish(backend: Backend, problem: Problem, spectrum: Spectrum, solver: str) -> Fit:
    """Select components, fix their signs, and derive variances, ratios and noise."""
    # Separate rounds of refinement can leave near ties out of order by rounding.
    values = np.minimum.accumulate(np.maximum(spectrum.values, 0))
    values[problem.rank :] = 0
    count = problem.kept(values, spectrum.axes)
    axes = spectrum.axes[:count, :]
    if not isinstance(axes, np.ndarray):
        axes = backend.to_host(backend.asarray(axes, problem.dtype))
    axes = axes.astype(problem.dtype, copy=False)
    kept = values[:count]
    left = spectrum.remainder
    if left is None:
        left = difference(problem, replace(spectrum, values=values), count)
    if 0 < left <= problem.most_rounding():
        exact, rounding = backend.to_host(spectrum.axes[:count, :]), problem.rounding()
        null = rank.is_null_residual(
            np, exact, kept, left, problem.squares, rounding, EPS["float64"]
        )
        left = 0 if null else left
    moments = problem.moments
    others = min(max(moments.count, moments.effective_count), problem.columns) - count
    variances = kept / problem.divisor
    stored = np.dtype(storage_precision(values[:1], problem.divisor, problem.dtype))
    return Fit(
        components_=np.ascontiguousarray(orient(np, axes) if count else axes),
        explained_variance_=variances.astype(stored),
        explained_variance_ratio_=(kept / (problem.total or 1)).astype(problem.dtype),
        singular_values_=np.sqrt(kept).astype(stored),
        noise_variance_=stored.type(left / problem.divisor / others if others > 0 else 0),
        mean_=problem.mean,
        scale_=problem.scale,
        n_components_=count,
        n_samples_=moments.count,
        solver_=solver,
        device_=backend.name,
        noise_directions=max(others, 0),
        moments=replace(moments, scatter=None),
    )
