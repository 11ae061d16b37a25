// Hashing and hash tables over cuDF key columns. hashing.py defines the hash.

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

// Kernels take a column as four plain arguments, which is the cheapest thing to pass from Python.
#define KEYS(k) const unsigned char *k##_data, const void *k##_offsets, i64 k##_offset_bytes, const unsigned *k##_mask
#define UNPACK(k) const Keys k = {k##_data, k##_offsets, k##_offset_bytes, k##_mask}
#define ROW ((i64)blockIdx.x * blockDim.x + threadIdx.x)

__device__ u64 mix(u64 word) {
  word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9ULL;
  word = (word ^ word >> 27) * 0x94D049BB133111EBULL;
  return word ^ word >> 31;
}

__device__ u64 hash_of(const Keys& keys, i64 row) {
  const u64 golden = 0x9E3779B97F4A7C15ULL;
  if (!keys.valid(row)) return 0;
  if (!keys.offset_bytes) return mix(keys.number(row) + golden);
  const i64 start = keys.start(row), length = keys.start(row + 1) - start;
  u64 total = (u64)(length + 1) * 0xD1B54A32D192ED03ULL;
  for (i64 at = 0; at < length; at += 8) {
    u64 word = 0;
    for (int byte = 0; byte < 8 && at + byte < length; ++byte) word |= (u64)keys.data[start + at + byte] << 8 * byte;
    total += mix(word + (u64)(at / 8 + 1) * golden);
  }
  return mix(total);
}

__device__ bool same(const Keys& a, i64 a_row, const Keys& b, i64 b_row) {
  if (!a.offset_bytes) return a.number(a_row) == b.number(b_row);
  const i64 a_start = a.start(a_row), b_start = b.start(b_row), length = a.start(a_row + 1) - a_start;
  if (length != b.start(b_row + 1) - b_start) return false;
  for (i64 at = 0; at < length; ++at)
    if (a.data[a_start + at] != b.data[b_start + at]) return false;
  return true;
}

extern "C" __global__ void hash_keys(i64 rows, KEYS(keys), u64* hashes) {
  UNPACK(keys);
  if (ROW < rows) hashes[ROW] = hash_of(keys, ROW);
}

extern "C" __global__ void bucket_keys(i64 rows, KEYS(keys), i64 buckets, int* out) {
  UNPACK(keys);
  if (ROW < rows) out[ROW] = (int)(hash_of(keys, ROW) % (u64)buckets);
}

// `slots` starts as zeros, and holds a key's position plus one. `last_slot` is a power of two minus one.
extern "C" __global__ void insert_keys(i64 rows, KEYS(keys), int* slots, i64 last_slot) {
  UNPACK(keys);
  if (ROW >= rows) return;
  u64 slot = hash_of(keys, ROW) & last_slot;
  while (atomicCAS(slots + slot, 0, (int)ROW + 1)) slot = (slot + 1) & last_slot;
}

extern "C" __global__ void encode_keys(i64 rows, KEYS(keys), KEYS(known), const int* slots, i64 last_slot, int* ids,
                                       u64* tally) {
  UNPACK(keys);
  UNPACK(known);
  int id = -1;
  if (ROW < rows) {
    id = 0;
    if (keys.valid(ROW)) {
      u64 slot = hash_of(keys, ROW) & last_slot;
      while (slots[slot] && !same(keys, ROW, known, slots[slot] - 1)) slot = (slot + 1) & last_slot;
      id = slots[slot] + 1;
    }
    ids[ROW] = id;
  }
  const int nulls = __syncthreads_count(id == 0), absent = __syncthreads_count(id == 1);
  if (threadIdx.x == 0 && nulls) atomicAdd(tally, (u64)nulls);
  if (threadIdx.x == 0 && absent) atomicAdd(tally + 1, (u64)absent);
}
