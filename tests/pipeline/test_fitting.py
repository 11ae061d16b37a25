"""Fitting, and what is stored."""

import json
import shutil
from pathlib import Path

import cloudpickle
import numpy as np
import pyarrow as pa
import pytest

from gdspipe import Pipeline, ops
from gdspipe._errors import GdspipeError, UsageError
from gdspipe._store import store
from tests.pipeline.local import bind, encoded, ranked, restore


@pytest.fixture(scope="module")
def skewed():
    numbers = np.random.default_rng(0).zipf(1.15, 12_000) % 10**9
    return {"text": [None if n == 3 else f"{n:x}" for n in numbers], "number": (numbers - 5).tolist()}


@pytest.mark.parametrize(("min_count", "max_size"), [(1, None), (2, None), (1, 1500)])
@pytest.mark.parametrize("memory_budget", [2**30, 10_000])
def test_the_vocabulary_is_exact_under_any_budget(runner, skewed, min_count, max_size, memory_budget):
    local = runner(skewed, shards=3, batch_rows=1500, memory_budget=memory_budget)
    program = local.fit([ops.Categorify("*", min_count, max_size)])
    result = local.apply(program)[""]
    assert local.tasks == 2 if memory_budget == 2**30 else local.tasks > 6
    assert len(cloudpickle.dumps(program)) < 5000
    for name, values in skewed.items():
        ids = ranked(values, min_count, max_size)
        assert result[name].to_pylist() == encoded(values, ids)
        assert Pipeline.load(local.out).cardinalities[name] == len(ids) + 2


def test_a_vocabulary_that_no_worker_could_load_fails_in_the_fit(runner, skewed):
    with pytest.raises(GdspipeError, match=r"The largest: (text|number) \(\d,\d+ values\).*max_size"):
        runner(skewed, vocabulary_budget=20_000).fit([ops.Categorify("*")])
    assert runner(skewed, vocabulary_budget=20_000).fit([ops.Categorify("*", max_size=99)]).cardinalities["text"] == 99


def test_repeated_attempts_count_once(runner):
    local = runner({"c": ["a", "b", "b", "c"]})
    once_over, once_each = local.over_shards, local.each
    local.over_shards, local.each = (
        lambda fn: once_over(fn) and once_over(fn),
        lambda fns: once_each(fns) and once_each(fns),
    )
    assert local.run([ops.Categorify("c", min_count=2)])[""]["c"].to_pylist() == [1, 2, 2, 1]


@pytest.mark.parametrize(
    ("steps", "passes"),
    [
        ([ops.Log1p("x"), ops.HashBucket("c", 9)], 0),
        ([ops.Categorify("c"), ops.Drop("c")], 0),
        ([ops.Normalize("x"), ops.Filter("y > 1"), ops.Categorify("c"), ops.Normalize("y")], 1),
        ([ops.Normalize("x"), ops.Derive({"y": "x * x"}), ops.Normalize("y"), ops.Categorify("c")], 2),
        ([ops.Categorify("c"), ops.Filter("c = 2"), ops.Normalize("x")], 2),
    ],
)
def test_independent_statistics_share_a_pass(runner, steps, passes):
    local = runner({"x": [1, 2, 3], "y": [1, 2, 3], "c": ["a", "b", "b"]})
    local.fit(steps)
    assert local.passes == passes


def test_a_statistic_sees_the_rows_that_reach_its_step(run):
    data = {"x": [10, 20, 30, 40, 50], "y": [0, 0, 1, 2, 3]}
    result = run(data, ops.Normalize("x"), ops.Filter("x >= 0"), ops.Normalize("y"))
    assert result["x"].to_pylist() == pytest.approx([0, 10 / 250**0.5, 20 / 250**0.5])
    assert result["y"].to_pylist() == [-1, 0, 1]


def test_statistics_come_from_the_first_subset_only(runner):
    local = runner({"x": [1, 2, 3, 100, 100, 100], "c": ["a", "a", "b", "z", "z", None]})
    split = {"where": {"train": "x < 50", "valid": "true"}}
    result = local.run(Pipeline([ops.Normalize("x"), ops.Categorify("c")], split=split))
    assert result["train"].to_pydict() == {"x": [-1, 0, 1], "c": [2, 2, 3]}
    assert result["valid"].to_pydict() == {"x": [98, 98, 98], "c": [1, 1, 0]}
    assert local.unseen == {"c": {"unseen": 2, "total": 5}}


def test_an_empty_first_subset_cannot_be_fitted(runner):
    with pytest.raises(GdspipeError, match="first subset, train, but no row"):
        runner({"x": [1]}).fit(Pipeline([ops.Normalize("x")], split={"where": {"train": "x > 1", "valid": "true"}}))


@pytest.fixture
def fitted(runner):
    local = runner({"label": [0, 1, 0], "x": pa.array([1, 2, 3], pa.int32()), "f": [0.5] * 3, "c": ["a", "b", "b"]})
    local.fit([ops.Normalize("x"), ops.Categorify("c")])
    return local


def test_the_stored_form(fitted):
    assert sorted(path.name for path in fitted.fitted.iterdir()) == ["pipeline.json", "step-2-0.arrow"]
    assert store.read_table(fitted.fitted / "step-2-0.arrow").to_pydict() == {"value": ["b", "a"], "count": [2, 1]}
    manifest = json.loads((fitted.fitted / "pipeline.json").read_text())
    assert manifest["version"] == 3
    assert manifest["statistics"]["step-1-0"] == {"column": "x", "count": 3, "mean": 2, "std": 1}
    loaded = Pipeline.load(fitted.out)
    assert loaded._spec.fit.inputs == fitted.schema
    assert Pipeline()._spec.fit is None


