"""The accuracy promise, and the tests that tell when rounding may have broken it."""

from dataclasses import dataclass

import numpy as np

from .arrays import EPS, Array, Device, Host, Precision

#: Bounds a product's rounding error, in units of eps times the columns' energy. It is empirical:
#: smaller values miss errors on two-valued columns, larger ones escalate fits that were right.
PRODUCT_ERROR = 64


@dataclass(frozen=True)
class Tolerance:
    """Allowed errors: relative to a component's own size, plus relative to the largest."""

    singular: float
    singular_floor: float
    axis: float
    axis_floor: float

    def variance(self, values: Host, top: float) -> Host:
        """Return how far each eigenvalue may move before its square root is out of bounds."""
        singular = np.sqrt(np.maximum(values, 0))
        slack = self.singular * singular + self.singular_floor * np.sqrt(max(top, 0))
        allowed: Host = slack * np.maximum(slack, 2 * singular - slack)
        return allowed

    def residual(self, values: Host, top: float) -> Host:
        """Return the allowed ``norm(C @ v - value * v)`` of each axis."""
        return self.axis * np.maximum(values, 0) + self.axis_floor * max(top, 0)

    def trusted(self, values: Host, error: Host, top: float) -> int:
        """Count the leading eigenvalues that stay in bounds when they are off by `error`."""
        doubtful = error > self.variance(values, top)
        return int(doubtful.argmax()) if doubtful.any() else len(values)


PROMISE: dict[Precision, Tolerance] = {
    "float32": Tolerance(5e-5, 1.2e-6, 1e-3, 1.2e-5),
    "float64": Tolerance(5e-10, 1e-12, 1e-7, 1e-12),
}


def rounding_error(
    device: Device, values: Host, vectors: Array, energy: Array, product: Precision
) -> Host:
    """Estimate each eigenvalue's error: from the products, then from the float64 eigensolver.

    `energy` is each column's sum of squares as it entered the products.
    """
    exposure = device.to_host((vectors * vectors) @ energy)
    error: Host = PRODUCT_ERROR * EPS[product] * exposure + 4 * EPS["float64"] * values[:1]
    return error


def multiplicity(device: Device, scatter: Array, energy: Array) -> Array:
    """Count each column's near copies, whose rounding errors add up instead of cancelling."""
    xp = device.xp
    inverse = 1 / xp.sqrt(xp.where(energy > 0, energy, xp.inf))
    likeness = scatter * inverse
    likeness *= inverse[:, None]
    for _ in range(3):
        likeness *= likeness
    return xp.maximum(xp.sum(likeness, axis=1), xp.ones_like(energy))


def is_null(xp: Array, variances: Array, axes: Array, mean: Array, stored: Precision) -> Array:
    """Mark components that hold only rounding: the solver's, or that of the stored values.

    `mean` is in the units of the axes. Leading dimensions are a stack of models.
    """
    deviations = xp.sqrt(variances)
    solver = PROMISE[stored].singular_floor * xp.max(deviations, axis=-1, keepdims=True)
    storage = xp.linalg.vector_norm(axes * (EPS[stored] * mean)[..., None, :], axis=-1)
    return deviations <= xp.maximum(solver, storage)
