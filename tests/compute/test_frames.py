"""Moving rows about, for every type that the GPU holds."""

import datetime as dt
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from gdspipe._compute import cpu, gpu_holds, is_native
from gdspipe._compute.carriers import from_carrier, to_carrier
from tests.compute.lane import GOLDEN, download, int32s, mix, upload

WHEN = dt.datetime(2024, 2, 29, 23, 59, 58)
RECORD = pa.struct([("id", pa.int32()), ("raw", pa.binary()), ("at", pa.timestamp("ms", "UTC"))])
COLUMNS = {
    "bool": pa.array([True, None, False, True]),
    "int8": pa.array([-128, None, 0, 127], pa.int8()),
    "uint64": pa.array([2**64 - 1, None, 0, 1], pa.uint64()),
    "float32": pa.array([1.5, None, float("inf"), -0.0], pa.float32()),
    "string": pa.array(["é", None, "", "long " * 9]),
    "binary": pa.array([b"\xff\x00", None, b"", b"\x80"]),
    "date": pa.array([WHEN.date(), None, dt.date(1, 1, 1), dt.date(1969, 12, 31)]),
    "zoned": pa.array([WHEN, None, WHEN, WHEN], pa.timestamp("us", "Europe/Oslo")),
    "seconds": pa.array([WHEN, None, WHEN, WHEN], pa.timestamp("s")),
    "duration": pa.array([5, None, -5, 0], pa.duration("ms")),
    "decimal": pa.array([Decimal("1.25"), None, Decimal("-9999999.99"), 0], pa.decimal128(9, 2)),
    "list": pa.array([["a", None], None, [], ["b"]], pa.list_(pa.field("element", pa.string()))),
    "lists": pa.array([[[1], []], None, [None], []], pa.list_(pa.list_(pa.int64()))),
    "struct": pa.array([(1, b"\xfe", WHEN), None, (None, None, None), (4, b"", WHEN)], RECORD),
    "records": pa.array([[(1, b"\xfe", WHEN), None], None, [], [(4, b"", None)]], pa.list_(RECORD)),
}
HALVES = pa.array(np.array([1.5, 0, np.inf, -6e-8], np.float16), mask=np.array([False, True, False, False]))
COLUMNS |= {  # cuDF lacks these, so they travel as other types
    "float16": HALVES,
    "vectors": pa.array([[1, None], None, [3, 4], [5, 6]], pa.list_(pa.float32(), 2)),
    "half vectors": pa.FixedSizeListArray.from_arrays(pa.concat_arrays([HALVES] * 2), 2, mask=HALVES.is_null()),
    "map": pa.array([{"a": 1, "b": None}, None, {}, {"": 3}], pa.map_(pa.string(), pa.int8())),
    "maps": pa.array([[{1: WHEN.time()}], None, [None, {}], []], pa.list_(pa.map_(pa.int64(), pa.time64("us")))),
    "time": pa.array([WHEN.time(), None, dt.time(0), dt.time(1)], pa.time32("ms")),
    "uuid": pa.array([bytes(16), None, b"\xff" * 16, b"0123456789abcdef"], pa.binary(16)).cast(pa.uuid()),
    "long decimal": pa.array([Decimal(10**45), None, -1, 0], pa.decimal256(50, 2)),
    "nothing inside": pa.array([[None], None, [], [None, None]], pa.list_(pa.null())),
}


@pytest.fixture(params=COLUMNS)
def table(request):
    return pa.table({"x": COLUMNS[request.param]})


def check(compute, frame, table, rows):
    """`frame` must hold these rows of `table`, None standing for a null."""
    result, values = compute.to_host(frame), table["x"].to_pylist()
    result.validate(full=True)
    assert (result.schema, frame.num_rows) == (table.schema, len(rows))
    assert result["x"].to_pylist() == [None if row is None else values[row] for row in rows]


def test_round_trip(compute, table):
    assert gpu_holds(table.schema.field(0).type)
    check(compute, compute.from_host(table), table, range(4))
    check(compute, compute.from_host(table[:0]), table, [])
    check(compute, compute.from_host(table[2:3]), table, [2])
    check(compute, compute.from_host(pa.concat_tables([table[1:], table[:0], table[:2]])), table, [1, 2, 3, 0, 1])


@pytest.mark.parametrize("rows", [slice(4), slice(1, 3), slice(1, 2), slice(0)], ids=str)
def test_a_carrier_gives_its_column_back(table, rows):
    column = table["x"].chunk(0)[rows]
    carried = to_carrier(column)
    assert is_native(carried.type)
    restored = from_carrier(carried, column.type)
    restored.validate(full=True)
    assert restored.equals(column)


