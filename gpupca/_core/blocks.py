"""The moments of one block, on any back end: one pass, which also finds NaN and infinity."""

import math
from dataclasses import replace

import numpy as np

from .._arrays import dtypes
from .._arrays.types import Array, Host, Precision, is_sparse, odd_stride
from . import accuracy, sparse
from .backend import Backend, diagonal
from .moments import Moments

#: Each try moves the shift to the mean that the last one found.
SHIFT_TRIES = 3
#: The shift comes from this share of a block's rows, within these numbers of them.
SAMPLE_SHARE, FEWEST_SAMPLED, MOST_SAMPLED = 1 / 16, 8, 256


class NonFiniteError(ArithmeticError):
    """A block gave NaN or infinity. The runner finds the value to blame."""


def block_moments(
    backend: Backend,
    block: Array,
    weights: Host | None,
    precision: Precision,
    with_scatter: bool,
    dither_seed: int | None = None,
) -> Moments:
    """Return a block's moments.

    Products are taken about a shift near the mean and corrected afterwards. That is as accurate
    as centring first, without the extra pass. A `dither_seed` asks for dithered products.
    """
    xp, (n_rows, n_columns) = backend.xp, block.shape
    weight = float(n_rows if weights is None else weights.sum())
    stays_sparse = is_sparse(block) and not with_scatter
    precision = "float64" if stays_sparse else precision
    root_weights = None if weights is None else backend.asarray(np.sqrt(weights), precision)
    # Shifting a sparse column fills it in, so that waits until the column is seen to need it.
    shift = (
        xp.zeros(n_columns) if stays_sparse else _sample_mean(backend, block, weights, precision)
    )
    integral = dtypes.holds_integers(block)  # A whole shift leaves their products exact.

    faint, peak = np.empty(0, int), None
    noise: Host | float = 0.0
    for attempt in range(1, SHIFT_TRIES + 1):
        shift = xp.round(shift) if integral else shift
        if stays_sparse:
            sums, scatter = sparse.column_sums(backend, block, shift, root_weights)
        elif dither_seed is not None:
            sums, scatter, noise = backend.dithered_sums(block, shift, dither_seed)
        else:
            sums, scatter, peak = backend.shifted_sums(
                block, shift, root_weights, precision, with_scatter
            )
        vectors = xp.concat([backend.asarray(shift, "float64"), sums, diagonal(scatter)])
        anchor, host_sums, energy = backend.to_host(vectors).reshape(3, -1)
        if precision == "float32":
            faint = _faint_columns(backend, block, anchor, energy)
            if not accuracy.float32_will_serve(energy, len(faint), with_scatter):
                return block_moments(backend, block, weights, "float64", with_scatter)
        if not math.isfinite(energy.sum()):
            raise NonFiniteError
        offset = host_sums / weight
        poor = accuracy.poorly_shifted(weight, offset, energy)
        poor[faint] = False
        if attempt == SHIFT_TRIES or not poor.any():
            break
        shift = backend.asarray(np.where(poor, anchor + offset, anchor), precision)

    correction = offset * weight**0.5
    if with_scatter:
        backend.add_outer(scatter, correction, -1)
    moments = Moments(
        count=n_rows,
        weight=weight,
        weight_squares=weight if weights is None else float(weights @ weights),
        anchor=anchor,
        offset=offset,
        squares=energy - correction * correction,
        scatter=scatter if with_scatter else None,
        energy=energy,
        peak=0.0 if peak is None else backend.to_host(peak).astype(float),
        noise=noise,
    )
    if not faint.size:
        return moments
    columns = sparse.take(backend, block, faint, axis=1)
    return _with_faint(moments, faint, block_moments(backend, columns, weights, "float64", False))


def _sample_mean(
    backend: Backend, block: Array, weights: Host | None, precision: Precision
) -> Array:
    """Estimate the mean from a few rows, exactly for a constant column."""
    n_rows = block.shape[0]
    size = min(n_rows, max(min(int(n_rows * SAMPLE_SHARE), MOST_SAMPLED), FEWEST_SAMPLED))
    if weights is None:
        sample = block[:: odd_stride(n_rows, size), :]
    else:
        running_weight = np.cumsum(weights)
        picks = np.searchsorted(running_weight, (np.arange(size) + 0.5) / size * running_weight[-1])
        sample = sparse.take(backend, block, picks, axis=0)
    sample = backend.asarray(backend.densify(sample), precision)
    return sample[0, :] + backend.xp.sum(sample - sample[0, :], axis=0) / sample.shape[0]


def _faint_columns(backend: Backend, block: Array, shift: Host, energy: Host) -> Host:
    """List the columns that vary, but too little for float32 to hold their squares."""
    suspects = np.flatnonzero(energy <= accuracy.FLOAT32_SQUARES[0])
    if not suspects.size:
        return suspects
    columns, level = sparse.take(backend, block, suspects, axis=1), backend.asarray(shift[suspects])
    variation = np.zeros(len(suspects))
    for span in backend.chunks(*columns.shape):
        # In float64, since a GPU takes float32 values under 1e-38 for 0.
        deviations = backend.subtract(backend.densify(columns[span, :]), level, "float64")
        variation += backend.to_host(backend.sums(abs(deviations), None))
    faint: Host = suspects[variation != 0]
    return faint


def _with_faint(moments: Moments, faint: Host, exact: Moments) -> Moments:
    """Give the faint columns their float64 statistics, and an energy that covers their underflow.

    Their part of the scatter stays rough. That energy puts any axis that draws on it in doubt.
    """

    def replaced(values: Host, new: Host | float) -> Host:
        values = values.copy()
        values[faint] = new
        return values

    return replace(
        moments,
        anchor=replaced(moments.anchor, exact.anchor),
        offset=replaced(moments.offset, exact.offset),
        squares=replaced(moments.squares, exact.squares),
        energy=replaced(moments.energy, accuracy.FLOAT32_SQUARES[0]),
    )
