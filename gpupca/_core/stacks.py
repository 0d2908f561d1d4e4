"""PCA of a stack of small matrices at once, by batched matmul and `eigh`."""

import numpy as np

from . import rank
from .accuracy import MIXED_RESOLUTION, NOISE_ERROR, PRODUCT_ERROR, PROMISE, RESOLUTION
from .arrays import EPS, Array, Host, Precision
from .graded import JACOBI_BELOW, graded_svd, is_graded
from .projection import unscaled_axes, whitening
from .spectrum import descending_eigh, private_generator


def centre_stack(
    xp: Array, stack: Array, center: bool, standardize: bool, stored: Precision
) -> tuple[Array, Array, Array]:
    """Return a float64 stack of shape (m, n, p) as standardized rows, with its means and scales."""
    # About the first row, a constant column is exactly 0 and a large mean costs no digits.
    anchor = stack[:, :1, :]
    rows = stack - anchor
    average = xp.ones_like(stack[:1, :, :1]).mT / stack.shape[1]
    offset = average @ rows
    rows -= offset
    mean = anchor + offset
    scale = divisors = xp.ones_like(mean)
    if standardize:
        deviation = xp.sqrt(average @ (rows * rows))
        constant = rank.is_constant(xp, deviation, mean, stored)
        # Centring leaves nothing of a constant column.
        divisors = xp.where(constant, scale * (xp.inf if center else 1), deviation)
        scale = xp.where(constant, scale, deviation)
    if not center:
        rows, mean = stack, xp.zeros_like(mean)
    return (rows / divisors if standardize else rows), mean[:, 0, :], scale[:, 0, :]


def stack_products(rows: Array) -> Array:
    """Return each matrix's scatter, or its Gram matrix if that is the smaller."""
    return rows.mT @ rows if rows.shape[1] >= rows.shape[2] else rows @ rows.mT


def stack_spectra(xp: Array, rows: Array, products: Array, count: int) -> tuple[Array, Array]:
    """Return all squared singular values of each matrix, and its `count` leading axes."""
    values, axes = descending_eigh(xp, products, count)
    resolved = values > RESOLUTION * values[:, :1]
    if rows.shape[1] < rows.shape[2]:
        # Past a matrix's rank, any directions orthogonal to the others will do.
        spare = private_generator().standard_normal((count, rows.shape[2]))
        spare = xp.asarray(spare, device=rows.device)
        axes = _gram_schmidt(xp, xp.where(resolved[:, :count, None], axes @ rows, spare))
    return xp.where(resolved, values, xp.zeros_like(values)), axes


def stack_doubts(values: Host, count: int, most: int, stored: Precision) -> Host:
    """List the matrices in which squaring may have cost a kept variance, or the noise, its digits.

    `most` is the greatest rank that they can have.
    """
    error = PRODUCT_ERROR * EPS["float64"] * values[:, 0]
    doubted = error > 2 * PROMISE[stored].singular * values[:, min(count, most) - 1]
    if count < most:
        doubted |= error > NOISE_ERROR[stored] * values[:, count:].sum(axis=1)
    return np.flatnonzero(doubted)


def stack_svd(rows: Host, count: int, most: int) -> tuple[Host, Host]:
    """Do as `stack_spectra` without squaring, which is a few times slower."""
    tall = rows.shape[1] >= rows.shape[2]
    rows = np.asarray(np.linalg.qr(rows, mode="r")) if tall else rows
    _, singular, axes = np.linalg.svd(rows, full_matrices=False)
    values = np.where(singular > MIXED_RESOLUTION * singular[:, :1], singular**2, 0)
    for index in np.flatnonzero(tall & (singular[:, most - 1] < JACOBI_BELOW * singular[:, 0])):
        if is_graded((rows[index] ** 2).sum(axis=0)):
            found = graded_svd(rows[index], most)
            values[index], axes[index] = found.values, found.axes
    values[:, most:] = 0
    return values, axes[:, :count]


def stack_rounding(
    xp: Array,
    mean: Array,
    scale: Array | None,
    axes: Array,
    variances: Array,
    noise: Array,
    length: int,
    stored: Precision,
) -> Array:
    """Return the variance that rounding may account for in each column of each matrix."""
    mean = mean if scale is None else mean / scale
    return rank.model_rounding(xp, axes, variances, noise[..., None], mean, length, stored)


def stack_scores(
    xp: Array,
    rows: Array,
    mean: Array,
    scale: Array | None,
    axes: Array,
    variances: Array,
    noise: Array,
    *,
    whiten: bool,
    length: int,
    stored: Precision,
) -> Array:
    """Project each matrix's rows on its own axes."""
    matrix = axes if scale is None else axes / scale[..., None, :]
    if whiten:
        rounding = stack_rounding(xp, mean, scale, axes, variances, noise, length, stored)
        matrix = matrix * whitening(xp, axes, variances, rounding)[..., None]
    return (rows - mean[..., None, :]) @ matrix.mT


def stack_rows(
    xp: Array,
    scores: Array,
    mean: Array,
    scale: Array | None,
    axes: Array,
    variances: Array,
    noise: Array,
    *,
    whiten: bool,
) -> Array:
    """Undo `stack_scores`."""
    return (
        scores @ unscaled_axes(xp, axes, variances if whiten else None, scale) + mean[..., None, :]
    )


def _gram_schmidt(xp: Array, rows: Array) -> Array:
    """Orthonormalize each matrix's rows in place. A GPU's stacked QR takes one matrix at a time."""
    for index in range(rows.shape[1]):
        row, earlier = rows[:, index : index + 1, :], rows[:, :index, :]
        for _ in range(2 if index else 0):
            row = row - (row @ earlier.mT) @ earlier
        rows[:, index : index + 1, :] = row / xp.sqrt(row @ row.mT)
    return rows
