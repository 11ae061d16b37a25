// Typed values from text. These accept a subset of what gdspipe/_text/values.py does, with the same results. A row with
// anything else is marked ODD, and the host decides.

typedef unsigned char u8;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

enum Kind { SKIP, TEXT, STRING, EMPTY, MISSING, BOOL, INT, UINT, FLOAT, DATE, TIME, UTC, LIST, STRUCT };
enum Status { FINE, BLANK, ODD };
enum Validity { ABSENT, VALID, EXPLICIT_NULL };

// A column, or a child of one. Its values, validity and lengths start at slot `base` of the arenas.
struct Node {
  int kind;
  int width;    // bytes of a value; 0 if it is kept as text
  int detail;   // FLOAT: the decimal mark. TIME, UTC: digits of a second. LIST: which cursor
  int lenient;  // a declared type takes leading zeros
  int first_child, children;
  int name_at, name_size;
  int base, size;
  int format_at;  // DATE, TIME, UTC: where its program is among the words, or 0 if it is ISO
};

struct Arenas {
  u8* values;    // 8 bytes a slot. For text and lists: offsets, then where each text starts in the input
  u8* validity;  // a Validity a slot
  int* lengths;  // of the slot before, so that a running sum gives starts
};

struct Words {
  const u8* bytes;  // names and date programs, the header, then the --null tokens, each after its length byte
  int nulls_at, nulls_end;
};

const u64 SAFE_DIGITS = 1000000000000000ULL;  // float64 gives back any fewer
const u32 ESCAPED = 0x80000000u;  // in a text's start

__device__ inline bool is_digit(int c) { return c >= '0' && c <= '9'; }
__device__ inline bool is_line_end(int c) { return c == '\n' || c == '\r'; }
__device__ inline int padded(int size) { return (size + 512) & ~511; }

__device__ inline bool same(const u8* a, const u8* b, int size) {
  for (int i = 0; i < size; i++)
    if (a[i] != b[i]) return false;
  return true;
}

template <int N>
__device__ inline bool is_word(const u8* p, int size, const char (&word)[N]) {
  return size == N - 1 && same(p, (const u8*)word, size);
}

__device__ inline bool is_null_token(const u8* p, int size, Words words) {
  for (int at = words.nulls_at; at < words.nulls_end; at += 1 + words.bytes[at])
    if (words.bytes[at] == size && same(p, words.bytes + at + 1, size)) return true;
  return false;
}

// The length of the UTF-8 character whose first byte, above 127, is at p; 0 if it is invalid. A line end follows every
// record, and stops this reading past it.
__device__ inline int utf8_length(const u8* p) {
  const int lead = p[0], size = lead < 0xC2 ? 0 : lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : lead < 0xF5 ? 4 : 0;
  for (int i = 1; i < size; i++)
    if ((p[i] & 0xC0) != 0x80) return 0;
  if ((lead == 0xE0 && p[1] < 0xA0) || (lead == 0xED && p[1] > 0x9F)) return 0;
  if ((lead == 0xF0 && p[1] < 0x90) || (lead == 0xF4 && p[1] > 0x8F)) return 0;
  return size;
}

__device__ inline bool parse_integer(const u8* p, const u8* end, const Node& node, u64& out) {
  const bool negative = *p == '-', plus = *p == '+';
  p += negative || plus;
  const int digits = end - p;
  if (digits < 1 || digits > 20) return false;
  if (!node.lenient && ((*p == '0' && digits > 1) || (plus && digits > 6))) return false;
  u64 value = 0;
  for (; p < end; p++) {
    const u64 digit = *p - '0';
    if (digit > 9 || value > 1844674407370955161ULL || (value == 1844674407370955161ULL && digit > 5)) return false;
    value = value * 10 + digit;
  }
  const u64 most = ~0ULL >> (64 - 8 * node.width + (node.kind == INT));
  if (negative ? node.kind == UINT || value > most + 1 : value > most) return false;
  out = negative ? 0 - value : value;
  return true;
}

