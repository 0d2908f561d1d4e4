"""Anderson acceleration of an iteration ``x -> f(x)`` towards its fixed point."""

from collections import deque

import numpy as np

from .._arrays.types import Host

#: The past steps from which the next point is extrapolated.
MEMORY = 6
#: It starts afresh when a residual is this many times the one before.
MOST_GROWTH = 1.5


class Anderson:
    """Extrapolates to where a linear model of the last residuals vanishes."""

    def __init__(self) -> None:
        self._images: deque[Host] = deque(maxlen=MEMORY)
        self._residuals: deque[Host] = deque(maxlen=MEMORY)

    def next_point(self, image: Host, residual: Host) -> Host:
        """Take f(x), and ``f(x) - x`` in units that make its entries comparable."""
        sizes = [np.linalg.norm(x) for x in (residual, *list(self._residuals)[-1:])]
        if sizes[0] > MOST_GROWTH * sizes[-1]:
            self._images.clear()
            self._residuals.clear()
        self._images.append(image)
        self._residuals.append(residual)
        changes = np.diff(np.reshape(self._residuals, (-1, residual.size)), axis=0)
        shares = np.linalg.lstsq(changes @ changes.T, changes @ residual.ravel())[0]
        point: Host = image - np.tensordot(shares, np.diff(np.array(self._images), axis=0), 1)
        return point
