// A cuDF column as kernels see it.

typedef unsigned long long u64;
typedef long long i64;

// A column with no offset. `offset_bytes` is 4 or 8 for text, and 0 for numbers, which are eight bytes wide.
struct Keys {
  const unsigned char* data;
  const void* offsets;
  i64 offset_bytes;
  const unsigned* mask;

  __device__ bool valid(i64 row) const { return !mask || (mask[row >> 5] >> (row & 31) & 1); }
  __device__ u64 number(i64 row) const { return ((const u64*)data)[row]; }
  __device__ i64 start(i64 row) const {
    return offset_bytes == 4 ? ((const int*)offsets)[row] : ((const i64*)offsets)[row];
  }
};

// A kernel of one column takes it as four plain arguments, which is the cheapest thing to pass from Python.
#define KEYS(k) const unsigned char *k##_data, const void *k##_offsets, i64 k##_offset_bytes, const unsigned *k##_mask
#define UNPACK(k) const Keys k = {k##_data, k##_offsets, k##_offset_bytes, k##_mask}
#define ROW ((i64)blockIdx.x * blockDim.x + threadIdx.x)

__device__ u64 mix(u64 word) {
  word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9ULL;
  word = (word ^ word >> 27) * 0x94D049BB133111EBULL;
  return word ^ word >> 31;
}
