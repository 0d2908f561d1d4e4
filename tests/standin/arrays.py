"""Device arrays: NumPy's arithmetic behind CuPy's restrictions."""

import contextlib
import inspect
import operator
from types import SimpleNamespace

import numpy as np

from .memory import get_allocator
from .runtime import COMPUTE, Device, current_device, machine

REAL = {}
_READS_BACK = {"nonzero", "flatnonzero", "eigh", "svd", "qr"}
_MOVES = {"copy", "take", "reshape", "concat", "concatenate", "ascontiguousarray", "swapaxes"}


def wrap(value, inputs=()):
    if isinstance(value, np.ndarray | np.generic):
        values = np.asarray(value)
        for given in inputs:
            if isinstance(given, ndarray) and np.may_share_memory(given.values, values):
                return ndarray(values, current_device(), given.memory)
        return ndarray(values, current_device(), get_allocator()(values.nbytes))
    if isinstance(value, tuple | list):
        return tuple(wrap(part, inputs) for part in value)
    return value


def unwrap(value):
    if isinstance(value, ndarray):
        assert value.device.id == current_device(), "an array of another device"
        COMPUTE.drain()
        machine.read(value.values)
        return value.values
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(value, tuple | list):
        return type(value)(unwrap(part) for part in value)
    return value


def flushed(value):
    """CuPy's kernels take float32's subnormal values for 0."""
    if machine.flush and isinstance(value, np.ndarray) and value.dtype == np.float32:
        subnormal = (np.abs(value) < np.finfo("f4").tiny) & (value != 0)
        return np.where(subnormal, np.float32(0), value) if subnormal.any() else value
    return value


def on_device(function, real=None):
    signature = None
    if inspect.isfunction(real):
        with contextlib.suppress(ValueError):
            signature = inspect.signature(real)

    def call(*args, **kwargs):
        if signature is not None:
            signature.bind(*args, **kwargs)
        machine.launch()
        values, options = unwrap(args), {k: unwrap(v) for k, v in kwargs.items()}
        moves = function.__name__ in _MOVES or function.__name__.startswith("__i")
        if function.__name__ == "astype":
            moves = values[0].dtype == (values[1:] or [options["dtype"]])[0]
        with np.errstate(all="ignore"):
            if moves:
                result = function(*values, **options)
            else:
                result = flushed(function(*map(flushed, values), **options))
        if function.__name__ in _READS_BACK:
            machine.wait()
        return wrap(result, args)

    call.__name__ = function.__name__
    return call


class ndarray:
    __array_ufunc__ = None
    __hash__ = None

    def __init__(self, values, device, memory):
        assert values.dtype.isnative, "CuPy holds native byte order only"
        assert values.dtype.char in "?bhilqBHILQeEfdFD", f"Unsupported dtype {values.dtype}"
        self.values, self.device, self.memory = values, Device(device), memory

    def __getattr__(self, name):
        if name.startswith("_") or not hasattr(REAL["ndarray"], name):
            raise AttributeError(name)
        member = getattr(self.values, name)
        if name in ("T", "mT"):
            return ndarray(member, self.device, self.memory)
        if callable(member):
            return lambda *args, **kwargs: on_device(getattr(np.ndarray, name))(
                self, *args, **kwargs
            )
        return member

    @property
    def data(self):
        return SimpleNamespace(ptr=self.values.ctypes.data, mem=self.memory)

    def __getitem__(self, index):
        view = np.asarray(self.values[unwrap(index)])
        return (
            ndarray(view, self.device, self.memory)
            if view.base is not None
            else wrap(unwrap(self)[unwrap(index)])
        )

    def __setitem__(self, index, value):
        machine.launch()
        unwrap(self)[unwrap(index)] = unwrap(value)

    def __len__(self):
        return len(self.values)

    def __iter__(self):
        return (self[index] for index in range(len(self)))

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __array_function__(self, function, types, args, kwargs):
        return on_device(function)(*args, **kwargs)

    def __dlpack_device__(self):
        return 2, self.device.id

    def __dlpack__(self, **options):
        return self

    def get(self, out=None):
        assert self.device.id == current_device(), "the copy would be on another card's stream"
        machine.downloaded += self.values.nbytes
        COMPUTE.synchronize()
        out = np.empty(self.shape, self.dtype) if out is None else out
        assert (out.shape, out.dtype, out.flags.c_contiguous) == (self.shape, self.dtype, True)
        np.copyto(out, self.values)
        return out

    def set(self, host, stream):
        assert (host.shape, host.dtype) == (self.shape, self.dtype)
        assert host.flags["C" if self.flags.c_contiguous else "F"], "set would copy on the host"
        assert any(np.may_share_memory(host, memory) for memory in machine.pinned), "not pinned"
        machine.uploaded += host.nbytes
        stream.queue.append(lambda: np.copyto(self.values, host))


for _kind in (bool, int, float):
    setattr(ndarray, f"__{_kind.__name__}__", lambda self, kind=_kind: kind(self.get()))
for _name in ["lt", "le", "gt", "ge", "eq", "ne", "neg", "abs", "invert"]:
    setattr(ndarray, f"__{_name}__", on_device(getattr(operator, f"__{_name}__")))
for _name in ["add", "sub", "mul", "truediv", "pow", "matmul", "and", "or"]:
    for _form in ("", "r", "i"):
        _special = f"__{_form}{_name}__"
        setattr(ndarray, _special, on_device(getattr(np.ndarray, _special)))


def from_dlpack(source):
    array = source.__dlpack__()
    machine.watch(array.values)
    return array


def array(source, dtype=None, copy=True, order="K"):
    if isinstance(source, ndarray):
        if source.device.id == current_device():
            values = np.array(unwrap(source), dtype, copy=copy or None, order=order)
            if values is source.values:
                return source
            if values.dtype != source.dtype:
                values = flushed(np.array(flushed(source.values), dtype, order=order))
            machine.launch()
            return wrap(values)
        assert source.flags.c_contiguous or source.flags.f_contiguous, "strided peer copy"
        COMPUTE.drain()
        machine.launch()
        machine.watch(source.values)
        machine.read(source.values)
        return wrap(np.array(source.values, dtype, order=order))
    values = np.array(source, dtype, order=order)
    machine.uploaded += values.nbytes
    return wrap(values)


def asarray(source, dtype=None, order="K"):
    return array(source, dtype, copy=False, order=order)


def empty(shape, dtype=float, order="C"):
    dtype = np.dtype(dtype)
    return wrap(np.full(shape, np.nan if dtype.kind == "f" else 113, dtype, order))
