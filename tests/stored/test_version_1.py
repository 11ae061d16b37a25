"""Output folders of format version 1, made from `source`. Never make them again.

`v1` was made with `pipeline.yaml`, and those in `v1_pipelines` with `pipelines.py`.
"""

import json
import shutil
import statistics
import sys
from pathlib import Path

import pyarrow as pa
import pytest

import gdspipe
from tests.stored.pipelines import PIPELINES, SETTINGS
from tests.support import cli, read_output

HERE = Path(__file__).parent
SPREAD = statistics.stdev([2, 0, 4, 2])


@pytest.fixture
def out(tmp_path):
    return Path(shutil.copytree(HERE / "v1", tmp_path / "out"))


def test_it_resumes_with_its_rows_and_statistics(ingest, out, tmp_path):
    source = Path(shutil.copytree(HERE / "source", tmp_path / "source"))
    (source / "c.csv").write_text("id,fruit,shop,price\n7,plum,east,8\n")
    report = ingest(source, out, pipeline=HERE / "pipeline.yaml", on_error="quarantine", new_source="moved")
    assert (report["shards_reused"], report["rows_written"], report["rows_rejected"]) == (2, 7, 1)
    train, valid = read_output(out / "train").to_pydict(), read_output(out / "valid").to_pydict()
    assert (train["id"], valid["id"]) == ([1, 2, 3, 4], [5, 6, 7])
    assert (train["fruit"], valid["fruit"]) == ([2, 4, 2, 3], [1, 0, 4])
    assert valid["price"] == pytest.approx([4 / SPREAD, 0, 6 / SPREAD])
    assert valid["shop"][2] == train["shop"][3]


def test_its_pipeline_serves_the_stored_rows(out):
    fitted = gdspipe.Pipeline.load(out)
    row = fitted.transform(pa.table({"id": [1], "fruit": ["fig"], "shop": ["north"], "price": [2]}))
    assert row.to_pylist() == read_output(out / "train").slice(0, 1).to_pylist()
    assert fitted.cardinalities == {"fruit": 5}


def test_its_report_opens(out, tmp_path):
    shown = cli("report", out, "--json", "--html", tmp_path / "run.html")
    assert json.loads(shown.stdout)["rows_written"] == 6
    assert "node1" in (tmp_path / "run.html").read_text()


@pytest.fixture
def resume(cpu_client, tmp_path, monkeypatch):
    """Go on with a folder of `v1_pipelines`, whose files have moved to `source`."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(HERE / "shops.csv", tmp_path)
    shutil.copytree(HERE / "source", "source")

    def run(name, **options):
        if first := not Path(name).exists():
            shutil.copytree(HERE / "v1_pipelines" / name, name)
        options |= {"on_error": "quarantine", "new_source": "moved" if first else None}
        return gdspipe.ingest("source", name, cpu_client, PIPELINES[name], **options)

    return run


def ids(name):
    return {subset: read_output(Path(name, subset))["id"].to_pylist() for subset in ("train", "valid")}


def add_row():
    Path("source/c.csv").write_text("id,fruit,shop,price\n7,plum,west,8\n")


def test_a_split_by_row_takes_new_files_and_refuses_to_move_stored_rows(resume):
    assert resume("by_row").bytes_read == 0
    stored = ids("by_row")
    add_row()
    resume("by_row")
    grown = ids("by_row")
    assert {subset: [n for n in rows if n != 7] for subset, rows in grown.items()} == stored != grown
    with Path("source/a.csv").open("a") as file:
        file.write("8,fig,east,1\n")
    with pytest.raises(gdspipe.UsageError, match="move to another subset"):
        resume("by_row")
    assert ids("by_row") == grown


def test_a_split_by_floats_opens_and_refuses_rows_that_it_would_split_otherwise(resume, cpu_client):
    assert resume("by_float").rows_written == 6
    add_row()
    with pytest.raises(gdspipe.UsageError, match="hashed floats"):
        resume("by_float")
    with pytest.raises(gdspipe.UsageError, match="hashed floats"):
        gdspipe.ingest("source/c.csv", client=cpu_client, fitted="by_float")
    assert gdspipe.Pipeline.load("by_float").transform(pa.table({"id": [1]})).num_rows == 1


def test_a_join_resumes_and_then_notices_that_its_table_has_changed(resume):
    assert resume("join").bytes_read == 0
    add_row()
    with Path("shops.csv").open("a") as file:
        file.write("west,Riga\n")
    with pytest.raises(gdspipe.UsageError, match=r"shops\.csv has changed"):
        resume("join")
    resume("join", tables="current")
    assert read_output(Path("join"))["town"][-1].as_py() == "Riga"


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="a Map's fingerprint is of its bytecode")
def test_a_map_resumes_and_its_settings_count_from_then_on(resume, monkeypatch):
    add_row()
    resume("map")
    assert read_output(Path("map"))["id"].to_pylist() == [2, 4, 6, 8, 10, 12, 14]
    monkeypatch.setattr(SETTINGS, "factor", 3)
    with pytest.raises(gdspipe.UsageError, match="Map reads"):
        resume("map")
