"""PCA of a stack of small matrices at once, by batched matmul and `eigh`."""

import numpy as np

from .arrays import Array, Precision
from .moments import standard_scale
from .projection import unscaled_axes, whitening
from .spectrum import RESOLUTION, descending_eigh, orient


def centre_stack(
    xp: Array, stack: Array, center: bool, standardize: bool
) -> tuple[Array, Array, Array]:
    """Return a float64 stack of shape (m, n, p) as standardized rows, with its means and scales."""
    # About the first row, a constant column is exactly 0 and a large mean costs no digits.
    anchor = stack[:, :1, :]
    rows = stack - anchor
    average = xp.ones_like(stack[:1, :, :1]).mT / stack.shape[1]
    offset = average @ rows
    rows -= offset
    mean = anchor + offset
    scale = standard_scale(xp, average @ (rows * rows), mean) if standardize else xp.ones_like(mean)
    if not center:
        rows, mean = stack, xp.zeros_like(mean)
    return (rows / scale if standardize else rows), mean[:, 0, :], scale[:, 0, :]


def stack_products(rows: Array) -> Array:
    """Return each matrix's scatter, or its Gram matrix if that is the smaller."""
    return rows.mT @ rows if rows.shape[1] >= rows.shape[2] else rows @ rows.mT


def stack_spectra(xp: Array, rows: Array, products: Array, count: int) -> tuple[Array, Array]:
    """Return all squared singular values of each matrix, and its `count` leading axes."""
    values, axes = descending_eigh(xp, products, count)
    resolved = values > RESOLUTION * values[:, :1]
    if rows.shape[1] < rows.shape[2]:
        # Past a matrix's rank, any directions orthogonal to the others will do.
        spare = np.random.default_rng(0).standard_normal((count, rows.shape[2]))
        spare = xp.asarray(spare, device=rows.device)
        axes = _gram_schmidt(xp, xp.where(resolved[:, :count, None], axes @ rows, spare))
    return xp.where(resolved, values, xp.zeros_like(values)), orient(xp, axes)


def stack_scores(
    xp: Array,
    rows: Array,
    mean: Array,
    scale: Array | None,
    axes: Array,
    variances: Array,
    *,
    whiten: bool,
    stored: Precision,
) -> Array:
    """Project each matrix's rows on its own axes."""
    matrix = axes if scale is None else axes / scale[..., None, :]
    if whiten:
        factors = whitening(xp, variances, axes, mean if scale is None else mean / scale, stored)
        matrix = matrix * factors[..., None]
    return (rows - mean[..., None, :]) @ matrix.mT


def stack_rows(
    xp: Array,
    scores: Array,
    mean: Array,
    scale: Array | None,
    axes: Array,
    variances: Array,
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
