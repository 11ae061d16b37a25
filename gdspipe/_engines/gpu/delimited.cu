// Parse CSV and TSV records, a thread each, into the arenas.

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
