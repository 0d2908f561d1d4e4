"""PCA of a stack of small matrices at once, by batched matmul and `eigh`."""

from .arrays import Array
from .moments import standard_scale
from .spectrum import RESOLUTION, descending_eigh, householder, orient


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
    if rows.shape[1] < rows.shape[2]:
        axes = householder(xp, axes @ rows)
    resolved = values > RESOLUTION * values[:, :1]
    return xp.where(resolved, values, xp.zeros_like(values)), orient(xp, axes)