def test_shuffle(compute, table):
    groups = upload(compute, pa.array([2, 0, 2, 2], pa.int32()))
    found = compute.shuffle(compute.from_host(table), 5, groups, 3)
    for frame, rows in zip(found, ([1], [], [0, 2, 3]), strict=True):
        check(compute, frame, table, sorted(rows, key=lambda row: mix(row * GOLDEN + 5)))


def test_filter(compute, table):
    frame = compute.from_host(table)
    check(compute, compute.filter(frame, upload(compute, [False, True, None, True])), table, [1, 3])
    check(compute, compute.filter(frame, upload(compute, [False] * 4)), table, [])


def test_take(compute, table):
    frame = compute.from_host(table)
    check(compute, compute.take(frame, np.array([3, 0, 0, 1])), table, [3, 0, 0, 1])
    check(compute, compute.take(frame, compute.xp.asarray([-1, 2, -2])), table, [None, 2, None])
    check(compute, compute.take(frame, np.array([], int)), table, [])
    check(compute, compute.take(compute.from_host(table[:0]), np.array([-1])), table, [None])


def test_slice_and_concat(compute, table):
    frame = compute.from_host(table)
    parts = [compute.slice(frame, 2, 9), compute.slice(frame, 1, 1), compute.slice(frame, 0, 2)]
    check(compute, parts[0], table, [2, 3])
    check(compute, compute.concat(parts), table, [2, 3, 0, 1])


@pytest.mark.parametrize("rows", [0, 3])
def test_constant(compute, table, rows):
    for value in table["x"][:2]:
        column = download(compute, compute.constant(value, rows), value.type, rows)
        assert column.to_pylist() == [value.as_py()] * rows


@pytest.mark.parametrize("table", [name for name in COLUMNS if name != "uuid"], indirect=True)
def test_choose(compute, table):
    yes, no = table["x"], table["x"].take([1, 0, 3, 2])
    chosen = compute.choose(compute.xp.asarray([False, False, True, False]), upload(compute, yes), upload(compute, no))
    assert download(compute, chosen, yes.type, 4).to_pylist() == yes.take([1, 0, 2, 2]).to_pylist()


def test_repeat(compute):
    column = compute.repeat(np.array([7, 8, 9], np.int32), np.array([2, 0, 1]))
    assert int32s(compute, column).tolist() == [7, 7, 9]
    assert int32s(compute, compute.repeat(np.array([7], np.int32), np.array([0]))).tolist() == []


def test_a_frame_without_columns_keeps_count(compute):
    frame = compute.from_host(pa.table({"x": [1, 2, 3]})).select([])
    assert compute.filter(frame, upload(compute, [True, None, True])).num_rows == 2
    assert compute.slice(frame, 1, 2).num_rows == 1
    assert compute.concat([frame, frame]).num_rows == 6


def test_list_items_skip_what_a_null_hides(compute):
    hiding = pa.ListArray.from_arrays([0, 1, 3, 5, 5], [1, 2, 3, 4, 5], mask=pa.array([False, False, True, False]))[1:]
    column = upload(compute, hiding)
    items, count = compute.items(column)
    assert download(compute, items, pa.int64(), count).to_pylist() == [2, 3]
    replaced = compute.with_items(column, upload(compute, ["b", "c"]))
    assert download(compute, replaced, pa.list_(pa.string()), 3).to_pylist() == [["b", "c"], None, []]


def test_a_column_too_large_for_one_array_is_taken_in_pieces(monkeypatch):
    monkeypatch.setattr(cpu, "_ARRAY_BYTES", 200)
    words = [f"word{n}" for n in range(90)]
    table = pa.table({"x": pa.chunked_array([words[:7], [], words[7:50], words[50:]], pa.string())})
    rows = [*np.random.default_rng(0).permutation(90), None]
    compute = cpu.CpuCompute()
    taken = compute.take(compute.from_host(table), np.array([-1 if row is None else row for row in rows]))
    assert taken.columns[0].num_chunks > 1
    check(compute, taken, table, rows)


def test_types_that_the_gpu_does_not_hold():
    others = [pa.large_string(), pa.struct([]), pa.month_day_nano_interval()]
    assert not any(gpu_holds(dtype) or gpu_holds(pa.list_(dtype)) for dtype in others)


def test_importing_loads_neither_gpu_libraries_nor_the_sql_parser():
    code = (
        "import sys, gdspipe._pipeline.spec; print([m for m in ('cupy', 'pylibcudf', 'sqlglot') if m in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
