"""Each step across rows against DuckDB or plain Python, with nulls, NaN, ties, one huge key and empty subsets."""

import decimal
import itertools
import uuid
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.compute
import pytest

from gdspipe import GdspipeError, Pipeline, UsageError, ops
from gdspipe._job.across import shares
from gdspipe._job.across.chunks import ChunkWriter, Depot
from gdspipe._job.across.sizes import Sizes
from gdspipe._proof.usage import Usage
from tests.compute.lane import same
from tests.pipeline.local import encoded, ranked
from tests.pipeline.made_up import KINDS, column, sql

ROWS = 900
SPLIT = {"where": {"train": "id % 3 = 0", "none": "id < 0", "valid": "id % 7 > 0"}}
SUBSET = "CASE WHEN id % 3 = 0 THEN 'train' WHEN id % 7 > 0 THEN 'valid' END"
CASES = list(zip(KINDS, itertools.cycle(["string", "float64", "decimal", "uint64", "timestamp"]), strict=False))


def made_up(seed, **kinds):
    random = np.random.default_rng(seed)
    return pa.table({"id": range(ROWS), **{name: column(random, kind, ROWS) for name, kind in kinds.items()}})


def assert_matches(result, expected, tolerance=1e-9):
    assert result.column_names == expected.column_names
    for name in result.column_names:
        ours, theirs = result[name].to_pylist(), expected[name].to_pylist()
        if name == "spread":
            np.testing.assert_allclose(np.array(ours, float), np.array(theirs, float), rtol=1e-7, atol=1e-8)
        else:
            assert same(ours, theirs, tolerance), name


def assert_subsets_match(results, expected):
    for name, result in results.items():
        assert_matches(result, sql(f"SELECT * EXCLUDE subset FROM e WHERE subset = '{name}'", e=expected))


def in_subsets(data):
    return sql(f"SELECT *, {SUBSET} AS subset FROM data WHERE subset IS NOT NULL", data=data)


@pytest.mark.parametrize(("key", "other"), CASES)
def test_dedup(job, memory, key, other):
    data, place = made_up(len(key), k=key, j="bool", x=other), CASES.index((key, other))
    by = ["k", "j"][: 1 + place % 2]
    order = [[], ["x"], ["x DESC"], ["j desc nulls first", "x ASC"]][place % 4]
    rank = f"row_number() OVER (PARTITION BY {', '.join(by)} ORDER BY {', '.join([*order, 'id'])})"
    expected = sql(f"SELECT * FROM data QUALIFY {rank} = 1 ORDER BY id", data=in_subsets(data))
    assert_subsets_match(job(data, ops.Dedup(by, order), split=SPLIT), expected)
    assert job.report.bytes_exchanged and (memory == "roomy" or job.report.bytes_spilled or len(data["k"].unique()) < 9)


@pytest.mark.parametrize(
    "values",
    [
        pa.array([0.0, -0.0, float("nan"), None, -float("nan"), None, 1.0]),
        pa.array([[1, 2], [], None, [1, None], [1, 0], [1, 2], [], None, [1, None], [None, 1]]),
        pa.array([[0.0], [-0.0], [float("nan")], [None], [float("nan")], [1.0]], pa.list_(pa.float32(), 1)),
        pa.array([["a", "b"], ["ab"], ["a", "b"], [None], ["None"], [], None, [None]]),
        pa.array([{"a": 1, "b": "x"}, {"a": None, "b": None}, None, {"a": 1, "b": "x"}, None, {"a": 1, "b": ""}]),
        pa.array([[("a", 1)], [("a", 2)], [("a", 1)], [], None], pa.map_(pa.string(), pa.int8())),
        pa.array([1, 2, 1, None, 2], pa.time64("us")),
    ],
    ids=lambda values: str(values.type),
)
def test_dedup_compares_every_column_whatever_its_type(job, values):
    data = pa.table({"x": values, "same": ["a"] * len(values)})
    numbered = data.append_column("id", [range(len(data))])
    firsts = sql("SELECT min(id) AS id FROM numbered GROUP BY x ORDER BY 1", numbered=numbered)["id"]
    assert repr(job(data, ops.Dedup()).to_pylist()) == repr(data.take(firsts).to_pylist())


