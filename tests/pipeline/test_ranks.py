"""Fitted fills, buckets, ranges and shared vocabularies, against NumPy and plain Python."""

import json
import statistics
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from gdspipe import GdspipeError, Pipeline, UsageError, ops
from gdspipe._stats.ranks import Median, Quantiles
from tests.compute.lane import same
from tests.pipeline.local import encoded, ranked
from tests.pipeline.made_up import KINDS, SEEDS, column, present

NUMBERS = ["int8", "int64", "uint64", "float32", "float64"]
SPLIT = {"fractions": {"train": 0.7, "valid": 0.3}}


def filled(values, filler):
    return [filler if value is None or value != value else value for value in values.to_pylist()]


def by_subset(local, data, *steps):
    """Each subset's source rows, and what the steps make of them."""
    result = local.run(Pipeline(steps, split=SPLIT))
    return [(data.take(rows["id"]), rows) for rows in result.values()]


def numbered(**columns):
    return pa.table({"id": range(len(next(iter(columns.values())))), **columns})


@pytest.mark.parametrize("kind", NUMBERS)
@pytest.mark.parametrize("strategy", ["median", "mean"])
def test_a_fill_comes_from_the_first_subset(runner, kind, strategy):
    data = numbered(x=column(np.random.default_rng(1), kind, 301))
    subsets = by_subset(runner(data, shards=3, batch_rows=40), data, ops.FillMissing("x", strategy=strategy))
    train = present(subsets[0][0]["x"])
    filler = statistics.median_low(train) if strategy == "median" else float(statistics.mean(train))
    for source, result in subsets:
        keeps_type = strategy == "median" or kind == "float32"
        assert result["x"].type == (data["x"].type if keeps_type else pa.float64())
        expected = filled(source["x"], filler)
        if strategy == "median":
            assert result["x"].to_pylist() == expected
        else:
            assert result["x"].to_pylist() == pytest.approx(expected, rel=1e-6 if kind == "float32" else 1e-12)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if "decimal" not in kind])
@pytest.mark.parametrize("memory", [1 << 30, 1 << 10])
def test_the_mode_is_the_least_of_the_most_frequent_values(runner, kind, memory):
    values = KINDS[kind](np.array([*range(12, 900), 7, 7, 7, 6, 6, 6]))
    data = pa.table({"x": pa.concat_arrays([values, pa.nulls(9, values.type)])})
    counts = Counter(present(data["x"]))
    mode = min(counts, key=lambda value: (-counts[value], value))
    result = runner(data, shards=3, memory_budget=memory).run([ops.FillMissing("x", strategy="mode")])[""]
    assert result["x"].type == values.type and result["x"].to_pylist() == filled(data["x"], mode)


