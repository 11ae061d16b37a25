"""Part of the data never passes for all of it, and a table's files never pass for its rows."""

import functools
import json
import os

import pyarrow as pa
import pytest

import gdspipe
from gdspipe import GdspipeError, Pipeline
from gdspipe._datasets.sources import Request, list_sources
from tests.support import read_output, write_files

ROWS = pa.table({"id": [1, 2]})
CSV = "id\n1\n"


@pytest.fixture
def ingest(cpu_client):
    return functools.partial(gdspipe.ingest, client=cpu_client, engine="cpu")


def names(folder, pattern=""):
    entries = list_sources({0: str(folder / pattern)}, Request()).entries
    return sorted(os.path.relpath(entry.path, folder) for entry in entries)


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*.csv", ["a.csv"]),
        ("*/*.csv", ["_k=1/d.csv", "x/b.csv"]),
        ("**/*.csv", ["_k=1/d.csv", "a.csv", "x/b.csv", "x/y/c.csv"]),
        ("x/**", ["x/b.csv", "x/y/c.csv"]),
        ("?/y", ["x/y/c.csv"]),
        ("_tmp/*", ["_tmp/e.csv"]),
        ("**/**/c.*", ["x/y/c.csv"]),
    ],
)
def test_globs(tmp_path, pattern, expected):
    write_files(tmp_path, dict.fromkeys(["a.csv", "x/b.csv", "x/y/c.csv", "_k=1/d.csv", "_tmp/e.csv", ".f.csv"], CSV))
    assert names(tmp_path, pattern) == expected


@pytest.mark.parametrize("pattern", ["", "**/*.csv"])
def test_links_that_loop_or_fan_out_give_each_folder_once(tmp_path, pattern):
    write_files(tmp_path, {"30/a.csv": CSV})
    for level in range(30):
        (tmp_path / f"{level:02}").mkdir()
        for name, target in (("left", f"../{level + 1:02}"), ("right", f"../{level + 1:02}"), ("back", "..")):
            (tmp_path / f"{level:02}" / name).symlink_to(target)
    assert names(tmp_path, pattern) == ["30/a.csv"]


@pytest.mark.parametrize(("pattern", "call"), [("", "scandir"), ("*/*.csv", "scandir"), ("*/b.csv", "lstat")])
def test_a_closed_folder_is_named(tmp_path, monkeypatch, pattern, call):
    write_files(tmp_path, {"open/b.csv": CSV, "private/b.csv": CSV})
    real = getattr(os, call)

    def closed(path, **options):  # no permission stops root, who may be running this
        if "/private/" in f"{path}/" and (call == "scandir" or str(path).endswith("b.csv")):
            raise PermissionError(13, "Permission denied", str(path))
        return real(path, **options)

    monkeypatch.setattr(os, call, closed)
    with pytest.raises(GdspipeError, match=r"private.*cannot be listed"):
        names(tmp_path, pattern)


def test_sidecars_and_unfinished_copies_are_skipped_and_named(ingest, tmp_path):
    others = ["CITATION.cff", "LICENSE-DATA", "plot.png", "load.py", "dataset_info.json", "a.csv.done", "_b.csv"]
    others += ["c.csv.part", "d.csv.tmp", "e.csv.aria2", "e.csv"]
    data = {"a.csv": CSV, "LICENSE_PLATES.csv": "id\n2\n", "f.csv.done": "id\n3\n", "g.csv.done": ""}
    report = ingest(write_files(tmp_path / "in", dict.fromkeys(others, "id\n9") | data), tmp_path / "out")
    assert sorted(read_output(tmp_path / "out")["id"].to_pylist()) == [1, 2, 3]
    assert "Not read as data" in report.notices[0] and "c.csv.part" in report.notices[0]


def test_an_empty_source_stops_the_run_until_that_is_allowed(ingest, tmp_path):
    sources = [write_files(tmp_path / "nvme0", {"a.csv": CSV}), tmp_path / "nvme1"]
    sources[1].mkdir()
    with pytest.raises(GdspipeError, match=r"nvme1 has no data files.*\n.*--allow-empty"):
        ingest(sources)
    assert ingest(sources, allow_empty=True).rows_read == 1
    assert any("nvme1" in notice for notice in ingest(tmp_path / "nvme*/*.csv").notices)


def commit(*actions):
    return "".join(json.dumps({kind: {"path": path}}) + "\n" for kind, path in actions)


FIRST, SECOND = (f"_delta_log/{version:020}.json" for version in range(2))
TABLES = {
    "Delta Lake": {FIRST: commit(("add", "d=1/a.parquet")), SECOND: commit(("remove", "d=1/a.parquet"))},
    "Delta Lake table, whose": {FIRST: commit(("add", "d=1/other.parquet")), "d=1/other.parquet": ROWS},
    "Iceberg": {"metadata/v2.metadata.json": "{}"},
    "Hudi": {".hoodie/hoodie.properties": ""},
    "Hive transactional": {"d=1/delete_delta_0000002_0000002_0000/bucket_00000": "ORC"},
    "job that failed": {"_temporary/0/part-9": "", "d=1/part-0.parquet": ROWS},
}


@pytest.mark.parametrize("source", ["", "d=1", "*/*.parquet", "../link"])
@pytest.mark.parametrize("kind", TABLES)
def test_a_table_or_a_failed_job_is_refused_from_any_side(tmp_path, kind, source):
    table = write_files(tmp_path / "table", TABLES[kind] | {"d=1/a.parquet": ROWS})
    (tmp_path / "link").symlink_to(table / "d=1")
    is_read_as_table = not source and kind.startswith(("Delta", "Iceberg"))
    with pytest.raises(GdspipeError, match="metadata of the table" if is_read_as_table else kind):
        list_sources({0: os.path.abspath(table / source)}, Request())


def test_some_files_of_a_delta_table_that_was_only_added_to_may_be_read(tmp_path):
    files = {FIRST: commit(("add", "a.parquet")), SECOND: commit(("add", "b%20c.parquet"))}
    assert names(write_files(tmp_path, files | {"a.parquet": ROWS, "b c.parquet": ROWS}), "*.parquet") == [
        "a.parquet",
        "b c.parquet",
    ]


@pytest.mark.parametrize("source", ["", "*.parquet", "part-0000001-00000.parquet"])
def test_a_failed_runs_output_is_no_source(ingest, tmp_path, source):
    write_files(tmp_path, {"a.csv": "id,x\n" + "1,1\n" * 900 + "1,2,3\n"})
    with pytest.raises(GdspipeError, match="3 fields"):
        ingest(tmp_path / "a.csv", tmp_path / "mid", shard_size=400)
    with pytest.raises(GdspipeError, match="no _SUCCESS"):
        ingest(tmp_path / "mid" / source, tmp_path / "out")


@pytest.mark.parametrize("sources", [[""], ["*/*.parquet"], ["train", "valid"]])
def test_the_subsets_of_an_output_are_read_one_at_a_time(ingest, tmp_path, sources):
    pipeline, mid = Pipeline(split={"where": {"train": "id = 1", "valid": "true"}}), tmp_path / "mid"
    ingest(write_files(tmp_path / "in", {"a.parquet": ROWS}), mid, pipeline=pipeline)
    with pytest.raises(GdspipeError, match="split into subsets"):
        ingest([mid / source for source in sources], tmp_path / "out")
    assert (ingest(mid).rows_read, ingest(mid / "valid", tmp_path / "out").rows_written) == (2, 1)
