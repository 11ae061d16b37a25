"""target_encode and group_stats, against DuckDB."""

import decimal

import numpy as np
import pyarrow as pa
import pytest

from gdspipe import GdspipeError, Pipeline, UsageError, ops
from tests.compute.lane import GOLDEN, mix, same
from tests.pipeline.made_up import KINDS, SEEDS, column, nan_as_null, sql

SPLIT = {"fractions": {"train": 0.7, "valid": 0.3}, "seed": 3}
KEYS = [kind for kind in KINDS if "decimal" not in kind]
SMALL = 1 << 10  # So little memory that the states meet through files.


def reference_fold(row, folds):
    return mix(row * GOLDEN + mix(0x666F6C6473)) * folds >> 64


def with_subsets(data, result):
    train = np.isin(data["id"], result["train"]["id"])
    return data.append_column("train", pa.array(train)), pa.concat_tables(result.values()).sort_by("id")


@pytest.mark.parametrize("kind", KEYS)
@pytest.mark.parametrize(("folds", "smoothing", "memory"), [(5, 20, 1 << 30), (3, 0, SMALL), (1, 2.5, SMALL)])
def test_target_encode(runner, kind, folds, smoothing, memory):
    random, rows = np.random.default_rng(folds), 1500
    target = column(random, {5: "bool", 3: "float64", 1: "decimal"}[folds], rows)
    data = pa.table({"id": range(rows), "c": column(random, kind, rows), "y": target})
    step = ops.TargetEncode("c", "y", smoothing, folds)
    local = runner(data, shards=3, batch_rows=300, memory_budget=memory)
    source, result = with_subsets(data, local.run(Pipeline([step], split=SPLIT)))
    source = source.append_column("fold", pa.array([reference_fold(row, folds) for row in range(rows)]))
    expected = sql(
        f"""
        WITH t AS (SELECT id, train, fold, {nan_as_null("c", data)} AS c, nullif(y::DOUBLE, 'nan') AS y FROM source),
        seen AS (
            SELECT t.id, avg(o.y) AS mean, sum(o.y) FILTER (o.c IS NOT DISTINCT FROM t.c) AS total,
                   count(o.y) FILTER (o.c IS NOT DISTINCT FROM t.c) AS n
            FROM t JOIN t AS o ON o.train AND (NOT t.train OR {folds} = 1 OR o.fold != t.fold) GROUP BY t.id
        )
        SELECT CASE WHEN n > 0 THEN (total + {smoothing} * mean) / (n + {smoothing}) ELSE mean END FROM seen ORDER BY id
        """,
        source=source,
    )
    assert result.column_names == ["id", "c", "y", "c_te"] and result["y"].type == target.type
    assert same(result["c_te"].to_pylist(), expected[0].to_pylist(), 1e-12)


def test_a_rows_own_target_changes_nothing_of_its_encoding_not_even_the_mean(run):
    keys, targets, step = ["a", "b", None] * 20, np.arange(60.0), ops.TargetEncode("c", "y")
    before = run({"c": keys, "y": targets}, step)["c_te"].to_pylist()
    for row in (0, 1, 2):
        after = run({"c": keys, "y": np.where(np.arange(60) == row, 1e300, targets)}, step)["c_te"].to_pylist()
        assert after[row] == before[row] and after != before


def test_a_lone_row_has_no_other_fold_to_learn_from(run):
    assert run({"c": ["a"], "y": [1]}, ops.TargetEncode("c", "y"))["c_te"].to_pylist() == [None]


def test_a_later_step_is_fitted_on_the_values_that_training_gets(runner):
    random = np.random.default_rng(0)
    local = runner({"c": random.integers(0, 40, 200), "y": random.random(200)})
    values = local.run(Pipeline([ops.TargetEncode("*", "y"), ops.Normalize("c_te")], split=SPLIT))["train"]["c_te"]
    assert (np.mean(values), np.std(values, ddof=1)) == pytest.approx((0, 1), abs=1e-9)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", SEEDS[:2])
