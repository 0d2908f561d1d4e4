"""Eigenpairs of a scatter or Gram matrix, checked against rounding and refined from the data."""

from collections.abc import Callable
from functools import partial

import numpy as np

from .._backends.portable import Backend
from .._core.accuracy import PROMISE, Tolerance, multiplicity, rounding_error
from .._core.arrays import EPS, Array, Host, Precision
from .._core.krylov import leading_pairs
from .._core.spectrum import Shortfall, Spectrum
from .._core.tiles import Tile
from . import plan
from .passes import Standardized, add
from .problem import Problem


def search(
    backend: Backend,
    problem: Problem,
    order: int,
    product: Callable[[Array], Array],
    job: plan.Job,
    *,
    tolerance: Tolerance,
    allowance: float,
    dtype: Precision | None,
    count: int | None = None,
    noise: Callable[[float], float] | None = None,
) -> Spectrum | None:
    """Find the wanted eigenpairs by Krylov, or None if that would take over `allowance` seconds.

    `dtype` is that of products with the data; None stands for a matrix. `noise` gives their
    rounding error from the largest eigenvalue found, with the total variance as the unit.
    """
    rates = backend.rates()
    fraction = problem.request.fraction if count is None else None
    if count is None:
        count = min(plan.FIRST_GUESS, problem.limit) if fraction else problem.wanted(np.empty(0))
    unit = problem.total or 1.0  # Lanczos squares the eigenvalues, which could overflow.
    while True:
        schedule, seconds = plan.iteration(job, rates, order, count, allowance, dtype)
        if seconds > allowance:
            return None
        found = leading_pairs(
            backend,
            lambda rows: product(rows) / unit,
            order,
            max(count, 1),
            tolerance=tolerance,
            noise=noise or (lambda top: EPS[dtype or "float64"] * top),
            schedule=schedule,
            rng=np.random.default_rng(problem.request.seed),
        )
        if found is None:
            return None
        values = found.values[: max(count, 1)] * unit
        if not fraction or problem.wanted(values) <= count:
            return Spectrum(values, found.axes, found.error * unit)
        # No later component is larger than the last, so at least this many more are needed.
        more = (fraction * problem.total - values.sum()) / max(values[-1], 1e-30 * unit)
        count, allowance = int(min(2 * (count + more), problem.limit)), allowance - seconds


def eigensolver(backend: Backend, problem: Problem, order: int) -> Backend:
    """Return the back end on which to decompose the problem's matrix."""
    job = plan.Job(order, order, problem.request.count, problem.dtype)
    return backend.eigensolver(order, lambda rates: plan.leading_seconds(job, rates, order))


def leading(backend: Backend, problem: Problem, matrix: Array, tolerance: Tolerance) -> Spectrum:
    """Return at least the wanted eigenpairs of a matrix, by Krylov if that is the quicker."""
    order, request = matrix.shape[0], problem.request
    count = order if request.count is None else max(request.count, 1)
    direct = plan.eigh_seconds(backend.rates(), order, count)
    found = None
    # A share of the variance may need most components, and then the search is wasted.
    if direct > (1.0 if request.fraction else plan.BRIEF if count < order else np.inf):
        job = plan.Job(order, order, request.count, problem.dtype)
        found = search(
            *(backend, problem, order, lambda rows: rows @ matrix, job),
            tolerance=tolerance,
            allowance=direct,
            dtype=None,
        )
    return found or Spectrum(*backend.eigh(matrix, count))


def checked_eigh(
    data: Standardized, backend: Backend, matrix: Array, energy: Array
) -> Spectrum | Shortfall:
    """Return the spectrum from ``matrix = A.T @ A``, unless its float32 products fall short.

    `backend` is the one that holds the matrix, which need not be the one that reads the data.
    """
    problem = data.problem
    tolerance = PROMISE[problem.dtype]
    found = leading(backend, problem, matrix, tolerance)
    values, vectors = found.values, found.axes

    checked = min(problem.wanted(values), problem.rank)
    worst = data.backend.scatter_rounding if data.dtype == "float32" else 1

    def trusted(exposure: Array) -> int:
        error = rounding_error(
            backend, values[:checked], vectors[:checked, :], exposure, data.dtype
        )
        return tolerance.trusted(values[:checked], error + found.errors(checked), values[0])

    # No column has more near copies than there are columns, so counting them can often be skipped.
    if trusted(energy * (worst * data.order)) < checked:
        good = trusted(energy * worst * multiplicity(backend, matrix, energy))
        if good < checked:
            if data.dtype == "float32":
                return Shortfall.PRECISION
            if _explains_all(data, values, vectors[:good, :]):
                return data.spectrum(np.where(np.arange(len(values)) < good, values, 0), vectors)
            if vectors.shape[0] < data.order:
                values, vectors = backend.eigh(matrix, data.order)
            values, vectors = _refine(data, values, data.backend.asarray(vectors), good)
    return data.spectrum(values, vectors)


def _explains_all(data: Standardized, values: Host, known: Array) -> bool:
    """Tell whether a few axes leave nothing of the data, which is cheaper than solving for it."""
    count = known.shape[0]
    if not 0 < 4 * count < data.order or values[count] > 1e-13 * values[0]:
        return False
    left = data.fold(partial(_residual_squares, known), add)
    floor = PROMISE[data.problem.dtype].singular_floor
    return bool(float(data.backend.xp.sum(left)) <= (floor / 2) ** 2 * values[0])


def _residual_squares(axes: Array, tile: Tile) -> Array:
    rows, axes = tile.dense(), tile.device.asarray(axes)
    residuals = (rows @ axes.T) @ axes
    residuals -= rows
    return tile.device.squares(residuals)


def _refine(data: Standardized, values: Host, vectors: Array, good: int) -> tuple[Host, Array]:
    """Solve again within the span of the axes from `good` on, which `A.T @ A` rounded away.

    Projecting the data on those axes first keeps the large variances out of the products. Each
    pass gains about six digits of variance, so one or two are usual.
    """
    backend, problem, xp = data.backend, data.problem, data.backend.xp
    while good < min(problem.wanted(values), problem.rank):
        known, doubtful = vectors[:good, :], vectors[good:, :]
        function = partial(_projected_products, doubtful.T)
        sums = backend.asarray(data.fold(function, add, width=doubtful.shape[0], exact=True))
        scatter, cross = sums[data.order :, :], sums[: data.order, :]
        # The Schur complement removes what the doubtful axes still hold of the known ones.
        coupling = (known @ cross) / backend.asarray(np.sqrt(values[:good]))[:, None]
        small, rotation = backend.eigh(scatter - coupling.T @ coupling, doubtful.shape[0])
        energy = xp.linalg.diagonal(scatter)
        exposure = energy * multiplicity(backend, scatter, energy)
        error = rounding_error(backend, small, rotation, exposure, "float64")
        values = np.concatenate([values[:good], small])
        vectors = xp.concat([known, rotation @ doubtful])
        # The largest of them is always resolved.
        good += max(PROMISE[problem.dtype].trusted(small, error, values[0]), 1)
    return values, vectors


def _projected_products(columns: Array, tile: Tile) -> Array:
    device = tile.device
    scores = tile.times(device.asarray(columns))
    return device.xp.concat([tile.transposed_times(scores), device.scatter(scores)])
