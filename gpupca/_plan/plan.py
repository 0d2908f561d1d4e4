"""The planner: from shapes, speeds and free memory to solvers, in the order to try them.

It is pure, and its estimates affect only speed. Every solver checks its own accuracy.
"""

from dataclasses import replace
from math import inf
from typing import NamedTuple

from .._arrays.memory import NEGLIGIBLE_BYTES, too_large
from .._arrays.types import BYTES, Precision
from .._core.backend import Backend
from .._core.spectrum import Shortfall
from .._core.tuning import Rates, Tuning
from .._sources.source import Description
from . import costs
from .options import Options, SolverName

#: Panels of columns are slower to read, so Krylov takes the short side only past this ratio.
KRYLOV_WIDE = 2
#: Krylov must promise to be this many times quicker for a share of the variance, which may need
#: far more components than the first guess.
FRACTION_MARGIN = 10
#: On sparse data, whose tail is often flat, a near tie goes to the solver that cannot stall.
SPARSE_MARGIN = 1.5
#: Sparse rows of uneven lengths have this many times the products of even ones.
UNEVEN_ROWS = 1.3
#: When it is named, it gives way only after this many times a direct solver's time, or one second.
NAMED_PATIENCE = 20

REREAD = (
    "Pass all the rows to PCA.fit as a memory map, an h5py or Zarr array, or a list of those, with "
    "a small integer as n_components."
)


class Step(NamedTuple):
    """One try at a fit."""

    solver: SolverName
    #: That of the products.
    precision: Precision
    #: Whether the solver works on the n x n side, from panels of columns.
    transposed: bool
    seconds: float
    memory: float
    #: What the cheapest direct solver would take, which is Krylov's allowance.
    allowance: float = inf
    #: Whether float32 values are rounded at random to 16 bits, for a quicker scatter.
    dithered: bool = False


class Machine(NamedTuple):
    """All that the planner knows of a device."""

    rates: Rates
    free_memory: float = inf
    tuning: Tuning = Tuning()
    exact_float32: bool = True
    #: Its own remedy for a lack of memory.
    advice: str = ""
    can_dither: bool = False

    def int16_rates(self) -> Rates:
        return replace(self.rates, scatter=self.rates.scatter * self.tuning.int16_gain)

    @classmethod
    def of(cls, backend: Backend, most_bytes: float) -> "Machine":
        """Describe a back end. Its free memory is asked for only if `most_bytes` could matter."""
        free = inf if most_bytes < NEGLIGIBLE_BYTES else backend.free_memory()
        return cls(
            backend.rates(),
            free,
            backend.tuning,
            backend.exact_float32,
            backend.memory_advice,
            backend.dither_noise > 0,
        )


def plan_for(data: Description, options: Options, backend: Backend) -> list[Step]:
    """Plan a fit for a back end."""
    order = data.n_rows if options.solver == "gram_eigh" else data.n_columns
    entries = max(order**2, data.n_columns * min(data.n_rows, order))
    return plan(data, options, Machine.of(backend, costs.SQUARE_BYTES * entries))


def plan(data: Description, options: Options, machine: Machine) -> list[Step]:
    """Return the steps to try, each more careful than the last, or raise MemoryError."""
    if not data.rereadable and options.solver not in ("auto", "covariance_eigh"):
        raise ValueError(
            f"svd_solver={options.solver!r} reads the data more than once, and X can be read only "
            "once. Pass svd_solver='auto', or a list of blocks."
        )
    precisions = _precisions(data, options, machine)
    steps = _direct_steps(data, options, machine, precisions)
    needed, allowance = steps[0].memory, steps[0].seconds
    if needed >= machine.free_memory:
        steps, allowance = [], inf

    named = options.solver == "krylov"
    may_iterate = (
        options.solver == "auto" and data.rereadable and allowance > costs.SHORTEST_ITERATION
    )
    if named or may_iterate:
        # SciPy sums a sparse column in one run, which float32 cannot do accurately.
        precisions = precisions if data.density is None else ["float64"]
        iterative = [_krylov(data, options, machine.rates, each, allowance) for each in precisions]
        if named:
            patience = max(NAMED_PATIENCE * allowance, 1.0)
            iterative = [step._replace(allowance=patience) for step in iterative]
        margin = FRACTION_MARGIN if options.fraction else SPARSE_MARGIN if data.density else 1
        quicker = iterative[0].seconds * margin < allowance
        needed = min(needed, iterative[0].memory)
        if (named or quicker) and iterative[0].memory < machine.free_memory:
            steps = iterative + steps
    if not steps:
        raise _refusal(data, options, machine, needed)
    return steps


def steps_after(failed: Step, shortfall: Shortfall, steps: list[Step]) -> list[Step]:
    """Return those of the remaining steps that still have a fair chance."""
    if shortfall is Shortfall.PACE:
        # An iteration is slow on close variances, which the noise of dithering would mix.
        return [step for step in steps if step.solver != failed.solver and not step.dithered]
    if failed.dithered or failed.precision == "float64":
        return steps
    steps = [step for step in steps if step.precision == "float64"]
    # An iteration now has only a float64 direct solver to beat.
    direct = min((step.seconds for step in steps if step.solver != "krylov"), default=0)
    return [step._replace(allowance=max(step.allowance, direct)) for step in steps]


def expected_seconds(data: Description, options: Options, rates: Rates) -> float:
    """Estimate a fit's time on a device with memory enough, or infinity if none would do."""
    try:
        return plan(data, options, Machine(rates))[0].seconds
    except MemoryError:
        return inf


