"""Fits of data with gaps or with dropped columns, each made a fit of complete, live columns."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from ._arrays.types import Host
from ._backends.choice import device_to_resume
from ._core.imputation import Fill
from ._fit import Fit, finish, fitting, kept_if_smaller, runner_to_fit, try_steps
from ._fit_iterative import fit_by_rounds
from ._fit_scatter import fit_moments, read_scatter
from ._plan.columns import LiveColumns
from ._plan.options import Options
from ._plan.plan import plan_for
from ._runners.local import Runner
from ._solvers.missing import read_observed
from ._sources import checks
from ._sources.selected import select_columns
from ._sources.source import Source

#: For the choice of a device, each takes as long as this many fits of complete data.
EFFORT = {"error": 1, "mean": 3, "iterative": 20}


@contextmanager
def fitting_any(
    source: Source,
    weights: Host | None,
    options: Options,
    *,
    will_reread: bool = False,
    warn: bool = True,
) -> Iterator[tuple[Fit, Runner | None]]:
    """Do as `fitting`, for a source that may have gaps. If so, no runner stays open."""
    if source.gaps is None:
        with fitting(source, weights, options, will_reread=will_reread, warn=warn) as opened:
            yield opened
        return
    source = kept_if_smaller(source, weights, options)
    fit = _fit_in_passes if source.rereadable else _fit_in_one_pass
    yield fit(source.counted(), weights, options, warn), None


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
            return fit_by_rounds(runner, data, options, bool(has_gaps)).widened(columns)
        solved, tried = try_steps(runner, options, plan_for(data, options, runner.backend))
        return finish(solved, options, runner.backend, runner.device_name, tried).widened(columns)


def _fit_in_one_pass(source: Source, weights: Host | None, options: Options, warn: bool) -> Fit:
    with runner_to_fit(source, weights, source.describe_one_pass(), options, warn=warn) as runner:
        if (moments := read_scatter(runner, options)) is None:
            raise checks.no_values()
        moments = moments.moved(runner.backend.keep)
    live = LiveColumns.of(moments, options).indices
    options.check_shape(moments.count, source.n_columns if live is None else len(live))
    device = device_to_resume(options.device, runner.device_name)
    return fit_moments(moments, runner.precision, replace(options, device=device))
