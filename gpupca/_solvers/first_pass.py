"""The pass that every solver starts with, for the moments of the data."""

from dataclasses import replace
from functools import partial

import numpy as np

from .._arrays.types import Array, Host, Precision
from .._core import accuracy
from .._core.backend import Backend
from .._core.blocks import block_moments
from .._core.moments import Moments
from .._core.stats import ColumnStats
from .._plan.options import Options
from .._plan.plan import Step
from .._runners.local import Runner
from .._runners.passes import Pass
from .._sources import checks
from .matrix import DataMatrix, extend


def read_moments(
    runner: Runner, precision: Precision, *, with_scatter: bool, axis: int = 0
) -> Moments:
    """Make one pass for the moments, in blocks of rows (axis 0) or panels of columns (axis 1)."""
    width = runner.source.n_columns if with_scatter else 1
    pass_ = Pass(axis, operations=width, result_width=width, dense=with_scatter)
    function = partial(_block_moments, precision, with_scatter)
    parts = runner.fold(function, extend if axis else _absorb, pass_)
    if parts is None:
        raise checks.no_weight()
    if len(parts) == 1:
        return parts[0]
    fields = ("anchor", "offset", "squares", "energy")
    joined = {name: np.concatenate([getattr(part, name) for part in parts]) for name in fields}
    return replace(parts[0], **joined, peak=0.0)  # type: ignore[arg-type]


def column_stats(runner: Runner, options: Options, moments: Moments) -> ColumnStats:
    """Return the statistics of the rows that were read, which a stream has only now counted."""
    options.check_shape(moments.count, runner.source.n_columns)
    return options.column_stats(moments, runner.precision)


def read_matrix(runner: Runner, options: Options, step: Step) -> DataMatrix:
    """Read the columns' moments, and return the matrix that they standardize."""
    moments = read_moments(runner, step.precision, with_scatter=False, axis=int(step.transposed))
    stats, precision = column_stats(runner, options, moments), step.precision
    if precision == "float32" and not accuracy.fits_float32_products(stats.unscaled_squares):
        precision = "float64"
    return DataMatrix(runner, options, stats, precision, transposed=step.transposed)


def _block_moments(
    precision: Precision,
    with_scatter: bool,
    backend: Backend,
    block: Array,
    weights: Host | None,
    columns: slice,
) -> list[Moments]:
    return [block_moments(backend, block, weights, precision, with_scatter)]


def _absorb(backend: Backend, first: list[Moments], second: list[Moments]) -> list[Moments]:
    return [first[0].absorb(second[0], backend)]
