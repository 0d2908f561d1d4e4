"""The array types that the package speaks of, and what the core asks of a back end."""

from typing import Any, Literal, Protocol, TypeAlias

import numpy as np

#: An array of any library. The Array API has no common static type.
Array: TypeAlias = Any
#: A NumPy array: eigenvalues, per-column statistics and other small results.
Host: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Precision: TypeAlias = Literal["float32", "float64"]

EPS: dict[Precision, float] = {"float32": 2.0**-23, "float64": 2.0**-52}


def is_sparse(array: Array) -> bool:
    """Tell whether this is a SciPy or CuPy sparse matrix."""
    return hasattr(array, "tocsr")


class Device(Protocol):
    """The part of a back end that the core uses. `Backend` documents each method."""

    xp: Any

    def asarray(self, array: Array, dtype: Precision | None = None) -> Array: ...
    def to_host(self, array: Array) -> Host: ...
    def densify(self, block: Array) -> Array: ...
    def subtract(self, rows: Array, shift: Array | None, dtype: Precision) -> Array: ...
    def matmul(self, left: Array, right: Array) -> Array: ...
    def scatter(self, rows: Array) -> Array: ...
    def squares(self, rows: Array) -> Array: ...
    def add_outer(self, total: Array, root: Host, sign: int, term: Array | None = None) -> None: ...
    def triangle(self, rows: Array) -> Array: ...
    def eigh(self, matrix: Array, count: int) -> tuple[Host, Array]: ...
