"""sample, `only`, slice_list and the steps that take lists item by item, against plain Python."""

import numpy as np
import pyarrow as pa
import pytest

from gdspipe import GdspipeError, Pipeline, UsageError, ops
from tests.compute.lane import same
from tests.pipeline.made_up import SEEDS, column

ROWS = 20_000
DATA = {"id": range(ROWS), "user": np.arange(ROWS) // 4, "label": [0, 0, 1, None] * (ROWS // 4)}
SPLITS = [{"fractions": {"train": 0.5, "valid": 0.5}}, {"where": {"train": "user % 2 = 0", "valid": "true"}}]


def kept(runner, *steps, split=None, **options):
    result = runner(DATA, **options).run(Pipeline(steps, split=split))
    return [set(rows["id"].to_pylist()) for rows in result.values()]


def is_share(count, share, total):
    return abs(count - share * total) <= 4 * (share * (1 - share) * total) ** 0.5


@pytest.mark.parametrize("fraction", [0, 0.1, 1])
def test_a_sample_depends_on_its_seed_alone(runner, fraction):
    (rows,), (other,) = kept(runner, ops.Sample(fraction)), kept(runner, ops.Sample(fraction, seed=1))
    assert is_share(len(rows), fraction, ROWS) and is_share(len(rows & other), fraction**2, ROWS)
    assert kept(runner, ops.Sample(fraction), shards=7, batch_rows=999) == [rows]


def test_samples_are_independent_of_each_other_and_of_the_split(runner):
    for subset in kept(runner, ops.Sample(0.5), ops.Sample(0.5), split=SPLITS[0]):
        assert is_share(len(subset), 0.125, ROWS)
    for subset in kept(runner, ops.Sample(0.5, by="user"), split=SPLITS[0] | {"by": "user"}):
        assert is_share(len(subset) / 4, 0.25, ROWS / 4)


def test_a_sample_by_key_keeps_whole_keys_and_the_same_ones_in_any_pipeline(runner):
    (rows,) = kept(runner, ops.Sample(0.2, by="user", seed=7))
    assert rows == {row // 4 * 4 + place for row in rows for place in range(4)} and is_share(
        len(rows) / 4, 0.2, ROWS / 4
    )
    assert kept(runner, ops.Sample(1), ops.Cast("user", "float32"), ops.Sample(0.2, by="user", seed=7)) == [rows]


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize(("only", "thinned"), [(None, [0]), ("valid", [1]), ("all", [0, 1])])
def test_where_thins_the_first_subset_unless_another_is_named(runner, split, only, thinned):
    result = kept(runner, ops.Sample(0.1, where="label = 0", only=only), split=split)
    for number, (rows, whole) in enumerate(zip(result, kept(runner, split=split), strict=True)):
        negatives = {row for row in whole if row % 4 < 2}
        assert rows - negatives == whole - negatives
        assert is_share(len(rows & negatives), 0.1 if number in thinned else 1, len(negatives))


@pytest.mark.parametrize("split", SPLITS)
def test_a_filter_of_one_subset_leaves_the_others_and_does_not_fail_on_their_rows(runner, split):
    train, valid = kept(runner, split=split)
    step = ops.Filter(where=f"(CASE WHEN id = {min(valid)} THEN 1000 ELSE label END)::TINYINT = 1", only="train")
    assert kept(runner, step, split=split) == [{row for row in train if row % 4 == 2}, valid]


def test_an_unknown_subset_is_named(runner):
    with pytest.raises(UsageError, match=r"no subset 'trian'\. Did you mean 'train'"):
        kept(runner, ops.Filter("true", only="trian"), split=SPLITS[0])
    with pytest.raises(UsageError, match="has no split"):
        kept(runner, ops.Sample(0.5, only="train"))


@pytest.mark.parametrize(
    "function",
    [
        lambda frame: frame.assign(more=1),
        lambda frame: frame[frame["id"] % 3 > 0],
        lambda frame: frame.sort_values("id", ascending=False),
        lambda frame: frame[frame["id"] < 15_000].reset_index(drop=True),
    ],
)
def test_rows_keep_their_luck_through_a_map(runner, function):
    (sampled,), (mapped,) = kept(runner, ops.Sample(0.3)), kept(runner, ops.Map(function))
    assert kept(runner, ops.Map(function), ops.Sample(0.3), batch_rows=3000) == [sampled & mapped]


@pytest.mark.parametrize(
    "function",
    [
        lambda frame: frame.sort_values("id", ascending=False).reset_index(drop=True),
        lambda frame: frame[frame["id"] % 3 > 0].reset_index(drop=True),
        lambda frame: frame.set_index("user", drop=False),
    ],
)
def test_a_map_that_loses_track_of_its_rows_cannot_come_before_folds(runner, function):
    with pytest.raises(GdspipeError, match="dropped their index"):
        kept(runner, ops.Map(function), ops.TargetEncode("user", "label"))


def lists_of(random, kind, rows):
    lengths = np.where(nulls := random.random(rows) < 0.1, 0, random.integers(0, 7, rows))
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    return pa.ListArray.from_arrays(offsets, column(random, kind, offsets[-1]), mask=pa.array(nulls))


@pytest.mark.parametrize(("kind", "pad"), [("int8", -1), ("float32", 0.5), ("string", ""), ("bool", False)])
@pytest.mark.parametrize("end", ["first", "last"])
@pytest.mark.parametrize("size", [1, 4, 50])
def test_slice_list(runner, kind, pad, end, size):
    lists = lists_of(np.random.default_rng(size), kind, 60)
    steps = [ops.SliceList("cut", **{end: size}), ops.SliceList("padded", **{end: size}, pad=pad)]
    result = runner({"cut": lists, "padded": lists}, batch_rows=7).run(steps)[""]
    cut = [items and (items[:size] if end == "first" else items[-size:]) for items in lists.to_pylist()]
    assert result.schema.types == [lists.type, pa.list_(lists.type.value_type, size)]
    assert same(result["cut"].to_pylist(), cut)
    assert same(result["padded"].to_pylist(), [[*(items or []), *[pad] * size][:size] for items in cut])


def test_lists_with_no_item_at_all(run):
    lists = pa.array([[], None, []], pa.list_(pa.int64()))
    result = run(
        {"a": lists, "b": lists}, ops.Log1p("*"), ops.SliceList("a", last=2), ops.SliceList("b", last=2, pad=0)
    )
    assert result.to_pydict() == {"a": [[], None, []], "b": [[0, 0]] * 3}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("kind", "steps"),
    [
        ("int8", [ops.FillMissing("x", 0), ops.Clip("x", min=0), ops.Log1p("x"), ops.Cast("x", "float32")]),
        ("float64", [ops.FillMissing("x", strategy="median"), ops.Normalize("x")]),
        ("decimal", [ops.Normalize("x", method="minmax"), ops.Bucketize("x", quantiles=3)]),
        ("string", [ops.FillMissing("x", strategy="mode"), ops.Categorify("x")]),
        ("int8", [ops.Cast("x", "int8"), ops.Cast("x", "string"), ops.FillMissing("x", "none")]),
    ],
)
def test_the_items_of_lists_fare_as_a_column_of_them_does(runner, run, kind, steps, seed):
    lists = lists_of(random := np.random.default_rng(seed), kind, 50)
    if seed % 2:
        lists = pa.FixedSizeListArray.from_arrays(column(random, kind, 150), 3, mask=lists.is_null())
    flat, result = run({"x": lists.flatten()}, *steps)["x"], runner({"x": lists}, batch_rows=9).run(steps)[""]["x"]
    assert result.type == pa.list_(flat.type, 3 if seed % 2 else -1)
    assert result.combine_chunks().value_lengths() == lists.value_lengths()
    assert same(result.combine_chunks().flatten().to_pylist(), flat.to_pylist(), 1e-6)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (ops.SliceList("n", first=2), "takes lists"),
        (ops.SliceList("x", first=2, pad=0.5), "cannot be filled with 0.5"),
        (ops.SliceList("x", first=2, pad="0"), "cannot be filled with '0'"),
        (ops.SliceList("x", first=2, pad=300), "cannot be filled with 300"),
    ],
)
def test_a_pad_must_suit_the_items(run, step, message):
    with pytest.raises(UsageError, match=message):
        run({"n": [1], "x": pa.array([[1]], pa.list_(pa.int8()))}, step)


def test_a_maps_lists_must_have_their_declared_size(run):
    data, pairs = {"x": [[1, 2], [3, 4], None]}, pa.schema({"x": pa.list_(pa.int64(), 2)})
    passed = run(data, ops.Map(lambda frame: frame, pairs), ops.Map(lambda frame: frame.assign(n=1)))
    assert (passed["x"].type, passed["x"].to_pylist()) == (pairs.types[0], data["x"])
    with pytest.raises(GdspipeError, match=r"In the result of Map.*'x'.*fixed_size_list"):
        run({"x": [[1, 2], [3]]}, ops.Map(lambda frame: frame, pairs))
    with pytest.raises(GdspipeError, match="nulls in 'x', which its schema forbids"):
        run(data, ops.Map(lambda frame: frame, pa.schema([pairs[0].with_nullable(False)])))
