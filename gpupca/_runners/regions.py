"""Where an array's values lie: in memory, in a file, or in a data set of a store."""

import mmap
import os
import posixpath
from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from .._arrays.addresses import addresses, owns_memory
from .._arrays.types import Array, Host

#: Candidates that NumPy may try in telling whether strided regions meet. The problem is NP-hard.
OVERLAP_WORK = 10**6


@dataclass(frozen=True)
class Region:
    """Strided bytes in a space of addresses. A data set is a space of one byte."""

    space: Hashable
    start: int = 0
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    itemsize: int = 1

    def meets(self, other: "Region") -> bool:
        """Tell whether the two may have a byte in common."""
        if self.space != other.space:
            return False
        try:
            return np.shares_memory(self._outline(), other._outline(), OVERLAP_WORK)
        except np.exceptions.TooHardError:
            return True

    def _outline(self) -> Host:
        """Return an array with these addresses. Reading or printing it would crash."""
        interface = {
            "version": 3,
            "data": (self.start + 1, True),  # NumPy refuses address 0, where a file starts.
            "shape": self.shape,
            "strides": self.strides,
            "typestr": f"|V{self.itemsize}",
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface))


def in_memory(array: Array) -> Region:
    """Return a dense array's addresses. CUDA's are in the same space as the host's."""
    start, strides, itemsize = addresses(array)
    return Region(os.getpid(), start, tuple(array.shape), strides, itemsize)


def in_hdf5(dataset: Any) -> Iterator[Region]:
    """Yield an h5py data set under each name that another handle or a memory map may have."""
    import h5py

    path, place = dataset.file.filename, h5py.h5o.get_info(dataset.id)
    yield Region((os.getpid(), place.fileno, place.addr))
    file = _identity(path)
    if file is None:
        return
    yield Region((file, dataset.name or place.addr))
    if dataset.is_virtual:
        for part in dataset.virtual_sources():
            other = file if part.file_name == "." else _identity(Path(path).parent / part.file_name)
            yield Region((other, posixpath.join("/", part.dset_name)))
    elif dataset.id.get_storage_size() and (offset := dataset.id.get_offset()) is not None:
        yield Region(file, offset, shape=(dataset.nbytes,), strides=(1,))


def in_zarr(array: Any) -> Region:
    """Return a Zarr array's folder, or else its address in its store."""
    root = getattr(array.store, "root", None) or getattr(array.store, "path", None) or array.store
    path = posixpath.join(str(root), array.path).rstrip("/")
    return Region(_identity(path) or path)


def _identity(path: str | Path) -> Hashable | None:
    """Return what all of a file's paths and links have in common, or None for no such file."""
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return None
    return (status.st_dev, status.st_ino) if status.st_ino else Path(path).resolve()


class Maps:
    """The files behind this process's memory, as they are at one moment."""

    def __init__(self) -> None:
        self._listed = cache(_listed_maps)

    def in_file(self, array: Array, *, written: bool) -> Iterator[Region]:
        """Yield the part of a file that an array shows or, if `written`, that it would change."""
        if owns_memory(array):
            return
        region, owner = in_memory(array), array
        while isinstance(getattr(owner, "base", None), np.ndarray):
            owner = owner.base
        if isinstance(owner, np.memmap) and isinstance(owner.base, mmap.mmap):
            file = _identity(owner.filename) if owner.filename else None
            if file is not None:
                if not (written and owner.mode == "c"):
                    start = owner.offset + region.start - owner.ctypes.data
                    yield replace(region, space=file, start=start)
                return
        for mapped, shared, offset, inode, path in self._listed():
            if region.start in mapped and (shared or not written):
                start = offset + region.start - mapped.start
                yield replace(region, space=_identity(path) or inode, start=start)


def _listed_maps() -> list[tuple[range, bool, int, str, str]]:
    """Ask Linux for the maps that NumPy did not make: PyTorch's, Arrow's and shared memory."""
    listed = []
    with suppress(OSError):
        for line in os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines():
            span, access, offset, disk, inode, *path = line.split(maxsplit=5)
            if inode != "0" and path:
                first, last = (int(address, 16) for address in span.split("-"))
                shared = access.endswith("s")
                name = f"{disk} {inode}"  # All that is left of a deleted file.
                listed.append((range(first, last), shared, int(offset, 16), name, path[0]))
    return listed
