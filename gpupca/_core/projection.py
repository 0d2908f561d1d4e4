"""One model as functions of rows. Each is prepared once for a back end, then applied to chunks."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from .._arrays.types import Array, Precision
from . import accuracy, sparse
from .backend import Backend
from .model import Model
from .tiles import Centring, Tile

#: Maps some rows to its results.
RowFunction: TypeAlias = Callable[[Array], Array]
#: Takes a back end, the precision to work in, and the number of stored values to come.
Prepare: TypeAlias = Callable[[Backend, Precision, int], RowFunction]

#: A small mean need not be subtracted first. Testing for one pays only for an input of more values
#: than the first, and of more than the second times the values in the model.
FEW_VALUES, FEW_MODELS = 1 << 16, 16


def scores(model: Model, backend: Backend, precision: Precision, n_values: int) -> RowFunction:
    """Prepare `transform`."""
    precision, (mean, matrix) = safe_precision(model, precision), model.encoder(np)
    shifted = n_values < max(FEW_MODELS * matrix.size, FEW_VALUES) or _has_large_mean(model)
    centring = Centring.split(mean, None, None, precision, shifted).on(backend)
    columns = backend.asarray(matrix, precision).T
    return lambda rows: Tile(backend, rows, centring, precision).times(columns)


def reconstructions(
    model: Model, backend: Backend, precision: Precision, n_values: int
) -> RowFunction:
    """Prepare `inverse_transform`."""
    precision = safe_precision(model, precision)
    mean, matrix = (backend.asarray(part, precision) for part in model.decoder(np))

    def reconstruct(scores: Array) -> Array:
        rows = sparse.subtract(backend, scores, None, precision) @ matrix
        rows += mean
        return rows

    return reconstruct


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


def _has_large_mean(model: Model) -> bool:
    """Tell whether the mean must be subtracted before the product."""
    if model.variances is None:
        return True
    limit = accuracy.SMALL_MEAN * np.sqrt(model.variances.astype(float))
    return bool((np.linalg.norm(model.axes * model.scaled_mean(), axis=1) > limit).any())
