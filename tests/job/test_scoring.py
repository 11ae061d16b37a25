"""From a fit to new rows: `--score`, a fit on a frame or by `read`, and `transform` of dicts."""

from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gdspipe
from gdspipe import GdspipeError, Pipeline, UsageError, ops
from tests.support import cli, read_output, write_files

STEPS = [ops.Filter("label >= 0"), ops.FillMissing("n", 0), ops.Clip("n", min=0), ops.Log1p("n")]
STEPS += [ops.Normalize(["n", "x"]), ops.Categorify(["c", "k", "f"], min_count=2), ops.Rename({"c": "k", "k": "c"})]
SPLIT = {"fractions": {"train": 0.8, "valid": 0.2}, "by": "id"}
PIPELINE = Pipeline(STEPS, split=SPLIT, shuffle=True, source={"filter": "label IS NOT NULL"})


def rows(seed, count=1000):
    rng = np.random.default_rng(seed)

    def some(values):
        return pa.array(values, mask=rng.random(count) < 0.1)

    numbers = {"n": rng.integers(-5, 50, count), "x": rng.choice([np.nan, -0.0, 1.5, 7, 1e9], count)}
    keys = {"c": rng.integers(0, 300, count).astype(str), "k": rng.integers(-300, 0, count), "f": numbers["x"]}
    given = {name: some(values) for name, values in (numbers | keys).items()}
    return pa.table({"id": range(count), "label": rng.integers(-1, 2, count), **given})


@pytest.fixture(scope="module")
def out(cpu_client, tmp_path_factory):
    home = tmp_path_factory.mktemp("fitted")
    gdspipe.ingest(write_files(home / "in", {"a.parquet": rows(0)}), home / "out", cpu_client, PIPELINE)
    return home / "out"


def same_rows(found, expected):
    pd.testing.assert_frame_equal(pd.DataFrame(found), pd.DataFrame(expected), rtol=1e-12)


def test_scoring_keeps_every_unlabelled_row_in_order(ingest, out, tmp_path):
    new = rows(1).drop_columns("label")
    source = write_files(tmp_path / "in", {"a.parquet": new[:400], "b.parquet": new[400:]})
    for reused in (0, 2):
        report = ingest(source, tmp_path / "scored", fitted=out, score=True, shard_size=1)
        assert (report.rows_written, report.shards_reused) == (1000, reused)
    same_rows(read_output(tmp_path / "scored").to_pylist(), Pipeline.load(out).transform(new).to_pylist())


def test_a_folder_is_never_part_scored_and_part_split(cpu_client, out, tmp_path):
    source = write_files(tmp_path / "in", {"a.parquet": rows(1)})
    gdspipe.ingest(source, tmp_path / "scored", cpu_client, fitted=out, score=True)
    with pytest.raises(UsageError, match="another --"):
        gdspipe.ingest(source, tmp_path / "scored", cpu_client, fitted=out)
    assert "needs --fitted" in cli("ingest", source, "--score").stderr


def test_a_row_by_itself_is_transformed_as_in_a_batch(out):
    fitted, new = Pipeline.load(out), rows(2, 200).drop_columns("label")
    whole, dicts = fitted.transform(new).to_pylist(), new.to_pylist()
    same_rows([fitted.transform(row) for row in dicts], whole)
    same_rows([row for at in range(0, 200, 5) for row in fitted.transform(dicts[at : at + 5])], whole)
    same_rows([fitted.transform(new[at : at + 1]).to_pylist()[0] for at in range(200)], whole)
    frames = (fitted.transform(new[at : at + 4].to_pandas()) for at in range(0, 200, 4))
    same_rows([row for frame in frames for row in frame.to_dict("records")], whole)
    assert fitted.transform([]) == []


def test_the_values_of_a_dict_are_checked(out):
    fitted, row = Pipeline.load(out), {"id": 1, "n": 3, "x": 1.5, "c": "7", "k": -7, "f": 1.5}
    assert fitted.transform(row | {"k": -7.0, "n": "3", "c": 7}) == fitted.transform(row)
    for wrong in ({"k": 1.5}, {"n": "many"}, {"n": 2**70}):
        with pytest.raises(GdspipeError, match=f"The column '{next(iter(wrong))}'"):
            fitted.transform(row | wrong)
    with pytest.raises(UsageError, match="lacks: n"):
        fitted.transform({name: value for name, value in row.items() if name != "n"})


def test_the_vocabulary_follows_a_renamed_column(out):
    fitted, train = Pipeline.load(out), rows(0).take(pq.read_table(out / "train")["id"])
    counts = sorted(Counter(train["c"].drop_null().to_pylist()).items(), key=lambda pair: (-pair[1], pair[0]))
    expected = [{"id": id, "value": value, "count": n} for id, (value, n) in enumerate(counts, 2) if n >= 2]
    assert fitted.vocabulary("k").to_pylist() == expected
    assert fitted.cardinalities["k"] == len(expected) + 2
    with pytest.raises(UsageError, match="not a categorified column"):
        fitted.vocabulary("n")


@pytest.mark.parametrize("kind", [lambda table: table, lambda table: table.to_pandas()], ids=["Arrow", "pandas"])
def test_a_fit_on_a_frame_is_that_of_ingest(out, kind, tmp_path):
    PIPELINE.fit(kind(rows(0))).save(tmp_path / "fit")
    new = rows(3).drop_columns("label")
    same_rows(Pipeline.load(tmp_path / "fit").transform(new).to_pylist(), Pipeline.load(out).transform(new).to_pylist())


def test_a_frame_is_fitted_whatever_files_the_source_describes():
    pipeline = Pipeline([ops.Categorify("c")], source={"format": "csv", "header": False, "names": ["a", "b", "c"]})
    assert pipeline.fit(pd.DataFrame({"c": ["x", "y", "y"]})).transform({"c": "y"}) == {"c": 2}
    with pytest.raises(UsageError, match="fit takes"):
        pipeline.fit([1])
    with pytest.raises(GdspipeError, match="no column"):
        pipeline.fit(pd.DataFrame({"d": [1]}))


def test_read_stores_its_fit_and_replaces_none(cpu_client, out, tmp_path):
    source, new = write_files(tmp_path / "in", {"a.parquet": rows(0)}), rows(3)
    gdspipe.read(source, cpu_client, PIPELINE, save_fit=tmp_path / "fit")
    same_rows(Pipeline.load(tmp_path / "fit").transform(new).to_pylist(), Pipeline.load(out).transform(new).to_pylist())
    with pytest.raises(UsageError, match="new or empty folder"):
        gdspipe.read(source, cpu_client, PIPELINE, save_fit=tmp_path / "fit")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["fit", "in"]


@pytest.mark.parametrize(("names", "message"), [({"z": "a"}, "no column 'z'"), ({"a": "B"}, "Two columns")])
def test_a_rename_that_cannot_be_done(names, message):
    with pytest.raises(UsageError, match=message):
        Pipeline([ops.Rename(names)]).fit(pa.table({"a": [1], "b": [2]}))
