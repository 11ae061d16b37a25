"""Joins by other names, widths and times, against DuckDB."""

import datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gdspipe import GdspipeError, UsageError, ops
from tests.pipeline.made_up import SEEDS, column, sql


@pytest.fixture
def stored(tmp_path):
    def write(columns):
        pq.write_table(pa.table(columns), tmp_path / "table.parquet")
        return tmp_path / "table.parquet"

    return write


def test_one_table_joins_twice_under_other_names(run, stored):
    table = stored({"faa": ["JFK", "LAX", None], "alt": [13, 126, 0], "dest": ["x", "y", "z"]})
    steps = [ops.Join(table, {name: "faa"}, prefix=f"{name}_") for name in ("origin", "dest")]
    assert run({"origin": ["JFK", None], "dest": ["LAX", "SFO"]}, *steps).to_pydict() == {
        "origin": ["JFK", None],
        "dest": ["LAX", "SFO"],
        "origin_alt": [13, None],
        "origin_dest": ["x", None],
        "dest_alt": [126, None],
        "dest_dest": ["y", None],
    }
    with pytest.raises(UsageError, match=r"Both sides of the join have 'dest'.*prefix"):
        run({"dest": ["LAX"]}, ops.Join(table, {"dest": "faa"}))


@pytest.mark.parametrize("ours", ["int8", "uint8", "int64", "uint64"])
@pytest.mark.parametrize("theirs", ["int8", "uint16", "int64", "uint64"])
def test_integers_of_any_width_join_by_value(run, stored, ours, theirs):
    candidates = [-(2**63), -1, 0, 1, 127, 255, 257, 2**16 - 1, 2**63 - 1, 2**64 - 1]
    left, right = ([n for n in candidates if np.iinfo(kind).min <= n <= np.iinfo(kind).max] for kind in (ours, theirs))
    table = stored({"k": pa.array(right, theirs), "text": list(map(str, right))})
    result = run({"k": pa.array(left, ours)}, ops.Join(table, "k"))
    assert result["text"].to_pylist() == [str(n) if n in right else None for n in left]


TIMES = {
    "units differ": (lambda n: pa.array(n * 60, pa.timestamp("s")), lambda n: pa.array(n * 30_000, pa.timestamp("ms"))),
    "zones differ": tuple(
        lambda n, z=zone: pa.array(n * 60_000, pa.timestamp("ms", z)) for zone in ("Asia/Tokyo", "UTC")
    ),
    "table of days": (
        lambda n: pa.array(n * 1800, pa.timestamp("s")),
        lambda n: pa.array(n.astype("i4") // 9, pa.date32()),
    ),
    "integers": (lambda n: pa.array(n, pa.int16()), lambda n: pa.array(n)),
    "fractions": (lambda n: pa.array(n), lambda n: pa.array(n / 2)),
}


@pytest.mark.parametrize("times", TIMES)
@pytest.mark.parametrize("seed", SEEDS)
def test_as_of(runner, stored, times, seed):
    random, keys = np.random.default_rng(seed), [["k"], ["k", "j"], [], ["k"]][seed]

    def rows(count, make):
        time = make(random.integers(-40, 200, count)).take(pa.array(range(count), mask=random.random(count) < 0.1))
        return pa.table({"k": column(random, "string", count), "j": column(random, "bool", count), "t": time})

    data, table = (rows(count, make) for count, make in zip((400, 300), TIMES[times], strict=True))
    data, table = data.append_column("id", [range(400)]), table.group_by([*keys, "t"]).aggregate([])
    table = table.rename_columns([*keys, "seen"]).append_column("found", [range(len(table))])
    is_time = pa.types.is_temporal(data["t"].type)
    within, limit = (("1h30m", "INTERVAL 90 MINUTE") if is_time else (4, "4")) if seed % 2 else (None, None)
    step = ops.Join(stored(table), keys, asof={"t": "seen"}, within=within)
    result = runner(data, batch_rows=150).run([step])[""]
    equal, recent = "".join(f" AND d.{key} = w.{key}" for key in keys), f" AND seen >= t - {limit}" if limit else ""
    query = f"SELECT arg_max(found, seen) FROM d LEFT JOIN w ON seen < t{equal}{recent} GROUP BY id ORDER BY id"
    assert result.column_names == [*data.column_names, "found"] and 0 < result["found"].null_count < len(data)
    assert result["found"].to_pylist() == sql(query, d=data, w=table)[0].to_pylist()


def test_the_tables_time_is_added_if_it_is_named(run, stored):
    table = stored({"t": [1, 5], "v": ["a", "b"]})
    result = run({"t": [5, 6, 1]}, ops.Join(table, columns=["t", "v"], prefix="last_", asof="t"))
    assert result.to_pydict() == {"t": [5, 6, 1], "last_t": [1, 5, None], "last_v": ["a", "b", None]}


def test_a_table_with_no_usable_row_matches_nothing(run, stored):
    table = stored({"k": [1], "t": pa.nulls(1, pa.int64()), "v": ["a"]})
    assert run({"k": [1], "t": [5]}, ops.Join(table, "k", asof="t"))["v"].to_pylist() == [None]


NOON = datetime.datetime(2024, 1, 1, 12)


@pytest.mark.parametrize(
    ("ours", "theirs", "within", "error", "message"),
    [
        (NOON, [NOON, NOON], None, GdspipeError, "duplicate keys: k = 1, t = datetime"),
        (NOON, [NOON.replace(tzinfo=datetime.UTC)], None, UsageError, "Only one has a time zone"),
        (NOON, ["noon"], None, UsageError, "two times or two numbers"),
        (NOON, [NOON], 3, UsageError, "within must be a length of time"),
        (5, [4], "3h", UsageError, "within must be a plain number"),
        (NOON.date(), [NOON.date()], "3h", UsageError, "shorter than the least step"),
    ],
)
def test_an_ambiguous_as_of_join_is_refused(run, stored, ours, theirs, within, error, message):
    table = stored({"k": [1] * len(theirs), "t": theirs, "v": range(len(theirs))})
    with pytest.raises(error, match=message):
        run({"k": [1], "t": [ours]}, ops.Join(table, "k", asof="t", within=within))
