import itertools

import pyarrow as pa
import pytest

from gdspipe import Pipeline
from gdspipe._job.across.sizes import Sizes
from tests.compute.lane import compute  # noqa: F401
from tests.support import read_output, write_files

TIGHT = Sizes(segment=6_000, key=1 << 20, resident=30_000, file=20_000)
"""Some chunks stay in memory and some go to files, and a frequent key's bucket is larger than a segment."""


@pytest.fixture
def set_sizes(monkeypatch):
    return lambda sizes: monkeypatch.setattr(Sizes, "of", lambda workers, setup: sizes)


@pytest.fixture(params=["roomy", "tight"])
def memory(request, set_sizes):
    if request.param == "tight":
        set_sizes(TIGHT)
    return request.param


@pytest.fixture
def job(ingest, tmp_path):
    """Write a table as three files, and return what some steps make of it: a table or, with a split, a dict of them."""
    runs = itertools.count()

    def run(table, *steps, split=None, shuffle=None, **options):
        table, home = pa.table(table), tmp_path / f"job{next(runs)}"
        size = -(-len(table) // 3)
        source = write_files(home / "in", {f"{n}.parquet": table[n * size : (n + 1) * size] for n in range(3)})
        pipeline, run.out = Pipeline(steps, split=split, shuffle=shuffle), home / "out"
        report = run.report = ingest(source, run.out, pipeline=pipeline, **{"shard_size": "8kB"} | options)
        kept = report.rows_written + report.rows_filtered + report.rows_rejected
        assert report.rows_read + report.rows_added == kept and report.rows_filtered >= 0 == report.rows_read - len(
            table
        )
        assert not (run.out / "_gdspipe" / "staging").exists()
        return {name: read_output(run.out / name) for name in report.subsets} if split else read_output(run.out)

    return run
