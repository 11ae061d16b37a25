// Hashing, looking up, matching and shuffling the values of cuDF columns. hashing.py defines the hash.

const u64 GOLDEN = 0x9E3779B97F4A7C15ULL;

__device__ u64 hash_of(const Keys& keys, i64 row) {
  if (!keys.valid(row)) return 0;
  if (!keys.offset_bytes) return mix(keys.number(row) + GOLDEN);
  const i64 start = keys.start(row), length = keys.start(row + 1) - start;
  u64 total = (u64)(length + 1) * 0xD1B54A32D192ED03ULL;
  for (i64 at = 0; at < length; at += 8) {
    u64 word = 0;
    for (int byte = 0; byte < 8 && at + byte < length; ++byte) word |= (u64)keys.data[start + at + byte] << 8 * byte;
    total += mix(word + (u64)(at / 8 + 1) * GOLDEN);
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

// This kernel and `encode_keys` take several columns, one for each row of the grid.
struct Bucketing {
  Keys keys;
  i64 rows, buckets;
  int* out;
};

extern "C" __global__ void bucket_keys(const Bucketing* columns) {
  const Bucketing column = columns[blockIdx.y];
  if (ROW < column.rows) column.out[ROW] = (int)(hash_of(column.keys, ROW) % (u64)column.buckets);
}

// `slots` starts as zeros, and holds a key's position plus one. `last_slot` is a power of two minus one.
extern "C" __global__ void insert_keys(i64 rows, KEYS(keys), int* slots, i64 last_slot) {
  UNPACK(keys);
  if (ROW >= rows) return;
  u64 slot = hash_of(keys, ROW) & last_slot;
  while (atomicCAS(slots + slot, 0, (int)ROW + 1)) slot = (slot + 1) & last_slot;
}

struct Encoding {
  Keys keys, known;
  const int* slots;
  i64 last_slot, rows;
  int* ids;
  u64* tally;
};

extern "C" __global__ void encode_keys(const Encoding* columns) {
  const auto [keys, known, slots, last_slot, rows, ids, tally] = columns[blockIdx.y];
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

// `table` is as automata.py lays it out.
extern "C" __global__ void match_texts(i64 rows, KEYS(texts), const unsigned short* table, bool* out) {
  UNPACK(texts);
  if (ROW >= rows) return;
  const int END = 256, MATCHED = 0;
  const unsigned short* states = table + END + 1;
  const int width = table[END] + 1;
  int state = 1;
  for (i64 at = texts.start(ROW), stop = texts.start(ROW + 1); at < stop && state != MATCHED; ++at)
    state = states[state * width + table[texts.data[at]]];
  out[ROW] = states[state * width + table[END]] == MATCHED;
}

// CuPy could do these two, but it would compile each of them once for every lane.
extern "C" __global__ void sequence(i64 rows, u64 first, u64* out) {
  if (ROW < rows) out[ROW] = first + ROW;
}

extern "C" __global__ void between(i64 rows, const void* numbers, i64 width, i64 low, i64 high, bool* out) {
  if (ROW >= rows) return;
  const i64 number = width == 4 ? ((const int*)numbers)[ROW] : ((const i64*)numbers)[ROW];
  out[ROW] = low <= number && number <= high;
}

// `numbers` has the state and then the limits.
extern "C" __global__ void draw(i64 rows, const u64* keys, const u64* numbers, i64 limits, int* out) {
  if (ROW >= rows) return;
  const u64 hash = mix((keys[ROW] << 1 >> 1) * GOLDEN + numbers[0]);
  int passed = 0;
  for (int limit = 1; limit <= limits; ++limit) passed += hash >= numbers[limit];
  out[ROW] = passed;
}

// It also counts the rows of each group.
extern "C" __global__ void shuffle_keys(i64 rows, u64 seed, const int* groups, i64 count, i64 group_bits, i64 row_bits,
                                        u64* keys, u64* sizes) {
  const int group = ROW >= rows ? -1 : groups ? groups[ROW] : 0;
  if (ROW < rows)
    keys[ROW] = (u64)group << (64 - group_bits) | mix(ROW * GOLDEN + seed) >> (group_bits + row_bits) << row_bits | ROW;
  for (int number = 0; number < count; ++number) {
    const int members = __syncthreads_count(group == number);
    if (threadIdx.x == 0 && members) atomicAdd(sizes + number, (u64)members);
  }
}
