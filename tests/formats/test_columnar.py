"""Parquet and ORC: types, drift between files, and pushdown."""

import io
import random
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gdspipe import GdspipeError

KINDS = pa.table(
    {
        "int": [-(2**63), None, 2**63 - 1],
        "date": [date.min, None, date.max],
        "decimal": pa.array([Decimal("1" * 28 + ".0123456789"), None, Decimal(-1)], pa.decimal128(38, 10)),
        "small decimal": pa.array([Decimal("1.25"), None, Decimal(-1)], pa.decimal128(5, 2)),
        "binary": [b"\xff\0", None, b""],
        "a.b": ["é", None, ""],
        "nested": [{"l": [1, None], "s": "x"}, None, {"l": [], "s": None}],
    }
)
MAP = pa.array([[("k", 1), ("j", None)], None, []], pa.map_(pa.string(), pa.int64()))


def parquet(table, **options):
    buffer = io.BytesIO()
    pq.write_table(table, buffer, **options)
    return buffer.getvalue()


@pytest.mark.parametrize("name", ["a.parquet", "a.orc"])
@pytest.mark.parametrize("table", [KINDS, pa.table({"map": MAP})], ids=["common", "map"])
def test_values_and_types_are_kept(rows_of, name, table):
    assert rows_of({name: table})[0] == table


def test_types_that_only_parquet_has(rows_of):
    table = pa.table(
        {
            "uint": pa.array([2**64 - 1, None], pa.uint64()),
            "far": [datetime.min, datetime.max],
            "zoned": pa.array([1, None], pa.timestamp("ns", "Europe/Paris")),
            "clock": [time(1, 2, 3, 4), None],
            "span": pa.array([5, None], pa.duration("ms")),
            "fixed": pa.array([b"ab", None], pa.binary(2)),
            "wide": pa.array([Decimal(10**50), None], pa.decimal256(60, 0)),
        }
    )
    assert rows_of({"no-suffix": table})[0] == table
    assert rows_of({"a": table}, columns="uint,far,zoned")[0] == table.select(["uint", "far", "zoned"])


def test_int96_keeps_far_dates_or_nanoseconds(rows_of):
    table = pa.table({"far": [datetime.min, datetime.max], "fine": pa.array([1, 10**18 + 1], pa.timestamp("ns"))})
    assert rows_of({"a.parquet": parquet(table, use_deprecated_int96_timestamps=True, store_schema=False)})[0] == table


def test_drift_between_files(rows_of):
    moment = datetime(2024, 1, 1, tzinfo=UTC)
    old = {
        "n": pa.array([1], pa.int32()),
        "f": pa.array([0.5], pa.float32()),
        "t": pa.array([moment], pa.timestamp("ms", "UTC")),
        "kind": pa.array(["a"]).dictionary_encode(),
        "late": pa.nulls(1),
        "s": [{"x": 1}],
        "gone": [True],
    }
    new = {
        "s": [{"y": "k", "x": 2}],
        "late": [date(2024, 1, 1)],
        "kind": pa.array(["b"]).dictionary_encode(),
        "t": pa.array([moment.replace(microsecond=1)]),
        "f": [0.1],
        "n": [2**40],
    }
    assert rows_of({"a.parquet": pa.table(old), "b.parquet": pa.table(new)})[0].to_pydict() == {
        "n": [1, 2**40],
        "f": [0.5, 0.1],
        "t": [moment, moment.replace(microsecond=1)],
        "kind": ["a", "b"],
        "late": [None, date(2024, 1, 1)],
        "s": [{"x": 1, "y": None}, {"x": 2, "y": "k"}],
        "gone": [True, None],
    }


def test_drift_that_would_lose_a_value_is_refused(rows_of):
    with pytest.raises(GdspipeError, match=r"a\.parquet.*'n'.*without loss"):
        rows_of({"a.parquet": pa.table({"n": [2**53 + 1]}), "b.parquet": pa.table({"n": [0.5]})})


def test_types_with_nothing_in_common_need_an_option(rows_of):
    files = {"a.parquet": pa.table({"n": [1]}), "b.parquet": pa.table({"n": ["x"]})}
    with pytest.raises(GdspipeError, match=r"(?s)a\.parquet.*b\.parquet.*--type"):
        rows_of(files)
    assert rows_of(files, types={"n": "string"})[0]["n"].to_pylist() == ["1", "x"]


def with_damage(group, column):
    noise = random.Random(0)
    table = pa.table({"id": range(4000), "text": [noise.randbytes(40).hex() for _ in range(4000)]})
    data = bytearray(parquet(table, row_group_size=1000, use_dictionary=False))
    chunk = pq.read_metadata(io.BytesIO(data)).row_group(group).column(column)
    data[chunk.data_page_offset : chunk.data_page_offset + 64] = b"\xff" * 64
    return table, bytes(data)


def test_an_unused_column_is_never_read(rows_of):
    table, data = with_damage(group=2, column=1)
    got, report = rows_of({"a.parquet": data}, columns="id")
    assert got == table.select(["id"])
    assert report["bytes_read"] < len(data) / 5


def test_a_pruned_row_group_is_never_read(rows_of):
    table, data = with_damage(group=0, column=0)
    got, report = rows_of({"a.parquet": data}, filter="id >= 3500")
    assert got == table.slice(3500)
    assert report["bytes_read"] < len(data) / 3
    assert (report["rows_read"], report["rows_filtered"]) == (4000, 3500)


def test_row_groups_are_shards(rows_of):
    table = pa.table({"id": range(1000)})
    got, report = rows_of({"a.parquet": parquet(table, row_group_size=250)}, shard_size="64B")
    assert (got, report["shards"]) == (table, 4)


def test_the_type_of_a_column_with_no_values_does_not_count(rows_of):
    void = pa.table({"t": pa.array([None], pa.float64()), "l": pa.array([None], pa.int32()), "n": [1]})
    files = {
        "a": void,
        "b": pa.table({"t": ["x"], "l": [[1]], "n": [2]}),
        "c": pa.table({"n": pa.array([], pa.string())}),
    }
    assert rows_of(files)[0].to_pydict() == {"t": [None, "x"], "l": [None, [1]], "n": [1, 2]}


def test_int96_keeps_nanoseconds_inside_lists(rows_of):
    table = pa.table({"l": pa.array([[8, None], None], pa.list_(pa.timestamp("ns")))})
    assert rows_of({"a": parquet(table, use_deprecated_int96_timestamps=True, store_schema=False)})[0] == table
