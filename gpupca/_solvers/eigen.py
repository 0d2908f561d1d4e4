"""Eigenpairs of a scatter or Gram matrix, checked against rounding and refined from the data."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from .._backends.memory import NEGLIGIBLE
from .._backends.portable import Backend
from .._core import accuracy
from .._core.accuracy import MIXED_RESOLUTION, PROMISE, Tolerance, multiplicity, rounding_error
from .._core.arrays import EPS, Array, Host, Precision
from .._core.graded import graded_eigh, is_beyond_mixing, is_graded
from .._core.krylov import leading_pairs
from .._core.spectrum import Shortfall, Spectrum, private_generator
from .._core.tiles import Tile
from . import plan
from .passes import Standardized, add
from .problem import Problem
from .remainder import residual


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
        # A search for a share of the variance can outgrow what was planned for it.
        needed = plan.iteration_memory(schedule, order, count)
        grown = needed > max(backend.reserved, NEGLIGIBLE)
        if seconds > allowance or (grown and needed > backend.free_memory()):
            return None
        found = leading_pairs(
            backend,
            lambda rows: product(rows) / unit,
            order,
            max(count, 1),
            tolerance=tolerance,
            noise=noise or (lambda top: EPS[dtype or "float64"] * top),
            schedule=schedule,
            rng=private_generator(problem.request.seed),
        )
        if found is None:
            return None
        values = found.values[: max(count, 1)] * unit
        if not fraction or problem.wanted(values) <= count:
            return Spectrum(values, found.axes, found.error * unit)
        # No later component is larger than the last, so at least this many more are needed.
        more = (fraction * problem.total - values.sum()) / max(values[-1], 1e-30 * unit)
        count, allowance = int(min(2 * (count + more), problem.limit)), allowance - seconds
        del found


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
    problem, tolerance = data.problem, data.problem.tolerance
    worst = data.backend.scatter_rounding if data.dtype == "float32" else 1
    spiky = data.spiky_energy(energy)

    def check(found: Spectrum, solver_error: float) -> tuple[Spectrum, int, int]:
        """Zero what rounding accounts for, and count the trusted pairs and the wanted ones."""
        wanted = min(problem.wanted(found.values), problem.rank)
        values, vectors = found.values[:wanted], backend.asarray(found.axes[:wanted, :])
        fixed = (
            solver_error + found.errors(wanted) + accuracy.absorption_error(backend, vectors, spiky)
        )
        # No column has more near copies than there are columns, so counting them is often needless.
        error = fixed + rounding_error(backend, vectors, energy * (worst * data.order), data.dtype)
        if (error < np.minimum(values, tolerance.variance(values, found.values[0]))).all():
            return found, wanted, wanted
        exposure = energy * worst * multiplicity(backend, matrix, energy)
        error = fixed + rounding_error(backend, vectors, exposure, data.dtype)
        good = tolerance.trusted(values, error, found.values[0])
        found = replace(found, values=accuracy.resolved(found.values, error[:good]))
        if good == wanted:
            return found.sorted(), good, wanted
        return found, min(good, int(np.argmin(np.append(found.values > 0, False)))), wanted

    found = leading(backend, problem, matrix, tolerance)
    found, good, wanted = check(found, accuracy.eigh_error(found.values))
    beyond = not data.transposed and is_beyond_mixing(problem.squares)
    if good == wanted and not beyond:
        return data.spectrum(found)
    if data.dtype == "float32":
        return Shortfall.PRECISION
    if not beyond and _explains_all(data, found.values, found.axes[:good, :]):
        values = np.where(np.arange(len(found.values)) < good, found.values, 0)
        return data.spectrum(Spectrum(values, found.axes))
    if not data.transposed and is_graded(problem.squares):
        del found
        found, good, wanted = check(
            replace(graded_eigh(backend.to_host(matrix)), complete=False), 0
        )
        if good == wanted:
            return data.spectrum(found)
    whole = found.axes.shape[0] == data.order
    values, vectors = (found.values, found.axes) if whole else backend.eigh(matrix, data.order)
    return data.spectrum(_refine(data, values, data.backend.asarray(vectors), good).sorted())


def _explains_all(data: Standardized, values: Host, known: Array) -> bool:
    """Tell whether a few axes leave nothing of the data, which is cheaper than solving for it."""
    count, problem = known.shape[0], data.problem
    if not 0 < 4 * count < data.order or values[count] > 1e-13 * values[0]:
        return False
    floor = min(PROMISE[problem.dtype].singular_floor, problem.tolerance.graded_floor)
    # In graded data, a small column's components may lie below even that floor.
    smallest = problem.squares[problem.squares > 0].min()
    return bool(residual(data, known) <= min((floor / 2) ** 2 * values[0], 1e-8 * smallest))


def _refine(data: Standardized, values: Host, vectors: Array, good: int) -> Spectrum:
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
        lengths = np.sqrt(np.where(values[:good] > 0, values[:good], np.inf))
        coupling = (known @ cross) / backend.asarray(lengths)[:, None]
        schur, energy = scatter - coupling.T @ coupling, xp.linalg.diagonal(scatter)
        if not data.transposed and is_beyond_mixing(problem.squares):
            found = graded_eigh(backend.to_host(schur))
            small, rotation, error = found.values, backend.asarray(found.axes), found.error
        else:
            small, rotation = backend.eigh(schur, doubtful.shape[0])
            error = accuracy.eigh_error(small)
        exposure = energy * multiplicity(backend, scatter, energy)
        error = rounding_error(backend, rotation, exposure, "float64") + error
        # The largest of them is always resolved.
        settled = max(problem.tolerance.trusted(small, error, values[0]), 1)
        vectors = xp.concat([known, rotation @ doubtful])
        # Projecting rounds too, in proportion to the columns that an axis draws on.
        reach = _reach(data, vectors[good : good + settled, :], values[0])
        small = accuracy.resolved(small, error[:settled] + 2 * MIXED_RESOLUTION**2 * reach)
        values, good = np.concatenate([values[:good], small]), good + settled
    return Spectrum(values, vectors)


def _reach(data: Standardized, vectors: Array, top: float) -> Host | float:
    """Return the sum of squares in the columns that each axis draws on."""
    if data.transposed:
        return top
    squares = data.backend.asarray(data.problem.squares)
    return data.backend.to_host((vectors * vectors) @ squares)


def _projected_products(columns: Array, tile: Tile) -> Array:
    device = tile.device
    scores = tile.times(device.asarray(columns))
    return device.xp.concat([tile.transposed_times(scores), device.scatter(scores)])
