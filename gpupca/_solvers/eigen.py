"""The wanted eigenpairs of a matrix: by `eigh`, or by Lanczos if quicker."""

import numpy as np

from .._arrays.types import Array, Host
from .._backends.choice import host_backend
from .._core import accuracy
from .._core.accuracy import Tolerance
from .._core.backend import Backend
from .._core.spectrum import Spectrum
from .._core.stats import ColumnStats
from .._core.tuning import SUBSET_SHARE, Rates
from .._plan import costs
from .._plan.options import Options
from .._sources.source import Description
from .search import Search


def eigensolver_for(backend: Backend, options: Options, stats: ColumnStats, order: int) -> Backend:
    """Return the back end on which to decompose a matrix: the data's own, or the host."""

    def seconds(rates: Rates) -> float:
        matrix = Description(order, order, stats.precision)
        return costs.leading_seconds(matrix, _for_a_matrix(options), rates, order)

    return host_backend() if backend.solves_on_host(order, seconds) else backend


def leading_eigenpairs(
    backend: Backend,
    matrix: Array,
    options: Options,
    stats: ColumnStats,
    tolerance: Tolerance,
    *,
    transposed: bool = False,
) -> Spectrum:
    """Return at least the wanted eigenpairs of a scatter, or if `transposed` a Gram matrix."""
    order = matrix.shape[0]
    count = order if options.count is None else max(options.count, 1)
    direct = costs.eigh_seconds(backend.rates(), order, count)
    if options.fraction:
        may_iterate = direct > costs.SHORTEST_SEARCH
    else:
        may_iterate = direct > costs.SHORTEST_ITERATION and count < order
    if may_iterate:
        search = Search(
            backend=backend,
            options=_for_a_matrix(options),
            stats=stats,
            data=Description(order, order, stats.precision),
            order=order,
            precision=None,
            allowance=direct,
            reserved=costs.square_memory(order),
        )
        if found := search.find(lambda rows: rows @ matrix, tolerance):
            return found
    if count > SUBSET_SHARE * order:  # The others come free, and any doubt will need them.
        count = order
    if not transposed and not (mixable := accuracy.mixable_columns(stats.squares)).all():
        return _eigh_within(backend, matrix, count, mixable, stats.squares)
    return Spectrum(*backend.eigh(matrix, count))


def _eigh_within(
    backend: Backend, matrix: Array, count: int, chosen: Host, squares: Host
) -> Spectrum:
    """Decompose the chosen columns alone. Each other one gets a last axis, with no variance yet."""
    xp, order, n_chosen = backend.xp, len(chosen), int(np.count_nonzero(chosen))
    others = np.argsort(-squares, kind="stable")[n_chosen:count]
    own_axes = backend.asarray(others[:, None] == np.arange(order), "float64")
    if not n_chosen:
        return Spectrum(np.zeros(order), own_axes)
    index = backend.asarray(np.flatnonzero(chosen))
    part = xp.take(xp.take(matrix, index, axis=0), index, axis=1)
    values, vectors = backend.eigh(part, min(count, n_chosen))
    # The other columns take their entries from one column of zeros.
    padded = xp.concat([vectors, xp.zeros_like(vectors[:, :1])], axis=1)
    places = backend.asarray(np.where(chosen, np.cumsum(chosen) - 1, n_chosen))
    n_zeros = order - n_chosen if len(values) == n_chosen else 0
    return Spectrum(
        np.append(values, np.zeros(n_zeros)), xp.concat([xp.take(padded, places, axis=1), own_axes])
    )


def _for_a_matrix(options: Options) -> Options:
    """Leave out the options that concern only Krylov's passes over the data."""
    return Options(n_components=options.n_components, seed=options.seed)
