// Parquet values that cuDF hands over as their stored bytes.

// `stored` holds each INT96 as a 128-bit decimal, so its twelve bytes are reversed. It has the nanoseconds of the day
// and then the Julian day. A value that the unit cannot hold exactly is counted as odd, and the host decides.
extern "C" __global__ void from_int96(i64 rows, KEYS(stored), i64 nanoseconds_a_tick, i64* out, u64* odd) {
  UNPACK(stored);
  if (ROW >= rows) return;
  out[ROW] = 0;
  if (!stored.valid(ROW)) return;
  const unsigned char* bytes = stored.data + 16 * ROW;
  u64 nanoseconds = 0;
  i64 day = 0;
  for (int i = 4; i < 12; i++) nanoseconds = nanoseconds << 8 | bytes[i];
  for (int i = 0; i < 4; i++) day = day << 8 | bytes[i];
  day -= 2440588;
  const i64 DAY = 86400000000000LL, ticks_a_day = DAY / nanoseconds_a_tick;
  const i64 most_days = 9223372036854775807LL / ticks_a_day - 1;
  if (nanoseconds >= DAY || nanoseconds % nanoseconds_a_tick || day > most_days || day < -most_days)
    atomicAdd(odd, 1ULL);
  else
    out[ROW] = day * ticks_a_day + (i64)(nanoseconds / nanoseconds_a_tick);
}

// `stored` has two bytes for each float16 that is not null.
extern "C" __global__ void from_byte_pairs(i64 rows, KEYS(stored), unsigned short* out, u64* odd) {
  UNPACK(stored);
  if (ROW >= rows) return;
  out[ROW] = 0;
  if (!stored.valid(ROW)) return;
  const i64 start = stored.start(ROW);
  if (stored.start(ROW + 1) != start + 2) atomicAdd(odd, 1ULL);
  else out[ROW] = stored.data[start] | stored.data[start + 1] << 8;
}

extern "C" __global__ void check_list_sizes(i64 rows, KEYS(lists), i64 size, u64* odd) {
  UNPACK(lists);
  if (ROW < rows && lists.valid(ROW) && lists.start(ROW + 1) - lists.start(ROW) != size) atomicAdd(odd, 1ULL);
}
