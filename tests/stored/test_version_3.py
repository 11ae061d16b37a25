"""Output folders of format version 3, made from `source` with the pipelines of their names. Never make them again."""

import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import gdspipe
from tests.support import read_output

HERE = Path(__file__).parent


def rows(out):
    return [pytest.approx(row) for subset in ("train", "valid") for row in read_output(out / subset).to_pylist()]


def test_lost_parts_come_back_with_their_folds_and_samples(ingest, tmp_path):
    out, source = shutil.copytree(HERE / "v3", tmp_path / "out"), shutil.copytree(HERE / "source", tmp_path / "source")
    options = {"pipeline": HERE / "pipeline_v3.yaml", "on_error": "quarantine", "new_source": "moved"}
    assert ingest(source, out, **options).unmatched == {"openings.csv": 2 / 6}
    for part in out.glob("*/*.parquet"):
        part.unlink()
    assert ingest(source, out, **options).shards_reused == 0
    assert rows(HERE / "v3") == [row.expected for row in rows(out)]


def test_its_pipeline_serves():
    served = gdspipe.Pipeline.load(HERE / "v3").transform({"id": 6, "fruit": None, "shop": "north", "price": None})
    expected = {"id": 6, "fruit": 2, "shop": 3, "price": 0, "shop_staff": 4, "sold": 2, "cost": 0.25}
    assert served == expected | {"shop_te": pytest.approx((1 + 3 + 3) / (2 + 1))}


def test_an_exchanged_and_partitioned_output_is_kept_read_and_built_again(ingest, tmp_path):
    out, source = (shutil.copytree(HERE / name, tmp_path / name) for name in ("v3_exchanged", "source"))
    options = {"pipeline": HERE / "pipeline_v3_exchanged.yaml", "on_error": "quarantine", "partition_by": "shop"}
    report = ingest(source, out, new_source="moved", **options)
    assert (report.bytes_read, report.rows_written, report.rows_filtered, report.rows_rejected) == (0, 5, 1, 1)
    assert ingest(out).rows_read == 5
    (source / "c.csv").write_text("id,fruit,shop,price\n7,fig,north,1\n")
    ingest(source, out, **options)
    result = pq.read_table(out).sort_by("id")
    assert (result["id"].to_pylist(), result["before"].to_pylist()) == ([2, 4, 5, 6, 7], [0, 0, 0.5, 1, 1.5])