def test_types_that_cudf_lacks_are_keys_and_travel_unchanged(job, memory):
    ids = [uuid.UUID(int=n % 3) for n in range(6)]
    data = {"u": pa.array([id.bytes for id in ids], pa.uuid()), "half": np.array([1, 1, 2] * 2, np.float16)}
    data |= {"wide": pa.array([decimal.Decimal(n % 3) for n in range(6)], pa.decimal256(50, 2))}
    data |= {"pair": pa.array([[1.0, 2.0], None, [3.0, 4.0]] * 2, pa.list_(pa.float32(), 2)), "deep": [[[1], []]] * 6}
    assert job(data, ops.Dedup()) == pa.table(data)[:3]
    grouped = job(data, ops.Group(["u", "pair"], {"us": "list(u)", "deep": "last(deep)"})).to_pydict()
    assert grouped == {
        "u": ids[:3],
        "pair": data["pair"][:3].tolist(),
        "us": [[id] * 2 for id in ids[:3]],
        "deep": data["deep"][:3],
    }


def test_keys_with_equal_hashes_stay_apart(job):
    """This number's hash is 0, as null's is."""
    data = {"k": [-0x9E3779B97F4A7C15 + 2**64, None] * 2}
    assert job(data, ops.Dedup()).to_pydict() == {"k": data["k"][:2]}
    assert job(data, ops.Group("k", {"n": "count(*)"}))["n"].to_pylist() == [2, 2]


def aggregates_for(kind):
    found = {"n": "count(*)", "known": "count(x)", "low": "min(x)", "high": "max(x)", "ids": "sum(id)"}
    if kind in ("float64", "decimal"):
        spread = "x" if kind == "decimal" else "CASE WHEN NOT isnan(x) THEN x END"
        found |= {"total": "sum(x)", "mean": "avg(x)", "spread": f"stddev({spread})"}
    return found


@pytest.mark.parametrize(("key", "other"), CASES)
def test_group(job, memory, key, other):
    data, order = made_up(len(key), k=key, t="int8", x=other), [[], ["t DESC"]][len(key) % 2]
    plain, ordered = aggregates_for(other), {"items": "list(x)", "head": "first(x)", "tail": "last(id)"}
    texts = [f'{text} AS "{name}"' for name, text in plain.items()]
    texts += [f"{text[:-1]} ORDER BY {', '.join([*order, 'id'])}) AS {name}" for name, text in ordered.items()]
    expected = sql(f"SELECT subset, k, {', '.join(texts)} FROM d GROUP BY ALL ORDER BY min(id)", d=in_subsets(data))
    assert_subsets_match(job(data, ops.Group("k", plain | ordered, order), split=SPLIT), expected)


@pytest.mark.parametrize(
    ("time", "over", "limit", "other"),
    [
        ("timestamp", "6s", "INTERVAL 6 SECOND", "float64"),
        ("date", "1w", "7", "decimal"),
        ("int8", None, None, "string"),
        ("float32", 0.75, "0.75", "uint64"),
        ("int64", 2**62, str(2**62), "float64"),
    ],
)
@pytest.mark.parametrize("known", ["t", "later"])
def test_window(job, memory, time, over, limit, other, known):
    data = made_up(len(time), k="string", t=time, later=time, x=other)
    if time == "int64":  # So far apart that a key's number and a time do not fit in one integer.
        data = data.set_column(2, "t", pa.compute.multiply(pa.compute.subtract(data["t"], 2**53), 2**53))
    plain, ordered = aggregates_for(other), {"items": "list(id)", "head": "first(x)", "tail": "last(x)"}
    step = ops.Window(by="k", time="t", known_at=known, over=over, aggregates=plain | ordered)
    texts = [f'{text.replace("*", "id")} AS "{name}"' for name, text in plain.items()]
    texts += [f"{text[:-1]} ORDER BY {known}, id) FILTER (id >= 0) AS {name}" for name, text in ordered.items()]
    recent = f"AND p.{known} >= r.t - {limit}" if limit else ""
    expected = sql(
        f"""
        WITH r AS (SELECT * FROM d), pairs AS (
            SELECT r.id AS own, p.* FROM r LEFT JOIN r AS p ON p.k IS NOT DISTINCT FROM r.k AND p.{known} < r.t {recent}
            {"AND NOT isnan(r.t)" * (time == "float32")}
        ), w AS (SELECT own, {", ".join(texts)} FROM pairs GROUP BY own)
        SELECT r.*, w.* EXCLUDE own FROM r JOIN w ON own = id ORDER BY id
        """,
        d=in_subsets(data),
    )
    if other == "decimal":
        expected = sql("SELECT * REPLACE (total::DOUBLE AS total) FROM e", e=expected)
    assert_subsets_match(job(data, step, split=SPLIT), expected)


