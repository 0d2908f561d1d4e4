"""Dense arrays: in main memory, memory-mapped, or on a device."""

from typing import Any

import numpy as np

from .._backends import interchange
from .._backends.portable import Backend
from .._core.arrays import Array
from . import checks, outputs
from .dense import dense_array
from .source import Prepare, Source

#: Up to this many values, cutting an array into blocks would take longer than the arithmetic.
FEW_VALUES = 1 << 16


def real_array(data: Any, name: str = "X") -> Array:
    """Return the input as an array of real numbers in memory, copied only if it is not one yet."""
    if type(data) is np.ndarray and data.dtype.kind in "fiub":
        return data
    array = dense_array(data, name)
    checks.refuse_masked(array, 0, name)
    return array


class ArraySource(Source):
    """An array of real numbers, of NumPy or of another Array API library."""

    def __init__(self, array: Array, *, mapped: bool = False) -> None:
        checks.check_matrix_shape(tuple(array.shape))
        self.array = array
        self.rows, self.columns = array.shape
        self.dtype = interchange.precision_of(array)
        if mapped:
            self.mapped = array.nbytes
        if not isinstance(array, np.ndarray):
            self.example = array
            self._views: dict[Backend, Array] = {}

    def read(self, backend: Backend, span: slice, axis: int) -> Array:
        array = self.array
        if array is self.example:
            if backend not in self._views:
                self._views[backend] = backend.view(array)
            array = self._views[backend]
        return array[:, span] if axis else array[span, :]

    def map(
        self, backend: Backend, prepare: Prepare, tail: tuple[int, ...], out: Any = None
    ) -> Any:
        array = self.array
        few = type(array) is np.ndarray and len(array) * max(self.columns, *tail, 1) <= FEW_VALUES
        if not (few and out is None and backend.xp is np):
            return super().map(backend, prepare, tail, out)
        scores = prepare(backend, self.dtype, array.size)(array)
        result = outputs.checked(backend, scores, array, self.dtype, self.first_row)
        return np.ascontiguousarray(result)
