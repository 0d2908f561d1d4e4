"""A back end's speeds and sizes."""

from dataclasses import dataclass
from functools import cache
from math import inf

#: Up to this share of a matrix's eigenpairs are quicker to find alone than with all the others.
SUBSET_SHARE = 1 / 4


@dataclass(frozen=True)
class Rates:
    """Rough speeds, for choosing between solvers and devices. Only their ratios matter.

    Parameters
    ----------
    float32, float64 : float
        Operations a second in a large matrix product.
    scatter : float
        The same for a float32 scatter, counting ``n * p * p``.
    sparse : float
        The same for a float32 sparse-by-dense product.
    bandwidth : float
        Bytes a second from the device's memory.
    eigh_cubic, eigh_linear : float
        `eigh` of order p takes ``eigh_cubic * p**3 + eigh_linear * p`` seconds.
    eigh_subset : float
        The share of that time which a few leading pairs take.
    latency : float
        Seconds of calls and waits in one step of an iteration.

    Examples
    --------
    >>> from dataclasses import replace
    >>> from gpupca.backends import Backend, Tuning
    >>> class FastScatter(Backend):
    ...     tuning = Tuning(rates=replace(Backend().rates(), scatter=1e13))
    """

    float32: float
    float64: float
    scatter: float
    sparse: float
    bandwidth: float
    eigh_cubic: float
    eigh_linear: float
    eigh_subset: float
    latency: float


@cache
def cpu_rates(cores: int) -> Rates:
    """Return the speeds of this many AVX2 cores."""
    return Rates(
        float32=85e9 * cores,
        float64=41e9 * cores,
        scatter=78e9 * cores,
        sparse=4.4e9 * cores,
        bandwidth=14e9 * cores**0.8,
        eigh_cubic=1.7e-10 / cores**0.5,
        eigh_linear=1e-5,
        eigh_subset=0.45,
        latency=3e-4,
    )


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """The sizes and thresholds by which a back end's work is cut up and planned.

    Parameters
    ----------
    block_bytes : int
        A block is the unit of reading, threading and merging. Larger ones cost memory, and delay
        an interrupt.
    chunk_bytes : int
        A chunk is the part of a block that is centred at once. It should fit the cache.
    product_rows : int
        The most rows that a chunk takes on, so that adding up its p x p product is cheap beside it.
    merge_rows : int
        The most rows that a block takes on, so that merging its p x p result is cheap beside it.
    threaded_operations : float
        Below this many operations in a pass, starting threads costs more than they save.
    blas_operations : float
        Below this many, a pass that is mostly products is left to BLAS's own threads. Those spin
        for a tenth of a second after any call, and would slow workers for all of such a pass.
    float32_operations, float32_saving : float
        float32 products are tried only in a fit of more operations than the first, and if they
        should save more than the second's share of its time. Otherwise an escalation would cost
        more than they gain.
    stack_chunks : float
        The chunks' worth of matrices that `batched_pca` takes at once.
    stack_matrices : int
        The most matrices that it takes at once. A stacked `eigh`'s workspace grows with them.
    tries_a_sample : bool
        Whether to look at a sample of the rows on the host, to skip a pass that would fail.
    narrow_integers : bool
        Whether `shifted_sums` multiplies 8-bit integers at float32's speed.
    int16_gain : float
        The speed of `dithered_sums`, and of 8-bit integers, as a multiple of a float32 scatter's.
    sparse_product_cost : float
        If `shifted_sums` multiplies sparse rows' stored values alone, the operations of a dense
        float64 scatter that each such product is worth.
    dithered_rows : int
        With fewer rows, the noise of `dithered_sums` would not average out enough.
    rates : Rates or None
        Speeds to plan with, in place of the back end's own estimate.

    Examples
    --------
    >>> from gpupca.backends import Backend, Tuning
    >>> class Frugal(Backend):
    ...     tuning = Tuning(block_bytes=1 << 20, chunk_bytes=1 << 20)
    """

    block_bytes: int = 1 << 27
    chunk_bytes: int = 1 << 27
    product_rows: int = 4096
    merge_rows: int = 16384
    threaded_operations: float = 1.5e8
    blas_operations: float = 0
    float32_operations: float = 2e7
    float32_saving: float = 0.2
    stack_chunks: float = 0.5
    stack_matrices: int = 1024
    tries_a_sample: bool = False
    narrow_integers: bool = False
    int16_gain: float = 1
    sparse_product_cost: float = inf
    dithered_rows: int = 4000
    rates: Rates | None = None
