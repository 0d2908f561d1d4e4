"""Sparse device matrices, on SciPy's."""

import numpy as np
import scipy.sparse

from . import arrays
from .runtime import Device, current_device

REAL = {}


def _wrap(value):
    if scipy.sparse.issparse(value):
        matrix = object.__new__(CLASSES[f"{value.format}_matrix"])
        matrix.values, matrix.home = value, current_device()
        return matrix
    return arrays.wrap(value)


def _unwrap(value):
    return value.values if isinstance(value, spmatrix) else arrays.unwrap(value)


class spmatrix:
    def __init__(self, source, shape=None):
        self.home = current_device()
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

        def call(*args):
            assert self.home == current_device(), "a matrix of another device"
            return _wrap(member(*map(_unwrap, args)))

        if callable(member):
            return call
        with Device(self.home):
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


def sparse_to_dense(matrix):
    assert matrix.values.has_canonical_format
    assert matrix.values.nnz
    return _wrap(matrix.values.toarray(order="F"))


CLASSES = {name: type(name, (spmatrix,), {}) for name in ("csr_matrix", "csc_matrix", "coo_matrix")}
CLASSES["spmatrix"] = spmatrix
