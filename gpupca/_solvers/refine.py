"""Finishing a scatter's eigenpairs: those that its rounding leaves in doubt are solved again."""

import numpy as np

from .._arrays.types import Array, Host
from .._core import accuracy
from .._core.backend import diagonal
from .._core.graded import graded_eigh
from .._core.spectrum import Shortfall, Spectrum
from .doubt import Scatter
from .matrix import DataMatrix, Solved
from .mend import mend, solve_complement
from .remainder import remainder_by_difference, with_remainder
from .residual import residual


def refine_if_doubtful(found: Spectrum, scatter: Scatter) -> Solved | Shortfall:
    """Finish the spectrum, unless float32 products fall short and cannot be mended."""
    data, backend, stats = scatter.data, scatter.backend, scatter.data.stats
    if data.precision == "float32" and accuracy.has_underflowed(stats.energy(), stats.total):
        return Shortfall.PRECISION
    found, n_trusted, is_sure = scatter.judge(found, accuracy.eigh_error(found.values[0]))
    unmixable = _reaches_unmixable_columns(data, found)
    if is_sure and not unmixable:
        return with_remainder(data, data.to_axes(found), scatter)
    can_mend = found.axes.shape[0] == data.order and (unmixable or data.precision == "float32")
    if can_mend and (mended := mend(found, n_trusted, scatter)):
        data = data.in_float64()
        return with_remainder(data, data.to_axes(mended))
    if data.precision == "float32":
        return Shortfall.PRECISION

    if not unmixable and _explains_all(data, found, n_trusted):
        values = np.where(np.arange(len(found.values)) < n_trusted, found.values, 0)
        return with_remainder(data, data.to_axes(Spectrum(values, found.axes)))
    if not data.transposed and accuracy.is_graded(data.stats.squares):
        found, n_trusted, is_sure = scatter.judge_in_own_units(graded_eigh(backend, scatter.matrix))
        if is_sure:
            return with_remainder(data, data.to_axes(found))
    if found.axes.shape[0] < data.order:
        found = Spectrum(*backend.eigh(scatter.matrix, data.order))
    return with_remainder(data, data.to_axes(_refine(data, found, n_trusted)))


def _reaches_unmixable_columns(data: DataMatrix, found: Spectrum) -> bool:
    """Tell whether the components or the noise depend on columns too small for `eigh` to see."""
    if not data.is_beyond_mixing():
        return False
    left = remainder_by_difference(data.stats, found.values, data.count_checked(found.values))
    return left < accuracy.AMPLE_REMAINDER * data.stats.total


def _explains_all(data: DataMatrix, found: Spectrum, count: int) -> bool:
    """Tell whether a few axes leave nothing of the data, which is cheaper than solving for it."""
    top, stats = found.values[0], data.stats
    if not 0 < 4 * count < data.order or found.values[count] > accuracy.MAYBE_NULL * top:
        return False
    limit = accuracy.null_remainder(stats.tolerance(), top, stats.squares, stats.precision)
    return residual(data, found.axes[:count, :]) <= limit


def _refine(data: DataMatrix, found: Spectrum, n_trusted: int) -> Spectrum:
    """Apply Rayleigh-Ritz to the axes from `n_trusted` on, which ``A.T @ A`` rounded away.

    Projecting the data on those axes first keeps the large variances out of the products. Each
    pass gains about six digits of variance, so one or two are usual.
    """
    backend, tolerance = data.backend, data.stats.tolerance()
    values, vectors, n_refined = found.values, backend.asarray(found.axes), data.order - n_trusted
    while n_trusted < data.count_checked(values):
        known, doubtful = vectors[:n_trusted, :], vectors[n_trusted:, :]
        small = _solve_within(data, doubtful, known, values[:n_trusted])
        assert isinstance(small.error, np.ndarray)
        # The largest of them is always resolved.
        n_settled = max(tolerance.count_trusted(small.values, small.error, values[0]), 1)
        vectors = backend.xp.concat([known, small.axes @ doubtful])
        # Projecting rounds too, in proportion to the columns that an axis draws on.
        drawn_on = _squares_drawn_on(data, vectors[n_trusted : n_trusted + n_settled, :], values[0])
        error = small.error[:n_settled] + accuracy.mixing_error(drawn_on)
        values = np.concatenate([values[:n_trusted], accuracy.zero_unresolved(small.values, error)])
        n_trusted += n_settled
    return Spectrum(values, vectors, n_refined=n_refined).sorted()


def _solve_within(data: DataMatrix, doubtful: Array, known: Array, known_values: Host) -> Spectrum:
    """Return the eigenpairs in the span of the doubtful axes, in their coordinates."""
    backend = data.backend
    cross, scatter = data.projected_products(doubtful)
    # The Schur complement removes what the doubtful axes still hold of the known ones.
    lengths = np.sqrt(np.where(known_values > 0, known_values, np.inf))
    coupling = (known @ cross) / backend.asarray(lengths)[:, None]
    schur, energy = scatter - coupling.T @ coupling, diagonal(scatter)
    small = solve_complement(backend, schur, graded=data.is_beyond_mixing())
    rotation = backend.asarray(small.axes)
    exposure = energy * accuracy.count_near_copies(backend.xp, scatter, energy)
    error = accuracy.product_error(backend, rotation, exposure, "float64") + small.error
    return Spectrum(small.values, rotation, error)


def _squares_drawn_on(data: DataMatrix, vectors: Array, top: float) -> Host | float:
    """Return the sum of squares in the columns that each axis draws on."""
    if data.transposed:
        return top
    return accuracy.drawn_on(data.backend, vectors, data.stats.squares)
