// Dates and times from text: ISO ones, and those that a program of date_programs.py spells.

// Two digits that make at most `most`, or -1.
__device__ inline int two_digits(const u8* p, const u8* end, int most) {
  if (end - p < 2 || !is_digit(p[0]) || !is_digit(p[1])) return -1;
  const int value = (p[0] - '0') * 10 + p[1] - '0';
  return value <= most ? value : -1;
}

// Days since 1970, if there is such a date.
__device__ inline bool civil_days(int year, int month, int day, i64& days) {
  if (year < 1 || month < 1 || month > 12 || day < 1) return false;
  const bool leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
  if (day > (month == 2 ? 28 + leap : 30 + ((month + month / 8) & 1))) return false;
  const int y = year - (month < 3), m = (month + 9) % 12;  // A year that starts in March ends with the leap day.
  days = 365 * y + y / 4 - y / 100 + y / 400 + (153 * m + 2) / 5 + day - 719469;
  return true;
}

__device__ inline bool parse_instant(const u8* p, const u8* end, const Node& node, u64& out) {
  if (end - p < 10 || p[4] != '-' || p[7] != '-') return false;
  const int century = two_digits(p, end, 99), rest = two_digits(p + 2, end, 99);
  const int month = two_digits(p + 5, end, 12), day = two_digits(p + 8, end, 31), year = 100 * century + rest;
  i64 days;
  if (century < 0 || rest < 0 || !civil_days(year, month, day, days)) return false;
  p += 10;
  if (node.kind == DATE) {
    out = days;
    return p == end;
  }
  if (node.detail == 9 && (year < 1678 || year > 2261)) return false;

  i64 seconds = days * 86400, fraction = 0;
  int places = 0;
  if (p < end || node.kind == UTC) {
    if (end - p < 6 || (*p != 'T' && *p != ' ') || p[3] != ':') return false;
    const int hour = two_digits(p + 1, end, 23), minute = two_digits(p + 4, end, 59);
    if (hour < 0 || minute < 0) return false;
    seconds += 3600 * hour + 60 * minute;
    p += 6;
    if (p < end && *p == ':') {
      const int second = two_digits(p + 1, end, 59);
      if (second < 0) return false;
      seconds += second;
      p += 3;
      if (p < end && *p == '.') {
        for (p++; p < end && is_digit(*p) && places < node.detail; p++, places++) fraction = fraction * 10 + *p - '0';
        if (!places) return false;
      }
    }
  }
  p += node.kind == UTC && p < end && *p == ' ';
  if (node.kind == UTC && !is_word(p, end - p, "Z") && !is_word(p, end - p, "UTC") && !is_word(p, end - p, "GMT")) {
    const int size = end - p;
    if ((size != 3 && size != 5 && (size != 6 || p[3] != ':')) || (*p != '+' && *p != '-')) return false;
    const int hours = two_digits(p + 1, end, 23), minutes = size == 3 ? 0 : two_digits(end - 2, end, 59);
    if (hours < 0 || minutes < 0) return false;
    seconds -= (*p == '+' ? 60 : -60) * (60 * hours + minutes);
  } else if (node.kind == TIME && p != end) {
    return false;
  }
  for (int i = 0; i < node.detail; i++) seconds *= 10;
  for (; places < node.detail; places++) fraction *= 10;
  out = seconds + fraction;
  return true;
}

// Move past as many digits as there are, up to `most`. Gives their number, or -1 if there are fewer than `least`.
__device__ inline int take_digits(const u8*& p, const u8* end, int least, int most) {
  int value = 0, count = 0;
  for (; count < most && p < end && is_digit(*p); count++) value = 10 * value + *p++ - '0';
  return count < least ? -1 : value;
}

__device__ inline bool is_letter(int c) { return (c | 32) >= 'a' && (c | 32) <= 'z'; }

