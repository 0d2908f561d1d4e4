"""The solver for a stack of matrices, taken a cache-sized or card-sized part at a time."""

from collections.abc import Callable, Iterator
from functools import partial
from math import inf
from typing import NamedTuple

import numpy as np
from array_api_compat import array_namespace

from .._arrays import dtypes, interchange
from .._arrays.types import Array, Host, Precision, spans
from .._core import accuracy, stacks
from .._core.backend import Backend
from .._core.spectrum import orient
from .._plan import costs
from .._plan.options import Options
from .._plan.plan import Machine, shortage
from .._sources import checks


class StackSpectra(NamedTuple):
    """float64 arrays with one entry for each matrix."""

    #: All the squared singular values, and the wanted axes.
    values: Array
    axes: Array
    mean: Array
    scale: Array
    #: Each column's sum of squares, after centring and scaling.
    squares: Array


def solve_stack(
    backend: Backend, array: Array, weights: Host | None, options: Options
) -> StackSpectra:
    """Decompose each matrix, in one pass with float64 products, and by an SVD where they fail.

    `weights` has one row for each matrix.
    """
    shape, stored = tuple(array.shape), dtypes.precision_of(array)
    solve = partial(_solve_part, backend, options, stored, shape[:-2], weights)
    parts = map_parts(backend, array, options, solve, matrices_at_once(backend, shape))
    return StackSpectra(
        *(interchange.concatenate(list(field)) for field in zip(*parts, strict=True))
    )


def map_parts[T](
    backend: Backend,
    array: Array,
    options: Options,
    function: Callable[[slice, Array], T],
    at_once: int,
) -> Iterator[T]:
    """Apply a function to parts of the stack, of shape (at_once, n, p), in threads if they fit."""
    shape, view = tuple(array.shape), backend.view(array)
    n_workers = _workers_that_fit(backend, shape, options.count or 0, at_once)
    with interchange.at_home(view):
        flat = array_namespace(view).reshape(view, (-1, *shape[-2:]))
    reads = [
        (span, partial(flat.__getitem__, (span, ...))) for span in spans(flat.shape[0], at_once)
    ]
    long = len(reads) > 1 and n_workers >= backend.workers()
    return backend.run(
        function, reads, long=long, resident=interchange.gpu_index(array) is not None
    )


def matrices_at_once(backend: Backend, shape: tuple[int, ...]) -> int:
    """Return how many matrices of a stack make one part."""
    part_bytes = backend.tuning.stack_chunks * backend.chunk_bytes()
    that_fit = int(part_bytes // (8 * shape[-2] * shape[-1]))
    return min(max(that_fit, 1), backend.tuning.stack_matrices)


def _solve_part(
    backend: Backend,
    options: Options,
    stored: Precision,
    leading: tuple[int, ...],
    all_weights: Host | None,
    span: slice,
    block: Array,
) -> StackSpectra:
    xp, count, (_, n_rows, n_columns) = backend.xp, options.count or 0, block.shape
    stack = backend.asarray(block, "float64")
    weights = None if all_weights is None else all_weights[span]
    rows, mean, scale = stacks.standardize_stack(
        xp,
        stack,
        None if weights is None else backend.asarray(weights[:, :, None]),
        stored,
        center=options.center,
        standardize=bool(options.standardize),
        scale_factor=_scale_factor(backend, options, weights, n_rows),
    )
    products = stacks.stack_products(rows)
    totals, scales = backend.to_host(xp.stack([xp.linalg.trace(products), xp.sum(scale, axis=1)]))
    if not np.isfinite([totals, scales]).all():
        checks.refuse_non_finite_stack(block, span.start, leading, weights)
        raise accuracy.overflow()
    for index in np.flatnonzero(totals < accuracy.UNDERFLOWED_SQUARES):
        largest = float(xp.max(xp.abs(stack[int(index), ...])))
        if 0 < largest < accuracy.UNDERFLOWING_VALUE:
            raise accuracy.too_small(f"Matrix {span.start + index} of X", largest)

    values, axes = stacks.stack_spectra(xp, rows, products, count)
    tall = n_rows >= n_columns
    squares = (
        xp.asarray(xp.linalg.diagonal(products), copy=True) if tall else xp.sum(rows * rows, axis=1)
    )
    del products
    n_live = np.full(block.shape[0], n_rows) if weights is None else np.count_nonzero(weights, 1)
    most_rank, host_values = np.minimum(n_live - options.center, n_columns), backend.to_host(values)
    doubted = accuracy.doubted_in_stack(host_values, count, most_rank, stored)
    if doubted.size:
        host_values, host_axes = np.array(host_values), np.array(backend.to_host(axes))
        hard = backend.to_host(xp.take(rows, backend.asarray(doubted), axis=0))
        host_values[doubted], host_axes[doubted] = stacks.stack_svd(hard, count, most_rank[doubted])
        values, axes = backend.asarray(host_values), backend.asarray(host_axes)
    return StackSpectra(values, orient(xp, axes), mean, scale, squares)


def _scale_factor(backend: Backend, options: Options, weights: Host | None, n_rows: int) -> Array:
    if options.standardize != "correlation":
        return 1.0
    weight, _, divisor = stacks.weight_totals(weights, n_rows, options.ddof)
    return backend.asarray(np.sqrt(weight / divisor)[:, None, None])


def _workers_that_fit(backend: Backend, shape: tuple[int, ...], count: int, at_once: int) -> float:
    results, each = costs.stack_memory(shape, count, at_once)
    machine = Machine.of(backend, results + each * backend.workers())
    if machine.free_memory == inf:
        return inf
    if results + each > machine.free_memory:
        remedy = "Pass fewer matrices at a time, or fit each with PCA, which reads it in blocks."
        raise shortage("batched_pca", results + each, machine, remedy)
    return (machine.free_memory - results) // each
