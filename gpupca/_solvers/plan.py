"""The planner: from shapes, speeds and free memory to solvers, in the order to try them.

It is pure, and its estimates affect only speed. Every solver checks its own accuracy.
"""

from dataclasses import dataclass, replace
from math import inf, log2
from typing import Literal, TypeAlias

from .._backends.memory import too_large
from .._backends.portable import Rates
from .._core.arrays import Precision
from .._core.krylov import Schedule

SolverName: TypeAlias = Literal["covariance_eigh", "gram_eigh", "krylov", "full"]

#: LAPACK's and cuSOLVER's workspace sizes overflow not far past this order.
MAX_ORDER = 24_000
#: Below this many operations, a float32 attempt saves less than its escalation would cost.
SMALL_JOB = 2e7
#: So does one that is expected to save less than this share of the time.
SMALL_GAIN = 0.2
#: No iteration beats a direct method that takes fewer seconds than this.
BRIEF = 4e-3
#: Where a search for a share of the variance starts.
FIRST_GUESS = 16
#: Bytes for each entry of a matrix that is decomposed: it, a copy, the vectors and the workspace.
SQUARE_BYTES = 56.0
#: Bytes for each entry of wide data's axes, while they are joined and made orthonormal.
AXES_BYTES = 32.0
REREAD = (
    "Pass all the rows to PCA.fit as a memory map, an h5py or Zarr array, or a list of those, with "
    "a small integer as n_components."
)


@dataclass(frozen=True)
class Job:
    """All that the planner knows of a fit."""

    rows: int
    columns: int
    #: The components wanted, or None when that depends on the spectrum.
    count: int | None
    #: The precision of the promise.
    dtype: Precision
    #: Whether a share of the variance is wanted, which a few components may hold.
    fraction: bool = False
    density: float | None = None
    rereadable: bool = True
    #: What it costs to read the data once, beyond reading main memory.
    read_seconds: float = 0.0
    solver: SolverName | Literal["auto"] = "auto"
    oversamples: int = 10
    #: Krylov's products, when the user has asked for an approximation.
    steps: int | None = None


@dataclass(frozen=True)
class Step:
    """One attempt."""

    solver: SolverName
    #: The precision of the products.
    dtype: Precision
    #: Whether the solver works on the n x n side, from panels of columns.
    transposed: bool
    seconds: float
    memory: float
    #: What the cheapest direct solver would take, which is Krylov's allowance.
    allowance: float = inf


def eigh_seconds(rates: Rates, order: int, count: int) -> float:
    """Estimate a direct eigensolve."""
    share = rates.eigh_subset if count <= order // 8 else 1.0
    return share * (rates.eigh_cubic * order**3 + rates.eigh_linear * order)


