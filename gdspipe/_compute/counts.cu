// One hash table that counts the keys of many columns. gpu_counter.py keeps it large enough.
//
// A slot holds the place of a record, or 0. A record is a count, then the column's number and the key's length in one
// word, and then the key itself, padded with zeros to whole words. Records never change but for their counts.

typedef unsigned int u32;

// Some rows of one column.
struct Piece {
  Keys keys;
  i64 first, rows, column;
};

// Where the counts of one column go. It has no offsets if its keys are numbers.
struct Output {
  unsigned char* data;
  int* offsets;
  i64* counts;
};

__device__ inline u64 word_of(const unsigned char* key, i64 length, i64 number) {
  u64 word = 0;
  for (int byte = 0; byte < 8 && 8 * number + byte < length; ++byte) word |= (u64)key[8 * number + byte] << 8 * byte;
  return word;
}

// The record of a key, which is added if it is new. Other threads may have written a record a moment ago, so it is
// read past the cache. `tallies` has the words that were taken, and then each column's new keys and their bytes.
__device__ inline u32 find_or_add(const unsigned char* key, i64 length, i64 column, u32* slots, i64 last_slot,
                                  u64* records, i64 used, u64* tallies) {
  const i64 words = (length + 7) / 8;
  const u64 header = (u64)column << 32 | length, first = word_of(key, length, 0);
  u64 hash = mix(mix(header) ^ first);
  for (i64 at = 1; at < words; ++at) hash = mix(hash ^ word_of(key, length, at));
  u32 ours = 0;
  for (u64 slot = hash & last_slot;; slot = (slot + 1) & last_slot) {
    u32 place = ((volatile u32*)slots)[slot];
    if (!place) {
      if (!ours) {
        ours = used + atomicAdd(tallies, (u64)(2 + words));
        records[ours] = 0, records[ours + 1] = header;
        for (i64 at = 0; at < words; ++at) records[ours + 2 + at] = word_of(key, length, at);
        __threadfence();
      }
      place = atomicCAS(slots + slot, 0u, ours);
      if (!place) {
        atomicAdd(tallies + 1 + 2 * column, 1ULL), atomicAdd(tallies + 2 + 2 * column, (u64)length);
        return ours;
      }
    }
    const volatile u64* record = records + place;
    bool equal = record[1] == header && (!words || record[2] == first);
    for (i64 at = 1; equal && at < words; ++at) equal = record[2 + at] == word_of(key, length, at);
    if (equal) return place;
  }
}

// The grid has a row of blocks for each piece.
extern "C" __global__ void count_keys(const Piece* pieces, u32* slots, i64 last_slot, u64* records, i64 used,
                                      u64* tallies) {
  const Piece piece = pieces[blockIdx.y];
  const Keys& keys = piece.keys;
  const i64 row = piece.first + ROW;
  u32 place = 0;
  if (ROW < piece.rows && keys.valid(row)) {
    const i64 start = keys.offset_bytes ? keys.start(row) : 8 * row;
    const i64 length = keys.offset_bytes ? keys.start(row + 1) - start : 8;
    place = find_or_add(keys.data + start, length, piece.column, slots, last_slot, records, used, tallies);
  }
  // Most rows have one of a few keys, so one thread of each warp adds for all that share its key.
  const u32 alike = __match_any_sync(0xFFFFFFFFu, place);
  if (place && __ffs(alike) - 1 == threadIdx.x % 32) atomicAdd(records + place, (u64)__popc(alike));
}

extern "C" __global__ void move_slots(i64 count, const u32* old_slots, u32* slots, i64 last_slot, const u64* records) {
  if (ROW >= count || !old_slots[ROW]) return;
  const u64* record = records + old_slots[ROW];
  const i64 words = ((u32)record[1] + 7LL) / 8;
  u64 hash = mix(mix(record[1]) ^ (words ? record[2] : 0));
  for (i64 at = 1; at < words; ++at) hash = mix(hash ^ record[2 + at]);
  while (atomicCAS(slots + (hash & last_slot), 0u, old_slots[ROW])) ++hash;
}

// A column's cursor has its rows so far in the upper half, and their bytes in the lower, so that both move together.
extern "C" __global__ void export_counts(i64 count, const u32* slots, const u64* records, const Output* outputs,
                                         u64* cursors) {
  if (ROW >= count || !slots[ROW]) return;
  const u64* record = records + slots[ROW];
  const u32 column = record[1] >> 32, length = record[1];
  const Output out = outputs[column];
  const u64 cursor = atomicAdd(cursors + column, 1ULL << 32 | (out.offsets ? length : 0));
  const u32 row = cursor >> 32, start = cursor;
  out.counts[row] = record[0];
  if (!out.offsets) {
    ((u64*)out.data)[row] = record[2];
    return;
  }
  if (!row) out.offsets[0] = 0;
  out.offsets[row + 1] = start + length;
  for (u32 at = 0; at < length; ++at) out.data[start + at] = ((const unsigned char*)(record + 2))[at];
}
