"""The array types that the package speaks of."""

import sys
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

#: An array of any library. The Array API has no common static type.
type Array = Any
#: A NumPy array: eigenvalues, per-column statistics and other small results.
type Host = np.ndarray[Any, np.dtype[Any]]
type Precision = Literal["float32", "float64"]
#: Which rows or columns a block holds, and how to read it.
type Read = tuple[slice, Callable[[], Array]]

EPS: dict[Precision, float] = {"float32": 2.0**-23, "float64": 2.0**-52}
#: NumPy takes a fifth of a microsecond to parse a name, which adds up in a call on one row.
DTYPES: dict[Precision | None, Any] = {
    "float32": np.dtype("f4"),
    "float64": np.dtype("f8"),
    None: None,
}
BYTES: dict[Precision, int] = {"float32": 4, "float64": 8}


def is_sparse(array: Array) -> bool:
    """Tell whether this is a SciPy or CuPy sparse matrix."""
    return hasattr(array, "tocsr")


def is_instance(value: Any, module: str, name: str) -> bool:
    """Test for an optional library's class, without importing a library that is not in use."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def wider(first: Precision, second: Precision) -> Precision:
    """Return the precision that holds the values of both."""
    return first if first == second else "float64"


def broadcasts_to(shape: tuple[int, ...], target: tuple[int, ...]) -> bool:
    """Say whether a shape has all the target's axes, each of the same length or of length 1."""
    lengths = zip(shape, target, strict=False)
    return len(shape) == len(target) and all(found in (1, wanted) for found, wanted in lengths)


def spans(length: int, size: int) -> list[slice]:
    """Cut ``range(length)`` into slices of `size`, the last one shorter."""
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def odd_stride(length: int, size: int) -> int:
    """Return the stride of a sample of about `size`. An even one could follow a pattern."""
    stride = length // size
    return stride if stride % 2 else stride + 1


def all_in_range(indices: Host, limit: int) -> bool:
    """Tell whether all these integers are in ``range(limit)``, in one pass."""
    unsigned = indices.view(indices.dtype.str.replace("i", "u"))  # Negative ones become huge.
    return not indices.size or int(unsigned.max()) < min(limit, np.iinfo(indices.dtype).max + 1)
