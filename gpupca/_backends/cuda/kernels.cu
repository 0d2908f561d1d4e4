// Exact casts, steps on symmetric matrices, and a float32-accurate scatter from float16 tensor-core
// products, whose method scatter.py explains. One module compiles in a fraction of the time that
// CuPy's own kernels for the same work would.
//
// The caller defines the constants. Rows are taken CHUNK at a time, and LANES threads
// share each column of a chunk. No kernel uses barriers or shared memory, so that the tests can
// run the threads one after another on a CPU.
#include <cuda_fp16.h>

typedef long long count;

// The input, with strides in elements.
#define MATRIX const float* __restrict__ x, count rows, count columns, count row_step, \
               count column_step, count by_column

__device__ count thread_index() { return (count)blockIdx.x * blockDim.x + threadIdx.x; }

// CuPy compiles with -ftz=true, under which a cast flushes float32's subnormal values to 0. They
// are multiples of 2^-149, so they are moved as integers.
__device__ double to_double(float stored) {
  int bits = __float_as_int(stored), size = bits & 0x7fffffff;
  return size < 0x800000 ? (bits < 0 ? -size : size) * 0x1p-149 : (double)stored;
}

// The two casts have a thread per value.
extern "C" __global__ void widen(MATRIX, count shifted, const double* shift, double* out) {
  count index = thread_index();
  if (index >= rows * columns) return;
  count row = by_column ? index % rows : index / columns;
  count column = by_column ? index / rows : index % columns;
  double value = to_double(x[row * row_step + column * column_step]);
  out[index] = shifted ? value - shift[column] : value;
}

extern "C" __global__ void narrow(const double* x, count size, float* out) {
  count index = thread_index();
  if (index >= size) return;
  double value = x[index];
  if (fabs(value) < 0x1p-126) {
    int multiple = (int)rint(fabs(value) * 0x1p149);
    out[index] = __int_as_float(value < 0 ? multiple | ~0x7fffffff : multiple);
  } else {
    out[index] = (float)value;
  }
}

// Makes a matrix symmetric: the average of its triangles, or else its upper one. A thread per entry.
extern "C" __global__ void mirror(double* matrix, count order, count averaged) {
  count index = thread_index(), i = index / order, j = index % order;
  if (i >= j) return;
  double value = averaged ? 0.5 * (matrix[index] + matrix[j * order + i]) : matrix[index];
  matrix[index] = matrix[j * order + i] = value;
}

// total += sign * outer(root, root), and += term if there is one. A thread per entry.
extern "C" __global__ void add_outer(double* total, count order, const double* root, count sign,
                                     count has_term, const double* term) {
  count index = thread_index(), i = index / order, j = index % order;
  if (i >= order) return;
  total[index] += sign * root[i] * root[j] + (has_term ? term[index] : 0.0);
}

struct Place { count chunk, lane, column; };

// Neighbouring threads take neighbouring addresses, whichever way the input is laid out.
__device__ Place locate(count columns, count by_column) {
  count index = thread_index(), within = index % (LANES * columns);
  Place place;
  place.chunk = index / (LANES * columns);
  place.lane = by_column ? within % LANES : within / columns;
  place.column = by_column ? within / LANES : within % columns;
  return place;
}

// Each lane's sum and sum of squares about the chunk's first row. A thread per lane and column.
extern "C" __global__ void measure(MATRIX, double* sums, double* squares) {
  Place at = locate(columns, by_column);
  count first = at.chunk * CHUNK;
  if (first >= rows) return;
  count end = first + CHUNK < rows ? first + CHUNK : rows;
  const float* column = x + at.column * column_step;
  double pivot = to_double(column[first * row_step]), sum = 0, square = 0;
#pragma unroll 8
  for (count row = first + at.lane; row < end; row += LANES) {
    double value = to_double(column[row * row_step]) - pivot;
    sum += value;
    square += value * value;
  }
  count slot = (at.chunk * LANES + at.lane) * columns + at.column;
  sums[slot] = sum;
  squares[slot] = square;
}

// What the later kernels need to know of one column of one chunk.
struct Grid {
  double scale, inverse;  // A power of two and its reciprocal; both 0 for a constant column.
  double centre;          // The integer nearest the scaled mean.
  double off_centre;      // The mean minus centre / scale.
  double off_shift;       // The mean minus the caller's shift.
  double rows;
};

// Chooses each grid, and adds up the exact sum and sum of squares about `shift`, for each chunk.
// A thread per chunk and column.
extern "C" __global__ void choose_grid(MATRIX, const double* sums, const double* squares,
                                       const double* shift, Grid* grids, double* exact) {
  count index = thread_index(), chunk = index / columns, column = index % columns;
  count first = chunk * CHUNK;
  if (first >= rows) return;
  double length = first + CHUNK < rows ? CHUNK : rows - first, sum = 0, square = 0;
  for (count lane = 0; lane < LANES; ++lane) {
    sum += sums[(chunk * LANES + lane) * columns + column];
    square += squares[(chunk * LANES + lane) * columns + column];
  }
  double pivot = to_double(x[first * row_step + column * column_step]), offset = sum / length;
  double spread = square - sum * offset;
  double mean = (float)(pivot + offset), slip = (pivot - mean) + offset;
  Grid grid = {0, 0, 0, 0, (pivot - shift[column]) + offset, length};
  if (spread > 0) {
    // Rounding to the grid adds at most sqrt(CHUNK) to the norm, which must stay under 2^12.
    double room = (4090 - sqrt((double)CHUNK)) / sqrt(spread + length * slip * slip);
    int exponent = (int)fmax(-126.0, fmin(126.0, floor(log2(room))));
    grid.scale = ldexp(1.0, exponent);
    grid.inverse = ldexp(1.0, -exponent);
    grid.centre = rint(mean * grid.scale);
    grid.off_centre = (pivot - grid.centre * grid.inverse) + offset;
  }
  grids[index] = grid;
  exact[2 * index] = length * grid.off_shift;
  exact[2 * index + 1] = spread + length * grid.off_shift * grid.off_shift;
}

