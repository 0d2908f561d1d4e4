"""What it takes to fill the gaps of some rows anew, when more rows move their columns' means."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from .._arrays.types import Array, Host
from .backend import Backend


@dataclass(frozen=True)
class Gaps:
    """Let M mark the observed values, and Z be the centred rows, which are 0 elsewhere."""

    #: Marks the columns that have a gap.
    columns: Host
    #: The weight of each column's observed values.
    observed: Host
    #: Beside a scatter, the weighted ``Z.T @ M`` and ``M.T @ M``.
    cross: Array | None = None
    pairs: Array | None = None

    @classmethod
    def of(cls, moments: Any) -> Self:
        """Return the gaps of some moments. For complete rows, each matrix is one number."""
        n_columns, weight = len(moments.anchor), moments.weight
        return moments.gaps or cls(np.zeros(n_columns, bool), np.full(n_columns, weight), 0, weight)


def merged_fields(own: Any, other: Any, backend: Backend) -> dict[str, Any]:
    """Merge two `Moments` by Chan's update, with a weight for each column and for each pair."""
    first, second = Gaps.of(own), Gaps.of(other)
    observed, is_heavier = first.observed + second.observed, first.observed >= second.observed
    distance = (other.anchor - own.anchor) + (other.offset - own.offset)
    distance = distance * (first.observed > 0) * (second.observed > 0)
    distance /= np.where(observed > 0, observed, 1)
    # From each side's means to the joint ones.
    own_move, other_move = distance * second.observed, -distance * first.observed
    added = first.observed * own_move**2 + second.observed * other_move**2
    scatter = cross = pairs = None
    if own.scatter is not None:
        ours = _recentred(own.scatter, first, backend.asarray(own_move))
        theirs = _recentred(other.scatter, second, backend.asarray(other_move))
        scatter, cross, pairs = (a + b for a, b in zip(ours, theirs, strict=True))
    return {
        "anchor": np.where(is_heavier, own.anchor, other.anchor),
        "offset": np.where(is_heavier, own.offset + own_move, other.offset + other_move),
        "squares": own.squares + added + other.squares,
        "scatter": scatter,
        "energy": own.energy + added + other.energy,
        "gaps": Gaps(first.columns | second.columns, observed, cross, pairs),
    }


def _recentred(scatter: Array, gaps: Gaps, move: Array) -> tuple[Array, Array, Array]:
    """Return the scatter, `cross` and `pairs` about means that are greater by `move`."""
    cross = gaps.cross - move[:, None] * gaps.pairs
    return scatter - gaps.cross * move - move[:, None] * cross.T, cross, gaps.pairs
