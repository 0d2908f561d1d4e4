"""The exact scatter of small integers, such as pixels and genotypes, at float32's speed.

Integers less an integer shift multiply without rounding while every sum stays below 2**24. No entry
of a scatter, and no partial sum of one, exceeds its largest diagonal entry, so that alone tells.
"""

import numpy as np

from .._arrays.types import Array, Host
from .._core.accuracy import FLOAT32_INTEGERS
from .._core.backend import Backend, accumulate
from . import threads

#: This many rows of 8-bit values about their mean are exact. With fewer than the second, float64
#: is quicker.
FIRST_ROWS, FEWEST_ROWS = 1000, 400
#: Each chunk aims at this share of the limit, since the next may hold larger values.
HEADROOM = 0.8
#: A shift up to this size leaves the squares of any 8-bit values exact, in runs of 16.
LARGEST_SHIFT = 512


def can_shift(block: Array, shift: Host) -> bool:
    """Tell whether the block is of dense integers, which stay small integers less the shift."""
    if not (isinstance(block, np.ndarray) and block.dtype.kind in "biu"):
        return False
    return bool(((shift == np.rint(shift)) & (np.abs(shift) <= LARGEST_SHIFT)).all())


def shifted_scatter(backend: Backend, block: Host, shift: Host) -> tuple[Array, Array] | None:
    """Return the sums and the scatter of ``block - shift``, or None if its values are too large."""
    (n_rows, n_columns), shift = block.shape, shift.astype("float32")
    most_rows = backend.longest_scatter_chunk(n_rows, n_columns)
    sums = scatter = None
    start, size = 0, FIRST_ROWS
    while start < n_rows:
        if size < FEWEST_ROWS:
            return None
        threads.stop_if_abandoned()
        rows = backend.subtract(block[start : start + min(size, most_rows)], shift, "float32")
        product = backend.scatter(rows)
        largest = max(float(product.diagonal().max()), 1)
        if largest < FLOAT32_INTEGERS:
            sums = accumulate(backend, sums, backend.sums(rows, None))
            scatter = accumulate(backend, scatter, product)
            start += len(rows)
        size = int(HEADROOM * FLOAT32_INTEGERS / largest * len(rows))
    return sums, scatter
