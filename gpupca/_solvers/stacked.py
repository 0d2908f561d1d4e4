"""The solver for a stack of matrices, taken a cache-sized or card-sized part at a time."""

import math
from functools import partial

import numpy as np
from array_api_compat import array_namespace

from .._backends import cuda, interchange
from .._backends.cpu import CpuBackend
from .._backends.portable import Backend, Rates, spans
from .._core import stacks
from .._core.arrays import Array
from .._sources import checks
from .problem import Request, storage_precision

#: Matrices in one call of a stacked `eigh`, whose workspace on a GPU grows with their number.
MOST_MATRICES = 4096


def stack_pays(shape: tuple[int, ...], gpu: Rates) -> bool:
    """Tell whether a stack on the host is worth sending to a GPU of these speeds."""
    order, size = min(shape[-2:]), math.prod(shape)

    def seconds(rates: Rates) -> float:
        return 2 * size * order / rates.float64 + 80 * size / rates.bandwidth

    return seconds(gpu) + 2 * cuda.trip_seconds(8 * size) < seconds(CpuBackend().rates())


def solve_stack(backend: Backend, array: Array, request: Request) -> dict[str, Array]:
    """Return the array attributes of each matrix's PCA, in one pass with float64 products."""
    xp, count, dtype = backend.xp, request.count or 0, interchange.precision_of(array)
    *leading, rows, columns = array.shape
    view = backend.view(array)
    with interchange.at_home(view):
        flat = array_namespace(view).reshape(view, (-1, rows, columns))

    def solve(span: slice, block: Array) -> tuple[Array, ...]:
        stack = backend.asarray(block, "float64")
        centred, mean, scale = stacks.centre_stack(xp, stack, request.center, request.standardize)
        products = stacks.stack_products(centred)
        squares = xp.linalg.trace(products)
        totals = backend.to_host(xp.stack([squares, xp.sum(scale, axis=1)]))
        if not np.isfinite(totals).all():
            checks.refuse_non_finite_stack(block, span.start, tuple(leading))
            raise checks.overflow()
        for index in np.flatnonzero(totals[0] < 1e-280):
            if 0 < (largest := float(xp.max(xp.abs(stack[int(index), ...])))) < 1e-130:
                raise checks.too_small(f"Matrix {span.start + index} of X", largest)
        return (*stacks.stack_spectra(xp, centred, products, count), mean, scale)

    size = min(max(2 * backend.chunk_bytes // (8 * rows * columns), 1), MOST_MATRICES)
    if backend.xp is not CpuBackend.xp:
        size = max(size // 4, 1)
    reads = [(span, partial(flat.__getitem__, (span, ...))) for span in spans(flat.shape[0], size)]
    resident = interchange.gpu_index(array) is not None
    parts = backend.run(solve, reads, parallel=len(reads) > 1, resident=resident)
    values, axes, mean, scale = (
        interchange.concatenate(list(part)) for part in zip(*parts, strict=True)
    )

    kept, total = values[:, :count], xp.sum(values, axis=1, keepdims=True)
    divisor, others = rows - request.ddof, max(min(rows, columns) - count, 1)
    stored = storage_precision(backend.to_host(kept[:, 0]), divisor, dtype)
    ratios = kept / xp.where(total > 0, total, xp.ones_like(total))
    attributes = {
        "components_": backend.asarray(axes, dtype),
        "explained_variance_": backend.asarray(kept / divisor, stored),
        "explained_variance_ratio_": backend.asarray(ratios, dtype),
        "singular_values_": backend.asarray(xp.sqrt(kept), stored),
        "noise_variance_": backend.asarray(
            xp.sum(values[:, count:], axis=1) / (divisor * others), stored
        ),
        "mean_": mean,
        "scale_": scale,
    }
    return {name: xp.reshape(x, (*leading, *x.shape[1:])) for name, x in attributes.items()}
