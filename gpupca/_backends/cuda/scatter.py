"""Scatter matrices on a GPU: tensor cores for float32, and otherwise a plain batched GEMM.

Tensor cores truncate as they accumulate, so TF32, or a plain split into two float16 parts, biases
every variance. Here each column of a chunk is centred, scaled by a power of two to a norm under
2**12, and split into an integer H and a remainder L. Every partial sum of ``H.T @ H`` is then an
integer below 2**24, which is exact under any rounding. With ``M = H + L / 2`` the scatter is
``H.T @ H + M.T @ L + L.T @ M``, and rounding touches only its small last terms.

Where float32 data needs a float64 scatter, as in a stream, each value is instead written as four
such integers (Ozaki's scheme). All ten of their products are exact, so the result is the float64
scatter of values that moved by at most 1e-7 of their column's deviation.
"""

import math
from itertools import combinations_with_replacement

import cupy
import numpy as np
from cupy_backends.cuda.libs import cublas

from ..._arrays.types import Array, spans
from ..._core import accuracy
from .kernels import CHUNK, LANES, SLICES, launch, matrix_arguments

#: Rows in one plain float32 product. cuBLAS sums them in a single run, which gathers a bias.
FLOAT32_RUN = 512
#: The doubles in the kernels' `Grid`.
GRID_FIELDS = 6
#: A symmetric product is cut into strips of at least this many columns, to skip its lower half.
STRIP = 256
MOST_STRIPS = 4

# cudaDataType, cublasComputeType_t and cublasGemmAlgo_t. No compute type here allows TF32.
_DATA = {"float16": 2, "float32": 0, "float64": 1}
_COMPUTE = {"float32": 68, "float64": 70}
_DEFAULT_ALGORITHM = -1


