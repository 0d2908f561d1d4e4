"""What `IncrementalPCA` holds: the rows while they are smaller than their scatter, then that."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .._arrays import interchange
from .._arrays.types import Array, Host, Precision, wider
from .._backends.choice import device_to_resume, host_backend
from .._core import accuracy
from .._core.backend import Backend
from .._core.moments import Moments
from .._core.spectrum import orient, orthonormalize, private_generator
from .._core.stats import ColumnStats
from .._fit import Fit, fit_scatter, fitting, runner_to_fit
from .._plan.options import Options
from .._plan.plan import REREAD, plan_for
from .._runners import kept
from .._runners.local import Runner
from .._solvers.first_pass import read_moments
from .._sources import checks
from .._sources.source import Description, Source


@dataclass(frozen=True)
class Seen:
    """All that is needed of the rows so far."""

    #: With the whole scatter, unless the rows are kept.
    moments: Moments
    #: That of the results.
    precision: Precision
    #: The name of the back end that took the last batch.
    device_name: str = "cpu"
    #: Blocks of the rows of positive weight, and those weights.
    rows: tuple[Array, ...] = ()
    weights: Host | None = None

    def __post_init__(self) -> None:
        if not np.isfinite(self.moments.squares).all():
            raise accuracy.overflow()

    def on_host(self) -> Self:
        rows = tuple(map(interchange.to_host, self.rows))
        return replace(self, moments=interchange.download(self.moments), rows=rows)

    def column_stats(self, options: Options) -> ColumnStats:
        """Apply the options, or raise ValueError if these rows cannot serve them."""
        n_columns = len(self.moments.anchor)
        options.check_shape(np.inf, n_columns)
        # Axes are defined past the rank, so a count need not wait for that many rows.
        uncounted = options if options.count is None else replace(options, n_components=None)
        uncounted.check_shape(self.moments.count, n_columns)
        with np.errstate(all="ignore"):
            return options.column_stats(self.moments, self.precision)

    def solve(self, options: Options) -> Fit:
        stats, count = self.column_stats(options), options.count or 0
        device = device_to_resume(options.device, self.device_name)
        options = replace(options, device=device, progress=False)
        if not self.rows:
            return fit_scatter(stats, options)
        if count > stats.most_components:
            options = replace(options, n_components=stats.most_components)
        with fitting(kept.reopen(self.rows), self.weights, options, warn=False) as (fit, _):
            return _padded(fit, count) if count > stats.most_components else fit


def take(
    earlier: Seen | None, source: Source, weights: Host | None, options: Options, *, warn: bool
) -> Seen | None:
    """Return the earlier rows together with the source's. None means that no row has weight."""
    if earlier is None or earlier.rows:
        held = sum(map(interchange.stored_bytes, earlier.rows)) if earlier else 0
        blocks, source = kept.copy_if_smaller(source, held)
        if blocks is not None:
            return _keep_rows(earlier, blocks, weights, options, warn=warn)
    data = source.describe()._replace(rereadable=False)
    with runner_to_fit(source, weights, data, options, warn=warn) as runner:
        runner.reserve(plan_for(data, options, runner.backend)[0].memory)
        # No local holds the working scatter, so that its memory goes back with the rest.
        return _add_to_scatter(_read_scatter(runner), earlier, runner.backend)


def join(earlier: Seen | None, other: Seen, options: Options) -> Seen:
    """Return the rows of both. Neither is changed."""
    if earlier is None:
        return other
    if other.rows:
        seen = take(earlier, kept.reopen(other.rows), other.weights, options, warn=False)
        assert seen is not None
        return seen
    host, order = host_backend(), len(other.moments.anchor)
    plan_for(Description(order, order, other.precision, rereadable=False), options, host)
    with host.active():
        moments = replace(other.moments, scatter=np.array(host.load(other.moments.scatter)))
        return _add_to_scatter(replace(other, moments=moments), earlier, host)


def _read_scatter(runner: Runner) -> Seen:
    moments = read_moments(runner, "float64", with_scatter=True)
    return Seen(moments, runner.precision, runner.device_name)


def _add_to_scatter(new: Seen, earlier: Seen | None, backend: Backend) -> Seen:
    """Add earlier rows to a new scatter, which is overwritten, and put it where it will last."""
    moments, precision = new.moments, new.precision
    if earlier is not None:
        if earlier.rows:
            before = _read_scatter(
                Runner(kept.reopen(earlier.rows), backend, earlier.weights)
            ).moments
        else:
            before = replace(earlier.moments, scatter=backend.load(earlier.moments.scatter))
        moments, precision = moments.absorb(before, backend), wider(precision, earlier.precision)
    return Seen(replace(moments, scatter=backend.keep(moments.scatter)), precision, new.device_name)


def _keep_rows(
    earlier: Seen | None, blocks: list[Array], weights: Host | None, options: Options, *, warn: bool
) -> Seen | None:
    batch = kept.reopen(blocks)
    checks.check_weight_count(weights, batch.n_rows)
    if weights is not None and not weights.any():
        return None
    n_earlier, data = earlier.moments.count if earlier else 0, batch.describe(weights)
    data = data._replace(n_rows=n_earlier + data.n_rows)
    if options.count is not None:
        options = replace(options, n_components=min(options.count, data.n_rows))
    with runner_to_fit(batch, weights, data, options, warn=warn) as runner:
        try:
            plan_for(data, options, runner.backend)  # Rows that could never be solved are refused.
        except MemoryError as error:
            raise MemoryError(f"{error} If that is not enough: {REREAD}") from None
        moments = read_moments(runner, "float64", with_scatter=False)
        rows, weights = kept.weighted_rows(blocks, weights)
        if earlier is None:
            return Seen(moments, batch.precision, runner.device_name, rows, weights)
        if weights is not None or earlier.weights is not None:
            parts = [(earlier.weights, n_earlier), (weights, moments.count)]
            weights = np.concatenate([np.ones(n) if part is None else part for part, n in parts])
        moments = moments.absorb(earlier.moments, runner.backend)
        precision = wider(batch.precision, earlier.precision)
        return Seen(moments, precision, runner.device_name, earlier.rows + rows, weights)


def _padded(fit: Fit, count: int) -> Fit:
    """Add components of no variance, up to `count`."""
    known = fit.attributes["components_"]
    extra = count - len(known)
    spare = private_generator(1).standard_normal((extra, known.shape[1]))
    axes = orient(np, orthonormalize(host_backend(), np.concatenate([known, spare]))[len(known) :])
    padded = {
        "components_": np.concatenate([known, axes], dtype=known.dtype),
        "n_components_": count,
    }
    for name in ("explained_variance_", "explained_variance_ratio_", "singular_values_"):
        padded[name] = np.pad(fit.attributes[name], (0, extra))
    return fit._replace(attributes=fit.attributes | padded)
