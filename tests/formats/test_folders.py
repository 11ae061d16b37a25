"""Which files are data, and what their folders add."""

from datetime import date

import pyarrow as pa
import pytest

from gdspipe import GdspipeError
from tests.support import read_output, write_files


def test_hive_folders_become_columns(rows_of):
    table, _ = rows_of(
        {
            "day=2024-01-01/depot=007/n=1/city=New%20York%2FNY/a.parquet": pa.table({"id": [1]}),
            "day=2024-01-02/depot=12/n=__HIVE_DEFAULT_PARTITION__/city=NA/a.parquet": pa.table({"id": [2]}),
        }
    )
    assert table.to_pylist() == [
        {"id": 1, "day": date(2024, 1, 1), "depot": "007", "n": 1, "city": "New York/NY"},
        {"id": 2, "day": date(2024, 1, 2), "depot": "12", "n": None, "city": "NA"},
    ]


def test_a_filter_prunes_folders(rows_of):
    files = {"year=2023/a.parquet": b"PAR1\0cut short", "year=2024/a.parquet": pa.table({"id": [1, 2]})}
    table, report = rows_of(files, filter="year > 2023")
    assert table.to_pydict() == {"id": [1, 2], "year": [2024, 2024]}
    assert report["files"] == 1


def test_markers_checksums_and_empty_shards_are_not_data(rows_of):
    others = {"_SUCCESS": "", ".part-0.crc": b"\0\1", "part-0.md5": "d41d8c", "_temporary/0/part-9": "id\n9\n"}
    table, _ = rows_of({"part-0": "id,t\n1,a\n", "part-1": "", "part-2": "id,t\n", "README.md": "# Data", **others})
    assert table.to_pydict() == {"id": [1], "t": ["a"]}


def test_a_file_named_twice_is_read_once(ingest, tmp_path):
    folder = write_files(tmp_path / "in", {"a.csv": "id\n1\n", "b[1].csv": "id\n2\n"})
    (folder / "link.csv").symlink_to(folder / "a.csv")
    ingest([folder, folder / "*.csv", folder / "b[1].csv"], folder / "out")
    assert read_output(folder / "out")["id"].to_pylist() == [1, 2]


@pytest.mark.parametrize(("name", "cause"), [("nowhere", "no such file"), ("*.orc", "no file matches")])
def test_a_source_with_no_files(ingest, tmp_path, name, cause):
    with pytest.raises(GdspipeError, match=cause):
        ingest(tmp_path / name)
