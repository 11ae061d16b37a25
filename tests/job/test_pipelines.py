"""Pipelines through `gdspipe.ingest`, on a real cluster."""

import json
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gdspipe import GdspipeError, Pipeline, UsageError, ops

PIPELINE = Pipeline([ops.Normalize("x"), ops.Categorify("c")])


@pytest.fixture
def first_run(ingest, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "a.csv").write_text("label,x,c\n0,1,007\n1,2,x\n0,3,x\n")
    ingest(tmp_path / "in", out=tmp_path / "out", pipeline=PIPELINE)
    return tmp_path


@pytest.fixture
def users(tmp_path):
    table = pa.table({"n": range(4000), "user": [f"u{n % 701}" for n in range(4000)]})
    pq.write_table(table, tmp_path / "users.parquet", row_group_size=1000)
    return tmp_path / "users.parquet"


def test_statistics_are_frozen_for_later_runs(ingest, first_run):
    (first_run / "in" / "b.csv").write_text("label,x,c\n1,100,new\n1,,new\n0,2,007\n0,2,\n")
    report = ingest(first_run / "in", out=first_run / "out", pipeline=PIPELINE)
    result = pq.read_table(first_run / "out").to_pydict()
    assert (result["x"], result["c"]) == ([-1, 0, 1, 98, None, 0, 0], [3, 2, 2, 1, 1, 3, 0])
    assert report["unseen"]["c"] == pytest.approx(2 / 3)


def test_an_old_fit_that_calls_its_format_ndjson_is_still_applied(ingest, tmp_path):
    fit = shutil.copytree(Path(__file__).parents[1] / "pipeline" / "fitted_v1", tmp_path / "fit")
    manifest = json.loads((fit / "pipeline.json").read_text())
    manifest["pipeline"]["source"] = {"format": "ndjson"}
    (fit / "pipeline.json").write_text(json.dumps(manifest))
    (tmp_path / "rows.txt").write_text('{"x": 4, "c": "b", "h": "k"}\n')
    ingest(tmp_path / "rows.txt", out=tmp_path / "out", fitted=fit)
    served = Pipeline.load(fit).transform(pa.table({"x": [4], "c": ["b"], "h": ["k"]}))
    assert pq.read_table(tmp_path / "out").to_pylist() == served.to_pylist()


def test_another_pipeline_is_refused(ingest, first_run):
    with pytest.raises(GdspipeError, match="--overwrite"):
        ingest(first_run / "in", out=first_run / "out", pipeline=Pipeline([ops.Normalize("x")]))


def test_fitted_reads_other_data_with_the_stored_types_and_no_label(ingest, first_run):
    (first_run / "test.csv").write_text("c,x\n007,4\n7,2\n")
    ingest(first_run / "test.csv", out=first_run / "scored", fitted=first_run / "out")
    assert pq.read_table(first_run / "scored").to_pydict() == {"x": [2, 0], "c": [3, 1]}
    assert Pipeline.load(first_run / "scored").cardinalities == {"c": 4}


def test_a_mistake_writes_no_part(ingest, users, tmp_path):
    with pytest.raises(UsageError, match="Did you mean 'user'"):
        ingest(users, out=tmp_path / "out", pipeline=Pipeline([ops.Categorify("usr")]))
    assert not list(tmp_path.glob("out/**/*.parquet"))


def test_a_split_by_key_is_the_same_at_any_shard_size(ingest, users, tmp_path):
    pipeline = Pipeline([ops.Categorify("user")], split={"fractions": {"train": 0.8, "valid": 0.2}, "by": "user"})
    results = []
    for size in ("64B", "1GB"):
        ingest(users, out=tmp_path / size, pipeline=pipeline, shard_size=size)
        results.append([pq.read_table(tmp_path / size / subset) for subset in ("train", "valid")])
    train, valid = results[0]
    assert results[0] == results[1] and len(train) + len(valid) == 4000
    assert set(valid["user"].to_pylist()) == {1}  # No user is on both sides.


def test_a_shuffle_follows_its_seed(ingest, users, tmp_path):
    orders = []
    for number, seed in enumerate([1, 1, 2]):
        ingest(users, out=tmp_path / str(number), pipeline=Pipeline(shuffle={"seed": seed}))
        rows = pq.read_table(tmp_path / str(number)).to_pydict()
        assert sorted(rows["n"]) == list(range(4000)) != rows["n"]
        assert rows["user"] == [f"u{n % 701}" for n in rows["n"]]
        orders.append(rows["n"])
    assert orders[0] == orders[1] != orders[2]


def test_a_function_runs_on_the_workers(ingest, users, tmp_path):
    pipeline = Pipeline([ops.Map(lambda frame: frame.assign(twice=frame["n"] * 2)[frame["n"] < 3])])
    ingest(users, out=tmp_path / "out", pipeline=pipeline, shard_size="64B")
    assert pq.read_table(tmp_path / "out")["twice"].to_pylist() == [0, 2, 4]