// Move past the name of a month, whole or in three letters. Gives its number, or -1.
__device__ inline int take_month(const u8*& p, const u8* end) {
  const char* name = "january february march april may june july august september october november december ";
  for (int month = 1; *name; month++, name++) {
    int size = 0, equal = 0;
    for (; name[size] != ' '; size++) equal += equal == size && p + size < end && (p[size] | 32) == name[size];
    if (equal >= 3) {
      p += equal == size ? size : 3;
      return month;
    }
    name += size;
  }
  return -1;
}

// Move past Z, or an offset from UTC, whose seconds go to `offset`.
__device__ inline bool take_zone(const u8*& p, const u8* end, int& offset) {
  if (p == end || (*p != 'Z' && *p != '+' && *p != '-')) return false;
  const int sign = *p++;
  if (sign == 'Z') return true;
  const int hours = take_digits(p, end, 2, 2), colon = p < end && *p == ':';
  const int minutes = colon || (p < end && is_digit(*p)) ? take_digits(p += colon, end, 2, 2) : 0;
  offset = (sign == '+' ? 60 : -60) * (60 * hours + minutes);
  return hours >= 0 && hours <= 23 && minutes >= 0 && minutes <= 59;
}

const i64 NO_DATE = 1LL << 62;

// Days if only the date is wanted, and otherwise microseconds. It is not inlined, so that other columns pay nothing.
__device__ __noinline__ i64 parse_spelled(const u8* p, const u8* end, const u8* step, bool only_date) {
  int year = 0, month = 0, day = 1, hour = 0, minute = 0, second = 0, micros = 0, half = 0, offset = 0;
  while (*step && !(*step == '$' && p == end)) {
    const int least = *step == '2' ? 2 : 1;
    step += least == 2;
    const u8* start = p;
    bool fits = true;
    switch (*step++) {
      case 'Y': year = take_digits(p, end, 4, 4); break;
      case 'X': year = take_digits(p, end, 4, 4), fits = year >= 1900 && year < 2100; break;
      case 'y': year = take_digits(p, end, 2, 2), fits = year >= 0, year += year < 69 ? 2000 : 1900; break;
      case 'm': month = take_digits(p, end, least, 2); break;
      case 'b': month = take_month(p, end); break;
      case 'd': day = take_digits(p, end, least, 2); break;
      case 'H': hour = take_digits(p, end, least, 2); break;
      case 'M': minute = take_digits(p, end, 2, 2); break;
      case 'S': second = take_digits(p, end, 2, 2); break;
      case 'f':
        micros = take_digits(p, end, 1, 6);
        for (int places = p - start; places < 6; places++) micros *= 10;
        break;
      case 'p':
        half = end - p >= 2 && (p[1] | 32) == 'm' ? *p | 32 : 0, fits = half == 'a' || half == 'p', p += 2;
        break;
      case 'z': fits = take_zone(p, end, offset); break;
      case 'a': fits = end - p >= 3 && is_letter(p[0]) && is_letter(p[1]) && is_letter(p[2]), p += 3; break;
      case 'A':
        while (p < end && is_letter(*p)) p++;
        fits = p > start;
        break;
      case '=': fits = p < end && *p == *step, p++, step++; break;
      case '?': p += p < end && *p == *step, step++; break;
      case '/': fits = p < end && (*p == '/' || *p == '-' || *p == *step), p++, step++; break;
      case '(':
        if (p < end && *p == *step) p++, step += 2;
        else step += 2 + step[1] - '0';
    }
    if (!fits) return NO_DATE;
  }
  if (half && hour > 12) return NO_DATE;
  if (half && hour >= 0) hour = hour % 12 + (half == 'p' ? 12 : 0);
  i64 days;
  if (p != end || (hour | minute | second | micros) < 0 || hour > 23 || minute > 59 || second > 59) return NO_DATE;
  if (!civil_days(year, month, day, days)) return NO_DATE;
  return only_date ? days : (days * 86400 + 3600 * hour + 60 * minute + second - offset) * 1000000 + micros;
}
