// Convert one field to the type of its node, and keep it in the arenas.

// Check the text data[start, stop), which is `size` bytes once unescaped, and store it unless `arenas` has no values.
__device__ inline bool store(const u8* data, u32 start, u32 stop, int size, const Node& node, u32 slot, Arenas arenas,
                             Words words, const u64* fives) {
  const u8 *p = data + start, *end = data + stop;
  const bool escaped = size != end - p;
  if (escaped && (words.nulls_at < words.nulls_end || node.kind > STRING)) return false;
  if (is_null_token(p, size, words)) return true;
  u64 value = 0;
  if (node.kind > STRING) {
    while (p < end && *p == ' ') p++;
    while (p < end && end[-1] == ' ') end--;
    const int n = end - p;
    const bool token = n && *p > '9' &&
                       (is_word(p, n, "NA") || is_word(p, n, "N/A") || is_word(p, n, "NULL") || is_word(p, n, "null") ||
                        is_word(p, n, "\\N"));
    if (!n || (node.kind != EMPTY && (token || is_null_token(p, n, words)))) {
      if (node.width) return true;
    } else if (node.format_at) {
      value = parse_spelled(p, end, words.bytes + node.format_at, node.kind == DATE);
      if (value == NO_DATE) return false;
    } else if (!(node.kind == BOOL                       ? parse_bool(p, n, node, value)
                 : node.kind == INT || node.kind == UINT ? parse_integer(p, end, node, value)
                 : node.kind == FLOAT                    ? parse_float(p, end, node, fives, value)
                                                         : node.kind >= DATE && parse_instant(p, end, node, value))) {
      return false;
    }
  }
  if (!arenas.values) return true;
  u8* values = arenas.values + 8 * (u64)node.base;
  arenas.validity[node.base + slot] = VALID;
  switch (node.width) {
    case 0:
      ((u32*)values)[padded(node.size) + slot] = start | (escaped ? ESCAPED : 0);
      arenas.lengths[node.base + slot + 1] = size;
      break;
    case 1: values[slot] = value; break;
    case 2: ((unsigned short*)values)[slot] = value; break;
    case 4: ((u32*)values)[slot] = value; break;
    default: ((u64*)values)[slot] = value;
  }
  return true;
}
