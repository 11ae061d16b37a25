"""A later file has a column that the finished output lacks."""

import itertools
import json

import pyarrow as pa
import pytest

from gdspipe import GdspipeError, Pipeline, UsageError, ops
from tests.support import read_output

OLD = [{"n": n, "s": f"s{n}"} for n in (1, 2)]
NEW = [{"n": 3, "s": "c", "x": 7}, {"n": 4, "s": "d", "x": 8}]
FILES = {
    "csv": lambda rows: "\n".join([",".join(rows[0]), *(",".join(map(str, row.values())) for row in rows)]),
    "jsonl": lambda rows: "\n".join(map(json.dumps, rows)),
    "parquet": pa.Table.from_pylist,
}
IGNORED, ADDED = [*OLD, {"n": 3, "s": "c"}, {"n": 4, "s": "d"}], [row | {"x": None} for row in OLD] + NEW


def grown(data, kind, **options):
    data.put(f"a.{kind}", FILES[kind](OLD) if kind != "csv" else [1, 2])
    data.run(**options)
    data.put(f"b.{kind}", FILES[kind](NEW))


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.parametrize(("choice", "rows"), [("ignore", IGNORED), ("add", ADDED)])
def test_it_fails_by_default_and_is_then_ignored_or_added(data_on_each_engine, kind, choice, rows):
    grown(data := data_on_each_engine, kind)
    with pytest.raises(GdspipeError, match=r"(?s)'x' is new.*--new-columns"):
        data.run()
    assert read_output(data.out).to_pylist() == OLD
    data.remove(f"a.{kind}")  # The older rows are not read again.
    assert any("are new" in notice for notice in data.run(new_columns=choice, new_source="more").notices)
    assert read_output(data.out).to_pylist() == rows
    data.put(f"c.{kind}", FILES[kind]([{"n": 5, "s": "e"}]))
    data.run()
    assert read_output(data.out).to_pylist() == [*rows, dict.fromkeys(rows[0]) | {"n": 5, "s": "e"}]


def test_a_key_that_appears_late_in_a_json_file_is_ignored_or_added(data):
    data.put("a.jsonl", FILES["jsonl"](OLD))
    data.run()
    data.put("b.jsonl", FILES["jsonl"](OLD * 60_000 + NEW + OLD * 60_000))
    data.run(new_columns="add")
    assert read_output(data.out)["x"].drop_null().to_pylist() == [7, 8]


@pytest.mark.parametrize("tidy", [True, False])
def test_whenever_adding_is_cut_short_a_complete_output_has_one_schema(data, tmp_path, tidy):
    for records in itertools.count(1):
        data.source, data.out = tmp_path / f"in{records}", tmp_path / f"out{records}"
        grown(data, "csv")
        finished = data.cut_short(records, tidy=tidy, new_columns="add")
        if (data.out / "_SUCCESS").exists():
            assert read_output(data.out).to_pylist() in (OLD, ADDED)
        data.run(new_columns="add")
        assert read_output(data.out).to_pylist() == ADDED
        if finished:
            break
    assert records > 3


def test_subsets_of_folders_and_parts_on_a_hosts_drive_get_the_column(data, tmp_path):
    for name, options in {"hive": {"partition_by": "s"}, "hosted": {"parts_dir": tmp_path / "nvme"}}.items():
        data.source, data.out = tmp_path / f"in-{name}", tmp_path / name
        grown(data, "csv", **options)
        data.run(new_columns="add", **options)
        data._ingest(data.out, copy := tmp_path / f"copy-{name}")
        assert read_output(copy).sort_by("n").to_pylist() == ADDED


def test_a_fitted_pipeline_can_only_ignore_it(data):
    grown(data, "csv", pipeline=(pipeline := Pipeline([ops.Normalize("n")])))
    with pytest.raises(GdspipeError, match="as is its fitted pipeline"):
        data.run(pipeline=pipeline, new_columns="add")
    assert data.run(pipeline=pipeline, new_columns="ignore").rows_written == 4
    with pytest.raises(UsageError, match="fail"):
        data.run(pipeline=pipeline, new_columns="drop")
