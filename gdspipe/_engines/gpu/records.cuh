// Find where records end. Whether a line end is inside quotes depends on all that came before it, so each chunk is
// first summarised for every state that it might start in, and the summaries are then chained.

enum State { FIELD_START, UNQUOTED, QUOTED, AFTER_QUOTE };

const int CHUNK = 1024, GROUP = 256;  // bytes a thread; chunks a group

struct Summary {
  u32 from[4];  // for each starting state: records ended * 4 + final state
};

// The next state for each present one, two bits each.
__device__ inline u32 transitions(int c, int delimiter, int quote, int skip_spaces) {
  if (c == quote) return QUOTED | UNQUOTED << 2 | AFTER_QUOTE << 4 | QUOTED << 6;
  if (c == delimiter || is_line_end(c)) return FIELD_START | FIELD_START << 2 | QUOTED << 4 | FIELD_START << 6;
  return (c == ' ' && skip_spaces ? FIELD_START : UNQUOTED) | UNQUOTED << 2 | QUOTED << 4 | UNQUOTED << 6;
}

__device__ inline u32 step(u32 tally, u32 table, bool ends) {
  const u32 state = tally & 3;
  return (tally & ~3u) + (ends && state != QUOTED ? 4 : 0) + (table >> 2 * state & 3);
}

__device__ inline u32 chain(u32 tally, const Summary& next) { return (tally & ~3u) + next.from[tally & 3]; }

// Call visit(position, transitions, whether it may end a record) for each byte of a chunk that is in [begin, end).
template <class Visit>
__device__ inline void walk(const u8* data, u32 begin, u32 end, u32 chunk, int delimiter, int quote, int skip_spaces,
                            Visit visit) {
  const u32 first = chunk * CHUNK;
  bool after_line_end = first <= begin || is_line_end(data[first - 1]);
  for (u32 at = first; at < first + CHUNK && at < end; at += 8) {
    const u64 word = *(const u64*)(data + at);
#pragma unroll
    for (int i = 0; i < 8; i++) {
      if (at + i < begin || at + i >= end) continue;
      const int c = word >> 8 * i & 255;
      visit(at + i, transitions(c, delimiter, quote, skip_spaces), is_line_end(c) && !after_line_end);
      after_line_end = is_line_end(c);
    }
  }
}

__device__ inline u32 thread_number() { return blockIdx.x * blockDim.x + threadIdx.x; }

extern "C" __global__ void summarise_chunks(int chunks, const u8* data, int begin, int end, int delimiter, int quote,
                                            int skip_spaces, Summary* summaries) {
  const u32 chunk = thread_number();
  if (chunk >= chunks) return;
  Summary summary = {{0, 1, 2, 3}};
  walk(data, begin, end, chunk, delimiter, quote, skip_spaces, [&](u32, u32 table, bool ends) {
    for (int state = 0; state < 4; state++) summary.from[state] = step(summary.from[state], table, ends);
  });
  summaries[chunk] = summary;
}

extern "C" __global__ void summarise_groups(int threads, int chunks, const Summary* summaries, Summary* groups) {
  const u32 group = thread_number() / 4, state = thread_number() % 4;
  if (thread_number() >= threads) return;
  u32 tally = state;
  for (u32 chunk = group * GROUP; chunk < (group + 1) * GROUP && chunk < chunks; chunk++)
    tally = chain(tally, summaries[chunk]);
  groups[group].from[state] = tally;
}

// Leaves the tally at the start of each group, and after them the last.
extern "C" __global__ void chain_groups(int threads, int count, const Summary* groups, u32* tallies) {
  if (thread_number() >= threads) return;
  u32 tally = tallies[0] = FIELD_START;
  for (int group = 0; group < count; group++) tallies[group + 1] = tally = chain(tally, groups[group]);
}

// Record r lies between ends[r] and ends[r + 1], after any line ends.
extern "C" __global__ void find_ends(int chunks, const u8* data, int begin, int end, int delimiter, int quote,
                                     int skip_spaces, const Summary* summaries, const u32* tallies, u32* ends) {
  const u32 chunk = thread_number();
  if (chunk >= chunks) return;
  if (!chunk) ends[0] = begin;
  u32 tally = tallies[chunk / GROUP];
  for (u32 before = chunk / GROUP * GROUP; before < chunk; before++) tally = chain(tally, summaries[before]);
  walk(data, begin, end, chunk, delimiter, quote, skip_spaces, [&](u32 at, u32 table, bool may_end) {
    const u32 next = step(tally, table, may_end);
    if (next / 4 != tally / 4) ends[next / 4] = at;
    tally = next;
  });
}
