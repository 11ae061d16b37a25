"""An output folder of format version 3, made from `source` with `pipeline_v3.yaml`. Never make it again."""

import shutil
from pathlib import Path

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
