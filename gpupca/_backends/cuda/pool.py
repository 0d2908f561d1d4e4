"""A GPU's memory, which gpupca shares with PyTorch, JAX, RMM and the caller's own CuPy code.

Calls work in a pool of their own. CuPy's default pool would keep their memory where no other
framework can reach it, and the allocator that ``import cuml`` installs is unpooled or managed.
"""

from collections.abc import Callable
from typing import Any

import cupy

type Allocator = Callable[[int], Any]

#: Bytes that stay in the pool between calls, so that small ones never wait for cudaMalloc.
RESERVE = 1 << 25

_pool = cupy.cuda.MemoryPool()


def allocate(callers: Allocator, size: int) -> Any:
    """Allocate from gpupca's pool, or else from the caller's, which may hold all that is free."""
    try:
        return _pool.malloc(size)
    except MemoryError as error:
        try:
            return callers(size)
        except (MemoryError, cupy.cuda.runtime.CUDARuntimeError):  # Each allocator has its own.
            raise error from None


def allocate_alone(callers: Allocator, size: int) -> Any:
    """Allocate memory that goes straight back to the card when it is freed, if the card has it."""
    try:
        return cupy.cuda.MemoryPointer(cupy.cuda.Memory(size), 0)
    except cupy.cuda.runtime.CUDARuntimeError:
        return allocate(callers, size)


def is_overgrown() -> bool:
    """Tell whether the pool holds more of the current GPU than it may keep between calls."""
    return bool(_pool.total_bytes() > RESERVE)


def release() -> None:
    """Give the pool's unused memory back to the current GPU, if it holds too much."""
    if is_overgrown():
        _pool.free_all_blocks()


def free_bytes(callers: Allocator) -> int:
    """Return what `allocate` can still find on the current GPU, within the caller's pool limit."""
    free = int(cupy.cuda.runtime.memGetInfo()[0] + _pool.free_bytes())
    theirs: Any = getattr(callers, "__self__", None)
    if not hasattr(theirs, "free_bytes"):
        return free
    free += theirs.free_bytes()
    # A limit of 0 means none.
    if limit := theirs.get_limit():
        free = min(free, limit - theirs.used_bytes() - _pool.used_bytes())
    return max(free, 0)
