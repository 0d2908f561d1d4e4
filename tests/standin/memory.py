"""Allocators and pools. They keep the accounts, while NumPy holds the values."""

import threading
from collections import defaultdict
from contextlib import contextmanager

from .runtime import current_device, machine

_thread = threading.local()


class OutOfMemoryError(MemoryError):
    pass


class Allocation:
    def __init__(self, size, pool=None):
        self.size, self.pool = size, pool

    def __del__(self):
        if self.pool is not None:
            self.pool.used -= self.size
            self.pool.spare.append(self.size)


class Memory(Allocation):
    """Straight from cudaMalloc."""


class MemoryPool:
    """It has one set of accounts for each card."""

    def __init__(self):
        self.cards = defaultdict(CardPool)

    def malloc(self, size):
        return self.cards[current_device()].malloc(size)

    def __getattr__(self, name):
        if name.startswith("_"):  # doctest looks for some, with no card present.
            raise AttributeError(name)
        return getattr(self.cards[current_device()], name)


class CardPool:
    def __init__(self):
        self.used, self.spare, self.limit = 0, [], 0
        machine.pools.append(self)

    def malloc(self, size):
        size = 1 << max(size - 1, 511).bit_length()
        try:
            self.spare.remove(size)
        except ValueError:
            if machine.held() + size > machine.capacity:
                self.free_all_blocks()
            if machine.held() + size > machine.capacity:
                raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes.") from None
            machine.allocations += 1
        self.used += size
        return Allocation(size, self)

    def free_all_blocks(self):
        self.spare.clear()

    def used_bytes(self):
        return self.used

    def free_bytes(self):
        return sum(self.spare)

    def total_bytes(self):
        return self.used + self.free_bytes()

    def get_limit(self):
        return self.limit

    def set_limit(self, size):
        self.limit = size


DEFAULT_POOL = MemoryPool()


def get_allocator():
    return getattr(_thread, "allocator", DEFAULT_POOL.malloc)


@contextmanager
def using_allocator(allocator):
    previous, _thread.allocator = get_allocator(), allocator
    try:
        yield
    finally:
        _thread.allocator = previous
