"""Dense arrays: in main memory, memory-mapped, or on a device."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from .._arrays import dtypes, interchange
from .._arrays.types import Array, Host, odd_stride
from .._core.backend import Backend
from . import checks, containers
from .dense import dense_array
from .source import Source


def real_array(data: Any, name: str = "X") -> Array:
    """Return the input as an array of real numbers in memory, copied only if it is not one yet."""
    if type(data) is np.ndarray and data.dtype.kind in "fiub":
        return data
    array = dense_array(data, name)
    checks.refuse_masked(array, 0, name)
    return array


def host_array(data: Any, name: str) -> Host:
    """Do as `real_array`, and return the array in NumPy. Even a lazy one is small enough."""
    data = containers.unwrap(data)
    data = interchange.to_host(data) if interchange.is_foreign(data) else data
    array: Host = interchange.to_host(real_array(data, name))
    return array


@dataclass(frozen=True, kw_only=True, eq=False)
class ArraySource(Source):
    """An array of real numbers, of NumPy or of another Array API library."""

    array: Array

    @classmethod
    def open(cls, array: Array, *, mapped: bool = False) -> Self:
        checks.check_matrix_shape(tuple(array.shape))
        return cls(
            array=array,
            n_rows=array.shape[0],
            n_columns=array.shape[1],
            precision=dtypes.precision_of(array),
            example=array,
            mapped_bytes=array.nbytes if mapped else 0,
        )

    def read(self, span: slice, axis: int) -> Array:
        return self.array[:, span] if axis else self.array[span, :]

    def is_plain(self) -> bool:
        array = self.array
        if not isinstance(array, np.ndarray):
            return False
        return bool(array.dtype == self.precision and array.itemsize in array.strides)

    def holds_bytes(self) -> bool:
        return dtypes.holds_bytes(self.array)

    def sample(self, n_rows: int) -> Array:
        length = self.array.shape[0]
        return self.array[:: odd_stride(length, min(n_rows, length)), :]

    def prepared(self, backend: Backend, axis: int) -> Self:
        in_numpy = isinstance(self.array, np.ndarray)
        return self if in_numpy else replace(self, array=backend.view(self.array))

    def screened(self, check: Callable[[Any], None]) -> Self:
        check(self.array)  # An unknown kind of X shows its memory only once it is converted.
        return self
