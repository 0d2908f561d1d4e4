"""Arrays in the host's memory."""

from typing import Any

import numpy as np

from .._arrays.interchange import to_host
from .._arrays.types import Host

__all__ = ["Host", "to_numpy"]


def to_numpy(array: Any) -> Host:
    return np.asarray(to_host(array))
