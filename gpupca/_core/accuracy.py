"""The accuracy promise, and the tests that tell when rounding may have broken it."""

from dataclasses import dataclass, replace

import numpy as np

from .arrays import EPS, Array, Device, Host, Precision

#: Bounds a product's rounding error, in units of eps times the columns' energy. It is empirical:
#: smaller values miss errors on two-valued columns, larger ones escalate fits that were right.
PRODUCT_ERROR = 64
#: The same bound where one huge term absorbs the rest of its run, in every column at once.
ABSORPTION_ERROR = 256
#: A column may hold such a term when a chunk has this many times its mean energy for each row.
SPIKE = 16
#: Without a second pass, a variance below this share of its columns' is taken for rounding.
RESOLUTION = 32 * EPS["float64"]
#: Singular values down to this share of the smallest column's are resolved, to `GRADED_ERROR`.
GRADED_REACH, GRADED_ERROR = 1e-4, 2e-4
#: Methods that mix all columns tell a singular value from 0 down to this share of the largest.
MIXED_RESOLUTION = 5e-13
#: The noise variance's allowed relative error.
NOISE_ERROR: dict[Precision, float] = {"float32": 1e-3, "float64": 1e-6}


@dataclass(frozen=True)
class Tolerance:
    """Allowed errors: relative to a component's own size, plus relative to the largest."""

    singular: float
    singular_floor: float
    axis: float
    axis_floor: float
    #: Takes the place of `singular_floor` where that would let a small column's components be lost.
    graded_floor: float = np.inf

    def for_columns(self, squares: Host) -> "Tolerance":
        """Tighten the floor to suit the smallest of columns with these sums of squares."""
        smallest = squares.min(where=squares > 0, initial=np.inf)
        floor = GRADED_REACH * np.sqrt(smallest / (squares.max() or 1))
        return replace(self, graded_floor=max(float(floor), 2 * MIXED_RESOLUTION))

    def variance(self, values: Host, top: float) -> Host:
        """Return how far each eigenvalue may move before its square root is out of bounds."""
        singular = np.sqrt(np.maximum(values, 0))
        largest = np.sqrt(max(top, 0))
        floor: Host | float = self.singular_floor * largest
        if self.graded_floor < self.singular_floor:
            floor = np.clip(GRADED_ERROR * singular, self.graded_floor * largest, floor)
        slack = self.singular * singular + floor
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


def rounding_error(device: Device, vectors: Array, energy: Array, product: Precision) -> Host:
    """Estimate each eigenvalue's error from the products.

    `energy` is each column's sum of squares as it entered them.
    """
    error: Host = PRODUCT_ERROR * EPS[product] * device.to_host((vectors * vectors) @ energy)
    return error


def absorption_error(device: Device, vectors: Array, spiky: Host | None) -> Host | float:
    """Estimate what float32 sums lose after a huge term. `spiky` is the energy that has one."""
    if spiky is None:
        return 0.0
    reach = device.to_host(device.xp.abs(vectors) @ device.asarray(np.sqrt(spiky)))
    error: Host = ABSORPTION_ERROR * EPS["float32"] * reach**2
    return error


def eigh_error(values: Host) -> float:
    """Estimate the float64 eigensolver's error, which is the same for every eigenvalue."""
    return 4 * EPS["float64"] * float(values[0])


def resolved(values: Host, error: Host | float) -> Host:
    """Return the values, with 0 for the leading ones that `error` could account for."""
    count = np.size(error) if isinstance(error, np.ndarray) else len(values)
    return np.concatenate([np.where(values[:count] > error / 2, values[:count], 0), values[count:]])


def remainder_is_sure(
    left: float, total: float, iteration: float, product: Precision, promise: Precision
) -> bool:
    """Tell whether `left` is accurate, if taken from `total` after an iteration with this error."""
    return 8 * EPS[product] * total + iteration <= NOISE_ERROR[promise] * left


def multiplicity(device: Device, scatter: Array, energy: Array) -> Array:
    """Count each column's near copies, whose rounding errors add up instead of cancelling."""
    xp = device.xp
    inverse = 1 / xp.sqrt(xp.where(energy > 0, energy, xp.inf))
    likeness = scatter * inverse
    likeness *= inverse[:, None]
    for _ in range(3):
        likeness *= likeness
    return xp.maximum(xp.sum(likeness, axis=1), xp.ones_like(energy))
