"""Spectra of a stack of small matrices at once, by batched matmul and `eigh`."""

from typing import Any

import numpy as np

from .._arrays.types import Array, Host, Precision
from . import accuracy, moments, rank
from .backend import descending_eigh
from .graded import graded_svd
from .spectrum import private_generator


def standardize_stack(
    xp: Any,
    stack: Array,
    weights: Array | None,
    stored: Precision,
    *,
    center: bool,
    standardize: bool,
    scale_factor: Array | float,
) -> tuple[Array, Array, Array]:
    """Return a float64 stack of shape (m, n, p) as the rows of Z, with its means and scales.

    `weights` has shape (m, n, 1). `scale_factor` multiplies the deviations with ``ddof=0``.
    """
    # About one of its rows, a constant column is exactly 0 and a large mean costs no digits.
    if weights is None:
        anchor = stack[:, :1, :]
        average = xp.ones_like(stack[:1, :, :1]).mT / stack.shape[1]
    else:
        heaviest = xp.broadcast_to(xp.argmax(weights, axis=1, keepdims=True), stack[:, :1, :].shape)
        anchor = xp.take_along_axis(stack, heaviest, axis=1)
        stack = xp.where(weights > 0, stack, anchor)  # A row of weight 0 may hold NaN.
        average = weights.mT / xp.sum(weights, axis=1, keepdims=True)
    rows = stack - anchor
    offset = average @ rows
    rows -= offset
    mean = anchor + offset
    scale = exact_scale = xp.ones_like(mean)
    if standardize:
        deviation = xp.sqrt(average @ (rows * rows))
        scale, exact_scale = rank.standard_scales(xp, deviation, mean, stored, center, scale_factor)
    if not center:
        rows, mean = stack, xp.zeros_like(mean)
    rows = rows / exact_scale if standardize else rows
    return rows if weights is None else rows * xp.sqrt(weights), mean[:, 0, :], scale[:, 0, :]


def weight_totals(weights: Host | None, n_rows: int, ddof: float) -> tuple[Host, Host, Host]:
    """Return each matrix's weight, effective count and divisor, or one of each for all."""
    weights = np.ones((1, n_rows)) if weights is None else weights
    weight = weights.sum(axis=1)
    effective = moments.effective_count(weight, np.einsum("ij,ij->i", weights, weights))
    return weight, effective, moments.divisor(weight, effective, ddof)


def stack_products(rows: Array) -> Array:
    """Return each matrix's scatter, or its Gram matrix if that is the smaller."""
    return rows.mT @ rows if rows.shape[1] >= rows.shape[2] else rows @ rows.mT


def stack_spectra(xp: Any, rows: Array, products: Array, count: int) -> tuple[Array, Array]:
    """Return all squared singular values of each matrix, and its `count` leading axes."""
    values, axes = descending_eigh(xp, products, count)
    resolved = values > accuracy.ONE_PASS_RESOLUTION * values[:, :1]
    if rows.shape[1] < rows.shape[2]:
        # Past a matrix's rank, any directions orthogonal to the others will do.
        spare = private_generator().standard_normal((count, rows.shape[2]))
        spare = xp.asarray(spare, device=rows.device)
        axes = _gram_schmidt(xp, xp.where(resolved[:, :count, None], axes @ rows, spare))
    return xp.where(resolved, values, xp.zeros_like(values)), axes


def stack_svd(rows: Host, count: int, most_rank: Host) -> tuple[Host, Host]:
    """Do as `stack_spectra` without squaring, which is a few times slower."""
    tall = rows.shape[1] >= rows.shape[2]
    rows = np.asarray(np.linalg.qr(rows, mode="r")) if tall else rows
    _, singular, axes = np.linalg.svd(rows, full_matrices=False)
    values = np.where(singular > accuracy.MIXED_RESOLUTION * singular[:, :1], singular**2, 0)
    faint = singular[np.arange(len(rows)), most_rank - 1] < accuracy.JACOBI_BELOW * singular[:, 0]
    for index in np.flatnonzero(tall & faint):
        if accuracy.is_graded((rows[index] ** 2).sum(axis=0)):
            found = graded_svd(rows[index], int(most_rank[index]))
            values[index], axes[index] = found.values, found.axes
    values[np.arange(values.shape[1]) >= most_rank[:, None]] = 0
    return values, axes[:, :count]


def _gram_schmidt(xp: Any, rows: Array) -> Array:
    """Orthonormalize each matrix's rows in place. A GPU's stacked QR takes one matrix at a time."""
    for index in range(rows.shape[1]):
        row, earlier = rows[:, index : index + 1, :], rows[:, :index, :]
        for _ in range(2 if index else 0):  # The second sweep removes the first one's rounding.
            row = row - (row @ earlier.mT) @ earlier
        rows[:, index : index + 1, :] = row / xp.sqrt(row @ row.mT)
    return rows
