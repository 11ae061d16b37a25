"""Steps that learn, through real files and workers: which rows count as fitted, and what is reported."""

import shutil

import numpy as np
import pyarrow as pa
import pyarrow.compute
import pytest

import gdspipe
from gdspipe import Pipeline, UsageError, ops
from tests.compute.lane import same
from tests.pipeline.made_up import SEEDS, column
from tests.support import cli, read_output, write_files

ENCODE = Pipeline([ops.TargetEncode("c", "y", smoothing=0)])


def log(ids):
    """Each key has one row, so a fitted row that saw its own target would be given exactly that."""
    return "id,c,y\n" + "".join(f"{id},key {id},{id}\n" for id in ids)


def leaking(out):
    return [row["id"] for row in read_output(out).to_pylist() if row["c_te"] == row["y"]]


def assert_same_rows(result, expected, tolerance=1e-9):
    assert result.schema == expected.schema
    for name in result.column_names:
        assert same(result.sort_by("id")[name].to_pylist(), expected.sort_by("id")[name].to_pylist(), tolerance), name


@pytest.mark.parametrize("seed", SEEDS)
def test_transform_of_a_row_that_was_not_fitted_on_is_what_ingest_wrote(ingest, tmp_path, seed):
    random = np.random.default_rng(seed)

    def rows(first, count):
        columns = {"id": range(first, first + count), "label": column(random, "bool", count)}
        columns |= {name: column(random, "string", count) for name in "ab"}
        columns |= {name: column(random, "float64", count) for name in ("mean", "median", "rank", "range")}
        items = pa.ListArray.from_arrays(range(0, 3 * count + 1, 3), column(random, "string", 3 * count))
        return pa.table(
            columns | {"mode": column(random, "date", count), "t": column(random, "int8", count), "seen": items}
        )

    write_files(
        tmp_path, {"prices.parquet": pa.table({"key": ["", "", "é"], "from": [-100, -97, -99], "price": [1, 2, 3]})}
    )
    steps = [
        ops.Join(tmp_path / "prices.parquet", {"a": "key"}, prefix="a_", asof={"t": "from"}, within=50),
        ops.TargetEncode(["a", "t"], "label", folds=3),
        ops.GroupStats(["a", "b"], {"n": "count(*)", "spread": "stddev(t)", "first": "min(mode)"}),
        *(ops.FillMissing(name, strategy=name) for name in ("mean", "median", "mode")),
        ops.Sample(0.5, where="NOT label"),
        ops.Bucketize(["rank", "a_te"], quantiles=7),
        ops.Normalize("range", method="minmax"),
        ops.Categorify(["a", "b", "seen"], shared=True),
        ops.SliceList("seen", last=4, pad=0),
        ops.Rename({"range": "scaled"}),
    ]
    pipeline = Pipeline(steps, split={"fractions": {"train": 0.6, "valid": 0.4}, "seed": seed}, shuffle=seed % 2 == 1)
    first, later = rows(0, 600), rows(600, 200)
    source, out = write_files(tmp_path / "in", {"a.parquet": first[:250], "b.parquet": first[250:]}), tmp_path / "out"
    ingest(source, out, pipeline=pipeline)
    ingest(write_files(source, {"c.parquet": later}), out, pipeline=pipeline)
    fitted, both = Pipeline.load(out), pa.concat_tables([first, later])
    train, valid = read_output(out / "train"), read_output(out / "valid")
    unfitted = pa.concat_tables([valid, train.filter(pa.compute.field("id") >= 600)])
    assert len(unfitted) > len(valid) > 200
    assert_same_rows(unfitted, fitted.transform(both.take(unfitted["id"])))
    ingest(source, tmp_path / "again", fitted=out, shard_size="5kB")
    assert_same_rows(read_output(tmp_path / "again" / "train"), train)
    ingest(source, tmp_path / "scored", fitted=out, score=True)
    assert_same_rows(read_output(tmp_path / "scored"), fitted.transform(both))
    assert fitted.transform(both.to_pylist()[3])["seen"] == fitted.transform(both)["seen"][3].as_py()


def test_folds_and_samples_do_not_depend_on_shards(ingest, tmp_path):
    source = write_files(
        tmp_path / "in", {"a.csv": "id,c,y\n" + "".join(f"{n},{n % 7},{n % 5}\n" for n in range(9000))}
    )
    pipeline = Pipeline([ops.Sample(0.5), ops.TargetEncode("c", "y")])
    assert ingest(source, tmp_path / "cut", pipeline=pipeline, shard_size="10kB").shards > 5
    ingest(source, tmp_path / "whole", pipeline=pipeline)
    assert_same_rows(read_output(tmp_path / "cut"), read_output(tmp_path / "whole"))


def test_a_fitted_row_never_sees_its_target_in_any_later_run(ingest, tmp_path):
    source, out = write_files(tmp_path / "in", {"a.csv": log(range(1000, 1300))}), tmp_path / "out"
    ingest(source, out, pipeline=ENCODE, shard_size="2kB")
    before = read_output(out)
    assert not leaking(out)
    next(out.glob("*.parquet")).unlink()
    ingest(source, out, pipeline=ENCODE, shard_size="2kB")
    assert_same_rows(read_output(out), before)

    shutil.copy(source / "a.csv", tmp_path / "renamed.csv")
    ingest(tmp_path / "renamed.csv", tmp_path / "renamed", fitted=out)
    assert_same_rows(read_output(tmp_path / "renamed"), before)

    report = ingest(write_files(source, {"a.csv": log([*range(1000, 1300), 1000])}), out, pipeline=ENCODE)
    assert leaking(out) == [1000] and read_output(out)[:300] == before  # The row that was added is later data.
    assert any(notice.startswith("Changed since the fit") for notice in report.notices)


