"""Block Lanczos with thick restarts: leading eigenpairs of an operator known by its product."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from .._arrays.types import EPS, Array, Host
from .accuracy import Tolerance
from .backend import Backend
from .spectrum import WELL_CONDITIONED, Spectrum, orthonormalize, orthonormalize_once

#: Residuals stall at a few times the products' rounding, so they are driven only to this many.
STALL = 16
#: An iteration that sets no new record in this many products has stalled for another reason.
PATIENCE = 500
#: A start with a direction whose residual is this share of its value is drawn again.
LUCKY_START = 0.03
#: Directions of the start below this share of its largest are left out of that test.
VISIBLE = 1e-6
#: A new direction below this share of the largest eigenvalue has shrunk to rounding.
COLLAPSED = 1e-10
#: The residuals wander while the basis fills, for this many times the products to the first test.
GRACE = 1.6
#: The forecast takes the residuals' logarithm to fall by at least this much in each product.
SLOWEST_RATE = 0.05


@dataclass(frozen=True)
class Schedule:
    """How to iterate. It affects the time taken, and with `most_products` unset, nothing else."""

    #: Vectors in each product.
    width: int
    #: Products that cost as much as the direct solver. A slower iteration gives up.
    budget: float = np.inf
    #: Products between convergence tests, when nothing better can be predicted.
    stride: int = 1
    #: Stop after this many products, converged or not.
    most_products: int | None = None

    def capacity(self, count: int) -> int:
        """Return the basis size at which to restart. It trades memory for fewer products."""
        return 3 * count + 7 * self.width


def leading_pairs(
    backend: Backend,
    product: Callable[[Array], Array],
    order: int,
    count: int,
    *,
    tolerance: Tolerance,
    noise: Callable[[float], float],
    schedule: Schedule,
    rng: np.random.Generator,
) -> Spectrum | None:
    """Find `count` leading eigenpairs of a positive semidefinite A, or None if that would not pay.

    ``product(rows)`` returns ``rows @ A``, in float64. ``noise(top)`` is its rounding error, given
    the largest eigenvalue. Where that keeps a pair from the tolerance, the result's `error` shows
    it. Memory is `Schedule.capacity` vectors.
    """
    xp, width, capacity = backend.xp, schedule.width, schedule.capacity(count)
    if order <= capacity + width:  # The basis would span everything anyway.
        whole = product(backend.asarray(np.eye(order)))
        return Spectrum(*backend.eigh((whole + whole.T) / 2, count))

    def draw() -> Array:
        return orthonormalize(backend, backend.asarray(rng.standard_normal((width, order))))

    block, redrawn = draw(), False
    basis = xp.empty((capacity, order), dtype=xp.float64, device=block.device)
    projected = np.zeros((capacity, capacity))  # The lower triangle of basis @ A @ basis.T.
    forecast = _Forecast(schedule, first=2 * count // width + 1)
    step = used = coupled = 0
    while True:
        step += 1
        new = slice(used, used + width)
        used += width
        basis[new, :] = block
        remainder = product(block)
        # In exact arithmetic the first sweep leaves nothing; the second removes its rounding.
        sweeps = []
        for span in (slice(coupled, used), slice(0, used)):
            overlap = backend.matmul(remainder, basis[span, :].T)
            remainder -= backend.matmul(overlap, basis[span, :])
            sweeps.append((span, overlap))
        # All of the step's work is queued by now, so a GPU is waited for only once.
        gram = backend.to_host(remainder @ remainder.T)
        for span, overlap in sweeps:
            projected[new, span] += backend.to_host(overlap)
        if step == 1 and not redrawn and _is_lucky(projected[new, new], gram):
            block, redrawn, step, used = draw(), True, 0, 0
            projected[:] = 0
            continue
        coupled = new.start
        block = _next_block(backend, remainder, gram, basis[:used, :], projected.max(), rng)

        full = used + width > capacity
        if not (full or step == schedule.most_products or step >= forecast.next_test):
            continue
        keep = min(used, max(count + width, capacity // 2))
        # Rayleigh-Ritz.
        square = np.tril(projected[:used, :used])
        values, vectors = backend.eigh(square + np.tril(square, -1).T, keep)
        residuals = np.linalg.norm(backend.to_host(vectors[:, new] @ (remainder @ block.T)), axis=1)
        # A cluster shows no more members than the block is wide: a gap further down may be false.
        edge = np.minimum(np.arange(count) + width, keep) - 1
        gaps = np.maximum(values[:count] - values[edge] - residuals[edge], 0)
        allowed = _allowed_residuals(values[:count], gaps, width / order, tolerance)
        residuals, floor = residuals[:count], max(STALL * noise(values[0]), 1e-300)
        excess = (residuals / np.maximum(allowed, floor)).max()
        if excess <= 1 or step == schedule.most_products:
            if schedule.most_products is None and _may_hide_ties(values[:count], width, tolerance):
                wider = replace(schedule, width=count, budget=schedule.budget * width / count)
                return leading_pairs(
                    backend,
                    product,
                    order,
                    count,
                    tolerance=tolerance,
                    noise=noise,
                    schedule=wider,
                    rng=rng,
                )
            axes = orthonormalize(backend, backend.matmul(vectors[:count, :], basis[:used, :]))
            return Spectrum(values[:count], axes, np.fmin(residuals, residuals**2 / gaps))
        if not forecast.worth_continuing(step, excess):
            return None
        if full:
            basis[:keep, :] = backend.matmul(vectors, basis[:used, :])
            projected[:] = 0
            projected[:keep, :keep] = np.diag(values[:keep])
            used, coupled = keep, 0


def _is_lucky(projected: Host, gram: Host) -> bool:
    """Tell whether the start nearly holds an eigenvector, given its first product's parts.

    That pair would converge at once, and pass for the largest before a larger one had shown. By
    chance it happens only where the spectrum is flat, and then a second start does no harm.
    """
    values, vectors = np.linalg.eigh(projected)
    residuals = np.sqrt(np.abs(((gram @ vectors) * vectors).sum(axis=0)))
    visible = values >= VISIBLE * values[-1]
    return bool(values[-1] <= EPS["float64"] or (residuals < LUCKY_START * values)[visible].any())


def _next_block(
    backend: Backend,
    remainder: Array,
    gram: Host,
    basis: Array,
    top: float,
    rng: np.random.Generator,
) -> Array:
    """Return orthonormal rows that span `remainder` and are orthogonal to `basis`.

    `gram` is ``remainder @ remainder.T``.
    """
    block, growth = orthonormalize_once(backend, remainder, gram)
    if growth <= WELL_CONDITIONED:
        # Rows that shrank to rounding are orthogonal to the basis only by luck.
        if np.sqrt(gram.diagonal().min()) > COLLAPSED * top:
            return block
    else:
        # Where the Krylov space is exhausted, noise at the level of rounding opens new directions.
        noise = rng.standard_normal(remainder.shape) * EPS["float64"] / remainder.shape[1] ** 0.5
        block = orthonormalize(backend, remainder + backend.asarray(noise * (top or 1.0)))
    for _ in range(2):
        block = orthonormalize(backend, block - (block @ basis.T) @ basis)
    return block


def _allowed_residuals(values: Host, gaps: Host, coverage: float, tolerance: Tolerance) -> Host:
    """Return the residual at which each pair is within the tolerance.

    An axis's error is its residual. An eigenvalue's is ``residual**2 / gap``; with no gap, it is
    the residual magnified by how little of a hidden axis the block covers.
    """
    slack = tolerance.variance(values, values[0]) / 4
    for_value = np.sqrt(slack * np.maximum(slack * coverage, gaps))
    # Most of the share of the largest eigenvalue is left for rounding.
    allowed: Host = np.minimum(0.9 * tolerance.residual(values, values[0] / 4), for_value)
    return allowed


def _may_hide_ties(values: Host, width: int, tolerance: Tolerance) -> bool:
    """Tell whether a tie fills the block: no more copies of a value than that can be found."""
    if len(values) <= width:
        return False
    first, last = values[:-width], values[width - 1 : -1]
    tied = first - last <= 4 * tolerance.residual(first, values[0])
    return bool((tied & (first - values[-1] > tolerance.variance(first, values[0]) / 4)).any())


class _Forecast:
    """Extrapolates the residuals, to test convergence when it is due and to give up early."""

    def __init__(self, schedule: Schedule, first: int) -> None:
        self.schedule = schedule
        self.next_test = first + schedule.stride
        #: No verdict comes before this product.
        self.grace = GRACE * self.next_test
        self.previous: tuple[int, float] | None = None
        self.best = (np.inf, 0)

    def worth_continuing(self, step: int, excess: float) -> bool:
        previous, self.previous = self.previous, (step, excess)
        self.next_test = step + self.schedule.stride
        self.best = min(self.best, (excess, step))
        if previous is None or self.schedule.most_products is not None:
            return True
        rate = np.log(previous[1] / excess) / (step - previous[0])
        # Lanczos speeds up as it goes, so half of the straight-line forecast is a fair guess.
        remaining = np.log(excess) / max(rate, SLOWEST_RATE) / 2
        self.next_test = step + int(np.clip(1.5 * remaining + 0.5, 1, self.schedule.stride))
        budget = self.schedule.budget
        hopeful = remaining <= budget or step < min(self.grace, budget / 2)
        return bool(hopeful and step <= min(2 * budget, self.best[1] + PATIENCE))
