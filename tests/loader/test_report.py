"""What the loader says of its bytes, their path and the training's waits."""

import json
import socket
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gdspipe._errors import UsageError

torch = pytest.importorskip("torch", reason="needs the torch extra")

from gdspipe.torch import Loader  # noqa: E402


@pytest.fixture(scope="module")
def noise(tmp_path_factory):
    """Three columns that do not compress, of 1.6 MB each."""
    folder, random = tmp_path_factory.mktemp("noise"), np.random.default_rng(0)
    table = pa.table({name: random.integers(0, 2**63, 200_000) for name in "abc"})
    pq.write_table(table, folder / "part-0.parquet", row_group_size=25_000, use_dictionary=False)
    return folder


def test_a_pass_reports_the_bytes_of_its_own_columns_and_rows(noise, device):
    loader = Loader(noise, 30_000, {"two": ["a", "c"]}, rank=1, world_size=2, device=device)
    for _ in range(2):
        assert sum(len(batch["two"]) for batch in loader) == 100_000
        report = json.loads(json.dumps(loader.report()))
        assert (report["rank"], report["host"]) == (1, socket.gethostname())
        assert (report["batches"], report["rows"], report["bytes_decoded"]) == (4, 100_000, 1_600_000)
        assert report["bytes_read"] == pytest.approx(1_600_000, rel=0.01)
        assert 0 < report["wait_seconds"] <= report["seconds"]
        assert report["gb_per_second"] == pytest.approx(report["bytes_read"] / report["seconds"] / 1e9, rel=0.1)
        assert loader.report() == report


def test_the_path_is_what_the_counters_show(noise, device):
    loader = Loader(noise, 30_000, device=device)
    list(loader)
    report = loader.report()
    evidence = report["evidence"]
    if device == "cpu":
        assert (report["io_path"], report["bytes_by_path"]) == ("host", {"host": report["bytes_read"]})
        assert evidence is report["fallback"] is None
        return
    counted = evidence["kvikio_posix_bytes"] + evidence["kvikio_gds_bytes"]
    assert counted == pytest.approx(4_800_000, rel=0.15)
    if not evidence["cufile_direct_reads"]:
        assert report["io_path"] in ("compat", "unverified")
        assert report["io_path"] == "unverified" or report["fallback"]


def test_time_spent_training_is_not_waiting(noise):
    loader = Loader(noise, 50_000, device="cpu")
    with pytest.raises(UsageError, match="read nothing yet"):
        loader.report()
    for number, _ in enumerate(loader, 1):
        time.sleep(0.05)
        report = loader.report()
        assert (report["batches"], report["rows"]) == (number, 50_000 * number)
        assert report["seconds"] - report["wait_seconds"] >= 0.049 * number
