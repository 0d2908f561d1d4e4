"""The result of a solver, and the conventions that make axes unique."""

from dataclasses import dataclass, replace
from enum import Enum
from numbers import Integral
from typing import Any

import numpy as np
from array_api_compat import array_namespace
from array_api_compat import device as device_of

from .._arrays.types import Array, Host
from .backend import Backend

#: An entry this close to an axis's largest may decide its sign, so that rounding cannot.
SIGN_MARGIN = 1e-3
#: Cholesky QR loses the square of the condition number. One round is enough up to the first for a
#: Krylov basis, and up to the second for axes.
WELL_CONDITIONED, NEARLY_ORTHOGONAL = 30.0, 8.0
#: Past this, its rows are taken to be dependent.
DEPENDENT = 1e6
#: Sets the package's random streams apart from those of any seed that a user draws data from.
STREAM = 0x6770757063615F6B


@dataclass(frozen=True)
class Spectrum:
    """Leading eigenpairs of the scatter matrix of the centred, weighted and scaled data."""

    #: Descending squared singular values: one for each axis, and any further ones known.
    values: Host
    #: The kept axes as orthonormal float64 rows, on the solver's device.
    axes: Array
    #: How far an iteration may have left each value from the true one.
    error: Host | float = 0.0
    #: The sum of squares that the kept axes leave, if it was measured.
    remainder: float | None = None
    #: How many axes were solved again, in a further pass.
    n_refined: int = 0

    def sorted(self) -> "Spectrum":
        """Put the pairs back in descending order, after values were zeroed or solved again."""
        count = self.axes.shape[0]
        order = np.argsort(-self.values[:count], kind="stable")
        if (order == np.arange(count)).all():
            return self
        xp = array_namespace(self.axes)
        axes = xp.take(self.axes, xp.asarray(order, device=device_of(self.axes)), axis=0)
        values = np.concatenate([self.values[order], self.values[count:]])
        error = self.error[order] if isinstance(self.error, np.ndarray) else self.error
        return replace(self, values=values, axes=axes, error=error)

    def errors(self, count: int) -> Host | float:
        """Return `error` for the leading values."""
        return self.error[:count] if isinstance(self.error, np.ndarray) else self.error


class Shortfall(Enum):
    """Why a solver gives no spectrum."""

    #: Its float32 products may have broken the accuracy promise.
    PRECISION = "imprecise"
    #: Its iteration would take longer than a direct solver.
    PACE = "slow"


def seed_of(random_state: Any) -> int:
    """Return the seed that a user's `random_state` stands for. A generator gives a new one."""
    if random_state is None or isinstance(random_state, Integral):
        return int(random_state or 0)
    return int.from_bytes(random_state.bytes(8))


def private_generator(seed: int = 0) -> np.random.Generator:
    """Return random numbers that cannot coincide with the data's."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(STREAM,)))


def orient(xp: Array, axes: Array) -> Array:
    """Flip each axis so that its first entry near the largest magnitude is positive."""
    size = xp.abs(axes)
    near = size >= (1 - SIGN_MARGIN) * xp.max(size, axis=-1, keepdims=True)
    # The same for one matrix in NumPy, without the standard's slow wrappers.
    if isinstance(axes, np.ndarray) and axes.ndim == 2:
        return axes * np.sign(axes[np.arange(len(axes)), near.argmax(axis=1), None])
    first = xp.argmax(xp.astype(near, xp.int8), axis=-1, keepdims=True)
    return axes * xp.sign(xp.take_along_axis(axes, first, axis=-1))


def householder(xp: Array, rows: Array) -> Array:
    """Orthonormalize rows in order, whatever their rank."""
    return xp.matrix_transpose(xp.linalg.qr(xp.matrix_transpose(rows))[0])


def orthonormalize_once(backend: Backend, rows: Array, gram: Host) -> tuple[Array, float]:
    """Orthonormalize rows in order, and return the factor by which that magnified rounding.

    Cholesky QR is two matrix products, many times faster than Householder QR of long rows. It
    needs independent rows; an infinite factor says that they were not. `gram` is
    ``rows @ rows.T``.
    """
    norms = np.sqrt(gram.diagonal())
    try:
        inverse = np.linalg.inv(np.linalg.cholesky(gram / norms / norms[:, None]))
        growth = float(np.sqrt((inverse * inverse).sum(axis=1).max(initial=0)))
    except np.linalg.LinAlgError:
        growth = np.inf
    if not growth < DEPENDENT:
        return householder(backend.xp, rows), np.inf
    return backend.asarray(inverse / norms) @ rows, growth


def orthonormalize(backend: Backend, rows: Array) -> Array:
    """Orthonormalize rows in order, to full accuracy."""
    rows, growth = orthonormalize_once(backend, rows, backend.to_host(rows @ rows.T))
    return orthonormalize(backend, rows) if NEARLY_ORTHOGONAL < growth < np.inf else rows
