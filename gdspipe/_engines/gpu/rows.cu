// Parse records, a thread each, into the arenas; then lay the arenas out as cuDF columns.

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

// ---- CSV and TSV

struct Dialect {
  int delimiter, quote, skip_spaces, utf8;
  int fields, fewer_fields, pad;  // a row has one of those two counts, or with `pad` any up to the first
  int header_at, header_size, total_at, total_size;
  int bare_na, bare_null;  // whether NA and NULL, like \N, are null in any column unless quoted
  int stray_quotes;
};

__device__ inline bool is_bare_null(const u8* p, int size, const Dialect& d) {
  if (size == 2) return is_word(p, 2, "\\N") || (d.bare_na && is_word(p, 2, "NA"));
  return d.bare_null && is_word(p, size, "NULL");
}

// Whether quoted text has a line end and a separator, as it does if two stray quotes have joined whole rows.
__device__ inline bool may_join_rows(const u8* p, const u8* end, int delimiter) {
  bool lines = false, fields = false;
  for (; p < end; p++) lines |= is_line_end(*p), fields |= *p == delimiter;
  return lines && fields;
}

__device__ Status parse_fields(const u8* data, u32 at, u32 end, u32 row, Dialect d, const Node* nodes, Arenas arenas,
                               Words words, const u64* fives) {
  u32 filler = at;
  while (filler < end && (data[filler] == d.delimiter || data[filler] == ' ' || data[filler] == '\t')) filler++;
  if (filler == end) return BLANK;
  if (end - at == d.header_size && same(data + at, words.bytes + d.header_at, d.header_size)) return ODD;
  if (end - at == d.total_size && same(data + at, words.bytes + d.total_at, d.total_size)) return ODD;
  if (data[at] == 0xEF && data[at + 1] == 0xBB) return ODD;  // a byte order mark, as before a repeated header

  for (int field = 1;; field++, at++) {
    if (field > d.fields) return ODD;
    while (d.skip_spaces && data[at] == ' ') at++;
    const bool quoted = data[at] == d.quote;
    const u32 start = at += quoted;
    int doubled = 0;
    for (; at < end; at++) {
      const int c = data[at];
      if (c == (quoted ? d.quote : d.delimiter)) {
        if (!quoted || data[at + 1] != d.quote) break;
        doubled++, at++;
      } else if (c > 127) {
        const int size = d.utf8 ? utf8_length(data + at) : 0;
        if (!size) return ODD;
        at += size - 1;
      }
    }
    const u32 stop = at;
    if (quoted && (at++ >= end || (at < end && data[at] != d.delimiter))) return ODD;
    if (quoted && d.stray_quotes && may_join_rows(data + start, data + stop, d.delimiter)) return ODD;
    if (field == 1 && at >= end && d.fields > 1 && data[start] == '(') return ODD;  // as in "(5 rows)"
    const Node& node = nodes[field];
    if (node.kind != SKIP && (quoted || (stop > start && !is_bare_null(data + start, stop - start, d))) &&
        !store(data, start, stop, stop - start - doubled, node, row, arenas, words, fives))
      return ODD;
    if (at >= end) return field == d.fields || field == d.fewer_fields || d.pad ? FINE : ODD;
  }
}

extern "C" __global__ void parse_delimited(int rows, const u8* data, int end, const u32* ends, const Node* nodes,
                                           u8* values, u8* validity, int* lengths, const u8* words, int nulls_at,
                                           int nulls_end, const u64* fives, u8* statuses, int* tally,
                                           const Dialect* dialect) {
  const u32 row = thread_number();
  if (row >= rows) return;
  u32 at = ends[row];
  while (is_line_end(data[at])) at++;
  const Status status = parse_fields(data, at, ends[row + 1], row, *dialect, nodes, {values, validity, lengths},
                                     {words, nulls_at, nulls_end}, fives);
  conclude(status, row, rows, data, end, ends, statuses, tally);
}

// ---- JSON Lines. No token holds a line end, so the one after each record stops every loop.

const int MAX_DEPTH = 16;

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

// Move from an opening quote to past the closing one, and give the unescaped size; or -1.
__device__ inline int scan_string(const u8*& p, int utf8) {
  int size = 0;
  for (p++; *p != '"';) {
    if (*p == '\\') {
      const int code = unescape(p);
      if (code < 0) return -1;
      size += encoded_size(code);
    } else {
      const int length = *p < 32 ? 0 : *p < 128 ? 1 : utf8 ? utf8_length(p) : 0;
      if (!length) return -1;
      p += length, size += length;
    }
  }
  p++;
  return size;
}

__device__ inline bool scan_digits(const u8*& p) {
  const u8* start = p;
  while (is_digit(*p)) p++;
  return p > start;
}

__device__ inline bool scan_number(const u8*& p) {
  p += *p == '-';
  if (*p == '0') p++;
  else if (!scan_digits(p)) return false;
  if (*p == '.' && !scan_digits(++p)) return false;
  if ((*p | 32) != 'e') return true;
  p++;
  p += *p == '+' || *p == '-';
  return scan_digits(p);
}

