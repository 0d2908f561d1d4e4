"""How many components to keep: for a share of the variance, or by Minka's evidence."""

import numpy as np
from scipy.special import gammaln

from .._arrays.types import Host

#: Variances tie when they differ by less than this share of their sampling error.
TIE = 0.01
#: They tie exactly when they differ by less than this share of their size.
EXACT_TIE = 1e-6


def count_for_fraction(values: Host, total: float, fraction: float) -> int:
    """Return the fewest components that hold more than `fraction` of `total`.

    The answer is ``len(values) + 1`` when these values do not reach it.
    """
    if total == 0:
        return 1
    return int(np.searchsorted(np.cumsum(values) / total, fraction, side="right")) + 1


def count_by_evidence(values: Host, n: float) -> int:
    """Return the most probable dimension (Minka, "Automatic choice of dimensionality", 2000).

    `values` is the whole spectrum, and is positive.
    """
    p = len(values)
    if p == 1:
        return 1
    values = values / values[0]
    k = np.arange(1, p)
    noise = np.cumsum(values[::-1])[::-1][1:] / (p - k)
    log_values = np.log(values[:-1])
    log_kept = np.cumsum(log_values)
    angles = p * k - k * (k + 1) / 2

    # Sampling gives no exact tie. Where there is one, near ties are no accident either.
    designed = (values[1:] > (1 - EXACT_TIE) * values[:-1]).any()

    def tied(high: Host, low: Host) -> Host:
        close: Host = high - low <= high * TIE / np.sqrt(n)
        return close

    def log_gaps(high: Host, low: Host) -> float:
        # A tie leaves the angle between two axes undetermined, and the Laplace approximation
        # unbounded. It gets the gap at which the angle's variance is the prior's, 1 / p.
        least = high * np.sqrt(p / n) * (designed | tied(high, low))
        return float(np.log(np.maximum(high - low, least)).sum())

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
    # A count that splits a tie keeps an axis that the data does not single out.
    return (
        int(np.argmax(np.where(tied(values[:-1], values[1:]), -np.inf, prior + fit + volume))) + 1
    )