def test_another_file_of_the_same_name_is_later_data_even_beside_a_fitted_one(ingest, tmp_path):
    days = [write_files(tmp_path / day, {"a.csv": log(range(n, 1040))}) for day, n in (("one", 1000), ("two", 1030))]
    ingest(days[0], tmp_path / "out", pipeline=ENCODE)
    ingest(days, tmp_path / "both", fitted=tmp_path / "out")
    assert leaking(tmp_path / "both") == list(range(1030, 1040))


def test_read_hides_the_target_and_its_fit_knows_the_rows(client, engine, ingest, tmp_path):
    source = write_files(tmp_path / "in", {"a.csv": log(range(1000, 1100))})
    frame = client.compute(gdspipe.read(source, client, ENCODE, engine=engine, save_fit=tmp_path / "fit")).result()
    assert len(frame) == 100 and not (frame["c_te"] == frame["y"]).any()
    ingest(source, tmp_path / "out", fitted=tmp_path / "fit")
    assert not leaking(tmp_path / "out")


def test_a_fit_on_a_frame_serves_all_the_folds():
    fitted = ENCODE.fit(pa.table({"c": ["a", "a", None], "y": [1, 2, 6]}))
    assert [row["c_te"] for row in fitted.transform([{"c": "a"}, {"c": None}, {"c": "new"}])] == [1.5, 6, 3]


def test_the_report_gives_each_joins_unmatched_share_also_after_a_resume(ingest, tmp_path):
    tables = {"ports.csv": "faa,alt\nJFK,13\nLAX,126\n"}
    text = "version: 1\nsteps:\n" + "".join(
        f"  - join: {{table: ports.csv, on: {{{name}: faa}}, prefix: {name}_}}\n" for name in ("origin", "dest")
    )
    pipeline = write_files(tmp_path, tables | {"p.yaml": text}) / "p.yaml"
    source = write_files(tmp_path / "in", {"a.csv": "origin,dest\nJFK,LAX\nJFK,SFO\n,SFO\nLAX,BOS\n"})
    for _ in range(2):
        report = ingest(source, tmp_path / "out", pipeline=pipeline)
        assert report.unmatched == {"ports.csv": 0.25, "ports.csv (step 2)": 0.75}
    assert "did not match: ports.csv (step 2) 75.0%" in cli("report", tmp_path / "out").stdout


def test_a_changed_table_of_an_as_of_join_is_noticed(ingest, tmp_path):
    table = write_files(tmp_path, {"w.csv": "at,seen,wind\nJFK,1,10\n"}) / "w.csv"
    pipeline = Pipeline([ops.Join(table, {"origin": "at"}, prefix="w_", asof={"t": "seen"})])
    ingest(write_files(tmp_path / "in", {"a.csv": "origin,t\nJFK,5\n"}), tmp_path / "out", pipeline=pipeline)
    table.write_text("at,seen,wind\nJFK,1,10\nJFK,4,20\n")
    with pytest.raises(UsageError, match="has changed since"):
        Pipeline.load(tmp_path / "out")
    served = [
        Pipeline.load(tmp_path / "out", tables=t).transform({"origin": "JFK", "t": 5}) for t in ("stored", "current")
    ]
    assert [row["w_wind"] for row in served] == [10, 20]


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("fill_missing: {columns: y, strategy: medain}", "median, mean or mode, not 'medain'"),
        ("fill_missing: {columns: y, strategy: mean, value: 0}", "either 'value' or 'strategy'"),
        ("bucketize: {columns: y, quantiles: 1}", "whole number from 2"),
        ("normalize: {columns: y, method: robust}", "standard or minmax"),
        ("categorify: {columns: c, shared: yes}", "true or false"),
        ("target_encode: {columns: c}", "needs the option 'target'"),
        ("target_encode: {columns: id, target: c}", "must be a number or a boolean, but 'c' is string"),
        ("target_encode: {columns: c, target: y, smoothing: -1}", "0 or more"),
        ("group_stats: {by: c, aggregates: {n: 'median(y)'}}", "is not an aggregate"),
        ("group_stats: {by: c, aggregates: {n: 'avg(y) + 1'}}", "is not an aggregate"),
        ("group_stats: {by: c, aggregates: {n: 'count(distinct y)'}}", "not supported"),
        ("group_stats: {by: id, aggregates: {n: 'avg(c)'}}", "takes numbers"),
        ("group_stats: {by: c, aggregates: {Y: 'count(*)'}}", "there is one named 'y'"),
        ("derive: {n: 'avg(y)'}", "an aggregate of many rows"),
        ("sample: {fraction: 10}", "from 0 to 1"),
        ("sample: {fraction: 0.1, by: user}", "no column 'user'"),
        ("filter: {where: 'y > 0', only: train}", "has no split"),
        ("slice_list: {columns: c, first: 1, last: 1}", "either 'first' or 'last'"),
        ("join: {table: t.csv, on: c, within: 3h}", "needs asof"),
        ("join: {table: t.csv, on: c, asof: t, within: soon}", "such as 90s"),
        ("join: {table: t.csv, on: c, asof: {a: b, c: d}}", "takes one time"),
    ],
)
def test_a_mistake_is_reported_with_its_line_and_nothing_is_written(cpu_client, tmp_path, step, message):
    write_files(tmp_path, {"a.csv": log([1]), "p.yaml": f"version: 1\nsteps:\n  - filter: id > 0\n  - {step}\n"})
    with pytest.raises(UsageError, match=rf"(?s)p\.yaml, line 4: .*{message}"):
        gdspipe.ingest(tmp_path / "a.csv", tmp_path / "new", cpu_client, pipeline=tmp_path / "p.yaml")
    assert not (tmp_path / "new").exists()
