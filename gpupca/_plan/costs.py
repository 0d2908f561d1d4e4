"""Estimates of time and memory. They affect only speed, and which jobs are refused."""

import math
from math import inf, log2

from .._arrays.types import BYTES, Precision
from .._core.lanczos import Schedule
from .._core.tuning import SUBSET_SHARE, Rates
from .._sources.source import Description
from .options import Options

#: LAPACK's and cuSOLVER's workspace sizes overflow not far past this order.
MAX_ORDER = 24_000
#: Bytes for each entry of a matrix that is decomposed: it, a copy, the vectors and the workspace.
SQUARE_BYTES = 56.0
#: Bytes for each entry of wide data's axes, while they are joined and made orthonormal.
AXES_BYTES = 32.0
#: Bytes for each value of a stack in hand: as it is read, in float64, centred and squared.
STACK_BYTES = 32.0

#: No iteration beats a direct method that takes fewer seconds than this.
SHORTEST_ITERATION = 4e-3
#: A share of the variance may need most components, so it is searched for only in a matrix whose
#: direct solve takes more seconds than this.
SHORTEST_SEARCH = 1.0
#: The count at which such a search starts.
FIRST_GUESS = 16

#: Times that each value crosses the memory bus in a direct solver's pass, and in a product.
DIRECT_TRAFFIC, PRODUCT_TRAFFIC = 3, 1.5
#: Bytes that cross it for each entry of a scatter, as blocks are merged and it is checked.
SCATTER_TRAFFIC = 250
#: Bytes that cross it for each value of a stack.
STACK_TRAFFIC = 80
#: A fit's own calls and waits take as long as those of this many steps of an iteration.
FIT_LATENCIES = 3
#: A stored sparse value takes as long to read for its moments as this many dense ones.
SPARSE_READ = 4
#: QR takes as long as this many operations for each of a scatter's, and the SVD this many `eigh`.
QR_COST, SVD_COST = 6, 3

#: Lanczos's block widths. Narrow ones need fewer vectors in all, and wide ones fewer passes.
WIDTHS = (8, 16, 32, 64, 128)
#: On variances that fall as 1/i, it takes this many products for each block's worth of pairs, and
#: this many more to converge.
PRODUCTS_PER_BLOCK, PRODUCTS_TO_CONVERGE = 1.6, 2.2
#: The second of those grows by this factor for float64's digits.
FLOAT64_DIGITS = 1.75
#: Sparse counts have flatter spectra, and take this many times the products.
SPARSE_PRODUCTS = 2
#: The further down a spectrum, the closer its values lie, and the likelier is a second try. The
#: time grows by this many times the share of the pairs that is wanted.
CROWDING = 4
#: Its convergence tests may take this share of its time, and are at most so many products apart.
TEST_SHARE, LONGEST_STRIDE = 1 / 8, 6


def eigh_seconds(rates: Rates, order: int, count: int) -> float:
    """Estimate a direct eigensolve."""
    share = rates.eigh_subset if count <= order * SUBSET_SHARE else 1.0
    return share * (rates.eigh_cubic * order**3 + rates.eigh_linear * order)


def leading_seconds(data: Description, options: Options, rates: Rates, order: int) -> float:
    """Estimate the time for the wanted eigenpairs of a matrix, by the quicker method."""
    count = order if options.count is None else options.count
    direct = eigh_seconds(rates, order, count)
    if direct < SHORTEST_ITERATION:
        return direct
    return min(direct, iteration(data, options, rates, order, count, direct, None)[1])


def iteration(
    data: Description,
    options: Options,
    rates: Rates,
    order: int,
    count: int,
    allowance: float,
    precision: Precision | None,
) -> tuple[Schedule, float]:
    """Schedule Lanczos, and estimate its seconds on a spectrum that decays as real data's do.

    Its products are with the data in `precision`, or with a float64 matrix if that is None.
    """
    entries: float  # That each vector meets in one product.
    if precision is None:
        entries, speed = order**2, rates.float64
        reading = 8 * entries / rates.bandwidth
    elif data.density is not None:
        entries, speed = 2 * data.n_rows * data.n_columns * data.density, rates.sparse
        reading = 4 * entries / rates.bandwidth + data.read_seconds
    else:
        entries, speed = 2 * data.n_rows * data.n_columns, getattr(rates, precision)
        reading = PRODUCT_TRAFFIC * BYTES[precision] * entries / rates.bandwidth + data.read_seconds

    def estimate(width: int) -> tuple[Schedule, float]:
        products = options.most_products or _expected_products(data, count, width)
        basis = min(Schedule(width).capacity(count), products * width)
        sweep = order * (basis + 8 * width) * (2 * width / rates.float64 + 8 / rates.bandwidth)
        each = 2 * entries * width / speed + reading + sweep + rates.latency
        test = eigh_seconds(rates, int(basis), int(basis))
        stride = max(1, min(LONGEST_STRIDE, round(test / TEST_SHARE / each)))
        schedule = Schedule(width, allowance / each, stride, options.most_products)
        return schedule, (1 + CROWDING * count / order) * (products * each + 2 * test)

    widest = count + options.oversamples
    if options.most_products is not None:
        return estimate(widest)
    widths = [*(width for width in WIDTHS if width < widest), 8 * math.ceil(widest / 8)]
    return min(map(estimate, widths), key=lambda pair: pair[1])


def _expected_products(data: Description, count: int, width: int) -> float:
    digits = 1.0 if data.precision == "float32" else FLOAT64_DIGITS
    converging = digits * (PRODUCTS_TO_CONVERGE + log2(1 + 2 * count / width))
    products = 1 + PRODUCTS_PER_BLOCK * count / width + converging
    return products if data.density is None else SPARSE_PRODUCTS * products


def iteration_memory(schedule: Schedule, order: int, count: int) -> float:
    """Return Lanczos's bytes: its basis, a restart's copy of half, and the projected matrix."""
    basis = min(schedule.capacity(count), order)
    if basis > MAX_ORDER:
        return inf
    return 8.0 * order * (1.5 * basis + 2 * count + 4 * schedule.width) + SQUARE_BYTES * basis**2


def square_memory(order: int) -> float:
    """Return the bytes to decompose a matrix."""
    return SQUARE_BYTES * order**2 if order <= MAX_ORDER else inf


def stack_seconds(shape: tuple[int, ...], rates: Rates) -> float:
    """Estimate `batched_pca`."""
    n_values, order = math.prod(shape), min(shape[-2:])
    products = 2 * n_values * order / rates.float64 + STACK_TRAFFIC * n_values / rates.bandwidth
    return products + math.prod(shape[:-2]) * rates.eigh_cubic * order**3


def stack_memory(shape: tuple[int, ...], count: int, at_once: int) -> tuple[float, float]:
    """Return the bytes for a stack's results, and for each worker that takes so many matrices."""
    n_matrices, (n_rows, n_columns) = math.prod(shape[:-2]), shape[-2:]
    order = min(n_rows, n_columns)
    results = n_matrices * (AXES_BYTES * count * n_columns + 64 * n_columns + 16 * order)
    each = STACK_BYTES * n_rows * n_columns + square_memory(order)
    return results, min(at_once, n_matrices) * each
