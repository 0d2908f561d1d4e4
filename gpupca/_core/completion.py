"""Applying a model to rows with gaps, or to rows with columns that it has dropped."""

from typing import NamedTuple

import numpy as np

from .._arrays.types import Array, Host, Precision
from . import sparse
from .backend import Backend
from .blocks import NonFiniteError
from .imputation import Factors, Fill
from .projection import Prepare, RowFunction


class Completion(NamedTuple):
    """How a model meets NaN. Each mask and value is for one of its columns."""

    #: Where NaN is taken, and where a row must have a value to count.
    tolerated: Host
    counted: Host
    #: What fills a gap, unless the factors do. It is NaN in a column that had no value.
    means: Host
    factors: Factors | None

    def filled(self, backend: Backend, rows: Array) -> Array:
        """Return the rows with NaN only where it is not tolerated."""
        means = np.where(self.tolerated, np.nan_to_num(self.means), np.nan)
        if self.factors is None:
            return Fill(means).applied(backend, rows)
        scores = self.factors.expected_scores(backend, rows)
        means = np.where(self.counted, self.factors.mean, means)
        return Fill(means, scores, self.factors.loadings).applied(backend, rows)


def after_filling(
    completion: Completion, prepare: Prepare, backend: Backend, precision: Precision, n_values: int
) -> RowFunction:
    """Prepare a row function for filled rows. A row with no value gives NaN."""
    function = prepare(backend, precision, n_values)

    def apply(rows: Array) -> Array:
        result = _finite(backend, function(completion.filled(backend, rows)))
        return _blanked(backend, result, sparse.has_no_value(backend, rows, completion.counted))

    return apply


def imputations(
    completion: Completion, backend: Backend, precision: Precision, n_values: int
) -> RowFunction:
    """Prepare `impute`."""
    is_unknown = backend.asarray(np.isnan(completion.means))

    def impute(rows: Array) -> Array:
        rows = backend.asarray(backend.densify(rows), precision)
        filled = _finite(backend, completion.filled(backend, rows))
        stays = is_unknown | sparse.has_no_value(backend, rows, completion.tolerated)[:, None]
        return backend.xp.where(stays, rows, filled)

    return impute


def with_blanks(
    completion: Completion, prepare: Prepare, backend: Backend, precision: Precision, n_values: int
) -> RowFunction:
    """Prepare `inverse_transform`: NaN scores give NaN, as do the columns that had no value."""
    xp, function = backend.xp, prepare(backend, precision, n_values)
    blanks = backend.asarray(0 * completion.means, precision)

    def reconstruct(scores: Array) -> Array:
        scores = backend.asarray(backend.densify(scores), precision)
        zeros = backend.asarray(np.zeros(scores.shape[1]), precision)
        rows = _finite(backend, function(backend.fill(scores, zeros))) + blanks
        return _blanked(backend, rows, xp.any(xp.isnan(scores), axis=1))

    return reconstruct


def _finite(backend: Backend, result: Array) -> Array:
    if not backend.all_finite(result):
        raise NonFiniteError
    return result


def _blanked(backend: Backend, result: Array, rows: Array) -> Array:
    marks = rows[:, None] if result.ndim == 2 else rows
    return backend.xp.where(marks, backend.xp.full_like(result[:1, ...], np.nan), result)
