"""An output folder of format version 2, made from `source` with `pipeline_v2.yaml`. Never make it again.

It also holds an unfinished `--overwrite --columns id`, which stopped after the first of the two files.
"""

import json
import shutil
import statistics
from pathlib import Path

import pyarrow as pa
import pytest

import gdspipe
from tests.support import cli, read_output

HERE = Path(__file__).parent
PRICES = [2, 0, 4, 2, 6]  # of the training rows
OPTIONS = {"pipeline": HERE / "pipeline_v2.yaml", "null": ["kiwi"], "on_error": "quarantine"}


@pytest.fixture
def out(tmp_path):
    return Path(shutil.copytree(HERE / "v2", tmp_path / "out"))


@pytest.fixture
def source(tmp_path):
    return Path(shutil.copytree(HERE / "source", tmp_path / "source"))


def ids(out):
    return [read_output(out / subset)["id"].to_pylist() for subset in ("train", "valid")]


def test_it_knows_its_files_by_their_content(ingest, out, source):
    (source / "b.csv").rename(source / "renamed.csv")
    assert ingest(source, out, new_source="moved", **OPTIONS).bytes_read == 0
    assert ids(out) == [[1, 2, 3, 4, 5], [6]]


def test_rows_that_are_read_again_keep_their_subsets_and_statistics(ingest, out, source):
    (source / "b.csv").write_text("id,fruit,shop,price\n5,plum,east,8\n6,kiwi,north,2\n")
    ingest(source, out, new_source="moved", **OPTIONS)
    assert ids(out) == [[1, 2, 3, 4, 5], [6]]
    price = pytest.approx((8 - statistics.mean(PRICES)) / statistics.stdev(PRICES))
    last = read_output(out / "train").to_pylist()[-1]
    assert last == {"id": 5, "fruit": 4, "shop": "east", "price": price, "town": "Oslo"}


def test_its_unfinished_overwrite_resumes(ingest, out, source):
    assert ingest(source, out, columns=["id"], on_error="quarantine", new_source="moved").shards_reused == 1
    assert read_output(out).to_pydict() == {"id": [1, 2, 3, 4, 5, 6]}


def test_its_pipeline_serves_the_stored_rows(out):
    request = pa.table({"id": [5], "fruit": ["kiwi"], "shop": ["south"], "price": [6]})
    assert gdspipe.Pipeline.load(out).transform(request).to_pylist() == read_output(out / "train").to_pylist()[-1:]


def test_its_report_opens(out, tmp_path):
    shown = cli("report", out, "--json", "--html", tmp_path / "run.html")
    assert json.loads(shown.stdout)["subsets"] == {"train": 5, "valid": 1}
    assert "node1" in (tmp_path / "run.html").read_text()
