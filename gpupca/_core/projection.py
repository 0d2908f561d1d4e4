"""One model as functions of rows. Each is prepared once for a back end, then applied to chunks."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from operator import matmul

import numpy as np

from .._arrays.types import Array, Host, Precision
from . import accuracy, sparse
from .backend import Backend
from .model import Model
from .tiles import Centring, Tile

#: Maps some rows to its results.
type RowFunction = Callable[[Array], Array]
#: Takes a back end, the precision to work in, and the number of stored values to come.
type Prepare = Callable[[Backend, Precision, int], RowFunction]

#: A small mean need not be subtracted first. Testing for one pays only for an input of more values
#: than the first, and testing each axis for more than the second times the values in the model.
FEW_VALUES, FEW_MODELS = 1 << 16, 16
#: Stands for the values to come where a function will be applied again and again.
MANY_VALUES = 1 << 62


@dataclass(frozen=True)
class Expansion:
    """The row function ``scores(rows) @ matrix + shift``, which can write its result in place."""

    backend: Backend
    scores: RowFunction
    matrix: Array
    shift: Array | None = None

    def __call__(self, rows: Array) -> Array:
        return self._shifted(self.scores(rows) @ self.matrix)

    def can_write_into(self, out: Array) -> bool:
        return self.backend.matmul_takes_out and bool(out.dtype == self.matrix.dtype)

    def write_into(self, out: Array, rows: Array) -> Array:
        sparse.matmul_into(self.backend.xp, self.scores(rows), self.matrix, out)
        return self._shifted(out)

    def _shifted(self, product: Array) -> Array:
        return product if self.shift is None else self.backend.add_to_rows(product, self.shift)


def scores(model: Model, backend: Backend, precision: Precision, n_values: int) -> RowFunction:
    """Prepare `transform`."""
    precision, (mean, matrices) = safe_precision(model, precision), encoding(model, n_values)
    shifted = n_values < FEW_VALUES or has_large_mean(model, n_values)
    centring = Centring.split(mean, None, None, precision, shifted).on(backend)
    axes, *rotation = [backend.asarray(matrix.T, precision).T for matrix in matrices]

    def project(rows: Array) -> Array:
        return Tile(backend, rows, centring, precision).times(axes)

    return Expansion(backend, project, rotation[0]) if rotation else project


def reconstructions(
    model: Model, backend: Backend, precision: Precision, n_values: int
) -> RowFunction:
    """Prepare `inverse_transform`."""
    precision, (shift, factors) = safe_precision(model, precision), decoding(model, n_values)
    mean, *rotation, axes = [backend.asarray(part, precision) for part in (shift, *factors)]

    def unrotated(scores: Array) -> Array:
        return reduce(matmul, rotation, sparse.subtract(backend, scores, None, precision))

    return Expansion(backend, unrotated, axes, mean)


def encoding(model: Model, n_values: int) -> tuple[Host, list[Host]]:
    """Return what `transform` subtracts from rows, and what it then multiplies them by in turn."""
    (mean, matrix), rotation = model.encoder(np), model.rotation()
    return mean, [matrix.T] if rotation is None else _chained(matrix.T, rotation, n_values)


def decoding(model: Model, n_values: int) -> tuple[Host, list[Host]]:
    """Return what `inverse_transform` adds last, and what it first multiplies by in turn."""
    (mean, matrix), rotation = model.decoder(np), model.rotation()
    return mean, [matrix] if rotation is None else _chained(rotation.T, matrix, n_values)


def _chained(first: Host, second: Host, n_values: int) -> list[Host]:
    """Join a p x k and a k x p matrix into one, if that saves work on rows of this many values."""
    n_columns, count = first.shape
    saves_work = n_values / n_columns * (2 * count - n_columns) > count * n_columns
    return [first @ second] if saves_work else [first, second]


def safe_precision(model: Model, wanted: Precision) -> Precision:
    """Return float64 for data near the bottom of float32's range, which a GPU takes for 0."""
    if wanted == "float64":
        return wanted
    if model.scale is not None:
        return "float64" if model.scale.min() < accuracy.FLOAT32_DEVIATION else wanted
    # Variances that float32 holds are those of data far above that.
    if model.variances is None or model.variances.dtype == np.float32:
        return wanted
    tiny = accuracy.smallest_positive(model.variances) < accuracy.FLOAT32_DEVIATION**2
    return "float64" if tiny else wanted


def has_large_mean(model: Model, n_values: int = MANY_VALUES) -> bool:
    """Tell whether the mean must be subtracted before the product, or may as well be."""
    if model.variances is None:
        return True
    limits, mean = accuracy.SMALL_MEAN * np.sqrt(model.variances.astype(float)), model.scaled_mean()
    if np.abs(mean).max() <= limits.min(initial=np.inf):  # No axis draws on more than that.
        return False
    if n_values < FEW_MODELS * model.axes.size:
        return True
    return bool((np.linalg.norm(model.axes * mean, axis=1) > limits).any())
