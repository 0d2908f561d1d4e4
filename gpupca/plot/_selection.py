"""Choosing what to draw when there is too much."""

from numbers import Integral
from typing import Any

import numpy as np

from ._host import Host


def check_count(name: str, value: Any) -> int:
    if not isinstance(value, Integral) or value < 1:
        raise ValueError(f"{name}={value!r} is not a count. Pass an integer of 1 or more.")
    return int(value)


def indices_of_largest(values: Host, count: int) -> Host:
    """Return the indices in increasing order. Of equal values, the earlier are kept."""
    largest_first = np.argsort(-values, kind="stable")
    return np.sort(largest_first[:count])
