"""How much main memory a job may use, and the error for one that needs more."""

import os

from . import cgroups

#: A job below this size is not worth the system calls that measure free memory.
NEGLIGIBLE_BYTES = 1 << 26


def host_memory() -> int:
    """Return the bytes that can still be allocated, within this process's caps."""
    import psutil

    process = psutil.Process(os.getpid())
    usage, limits = process.memory_info(), [psutil.virtual_memory().available]
    if psutil.LINUX:
        cap = process.rlimit(psutil.RLIMIT_AS)[0]
        if cap != psutil.RLIM_INFINITY:
            limits.append(cap - usage.vms)
        limits += cgroups.headrooms()  # psutil sees only the whole machine.
    return max(int(min(limits)), 0)


def too_large(job: str, needed: float, free: float, remedy: str) -> MemoryError:
    """Return the error for a job that cannot fit."""
    sizes = f"about {needed / 1e9:,.2f} GB, and {free / 1e9:,.2f} GB is free"
    return MemoryError(f"{job} needs {sizes}. {remedy.strip()}")
