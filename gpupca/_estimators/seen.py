"""What `IncrementalPCA` holds: the rows until they are as large as a scatter, then that."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._arrays import interchange
from .._arrays.types import Array, Host, Precision, wider
from .._backends.choice import device_to_resume, host_backend
from .._core import accuracy
from .._core.backend import Backend
from .._core.moments import Moments
from .._core.spectrum import orient, orthonormalize, private_generator
from .._fit import Fit, runner_to_fit
from .._fit_incomplete import fitting_any
from .._fit_scatter import fit_moments, read_scatter
from .._plan.columns import LiveColumns
from .._plan.options import Options
from .._plan.plan import REREAD, plan_for
from .._runners import kept, open_runner
from .._runners.local import Runner
from .._solvers.missing import read_with_any_gaps
from .._sources.source import Description, Source
from .._sources.weights import check_weight_count

#: A batch of fewer rows waits for more, since adding to the scatter costs as much as its product.
WORTH_A_PRODUCT = 512


@dataclass(frozen=True)
class Seen:
    """All that is needed of the rows so far."""

    #: Of all the rows. They have the whole scatter, unless some rows are kept.
    moments: Moments
    #: That of the results.
    precision: Precision
    #: The name of the back end that took the last batch.
    device_name: str = "cpu"
    #: Blocks of the rows of positive weight, and those weights.
    rows: tuple[Array, ...] = ()
    weights: Host | None = None
    #: With a scatter, those of the rows before the kept ones, which are then waiting to join it.
    before: Moments | None = None

    def __post_init__(self) -> None:
        if not np.isfinite(self.moments.squares).all():
            raise accuracy.overflow()

    def with_scatter(self) -> Moments | None:
        """Return the moments of the rows that are not kept, if there are any."""
        return self.before if self.rows else self.moments

    def kept_rows(self) -> Source:
        gaps = self.moments.gaps
        return kept.reopen(self.rows, None if gaps is None else gaps.columns)

    def on_host(self) -> "Seen":
        """Return the same rows as a file holds them: all kept, or all in the scatter."""
        seen = self._caught_up("cpu")
        rows = tuple(map(interchange.to_host, seen.rows))
        return replace(seen, moments=interchange.download(seen.moments), rows=rows)

    def _caught_up(self, device: Any) -> "Seen":
        """Add any waiting rows to the scatter."""
        if self.before is None:
            return self
        with open_runner(self.kept_rows(), self.weights, device, False, warn=False) as runner:
            earlier = Seen(self.before, self.precision)
            seen = _add_to_scatter(_reread_scatter(runner), earlier, runner.backend)
        return replace(seen, device_name=self.device_name)

    def check(self, options: Options) -> None:
        """Raise ValueError if these rows cannot serve the options."""
        columns = LiveColumns.of(self.moments, options)
        moments, options = columns.narrowed(columns.moments), columns.options
        n_columns = len(moments.anchor)
        options.check_shape(np.inf, n_columns)
        # Axes are defined past the rank, so a count need not wait for that many rows.
        uncounted = options if options.count is None else replace(options, n_components=None)
        uncounted.check_shape(self.moments.count, n_columns)
        with np.errstate(all="ignore"):
            options.column_stats(moments, self.precision)

    def solve(self, options: Options) -> Fit:
        """Fit the rows, with options that have passed `check`."""
        device = device_to_resume(options.device, self.device_name)
        if self.before is not None:
            return self._caught_up(device).solve(options)
        options = replace(options, device=device, progress=False)
        if not self.rows:
            return fit_moments(self.moments, self.precision, options)
        count, most = options.count or 0, self.moments.count
        if count > most:
            options = replace(options, n_components=most)
        source = kept.reopen(self.rows, options.tolerated_gaps(len(self.moments.anchor)))
        with fitting_any(source, self.weights, options, warn=False) as (fit, _):
            return _padded(fit, count) if count > most else fit


def take(
    earlier: Seen | None, source: Source, weights: Host | None, options: Options, *, warn: bool
) -> Seen | None:
    """Return the earlier rows together with the source's. None means that no row has weight."""
    has_scatter = earlier is not None and earlier.with_scatter() is not None
    is_short = source.n_rows is not None and source.n_rows < WORTH_A_PRODUCT
    if is_short or not has_scatter:
        held = sum(map(interchange.stored_bytes, earlier.rows)) if earlier else 0
        blocks, source = kept.copy_if_smaller(source, held)
        if blocks is not None:
            return _keep_rows(earlier, blocks, source.gaps, weights, options, warn=warn)
    with runner_to_fit(source, weights, source.describe_one_pass(), options, warn=warn) as runner:
        return _add_rows(runner, options, earlier)


