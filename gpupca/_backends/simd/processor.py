"""The vector instructions that this processor has."""

from typing import NamedTuple

from numpy._core._multiarray_umath import __cpu_features__


class Target(NamedTuple):
    """A set of instructions to compile for."""

    name: str
    #: The 32-bit values in a vector.
    lanes: int
    #: By LLVM's names.
    features: str


_AVX512 = "+avx2,+fma,+avx512f,+avx512bw,+avx512dq,+avx512vl"
#: Each with the features that NumPy must have found. The best comes last.
_TARGETS = [
    (Target("AVX2", 8, "+avx2,+fma"), ["AVX2", "FMA3"]),
    (Target("AVX-512", 16, _AVX512), ["AVX512_SKX"]),
    (Target("AVX-512 with VNNI", 16, f"{_AVX512},+avx512vnni,+fast-dpwssd"), ["AVX512_CLX"]),
]


def targets() -> list[Target]:
    """List those that this processor and operating system can run."""
    return [target for target, needed in _TARGETS if all(map(__cpu_features__.get, needed))]
