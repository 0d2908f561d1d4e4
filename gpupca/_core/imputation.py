"""What goes in a gap: its column's mean, or its mean given the rest of its row."""

from typing import NamedTuple, Self

import numpy as np

from .._arrays import interchange
from .._arrays.types import Array, Host, spans
from . import accuracy, sparse
from .backend import Backend

#: The noise variance is at least this share of the last component's, so that it can divide.
LEAST_NOISE = 1e-14
#: Raises the diagonal of a row's equations, which are singular if it has too few values.
RIDGE = 1e-14
#: The most products of two components' loadings that are held at once.
MOST_PAIRS = 1 << 22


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
        mean, zeros = (backend.asarray(x, "float64") for x in (self.mean, np.zeros(n_columns)))
        weights, unit, ridge, whitened = (
            backend.asarray(x, "float64")
            for x in (
                (whitened / self.deviation).T,
                np.eye(count),
                1 + RIDGE * np.eye(count),
                whitened.T,
            )
        )
        panels, parts = spans(n_columns, max(MOST_PAIRS // count**2, 1)), []
        held = _pairs(backend, whitened) if len(panels) == 1 else None
        for span in backend.chunks(n_rows, 4 * max(n_columns, count**2), 256):
            rows = backend.subtract(backend.densify(block[span, :]), mean, "float64")
            is_observed = backend.asarray(rows == rows, "float64")
            right = backend.product(backend.fill(rows, zeros), weights)
            products = sum(
                is_observed[:, x] @ (_pairs(backend, whitened[x, :]) if held is None else held)
                for x in panels
            )
            matrices = xp.reshape(products, (-1, count, count)) * ridge + unit
            parts.append(xp.linalg.solve(matrices, right[:, :, None])[:, :, 0])
        return interchange.concatenate(parts)


def _pairs(backend: Backend, columns: Array) -> Array:
    """Return the products of each pair of k columns: shape (p, k * k)."""
    return backend.xp.reshape(columns[:, :, None] * columns[:, None, :], (columns.shape[0], -1))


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
        if interchange.holds_integers(block):
            return block
        precision = interchange.precision_of(block)
        mean, *factors = (backend.asarray(x, precision) for x in self if x is not None)
        return sparse.fill(backend, block, mean, *factors)
