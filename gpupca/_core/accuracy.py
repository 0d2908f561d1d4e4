"""The accuracy promise, every estimate of rounding error, and every limit of range.

The solvers compute, and ask here whether the result can be trusted. docs/accuracy.md explains it.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._arrays.types import EPS, Array, Host, Precision
from .backend import Backend

# The promise

#: Singular values down to this share of the smallest column's are resolved, to `GRADED_ERROR`.
GRADED_REACH, GRADED_ERROR = 1e-4, 2e-4
#: Methods that mix all columns tell a singular value from 0 down to this share of the largest.
MIXED_RESOLUTION = 5e-13
#: Without a second pass, a variance below this share of its columns' is taken for rounding.
ONE_PASS_RESOLUTION = 32 * EPS["float64"]
#: The noise variance's allowed relative error.
NOISE_ERROR: dict[Precision, float] = {"float32": 1e-3, "float64": 1e-6}


@dataclass(frozen=True)
class Tolerance:
    """Allowed errors: relative to a component's own size, plus relative to the largest."""

    singular: float
    singular_floor: float
    axis: float
    axis_floor: float
    #: Takes the place of `singular_floor` where that would let a small column's components be lost.
    graded_floor: float = np.inf

    def for_columns(self, squares: Host) -> "Tolerance":
        """Tighten the floor to suit the smallest of columns with these sums of squares."""
        floor = GRADED_REACH * math.sqrt(smallest_positive(squares) / (squares.max() or 1))
        graded_floor = max(floor, 2 * MIXED_RESOLUTION)
        return (
            self
            if graded_floor >= self.singular_floor
            else replace(self, graded_floor=graded_floor)
        )

    def variance(self, values: Host, top: float) -> Host:
        """Return how far each eigenvalue may move before its square root is out of bounds."""
        singular, largest = np.sqrt(np.maximum(values, 0)), math.sqrt(max(top, 0))
        floor: Host | float = self.singular_floor * largest
        if self.graded_floor < self.singular_floor:
            floor = np.clip(GRADED_ERROR * singular, self.graded_floor * largest, floor)
        slack = self.singular * singular + floor
        allowed: Host = slack * np.maximum(slack, 2 * singular - slack)
        return allowed

    def residual(self, values: Host, top: float) -> Host:
        """Return the allowed ``norm(C @ v - value * v)`` of each axis."""
        return self.axis * np.maximum(values, 0) + self.axis_floor * max(top, 0)

    def count_trusted(self, values: Host, error: Host | float, top: float) -> int:
        """Count the leading eigenvalues that stay in bounds when they are off by `error`."""
        return _count_before_first(error > self.variance(values, top))


PROMISE: dict[Precision, Tolerance] = {
    "float32": Tolerance(5e-5, 1.2e-6, 1e-3, 1.2e-5),
    "float64": Tolerance(5e-10, 1e-12, 1e-7, 1e-12),
}
#: With no second pass, an iteration is driven until its variances are as good as a direct solver's.
ONE_PASS = Tolerance(singular=1e-15, singular_floor=0, axis=1e-9, axis_floor=1e-14)


def _count_before_first(doubtful: Host) -> int:
    return int(doubtful.argmax()) if doubtful.any() else len(doubtful)


def smallest_positive(values: Host) -> float:
    """Return the least value above 0, or infinity if there is none."""
    return float(values.min(where=values > 0, initial=np.inf))


def zero_unresolved(values: Host, error: Host | float) -> Host:
    """Return the values, with 0 for those of the leading ones that `error` could account for."""
    count = len(error) if isinstance(error, np.ndarray) else len(values)
    leading = np.where(values[:count] > error / 2, values[:count], 0)
    return np.concatenate([leading, values[count:]])


# Errors of products

#: Bounds a product's rounding error, in units of eps times the columns' energy. It is empirical:
#: smaller values miss errors on two-valued columns, larger ones escalate fits that were right.
PRODUCT_ERROR = 64
#: The share of that bound which is left when the products are exact, and only their merges round.
INTEGER_ROUNDING = 1 / 8
#: The same bound where one huge term absorbs the rest of its run, in every column at once.
ABSORPTION_ERROR = 256
#: A column whose energy is all in one chunk may have this many times `PRODUCT_ERROR`.
WORST_OUTLIER = 2.5
#: A column may hold such a term when a chunk has this many times its share of the energy.
SPIKE = 16
#: The terms that a chunk is assumed to have, when a spike is sought among the columns.
SPIKE_TERMS = 2048
#: A tensor-core scatter's diagonal may differ from its exact value by this share. In a two-valued
#: column the roundings all lean one way, and reach 2.5e-5.
TENSOR_CORE_DIAGONAL = 4e-5
#: A column with a smaller sum of squares may hold values that a GPU takes for 0.
TENSOR_CORE_SQUARES = 1e-50


