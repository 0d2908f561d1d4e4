"""The covariance solver, for tall data: form the p x p scatter, then `eigh`."""

from .._core.spectrum import Shortfall
from .._plan.options import Options
from .._plan.plan import Step
from .._runners.local import Runner
from .doubt import Scatter
from .eigen import eigensolver_for, leading_eigenpairs
from .first_pass import column_stats, read_moments
from .matrix import DataMatrix, Solved
from .one_pass import solve_moments
from .refine import refine_if_doubtful


def covariance_eigh(runner: Runner, options: Options, step: Step) -> Solved | Shortfall:
    """Decompose ``Z.T @ Z``, which is n times the covariance matrix.

    It costs n * p * p operations in one pass, and a few p x p matrices. Small variances take one or
    two more thin passes.
    """
    # The pass that forms XᵀX.
    moments = read_moments(runner, step.precision, with_scatter=True, dithered=step.dithered)
    stats = column_stats(runner, options, moments)
    if not runner.source.rereadable:
        return solve_moments(runner.backend, options, stats)

    backend = eigensolver_for(runner.backend, options, stats, runner.source.n_columns)
    scatter = stats.standardize(backend, moments.scatter)  # (p, p)
    spectrum = leading_eigenpairs(backend, scatter, options, stats, stats.tolerance())

    data = DataMatrix(runner, options, stats, step.precision)
    return refine_if_doubtful(
        spectrum, Scatter(data, backend, scatter, backend.asarray(stats.energy()))
    )
