"""Fits that have only a float64 scatter: of rows that came once, or a given covariance matrix."""

from dataclasses import replace
from typing import Any

import numpy as np

from ._arrays.types import Precision
from ._backends.choice import choose_backend, host_backend
from ._core.backend import Backend
from ._core.moments import Moments
from ._fit import Fit, finish, runner_to_fit, step_report
from ._plan import costs
from ._plan.columns import LiveColumns
from ._plan.options import Options
from ._plan.plan import Machine, Step, plan_for, shortage
from ._runners.local import Runner
from ._solvers.matrix import Solved
from ._solvers.missing import read_with_any_gaps
from ._solvers.one_pass import solve_moments, without_entry_rounding
from ._sources import checks
from ._sources.covariance import covariance_moments
from ._sources.dask import DaskSource
from ._sources.source import Description, Source


def read_scatter(runner: Runner, options: Options) -> Moments | None:
    """Make the one pass, if its memory is free. None means that no row has a value."""
    source = runner.source
    runner.reserve(plan_for(source.describe_one_pass(), options, runner.backend)[0].memory)
    counted = options.counted_columns(source.n_columns)
    return read_with_any_gaps(runner, counted, with_scatter=True)[0]


def fit_moments(moments: Moments, precision: Precision, options: Options) -> Fit:
    """Fit the scatter that a stream has left."""
    columns = LiveColumns.of(moments, options)
    backend = choose_backend(options.device, np.empty(0), warn=False)
    with backend.active():
        stats = columns.options.column_stats(columns.narrowed(moments), precision)
        return _finished(solve_moments(backend, columns.options, stats), columns, backend)


def fit_covariance(source: Source, n_rows: int, mean: Any, options: Options) -> Fit:
    """Fit the covariance matrix that the source holds."""
    order = source.n_columns
    description = Description(order, order, source.precision, rereadable=False)
    if isinstance(source, DaskSource):
        raise checks.lazy("C")
    with runner_to_fit(source, None, description, options, warn=True) as runner:
        backend, needed = runner.backend, costs.square_memory(order)
        for machine in (Machine.of(host_backend(), needed), Machine.of(backend, needed)):
            if needed > machine.free_memory:
                remedy = "Pass the rows to fit instead, with a small integer as n_components."
                raise shortage("fit_covariance", needed, machine, remedy)
        moments = covariance_moments(source, host_backend(), n_rows, options.ddof, mean)
        columns = LiveColumns.of(moments, options)
        moments, options = columns.narrowed(moments), columns.options
        options.check_shape(n_rows, len(moments.anchor))
        # A shrunk covariance has more rank than its rows.
        stats = options.column_stats(moments, source.precision)
        solved = solve_moments(backend, options, replace(stats, most_rank=len(stats.mean)))
        return _finished(without_entry_rounding(solved), columns, backend)


def _finished(solved: Solved, columns: LiveColumns, backend: Backend) -> Fit:
    memory = costs.square_memory(len(solved.stats.mean))
    step = Step("covariance_eigh", "float64", transposed=False, seconds=0, memory=memory)
    tried = [step_report(step, "done")]
    return finish(solved, columns.options, backend, backend.name, tried).widened(columns)