def join(earlier: Seen | None, other: Seen, options: Options) -> Seen:
    """Return the rows of both. Neither is changed."""
    if earlier is None:
        return other
    other = other if other.before is None else other.on_host()
    if other.rows:
        seen = take(earlier, other.kept_rows(), other.weights, options, warn=False)
        return seen or earlier
    host, order = host_backend(), len(other.moments.anchor)
    plan_for(Description(order, order, other.precision, rereadable=False), options, host)
    with host.active():
        moments = other.moments.moved(lambda matrix: np.array(host.load(matrix)))
        return _add_to_scatter(replace(other, moments=moments), earlier, host)


def _add_rows(runner: Runner, options: Options, earlier: Seen | None) -> Seen | None:
    """It returns before the runner ends, so the working scatter's memory goes with the rest."""
    if (moments := read_scatter(runner, options)) is None:
        return None
    new = Seen(moments, runner.precision, runner.device_name)
    return _add_to_scatter(new, earlier, runner.backend)


def _reread_scatter(runner: Runner) -> Seen:
    """Form the scatter of rows that were kept, all of which count."""
    moments, _ = read_with_any_gaps(runner, None, with_scatter=True)
    assert moments is not None
    return Seen(moments, runner.precision, runner.device_name)


def _add_to_scatter(new: Seen, earlier: Seen | None, backend: Backend) -> Seen:
    """Add earlier rows to a new scatter, which is overwritten, and put it where it will last."""
    moments, precision = new.moments, new.precision
    if earlier is not None:
        precision = wider(precision, earlier.precision)
        if earlier.rows:
            runner = Runner(earlier.kept_rows(), backend, earlier.weights)
            moments = moments.absorb(_reread_scatter(runner).moments, backend)
        if (before := earlier.with_scatter()) is not None:
            moments = moments.absorb(before.moved(backend.load), backend)
    return Seen(moments.moved(backend.keep), precision, new.device_name)


def _keep_rows(
    earlier: Seen | None,
    blocks: list[Array],
    gaps: Host | None,
    weights: Host | None,
    options: Options,
    *,
    warn: bool,
) -> Seen | None:
    batch = kept.reopen(blocks, gaps)
    check_weight_count(weights, batch.n_rows)
    if weights is not None and not weights.any():
        return None
    before = None if earlier is None else earlier.with_scatter()
    n_kept = earlier.moments.count - (before.count if before else 0) if earlier else 0
    description = batch.describe(weights)
    if before is None:  # These rows are to be solved as they are.
        description = description._replace(n_rows=n_kept + description.n_rows)
        if options.count is not None:
            options = replace(options, n_components=min(options.count, description.n_rows))
    with runner_to_fit(batch, weights, description, options, warn=warn) as runner:
        if before is None:
            _refuse_unsolvable(description, options, runner.backend)
        counted = options.counted_columns(batch.n_columns)
        moments, weights = read_with_any_gaps(runner, counted, with_scatter=False)
        if moments is None:
            return None
        rows, weights = kept.weighted_rows(blocks, weights)
        if earlier is None:
            return Seen(moments, batch.precision, runner.device_name, rows, weights)
        if weights is not None or earlier.weights is not None:
            parts = [(earlier.weights, n_kept), (weights, moments.count)]
            weights = np.concatenate([np.ones(n) if part is None else part for part, n in parts])
        moments = moments.absorb(earlier.moments, runner.backend)
        precision = wider(batch.precision, earlier.precision)
        return Seen(moments, precision, runner.device_name, earlier.rows + rows, weights, before)


def _refuse_unsolvable(description: Description, options: Options, backend: Backend) -> None:
    try:
        plan_for(description, options, backend)
    except MemoryError as error:
        raise MemoryError(f"{error} If that is not enough: {REREAD}") from None


def _padded(fit: Fit, count: int) -> Fit:
    """Add components of no variance, up to `count`."""
    known = fit.attributes["components_"]
    extra = count - len(known)
    spare = private_generator(1).standard_normal((extra, known.shape[1]))
    spare *= fit.attributes.get("feature_weight_", 1) > 0
    axes = orient(np, orthonormalize(host_backend(), np.concatenate([known, spare]))[len(known) :])
    padded = {
        "components_": np.concatenate([known, axes], dtype=known.dtype),
        "n_components_": count,
    }
    for name in ("explained_variance_", "explained_variance_ratio_", "singular_values_"):
        padded[name] = np.pad(fit.attributes[name], (0, extra))
    return fit._replace(attributes=fit.attributes | padded)