def shortage(what: str, needed: float, machine: Machine, remedy: str) -> MemoryError:
    """Return the error for work that needs more memory than is free, or too large an eigensolve."""
    if needed == inf:
        limit = f"an eigensolve past the limit of order {costs.MAX_ORDER:,}"
        return MemoryError(f"{what} needs {limit}. {remedy}")
    return too_large(what, needed, machine.free_memory, f"{remedy} {machine.advice}")


def _precisions(data: Description, options: Options, machine: Machine) -> list[Precision]:
    """Return the precisions in which products may be tried."""
    operations = data.n_rows * data.n_columns * min(data.n_rows, data.n_columns)
    can_repeat = data.rereadable and options.solver != "full"
    narrow = machine.exact_float32 and data.precision == "float32"
    if narrow and can_repeat and operations > machine.tuning.float32_operations:
        return ["float32", "float64"]
    return ["float64"]


def _direct_steps(
    data: Description, options: Options, machine: Machine, precisions: list[Precision]
) -> list[Step]:
    solver = options.solver
    if solver == "auto" or solver == "krylov":
        solver = (
            "gram_eigh" if data.rereadable and data.n_columns > data.n_rows else "covariance_eigh"
        )
    rates = machine.rates
    tall = solver == "covariance_eigh"
    stays_whole = tall or (solver == "gram_eigh" and not options.standardize)
    if data.in_bytes and machine.tuning.narrow_integers and stays_whole:
        # It is exact, and is timed as the narrow products that it is made of.
        step = _direct(data, options, machine.int16_rates() if tall else rates, solver, "float32")
        return [step._replace(precision="float64")]
    steps = _dense_steps(data, options, machine, solver, precisions)
    if tall and data.density:
        share = machine.tuning.sparse_product_cost * UNEVEN_ROWS * data.density**2 / 2
        if share < 1:
            step = _direct(data, options, rates, solver, "float64", share)
            return [step] if step.seconds < steps[0].seconds else steps
    return steps


def _dense_steps(
    data: Description,
    options: Options,
    machine: Machine,
    solver: SolverName,
    precisions: list[Precision],
) -> list[Step]:
    tall = solver == "covariance_eigh"
    steps = [_direct(data, options, machine.rates, solver, precision) for precision in precisions]
    if len(steps) == 1:
        return steps
    # The time to read is too rough a guess to weigh in this.
    saved, whole = steps[1].seconds - steps[0].seconds, steps[1].seconds - data.read_seconds
    if saved < machine.tuning.float32_saving * whole:
        return steps[1:]
    long_and_dense = data.density is None and data.n_rows >= machine.tuning.dithered_rows
    if machine.can_dither and tall and long_and_dense:
        step = _direct(data, options, machine.int16_rates(), solver, "float32")
        steps.insert(0, step._replace(dithered=True))
    return steps


def _direct(
    data: Description,
    options: Options,
    rates: Rates,
    solver: SolverName,
    precision: Precision,
    share: float = 1,
) -> Step:
    """`share` is the part of a dense pass's work that sparse rows leave."""
    transposed = solver == "gram_eigh" or (solver == "full" and data.n_columns > data.n_rows)
    order, length = (data.n_rows, data.n_columns) if transposed else (data.n_columns, data.n_rows)
    count = min(order, length) if options.count is None else options.count
    traffic = share**0.5 * costs.DIRECT_TRAFFIC * BYTES[precision] * order * length
    reading = traffic / rates.bandwidth + data.read_seconds
    if solver == "full":
        seconds = reading + costs.QR_COST * length * order**2 / rates.float64
        seconds += costs.SVD_COST * costs.eigh_seconds(rates, order, order)
    else:
        product = length * order**2 / (rates.scatter if precision == "float32" else rates.float64)
        seconds = reading + share * product + costs.SCATTER_TRAFFIC * order**2 / rates.bandwidth
        seconds += costs.leading_seconds(data, options, rates, order)
    memory = costs.square_memory(order)
    if transposed:  # A pass for the moments, and one for the axes.
        seconds += 2 * reading + 2 * count * length * (order + 2 * count) / getattr(
            rates, precision
        )
        memory += costs.AXES_BYTES * count * length
    return Step(solver, precision, transposed, seconds, memory)


def _krylov(
    data: Description, options: Options, rates: Rates, precision: Precision, allowance: float
) -> Step:
    transposed = data.n_columns > KRYLOV_WIDE * data.n_rows
    order = data.n_rows if transposed else data.n_columns
    count = order if options.count is None else options.count
    if options.fraction:
        count = min(costs.FIRST_GUESS, order)
    schedule, seconds = costs.iteration(data, options, rates, order, count, allowance, precision)
    n_values = (
        data.n_rows
        * data.n_columns
        * (1 if data.density is None else costs.SPARSE_READ * data.density)
    )
    other_passes = 2 if transposed else 1  # For the moments, and for the axes.
    seconds += other_passes * costs.DIRECT_TRAFFIC * BYTES[precision] * n_values / rates.bandwidth
    seconds += other_passes * data.read_seconds
    memory = costs.iteration_memory(schedule, order, count)
    if transposed:
        memory += costs.AXES_BYTES * count * data.n_columns
    return Step("krylov", precision, transposed, seconds, memory, allowance)


def _refusal(data: Description, options: Options, machine: Machine, needed: float) -> MemoryError:
    what = f"PCA of {data.n_columns:,} features"
    if not data.rereadable:
        remedy = f"Rows that come only once are kept, or else their p x p scatter is. {REREAD}"
        return shortage(what, needed, machine, remedy)
    remedy = "Pass a smaller integer as n_components."
    if options.solver not in ("auto", "krylov"):
        remedy = (
            f"svd_solver={options.solver!r} forms a whole square matrix: pass svd_solver='auto'."
        )
    return shortage(f"{what} and {data.n_rows:,} rows", needed, machine, remedy)