@pytest.mark.parametrize("kind", NUMBERS)
@pytest.mark.parametrize("seed", SEEDS)
def test_quantile_buckets(runner, kind, seed):
    data, count = numbered(x=column(np.random.default_rng(seed), kind, 400)), [2, 4, 10, 1000][seed]
    subsets = by_subset(runner(data, shards=4, batch_rows=70), data, ops.Bucketize("x", quantiles=count))
    train = sorted(present(subsets[0][0]["x"]))
    second = min(value for value in train if value > train[0])
    boundaries = {max(train[len(train) * place // count], second) for place in range(1, count)}
    for source, result in subsets:
        expected = [None if x is None else sum(edge <= x for edge in boundaries) for x in filled(source["x"], None)]
        assert result["x"].to_pylist() == expected


def test_buckets_of_distinct_values_are_equal_and_a_rare_value_has_its_own(run):
    data = {"x": np.arange(100)[::-1], "flag": [0] * 99 + [1], "same": [3] * 100, "far": [-np.inf, *range(98), np.inf]}
    result = run(data, ops.Bucketize("*", quantiles=4))
    assert [sorted(Counter(values).items()) for values in result.to_pydict().values()] == [
        [(0, 25), (1, 25), (2, 25), (3, 25)],
        [(0, 99), (1, 1)],
        [(0, 100)],
        [(0, 25), (1, 25), (2, 25), (3, 25)],
    ]


@pytest.mark.parametrize("order", ["random", "rising", "skewed"])
def test_thinned_sketches_keep_every_rank_within_a_thousandth_in_any_order(compute, order):
    random = np.random.default_rng(0)
    values = random.zipf(1.1, 300_000) if order == "skewed" else random.lognormal(0, 4, 300_000)
    values = np.sort(values) if order == "rising" else values
    whole = Quantiles("x", "", buckets=100)
    small, shards = whole.within(0), []
    for shard in np.split(values, [100, 9000, 200_000]):
        frames = [compute.from_host(pa.table({"x": batch})) for batch in np.array_split(shard, 7)]
        shards.append(small.merge(compute, [next(small.observe(compute, [small], [frame])) for frame in frames]))
    assert max(len(shard.values) for shard in shards) <= 2048
    merged, backwards = whole.merge(compute, shards), whole.merge(compute, shards[::-1])
    assert whole.reduce(compute, merged) == whole.reduce(compute, backwards)
    wanted, ordered = np.arange(1, 1000) * 300, np.sort(values)
    found = merged.at(wanted)
    assert np.isin(found, values).all()
    assert (np.searchsorted(ordered, found) - 300 <= wanted).all()
    assert (wanted <= np.searchsorted(ordered, found, side="right") + 300).all()
    assert Median("x", "").reduce(compute, merged)["median"][0].as_py() == merged.at(np.array([149_999]))[0]


@pytest.mark.parametrize("kind", ["int8", "float32", "float64", "decimal"])
def test_minmax_makes_the_fitted_range_0_to_1(runner, kind):
    data = numbered(x=column(np.random.default_rng(2), kind, 200), same=[5] * 200)
    subsets = by_subset(runner(data, shards=3), data, ops.Normalize(["x", "same"], method="minmax"))
    low, high = (float(bound(present(subsets[0][0]["x"]))) for bound in (min, max))
    assert (min(present(subsets[0][1]["x"])), max(present(subsets[0][1]["x"]))) == (0, 1)
    for source, result in subsets:
        expected = [None if x is None else (float(x) - low) / (high - low) for x in source["x"].to_pylist()]
        assert same(result["x"].to_pylist(), expected, 1e-6) and set(result["same"].to_pylist()) == {0}


@pytest.mark.parametrize("seed", SEEDS)
def test_a_shared_vocabulary_counts_all_its_columns_and_lists(runner, seed):
    random = np.random.default_rng(seed)
    a, b, items = (column(random, "int8", rows) for rows in (90, 90, 180))
    data = numbered(a=a, b=b.cast(pa.int64()), seen=pa.ListArray.from_arrays(range(0, 181, 2), items))
    local = runner(data, shards=3, memory_budget=[1 << 30, 1 << 10][seed % 2])
    subsets = by_subset(local, data, ops.Categorify(["a", "b", "seen"], min_count=2, shared=True))
    train = subsets[0][0].to_pydict()
    ids = ranked([*train["a"], *train["b"], *(item for items in train["seen"] for item in items)], min_count=2)
    for source, result in subsets:
        assert [result[name].to_pylist() for name in "ab"] == [encoded(source[name].to_pylist(), ids) for name in "ab"]
        assert result["seen"].to_pylist() == [encoded(items, ids) for items in source["seen"].to_pylist()]
    fitted = Pipeline.load(local.out)
    assert fitted.cardinalities == dict.fromkeys(["a", "b", "seen"], len(ids) + 2)
    assert fitted.vocabulary("seen")["value"].to_pylist() == list(ids)
    assert len(json.loads((local.fitted / "pipeline.json").read_text())["statistics"]) == 1


def test_a_shared_vocabulary_waits_for_all_its_columns(runner):
    local = runner({"a": [1, 1, 2, 3], "b": [None, 3, 3, 3]})
    result = local.run([ops.FillMissing("b", strategy="mode"), ops.Categorify(["a", "b"], shared=True)])[""]
    assert (result.to_pydict(), local.passes) == ({"a": [3, 3, 4, 2], "b": [2, 2, 2, 2]}, 2)


@pytest.mark.parametrize(
    ("values", "step", "error", "message"),
    [
        ([np.inf, np.inf, 1], ops.FillMissing("x", strategy="median"), GdspipeError, "median of 'x' is inf"),
        ([np.inf, np.inf, 1], ops.FillMissing("x", strategy="mode"), GdspipeError, "frequent value of 'x' is inf"),
        ([np.inf, 1], ops.Normalize("x", method="minmax"), GdspipeError, "so it has no range"),
        ([np.nan, None], ops.Bucketize("x", quantiles=2), GdspipeError, "no value in x"),
        (["a"], ops.FillMissing("x", strategy="median"), UsageError, "takes numbers"),
        ([{"a": 1}], ops.FillMissing("x", strategy="mode"), UsageError, "cannot be a key"),
    ],
)
def test_what_cannot_be_fitted_is_named(run, values, step, error, message):
    with pytest.raises(error, match=message):
        run({"x": values}, step)


def test_a_shared_vocabulary_needs_one_type(run):
    with pytest.raises(UsageError, match="'a' is int64, 'b' is string"):
        run({"a": [1], "b": ["1"]}, ops.Categorify("*", shared=True))
