"""The Gram solver, for wide data: the covariance solver's method on the n x n side."""

from functools import partial

import numpy as np

from .._arrays.types import Array, Host
from .._core.backend import Backend, diagonal
from .._core.spectrum import Shortfall
from .._plan.options import Options
from .._plan.plan import Step
from .._runners.local import Runner
from .._runners.passes import Pass
from .doubt import Scatter
from .eigen import eigensolver_for, leading_eigenpairs
from .first_pass import read_matrix
from .matrix import DataMatrix, Solved, add
from .refine import refine_if_doubtful


def gram_eigh(runner: Runner, options: Options, step: Step) -> Solved | Shortfall:
    """Decompose ``Z @ Z.T``, whose eigenvalues are those of ``Z.T @ Z``.

    It costs n * n * p operations and three passes: moments, the matrix, the axes. Memory is a few
    n x n matrices and the axes.
    """
    data = read_matrix(runner, options, step)
    backend = eigensolver_for(runner.backend, options, data.stats, data.order)
    if data.has_integer_scatter():
        gram, energy = _gram_of_integers(data, backend)
    else:
        gram = backend.load(data.scatter())  # (n, n)
        energy = diagonal(gram)
    spectrum = leading_eigenpairs(
        backend, gram, options, data.stats, data.stats.tolerance(), transposed=True
    )
    return refine_if_doubtful(spectrum, Scatter(data, backend, gram, energy))


def _gram_of_integers(data: DataMatrix, backend: Backend) -> tuple[Array, Array]:
    """Multiply the integers themselves, which is exact, and centre and weight the result.

    Returns the Gram matrix, and each row's energy.
    """
    runner, order = data.runner, data.order
    shift = float(np.rint(data.stats.mean.mean()))
    pass_ = Pass(axis=1, operations=order, result_width=order)
    gram = backend.load(runner.fold(partial(_shifted_gram, shift), add, pass_))
    host_weights = np.ones(order) if runner.weights is None else runner.weights[runner.weights > 0]
    weights, root_weights = backend.asarray(host_weights), backend.asarray(np.sqrt(host_weights))
    energy = diagonal(gram) * weights
    if data.stats.centred:  # Gower's double centring.
        shares = weights / data.stats.moments.weight
        with_mean = gram @ shares
        correction = with_mean - (with_mean @ shares) / 2
        gram -= correction[:, None] + correction
    if runner.weights is not None:
        gram *= root_weights[:, None] * root_weights
    return gram, energy


def _shifted_gram(
    shift: float, backend: Backend, panel: Array, weights: Host | None, columns: slice
) -> Array:
    shifts = backend.asarray(np.full(panel.shape[0], shift))
    return backend.shifted_sums(panel.T, shifts, None, "float64", True)[1]
