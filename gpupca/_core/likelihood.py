"""One model as probabilistic PCA (Tipping and Bishop, 1999): residuals, densities, covariance."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from .._arrays.interchange import concatenate
from .._arrays.types import EPS, Array, Host, Precision
from . import accuracy, rank, sparse
from .backend import Backend
from .model import Model
from .projection import FEW_VALUES, MANY_VALUES, RowFunction, safe_precision
from .tiles import Centring, Tile

#: Axes this close to orthonormal are so but for their rounding.
ORTHONORMAL = 1e-4
#: In a unit between this and 1, rows need no rescaling to keep their squares in float32's range.
SMALLEST_PLAIN_UNIT = 1e-6
#: This many rows for each axis repay reading the axes again.
ROWS_PER_AXIS = 2


def squared_errors(
    model: Model, backend: Backend, precision: Precision, n_values: int
) -> RowFunction:
    """Prepare `reconstruction_error`."""
    if model.live is not None:
        return _of_live_columns(squared_errors, model, backend, precision, n_values)
    count, n_columns = model.axes.shape
    smallest = model.noise if count < n_columns else np.inf
    distances = _distances(model, backend, precision, 1.0, None, smallest)
    return _in_chunks(distances, model, backend, n_values)


def log_likelihoods(
    model: Model, backend: Backend, precision: Precision, n_values: int
) -> RowFunction:
    """Prepare `score_samples`."""
    if model.live is not None:
        return _of_live_columns(log_likelihoods, model, backend, precision, n_values)
    count, n_columns = model.axes.shape
    variances = _invertible_variances(model)
    # Measuring in units of the smallest variance keeps the squares within float32's range.
    unit = model.noise if count < n_columns else variances.min()
    log_determinant = np.log(variances).sum() + (n_columns - count) * np.log(unit)
    constant = float(log_determinant + n_columns * np.log(2 * np.pi))
    distances = _distances(model, backend, precision, unit**0.5, unit / variances, unit)
    return _in_chunks(lambda rows: -0.5 * (distances(rows) + constant), model, backend, n_values)


def covariance(model: Model) -> Host:
    """Return the covariance matrix."""
    if model.live is not None:
        return _widened(covariance(model.narrowed()), model.live)
    return _matrix(model, np.maximum(model.variances.astype(float), model.noise), model.noise)


def inverse_covariance(model: Model) -> Host:
    """Return the inverse of `covariance`, which has the same axes."""
    if model.live is not None:
        return _widened(inverse_covariance(model.narrowed()), model.live)
    count, n_columns = model.axes.shape
    variances = _invertible_variances(model)
    return _matrix(model, 1 / variances, 1 / model.noise if count < n_columns else 0.0)


def diagonalized(model: Model) -> Model:
    """Return the same covariance on orthonormal axes, which edited ones may not be."""
    if _is_orthonormal(model.axes):
        return model
    signal = np.sqrt(np.maximum(model.variances.astype(float) - model.noise, 0))
    _, singular, axes = np.linalg.svd(signal[:, None] * model.axes, full_matrices=False)
    return model._replace(axes=axes, variances=singular**2 + model.noise)


def _of_live_columns(
    prepare: Callable[..., RowFunction], model: Model, backend: Backend, *arguments: Any
) -> RowFunction:
    function = prepare(model.narrowed(), backend, *arguments)
    live = np.flatnonzero(np.asarray(model.live))
    return lambda rows: function(sparse.take(backend, rows, live, axis=1))


def _widened(matrix: Host, live: Host) -> Host:
    wide = np.zeros((len(live), len(live)), matrix.dtype)
    wide[np.ix_(live, live)] = matrix
    return wide


def _is_orthonormal(axes: Host) -> bool:
    """Judge the axes by what they do to one arbitrary vector, which is cheap."""
    probe = np.cos(np.arange(len(axes)) ** 2.0).astype(axes.dtype)
    return bool(np.abs(axes @ (probe @ axes) - probe).max(initial=0) < ORTHONORMAL)


def _invertible_variances(model: Model) -> Host:
    variances: Host = np.maximum(model.variances.astype(float), model.noise)
    axes, (count, n_columns) = model.axes.astype(float, copy=False), model.axes.shape
    rounding, left = model.rounding(np), model.noise * (n_columns - count)
    if rank.is_null(axes, variances, rounding).any() or (
        count < n_columns
        and rank.is_null_residual(np, axes, variances, left, None, rounding, EPS[model.precision])
    ):
        raise np.linalg.LinAlgError(
            "The model's covariance is singular, so it has no precision or likelihood: its "
            f"{count} components leave no variance in some of the {n_columns} directions. "
            "Fit fewer components than the rank of the data."
        )
    return variances


def _is_faint(model: Model, variance: float) -> bool:
    """Tell whether the rounding of float32 axes would show beside this variance."""
    largest = 0.0 if model.variances is None else float(model.variances.max(initial=0))
    return bool(variance < accuracy.FLOAT32_NOISE * largest)


def _exact_axes(model: Model) -> Host:
    """Return the axes in float64, orthonormal again if only rounding kept them from it."""
    axes: Host = model.axes.astype(float, copy=False)
    if model.axes.dtype == np.float32 and _is_orthonormal(model.axes):
        # Cholesky QR works in order, so that a small component takes nothing from a large one.
        factor = np.linalg.cholesky(axes @ axes.T)
        axes = solve_triangular(factor, axes, lower=True, check_finite=False)
    return axes


def _matrix(model: Model, along_axes: Host, elsewhere: float) -> Host:
    """Return the symmetric matrix with these eigenvalues along the axes, and off them."""
    dtype = np.result_type(model.variances, np.float32)
    faint = _is_faint(model, model.noise or model.variances.astype(float).min(initial=np.inf))
    axes = _exact_axes(model) if faint else model.axes.astype(dtype, copy=False)
    matrix: Host = (axes.T * (along_axes - elsewhere).astype(axes.dtype)) @ axes
    matrix.flat[:: len(matrix) + 1] += elsewhere
    return matrix.astype(dtype, copy=False)


def _distances(
    model: Model,
    backend: Backend,
    precision: Precision,
    unit: float,
    score_weights: Host | None,
    smallest: float,
) -> RowFunction:
    """Prepare each row's squared residual plus its weighted squared scores, in `unit`.

    `smallest` is the least variance that they must resolve.
    """
    (count, n_columns), faint = model.axes.shape, _is_faint(model, smallest)
    beyond_mixing = faint and smallest < accuracy.BEYOND_MIXING * float(model.variances.max())
    twice = beyond_mixing and _is_orthonormal(model.axes)
    precision = "float64" if faint else safe_precision(model, precision)
    scale, left_to_divide = model.scale, 1.0
    if scale is None and SMALLEST_PLAIN_UNIT < unit <= 1:
        left_to_divide = float(unit) ** 2
    else:
        scale = unit * (np.ones(n_columns) if scale is None else scale)
    centring = Centring.split(model.mean, None, scale, precision).on(backend)
    axes = backend.asarray(_exact_axes(model) if faint else model.axes, precision)
    weights = None if score_weights is None else backend.asarray(score_weights, precision)

    def distances(rows: Array) -> Array:
        rows = Tile(backend, backend.densify(rows), centring, precision).dense()
        scores = rows @ axes.T
        total = 0.0 if weights is None else (scores * scores) @ weights
        if weights is None or count < n_columns:
            # |row|² - |scores|² would cancel where the model fits well.
            residuals = scores @ axes
            residuals -= rows
            if twice:  # Or the rounding of the largest columns would swamp the others.
                residuals -= (residuals @ axes.T) @ axes
            total = total + backend.row_squares(residuals)
        return total / left_to_divide

    return distances


def _in_chunks(function: RowFunction, model: Model, backend: Backend, n_values: int) -> RowFunction:
    """Cut tiles of long rows again, so that their residuals stay in the cache."""
    count, n_columns = model.axes.shape
    # Few values fit it already. Many stand for a trace, which would record the cuts.
    if not FEW_VALUES < n_values < MANY_VALUES:
        return function

    def by_chunks(rows: Array) -> Array:
        spans = list(backend.chunks(rows.shape[0], n_columns, ROWS_PER_AXIS * count + 1))
        if len(spans) < 2:
            return function(rows)
        return concatenate([function(rows[span, :]) for span in spans])

    return by_chunks