def product_error(backend: Backend, vectors: Array, energy: Array, precision: Precision) -> Host:
    """Bound each eigenvalue's error from the products, given each column's energy."""
    return PRODUCT_ERROR * EPS[precision] * drawn_on(backend, vectors, energy)


def drawn_on(backend: Backend, vectors: Array, columns: Array) -> Host:
    """Return each axis's mean of one value for each column, weighted by its squared entries."""
    return backend.to_host((vectors * vectors) @ backend.asarray(columns))


def count_near_copies(xp: Any, scatter: Array, energy: Array) -> Array:
    """Count each column's near copies, whose rounding errors add up instead of cancelling."""
    inverse = 1 / xp.sqrt(xp.where(energy > 0, energy, xp.inf))
    likeness = scatter * inverse
    likeness *= inverse[:, None]
    for _ in range(3):  # The correlations to the 8th power.
        likeness *= likeness
    return xp.maximum(xp.sum(likeness, axis=1), xp.ones_like(energy))


def spiky_columns(peak: Host | float, count: int, energy: Host, squares: Host) -> Host:
    """Mark the columns in which one chunk holds far more than its share of the energy."""
    spiky: Host = peak * count - energy > SPIKE * squares
    return spiky


def outlier_factors(in_one_chunk: Host | float, energy: Host) -> Host:
    """Return what multiplies `PRODUCT_ERROR`, if a chunk's energy may be all in one row.

    Among few chunks such a row does not show as a spike.
    """
    share = np.fmin(in_one_chunk / energy, 1)
    factors: Host = 1 + share * (WORST_OUTLIER - 1)
    return factors


def has_huge_column(squares: Host) -> bool:
    """Tell whether one column would be a huge term in each sum of a Gram matrix."""
    return bool(squares.max() > SPIKE * SPIKE_TERMS * squares.mean())


def absorption_error(backend: Backend, vectors: Array, spiky_energy: Host | None) -> Host | float:
    """Estimate what float32 sums lose after a huge term, given the energy of columns with one."""
    if spiky_energy is None:
        return 0.0
    reach = backend.to_host(backend.xp.abs(vectors) @ backend.asarray(np.sqrt(spiky_energy)))
    error: Host = ABSORPTION_ERROR * EPS["float32"] * reach**2
    return error


# The measured error of a float32 scatter

#: A column's relative error counts as at least this percentile of all columns', since its own may
#: be small by chance, and as at least this many eps.
ERROR_PERCENTILE, LEAST_ERROR = 80, 0.25
#: An axis that was not measured may be this many times worse than those that were.
UNMEASURED = 3
#: Among values that tie, one may be this many times worse for each of them.
TIED_ERROR = 1.5
#: This many of the last wanted axes are always measured, since their ties may be out of sight.
LAST_MEASURED = 3
#: An error of this share of an axis's tolerance says nothing of the others. Large variances have
#: one, from the measurement's own rounding.
HARMLESS = 0.03
#: Axes that are mended from an exact product may turn by this angle in all.
LARGEST_TURN: dict[Precision, float] = {"float32": 2e-2, "float64": 1e-4}


def column_errors(diagonal: Host, exact: Host, energy: Host) -> Host:
    """Return the rounding in each column, from a scatter's diagonal and its exact values."""
    live = energy > 0
    relative = np.abs(diagonal - exact) / np.where(live, energy, np.inf)
    least = max(np.percentile(relative[live], ERROR_PERCENTILE), LEAST_ERROR * EPS["float32"])
    errors: Host = energy * np.maximum(relative, least)
    return errors


def least_measured_error(drawn_energy: Host) -> Host:
    """Return the best that `measured_error` could be, for axes that draw on this much energy."""
    return UNMEASURED * LEAST_ERROR * EPS["float32"] * drawn_energy


