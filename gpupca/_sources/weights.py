"""Weights as users give them: their number, their values, and the errors for both."""

from typing import Any

import numpy as np

from .._arrays.types import Host
from .._core.accuracy import WEIGHT_RANGE
from .arrays import host_array
from .source import Source


def with_weights(source: Source, sample_weight: Any) -> tuple[Source, Host | None]:
    """Return a float64 weight for each row, and the source, whose rows are counted for that."""
    if sample_weight is None:
        return source, None
    source = source.counted()
    weights = np.asarray(host_array(sample_weight, "sample_weight"), float)
    if weights.ndim == 0 and source.n_rows is not None:
        weights = np.full(source.n_rows, weights)
    if weights.ndim != 1 or source.n_rows not in (None, len(weights)):
        raise wrong_weight_count(weights, source.n_rows)
    return source, checked_weight_values(weights)


def checked_weight_values(weights: Host, name: str = "sample_weight") -> Host:
    """Return weights of any shape, if they are finite, not negative, and in range."""
    for index in np.argwhere(~(np.isfinite(weights) & (weights >= 0)))[:1]:
        raise ValueError(
            f"{name}{index.tolist()} is {weights[tuple(index)]}. Pass finite weights of 0 or more."
        )
    least, most = WEIGHT_RANGE
    if weights.any() and not least < weights.max() < most:
        raise ValueError(
            f"The largest {name} is {weights.max():g}, outside {least:g} to {most:g}. Rescale."
        )
    return weights


def check_weight_count(weights: Host | None, rows: int | None) -> None:
    """Refuse weights that do not match the rows, if both are known."""
    if weights is not None and rows not in (None, len(weights)):
        raise wrong_weight_count(weights, rows)


def wrong_weight_count(weights: Any, rows: int | str | None) -> ValueError:
    """Return the error for weights that do not match the rows."""
    return ValueError(
        f"sample_weight has shape {weights.shape}, and X has {rows} rows. Pass one weight a row."
    )


def no_weight() -> ValueError:
    """Return the error for data in which no row counts."""
    return ValueError("X has 0 sample(s) of non-zero weight. Pass at least one non-zero weight.")
