// What the parsers of both formats share: the verdict on a record, and laying the arenas out as cuDF columns.

// PER_NODE: then for each node its nulls, first byte and last byte.
enum Tally { BLANK_ROWS, ODD_ROWS, CONSUMED, PER_NODE };

__device__ inline void conclude(Status status, u32 row, int rows, const u8* data, u32 end, const u32* ends,
                                u8* statuses, int* tally) {
  statuses[row] = status;
  if (status != FINE) atomicAdd(tally + (status == BLANK ? BLANK_ROWS : ODD_ROWS), 1);
  if (row < rows - 1) return;
  u32 at = ends[rows];
  while (at < end && is_line_end(data[at])) at++;
  tally[CONSUMED] = at;
}

__device__ inline int hex4(const u8* p) {
  int value = 0;
  for (int i = 0; i < 4; i++) {
    const int letter = (p[i] | 32) - 'a';
    if (!is_digit(p[i]) && (p[i] < 'A' || letter < 0 || letter > 5)) return -1;
    value = 16 * value + (is_digit(p[i]) ? p[i] - '0' : 10 + letter);
  }
  return value;
}

// The code point of the escape at p, moving past it; or -1.
__device__ inline int unescape(const u8*& p) {
  const int c = p[1];
  p += 2;
  if (c != 'u') {
    if (c == '"' || c == '\\' || c == '/') return c;
    return c == 'n' ? '\n' : c == 't' ? '\t' : c == 'r' ? '\r' : c == 'b' ? '\b' : c == 'f' ? '\f' : -1;
  }
  const int high = hex4(p);
  p += 4;
  if (high < 0xD800 || high > 0xDFFF) return high;
  const int low = high < 0xDC00 && p[0] == '\\' && p[1] == 'u' ? hex4(p + 2) : -1;
  p += 6;
  return low < 0xDC00 || low > 0xDFFF ? -1 : 0x10000 + ((high - 0xD800) << 10) + low - 0xDC00;
}

__device__ inline int encoded_size(int code) { return code < 0x80 ? 1 : code < 0x800 ? 2 : code < 0x10000 ? 3 : 4; }

__device__ inline void copy_text(const u8* from, u8* to, int size, bool escaped, int json) {
  for (const u8* end = to + size; to < end;) {
    if (escaped && json && *from == '\\') {
      const int code = unescape(from), bytes = encoded_size(code);
      *to++ = bytes == 1 ? code : (0xF00 >> bytes) | code >> 6 * (bytes - 1);
      for (int left = bytes - 2; left >= 0; left--) *to++ = 0x80 | (code >> 6 * left & 63);
    } else {
      from += escaped && !json && *from == '"';
      *to++ = *from++;
    }
  }
}

// A thread a slot. `starts` is the running sum of the lengths; nodes are in the order of their bases.
extern "C" __global__ void lay_out(int slots, const u8* data, const Node* nodes, int count, u8* values,
                                   const u8* validity, const int* starts, int json, u8* texts, u32* masks, int* tally) {
  const int slot = thread_number();
  if (slot >= slots) return;
  int index = 0;
  for (int above = count; above - index > 1;) {
    const int middle = (index + above) / 2;
    if (nodes[middle].base <= slot) index = middle;
    else above = middle;
  }
  const Node& node = nodes[index];
  const int row = slot - node.base;
  int* own = tally + PER_NODE + 3 * index;
  if (row % 32 == 0) {
    u32 mask = 0;
    for (int i = 0; i < 4; i++) {
      const u64 low_bits = ((const u64*)(validity + slot))[i] & 0x0101010101010101ULL;
      mask |= (u32)(low_bits * 0x0102040810204080ULL >> 56) << 8 * i;  // the product gathers them in its top byte
    }
    masks[slot / 32] = mask;
    const int nulls = min(32, max(0, node.size - row)) - __popc(mask);
    if (nulls) atomicAdd(own, nulls);
  }
  if (node.width || row > node.size) return;
  int* offsets = (int*)(values + 8 * (u64)node.base);
  offsets[row] = starts[slot] - starts[node.base];
  if (row == node.size) {
    own[1] = starts[node.base], own[2] = starts[slot];
  } else if (node.kind < LIST && validity[slot] == VALID) {
    const u32 start = offsets[padded(node.size) + row];
    copy_text(data + (start & ~ESCAPED), texts + starts[slot], starts[slot + 1] - starts[slot], start & ESCAPED, json);
  }
}