def iteration(
    job: Job, rates: Rates, order: int, count: int, allowance: float, dtype: Precision | None
) -> tuple[Schedule, float]:
    """Schedule Krylov, and estimate its seconds on a spectrum that decays as real data's do.

    Its products are with the data in `dtype`, or with a float64 matrix if that is None.
    """
    size: float
    if dtype is None:
        size, flops, passes = order**2, rates.float64, 8 * order**2 / rates.bandwidth
    elif job.density is not None:
        size, flops = 2 * job.rows * job.columns * job.density, rates.sparse
        passes = 4 * size / rates.bandwidth
    else:
        size, flops = 2 * job.rows * job.columns, getattr(rates, dtype)
        passes = (6 if dtype == "float32" else 12) * size / rates.bandwidth

    passes += 0 if dtype is None else job.read_seconds

    def estimate(block: int) -> tuple[Schedule, float]:
        capacity = Schedule(block).capacity(count)
        # Measured on variances that fall as 1/i.
        digits = 1.0 if job.dtype == "float32" else 1.75
        steps = job.steps or 1 + 1.6 * count / block + digits * (2.2 + log2(1 + 2 * count / block))
        if job.density is not None and job.steps is None:  # Counts have flatter spectra.
            steps *= 2
        basis = min(capacity, steps * block)
        sweep = order * (basis + 8 * block) * (2 * block / rates.float64 + 8 / rates.bandwidth)
        step = 2 * size * block / flops + passes + sweep + rates.latency
        test = eigh_seconds(rates, int(basis), int(basis))
        stride = max(1, min(6, round(8 * test / step)))
        schedule = Schedule(block, allowance / step, stride, job.steps)
        return schedule, steps * step + 2 * test

    widest = count + job.oversamples
    if job.steps is not None:
        return estimate(widest)
    # Narrow blocks need fewer vectors in all, and wide ones fewer passes.
    blocks = [block for block in (8, 16, 32, 64, 128) if block < widest]
    return min(map(estimate, [*blocks, -(-widest // 8) * 8]), key=lambda pair: pair[1])


def iteration_memory(schedule: Schedule, order: int, count: int) -> float:
    """Return Krylov's bytes: its basis, a restart's copy of half, and the projected matrix."""
    basis = min(schedule.capacity(count), order)
    if basis > MAX_ORDER:
        return inf
    return 8.0 * order * (1.5 * basis + 2 * count + 4 * schedule.block) + SQUARE_BYTES * basis**2


def leading_seconds(job: Job, rates: Rates, order: int) -> float:
    """Estimate the time for the wanted eigenpairs of a matrix, by the quicker method."""
    count = order if job.count is None else job.count
    direct = eigh_seconds(rates, order, count)
    if direct < BRIEF:
        return direct
    return min(direct, iteration(job, rates, order, count, direct, None)[1])


def _direct(job: Job, rates: Rates, solver: SolverName, dtype: Precision) -> Step:
    transposed = solver == "gram_eigh" or (solver == "full" and job.columns > job.rows)
    order, length = (job.rows, job.columns) if transposed else (job.columns, job.rows)
    count = min(job.rows, job.columns) if job.count is None else job.count
    itemsize = 4 if dtype == "float32" else 8
    touch = 3 * itemsize * order * length / rates.bandwidth + job.read_seconds
    if solver == "full":
        seconds = (
            touch + 6 * length * order**2 / rates.float64 + 3 * eigh_seconds(rates, order, order)
        )
    else:
        product = length * order**2 / (rates.scatter if dtype == "float32" else rates.float64)
        seconds = touch + product + 250 * order**2 / rates.bandwidth
        seconds += leading_seconds(job, rates, order)
    memory = SQUARE_BYTES * order**2 if order <= MAX_ORDER else inf
    if transposed:  # A pass for the moments, and one for the axes.
        seconds += 2 * touch + 2 * count * length * (order + 2 * count) / getattr(rates, dtype)
        memory += AXES_BYTES * count * length
    return Step(solver, dtype, transposed, seconds, memory)


def _krylov(job: Job, rates: Rates, dtype: Precision, allowance: float) -> Step:
    # Panels of columns are slower to read, so the short side must be much the shorter.
    transposed = job.columns > 2 * job.rows
    order = job.rows if transposed else job.columns
    count = min(FIRST_GUESS, order) if job.fraction else order if job.count is None else job.count
    schedule, seconds = iteration(job, rates, order, count, allowance, dtype)
    stored = job.rows * job.columns * (1 if job.density is None else 4 * job.density)
    seconds += (
        (2 if transposed else 1) * (12 if dtype == "float32" else 24) * stored / rates.bandwidth
    )
    seconds += (2 if transposed else 1) * job.read_seconds
    memory = (
        iteration_memory(schedule, order, count) + AXES_BYTES * count * job.columns * transposed
    )
    return Step("krylov", dtype, transposed, seconds, memory, allowance)


def plan(
    job: Job, rates: Rates, free_memory: float, exact_float32: bool = True, advice: str = ""
) -> list[Step]:
    """Return the attempts to make, each more careful than the last.

    `advice` is the device's own remedy for a lack of memory.
    """
    if not job.rereadable and job.solver not in ("auto", "covariance_eigh"):
        raise ValueError(
            f"svd_solver={job.solver!r} reads the data more than once, and X can be read only "
            "once. Pass svd_solver='auto', or a list of blocks."
        )
    quick = exact_float32 and job.rereadable and job.dtype == "float32" and job.solver != "full"
    quick = quick and job.rows * job.columns * min(job.rows, job.columns) > SMALL_JOB
    dtypes: list[Precision] = ["float32", "float64"] if quick else ["float64"]

    if job.solver in ("auto", "krylov"):
        wide = job.rereadable and job.columns > job.rows
        direct: SolverName = "gram_eigh" if wide else "covariance_eigh"
    else:
        direct = job.solver
    steps = [_direct(job, rates, direct, dtype) for dtype in dtypes]
    # The time to read is too rough a guess to weigh in this.
    if quick and steps[1].seconds - steps[0].seconds < SMALL_GAIN * (
        steps[1].seconds - job.read_seconds
    ):
        del steps[0]
    needed, fits = steps[0].memory, steps[0].memory < free_memory
    allowance = steps[0].seconds if fits else inf
    if not fits:
        steps = []
    named = job.solver == "krylov"
    if named or (job.solver == "auto" and job.rereadable and allowance > BRIEF):
        # SciPy sums a sparse column in one run, which float32 cannot do accurately.
        products = dtypes if job.density is None else dtypes[-1:]
        iterative = [_krylov(job, rates, dtype, allowance) for dtype in products]
        if named:
            iterative = [replace(step, allowance=max(20 * allowance, 1.0)) for step in iterative]
        # A share of the variance may need far more components than the first guess.
        pays = iterative[0].seconds * (10 if job.fraction else 1) < allowance
        needed = min(needed, iterative[0].memory)
        if (named or pays) and iterative[0].memory < free_memory:
            steps = iterative + steps
    if not steps:
        raise refusal(job, needed, free_memory, advice)
    return steps


def expected_seconds(job: Job, rates: Rates) -> float:
    """Estimate a job's time on a device with memory enough, or infinity if none would do."""
    try:
        return plan(job, rates, inf)[0].seconds
    except MemoryError:
        return inf


def refusal(job: Job, needed: float, free_memory: float, advice: str) -> MemoryError:
    """Return the error for a job that no solver can hold."""
    if not job.rereadable:
        remedy = f"Rows that come only once are kept, or else their p x p scatter is. {REREAD}"
    elif job.solver not in ("auto", "krylov"):
        remedy = f"svd_solver={job.solver!r} forms a whole square matrix: pass svd_solver='auto'."
    else:
        remedy = "Pass a smaller integer as n_components."
    what = f"PCA of {job.columns:,} features" + (f" and {job.rows:,} rows" * job.rereadable)
    if needed == inf:
        return MemoryError(
            f"{what} needs an eigensolve past the limit of order {MAX_ORDER:,}. {remedy}"
        )
    return too_large(what, needed, free_memory, f"{remedy} {advice}")