def measured_error(
    values: Host, order: int, drawn_errors: Host, allowed: Host, picks: Host, seen: Host
) -> Host:
    """Estimate the leading values' errors, from the errors `seen` in those that were picked.

    `drawn_errors` is each axis's share of the `column_errors`, and `allowed` is its tolerance.
    """
    harmless = HARMLESS * allowed
    ratios = (np.abs(seen) - harmless[picks]) / drawn_errors[picks]
    typical = np.nanmax(ratios, initial=1) * drawn_errors
    worst = np.maximum(UNMEASURED, TIED_ERROR * count_ties(values, order, TIED_ERROR * typical))
    error: Host = UNMEASURED * harmless + worst * typical
    return error


def count_ties(values: Host, order: int, error: Host) -> Host:
    """Count the values that may tie with each leading one, whose errors could all fall on it.

    That happens where roundings lean one way, as they do after a far outlier among discrete data.
    It is then displaced by their sum, so m ties are sought within m times the `error`.
    """
    leading, n_tied = values[: len(error)], np.ones(len(error))
    for size in 2 ** np.arange(2, math.ceil(math.log2(order)) + 1):
        end = np.searchsorted(-values, size * error - leading, side="right")
        count = end - np.searchsorted(-values, -size * error - leading)
        if len(values) < order:  # A tie at the end may go on among the values that were not found.
            count = np.where((end == len(values)) & (count > LAST_MEASURED), order, count)
            count = np.where(n_tied >= size / 4, count, 0)
        n_tied = np.where(2 * count > size, np.minimum(count, size), n_tied)
    return n_tied


def coupling_errors(coupling: Host, known: Host, known_errors: Host, mended: Host) -> Host:
    """Estimate what a Schur complement leaves of the coupling between two sets of axes.

    `coupling` has a row for each known value and a column for each mended one. The result has the
    errors of the former, and then of the latter.
    """
    size, known, mended = np.abs(coupling), known[:, None], np.abs(mended)
    # A pair is pushed apart by the square of its coupling over its gap, or at most by the coupling.
    push = size * np.fmin(1, size / np.abs(known - mended))
    # The complement takes each known value to be exact, and far larger than the mended one.
    missed = (mended + known_errors[:, None]) / known
    return np.concatenate([push.sum(axis=1), (push * missed).sum(axis=0)])


def least_resolved(top: float) -> float:
    """Return the least variance that a typical float32 scatter gives within the promise.

    It and `top`, the largest variance, are shares of a column's.
    """
    error, promise = 2 * UNMEASURED * LEAST_ERROR * EPS["float32"], PROMISE["float32"]
    return min(error / (2 * promise.singular), (error / (2 * promise.singular_floor)) ** 2 / top)


# The noise of dithered products

#: An eigenvalue is taken to be off by this many standard deviations.
DEVIATIONS = 5
#: The share of `PRODUCT_ERROR` that covers the float32 sums and centring beside exact products.
DITHER_ROUNDING = 1 / 64


def dither_deviation(values: Host, drawn_noise: Host, n_rows: int) -> Host:
    """Return each value's deviation. It moves by twice the product of its scores with the noise."""
    deviation: Host = 2 * np.sqrt((values + n_rows * drawn_noise) * drawn_noise)
    return deviation


def dither_error(values: Host, drawn_noise: Host, n_rows: int, total: float, order: int) -> Host:
    """Estimate the errors of the leading values, from the variance of the noise along each axis.

    Among m values that nearly tie, the outermost move as far as a random matrix's, which grows as
    the root of m (Wigner).
    """
    count, positive = len(drawn_noise), np.maximum(values, 0)
    leading = positive[:count]
    deviation = dither_deviation(leading, drawn_noise, n_rows)
    widest = 2 * math.sqrt(2 * order) * deviation
    below = np.searchsorted(-positive, widest - leading, side="right")
    n_tied = below - np.searchsorted(-positive, -widest - leading) - 1.0
    if len(values) < order:  # Those that were not found may tie too, as far as the total allows.
        unseen = np.fmin(max(total - positive.sum(), 0) / leading, order - len(values))
        n_tied += np.where(below == len(values), unseen, 0)
    error: Host = deviation * (DEVIATIONS + np.sqrt(2 * np.maximum(n_tied, 0)))
    return error


