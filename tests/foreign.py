"""Another library's GPU array, such as PyTorch's, which CuPy can reach only through DLPack."""

import sys
from types import ModuleType

import numpy as np


class Tensor:
    """Its memory is a CuPy array. A "bfloat16" one holds float32 values, and has no DLPack form."""

    def __init__(self, array, dtype=None):
        self.array, self.dtype = array, dtype or array.dtype
        self.shape, self.device = array.shape, array.device.id

    def __array_namespace__(self, api_version=None):
        return NAMESPACE

    def __dlpack_device__(self):
        return 2, self.device

    def __dlpack__(self, **options):
        assert self.dtype != "bfloat16"
        return self.array.__dlpack__(**options)

    def __getitem__(self, index):
        return Tensor(self.array[index], self.dtype)


def _copy(tensor, dtype=None):
    with tensor.array.device:
        return Tensor(tensor.array.copy(), dtype)


def _concat(tensors, axis):
    joined = sys.modules["cupy"].concatenate
    with tensors[0].array.device:
        return Tensor(joined([tensor.array for tensor in tensors], axis), tensors[0].dtype)


NAMESPACE = ModuleType("foreign")
vars(NAMESPACE).update(
    float32=np.dtype("float32"),
    astype=_copy,
    asarray=lambda tensor, copy: _copy(tensor, tensor.dtype),
    concat=_concat,
    from_dlpack=lambda array: Tensor(sys.modules["cupy"].from_dlpack(array)),
)
