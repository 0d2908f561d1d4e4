"""Fits of data with gaps or with dropped columns, each made a fit of complete, live columns."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from ._arrays.types import Host, Precision
from ._backends.choice import device_to_resume
from ._core.imputation import Fill
from ._core.moments import Moments
from ._fit import Fit, finish, fit_scatter, fitting, runner_to_fit, try_steps
from ._fit_iterative import fit_by_rounds
from ._plan.columns import LiveColumns
from ._plan.options import Options
from ._plan.plan import plan_for
from ._runners import kept
from ._runners.local import Runner
from ._solvers.missing import read_observed
from ._sources import checks
from ._sources.selected import select_columns
from ._sources.source import Source

#: For the choice of a device, each takes as long as this many fits of complete data.
EFFORT = {"error": 1, "mean": 3, "iterative": 20}


@contextmanager
def fitting_any(
    source: Source, weights: Host | None, options: Options, **keywords: Any
) -> Iterator[tuple[Fit, Runner | None]]:
    """Do as `fitting`, for a source that may have gaps. If so, no runner stays open."""
    if source.gaps is None:
        with fitting(source, weights, options, **keywords) as fit_and_runner:
            yield fit_and_runner
        return
    warn = keywords.get("warn", True)
    if not source.rereadable and options.solver == "auto":
        blocks, source = kept.copy_if_smaller(source)
        if blocks:
            source = kept.reopen(blocks, source.gaps)
            checks.check_weight_count(weights, source.n_rows)
    fit = _fit_in_passes if source.rereadable else _fit_in_one_pass
    yield fit(source.counted(), weights, options, warn), None


def fit_moments(moments: Moments, precision: Precision, options: Options) -> Fit:
    """Fit the scatter that a stream has left."""
    columns = LiveColumns.of(moments, options)
    stats = columns.options.column_stats(columns.narrowed(moments), precision)
    return _widened(fit_scatter(stats, columns.options), columns)


def _fit_in_passes(source: Source, weights: Host | None, options: Options, warn: bool) -> Fit:
    """Find the columns' means in one thin pass. Every later pass fills its blocks with them."""
    data, repeats = source.describe(weights), EFFORT[options.missing]
    options.check_shape(data.n_rows, data.n_columns)
    with runner_to_fit(source, weights, data, options, warn=warn, repeats=repeats) as runner:
        precision = runner.backend.product_precision(source.precision)
        counted = options.counted_columns(source.n_columns)
        moments, weights = read_observed(runner, counted, precision, with_scatter=False)
    if moments is None:
        raise checks.no_values()
    columns = LiveColumns.of(moments, options)
    live, options = columns.indices, columns.options
    source = source if live is None else select_columns(source, live)
    options.check_shape(moments.count, source.n_columns)
    has_gaps = (
        moments.gaps is not None and moments.gaps.columns[... if live is None else live].any()
    )

    data = source.describe(weights)
    data = data._replace(in_bytes=data.in_bytes and not has_gaps)
    with runner_to_fit(source, weights, data, options, warn=False, repeats=repeats) as runner:
        means = Fill(columns.narrowed(moments).mean) if has_gaps else None
        runner.fill_gaps_with(means, is_final=options.missing != "iterative")
        if options.missing == "iterative":
            return _widened(fit_by_rounds(runner, data, options, bool(has_gaps)), columns)
        solved, tried = try_steps(runner, options, plan_for(data, options, runner.backend))
        return _widened(finish(solved, options, runner.backend, runner.device_name, tried), columns)


def _fit_in_one_pass(source: Source, weights: Host | None, options: Options, warn: bool) -> Fit:
    data = source.describe_one_pass()
    with runner_to_fit(source, weights, data, options, warn=warn) as runner:
        runner.reserve(plan_for(data, options, runner.backend)[0].memory)
        counted = options.counted_columns(source.n_columns)
        moments, _ = read_observed(runner, counted, "float64", with_scatter=True)
        if moments is None:
            raise checks.no_values()
        moments = moments.moved(runner.backend.keep)
    columns = LiveColumns.of(moments, options)
    options.check_shape(moments.count, len(columns.narrowed(columns.moments).anchor))
    return fit_moments(
        moments,
        runner.precision,
        replace(options, device=device_to_resume(options.device, runner.device_name)),
    )


def _widened(fit: Fit, columns: LiveColumns) -> Fit:
    return Fit(columns.widened(fit.attributes), fit.noise_directions, columns.moments)