def _gemm(left: Array, right: Array, out: Array) -> None:
    """Set ``out[b] = left[b].T @ right[b]``, with no copy. Either layout serves for the inputs."""
    batch, length, _ = left.shape
    by_column = left.strides[1] == left.itemsize and left.strides[2] >= length * left.itemsize

    def operand(stack: Array, leading_axis: int) -> tuple[int, int, int, int]:
        steps = [stride // stack.itemsize for stride in stack.strides]
        leading = max(steps[leading_axis], stack.shape[3 - leading_axis])
        return stack.data.ptr, _DATA[stack.dtype.name], leading, steps[0]

    # cuBLAS is column-major, so it is asked for the transpose, right.T @ left.
    plain, transposed = cublas.CUBLAS_OP_N, cublas.CUBLAS_OP_T
    operations = (transposed, plain) if by_column else (plain, transposed)
    one, zero = np.ones((), out.dtype), np.zeros((), out.dtype)
    cublas.gemmStridedBatchedEx(
        cupy.cuda.device.get_cublas_handle(),
        *operations,
        right.shape[2],
        left.shape[2],
        length,
        one.ctypes.data,
        *operand(right, 2 if by_column else 1),
        *operand(left, 2 if by_column else 1),
        zero.ctypes.data,
        *operand(out, 1),
        batch,
        _COMPUTE[out.dtype.name],
        _DEFAULT_ALGORITHM,
    )


def _upper_products(stack: Array, out: Array) -> None:
    """Set the upper triangle of each ``out[b]`` to that of ``stack[b].T @ stack[b]``."""
    width = stack.shape[2]
    for strip in spans(width, STRIP * math.ceil(width / (MOST_STRIPS * STRIP))):
        onward = slice(strip.start, None)
        _gemm(stack[:, :, strip], stack[:, :, onward], out[:, strip, onward])


def plain_scatter(rows: Array, scratch: int) -> Array:
    """Return ``rows.T @ rows`` in float64, from a batch of products in the rows' own precision.

    One narrow GEMM would idle the card. Each batch of products takes `scratch` bytes at most.
    """
    if not (rows.flags.c_contiguous or rows.flags.f_contiguous):
        rows = cupy.ascontiguousarray(rows)
    length, width = rows.shape
    run = FLOAT32_RUN if rows.dtype == np.float32 else max(CHUNK // 4, 4 * width)
    total = None
    for slab in spans(length, run * max(1, scratch // (rows.itemsize * width * width))):
        part = _upper_sum(rows[slab], min(run, slab.stop - slab.start))
        total = part if total is None else cupy.add(total, part, out=total)
    launch("mirror", width * width, total, width, 0)
    return total


def _upper_sum(rows: Array, run: int) -> Array:
    """Return a float64 matrix whose upper triangle is the scatter's."""
    length, width = rows.shape
    batch, rest = divmod(length, run)
    products = cupy.empty((batch + bool(rest), width, width), rows.dtype)
    _upper_products(rows[: batch * run].reshape(batch, run, width), products[:batch])
    if rest:
        _upper_products(rows[None, batch * run :], products[batch:])
    if len(products) == 1 and rows.dtype == np.float64:
        return products[0]
    return products.sum(axis=0, dtype="float64")


def tensor_core_scatter(
    rows: Array, shift: Array, scratch: int, *, sliced: bool = False
) -> tuple[Array, Array] | None:
    """Return the sum and the scatter of ``rows - shift``, or None if the diagonal check fails.

    `rows` is float32 with any strides. It is taken in slabs that need `scratch` bytes. `sliced`
    asks for exact products, and gives None too for values near the bottom of float32's range.
    """
    length, width = rows.shape
    n_planes = SLICES if sliced else 3
    per_chunk = (2 * n_planes * CHUNK + 16 * LANES + 8 * _padded(width)) * _padded(width)
    scatter = cupy.zeros((width, width))
    exact = cupy.empty((math.ceil(length / CHUNK), width, 2))
    for chunks in spans(len(exact), max(1, scratch // per_chunk)):
        slab = rows[chunks.start * CHUNK : chunks.stop * CHUNK]
        grids = _choose_grids(slab, shift, exact[chunks])
        if sliced:
            _add_sliced(slab, grids, shift, scatter)
        else:
            _add_split(slab, grids, scatter)
    launch("mirror", width * width, scatter, width, 1)
    totals, diagonal = exact.sum(axis=0), scatter.diagonal().copy()
    squares = totals.get()[:, 1]
    below_the_grid = (squares > 0) & (squares < accuracy.TENSOR_CORE_SQUARES)
    # NaN passes this check: the caller reports it as the data's fault.
    wrong = np.abs(diagonal.get() - squares) > accuracy.TENSOR_CORE_DIAGONAL * squares
    if np.where(below_the_grid, sliced, wrong).any():
        return None
    return totals[:, 0], scatter


def _padded(width: int) -> int:
    return 8 * math.ceil(width / 8)  # Tensor cores want every dimension to be a multiple of 8.


def _choose_grids(rows: Array, shift: Array, exact: Array) -> Array:
    """Return each chunk's grids, and set its `exact` sums and sums of squares."""
    chunks, width, matrix = len(exact), rows.shape[1], matrix_arguments(rows)
    sums, squares = cupy.empty((2, chunks, LANES, width))
    launch("measure", chunks * LANES * width, *matrix, sums, squares)
    grids = cupy.empty((chunks, width, GRID_FIELDS))
    launch("choose_grid", chunks * width, *matrix, sums, squares, shift, grids, exact)
    return grids


def _planes(rows: Array, chunks: int, count: int) -> Array:
    """Return float16 arrays of shape (count, chunks, length, padded), laid out as the rows are."""
    padded, length = _padded(rows.shape[1]), min(CHUNK, LANES * math.ceil(len(rows) / LANES))
    if matrix_arguments(rows)[-1]:
        return cupy.empty((count, chunks, padded, length), "f2").swapaxes(2, 3)
    return cupy.empty((count, chunks, length, padded), "f2")


def _add_split(rows: Array, grids: Array, total: Array) -> None:
    """Add a slab's products of H, M and L to `total`."""
    (chunks, width, _), matrix = grids.shape, matrix_arguments(rows)
    high, middle, low = _planes(rows, chunks, 3)
    _, length, padded = high.shape
    launch("split", chunks * LANES * padded, *matrix, padded, length, grids, high, middle, low)
    square, cross = cupy.empty((2, chunks, padded, padded), "f4")
    _upper_products(high, square)
    _gemm(middle, low, cross)
    launch("gather", width * width, square, cross, grids, chunks, width, padded, total)


def _add_sliced(rows: Array, grids: Array, shift: Array, total: Array) -> None:
    """Add a slab's products of every two digits to `total`."""
    (chunks, width, _), matrix = grids.shape, matrix_arguments(rows)
    digits = _planes(rows, chunks, SLICES)
    _, _, length, padded = digits.shape
    layout = padded, length, grids, shift, digits[0].size
    launch("slice", chunks * LANES * padded, *matrix, *layout, digits)
    products = cupy.empty((chunks, padded, padded), "f4")
    for pair in combinations_with_replacement(range(SLICES), 2):
        _gemm(digits[pair[0]], digits[pair[1]], products)
        launch("gather_digits", width * width, products, grids, chunks, width, padded, *pair, total)
