import numpy as np
import pytest

from gdspipe import Pipeline, ops
from tests.compute.lane import GOLDEN, mix, reference_hash

ROWS = 3000
DATA = {
    "row": range(ROWS),
    "user": [None if n == 5 else f"u{n % 997}" for n in range(ROWS)],
    "day": np.arange(ROWS) % 2,
}
FRACTIONS = {"train": 0.5, "valid": 0.25, "test": 0.25}


def subsets(result):
    found = {row: name for name, table in result.items() for row in table["row"].to_pylist()}
    assert all(table["row"].to_pylist() == sorted(table["row"].to_pylist()) for table in result.values())
    return [found.get(row) for row in range(ROWS)]


def subset_of(word):
    return ["train", "train", "valid", "test"][word >> 62]


@pytest.mark.parametrize("shards", [1, 4])
def test_a_split_by_keys_never_changes(runner, shards):
    pipeline = Pipeline([ops.HashBucket("user", 2)], split={"fractions": FRACTIONS, "by": ["user", "day"], "seed": 7})
    result = runner(DATA, shards=shards).run(pipeline)
    keys = zip(DATA["user"], DATA["day"].tolist(), strict=True)
    words = [mix(mix(mix(7 + GOLDEN) ^ reference_hash(user)) ^ reference_hash(day)) for user, day in keys]
    assert subsets(result) == list(map(subset_of, words))
    assert 0.4 < np.mean(result["test"]["user"]) < 0.6  # Subsets are independent of the buckets of their key.


@pytest.mark.parametrize("batch_rows", [ROWS, 333])
def test_a_split_by_row_does_not_depend_on_batches(runner, batch_rows):
    result = runner(DATA, shards=2, batch_rows=batch_rows).run(Pipeline(split={"fractions": FRACTIONS}))
    words = [mix(row * GOLDEN + mix(GOLDEN)) for row in range(ROWS)]
    assert subsets(result) == list(map(subset_of, words))
    assert len(result["train"]) == pytest.approx(ROWS / 2, rel=0.06)


def test_filters_and_functions_move_no_row_to_another_subset(runner):
    split = {"fractions": FRACTIONS}
    expected = [name if row % 3 else None for row, name in enumerate(subsets(runner(DATA).run(Pipeline(split=split))))]
    for step in (ops.Filter("row % 3 > 0"), ops.Map(lambda frame: frame[frame["row"] % 3 > 0])):
        assert subsets(runner(DATA).run(Pipeline([step], split=split))) == expected


def test_the_first_condition_met_wins_and_looks_at_source_values(runner):
    split = {"where": {"early": "row < 10", "odd": "day = 1 AND user <> ''", "never": "false"}}
    result = runner(DATA).run(Pipeline([ops.Derive({"day": "0"})], split=split))
    assert subsets(result) == ["early" if row < 10 else "odd" if row % 2 else None for row in range(ROWS)]


def test_a_skewed_key_is_reported(runner):
    program = runner(DATA).fit(Pipeline(split={"fractions": {"train": 0.9, "valid": 0.1}, "by": "user"}))
    assert program.split.notices({"train": 9030, "valid": 970}) == []
    assert program.split.notices({"train": 8, "valid": 2}) == []
    assert program.split.notices({"train": 8, "valid": 0}) == ["The subset valid has no rows."]
    (notice,) = program.split.notices({"train": 6000, "valid": 4000})
    assert "user is skewed" in notice and "valid has 40.0% of the rows rather than 10.0%" in notice
