"""The Gram solver, for wide data: the covariance solver's method on the n x n side."""

from .._core.backend import diagonal
from .._core.spectrum import Shortfall
from .._plan.options import Options
from .._plan.plan import Step
from .._runners.local import Runner
from .eigen import eigensolver_for, leading_eigenpairs
from .first_pass import read_matrix
from .matrix import Solved
from .refine import refine_if_doubtful


def gram_eigh(runner: Runner, options: Options, step: Step) -> Solved | Shortfall:
    """Decompose ``Z @ Z.T``, whose eigenvalues are those of ``Z.T @ Z``.

    It costs n * n * p operations and three passes: moments, the matrix, the axes. Memory is a few
    n x n matrices and the axes.
    """
    data = read_matrix(runner, options, step)
    backend = eigensolver_for(runner.backend, options, data.stats, data.order)
    gram = backend.load(data.scatter())  # (n, n)
    spectrum = leading_eigenpairs(backend, gram, options, data.stats, data.stats.tolerance())
    return refine_if_doubtful(spectrum, data, backend, gram, diagonal(gram))
