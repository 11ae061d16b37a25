"""A table of awkward values, and expressions over it."""

import datetime as dt
from decimal import Decimal

import pyarrow as pa

from gdspipe._errors import GdspipeError, UsageError
from gdspipe._expr import parse
from tests.compute.lane import download

NAN, INF, T = float("nan"), float("inf"), dt.datetime
TIMES = [T(2024, 2, 29, 23, 59, 58, 500_000), T(1969, 12, 31, 1, 2, 3, 4), None, T(2021, 1, 3), T(1900, 3, 1, 12)]
TIMES += [T(2018, 12, 31, 6, 30), T(2000, 1, 1), T(1970, 1, 1)]
TABLE = pa.table(
    {
        "i": [7, -7, None, 0, 100, -1, 3, 2],
        "j": pa.array([2, 2, 1, None, -3, -1, 3, 5], pa.int32()),
        "z": [0, 1, 0, 0, 2, None, 1, 1],
        "tiny": pa.array([1, -128, 127, 0, None, 5, 6, -7], pa.int8()),
        "byte": pa.array([1, 255, 3, 0, None, 5, 6, 7], pa.uint8()),
        "big": [2**63 - 1, -(2**63), 2**53 + 1, 0, None, 1, -1, 5],
        "ubig": pa.array([2**64 - 1, 2**63, 2**53, 0, 1, None, 3, 5], pa.uint64()),
        "d": [2.5, -2.5, NAN, None, INF, -0.0, 0.1, 1234.5678],
        "e": [2.5, 3.5, -0.5, 1.0, None, 0.49999999999999994, 1.005, -7.25],
        "f": pa.array([0.1, -1.5, NAN, 2.5, None, 0.0, 1e10, 7.0], pa.float32()),
        "m": pa.array(
            [x and Decimal(x) for x in ("1.25", "-2.5", None, "0", "0.3", "99.99", "7", "-0.05")], pa.decimal128(9, 2)
        ),
        "b": [True, False, None, True, False, None, True, False],
        "c": [True, True, True, None, None, None, False, False],
        "s": ["abc", "", None, " a_b%\t ", "Straße İ", "a\\b\nc", "ABC", "\u00a0é.é\u3000"],
        "t": ["abc", "b", "x", None, "A|b||c", "aaa", "abd", ""],
        "numeral": ["12", " -7 ", "1.5", "1e2", "abc", None, "0x1F", "1_000"],
        "digits": ["12", "-7", "007", None, "0", "1", "2", "3"],
        "iso": ["2024-01-05", "2024-1-5 7:08", "2024-13-45", None, "2024-01-05T10:00:00+02:00", "", "1999/12/31", "x"],
        "ts": pa.array(TIMES, pa.timestamp("us")),
        "later": pa.array([T(2024, 3, 1, 0, 10)] * 8, pa.timestamp("s")),
        "ns": pa.array(
            [1_709_251_198_123_456_789, 1500, None, 0, -86_400 * 10**9, 999, 10**18, -400], pa.timestamp("ns")
        ),
        "zoned": pa.array(TIMES, pa.timestamp("us", "Asia/Tokyo")),
        "day": pa.array([time and time.date() for time in TIMES]),
        "span": pa.array([1500, -1, None, 0, 86_400_000, 7, 8, 9], pa.duration("ms")),
        "meta": [{"id": 1, "Tag": {"name": "x"}}, None, {"id": None, "Tag": None}, *[{"id": 4, "Tag": {}}] * 5],
        "tags": [["a", "b"], [], None, [None], ["c"], [], [], ["a"]],
        "Odd Name": range(8),
    }
)

