"""Rows that are seen only once: kept as they are while that is smaller than their p x p scatter."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np
from array_api_compat import is_cupy_array

from .._backends import interchange, memory
from .._backends.choice import choose_backend
from .._backends.cpu import CpuBackend
from .._backends.portable import Backend
from .._core.arrays import Array, Host, Precision
from .._core.moments import Moments
from .._core.spectrum import orient, orthonormalize, private_generator
from .._sources import checks, kept
from .._sources.source import Source
from .covariance import from_moments
from .fit import Fit, describe_job, finish, plan_for, solve
from .passes import read_moments
from .plan import REREAD, Job
from .problem import Problem, Request

#: Picks the back end for a job on a source.
Chooser: TypeAlias = Callable[[Source, Job], Backend]

#: Up to this width the scatter is too small, and too quickly solved, to be worth avoiding.
ALWAYS_SCATTER = 256
#: Kept rows may fill this share of the free memory. The rest is for solving them.
ROW_SHARE = 0.5


@dataclass(frozen=True)
class Seen:
    """All that is needed of the rows so far."""

    #: With the whole scatter, or with its diagonal while the rows are kept.
    moments: Moments
    #: The precision of the results.
    dtype: Precision
    #: Where to solve, if it is still usable.
    device: str = "cpu"
    #: Blocks of the rows of positive weight, and those weights.
    rows: tuple[Array, ...] = ()
    weights: Host | None = None

    def on_host(self) -> Self:
        rows = tuple(map(interchange.to_host, self.rows))
        return replace(self, moments=interchange.download(self.moments), rows=rows)

    def source(self) -> Source:
        return kept.reopen(self.rows, self.weights)

    def problem(self, request: Request) -> Problem:
        """Apply a request, or raise ValueError if these rows cannot serve it."""
        # Axes are defined past the rank, so a count need not wait for that many rows.
        waiting = request if request.count is None else replace(request, n_components=None)
        request.check_shape(np.inf, len(self.moments.anchor))
        waiting.check_shape(self.moments.count, len(self.moments.anchor))
        with np.errstate(all="ignore"):
            return Problem(request, self.moments, self.dtype)

    def solve(self, request: Request) -> Fit:
        problem = self.problem(request)
        backend = choose_backend(self.device, np.empty(0), warn=False)
        with backend.active():
            if not self.rows:
                return finish(backend, problem, from_moments(backend, problem), "covariance_eigh")
            source, count = self.source(), request.count or 0
            if count > problem.limit:
                request = replace(request, n_components=problem.limit)
            fit = solve(source, backend, request, describe_job(source, request))
            return _padded(fit, count) if count > problem.limit else fit


def row_room(columns: int, backend: Backend) -> float:
    """Return the bytes of rows that are worth keeping in place of their scatter."""
    if columns <= ALWAYS_SCATTER:
        return 0
    scatter = 8.0 * columns**2
    if 8 * scatter < memory.NEGLIGIBLE:
        return scatter
    try:
        plan_for(Job(columns, columns, None, "float64", rereadable=False), backend)
    except MemoryError:
        return np.inf
    return scatter


def hold(source: Source, held: float = 0) -> list[Array] | None:
    """Return a copy of the rows if they should be kept, beside `held` bytes of earlier ones."""
    if source.columns <= ALWAYS_SCATTER:
        return None
    backend = choose_backend("auto", source.example)
    with backend.active():
        room = row_room(source.columns, backend) - held
        if room > memory.NEGLIGIBLE:
            room = min(room, ROW_SHARE * backend.free_memory())
        return kept.copy_rows(source, backend, room)


def take(earlier: Seen | None, source: Source, request: Request, choose: Chooser) -> Seen | None:
    """Return the earlier rows together with the source's. None means that no row has weight."""
    keeping = earlier is None or bool(earlier.rows)
    held = sum(map(kept.size, earlier.rows)) if earlier else 0
    blocks = hold(source, held) if keeping else None
    if blocks is not None:
        return _keep(earlier, source, blocks, request, choose)
    job = Job(source.assumed_rows(), source.columns, request.count, source.dtype, rereadable=False)
    backend = choose(source, job)
    with backend.active():
        backend.reserve(plan_for(job, backend)[0].memory)
        # No local holds the working scatter, so that its memory goes back with the rest.
        return _with_scatter(_read_scatter(source, backend), earlier, backend)


