"""The steps in the loader's errors are pasted into a pipeline, as a user would, until the column loads."""

import decimal
import re

import pyarrow as pa
import pytest

import gdspipe
from tests.support import write_files

pytest.importorskip("torch")
NAME = "it's [a]*"
COLUMNS = {
    "null": pa.array([1.5, None]),
    "null flag": pa.array([True, None]),
    "null list": pa.array([[1, 2], None]),
    "null list of flags": pa.array([[True, None], None]),
    "null item": pa.array([[1.5, None], []]),
    "texts": pa.array([["a", None], None]),
    "bytes": pa.array([b"a", b"b"]),
    "prices": pa.array([[decimal.Decimal("1.5")], []]),
    "halves": pa.array([[0.5], [1.0]], pa.list_(pa.float16(), 1)),
    "lists of lists": pa.array([[[1], [2]], [[3, 4]], []]),
    "lists of structs": pa.array([[{"a b": "x"}], []]),
    "lists of times": pa.array([[1], [2]], pa.list_(pa.timestamp("ms"))),
    "date": pa.array([1, 2], pa.date32()),
    "duration": pa.array([1, 2], pa.duration("ms")),
}


@pytest.mark.parametrize(("kind", "choice"), [(kind, 0) for kind in COLUMNS] + [("null list of flags", -1)])
def test_following_it_leads_to_a_tensor(ingest, engine, tmp_path, kind, choice):
    source = write_files(tmp_path / "in", {"a.parquet": pa.table({NAME: COLUMNS[kind]})})
    pipeline, steps, batches = tmp_path / "pipeline.yaml", [], []
    while not batches:
        pipeline.write_text("version: 1\nsteps:" + ("".join(f"\n  - {step}" for step in steps) or " []"))
        report = ingest(source, tmp_path / "out", pipeline=pipeline, overwrite=True)
        try:
            batches = list(gdspipe.torch.Loader(tmp_path / "out", 9, device="cuda" if engine == "gpu" else "cpu"))
        except gdspipe.GdspipeError as error:
            step = re.findall(r"`(\w+: .*?)`", str(error))[choice]
            assert step not in steps
            steps.append(step)
    found = batches[0][NAME]
    assert steps and report.rows_written == (len(found[1]) - 1 if isinstance(found, tuple) else len(found)) > 0