// `fives` holds the leading 128 bits of 5 to each power from -342 to 308. `same` says whether the result, printed with
// as many digits, gives them back: see gdspipe/_text/floats.py.
__device__ inline double scaled(u64 digits, int exponent, const u64* fives, bool& same) {
  for (; digits >= SAFE_DIGITS && digits % 10 == 0; exponent++) digits /= 10;
  same = !digits || exponent >= -342;
  if (!digits || exponent < -342) return 0.0;
  if (exponent > 308) return __longlong_as_double(0x7FF0000000000000LL);
  if (digits < SAFE_DIGITS && exponent >= -22 && exponent <= 22) {  // both are exact, so one rounding
    double power = 1.0;
    for (int i = exponent < 0 ? -exponent : exponent; i; i--) power *= 10.0;
    return exponent < 0 ? digits / power : digits * power;
  }
  const u64 typed = digits;
  const int shift = __clzll(digits);
  digits <<= shift;
  const u64* five = fives + 2 * (exponent + 342);
  const u64 low = digits * five[0], rest = low + __umul64hi(digits, five[1]);
  const u64 high = __umul64hi(digits, five[0]) + (rest < low);
  const double nearest = (double)(high | (rest != 0));
  const int twos = ((217706 * exponent) >> 16) + 1 - shift;
  const double value = ldexp(nearest, twos), kept = ldexp(value, -twos);  // the smallest floats have fewer bits
  const i64 lost = kept < 18446744073709551616.0 ? high - (u64)kept : high;
  same = value > 0 && fabs(lost + ldexp((double)rest, -64)) * typed <= 0.5000000005 * nearest;
  return value;
}

__device__ inline bool parse_float(const u8* p, const u8* end, const Node& node, const u64* fives, u64& out) {
  const bool negative = *p == '-', plus = *p == '+';
  p += negative || plus;
  double value;
  if (is_word(p, end - p, "nan") || is_word(p, end - p, "NaN")) {
    value = __longlong_as_double(0x7FF8000000000000LL);
  } else if (is_word(p, end - p, "inf") || is_word(p, end - p, "Infinity")) {
    value = __longlong_as_double(0x7FF0000000000000LL);
  } else {
    const u8* start = p;
    u64 digits = 0;
    int exponent = 0, seen = 0;
    bool fraction = false, dropped = false, same;
    if (!node.lenient && end - p > 1 && p[0] == '0' && is_digit(p[1])) return false;
    for (; p < end && (is_digit(*p) || (*p == node.detail && !fraction)); p++) {
      if (!is_digit(*p)) {
        fraction = true;
        continue;
      }
      const bool room = digits < 1000000000000000000ULL;
      if (room) digits = digits * 10 + (*p - '0');
      dropped |= !room && *p != '0';
      exponent += !room - fraction;
      seen++;
    }
    if (!seen || seen > 1000 || (plus && !node.lenient && !fraction && p == end && p - start > 6)) return false;
    if (p < end) {
      if ((*p++ | 32) != 'e' || p == end) return false;
      const bool down = *p == '-';
      p += down || *p == '+';
      if (p == end || end - p > 4) return false;
      int power = 0;
      for (; p < end; p++) {
        if (!is_digit(*p)) return false;
        power = power * 10 + (*p - '0');
      }
      exponent += down ? -power : power;
    }
    value = scaled(digits, exponent, fives, same);
    if (!node.lenient && node.width == 8 && (dropped || !same)) return false;
    if (value > (node.width == 4 ? 3.4028234e38 : 1.7976931348623e308)) return false;
  }
  if (negative) value = -value;
  out = node.width == 4 ? (u64)__float_as_uint((float)value) : (u64)__double_as_longlong(value);
  return true;
}

__device__ inline bool parse_bool(const u8* p, int size, const Node& node, u64& out) {
  out = is_word(p, size, "true") || is_word(p, size, "True") || is_word(p, size, "TRUE") ||
        (node.lenient && is_word(p, size, "1"));
  return out || is_word(p, size, "false") || is_word(p, size, "False") || is_word(p, size, "FALSE") ||
         (node.lenient && is_word(p, size, "0"));
}