def test_a_window_is_not_spoilt_by_a_huge_value_that_has_left_it(job):
    data = {"t": range(6), "x": [1e300, float("inf"), 0.25, 0.5, 1.0, 0.0]}
    result = job(data, ops.Window(time="t", over=2, aggregates={"total": "sum(x)"}))
    assert result["total"].to_pylist() == [None, 1e300, float("inf"), float("inf"), 0.75, 1.5]
    with pytest.raises(GdspipeError, match="too large to add up"):
        job({"t": range(3), "x": [2**62] * 3}, ops.Window(time="t", aggregates={"total": "sum(x)"}))


@pytest.mark.parametrize(("length", "separator"), [(7, -1), (1, None), (100_000, 0)])
def test_pack(job, memory, length, separator):
    random = np.random.default_rng(length)
    lists = [
        None if random.random() < 0.1 else random.integers(0, 99, random.zipf(1.5) % 700 - 1).tolist()
        for _ in range(300)
    ]
    data = pa.table({"id": range(300), "ids": pa.array(lists, pa.list_(pa.int32()))})
    results, subsets = job(data, ops.Pack("ids", length, separator), split=SPLIT), in_subsets(data).to_pylist()
    for name, result in results.items():
        own = [row["ids"] for row in subsets if row["subset"] == name and row["ids"] is not None]
        stream = [item for items in own for item in (items if separator is None else [*items, separator])]
        assert result.schema == pa.schema({"ids": pa.list_(pa.int32(), length)})
        assert result["ids"].to_pylist() == [stream[n : n + length] for n in range(0, len(stream) - length + 1, length)]
        assert job.report.items_dropped[name] == len(stream) % length


def summed(frame):
    return frame.groupby("k", dropna=False)["id"].sum().reset_index()


def running(frame):
    return frame.assign(total=frame.groupby("k")["id"].cumsum()).sort_values("k")


def test_a_map_by_key_gets_whole_groups_in_source_order(job, memory):
    data = pa.table({"id": range(ROWS), "k": np.random.default_rng(0).zipf(1.4, ROWS) % 1000})
    totals = "SELECT subset, k, sum(id)::BIGINT AS id FROM d GROUP BY ALL ORDER BY min(d.id)"
    assert_subsets_match(job(data, ops.Map(summed, by="k"), split=SPLIT), sql(totals, d=in_subsets(data)))
    so_far = "SELECT *, (sum(id) OVER (PARTITION BY subset, k ORDER BY id))::BIGINT AS total FROM d ORDER BY id"
    assert_subsets_match(job(data, ops.Map(running, by="k"), split=SPLIT), sql(so_far, d=in_subsets(data)))


