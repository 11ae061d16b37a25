// Parse JSON Lines records, a thread each, into the arenas.
// No token holds a line end, so the one after each record stops every loop.

const int MAX_DEPTH = 16;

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
