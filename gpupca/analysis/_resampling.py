"""What the resampling methods share: their rows and their seeds."""

from typing import Any

import numpy as np

from .._arrays import interchange
from .._arrays.types import Array, spans
from .._backends.choice import host_backend
from .._core.spectrum import private_generator, seed_of
from .._estimators.shaping import Reshaping, Shaping
from .._runners.kept import copy_rows
from .._sources.source import Source

#: Small matrices are drawn in stacks of this many values, which stay in the cache.
STACK_VALUES = 1 << 17


def shaping_for(feature_axes: Any) -> Shaping:
    return Shaping() if feature_axes is None else Reshaping(feature_axes, None)


def in_memory(source: Source) -> Array:
    """Return a copy of the rows on the host, dense or CSR, with NaN for their gaps."""
    blocks = copy_rows(source, host_backend(), 0, np.ones(source.n_columns, bool))
    return interchange.stack_rows([interchange.to_host(block) for block in blocks])


def seeded_parts(count: int, at_once: int, random_state: Any) -> list[tuple[slice, Any]]:
    """Cut the draws into parts, each with its own generator, so that threads change nothing."""
    parts = spans(count, max(at_once, 1))
    return list(zip(parts, private_generator(seed_of(random_state)).spawn(len(parts)), strict=True))
