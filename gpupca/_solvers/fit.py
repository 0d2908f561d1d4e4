"""From a source to a fitted model: one loop over the plan, then the steps all solvers share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._backends import memory
from .._backends.portable import Backend
from .._core.arrays import Host
from .._core.spectrum import Shortfall, Spectrum, orient
from .._sources.source import Source
from .covariance import covariance_eigh
from .gram import gram_eigh
from .iterative import krylov
from .passes import Attempt, Standardized
from .pilot import foresees_doubt
from .plan import Job, SolverName, Step, plan
from .problem import Problem, Request, storage_precision
from .qr import full_svd

SOLVERS: dict[SolverName, Callable[[Standardized], Spectrum | Shortfall]] = {
    "covariance_eigh": covariance_eigh,
    "gram_eigh": gram_eigh,
    "krylov": krylov,
    "full": full_svd,
}
#: The noise variance is the total less what is kept. Below this share, float32 leaves no digit.
FAINT_NOISE = 1e-5


@dataclass(frozen=True)
class Fit:
    """The estimator's attributes, by their public names."""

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


def plan_for(job: Job, backend: Backend) -> list[Step]:
    """Plan a job for a back end."""
    order = job.columns if job.solver != "gram_eigh" else job.rows
    small = 48 * max(order**2, job.columns * min(job.rows, order)) < memory.NEGLIGIBLE
    free = np.inf if small else backend.free_memory()
    return plan(job, backend.rates(), free, backend.exact_float32, backend.memory_advice)


def solve(source: Source, backend: Backend, request: Request, job: Job) -> Fit:
    """Try the plan's solvers until one meets the accuracy promise."""
    too_slow = None
    for step in plan_for(job, backend):
        quick = (step.solver, step.dtype) == ("covariance_eigh", "float32")
        if step.solver == too_slow or (quick and foresees_doubt(source, backend, request)):
            continue
        source.reused = source.reused or step.solver != "covariance_eigh"
        backend.reserved = step.memory
        attempt = Attempt(source, backend, request, job, step)
        data = attempt.standardize(full=step.solver == "covariance_eigh")
        spectrum = SOLVERS[step.solver](data)
        if isinstance(spectrum, Shortfall):
            too_slow = step.solver if spectrum is Shortfall.PACE else too_slow
            continue
        problem = data.problem
        count = problem.wanted(spectrum.values)
        left = problem.total - spectrum.values[:count].sum()
        if step.dtype == "float64" or count >= problem.rank or left > FAINT_NOISE * problem.total:
            return finish(backend, problem, spectrum, step.solver)
    raise MemoryError(
        "The iteration did not converge, and a direct solver does not fit in memory. Pass fewer "
        "n_components, or a looser tol."
    )


def finish(backend: Backend, problem: Problem, spectrum: Spectrum, solver: str) -> Fit:
    """Select components, fix their signs, and derive variances, ratios and noise."""
    limit = max(problem.limit, problem.request.count or 0)
    # Separate rounds of refinement can leave near ties out of order by rounding.
    values = np.minimum.accumulate(np.maximum(spectrum.values[:limit], 0))
    values[problem.rank :] = 0
    count = problem.kept(values, spectrum.axes)
    axes = spectrum.axes[:count, :]
    if not isinstance(axes, np.ndarray):
        axes = backend.to_host(backend.asarray(axes, problem.dtype))
    axes = axes.astype(problem.dtype, copy=False)
    kept = values[:count]
    if len(values) >= problem.rank:
        left = values[count:].sum()
    else:
        left = max(problem.total - kept.sum(), 0)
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
    )
