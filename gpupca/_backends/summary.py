"""The moments of one block, on any back end: one pass, which also finds NaN and infinity."""

import math

import numpy as np

from .._core.arrays import Array, Host, Precision, is_sparse
from .._core.moments import Moments, diagonal
from .portable import Backend

#: A float32 sum of squares outside this range has lost digits, or will in a later product.
FLOAT32_RANGE = (1e-24, 1e30)
#: A shift that multiplies a column's energy by more than this is replaced by the true mean.
POOR_SHIFT = 32


class NonFiniteError(ArithmeticError):
    """A block gave NaN or infinity. Its source finds the value to blame."""


def block_moments(
    backend: Backend, block: Array, weights: Host | None, *, dtype: Precision, full: bool
) -> Moments:
    """Return a block's moments, with the whole scatter if `full`, or else its diagonal.

    Products are taken about a shift near the mean and corrected afterwards. That is as accurate
    as centring first, without the extra pass.
    """
    xp, (count, width) = backend.xp, block.shape
    weight = float(count if weights is None else weights.sum())
    stays_sparse = is_sparse(block) and not full
    dtype = "float64" if stays_sparse else dtype
    root = None if weights is None else backend.asarray(np.sqrt(weights), dtype)
    # Shifting a sparse column fills it in, so that waits until the column is seen to need it.
    shift = xp.zeros(width) if stays_sparse else _rough_mean(backend, block, weights, dtype)
    for last in (False, False, True):
        if stays_sparse:
            (sums, scatter), peak = _sparse_sums(backend, block, shift, root), None
        else:
            sums, scatter, peak = backend.shifted_sums(block, shift, root, dtype, full)
        vectors = xp.concat([backend.asarray(shift, "float64"), sums, diagonal(scatter)])
        anchor, total, energy = backend.to_host(vectors).reshape(3, -1)
        if dtype == "float32" and not _within_float32(backend, block, anchor, energy):
            return block_moments(backend, block, weights, dtype="float64", full=full)
        if not math.isfinite(energy.sum()):
            raise NonFiniteError
        offset = total / weight
        poor = weight * offset * offset > energy * (1 - 1 / POOR_SHIFT)
        if last or not poor.any():
            break
        shift = backend.asarray(anchor + offset * poor, dtype)
    root = offset * weight**0.5
    if full:
        backend.add_outer(scatter, root, -1)
    return Moments(
        count=count,
        weight=weight,
        weight_squares=weight if weights is None else float(weights @ weights),
        anchor=anchor,
        offset=offset,
        squares=energy - root * root,
        scatter=scatter if full else None,
        energy=energy,
        peak=0.0 if peak is None else backend.to_host(peak).astype(float),
    )


def _rough_mean(backend: Backend, block: Array, weights: Host | None, dtype: Precision) -> Array:
    """Estimate the mean from a few rows, exactly for a constant column."""
    xp, count = backend.xp, block.shape[0]
    size = min(count, max(min(count // 16, 256), 8))
    if weights is not None:
        reach = np.cumsum(weights)
        picks = np.searchsorted(reach, (np.arange(size) + 0.5) / size * reach[-1])
        sample = take_rows(backend, block, picks)
    else:
        sample = block[:: count // size | 1, :]
    sample = backend.asarray(backend.densify(sample), dtype)
    return sample[0, :] + xp.sum(sample - sample[0, :], axis=0) / sample.shape[0]


def take_rows(backend: Backend, block: Array, rows: Host) -> Array:
    """Return a copy of some rows of a dense or sparse block."""
    index = backend.asarray(rows)
    return block[index] if is_sparse(block) else backend.xp.take(block, index, axis=0)


def _sparse_sums(
    backend: Backend, block: Array, shift: Array, root: Array | None
) -> tuple[Array, Array]:
    rows = backend.subtract(block, shift if backend.xp.any(shift != 0) else None, "float64")
    weights = backend.xp.ones(block.shape[0]) if root is None else root * root
    return rows.T @ weights, rows.power(2).T @ weights


def _within_float32(backend: Backend, block: Array, shift: Host, energy: Host) -> bool:
    """Tell whether no product overflowed, and columns with no energy really are constant."""
    if not energy.max() < FLOAT32_RANGE[1]:
        return False
    if energy.min() > FLOAT32_RANGE[0]:
        return True
    faint = np.flatnonzero(energy <= FLOAT32_RANGE[0])
    index = backend.asarray(faint)
    columns = block[:, index] if is_sparse(block) else backend.xp.take(block, index, axis=1)
    # In float64, since a GPU takes float32 values under 1e-38 for 0.
    level = backend.asarray(shift[faint])
    return not any(
        backend.total(abs(backend.subtract(backend.densify(columns[span, :]), level, "float64")))
        for span in backend.chunks(*columns.shape)
    )
