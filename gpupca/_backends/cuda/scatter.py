"""Scatter matrices on a GPU: tensor cores for float32, and batched GEMM for float64.

Tensor cores truncate as they accumulate, so TF32, or a plain split into two float16 parts, biases
every variance. Here each column of a chunk is centred, scaled by a power of two to a norm under
2**12, and split into an integer H and a remainder L. Every partial sum of ``H.T @ H`` is then an
integer below 2**24, which is exact under any rounding. With ``M = H + L / 2`` the scatter is
``H.T @ H + M.T @ L + L.T @ M``, and rounding touches only its small last terms.
"""

from functools import cache
from importlib.resources import files
from typing import Any

import cupy
import numpy as np
from cupy_backends.cuda.libs import cublas

from ..._core.arrays import Array
from ..portable import spans

#: Rows in one product. More make GEMM faster, and leave fewer bits for H.
CHUNK = 8192
#: Threads that share a column of a chunk.
LANES = 64
THREADS = 128
#: The doubles in the kernels' `Grid`.
GRID_FIELDS = 6
#: A symmetric product is cut into strips of at least this many columns, to skip its lower half.
STRIP = 256
#: The diagonal may differ from its exact value by this share before the product is distrusted.
#: In a two-valued column the roundings of M and L all lean one way, and reach 2.5e-5.
DIAGONAL_TOLERANCE = 4e-5

# cudaDataType, cublasComputeType_t and cublasGemmAlgo_t. No compute type here allows TF32.
_DATA = {"float16": 2, "float32": 0, "float64": 1}
_COMPUTE = {"float32": 68, "float64": 70}
_DEFAULT_ALGORITHM = -1


def kernel_source() -> str:
    """Return the kernels' CUDA C++."""
    code = files(__package__).joinpath("kernels.cu").read_text(encoding="utf-8")
    return f"#define CHUNK {CHUNK}\n#define LANES {LANES}\n{code}"


@cache
def _kernel(name: str, device: int) -> Any:
    return cupy.RawModule(code=kernel_source()).get_function(name)


def _launch(name: str, threads: int, *arguments: Any) -> None:
    values = tuple(np.int64(x) if isinstance(x, int) else x for x in arguments)
    _kernel(name, cupy.cuda.Device().id)((-(-threads // THREADS),), (THREADS,), values)


def _gemm(left: Array, right: Array, out: Array) -> None:
    """Set ``out[b] = left[b].T @ right[b]``, with no copy. Either layout serves for the inputs."""
    batch, length, _ = left.shape
    by_column = left.strides[1] == left.itemsize and left.strides[2] >= length * left.itemsize

    def operand(stack: Array, leading_axis: int) -> tuple[int, int, int, int]:
        steps = [stride // stack.itemsize for stride in stack.strides]
        leading = max(steps[leading_axis], stack.shape[3 - leading_axis])
        return stack.data.ptr, _DATA[stack.dtype.name], leading, steps[0]

    # cuBLAS is column-major, so it is asked for the transpose, right.T @ left.
    operations = (cublas.CUBLAS_OP_N, cublas.CUBLAS_OP_T)[:: -1 if by_column else 1]
    one, zero = np.ones((), out.dtype), np.zeros((), out.dtype)
    cublas.gemmStridedBatchedEx(
        cupy.cuda.device.get_cublas_handle(),
        *operations,
        *(right.shape[2], left.shape[2], length),
        one.ctypes.data,
        *operand(right, 2 if by_column else 1),
        *operand(left, 2 if by_column else 1),
        zero.ctypes.data,
        *operand(out, 1),
        *(batch, _COMPUTE[out.dtype.name], _DEFAULT_ALGORITHM),
    )


def _upper_products(stack: Array, out: Array) -> None:
    """Set the upper triangle of each ``out[b]`` to that of ``stack[b].T @ stack[b]``."""
    width = stack.shape[2]
    for strip in spans(width, STRIP * -(-width // (4 * STRIP))):
        onward = slice(strip.start, None)
        _gemm(stack[:, :, strip], stack[:, :, onward], out[:, strip, onward])


def float64_scatter(rows: Array) -> Array:
    """Return ``rows.T @ rows``, as a batch over chunks: one narrow GEMM would idle the card."""
    if not (rows.flags.c_contiguous or rows.flags.f_contiguous):
        rows = cupy.ascontiguousarray(rows)
    length, width = rows.shape
    size = min(max(CHUNK // 4, 4 * width), length)
    batch, rest = divmod(length, size)
    products = cupy.empty((batch + bool(rest), width, width))
    _upper_products(rows[: batch * size].reshape(batch, size, width), products[:batch])
    if rest:
        _upper_products(rows[None, batch * size :], products[batch:])
    upper = cupy.triu(products.sum(axis=0))
    return upper + cupy.triu(upper, 1).T


def float32_scatter(rows: Array, shift: Array, scratch: int) -> tuple[Array, Array] | None:
    """Return the sum and the scatter of ``rows - shift``, or None if the diagonal check fails.

    `rows` is float32 with any strides. It is taken in slabs that need `scratch` bytes.
    """
    length, width = rows.shape
    per_chunk = (6 * CHUNK + 16 * LANES + 8 * _padded(width)) * _padded(width)
    total, exact = cupy.zeros((width, width)), cupy.zeros((width, 2))
    for slab in spans(length, CHUNK * max(1, scratch // per_chunk)):
        exact += _add_slab(rows[slab], shift, total)
    scatter = total + total.T
    scatter *= 0.5
    sums, squares = exact.T
    # NaN passes this check: the caller reports it as the data's fault.
    if (cupy.abs(scatter.diagonal() - squares) > DIAGONAL_TOLERANCE * squares).any():
        return None
    return sums, scatter


def _padded(width: int) -> int:
    return -(-width // 8) * 8  # Tensor cores want every dimension to be a multiple of 8.


def _add_slab(rows: Array, shift: Array, total: Array) -> Array:
    """Add the slab's products to `total`, and return each column's exact sum and sum of squares."""
    count, width = rows.shape
    row_step, column_step = (stride // rows.itemsize for stride in rows.strides)
    by_column = abs(row_step) < abs(column_step)
    matrix = (rows, count, width, row_step, column_step, int(by_column))
    chunks = -(-count // CHUNK)
    padded, length = _padded(width), min(CHUNK, -(-count // LANES) * LANES)

    sums, squares = cupy.empty((2, chunks, LANES, width))
    _launch("measure", chunks * LANES * width, *matrix, sums, squares)
    grids, exact = cupy.empty((chunks, width, GRID_FIELDS)), cupy.empty((chunks, width, 2))
    _launch("choose_grid", chunks * width, *matrix, sums, squares, shift, grids, exact)

    parts = cupy.empty((3, chunks, *((padded, length) if by_column else (length, padded))), "f2")
    high, middle, low = parts.swapaxes(2, 3) if by_column else parts
    _launch("split", chunks * LANES * padded, *matrix, padded, length, grids, high, middle, low)
    square, cross = cupy.empty((2, chunks, padded, padded), "f4")
    _upper_products(high, square)
    _gemm(middle, low, cross)
    _launch("gather", width * width, square, cross, grids, chunks, width, padded, total)
    return exact.sum(axis=0)