def test_group_stats(runner, kind, seed):
    random, rows, place = np.random.default_rng(seed), 1500, list(KINDS).index(kind)
    keys = {"a": column(random, KEYS[place % len(KEYS)], rows)} | (
        {"b": column(random, "string", rows)} if seed else {}
    )
    data = pa.table({"id": range(rows), **keys, "x": column(random, kind, rows, nulls=0.3)})
    aggregates = {"rows": "count(*)", "n": "count(x)", "low": "min(x)", "high": "MAX(x)", "odd": "sum(id % 2 = 1)"}
    if kind in ("int8", "float32", "float64", "decimal", "wide decimal"):
        spread = "CASE WHEN NOT isnan(x) THEN x END" if "float" in kind else "x"
        aggregates |= {"total": "sum(x)", "mean": "avg(x)", "spread": f"stddev({spread})"}
    local = runner(data, shards=3, batch_rows=200, memory_budget=[1 << 30, SMALL][(seed + place) % 2])
    source, result = with_subsets(data, local.run(Pipeline([ops.GroupStats(list(keys), aggregates)], split=SPLIT)))
    expected = sql(
        f"""
        WITH t AS (SELECT * REPLACE ({nan_as_null("a", data)} AS a) FROM source),
        g AS (SELECT {", ".join(keys)}, {", ".join(f'{text} AS "{name}"' for name, text in aggregates.items())}
              FROM t WHERE train GROUP BY ALL)
        SELECT g.* FROM t LEFT JOIN g ON {" AND ".join(f"t.{key} IS NOT DISTINCT FROM g.{key}" for key in keys)}
        ORDER BY id
        """,
        source=source,
    )
    assert result["low"].type == data["x"].type and (result["rows"].null_count or "bool" in str(data["a"].type))
    for name in aggregates:
        ours, theirs = result[name].to_pylist(), expected[name].to_pylist()
        if name == "spread":
            np.testing.assert_allclose(np.array(ours, float), np.array(theirs, float), rtol=1e-7, atol=1e-8)
        else:
            assert same(ours, theirs, 1e-12), name


def test_sums_are_exact_and_spreads_survive_a_large_offset(run):
    data = {"k": [1] * 4, "big": [2**62, 2**62, -(2**62), 3 - 2**62], "far": 1e12 + np.array([0.0, 1, 2, 3])}
    data["top"] = pa.array([2**63, 2**63 - 1, 0, None], pa.uint64())
    result = run(data, ops.GroupStats("k", {"a": "sum(big)", "b": "stddev(far)", "c": "sum(top)"})).to_pylist()[0]
    assert (result["a"], result["b"], result["c"]) == (3, pytest.approx(np.std([0, 1, 2, 3], ddof=1)), 2**64 - 1)


@pytest.mark.parametrize("values", [[2**62] * 2, pa.array([decimal.Decimal(9 * 10**37)] * 4, pa.decimal128(38, 0))])
def test_a_sum_that_would_wrap_is_an_error(run, values):
    with pytest.raises(GdspipeError, match=r"`sum\(x\)` is too large"):
        run({"k": [1] * len(values), "x": values}, ops.GroupStats("k", {"total": "sum(x)"}))


def mean_of(expression, by="c"):
    return ops.GroupStats(by, {"feature": f"avg({expression})"})


@pytest.mark.parametrize(
    "steps",
    [
        [mean_of("label")],
        [mean_of("x", by="label")],
        [mean_of("CASE WHEN LABEL > 0 THEN x END")],
        [ops.Derive({"copy": "label * x"}), ops.Log1p("copy"), mean_of("copy")],
        [ops.Rename({"label": "clicked"}), mean_of("clicked")],
        [ops.Drop("label"), mean_of("y"), ops.Derive({"label": "y >= 4"})],
        [mean_of("y"), ops.Log1p("y"), ops.TargetEncode("c", "y")],
        [ops.TargetEncode("c", "y"), mean_of("c_te", by="x")],
        [ops.Map(lambda frame: frame), mean_of("label")],
        [ops.TargetEncode("y", "y")],
    ],
)
def test_a_statistic_that_would_leak_the_target_is_refused(run, steps):
    with pytest.raises(UsageError, match=r"(?s)Step \d .* would leak.*target_encode"):
        run({"c": ["a"], "x": [1], "y": [1], "label": [1]}, *steps)


def test_an_ingredient_of_the_label_may_be_a_feature(run):
    steps = ops.Derive({"label": "tip / fare"}), mean_of("fare")
    assert run({"c": ["a", "a"], "tip": [1, 2], "fare": [10, 20]}, *steps)["feature"].to_pylist() == [15, 15]


@pytest.mark.parametrize("step", [ops.TargetEncode("c", "y"), ops.GroupStats("c", {"n": "count(*)"})])
def test_a_table_that_outgrows_the_workers_is_named(runner, step):
    with pytest.raises(GdspipeError, match=r"can give them 1.0 kB.*--gpu-memory.*c \(500 values\)"):
        runner({"c": range(500), "y": range(500)}, vocabulary_budget=1000).run([step])
