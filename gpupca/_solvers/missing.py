"""The passes for data with gaps: the moments of what is observed, and each row's scores."""

from functools import partial

import numpy as np

from .._arrays.types import Array, Host, Precision
from .._core.backend import Backend
from .._core.imputation import Factors, Fill
from .._core.moments import Moments
from .._core.observed import observed_moments
from .._runners.local import Runner
from .._runners.passes import Pass, merge_present
from .first_pass import read_moments
from .matrix import extend

#: Moments, if any row has a value, and for each block its span and its empty rows.
_Found = tuple[Moments | None, list[tuple[slice, Host]]]


def read_observed(
    runner: Runner, counted: Host | None, precision: Precision, *, with_scatter: bool
) -> tuple[Moments | None, Host | None]:
    """Make one pass for the moments of the data, as if filled with its columns' means.

    Also returns the weights, with 0 for each row that has no value in a `counted` column.
    """
    source, width = runner.source, 2 * runner.source.n_columns if with_scatter else 1
    pass_ = Pass(operations=2 * width + 2, result_width=width, dense=with_scatter, is_compiled=True)
    assert source.gaps is not None
    function = partial(_block_moments, source.gaps, counted, precision, with_scatter)
    moments, empty = runner.fold(function, _merge, pass_) or (None, [])
    if not empty or source.n_rows is None:
        return moments, runner.weights
    weights = np.ones(source.n_rows) if runner.weights is None else runner.weights.copy()
    for span, rows in empty:  # They are counted among the block's rows of positive weight.
        weights[span.start + np.flatnonzero(weights[span])[rows]] = 0
    return moments, weights


def read_with_any_gaps(
    runner: Runner, counted: Host | None, *, with_scatter: bool
) -> tuple[Moments | None, Host | None]:
    """Do as `read_observed` in float64, for a source that may or may not take gaps."""
    if runner.source.gaps is None:
        return read_moments(runner, "float64", with_scatter=with_scatter), runner.weights
    return read_observed(runner, counted, "float64", with_scatter=with_scatter)


def read_fill(runner: Runner, factors: Factors) -> Fill:
    """Make one pass for the values that these factors expect in the gaps."""
    runner.fill_gaps_with(None)
    count = len(factors.loadings)
    pass_ = Pass(operations=4 * count * count, output_width=count, is_compiled=True)
    parts = runner.fold(partial(_block_scores, factors), extend, pass_)
    assert parts is not None
    return Fill(factors.mean, np.concatenate(parts), factors.loadings)


def _block_moments(
    tolerated: Host,
    counted: Host | None,
    precision: Precision,
    with_scatter: bool,
    backend: Backend,
    block: Array,
    weights: Host | None,
    span: slice,
) -> _Found:
    moments, empty = observed_moments(
        backend, block, weights, tolerated, counted, precision, with_scatter
    )
    return moments, [(span, empty)] if len(empty) else []


def _merge(backend: Backend, first: _Found, second: _Found) -> _Found:
    moments = merge_present(backend, lambda _, a, b: a.absorb(b, backend), first[0], second[0])
    return moments, first[1] + second[1]


def _block_scores(
    factors: Factors, backend: Backend, block: Array, weights: Host | None, span: slice
) -> list[Host]:
    return [backend.to_host(factors.expected_scores(backend, block))]
