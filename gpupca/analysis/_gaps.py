"""How a row's gaps change the distances that are to be expected of it."""

from functools import partial
from typing import Any

import numpy as np

from .._arrays.interchange import to_host
from .._arrays.types import Array, Host, Precision
from .._core import sparse
from .._core.backend import Backend
from .._core.projection import RowFunction
from .._runners import open_runner
from . import _model
from ._resampling import shaping_for


def gap_factors(model: Any, X: Any, n_rows: int) -> Host:
    """Return each row's expected T² and Q, as multiples of the fitted rows' means: shape (n, 2)."""
    factors = np.ones((n_rows, 2))
    if model.missing == "error":
        return factors
    explained = np.sum(_model.loadings(model) ** 2, axis=1)
    left = np.maximum(_model.feature_variances(model) - explained, 0)
    observed = np.where(model.gap_share_ < 1, 1 - model.gap_share_, 1)
    # Each column's residual where it is observed, and its signal before the filling shrank it.
    noise, signal = left / observed, explained / observed**2
    lost_noise, lost_signal = _sums_over_gaps(model, X, np.column_stack([noise, signal])).T
    if model.missing == "iterative":  # An estimate lies on the components, and adds nothing to Q.
        if left.any():
            factors[:, 1] = np.maximum(noise.sum() - lost_noise, noise.mean()) / left.sum()
    elif signal.any():  # A mean shortens the scores, and is off the components by what it lacks.
        kept, usual = 1 - lost_signal / signal.sum(), signal @ observed / signal.sum()
        factors[:, 0] = np.maximum(kept / usual, 1) ** 2
        if left.any():
            added = signal.sum() * (kept * (1 - kept) - usual * (1 - usual))
            factors[:, 1] += np.maximum(added, 0) / left.sum()
    return factors


def _sums_over_gaps(model: Any, X: Any, values: Host) -> Host:
    """Add up these rows of values over each sample's gaps."""
    source = shaping_for(model.feature_axes).open(X)
    source = source.with_gaps(np.ones(source.n_columns, bool))
    largest = values.max(axis=0).clip(min=np.finfo(float).tiny)  # The sums may be float32.
    with open_runner(source, None, model.device, False, warn=False) as runner:
        sums: Host = to_host(runner.map(partial(_over_gaps, values / largest), values.shape[1:]))
    return np.asarray(sums * largest)


def _over_gaps(values: Host, backend: Backend, precision: Precision, n_values: int) -> RowFunction:
    columns = backend.asarray(values, precision)

    def add_up(rows: Array) -> Array:
        return backend.product(sparse.gap_marks(backend, rows, precision), columns)

    return add_up
