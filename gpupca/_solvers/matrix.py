"""The data as a matrix that is known by its products, each of which is one pass."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._arrays.interchange import concatenate, to_host
from .._arrays.types import Array, Host, Precision
from .._core import accuracy
from .._core.backend import Backend, accumulate
from .._core.spectrum import Spectrum, orthonormalize, private_generator
from .._core.stats import ColumnStats
from .._core.tiles import Centring, Tile, cut_to_fit
from .._plan.options import Options
from .._runners.local import Runner
from .._runners.passes import Merge, Pass, merge_present


class Solved(NamedTuple):
    """What a solver gives: the spectrum of ``Z.T @ Z``, and the statistics that define Z."""

    stats: ColumnStats
    spectrum: Spectrum


class DataMatrix:
    """A matrix A that is read in tiles: Z, or Z.T if `transposed`. Solvers find A's axes.

    Wide data is thus solved as tall data is, with one more pass to turn the result into axes of Z.
    """

    def __init__(
        self,
        runner: Runner,
        options: Options,
        stats: ColumnStats,
        precision: Precision,
        *,
        transposed: bool = False,
    ) -> None:
        self.runner, self.backend = runner, runner.backend
        self.options, self.stats = options, stats
        #: That of the products.
        self.precision, self.transposed = precision, transposed
        #: The order of ``A.T @ A``.
        self.order = stats.moments.count if transposed else len(stats.mean)

    def by_rows(self) -> "DataMatrix":
        """Return Z itself, whichever side this is."""
        return DataMatrix(self.runner, self.options, self.stats, self.precision)

    def in_float64(self) -> "DataMatrix":
        """Return the same matrix, with float64 products."""
        return DataMatrix(
            self.runner, self.options, self.stats, "float64", transposed=self.transposed
        )

    def count_checked(self, values: Host) -> int:
        return self.options.count_checked(self.stats, values)

    def has_integer_scatter(self) -> bool:
        """Tell whether ``A.T @ A`` can be had from products of the stored 8-bit integers."""
        scaled_inside = self.transposed and self.stats.exact_scale is not None
        return self.runner.holds_bytes() and not scaled_inside

    def is_dithered(self) -> bool:
        """Tell whether the scatter in its moments has the noise of dithered products."""
        noise = self.stats.moments.noise
        return isinstance(noise, np.ndarray) and bool(noise.any())

    def is_beyond_mixing(self) -> bool:
        """Tell whether A has a column too small for a method that mixes all its columns."""
        return not self.transposed and accuracy.is_beyond_mixing(self.stats.squares)

    # Passes

    def scatter(self) -> Array:
        """Return ``A.T @ A``."""
        return self.fold(_scatter, add)

    def r_factor(self) -> Array:
        """Return the R of A's QR factorization, by TSQR."""
        return self.backend.asarray(self.fold(_triangle, _stack_triangles))

    def normal_product(self, rows: Array, *, exact: bool = False) -> Array:
        """Return ``rows @ A.T @ A``. `exact` subtracts even small means of dense data first."""
        columns = self.backend.asarray(rows, self.precision).T
        if self.runner.source.density is not None:
            columns = self.backend.for_sparse_products(columns)
        total = self.fold(partial(_normal_product, columns), add, width=rows.shape[0], exact=exact)
        return self.backend.asarray(total, "float64").T

    def projected_products(self, axes: Array) -> tuple[Array, Array]:
        """Return ``A.T @ S`` and ``S.T @ S``, for the scores ``S = A @ axes.T``."""
        function = partial(_projected_products, axes.T)
        both = self.backend.asarray(self.fold(function, add, width=axes.shape[0], exact=True))
        return both[: self.order, :], both[self.order :, :]

    def squares_along(self, axes: Host) -> tuple[Host, Host]:
        """Return the sum of squares in each of A's columns, and along each of these axes."""
        function = partial(_squares_along, self.backend.asarray(axes.T, self.precision))
        both = self.backend.to_host(self.fold(function, add, width=len(axes), dense=True))
        return both[: self.order], both[self.order :]

    def to_axes(self, found: Spectrum) -> Spectrum:
        """Turn the wanted eigenpairs of ``A.T @ A`` into those of ``Z.T @ Z``."""
        backend, count = self.backend, self.options.count_wanted(self.stats, found.values)
        vectors = found.axes[:count, :]
        if not self.transposed:
            return replace(found, axes=vectors)
        live = min(count, self.stats.most_rank)
        # Past the rank, any directions orthogonal to the others will do.
        spare = private_generator().standard_normal((count - live, len(self.stats.mean)))
        parts = [backend.asarray(spare.T)] if count > live or not count else []
        if live:
            columns = backend.asarray(vectors[:live, :], self.precision).T
            panels = self.fold(partial(_panel_product, columns), extend, width=live)
            parts.insert(0, backend.asarray(concatenate(panels), "float64"))
        return replace(found, axes=orthonormalize(backend, concatenate(parts, axis=1).T))

    # What went into the products, for the estimates of their errors

    def means_left_in(self) -> Host:
        """Return the sum of squares that each column's mean adds to `normal_product`."""
        mean = self.stats.scaled(self.stats.mean * ~self._large_means())
        return np.square(mean) * self.stats.moments.weight

    def spiky_energy(self, energy: Array) -> Host | None:
        """Return `energy` where a float32 sum may have met a huge term, and 0 elsewhere."""
        moments = self.stats.moments
        if self.precision == "float64":
            return None
        spiky: Any = (
            accuracy.has_huge_column(self.stats.squares)
            if self.transposed
            else accuracy.spiky_columns(
                moments.peak, moments.count, moments.energy, moments.squares
            )
        )
        return to_host(energy) * spiky if np.any(spiky) else None

    def outlier_factors(self) -> Host:
        """Return how much worse each column's float32 sums may be for a lone large term."""
        moments = self.stats.moments
        if self.transposed or self.precision == "float64":
            return np.ones(self.order)
        chunk_rows = self.backend.longest_scatter_chunk(moments.count, self.order)
        return accuracy.outlier_factors(moments.peak * chunk_rows, moments.energy)

    def _large_means(self) -> Host:
        stats = self.stats
        return accuracy.large_means(
            stats.moments.weight, stats.scaled(stats.mean), stats.squares, stats.total
        )

    def fold[T](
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
        the tile dense.
        """
        stats, axis, dense = self.stats, int(self.transposed), dense or width is None
        shifted = dense or (exact and self.runner.source.density is None) or self._large_means()
        centring = Centring.split(
            stats.anchor, stats.offset, stats.exact_scale, self.precision, shifted
        )
        if width is None:
            pass_ = Pass(axis, operations=self.order, result_width=self.order)
        else:
            pass_ = Pass(axis, operations=4 * width, result_width=width, dense=dense)
        fold_tiles: Any = partial(_fold_tiles, function, merge, centring, self.precision, pass_)
        result: T | None = self.runner.fold(fold_tiles, merge, pass_)
        assert result is not None
        return result


def add(backend: Backend, total: Array, term: Array) -> Array:
    """Merge two results by adding them up."""
    return accumulate(backend, total, term)


def extend[T](backend: Backend, first: list[T], second: list[T]) -> list[T]:
    """Merge two lists of results by joining them."""
    return first + second


def _fold_tiles[T](
    function: Callable[[Tile], T],
    merge: Merge[T],
    centring: Centring,
    precision: Precision,
    pass_: Pass,
    backend: Backend,
    block: Array,
    weights: Host | None,
    place: slice,
) -> T | None:
    """Merge the function's results over the tiles of one block."""
    axis, total = pass_.axis, None
    centring = centring.on(backend, place if axis else slice(None))
    root_weights = None if weights is None else backend.asarray(np.sqrt(weights), precision)
    for span in cut_to_fit(backend, block, axis, pass_.result_width, dense=pass_.dense):
        part = block
        if span.stop - span.start < block.shape[axis]:
            part = block[:, span] if axis else block[span, :]
        tile = Tile(
            backend,
            backend.densify(part) if pass_.dense else part,
            centring.on(backend, span) if axis else centring,
            precision,
            root_weights if root_weights is None or axis else root_weights[span],
            transposed=bool(axis),
        )
        result = function(tile)
        if total is None and merge is add:
            result = backend.asarray(result, "float64")  # A sum is kept in float64.
        total = merge_present(backend, merge, total, result)
    return total


def _scatter(tile: Tile) -> Array:
    return tile.backend.scatter(tile.dense())


def _triangle(tile: Tile) -> Array:
    return tile.backend.triangle(tile.dense())


def _stack_triangles(backend: Backend, first: Array, second: Array) -> Array:
    return backend.triangle(backend.xp.concat([first, second]))


def _normal_product(columns: Array, tile: Tile) -> Array:
    return tile.normal_times(tile.backend.asarray(columns))


def _panel_product(columns: Array, tile: Tile) -> list[Array]:
    return [tile.times(tile.backend.asarray(columns))]


def _squares_along(columns: Array, tile: Tile) -> Array:
    backend, rows = tile.backend, tile.dense()
    scores = backend.product(rows, backend.asarray(columns))
    parts = [backend.asarray(backend.squares(part), "float64") for part in (rows, scores)]
    return backend.xp.concat(parts)


def _projected_products(columns: Array, tile: Tile) -> Array:
    backend = tile.backend
    scores = tile.times(backend.asarray(columns))
    return backend.xp.concat([tile.transposed_times(scores), backend.scatter(scores)])