template <int N>
__device__ inline bool scan_word(const u8*& p, const char (&word)[N]) {
  if (!same(p, (const u8*)word, N - 1)) return false;
  p += N - 1;
  return true;
}

__device__ inline void skip_blanks(const u8*& p) {
  while (*p == ' ' || *p == '\t') p++;
}

// Node 0 is the record. A node of -1 is a value that nobody wants, whose syntax is still checked. Each list has a
// cursor a row, which counts its items in a first pass with no arenas and gives their slots in the second.
__device__ Status parse_object(const u8* data, u32 at, u32 end, u32 row, int rows, int utf8, int projected,
                               const Node* nodes, Arenas arenas, Words words, const u64* fives, u32* cursors) {
  struct Open { int node; u32 slot; int count; bool list; } open[MAX_DEPTH];
  const u8* p = data + at;
  skip_blanks(p);
  if (p == data + end) return BLANK;
  if (*p != '{') return ODD;

  int depth = 0, index = 0;
  u32 slot = row;
  while (true) {
    const Node& node = nodes[index < 0 ? 0 : index];
    const int kind = index < 0 ? SKIP : node.kind;
    u8* validity = index > 0 && arenas.values ? arenas.validity + node.base + slot : nullptr;
    if (validity && *validity) return ODD;  // the key came twice
    if (validity) *validity = EXPLICIT_NULL;

    const u8* start = p;
    bool just_opened = *p == '{' || *p == '[';
    if (just_opened) {
      const bool list = *p++ == '[';
      if (depth == MAX_DEPTH || (kind != SKIP && kind != (list ? LIST : STRUCT))) return ODD;
      if (validity) *validity = VALID;
      open[depth++] = {index, slot, 0, list};
    } else if (!scan_word(p, "null")) {
      const bool string = *p == '"';
      int size;
      if (string) {
        size = scan_string(p, utf8);
        const bool fits = kind <= STRING || kind == MISSING || (kind >= DATE && kind <= UTC);
        if (size < 0 || !fits) return ODD;
      } else {
        const bool boolean = scan_word(p, "true") || scan_word(p, "false");
        const bool fits = kind <= TEXT || (boolean ? kind == BOOL : kind >= INT && kind <= FLOAT);
        if (!fits || (!boolean && !scan_number(p))) return ODD;
        size = p - start;
      }
      const bool nullable = depth == 1 && (string || *start < 'A');  // --null is for strings and numbers of the record
      const Words tokens = {words.bytes, words.nulls_at, nullable ? words.nulls_end : 0};
      const u32 first = start + string - data, stop = p - string - data;
      if (kind != SKIP && !store(data, first, stop, size, node, slot, arenas, tokens, fives)) return ODD;
    }

    for (;; just_opened = false) {  // on to the next value
      skip_blanks(p);
      if (!depth) return p == data + end ? FINE : ODD;
      Open& top = open[depth - 1];
      if (*p != (top.list ? ']' : '}')) break;
      if (top.list && top.node >= 0 && arenas.values) arenas.lengths[nodes[top.node].base + top.slot + 1] = top.count;
      p++, depth--;
    }
    if (!just_opened && *p++ != ',') return ODD;
    skip_blanks(p);
    Open& top = open[depth - 1];
    const Node& parent = nodes[top.node < 0 ? 0 : top.node];
    index = -1, slot = top.slot;
    if (top.list) {
      top.count++;
      if (top.node >= 0) index = parent.first_child, slot = cursors[(u64)parent.detail * rows + row]++;
      continue;
    }
    const u8* key = p + 1;
    const int size = *p == '"' ? scan_string(p, utf8) : -1;
    if (size < 0 || (top.node >= 0 && size != p - 1 - key)) return ODD;
    for (int tried = 0; top.node >= 0 && index < 0 && tried < parent.children; tried++) {  // keys mostly keep an order
      const int child = parent.first_child + top.count++ % parent.children;
      if (nodes[child].name_size == size && same(key, words.bytes + nodes[child].name_at, size)) index = child;
    }
    if (index < 0 && top.node >= 0 && !(projected && top.node == 0)) return ODD;
    skip_blanks(p);
    if (*p++ != ':') return ODD;
    skip_blanks(p);
  }
}

extern "C" __global__ void parse_json(int rows, const u8* data, int end, const u32* ends, const Node* nodes, u8* values,
                                      u8* validity, int* lengths, const u8* words, int nulls_at, int nulls_end,
                                      const u64* fives, u8* statuses, int* tally, int utf8, int projected, int counting,
                                      u32* cursors) {
  const u32 row = thread_number();
  if (row >= rows) return;
  u32 at = ends[row];
  while (is_line_end(data[at])) at++;
  const Status status = parse_object(data, at, ends[row + 1], row, rows, utf8, projected, nodes,
                                     {counting ? nullptr : values, validity, lengths}, {words, nulls_at, nulls_end},
                                     fives, cursors);
  if (!counting) conclude(status, row, rows, data, end, ends, statuses, tally);
}

// ---- Columns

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
