"""The Gram solver, for wide data: the covariance solver's method on the n x n side."""

from .._core.arrays import Array
from .._core.spectrum import Shortfall, Spectrum
from .._core.tiles import Tile
from .eigen import checked_eigh, eigensolver
from .passes import Standardized, add


def gram_eigh(data: Standardized) -> Spectrum | Shortfall:
    """Decompose ``Z @ Z.T``, whose eigenvalues are those of ``Z.T @ Z``.

    It costs n * n * p operations and three passes: moments, the matrix, the axes. Memory is a few
    n x n matrices and the axes.
    """
    solver = eigensolver(data.backend, data.problem, data.order)
    gram = solver.load(data.fold(_scatter, add))
    return checked_eigh(data, solver, gram, solver.xp.linalg.diagonal(gram))


def _scatter(tile: Tile) -> Array:
    return tile.device.scatter(tile.dense())
