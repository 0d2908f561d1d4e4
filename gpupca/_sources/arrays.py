"""Dense arrays: in memory, memory-mapped, or in a store such as h5py or Zarr."""

from typing import Any

import numpy as np

from .._backends import interchange
from .._backends.portable import Backend
from .._core.arrays import Array
from . import checks, outputs
from .source import STORAGE_RATE, Prepare, Source, is_instance

#: Up to this many values, cutting an array into blocks would take longer than the arithmetic.
FEW_VALUES = 1 << 16


def real_array(data: Any, name: str = "X") -> Array:
    """Return the input as a sliceable array of real numbers, copied only if it is not one yet."""
    if type(data) is np.ndarray and data.dtype.kind in "fiub":
        return data
    if is_instance(data, "xarray", "DataArray"):
        data = data.data
    if is_instance(data, "dask.array", "Array"):
        raise checks.lazy(name)
    if np.ma.is_masked(data):
        where = ", column ".join(map(str, np.argwhere(data.mask)[0]))
        raise ValueError(f"{name} has masked values, first at row {where}. Drop or fill them.")
    if isinstance(data, str | bytes) or hasattr(data, "__fspath__"):
        raise TypeError(f"{name} is {data!r}, not data. Open a file first, as by np.load.")
    foreign = interchange.is_foreign(data)
    is_store = isinstance(getattr(data, "dtype", None), np.dtype) and hasattr(data, "chunks")
    array = data if foreign or is_store else np.asarray(data)
    if "complex" in interchange.dtype_name(array) or getattr(array.dtype, "kind", "") == "c":
        raise checks.not_numbers(f"Complex data not supported: {name} is complex")
    if "strided" not in str(getattr(data, "layout", "strided")) and foreign:
        raise TypeError(f"{name} is a sparse tensor. Pass a SciPy or CuPy sparse matrix instead.")
    if foreign or array.dtype.kind in "fiub" or interchange.dtype_name(array) == "bfloat16":
        return array
    if array.dtype.kind != "O" or is_store:
        content = "text" if array.dtype.kind in "UST" else array.dtype
        raise checks.not_numbers(f"{name} holds {content} values")
    if array.ndim == 1 and array.size and np.ndim(array[0]):  # A column of vectors.
        return real_array(array.tolist(), name)
    # NumPy would read "007" as 7.
    text = next((value for value in array.flat if isinstance(value, str | bytes)), None)
    if text is not None:
        raise checks.not_numbers(f"{name} holds the text {text!r}")
    return array.astype(float)


class ArraySource(Source):
    """Anything with a shape that can be sliced into dense blocks."""

    def __init__(self, data: Any) -> None:
        self.array = real_array(data)
        checks.check_matrix_shape(tuple(self.array.shape))
        self.rows, self.columns = self.array.shape
        self.dtype = interchange.precision_of(self.array)
        if isinstance(self.array, np.ndarray):
            self.mapped = data.nbytes if isinstance(data, np.memmap) else 0
            return
        if interchange.is_foreign(self.array):
            self.example = self.array
        else:  # Reading part of a stored chunk costs as much as reading all of it.
            self.alignment = tuple(self.array.chunks or (1, 1))
            self.read_rate = STORAGE_RATE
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