def test_a_fit_of_format_version_1_still_loads():
    served = Pipeline.load(Path(__file__).parent / "fitted_v1").transform(pa.table({"x": [4], "c": ["b"], "h": ["k"]}))
    assert served.to_pylist() == [{"x": 2, "c": 2, "h": 869}]


def test_new_data_takes_the_fitted_types_and_needs_no_label(runner, fitted):
    later = runner({"c": ["new", "a"], "x": [4.0, None], "f": pa.array([1, 2], pa.int8()), "extra": [1, 2]})
    program = restore(fitted.fitted, later.schema)
    assert later.apply(program)[""].to_pydict() == {"x": [2, None], "f": [1, 2], "c": [1, 3]}
    assert "leave out extra" in program.lines[0]


@pytest.mark.parametrize(("name", "values"), [("x", [2**40]), ("x", [1.5]), ("x", ["007"]), ("f", [2**53 + 1])])
def test_new_data_is_never_cast_with_loss(runner, fitted, name, values):
    later = runner({"c": ["a"], "x": [1], "f": [0.5], name: values})
    with pytest.raises(GdspipeError, match=f"The column '{name}' is"):
        later.apply(restore(fitted.fitted, later.schema))


def test_a_missing_feature_is_an_error(fitted):
    with pytest.raises(UsageError, match="the data lacks: c"):
        restore(fitted.fitted, pa.schema([("x", pa.int32())]))


def test_a_fitted_pipeline_is_copied_rather_than_fitted_again(runner, fitted):
    later = runner({"x": [5], "c": ["a"]})
    later.fit(Pipeline.load(fitted.out))
    shutil.rmtree(fitted.out)
    assert later.passes == 0
    assert later.apply(restore(later.fitted, later.schema))[""].to_pylist() == [{"x": 3, "c": 3}]


def test_a_vocabulary_is_loaded_once_however_many_tasks_use_it(runner, monkeypatch):
    local, reads, read = runner({"c": list("abcdef")}, shards=6), [], store.read_table
    program = local.fit([ops.Categorify("c")])
    monkeypatch.setattr(store, "read_table", lambda path: reads.append(path.name) or read(path))
    local.apply(program)
    assert reads == ["step-1-0.arrow"]


def test_files_of_another_fit_are_refused(runner, fitted):
    other = runner({"x": [1], "c": ["z"]})
    other.fit([ops.Normalize("x"), ops.Categorify("c")])
    shutil.copy(other.fitted / "step-2-0.arrow", fitted.fitted)
    with pytest.raises(GdspipeError, match="another fit"):
        fitted.apply(restore(fitted.fitted, fitted.schema))


@pytest.mark.parametrize(("text", "message"), [('{"version": 4, "hash_version": 1}', "Upgrade"), ("{", "Cannot read")])
def test_a_manifest_from_the_future_or_a_damaged_one(tmp_path, text, message):
    (tmp_path / "pipeline.json").write_text(text)
    with pytest.raises(GdspipeError, match=message):
        restore(tmp_path, pa.schema([]))


def test_an_unfitted_program_refuses_to_run(runner):
    local = runner({"x": [1]})
    with pytest.raises(GdspipeError, match="not been fitted"):
        local.apply(bind(Pipeline([ops.Normalize("x")]), local.schema))


def test_the_fingerprint_follows_what_decides_the_rows():
    def scaled(factor):
        return Pipeline([ops.Map(lambda frame: frame * factor)])

    def halves(*names):
        return Pipeline(split={"fractions": dict.fromkeys(names, 0.5)})

    def variants():
        plain = [Pipeline(), Pipeline([ops.Clip("x", 0)]), Pipeline([ops.Clip("x", 1)]), Pipeline(shuffle=True)]
        return [*plain, scaled(2), scaled(3), Pipeline([ops.Map(lambda frame: frame)]), halves(*"ab"), halves(*"ba")]

    digests = [str(pipeline._spec.fingerprints()) for pipeline in variants()]
    assert digests == [str(pipeline._spec.fingerprints()) for pipeline in variants()]
    assert len(set(digests)) == len(digests)


@pytest.mark.parametrize("with_lists", [False, True])
def test_a_split_by_fractions_hides_the_other_subsets_from_every_statistic(runner, with_lists):
    rng, rows = np.random.default_rng(0), 3000
    some = {name: rng.random(rows) < 0.2 for name in ("x", "n", "c")}
    table = pa.table(
        {"id": range(rows), "x": pa.array(rng.random(rows), mask=some["x"])}
        | {"n": pa.array(rng.integers(0, 400, rows, np.int32), mask=some["n"])}
        | {"c": pa.array(rng.integers(0, 400, rows).astype(str), mask=some["c"])}
        | {"d": [[f"k{n}"] if with_lists else f"k{n}" for n in rng.integers(0, 400, rows)]}
    )
    steps = [
        ops.Filter("id % 5 <> 0"),
        ops.FillMissing("x", value=9),
        ops.Normalize("x"),
        ops.Categorify(["n", "c", "d"]),
    ]
    result = runner(table, batch_rows=700).run(Pipeline(steps, split={"fractions": {"train": 0.6, "valid": 0.4}}))
    train, valid = (table.take(result[name]["id"]) for name in ("train", "valid"))
    filled = train["x"].fill_null(9).to_numpy()
    expected = (valid["x"].fill_null(9).to_numpy() - filled.mean()) / filled.std(ddof=1)
    assert result["valid"]["x"].to_numpy() == pytest.approx(expected)
    for name in ("n", "c", "d"):
        seen, given, ids = (
            np.ravel(np.array(each[name].to_pylist(), object)) for each in (train, valid, result["valid"])
        )
        assert ids.tolist() == encoded(given, ranked(seen))
