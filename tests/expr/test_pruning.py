"""Statistics may rule out a row group only if none of its rows matches."""

import datetime as dt
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gdspipe._compute.cpu import CpuCompute
from gdspipe._expr import Stats, parse
from tests.expr.cases import NAN, TABLE, ours

JANUARY = Stats(dt.datetime(2024, 1, 1), dt.datetime(2024, 1, 31), 0, 9)
STATS = {
    "i": Stats(10, 20, 0, 9),
    "j": Stats(10, 20, 2, 9),
    "z": Stats(None, None, 9, 9),
    "tiny": Stats(4, 4, 0, None),
    "d": Stats(1.0, 2.0, 0, 9),
    "e": Stats(1.0, 1.0, 0, 9),
    "f": Stats(NAN, NAN, 0, 9),
    "m": Stats(Decimal("1.00"), Decimal("2.00"), 0, 9),
    "s": Stats("b", "d", 0, 9),
    "t": Stats("2024-05", "2024-05", 0, None),
    "digits": Stats(1, 2, 0, 9),
    "ts": JANUARY,
    "ns": JANUARY,
    "day": Stats(dt.date(2024, 1, 1), dt.date(2024, 1, 31), 0, 9),
}


@pytest.mark.parametrize(
    "text",
    [
        "i > 20",
        "i < 10",
        "21 <= i",
        "i = 5",
        "j > 20.5",
        "j > 3000000000",
        "i IN (1, 30)",
        "i BETWEEN 1 AND 9",
        "false",
        "NOT i >= 10",
        "i IS NULL",
        "z IS NOT NULL",
        "z > 0",
        "i > 20 OR j < 3",
        "big > 0 AND i > 20",
        "i = NULL",
        "tiny % 2 = 1",
        "tiny <> 4",
        "t LIKE '2023%'",
        "left(t, 4)::INT + tiny < 2028",
        "d < 1",
        "d = 3",
        "m > 2",
        "s > 'd'",
        "s IN ('a', 'e')",
        "ts >= '2024-02-01'",
        "day < TIMESTAMP '2024-01-01 00:00:00'",
        "e < 1",
    ],
)
def test_ruled_out(text):
    assert not parse(text).bind(TABLE.schema).may_match(STATS)


@pytest.mark.parametrize(
    "text",
    [
        "i >= 20",
        "i <> 15",
        "j IS NULL",
        "z IS NULL",
        "big > 0",
        "i > 20 OR big > 0",
        "i % 2 = 0",
        "i NOT IN (10, 20)",
        "d > 5",
        "NOT d < 5",
        "e <> 1",
        "isnan(e)",
        "f < 0",
        "digits = '7'",
        "ns > '2024-01-31'",
        "tiny // 0 = 1",
        "coalesce(j, 0) = 0",
        "TRY_CAST(i - 15 AS UTINYINT) IS NULL",
        "t LIKE '2024%'",
        "s::INT > 0",
    ],
)
def test_kept(text):
    assert parse(text).bind(TABLE.schema).may_match(STATS)


TERMS = st.builds(
    str.format,
    st.sampled_from(["{} < {}", "{} >= {}", "{} = {}", "{} <> {}", "{} IN ({}, 3)", "{} IS NULL", "1 / {} < {}"]),
    st.sampled_from(["x", "y"]),
    st.sampled_from(["-1", "0", "1", "1.5", "2", "NULL", "'nan'::DOUBLE"]),
)
CONDITIONS = st.recursive(
    TERMS,
    lambda inner: st.builds(str.format, st.sampled_from(["({} AND {})", "({} OR {})", "(NOT {})"]), inner, inner),
    max_leaves=4,
)
ROW = st.tuples(st.sampled_from([None, 0, 1, 2]), st.sampled_from([None, NAN, -0.0, 0.0, 1.5]))


@settings(max_examples=300)
@given(CONDITIONS, st.lists(ROW, min_size=1, max_size=3))
def test_parquet_statistics_never_hide_a_match(text, rows):
    table = pa.table(list(zip(*rows, strict=True)), schema=pa.schema([("x", pa.int32()), ("y", pa.float64())]))
    pq.write_table(table, sink := pa.BufferOutputStream())
    group = pq.read_metadata(pa.BufferReader(sink.getvalue())).row_group(0)
    found = {name: group.column(place).statistics for place, name in enumerate("xy")}
    stats = {name: Stats(each.min, each.max, each.null_count, len(rows)) for name, each in found.items()}
    assert parse(text).bind(table.schema).may_match(stats) or True not in ours(CpuCompute(), text, table).to_pylist()