def test_a_map_before_a_step_across_subsets_keeps_their_order(job):
    data, halved = {"id": range(ROWS)}, ops.Map(lambda frame: frame.assign(k=frame["id"] // 5))
    assert job(data, halved, ops.Dedup("k"), split=SPLIT) == job(
        data, ops.Derive({"k": "id // 5"}), ops.Dedup("k"), split=SPLIT
    )
    with pytest.raises(GdspipeError, match="dropped their index"):
        job(data, ops.Map(lambda frame: frame[::-1].reset_index(drop=True)), ops.Dedup(), split=SPLIT)


def test_a_global_shuffle_mixes_all_the_rows_in_an_order_that_only_its_seed_decides(job, set_sizes):
    data, shuffle = {"id": range(6000)}, {"seed": 7, "scope": "global"}
    result = job(data, ops.Filter("id != 3"), split=SPLIT, shuffle=shuffle)
    train = np.array(result["train"]["id"])
    assert sorted(train) == [0, *range(6, 6000, 3)] and len(list((job.out / "train").glob("*"))) > 3
    assert (
        abs(np.corrcoef(train, range(len(train)))[0, 1]) < 0.08 and abs(np.corrcoef(train[1:], train[:-1])[0, 1]) < 0.08
    )
    assert job(data, ops.Filter("id != 3"), split=SPLIT, shuffle=shuffle | {"seed": 8}) != result
    set_sizes(Sizes(segment=20_000, key=1, resident=0))
    assert job(data, ops.Filter("id != 3"), split=SPLIT, shuffle=shuffle, shard_size="1GB") == result


def test_steps_that_learn_see_what_the_steps_across_rows_give(job, memory):
    data = made_up(0, user="int8", item="string")
    steps = [
        ops.Dedup(["user", "item"]),
        ops.Categorify("item"),
        ops.Group("user", {"items": "list(item)", "n": "count(*)"}),
        ops.Normalize("n", method="minmax"),
    ]
    result = job(data, *steps)
    pairs = list(dict.fromkeys(zip(data["user"].to_pylist(), data["item"].to_pylist(), strict=True)))
    ids, counts = ranked(item for _, item in pairs), Counter(user for user, _ in pairs)
    assert result["user"].to_pylist() == list(counts)
    assert result["items"].to_pylist() == [encoded([i for u, i in pairs if u == user], ids) for user in counts]
    assert result["n"].to_pylist() == [(count - 1) / (max(counts.values()) - 1) for count in counts.values()]
    assert Pipeline.load(job.out).cardinalities == {"items": len(ids) + 2}


def test_folds_and_samples_go_with_the_rows_through_an_exchange(job, memory):
    data, later = made_up(1, c="int8", y="bool"), [ops.Sample(0.5), ops.TargetEncode("c", "y")]
    assert_matches(job(data, ops.Dedup("id"), *later), job(data, *later))
    assert 20 < len(job(data, ops.Group("c", {"ids": "list(id)"}), ops.Pack("ids", 9), ops.Sample(0.5))) < 80


def test_one_huge_key_is_deduplicated_and_is_otherwise_a_named_error(job, set_sizes):
    set_sizes(Sizes(segment=3000, key=10_000, resident=0))
    data = {"k": ["rare", *["bot"] * 4000], "id": range(4001)}
    assert job(data, ops.Dedup("k", "id DESC")).to_pydict() == {"k": ["rare", "bot"], "id": [0, 4000]}
    with pytest.raises(GdspipeError, match=r"the key k = 'bot' take more than 10\.0 kB"):
        job(data, ops.Group("k", {"ids": "list(id)"}))
    assert not list(job.out.rglob("*.parquet")) and not (job.out / "_gdspipe" / "staging").exists()


def test_no_row_at_all_gives_an_empty_output(job):
    steps = ops.Filter("id < 0"), ops.Dedup(), ops.Group("id", {"ids": "list(id)"}), ops.Pack("ids", 2)
    result = job({"id": [1, 2, 3]}, *steps, shuffle={"scope": "global"})
    assert result == pa.schema({"ids": pa.list_(pa.int64(), 2)}).empty_table()


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (ops.Dedup("nope"), "no column 'nope'"),
        (ops.Dedup(order_by="1"), "the same for every row"),
        (ops.Dedup(order_by="tags"), "values that have an order"),
        (ops.Group("id", {"ID": "count(*)"}), "there is one named 'id'"),
        (ops.Window(time="text", aggregates={"n": "count(*)"}), "two times or two numbers"),
        (ops.Window(time="id", over="7d", aggregates={"n": "count(*)"}), "over must be a plain number"),
        (ops.Pack("text", 4), "pack takes lists"),
        (ops.Pack("tags", 4, "end"), "cannot be filled with 'end'"),
        (ops.Map(lambda frame: frame, by="nope"), "no column 'nope'"),
    ],
)
def test_a_mistake_is_found_before_anything_is_written(job, step, message):
    with pytest.raises(UsageError, match=message):
        job({"id": [1], "text": ["a"], "tags": [[1]]}, step)
    assert not job.out.exists()


def test_small_chunks_are_merged_by_bucket_and_keep_their_order(compute, tmp_path):
    depot = Depot(0, tmp_path, tmp_path, None, 0, file_bytes=100)
    writer = ChunkWriter(depot, SimpleNamespace(compute=compute, usage=Usage()))
    for first in range(0, 25, 5):
        writer.add(compute.from_host(pa.table({"n": range(first, first + 5)})), np.array([2, 0, 3]), ())
    chunks = writer.finish()
    assert [chunk.counts.tolist() for chunk in chunks] == [[6, 0, 9], [4, 0, 6]]
    (share,) = shares.by_rank(chunks, 1, 70, 1000)
    found = [compute.to_host(depot.get(compute, segment.slices))["n"].to_pylist() for segment in share.segments()]
    assert found == [[n for n in range(25) if n % 5 < 2], [n for n in range(25) if n % 5 >= 2]]
