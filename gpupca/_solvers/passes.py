"""The passes that solvers make over a source: for moments, and over tiles of standardized data."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from .._backends.interchange import concatenate, to_host
from .._backends.portable import Backend, spans
from .._backends.summary import FLOAT32_RANGE, block_moments
from .._core.accuracy import SPIKE
from .._core.arrays import Array, Host, Precision, is_sparse
from .._core.moments import Moments
from .._core.spectrum import Spectrum, orthonormalize, private_generator
from .._core.tiles import SMALL_MEAN, Centring, Tile
from .._sources.source import Merge, Pass, Source, merge_present
from .plan import Job, Step
from .problem import Problem, Request, no_weight

T = TypeVar("T")

#: Rows in a tile that meets a thin matrix. Fewer fit the cache; more repay the matrix's traffic.
TILE_ROWS = 1024
#: Values in such a tile, or in its product with the matrix, past which it takes fewer rows.
TILE_VALUES = 1 << 22
#: The rows that a chunk is assumed to have, when a spike is sought among the columns.
CHUNK_ROWS = 1 << 11


def read_moments(
    source: Source, backend: Backend, dtype: Precision, *, full: bool, axis: int = 0
) -> Moments:
    """Make one pass for the moments: the whole scatter if `full`, or else its diagonal."""
    width = source.columns if full else 1
    job = Pass(axis=axis, work=width, result=width, dense=full)
    function = partial(_block_moments, dtype, full)
    parts = source.fold(backend, function, extend if axis else _merge_rows, job)
    if parts is None:
        raise no_weight()
    if len(parts) == 1:
        return parts[0]
    fields = ("anchor", "offset", "squares", "energy")
    joined = {field: concatenate([getattr(part, field) for part in parts]) for field in fields}
    return replace(parts[0], **joined, peak=0.0)


def _block_moments(
    dtype: Precision, full: bool, backend: Backend, block: Array, weights: Host | None, _: slice
) -> list[Moments]:
    return [block_moments(backend, block, weights, dtype=dtype, full=full)]


def _merge_rows(backend: Backend, first: list[Moments], second: list[Moments]) -> list[Moments]:
    return [first[0].absorb(second[0], backend)]


@dataclass(frozen=True)
class Attempt:
    """One step of a plan, applied to a source."""

    source: Source
    backend: Backend
    request: Request
    job: Job
    step: Step

    def standardize(self, *, full: bool = False) -> "Standardized":
        """Read the moments, and return the data that they standardize."""
        axis = int(self.step.transposed)
        moments = read_moments(self.source, self.backend, self.step.dtype, full=full, axis=axis)
        self.request.check_shape(moments.count, self.source.columns)
        return Standardized(self, Problem(self.request, moments, self.source.dtype))


class Standardized:
    """A matrix A that is read in tiles: Z, or on the transposed side Z.T. Solvers find its axes.

    Wide data is thus solved as tall data is, with one more pass to turn the result into axes of Z.
    """

    def __init__(self, attempt: Attempt, problem: Problem) -> None:
        self.attempt, self.problem, self.backend = attempt, problem, attempt.backend
        self.transposed = attempt.step.transposed
        self.order = problem.moments.count if self.transposed else problem.columns
        self.dtype = attempt.step.dtype
        if self.dtype == "float32" and attempt.step.solver != "covariance_eigh":
            live = problem.raw_squares[problem.raw_squares > 0]
            if not (FLOAT32_RANGE[0] < live.min(initial=1) and live.sum() < FLOAT32_RANGE[1]):
                self.dtype = "float64"

    def by_rows(self) -> "Standardized":
        """Return Z itself, whichever side this is."""
        step = replace(self.attempt.step, transposed=False, dtype=self.dtype)
        return Standardized(replace(self.attempt, step=step), self.problem)

    def spiky_energy(self, energy: Array) -> Host | None:
        """Return `energy` where a float32 sum may have met a huge term, and 0 elsewhere."""
        problem, moments = self.problem, self.problem.moments
        if self.dtype == "float64":
            return None
        if self.transposed:  # One column of Z is a term in every sum.
            spiky = problem.squares.max() > SPIKE * CHUNK_ROWS * problem.squares.mean()
        else:
            spiky = moments.peak * moments.count - moments.energy > SPIKE * moments.squares
        return to_host(energy) * spiky if spiky.any() else None

    @property
    def _large_means(self) -> Host:
        """The columns to shift before a product: none, if the means are small on the whole."""
        problem = self.problem
        means = problem.moments.weight * problem.scaled(problem.mean) ** 2 / SMALL_MEAN**2
        typical = problem.total / problem.columns
        some = means.mean() > typical or means.max() > 16 * typical
        large: Host = (means > problem.squares) & some
        return large

    def fold(
        self,
        function: Callable[[Tile], T],
        merge: Merge[T],
        *,
        width: int | None = None,
        dense: bool = False,
        exact: bool = False,
    ) -> T:
        """Merge a function of each tile, which it meets with a matrix of `width` columns.

        With no `width`, the function gives a result of order x order. Then, or if `dense`, it makes
        the tile dense. `exact` subtracts even small means of dense data before the product.
        """
        problem, dense = self.problem, dense or width is None
        explicit = dense or (exact and self.attempt.source.density is None) or self._large_means
        centring = Centring.split(
            problem.anchor, problem.offset, problem.divisors, self.dtype, explicit
        )
        if dense and centring.rest is not None:
            # A remainder below the rounding of the entries is not worth a second subtraction.
            slip = problem.moments.weight * centring.rest.astype(float) ** 2
            if (slip <= (16 * np.finfo(self.dtype).eps) ** 2 * problem.raw_squares).all():
                centring = replace(centring, rest=None)
        size = self.order if width is None else width
        job = Pass(int(self.transposed), size if width is None else 4 * size, size, dense)
        visit: Any = partial(_visit_tiles, function, merge, centring, self.dtype, job)
        result: T | None = self.attempt.source.fold(self.backend, visit, merge, job)
        assert result is not None
        return result

    def product(self, rows: Array, *, exact: bool = False) -> Array:
        """Return ``rows @ A.T @ A``, in one pass."""
        columns = self.backend.asarray(rows, self.dtype).T
        if self.attempt.source.density is not None and self.backend.xp is np:
            columns = columns.copy()  # Or SciPy would reorder it for each block.
        total = self.fold(partial(_normal_product, columns), add, width=rows.shape[0], exact=exact)
        return self.backend.asarray(total, "float64").T

    def means_left_in(self) -> Host:
        """Return the sum of squares that each column's mean adds to what `product` multiplies."""
        mean = self.problem.scaled(self.problem.mean * ~self._large_means)
        return np.square(mean) * self.problem.moments.weight

    def spectrum(self, found: Spectrum) -> Spectrum:
        """Turn eigenpairs of ``A.T @ A`` into those of ``Z.T @ Z``."""
        backend, count = self.backend, self.problem.wanted(found.values)
        vectors = found.axes[:count, :]
        if not self.transposed:
            return replace(found, axes=vectors)
        live = min(count, self.problem.rank)
        # Past the rank, any directions orthogonal to the others will do.
        spare = private_generator().standard_normal((count - live, self.problem.columns))
        parts = [backend.asarray(spare.T)] if count > live or not count else []
        if live:
            columns = backend.asarray(vectors[:live, :], self.dtype).T
            panels = self.fold(partial(_panel_product, columns), extend, width=live)
            parts.insert(0, backend.asarray(concatenate(panels), "float64"))
        return replace(found, axes=orthonormalize(backend, concatenate(parts, axis=1).T))