def join(earlier: Seen | None, other: Seen, request: Request, choose: Chooser) -> Seen:
    """Return the rows of both. Neither is changed."""
    if earlier is None:
        return other
    if other.rows:
        seen = take(earlier, other.source(), request, choose)
        assert seen is not None
        return seen
    host, columns = CpuBackend(), len(other.moments.anchor)
    plan_for(Job(columns, columns, request.count, other.dtype, rereadable=False), host)
    with host.active():
        moments = replace(other.moments, scatter=np.array(host.load(other.moments.scatter)))
        return _with_scatter(replace(other, moments=moments), earlier, host)


def _read_scatter(source: Source, backend: Backend) -> Seen:
    moments = read_moments(source, backend, "float64", full=True)
    return Seen(moments, source.dtype, _device(backend))


def _with_scatter(new: Seen, earlier: Seen | None, backend: Backend) -> Seen:
    """Add earlier rows to a new scatter, which is overwritten, and put it where it will last."""
    moments, dtype = new.moments, new.dtype
    if earlier is not None:
        if earlier.rows:
            before = read_moments(earlier.source(), backend, "float64", full=True)
        else:
            before = replace(earlier.moments, scatter=backend.load(earlier.moments.scatter))
        moments, dtype = moments.absorb(before, backend), _joint(dtype, earlier.dtype)
    # On a GPU the scatter stays for the next batch, if it is CuPy's.
    stays = is_cupy_array(moments.scatter) and new.device != "cpu"
    scatter = backend.keep(moments.scatter) if stays else backend.to_host(moments.scatter)
    return _checked(Seen(replace(moments, scatter=scatter), dtype, new.device))


def _keep(
    earlier: Seen | None, source: Source, blocks: list[Array], request: Request, choose: Chooser
) -> Seen | None:
    batch = kept.reopen(blocks, source.weights)
    if batch.weights is not None and not batch.weights.any():
        return None
    rows, weights = kept.weighted_rows(blocks, batch.weights)
    seen_before = earlier.moments.count if earlier else 0
    job = describe_job(batch, request)
    total = seen_before + job.rows
    job = replace(job, rows=total, count=None if job.count is None else min(job.count, total))
    backend = choose(batch, job)
    with backend.active():
        try:
            plan_for(job, backend)  # Rows that could never be solved are refused now.
        except MemoryError as error:
            raise MemoryError(f"{error} If that is not enough: {REREAD}") from None
        moments = read_moments(batch, backend, "float64", full=False)
        if earlier is None:
            return _checked(Seen(moments, batch.dtype, _device(backend), rows, weights))
        if weights is not None or earlier.weights is not None:
            parts = [(earlier.weights, seen_before), (weights, moments.count)]
            weights = np.concatenate([np.ones(n) if part is None else part for part, n in parts])
        moments, dtype = (
            moments.absorb(earlier.moments, backend),
            _joint(batch.dtype, earlier.dtype),
        )
        return _checked(Seen(moments, dtype, _device(backend), earlier.rows + rows, weights))


def _checked(seen: Seen) -> Seen:
    if not np.isfinite(seen.moments.squares).all():
        raise checks.overflow()
    return seen


def _joint(first: Precision, second: Precision) -> Precision:
    return first if first == second else "float64"


def _device(backend: Backend) -> str:
    return backend.name if backend.name.startswith("cuda") else "cpu"


def _padded(fit: Fit, count: int) -> Fit:
    """Add components of no variance, up to `count`."""
    known, extra = fit.components_, count - fit.n_components_
    spare = private_generator(1).standard_normal((extra, known.shape[1]))
    axes = orient(np, orthonormalize(CpuBackend(), np.concatenate([known, spare]))[len(known) :])
    return replace(
        fit,
        components_=np.concatenate([known, axes], dtype=known.dtype),
        explained_variance_=np.pad(fit.explained_variance_, (0, extra)),
        explained_variance_ratio_=np.pad(fit.explained_variance_ratio_, (0, extra)),
        singular_values_=np.pad(fit.singular_values_, (0, extra)),
        n_components_=count,
    )
