"""What goes in a gap: its column's mean, or its mean given the rest of its row."""

from typing import NamedTuple, Self

import numpy as np

from .._arrays import dtypes, interchange
from .._arrays.types import Array, Host, spans
from . import accuracy, sparse
from .backend import Backend

#: The noise variance is at least this share of the last component's, so that it can divide.
LEAST_NOISE = 1e-14
#: Raises the diagonal of a row's equations, which are singular if it has too few values.
RIDGE = 1e-14
#: The most products of two components' loadings that are held at once.
MOST_PAIRS = 1 << 22
#: This many rows repay forming those products, or reading them from memory.
FEWEST_ROWS = 256


class Factors(NamedTuple):
    """Rows as ``mean + scores @ loadings + noise``, for standard normal scores, in X's units."""

    mean: Host
    #: Shape (k, p).
    loadings: Host
    #: The noise's, in each column.
    deviation: Host

    @classmethod
    def of(cls, mean: Host, scale: Host, axes: Host, variances: Host, noise: float) -> Self:
        """Return the model of regularized iterative PCA (Josse and Husson, 2012)."""
        least = accuracy.smallest_positive(variances) if variances.any() else 1
        noise = max(noise, LEAST_NOISE * least)
        signal = np.sqrt(np.maximum(variances - noise, 0))
        return cls(mean, signal[:, None] * axes * scale, noise**0.5 * scale)

    def expected_scores(self, backend: Backend, block: Array) -> Array:
        """Return each row's mean scores given its observed values, by one k x k solve a row."""
        xp, (n_rows, n_columns), count = backend.xp, block.shape, len(self.loadings)
        whitened = self.loadings / self.deviation
        mean = backend.asarray(self.mean, "float64")
        weights = backend.asarray(whitened / self.deviation, "float64").T
        equations, parts = _Equations(backend, whitened), []
        for span in backend.chunks(n_rows, 4 * max(n_columns, count**2), FEWEST_ROWS):
            rows = backend.subtract(backend.densify(block[span, :]), mean, "float64")
            matrices = equations.for_rows(backend.asarray(rows == rows, "float64"))
            right = backend.product(backend.fill(rows, xp.zeros_like(mean)), weights)
            parts.append(xp.linalg.solve(matrices, right[:, :, None])[:, :, 0])
        return interchange.concatenate(parts)


class _Equations:
    """Each row's ``I + W @ diag(is_observed) @ W.T``, as one product with the pairs of W's rows."""

    def __init__(self, backend: Backend, whitened: Host) -> None:
        count, n_columns = whitened.shape
        self._backend, self._whitened, self._pairs = backend, whitened, np.triu_indices(count)
        places = np.zeros((count, count), int)
        places[self._pairs] = places.T[self._pairs] = np.arange(len(self._pairs[0]))
        self._places = backend.asarray(places.ravel())
        self._unit = backend.asarray(np.eye(count)[self._pairs], "float64")
        self._panels = spans(n_columns, max(MOST_PAIRS // len(self._pairs[0]), 1))
        self._held = self._products(self._panels[0]) if len(self._panels) == 1 else None

    def for_rows(self, is_observed: Array) -> Array:
        xp, count, triangles = self._backend.xp, len(self._whitened), self._unit
        for panel in self._panels:
            products = self._products(panel) if self._held is None else self._held
            triangles = triangles + is_observed[:, panel] @ products
        return xp.reshape(xp.take(triangles, self._places, axis=1), (-1, count, count))

    def _products(self, panel: slice) -> Array:
        backend, (first, second) = self._backend, self._pairs
        columns = backend.asarray(self._whitened[:, panel], "float64").T
        left, right = (
            backend.xp.take(columns, backend.asarray(x), axis=1) for x in (first, second)
        )
        return left * right * (1 + RIDGE * self._unit)


class Fill(NamedTuple):
    """The values for the gaps of a matrix: ``mean + scores @ loadings``, or the mean alone."""

    mean: Host
    scores: Array = None
    loadings: Array = None

    def within(self, span: slice, axis: int) -> Self:
        """Return the values for some rows (axis 0) or columns (axis 1)."""
        if self.scores is None:
            return self._replace(mean=self.mean[span]) if axis else self
        if axis:
            return self._replace(mean=self.mean[span], loadings=self.loadings[:, span])
        return self._replace(scores=self.scores[span])

    def applied(self, backend: Backend, block: Array) -> Array:
        """Return a dense or sparse block with its NaN replaced."""
        if dtypes.holds_integers(block):
            return block
        precision = dtypes.precision_of(block)
        mean, *factors = (backend.asarray(x, precision) for x in self if x is not None)
        return sparse.fill(backend, block, mean, *factors)