AGREED = """
i + j; i - j; i * j; i / j; i // j; i % j; -i; - -i; +i; i / z; d / z; d % 2; e // 2; tiny + 1000; tiny + byte; byte + j
ubig // 2; ubig % 10; big // 7; big % 7; big % -1; f + i; f * 1.5; f / 3; f + d; 2 * 3 ** 2; -2 ** 2; i ^ 2; 1 + 2 * 3
i * 1.5; j + 0.25; m + m; m * m; m - i; m * 2; m / 3; m + d; -m; abs(m); 0.1 + 0.2 = 0.3; 1e3 + i; i + NULL
3000000000 + j; i = j; i <> j; i != 7; i < j; i <= 3; 3 > i; i >= j; big > ubig; big = 9007199254740993
ubig > 9223372036854775808; i > 2.5; i >= 2.5; i < -0.5; i <= -0.5; i = 7.0; i = 7.5; i <> 7.5; tiny < 1000; byte > -1
m > 0.3; m = 7; m >= i; f = 0.1; d > 1e300; d = d; d < f; d >= 'nan'::DOUBLE; d = 0; d <> 2.5; b = c; b > c; b = 1
s < t; s = t; s >= 'a'; 'b' > s; i = '7'; b AND c; b OR c; NOT b; b AND NULL; NOT (b OR c) AND i > 0; NOT i > 0
b OR c AND i > 0; true; NULL AND false; i IS NULL; s IS NOT NULL; d IS NULL; meta IS NULL; tags IS NULL; b IS TRUE
b IS NOT FALSE; (i > 0) IS NULL; NOT i IS NULL; i + j IS NULL; ts::TIMESTAMP WITH TIME ZONE
i::DOUBLE PRECISION; i IS DISTINCT FROM j; s IS NOT DISTINCT FROM t; b IS NOT DISTINCT FROM NULL; i IN (7, 0)
i NOT IN (7, 0); i IN (7, NULL); i NOT IN (7, NULL); i IN (j, 100); s IN ('abc', ''); d IN (0, 2.5, 'nan')
tiny IN (1, 1000); i IN (7.0, 2.5); day IN ('2021-01-03', '2000-01-01'); i BETWEEN 0 AND 7; i NOT BETWEEN j AND 5
i BETWEEN 0.5 AND 7.5; d BETWEEN -3 AND 3; day BETWEEN '2000-01-01' AND '2021-01-03'; s BETWEEN 'a' AND 'b'
CASE WHEN b THEN i ELSE j END; CASE WHEN b THEN 1 WHEN c THEN 2 END; CASE i WHEN 7 THEN 'seven' WHEN 0 THEN s ELSE t END
CASE WHEN b THEN 1 ELSE 0.5 END; CASE WHEN z <> 0 THEN i // z END; CASE WHEN numeral = '12' THEN numeral::INT ELSE 0 END
CASE WHEN b THEN tags END; CASE WHEN b THEN day ELSE ts END; if(b, d, 0); coalesce(i, j, 0); coalesce(s, t)
ifnull(d, 0); coalesce(tiny, 1); coalesce(m, 0); coalesce(i, 1.5); coalesce(day, '2020-01-01'); nullif(i, 7)
nullif(s, ''); i // nullif(z, 0); greatest(i, j, 1); least(d, e); greatest(d, f); least(s, t); greatest(i, NULL)
coalesce(tiny, byte); e::INT; CAST(e AS BIGINT); m::INT; m::DOUBLE; m::DECIMAL(5, 1); e::DECIMAL(9, 2); i::DECIMAL
big::DOUBLE; big::FLOAT; d::FLOAT; i::BOOLEAN; d::BOOLEAN; b::INT; b::DOUBLE; i::VARCHAR; b::VARCHAR; day::VARCHAR
digits::INT; digits::DOUBLE; 2.5::INT; TRY_CAST(big AS INT); TRY_CAST(d AS TINYINT); TRY_CAST(ubig AS BIGINT)
TRY_CAST(i AS UTINYINT); TRY_CAST(m AS DECIMAL(2, 1)); TRY_CAST(numeral AS INT); TRY_CAST(numeral AS DOUBLE)
TRY_CAST(numeral AS DECIMAL(4, 1)); TRY_CAST(digits AS BOOLEAN); TRY_CAST(iso AS DATE); TRY_CAST(iso AS TIMESTAMP)
TRY_CAST(iso AS TIMESTAMPTZ); ts::DATE; day::TIMESTAMP; ns::TIMESTAMP; zoned::DATE; abs(i); abs(d); sign(d); sign(i)
floor(d); ceil(e); ceiling(f); trunc(e); floor(i); round(i); round(e); round(d, 2); round(e, 2); round(d, -2)
round(f, 1); round(m); round(m, 1); floor(m); ceil(m); trunc(m); sqrt(i); cbrt(e); exp(e); ln(i); log(e); log2(d)
log10(i); log(2, d); pow(e, 2); power(i, 0.5); sin(e); cos(d); tan(e); tanh(e); asin(e); acos(e); atan(d); atan2(e, i)
radians(e); degrees(e); pi() * i; isnan(d); isinf(d); isfinite(f); length(s); len(tags); strlen(s); lower(s); upper(s)
lower(t); upper(t); trim(s); ltrim(s); rtrim(s); trim(t, 'ac'); trim(s, ''); contains(s, 'b'); contains(s, '')
starts_with(s, 'a'); ends_with(t, 'c'); s LIKE 'a%'; s LIKE '%b%'; s NOT LIKE '%c'; s LIKE '%'; s LIKE 'a_c'
s LIKE '_é.é_'; s LIKE 'a\\b%c'; s LIKE ''; s LIKE 'abc'; s LIKE '%a%c%'; s ILIKE 'a_C'; s NOT ILIKE 'STRA%'
substring(s, 2); substring(s, 2, 3); substr(s, 9, 0); left(s, 2); left(s, -1); left(s, 0); right(s, 2); right(s, -1)
right(s, 0); replace(t, 'aa', 'x'); replace(s, 'b', ''); replace(s, '', 'x'); s || t; s || '-' || i; concat(s, t, i)
concat(s); string_split(t, '|'); string_split(t, 'aa'); length(string_split(s, ' ')); regexp_matches(s, '^a.c$')
regexp_matches(s, 'B', 'i'); regexp_matches(s, 'b.c', 's'); regexp_full_match(t, 'a|ab.'); t SIMILAR TO 'a+'
regexp_replace(t, '([ab])', '<\\1>', 'g'); ts > '2000-01-01'; ts <= '2018-12-31 06:30:00'; day = '2021-01-03'; day < ts
ts < later; zoned > '2000-01-01 01:00:00+02'; ts >= DATE '2000-01-01'; ts < TIMESTAMP '2000-01-01 00:00:01'
ns > '1970-01-01 00:00:00.000001'; ns < ts; zoned = ts; year(ts); quarter(ts); month(day); week(ts); day(ts)
dayofweek(ts); isodow(day); dayofyear(ts); weekday(ts); hour(ts); minute(ts); second(ts); hour(day); hour(zoned)
minute(later); second(ns); extract(year FROM ts); date_part('dow', day); extract(epoch FROM ts); epoch(ts); epoch(day)
epoch(ns); epoch(span); epoch(later - ts) / 60; later - ts; ts - day; day - DATE '2000-01-01'; day + 1; day - j
ts + INTERVAL 90 MINUTE; day - INTERVAL '1 day'; ts + INTERVAL '2 hours 3 minutes'; ts + span
later - ts > INTERVAL 1 HOUR; date_trunc('month', ts); date_trunc('week', day); date_trunc('hour', ts)
date_trunc('quarter', zoned); date_trunc('year', ts); date_diff('day', ts, later); date_diff('month', day, later)
date_diff('hour', ts, later); date_diff('year', ts, later); to_timestamp(i); hour(to_timestamp(i * 3600))
to_timestamp(e); meta.id; meta.tag.name; META.ID + 1; meta['id']; (meta).id IS NULL; "Odd Name" + I; "odd name"; tags
'it''s'
ns - ts; ns + INTERVAL 1 DAY; ns::DATE; day(ns); hour(ns); date_trunc('day', ns); TRY_CAST(e AS UTINYINT)
regexp_extract(s, '[a-z]+'); regexp_extract(t, '(a)|(b)', 2); regexp_extract(s, '(?P<n>[(A])(?:b)(c)', 2, 'i')
regexp_extract(s, 'b', 'i'); regexp_extract(t, '(?s)\\((x)|a(.)', 2); split_part(t, '|', 2); split_part(t, '|', -1)
split_part(s, 'b', 9); split_part(s, 'b', 0); split_part(t, '||', 1); md5(s); md5('a'); tags[1]; tags[-1]; tags[0]
tags[j]; tags[z + 1]; list_extract(tags, 2); string_split(t, '|')[2]; list_contains(tags, 'a')
list_contains(tags, t); list_contains(tags, NULL); make_date(2000 + i, 2, 28); make_date(i + 8, 12, z + 29)
make_date(2024, 2, 29); CASE WHEN j > 0 THEN make_date(2024, j, 1) END; strftime(day, '%Y-%m-%d is %a %A')
strftime(ts, '%y%j %H:%M:%S.%f %I%p %b %B %w 100%%'); strftime(zoned, '%H'); strftime(ns, '%S.%f')
strptime(strftime(ts, '%d/%m/%Y'), '%d/%m/%Y'); strptime(strftime(ts, '%b %d %y %I:%M %p'), '%b %d %y %I:%M %p')
strptime('2024-01-05 10:00:01.5 +0530', '%Y-%m-%d %H:%M:%S.%f %z'); strptime(' 202402 ', '%Y%m')
"""
FAULTS = """
make_date(2023, 2, 28 + z); make_date(2023, j, 1); strptime(iso, '%Y-%m-%d'); strptime(t, '%Y-%m')
big + 1; big - 1; big * 2; -big; abs(big); big // -1; tiny + 1; tiny * tiny; byte - 1; -byte; ubig + 1; ubig * 2; i // z
i % z; e // z; big::INT; d::INT; i::UTINYINT; ubig::BIGINT; (e * 1e300)::FLOAT; numeral::INT; iso::DATE
m::DECIMAL(2, 1); d::DECIMAL(9, 2)
"""
FAULT = "a fault at run time"


def listed(text):
    return [part.strip() for line in text.strip().splitlines() for part in line.split(";")]


def ours(compute, text, table=TABLE):
    bound = parse(text).bind(table.schema)
    try:
        column = bound.evaluate(compute, compute.from_host(table.select(list(bound.columns) or [0])))
    except GdspipeError as error:
        assert text in str(error) and not isinstance(error, UsageError)
        return FAULT
    return download(compute, column, bound.dtype, table.num_rows)
