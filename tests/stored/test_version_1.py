"""`v1` is an output folder of format version 1, made from `source` and `pipeline.yaml`. Never make it again."""

import json
import shutil
import statistics
from pathlib import Path

import pyarrow as pa
import pytest

import gdspipe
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
