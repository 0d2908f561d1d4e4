"""Speeding an iteration ``x -> f(x)`` to its fixed point, by SQUAREM (Varadhan and Roland, 2008).

It only strides further the way the iteration is going. A quasi-Newton method would also settle on
fixed points that the iteration itself runs away from.
"""

import numpy as np

from .._arrays.types import Host

#: The longest stride grows by this factor each time that it is taken.
GROWTH = 2.0
#: The rate of convergence is taken to lie between these. The first steps hide its slow parts.
QUICKEST, SLOWEST = 1 / 3, 0.99


class Squarem:
    """Takes two plain steps, and then extrapolates from them."""

    def __init__(self, units: Host) -> None:
        self._units, self._longest, self._rate = units, GROWTH, QUICKEST
        self._first: tuple[Host, Host] | None = None

    def remaining_share(self) -> float:
        """Estimate the way that is left, as a multiple of the last step's length."""
        return self._rate / (1 - self._rate)

    def next_point(self, point: Host, image: Host) -> Host:
        """Take the point that was last returned, and f of it."""
        if self._first is None:
            self._first = point, image - point
            return image
        (start, step), self._first = self._first, None
        bend = (image - point) - step
        length, curvature = (float(np.linalg.norm(x / self._units)) for x in (step, bend))
        stride = max(length / curvature, 1) if curvature else 1.0
        self._rate = min(max(self._rate, 1 - 1 / stride), SLOWEST)
        if stride > self._longest:
            stride, self._longest = self._longest, self._longest * GROWTH
        extrapolated: Host = start + 2 * stride * step + stride**2 * bend
        return extrapolated
