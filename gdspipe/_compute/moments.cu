// The count, mean and squared deviations of the numbers that each block sees. A row of the grid has one column.
// kernels.py defines `Number`.

const int THREADS = 256;

struct Column {
  const Number* values;
  const unsigned* mask;
};

struct Moments {
  double count, mean, squares;
};

extern "C" __global__ void moments(long long rows, const Column* columns, Moments* out) {
  const Column column = columns[blockIdx.y];
  Moments own = {0, 0, 0};
  for (long long row = blockIdx.x * THREADS + threadIdx.x; row < rows; row += gridDim.x * THREADS) {  // Welford's method
    const double x = column.values[row], gap = x - own.mean;
    if (x != x || (column.mask && !(column.mask[row >> 5] >> (row & 31) & 1))) continue;
    own.mean += gap / ++own.count;
    own.squares += gap * (x - own.mean);
  }
  __shared__ Moments threads[THREADS];
  for (int half = THREADS / 2; half; half /= 2) {
    if (threadIdx.x < 2 * half) threads[threadIdx.x] = own;
    __syncthreads();
    const Moments other = threadIdx.x < half ? threads[threadIdx.x + half] : Moments{0, 0, 0};
    __syncthreads();
    if (!own.count) {
      own = other;
    } else if (other.count) {
      const double count = own.count + other.count, gap = other.mean - own.mean, share = other.count / count;
      own = {count, own.mean + gap * share, own.squares + other.squares + gap * gap * (own.count * share)};
    }
  }
  if (!threadIdx.x) out[blockIdx.y * gridDim.x + blockIdx.x] = own;
}
