"""The pass that every solver starts with, for the moments of the data."""

from functools import partial

from .._arrays.types import Array, Host, Precision
from .._core import accuracy
from .._core.backend import Backend
from .._core.blocks import block_moments
from .._core.moments import Moments, side_by_side
from .._core.stats import ColumnStats
from .._plan.options import Options
from .._plan.plan import Step
from .._runners.local import Runner
from .._runners.passes import Pass
from .._sources.weights import no_weight
from .matrix import DataMatrix, extend


def read_moments(
    runner: Runner, precision: Precision, *, with_scatter: bool, dithered: bool = False
) -> Moments:
    """Make one pass for the moments: those of each block, merged in order."""
    width = runner.source.n_columns if with_scatter else 1
    pass_ = Pass(operations=width, result_width=width, dense=with_scatter, is_compiled=dithered)
    moments = runner.fold(
        partial(_block_moments, precision, with_scatter, dithered), _absorb, pass_
    )
    if moments is None:
        raise no_weight()
    return moments


def _read_panel_moments(runner: Runner, precision: Precision) -> Moments:
    """Do the same for wide data. Each panel has all the rows, so their moments lie side by side."""
    pass_ = Pass(axis=1, operations=1, dense=False)
    panels = runner.fold(partial(_panel_moments, precision), extend, pass_)
    if panels is None:
        raise no_weight()
    return side_by_side(panels)


def column_stats(runner: Runner, options: Options, moments: Moments) -> ColumnStats:
    """Return the statistics of the rows that were read, which a stream has only now counted."""
    options.check_shape(moments.count, runner.source.n_columns)
    return options.column_stats(moments, runner.precision)


def read_matrix(runner: Runner, options: Options, step: Step) -> DataMatrix:
    """Read the columns' moments, and return the matrix that they standardize."""
    if step.transposed:
        moments = _read_panel_moments(runner, step.precision)
    else:
        moments = read_moments(runner, step.precision, with_scatter=False)
    stats, precision = column_stats(runner, options, moments), step.precision
    in_range = map(accuracy.fits_float32_products, (stats.unscaled_squares, stats.squares))
    if precision == "float32" and not all(in_range):
        precision = "float64"
    return DataMatrix(runner, options, stats, precision, transposed=step.transposed)


def _block_moments(
    precision: Precision,
    with_scatter: bool,
    dithered: bool,
    backend: Backend,
    block: Array,
    weights: Host | None,
    span: slice,
) -> Moments:
    return block_moments(
        backend, block, weights, precision, with_scatter, span.start if dithered else None
    )


def _panel_moments(
    precision: Precision, backend: Backend, panel: Array, weights: Host | None, span: slice
) -> list[Moments]:
    return [block_moments(backend, panel, weights, precision, with_scatter=False)]


def _absorb(backend: Backend, first: Moments, second: Moments) -> Moments:
    return first.absorb(second, backend)
