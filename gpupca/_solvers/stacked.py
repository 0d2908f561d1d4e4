"""The solver for a stack of matrices, taken a cache-sized or card-sized part at a time."""

import math
from functools import partial

import numpy as np
from array_api_compat import array_namespace

from .._backends import cuda, interchange, memory
from .._backends.cpu import CpuBackend
from .._backends.portable import Backend, Rates, spans
from .._core import rank, stacks
from .._core.arrays import EPS, Array
from .._core.spectrum import orient
from .._sources import checks
from .plan import MAX_ORDER, SQUARE_BYTES
from .problem import Request, storage_precision

#: Matrices in one call of a stacked `eigh`, whose workspace on a GPU grows with their number.
MOST_MATRICES = 4096


def stack_pays(shape: tuple[int, ...], gpu: Rates) -> bool:
    """Tell whether a stack on the host is worth sending to a GPU of these speeds."""
    order, size = min(shape[-2:]), math.prod(shape)

    def seconds(rates: Rates) -> float:
        return 2 * size * order / rates.float64 + 80 * size / rates.bandwidth

    return seconds(gpu) + 2 * cuda.trip_seconds(8 * size) < seconds(CpuBackend().rates())


def stack_memory(shape: tuple[int, ...], count: int, part: int) -> tuple[float, float]:
    """Return the bytes for the results, and for each worker that takes `part` matrices at once."""
    matrices, (rows, columns) = math.prod(shape[:-2]), shape[-2:]
    order = min(rows, columns)
    each = 32 * rows * columns + SQUARE_BYTES * order**2
    return 8.0 * matrices * (4 * count * columns + 8 * columns + 2 * order), min(
        part, matrices
    ) * each


def _workers_that_fit(backend: Backend, shape: tuple[int, ...], count: int, part: int) -> float:
    results, each = stack_memory(shape, count, part)
    if results + each * backend.workers < memory.NEGLIGIBLE:
        return np.inf
    free = backend.free_memory()
    remedy = "Pass fewer matrices at a time, or fit each with PCA, which reads it in blocks."
    if min(shape[-2:]) > MAX_ORDER:
        raise MemoryError(f"X needs eigensolves past the limit of order {MAX_ORDER:,}. {remedy}")
    if results + each > free:
        raise memory.too_large(
            "batched_pca", results + each, free, f"{remedy} {backend.memory_advice}"
        )
    return (free - results) // each


def solve_stack(backend: Backend, array: Array, request: Request) -> dict[str, Array]:
    """Return the array attributes of each matrix's PCA, in one pass with float64 products."""
    xp, count, dtype = backend.xp, request.count or 0, interchange.precision_of(array)
    *leading, rows, columns = array.shape
    divisor = rows - request.ddof
    most = min(rows - request.center, columns)
    size = min(max(2 * backend.chunk_bytes // (8 * rows * columns), 1), MOST_MATRICES)
    if backend.xp is not CpuBackend.xp:
        size = max(size // 4, 1)
    workers = _workers_that_fit(backend, tuple(array.shape), count, size)
    view = backend.view(array)
    with interchange.at_home(view):
        flat = array_namespace(view).reshape(view, (-1, rows, columns))

    def solve(span: slice, block: Array) -> tuple[Array, ...]:
        stack = backend.asarray(block, "float64")
        centred, mean, scale = stacks.centre_stack(
            xp, stack, request.center, request.standardize, dtype
        )
        products = stacks.stack_products(centred)
        squares = xp.linalg.trace(products)
        totals = backend.to_host(xp.stack([squares, xp.sum(scale, axis=1)]))
        if not np.isfinite(totals).all():
            checks.refuse_non_finite_stack(block, span.start, tuple(leading))
            raise checks.overflow()
        for index in np.flatnonzero(totals[0] < 1e-280):
            if 0 < (largest := float(xp.max(xp.abs(stack[int(index), ...])))) < 1e-130:
                raise checks.too_small(f"Matrix {span.start + index} of X", largest)
        values, axes = stacks.stack_spectra(xp, centred, products, count)
        tall = rows >= columns
        each_column = xp.linalg.diagonal(products) if tall else xp.sum(centred * centred, axis=1)
        each_column = each_column / divisor
        del products
        known = backend.to_host(values)
        doubted = stacks.stack_doubts(known, count, most, dtype)
        if doubted.size:
            exact, known = np.array(backend.to_host(axes)), np.array(known)
            hard = backend.to_host(xp.take(centred, backend.asarray(doubted), axis=0))
            known[doubted], exact[doubted] = stacks.stack_svd(hard, count, most)
            values, axes = backend.asarray(known), backend.asarray(exact)
        return values, orient(xp, axes), mean, scale, each_column

    reads = [(span, partial(flat.__getitem__, (span, ...))) for span in spans(flat.shape[0], size)]
    resident = interchange.gpu_index(array) is not None
    parts = backend.run(
        solve, reads, parallel=len(reads) > 1 and workers >= backend.workers, resident=resident
    )
    values, axes, mean, scale, each_column = (
        interchange.concatenate(list(part)) for part in zip(*parts, strict=True)
    )

    kept, total = values[:, :count], xp.sum(values, axis=1, keepdims=True)
    others = max(min(rows, columns) - count, 1)
    stored = storage_precision(backend.to_host(kept[:, 0]), divisor, dtype)
    ratios = kept / xp.where(total > 0, total, xp.ones_like(total))
    left = xp.sum(values[:, count:], axis=1) / divisor
    rounding = stacks.stack_rounding(
        xp, mean, scale, axes, kept / divisor, left / others, rows, dtype
    )
    null = rank.is_null_residual(
        xp, axes, kept / divisor, left, each_column, rounding, EPS["float64"]
    )
    noise = xp.where(null, xp.zeros_like(left), left / others)
    attributes = {
        "components_": backend.asarray(axes, dtype),
        "explained_variance_": backend.asarray(kept / divisor, stored),
        "explained_variance_ratio_": backend.asarray(ratios, dtype),
        "singular_values_": backend.asarray(xp.sqrt(kept), stored),
        "noise_variance_": backend.asarray(noise, stored),
        "mean_": mean,
        "scale_": scale,
    }
    return {name: xp.reshape(x, (*leading, *x.shape[1:])) for name, x in attributes.items()}