def dither_remainder_error(left: float, noise: Host) -> float:
    """Estimate the error of the variance that the components leave."""
    return DEVIATIONS * 2 * math.sqrt(left * noise.max())


def least_dithered(top: float, noise: float, n_rows: int) -> float:
    """Do as `least_resolved`, for this many rows with noise of this share of their deviation."""
    promise = PROMISE["float32"]
    slack = 2 * DEVIATIONS * noise / math.sqrt(n_rows) - promise.singular_floor * math.sqrt(top)
    return max((max(slack, 0) / promise.singular) ** 2, least_resolved(top))


# Errors of solvers

#: Columns are graded when their sums of squares differ by more than this factor.
GRADED_COLUMNS = 100.0
#: The usual SVD errs by eps times the largest singular value. One below this share of it calls for
#: Jacobi's method, which errs by eps times each, and is ten times slower.
JACOBI_BELOW = 1e-7
#: That gains nothing unless some column is below this share of it too.
JACOBI_COLUMN = 1e-3
#: Graded columns are factored together if their norms are within this ratio.
GROUP_RANGE = 1e-2
#: What a column cannot resolve is kept out of columns that are this much smaller.
FAR_SMALLER = 1e-5
#: A method that mixes all columns fails beside a column with this share of the variance.
BEYOND_MIXING = 1e-20
#: Beside one with this share, residuals are projected twice.
FAINT_COLUMN = 1e-10
#: Up to this share of the columns may be set apart for being too small, and solved afterwards.
FEW_COLUMNS = 1 / 8
#: While the components leave more than this share of the variance, such columns do not matter.
AMPLE_REMAINDER = 1e-9
#: An eigenvalue below this share of the largest may be only the eigensolver's rounding of a 0.
MAYBE_NULL = 1e-13
#: A remainder below this share of the smallest column's sum of squares hides nothing of it.
NEGLIGIBLE_REMAINDER: dict[Precision, float] = {"float32": 1e-8, "float64": 1e-20}
#: Bounds the error of the total less the kept variances, in units of eps times the total.
DIFFERENCE_ERROR = 8
#: After float32 products, that difference serves for a remainder above this share of the variance.
PLAIN_REMAINDER = DIFFERENCE_ERROR * EPS["float32"] / NOISE_ERROR["float32"]
#: float32 axes miss too much for a remainder below this share of the variance to be measured.
FLOAT32_REMAINDER = 1e-5
#: A remainder below this share of the variance can be the rounding of the largest columns.
ROUNDING_REMAINDER = 1e-18
#: One round of deflation settles the variances down to this share of its largest.
DEFLATION_RANGE = 1e-4


def is_graded(squares: Host) -> bool:
    """Tell whether columns with these sums of squares are in very different units."""
    return bool(squares.max() > GRADED_COLUMNS * smallest_positive(squares))


def count_resolved(values: Host, errors: Host, drawn_squares: Host, promise: Precision) -> int:
    """Count the leading values that are told from 0 as well as if no column were larger."""
    floor = PROMISE[promise].singular_floor ** 2 * drawn_squares
    return _count_before_first(errors > np.maximum(GRADED_ERROR * values, floor))


def eigh_error(top: float) -> float:
    """Estimate the float64 eigensolver's error, which is the same for every eigenvalue."""
    return 4 * EPS["float64"] * float(top)


def svd_error(singular: Host) -> Host:
    """Estimate the errors of the squared singular values from the usual SVD."""
    error: Host = 8 * EPS["float64"] * singular[0] * singular
    return error


def mixing_error(squares: Host | float) -> Host | float:
    """Estimate the error of a sum of squares along an axis that draws on columns with `squares`."""
    return 2 * MIXED_RESOLUTION**2 * squares


def entry_reach(axes: Host, squares: Host, top: float) -> Host:
    """Return how far each eigenvalue could move, if each entry of a scatter moved by its size."""
    reach: Host = np.minimum((np.abs(axes) @ np.sqrt(np.maximum(squares, 0))) ** 2, top)
    return reach


