"""Sparse device matrices, on SciPy's."""

import numpy as np
import scipy.sparse

from . import arrays

REAL = {}


def _wrap(value):
    if scipy.sparse.issparse(value):
        matrix = object.__new__(CLASSES[f"{value.format}_matrix"])
        matrix.values = value
        return matrix
    return arrays.wrap(value)


def _unwrap(value):
    return value.values if isinstance(value, spmatrix) else arrays.unwrap(value)


class spmatrix:
    def __init__(self, source, shape=None):
        host = scipy.sparse.issparse(source)
        build = getattr(scipy.sparse, type(self).__name__)
        self.values = build(source if host else _unwrap(source), shape=shape, copy=host)
        assert self.values.dtype.char in "?fdFD", "Only bool, float and complex are supported"

    def __getattr__(self, name):
        if name.startswith("_") or not (
            name in ("data", "indices", "indptr") or hasattr(REAL["matrix"], name)
        ):
            raise AttributeError(name)
        member = getattr(self.values, name)
        if name in ("shape", "dtype"):
            return member
        if callable(member):
            return lambda *args: _wrap(member(*map(_unwrap, args)))
        return _wrap(member)

    def get(self):
        return self.values.copy()

    def __getitem__(self, index):
        return _wrap(self.values[_unwrap(index)])

    def __sub__(self, other):
        return _wrap(self.values - other.values)

    def __matmul__(self, other):
        self.values.sum_duplicates()  # As CuPy does, in place.
        return _wrap(np.asarray(self.values @ arrays.unwrap(other)))


CLASSES = {name: type(name, (spmatrix,), {}) for name in ("csr_matrix", "csc_matrix", "coo_matrix")}
CLASSES["spmatrix"] = spmatrix