def add(backend: Backend, total: Array, term: Array) -> Array:
    """Merge two results by adding them up."""
    return backend.add(total, term)


def extend(backend: Backend, first: list[T], second: list[T]) -> list[T]:
    """Merge two lists of results by joining them."""
    return first + second


def _visit_tiles(
    function: Callable[[Tile], T],
    merge: Merge[T],
    centring: Centring,
    dtype: Precision,
    job: Pass,
    backend: Backend,
    block: Array,
    weights: Host | None,
    columns: slice,
) -> T | None:
    centring = centring.on(backend, columns)
    root = None if weights is None else backend.asarray(np.sqrt(weights), dtype)
    length, width = block.shape[:: -1 if job.axis else 1]
    if job.dense and job.result == width:
        cuts = backend.chunks(length, width, min(8 * width, backend.product_rows))
    elif is_sparse(block) and not job.dense:  # Only its products are dense.
        cuts = spans(length, max(TILE_VALUES // job.result, 1))
    else:
        cuts = backend.chunks(length, width, min(TILE_ROWS, max(TILE_VALUES // width, job.result)))
    total = None
    for span in cuts:
        whole = span.stop - span.start == length
        part = block if whole else block[:, span] if job.axis else block[span, :]
        tile = Tile(
            backend,
            backend.densify(part) if job.dense else part,
            centring.on(backend, span) if job.axis else centring,
            dtype,
            root if root is None or job.axis else root[span],
            transposed=bool(job.axis),
        )
        result = function(tile)
        first = total is None and merge is add  # A sum is kept in float64.
        total = backend.add(None, result) if first else merge_present(backend, merge, total, result)
    return total


def _normal_product(columns: Array, tile: Tile) -> Array:
    return tile.transposed_times(tile.times(tile.device.asarray(columns)))


def _panel_product(columns: Array, tile: Tile) -> list[Array]:
    return [tile.times(tile.device.asarray(columns))]
