"""Finding whether the vector back end can run. llvmlite is imported only when it is wanted."""

from functools import cache
from importlib.util import find_spec

from ..._core.backend import Backend
from .processor import targets

#: A fit that should take fewer seconds than this would not repay compiling the kernels.
SHORTEST_JOB = 0.025


@cache
def obstacle() -> str | None:
    """Return why the vector back end is not used, and what to do; or None."""
    if not targets():
        return "It needs an x86-64 processor with AVX2."
    if find_spec("llvmlite") is None:
        return 'It needs llvmlite. In a checkout, run `pip install ".[simd]"`.'
    return None


def open_backend() -> Backend:
    """Return the back end for the best instructions that the processor has. It must be usable."""
    from .backend import SimdBackend

    return SimdBackend()