// Writes each scaled, centred value as high + low, in the input's orientation and padded with
// zeros. A thread per lane and padded column.
extern "C" __global__ void split(MATRIX, count padded, count length, const Grid* grids,
                                 __half* high, __half* middle, __half* low) {
  Place at = locate(padded, by_column);
  count first = at.chunk * CHUNK;
  if (first >= rows) return;
  bool real = at.column < columns;
  float scale = real ? grids[at.chunk * columns + at.column].scale : 0;
  float centre = real ? grids[at.chunk * columns + at.column].centre : 0;
  count base = at.chunk * length * padded + (by_column ? at.column * length : at.column);
#pragma unroll 8
  for (count row = at.lane; row < length; row += LANES) {
    float whole = 0, part = 0;
    if (real && first + row < rows) {
      // Exact: the scale is a power of two, and the differences are small.
      float scaled = x[(first + row) * row_step + at.column * column_step] * scale;
      float nearest = rintf(scaled), integer = nearest - centre;
      whole = __half2float(__float2half_rn(integer));
      part = (scaled - nearest) + (integer - whole);
    }
    count slot = base + row * (by_column ? 1 : padded);
    high[slot] = __float2half_rn(whole);
    middle[slot] = __float2half_rn(whole + 0.5f * part);
    low[slot] = __float2half_rn(part);
  }
}

// Unscales the chunks' products and adds them to `total`, whose symmetric part is the scatter.
// Only the upper triangle of `square` is read. A thread per entry.
extern "C" __global__ void gather(const float* square, const float* cross, const Grid* grids,
                                  count chunks, count columns, count padded, double* total) {
  count index = thread_index(), i = index / columns, j = index % columns;
  if (i >= columns) return;
  double sum = 0;
  for (count chunk = 0; chunk < chunks; ++chunk) {
    Grid a = grids[chunk * columns + i], b = grids[chunk * columns + j];
    count slot = (chunk * padded + i) * padded + j;
    double product = 2.0 * cross[slot];
    if (j >= i) product += (j > i ? 2.0 : 1.0) * square[slot];
    sum += product * a.inverse * b.inverse
           + a.rows * (a.off_shift * b.off_shift - a.off_centre * b.off_centre);
  }
  total[index] += sum;
}

// Writes each centred value in fixed point, as SLICES whole digits of SLICE_BITS each, in split's
// layout. Each digit's norm is under 2^12, like the first one's.
// A thread per lane and padded column.
extern "C" __global__ void slice(MATRIX, count padded, count length, const Grid* grids,
                                 const double* shift, count plane, __half* digits) {
  Place at = locate(padded, by_column);
  count first = at.chunk * CHUNK;
  if (first >= rows) return;
  const int unit = 1 << (SLICE_BITS * (SLICES - 1));
  bool real = at.column < columns;
  double scale = real ? grids[at.chunk * columns + at.column].scale * unit : 0;
  double mean = real ? grids[at.chunk * columns + at.column].off_shift + shift[at.column] : 0;
  count base = at.chunk * length * padded + (by_column ? at.column * length : at.column);
  for (count row = at.lane; row < length; row += LANES) {
    int rest = 0;
    if (scale > 0 && first + row < rows) {
      double value = to_double(x[(first + row) * row_step + at.column * column_step]);
      rest = (int)rint((value - mean) * scale);
    }
    count slot = base + row * (by_column ? 1 : padded);
#pragma unroll
    for (int digit = 0; digit < SLICES; ++digit) {
      int place = unit >> (SLICE_BITS * digit);
      __half whole = __float2half_rn(rintf((float)rest / place));
      digits[digit * plane + slot] = whole;
      rest -= (int)__half2float(whole) * place;
    }
  }
}

// Unscales the chunks' products of two digits and adds them to `total`, whose symmetric part is the
// scatter. The first pair brings the chunks' means with it. A thread per entry.
extern "C" __global__ void gather_digits(const float* products, const Grid* grids, count chunks,
                                         count columns, count padded, count left, count right,
                                         double* total) {
  count index = thread_index(), i = index / columns, j = index % columns;
  if (i >= columns) return;
  double weight = ldexp(left == right ? 1.0 : 2.0, (int)(-SLICE_BITS * (left + right))), sum = 0;
  for (count chunk = 0; chunk < chunks; ++chunk) {
    Grid a = grids[chunk * columns + i], b = grids[chunk * columns + j];
    sum += weight * products[(chunk * padded + i) * padded + j] * a.inverse * b.inverse;
    if (left + right == 0) sum += a.rows * a.off_shift * b.off_shift;
  }
  total[index] += sum;
}
