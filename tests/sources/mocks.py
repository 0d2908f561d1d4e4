"""Stand-ins for the containers of libraries that the tests do not install."""

import threading

import numpy as np


class Store:
    """A chunked array that counts how often each chunk is decoded."""

    def __init__(self, values, chunks):
        self.values, self.chunks = values, chunks
        self.shape, self.dtype = values.shape, values.dtype
        self.decoded = np.zeros(-(-np.array(self.shape) // chunks), int)

    def __getitem__(self, index):
        part = self.values[index].copy()
        if part.size:
            touched = (
                slice(span.start // size, -(-span.stop // size))
                for span, size in zip(index, self.chunks, strict=True)
            )
            self.decoded[tuple(touched)] += 1
        return part


class Variable:
    """As netCDF4's: slices come back masked and scaled, and only one thread may ask for them."""

    def __init__(self, values, scale_factor=None, chunking="contiguous"):
        self.values, self.scale_factor = np.ma.array(values), scale_factor
        self.shape, self.dtype = values.shape, values.dtype
        self.chunking, self.thread = lambda: chunking, threading.get_ident()
        self.largest_read = 0

    def __getitem__(self, index):
        assert threading.get_ident() == self.thread
        part = self.values[index].copy()
        if self.scale_factor is not None:
            part = part * self.scale_factor
        self.largest_read = max(self.largest_read, part.size)
        return part

    def __array__(self, dtype=None, copy=None):
        return self[...]

    def __len__(self):
        return self.shape[0]

    def __getattr__(self, name):
        raise (KeyError if name in ("variables", "groups") else AttributeError)(name)


class Annotated:
    """As AnnData: any index gives another of its kind."""

    def __init__(self, X):
        self.X, self.shape, self.indexed = X, X.shape, 0

    def __len__(self):
        return self.shape[0]

    def __getitem__(self, index):
        self.indexed += 1
        assert self.indexed < 10, "it is being walked"
        return self


class Indexed:
    """A map-style data set, which has a length and never raises IndexError."""

    def __init__(self, items):
        self.items = items

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.items[index % len(self.items)]
