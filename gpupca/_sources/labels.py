"""Column labels that are not feature names, in a form that can be compared and saved."""

from typing import Any

import numpy as np

from .._arrays.types import Host

_NUMBERS = (int, float, np.integer, np.floating)


def as_labels(values: Any) -> Host:
    """Return a new 1-D array of numbers, times or strings, and never of objects."""
    labels = np.array(values)
    if labels.dtype.kind == "O" and all(isinstance(label, _NUMBERS) for label in labels):
        labels = np.array(labels.tolist())
    if labels.dtype.kind in "fiubMmU":
        return labels
    return np.array([str(_plain(label)) for label in labels], dtype=str)


def _plain(label: Any) -> Any:
    """Unwrap NumPy's scalars, which print otherwise than Python's inside a tuple."""
    if isinstance(label, tuple):
        return tuple(map(_plain, label))
    return label.item() if isinstance(label, np.number | np.str_) else label


def coordinate_labels(data: Any) -> Host | None:
    """Return the coordinate along a 2-D DataArray's features, if it has one."""
    features = data.dims[1]
    return as_labels(data.coords[features].to_numpy()) if features in data.coords else None


def first_conflict(expected: Host, found: Host) -> int | None:
    """Return the first column at which the labels show that the features are not the same.

    Strings name their columns. Numbers and times often only count them, as in a sliding window,
    so they conflict only if they are the same ones in another order.
    """
    kinds = {"f" if x.dtype.kind in "fiub" else x.dtype.kind for x in (expected, found)}
    if len(kinds) > 1 or len(expected) != len(found):
        return None
    if expected.dtype.kind == found.dtype.kind == "f":  # One grid may be stored in two precisions.
        narrow = min(expected.dtype, found.dtype, key=lambda dtype: dtype.itemsize)
        with np.errstate(over="ignore"):
            expected, found = expected.astype(narrow), found.astype(narrow)
    differs = _differs(expected, found)
    if not differs.any():
        return None
    if kinds != {"U"} and _differs(np.sort(expected), np.sort(found)).any():
        return None
    return int(differs.argmax())


def _differs(first: Host, second: Host) -> Host:
    differs: Host = first != second
    if first.dtype.kind in "fMm":
        differs &= ~(np.isnan(first) & np.isnan(second))
    return differs
