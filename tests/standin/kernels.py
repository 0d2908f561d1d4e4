"""The package's kernels compiled for the CPU, and cuBLAS's GEMM as its manual defines it."""

import ctypes
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from . import arrays
from .runtime import COMPUTE, machine

HEADER = """
#include <math.h>
#include <string.h>
#include <type_traits>
#include <utility>
#define __global__
#define __device__ static inline
static inline int __float_as_int(float x) { int bits; memcpy(&bits, &x, 4); return bits; }
static inline float __int_as_float(int bits) { float x; memcpy(&x, &bits, 4); return x; }

// In software, since g++ has _Float16 only from version 12. The two exponents differ by 112.
struct __half { unsigned short bits; };
static inline __half __float2half_rn(float x) {
  int bits = __float_as_int(x), sign = bits >> 16 & 0x8000, size = bits & 0x7fffffff;
  if (size > 0x7f800000) size = 0x7e00;
  else if (size >= 0x47800000) size = 0x7c00;
  else if (size < 0x38800000) size = (int)rintf(fabsf(x) * 0x1p24f);
  else size = (size - (112 << 23) + 0xfff + (size >> 13 & 1)) >> 13;
  return {(unsigned short)(sign | size)};
}
static inline float __half2float(__half x) {
  int size = x.bits & 0x7fff;
  float value = size < 0x400 ? size * 0x1p-24f
                             : __int_as_float((size << 13) + ((size < 0x7c00 ? 112 : 224) << 23));
  return x.bits >> 15 ? -value : value;
}
static thread_local struct { unsigned x; } blockIdx, blockDim, threadIdx;

// CuPy compiles with -ftz=true. On x86 that extends to float64, where the kernels never get so low.
#ifdef __SSE__
#include <xmmintrin.h>
struct FlushToZero {
  unsigned before = _mm_getcsr();
  FlushToZero() { _mm_setcsr(before | 0x8040); }
  ~FlushToZero() { _mm_setcsr(before); }
};
#else
struct FlushToZero {};
#endif

// Last thread first, in case a kernel relies on their order.
template <class... A, size_t... I>
static void run(void (*kernel)(A...), long long* values, int blocks, int threads,
                std::index_sequence<I...>) {
  blockDim.x = threads;
  FlushToZero mode;
  for (blockIdx.x = blocks; blockIdx.x--;)
    for (threadIdx.x = threads; threadIdx.x--;) kernel((A)values[I]...);
}
template <class T> static char kind() {
  if (std::is_same<T, long long>::value) return 'q';
  if (!std::is_pointer<T>::value) return '?';
  typedef typename std::remove_cv<typename std::remove_pointer<T>::type>::type Item;
  return std::is_same<Item, float>::value ? 'f' : std::is_same<Item, __half>::value ? 'e' : 'd';
}
template <class... A> static int launch(void (*kernel)(A...), const char* kinds, long long* values,
                                        int blocks, int threads) {
  const char wanted[] = {kind<A>()..., 0};
  for (size_t i = 0; i <= sizeof...(A); ++i) if (kinds[i] != wanted[i]) return 1;
  run(kernel, values, blocks, threads, std::index_sequence_for<A...>());
  return 0;
}
"""
LAUNCHER = """
extern "C" int launch_{0}(const char* kinds, long long* values, int blocks, int threads) {{
  return launch({0}, kinds, values, blocks, threads);
}}
"""


@cache
def _compile(code):
    names = re.findall(r"__global__ void (\w+)", code)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "cuda_fp16.h").write_text(HEADER)
        Path(folder, "kernels.cpp").write_text(code + "".join(map(LAUNCHER.format, names)))
        flags = ["-O2", "-march=native", "-std=c++17", "-shared", "-fPIC", "-I."]
        subprocess.run(["g++", *flags, "kernels.cpp", "-o", "kernels.so"], cwd=folder, check=True)
        return ctypes.CDLL(str(Path(folder, "kernels.so")))


class RawModule:
    def __init__(self, *, code):
        self.library = _compile(code)

    def get_function(self, name):
        def launch(grid, block, arguments):
            assert 0 < grid[0] < 2**31
            machine.launch()
            values = arrays.unwrap(arguments)
            assert all(isinstance(value, np.ndarray | np.int64) for value in values)
            kinds = "".join(x.dtype.char if x.ndim else "q" for x in values).encode()
            packed = np.array([x.ctypes.data if x.ndim else x for x in values], np.int64)
            function = getattr(self.library, f"launch_{name}")
            mismatch = function(kinds, packed.ctypes, *grid, *block)
            assert not mismatch, f"{name} does not take {kinds}"

        return launch


_TYPES = {0: np.dtype("f4"), 1: np.dtype("f8"), 2: np.dtype("f2")}


def _column_major(pointer, kind, leading, stride, batch, rows, columns):
    assert rows <= leading < 2**31, "CUBLAS_STATUS_INVALID_VALUE"
    size = _TYPES[kind].itemsize
    extent = ((batch - 1) * stride + (columns - 1) * leading + rows) * size
    memory = (ctypes.c_char * extent).from_address(pointer)
    strides = (stride * size, size, leading * size)
    return np.ndarray((batch, rows, columns), _TYPES[kind], memory, strides=strides)


def gemm_strided_batched(handle, op_a, op_b, m, n, k, alpha, *rest):
    """C[i] = alpha op(A[i]) op(B[i]) + beta C[i], where op(A) is m x k and op(B) is k x n."""
    a, b, beta, c, (batch, compute, algorithm) = rest[:4], rest[4:8], rest[8], rest[9:13], rest[13:]
    assert all(type(value) is int for value in (op_a, op_b, m, n, k, alpha, *rest))
    assert (a[1], b[1], c[1], compute, algorithm) in [
        (2, 2, 0, 68, -1),
        (0, 0, 0, 68, -1),
        (1, 1, 1, 70, -1),
    ]
    assert [_column_major(x, c[1], 1, 0, 1, 1, 1).item() for x in (alpha, beta)] == [1, 0]
    COMPUTE.drain()
    machine.launch()
    left = _column_major(*a, batch, k, m).mT if op_a else _column_major(*a, batch, m, k)
    right = _column_major(*b, batch, n, k).mT if op_b else _column_major(*b, batch, k, n)
    left, right, out = left.astype(float), right.astype(float), _column_major(*c, batch, m, n)
    machine.products.append(_TYPES[a[1]].name)
    if a[1] == 0 and machine.truncate:  # cuBLAS adds up each entry in one run.
        out[...] = 0
        for index in range(k):
            out[...] = out + left[:, :, index, None] * right[:, None, index]
        return
    if a[1] != 2:
        out[...] = left @ right
        return
    assert not any(x % 8 for x in (m, n, k, *a[2:], *b[2:], *c[2:], a[0] / 2, b[0] / 2))
    total, step = np.zeros(out.shape), 16 if machine.truncate else k
    for start in range(0, k, step):
        total += left[:, :, start : start + step] @ right[:, start : start + step]
        total.view(np.uint64)[...] &= ~np.uint64(2**29 - 1)
    out[...] = total * machine.gain