def lanczos_error(
    values: Host, top: float, means: Host, spiky_energy: Host | None, precision: Precision
) -> Host:
    """Estimate the errors of Lanczos on the data, beyond `product_error` and its own residuals.

    `means` is the sum of squares along each axis of the means that are left in the products.
    """
    # A mean that is taken out afterwards enters only one side of each product.
    error: Host = PRODUCT_ERROR * EPS[precision] * np.sqrt(means) * np.sqrt(np.abs(values))
    if spiky_energy is not None:  # Every product mixes the axes, so what one loses, any may.
        error += ABSORPTION_ERROR * EPS["float32"] * min(spiky_energy.sum(), top)
    # It mixes the largest component into every vector that it rounds.
    error += 2 * EPS[precision] * top + eigh_error(top)
    return error


def deflated_product_error(top: float, largest_left: float) -> float:
    """Estimate a product's error once the components down to `largest_left` are taken out."""
    return EPS["float64"] * math.sqrt(top * max(largest_left, 0)) + 1e-26 * top


def is_beyond_mixing(squares: Host) -> bool:
    """Tell whether some column is too small for a method that mixes all columns."""
    return bool(smallest_positive(squares) < BEYOND_MIXING * squares.sum())


def has_faint_column(squares: Host) -> bool:
    """Tell whether the largest columns' rounding could pass for what is left of the smallest."""
    return bool(smallest_positive(squares) < FAINT_COLUMN * squares.sum())


def mixable_columns(squares: Host) -> Host:
    """Mark the columns for an eigensolve: all but constant ones, and a few far smaller ones."""
    large: Host = squares > BEYOND_MIXING * squares.sum()
    if np.count_nonzero(large) == len(large):
        return large
    n_small = np.count_nonzero(squares) - np.count_nonzero(large)
    mixable: Host = large if n_small <= FEW_COLUMNS * np.count_nonzero(large) else squares > 0
    return mixable


def null_remainder(tolerance: Tolerance, top: float, squares: Host, promise: Precision) -> float:
    """Return the remainder below which all further variances may be reported as 0."""
    floor = min(tolerance.singular_floor, tolerance.graded_floor)
    return min((floor / 2) ** 2 * top, NEGLIGIBLE_REMAINDER[promise] * smallest_positive(squares))


def remainder_is_sure(
    left: float, total: float, iteration: float, products: Precision, promise: Precision
) -> bool:
    """Tell whether `left` is accurate, if taken from `total` after an iteration with this error."""
    return DIFFERENCE_ERROR * EPS[products] * total + iteration <= NOISE_ERROR[promise] * left


def doubted_in_stack(values: Host, count: int, most_rank: Host, promise: Precision) -> Host:
    """List the matrices in which squaring may have cost a variance, or the noise, its digits."""
    error = PRODUCT_ERROR * EPS["float64"] * values[:, 0]
    last = values[np.arange(len(values)), np.minimum(count, most_rank) - 1]
    doubted = error > 2 * PROMISE[promise].singular * last
    doubted |= (count < most_rank) & (error > NOISE_ERROR[promise] * values[:, count:].sum(axis=1))
    return np.flatnonzero(doubted)


# Errors of centring

#: A shift that multiplies a column's energy by more than this is replaced by the true mean.
POOR_SHIFT = 32
#: A mean within this many standard deviations can be taken out of a product afterwards, which
#: saves a third of the time and costs four bits. A larger one is subtracted first.
SMALL_MEAN = 16.0


def poorly_shifted(weight: Host | float, offset: Host, energy: Host) -> Host:
    """Mark the columns whose energy is mostly the distance from the shift to their mean."""
    poor: Host = weight * offset * offset > energy * (1 - 1 / POOR_SHIFT)
    return poor


def large_means(weight: float, mean: Host, squares: Host, total: float) -> Host:
    """Mark the columns to shift before a product: none, if the means are small on the whole."""
    means, typical = weight * mean**2 / SMALL_MEAN**2, total / len(mean)
    some = means.mean() > typical or means.max() > 16 * typical
    large: Host = (means > squares) & some
    return large


# The rounding of the stored values, on which the rule for rank rests

#: A column counts as explained when the components leave no more than this share of its variance.
UNEXPLAINED = 1e-3
#: The squares of a full set of axes sum to 1 in each column, to within this many eps.
COVERAGE_ROUNDING = 8


