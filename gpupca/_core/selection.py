"""How many components to keep: for a share of the variance, or by Minka's evidence."""

import numpy as np
from scipy.special import gammaln

from .arrays import EPS, Host


def count_for_fraction(values: Host, total: float, fraction: float) -> int:
    """Return the fewest components that hold more than `fraction` of `total`.

    The answer is ``len(values) + 1`` when these values do not reach it.
    """
    if total == 0:
        return 1
    return int(np.searchsorted(np.cumsum(values) / total, fraction, side="right")) + 1


def count_by_evidence(values: Host, rank: int, n: float) -> int:
    """Return the most probable dimension (Minka, "Automatic choice of dimensionality", 2000).

    `values` is the whole spectrum, of which the first `rank` stand above rounding. A model with
    no noise has unbounded evidence, so data of deficient rank gets that rank.
    """
    p = len(values)
    if rank < p or p == 1:
        return max(rank, 1)
    values = values / values[0]
    k = np.arange(1, p)
    noise = np.cumsum(values[::-1])[::-1][1:] / (p - k)
    log_values = np.log(values[:-1])
    log_kept = np.cumsum(log_values)
    angles = p * k - k * (k + 1) / 2

    def log_gaps(high: Host, low: Host) -> float:
        # A tie leaves the angle between two axes undetermined, and the Laplace approximation
        # unbounded. The floor keeps it finite.
        return float(np.log(np.maximum(high - low, EPS["float64"] * high)).sum())

    # The log determinant of the Hessian has a term for each pair (kept i, later j).
    below = np.cumsum([log_gaps(values[i : i + 1], values[i + 1 :]) for i in range(p - 1)])
    among = np.cumsum([log_gaps(values[:i], values[i : i + 1]) for i in range(p - 1)])
    to_noise = np.array([log_gaps(values[: i + 1], noise[i : i + 1]) for i in range(p - 1)])
    hessian = below + among - (k - 1) * log_kept + angles * np.log(n)
    hessian += (p - k) * (to_noise - log_kept - k * np.log(noise))

    half = (p - k + 1) / 2
    prior = np.cumsum(gammaln(half) - half * np.log(np.pi) - np.log(2))
    fit = -n / 2 * (log_kept + (p - k) * np.log(noise))
    volume = (angles + k) / 2 * np.log(2 * np.pi) - hessian / 2 - k / 2 * np.log(n)
    return int(np.argmax(prior + fit + volume)) + 1
