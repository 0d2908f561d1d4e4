"""The moments of a block with gaps, as if each were filled with the mean of its column."""

import math
from dataclasses import replace
from functools import reduce
from operator import and_

import numpy as np

from .._arrays.types import Array, Host, Precision, odd_stride
from . import accuracy, sparse
from .backend import Backend, accumulate
from .blocks import SHIFT_TRIES, NonFiniteError, block_moments
from .gaps import Gaps
from .moments import Moments

#: The rows that are sampled for a shift, and the columns by which empty rows are first sought.
SAMPLED_ROWS, PROBED_COLUMNS = 16, 2


def observed_moments(
    backend: Backend,
    block: Array,
    weights: Host | None,
    tolerated: Host,
    counted: Host | None,
    precision: Precision,
    with_scatter: bool,
) -> tuple[Moments | None, Host]:
    """Return a block's moments, and the rows that they leave out for having no value.

    NaN may stand in the `tolerated` columns. A row needs a value in one of the `counted` ones.
    """
    n_rows = block.shape[0]
    sample = sparse.sample_for_a_shift(
        backend, block, odd_stride(n_rows, min(n_rows, SAMPLED_ROWS))
    )
    empty = np.empty(0, int) if counted is None else _empty_rows(backend, block, sample, counted)
    if len(empty) == n_rows:
        return None, empty
    if len(empty):
        rest = np.delete(np.arange(n_rows), empty)
        block = sparse.take(backend, block, rest, axis=0)
        weights = None if weights is None else weights[rest]

    # A value of the column itself gives a constant column its mean exactly.
    shift = np.nan_to_num(
        np.zeros(block.shape[1]) if sample is None else np.fmax.reduce(sample), posinf=0, neginf=0
    )
    moments = _thin_moments(backend, block, weights, shift, precision)
    if moments.gaps is not None and (moments.gaps.columns & ~tolerated).any():
        raise NonFiniteError
    if not with_scatter:
        return moments, empty
    if moments.gaps is None:
        return block_moments(backend, block, weights, "float64", with_scatter=True), empty
    return _with_products(backend, block, weights, moments, moments.gaps), empty


def _empty_rows(backend: Backend, block: Array, sample: Host | None, counted: Host) -> Host:
    """A few of the fullest columns clear nearly every row, so only the others are read whole."""
    if sample is None:
        return np.flatnonzero(backend.to_host(sparse.has_no_value(backend, block, counted)))
    n_seen = np.where(counted, np.count_nonzero(~np.isnan(sample), axis=0), -1)
    probed = np.argsort(-n_seen)[: min(PROBED_COLUMNS, np.count_nonzero(counted))]
    columns = (block[:, int(index)] for index in probed)
    suspects = np.flatnonzero(backend.to_host(reduce(and_, (x != x for x in columns))))
    if not suspects.size:
        return suspects
    rows = sparse.take(backend, block, suspects, axis=0)
    empty: Host = suspects[backend.to_host(sparse.has_no_value(backend, rows, counted))]
    return empty


def _thin_moments(
    backend: Backend, block: Array, weights: Host | None, shift: Host, precision: Precision
) -> Moments:
    n_rows = block.shape[0]
    own = None if weights is None or (weights == 1).all() else backend.asarray(weights, precision)
    for attempt in range(1, SHIFT_TRIES + 1):
        anchor, sums = sparse.observed_sums(backend, block, shift, own, precision)
        observed, totals, energy = sums
        if precision == "float32" and not accuracy.fits_float32_products(energy):
            return _thin_moments(backend, block, weights, shift, "float64")
        if not math.isfinite(energy.sum()):
            raise NonFiniteError
        offset = totals / np.where(observed > 0, observed, 1)
        poor = accuracy.poorly_shifted(observed, offset, energy)
        if attempt == SHIFT_TRIES or not poor.any():
            break
        shift = np.where(poor, anchor + offset, anchor)

    n_seen = observed
    if own is not None:  # A sum of weights could hide the gap in a light row.
        n_seen = sparse.observed_sums(backend, block, shift, None, precision)[1][0]
    weight = float(n_rows if weights is None else weights.sum())
    return Moments(
        count=n_rows,
        weight=weight,
        weight_squares=weight if weights is None else float(weights @ weights),
        anchor=anchor,
        offset=offset,
        squares=energy - observed * offset * offset,
        scatter=None,
        energy=energy,
        gaps=Gaps(n_seen < n_rows, observed * (n_seen > 0)) if (n_seen < n_rows).any() else None,
    )


def _with_products(
    backend: Backend, block: Array, weights: Host | None, moments: Moments, gaps: Gaps
) -> Moments:
    """Add the three matrices of a one-pass fit. They are the blocks of one scatter."""
    xp, (n_rows, n_columns), total = backend.xp, block.shape, None
    anchor, offset = backend.asarray(moments.anchor), backend.asarray(moments.offset)
    for span in backend.chunks(n_rows, 2 * n_columns, backend.scatter_rows(n_columns)):
        rows = backend.subtract(backend.densify(block[span, :]), anchor, "float64") - offset
        is_observed = backend.asarray(~xp.isnan(rows), "float64")
        both = xp.concat([backend.fill(rows, xp.zeros_like(offset)), is_observed], axis=1)
        if weights is not None:
            both *= backend.asarray(np.sqrt(weights[span]))[:, None]
        total = accumulate(backend, total, backend.scatter(both))
    assert total is not None
    values, marks = slice(0, n_columns), slice(n_columns, None)
    scatter, cross, pairs = (
        xp.asarray(total[part], copy=True)
        for part in ((values, values), (values, marks), (marks, marks))
    )
    return replace(moments, scatter=scatter, gaps=replace(gaps, cross=cross, pairs=pairs))