def column_rounding(
    xp: Any, variances: Array, mean: Array, n_rows: float, stored: Precision
) -> Array:
    """Return the variance that rounding may account for in each column."""
    # A column cannot hold more rounding than it has variance. The 2 is a margin for equality.
    from_mean = xp.minimum((EPS[stored] * mean) ** 2, 2 * variances)
    from_spread = PROMISE[stored].singular_floor ** 2 * variances
    return _chance_alignment(variances.shape[-1], n_rows) * (from_spread + from_mean)


def most_rounding(total: float, mean: Host, n_rows: float, stored: Precision) -> float:
    """Bound the sum of `column_rounding`, cheaply, from the total variance."""
    from_spread = PROMISE[stored].singular_floor ** 2 * total
    from_mean = EPS[stored] ** 2 * float(mean @ mean)
    return _chance_alignment(len(mean), n_rows) * (from_spread + from_mean)


def _chance_alignment(n_columns: int, n_rows: float) -> float:
    """Among few rows, noise in many columns lines up by chance (Marchenko and Pastur)."""
    return max(1.0, (1 + math.sqrt(n_columns / n_rows)) / 3) ** 2


# Limits of range

#: A float32 sum of squares outside this range has lost digits, or will in a later product.
FLOAT32_SQUARES = (1e-24, 1e30)
#: Beside a column with this sum of squares, one below that range is negligible.
FLOAT32_AMPLE = 1e-8
#: float32 holds every integer below this.
FLOAT32_INTEGERS = 2.0**24
#: Deviations below this leave float32 too little room before its subnormal values.
FLOAT32_DEVIATION = 1e-28
#: With noise below this share of the largest variance, float32 would round residuals away.
FLOAT32_NOISE = 1e-6
#: A float64 sum of squares below the first has underflowed, if the values are below the second.
UNDERFLOWED_SQUARES, UNDERFLOWING_VALUE = 1e-280, 1e-130
#: The largest weight must lie in this range, so that the weights' squares have room.
WEIGHT_RANGE = (1e-100, 1e100)


def fits_float32_products(squares: Host) -> bool:
    """Tell whether products across columns with these sums of squares stay in float32's range."""
    live = squares[squares > 0]
    return bool(FLOAT32_SQUARES[0] < live.min(initial=1) and live.sum() < FLOAT32_SQUARES[1])


def float32_will_serve(energy: Host, n_faint: int, with_scatter: bool) -> bool:
    """Tell whether no float32 square overflowed, and no column that matters underflowed."""
    if not energy.max() < FLOAT32_SQUARES[1]:
        return False
    negligible = n_faint <= FEW_COLUMNS * len(energy) and energy.max() > FLOAT32_AMPLE
    return not n_faint or bool(with_scatter and negligible)


def has_underflowed(energy: Host, total: float) -> bool:
    """Tell whether standardizing has magnified a column whose float32 products underflowed."""
    return bool(energy.sum() > 2 * POOR_SHIFT * total)


def storage_precision(largest: Host, divisor: Host | float, precision: Precision) -> Precision:
    """Return the precision for variances: float64 if float32's range cannot hold them.

    `largest` is the leading squared singular value of each model.
    """
    if precision == "float64":
        return precision
    variances_fit = (largest > FLOAT32_SQUARES[0] * divisor) & (largest < 1e38 * divisor)
    singular_values_fit = (largest > 1e-60) & (largest < 1e76)
    return (
        precision if ((variances_fit & singular_values_fit) | (largest <= 0)).all() else "float64"
    )


def refuse_underflow(mean: Host, squares: Host, *, each_column_counts: bool) -> None:
    """Refuse data whose squares underflow float64, which would pass for constant."""
    if (squares.min() if each_column_counts else squares.max()) > UNDERFLOWED_SQUARES:
        return
    tiny = (squares <= UNDERFLOWED_SQUARES) & (mean != 0) & (np.abs(mean) < UNDERFLOWING_VALUE)
    if tiny.any():
        raise too_small(f"Column {tiny.argmax()} of X", mean[tiny.argmax()])


def too_small(where: str, value: float) -> ValueError:
    """Return the error for values whose squares underflow."""
    return ValueError(
        f"{where} has values near {value:.0e}, too small to square in float64 (the limit is "
        "1e-140). Multiply X by a constant first."
    )


def overflow() -> ValueError:
    """Return the error for finite values whose results are not."""
    return ValueError(
        "X holds values so large that the result overflows: float32 ends at 3e38, and float64 at "
        "2e308, the square of 1e154. Divide X by a constant first."
    )
