"""Real runs on a GPU host that has no GPUDirect Storage: every way of falling back must be seen."""

import json
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import gdspipe
from gdspipe._topology import read_host
from tests.support import cli, write_files

pytestmark = pytest.mark.gpu
ROWS = 2_000_000
LIBCUFILE = os.environ.get("RAPIDS_LIBCUFILE")  # 1.16 or later, which takes files on tmpfs


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("working-folder")


@pytest.fixture(scope="module")
def runs(home):
    """Each needs a cluster of its own, so they all start at once."""
    if Path("/run/udev").is_dir():
        pytest.skip("needs a host where cuFile cannot identify drives, as in a container without /run/udev")
    places = (tempfile.gettempdir(), "/var/tmp", str(Path.home()))
    ext4 = next((place for place in places if read_host().locate(place).mount.fstype == "ext4"), None)
    files = {"a.parquet": pa.table({"n": np.random.default_rng(0).integers(2**62, size=ROWS)})}
    search = [Path(gdspipe.__file__).parents[1], *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    base = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, search))}
    base["CUDA_DEVICE_MAX_CONNECTIONS"] = "8"  # a GPU has too few queues for so many workers with 32 each
    with tempfile.TemporaryDirectory(dir=ext4) as disk, tempfile.TemporaryDirectory(dir="/dev/shm") as memory:
        set_ups = {"auto": (disk, "AUTO", "auto", {}), "compat": (disk, "OFF", "compat", {})}
        if ext4:
            set_ups |= {"off": (disk, "OFF", "auto", {}), "gds": (disk, "AUTO", "gds", {})}
        if LIBCUFILE:
            set_ups["tmpfs"] = memory, "OFF", "auto", {"LD_PRELOAD": LIBCUFILE}

        def run(folder, mode, io, more):
            options = ("--engine", "gpu", "--workers", 1, "--io", io, "--shard-size", "4MiB", "--json")
            return cli("ingest", folder, *options, env=base | more | {"KVIKIO_COMPAT_MODE": mode}, cwd=home)

        for folder in (disk, memory):
            write_files(Path(folder), files)
        with ThreadPoolExecutor(len(set_ups)) as pool:
            return dict(zip(set_ups, pool.map(lambda set_up: run(*set_up), set_ups.values()), strict=True))


def finished(done):
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    (worker,) = report["workers"]
    assert (report["rows_read"], worker["io_path"], list(report["bytes_by_path"])) == (ROWS, "compat", ["compat"])
    return report, worker["evidence"]


def test_kvikio_falling_back_is_announced_once(runs):
    report, evidence = finished(runs["auto"])
    assert evidence["kvikio_gds_bytes"] == 0
    assert evidence["kvikio_posix_bytes"] >= 8 * ROWS
    assert runs["auto"].stderr.count("Reads are not direct") == 1
    assert any("/run/udev" in notice for notice in report["notices"])


@pytest.mark.parametrize("name", ["off", "gds"])
def test_a_file_that_cufile_refuses_is_a_clear_error(runs, name):
    if name not in runs:
        pytest.skip("needs a temporary folder on ext4")
    done = runs[name]
    assert (done.returncode, list(json.loads(done.stdout))) == (1, ["version", "error"]), done.stderr
    assert all(part in done.stderr for part in ("a.parquet", "Fix: ", "--io ")), done.stderr


def test_cufile_falling_back_is_seen_though_kvikio_says_gds(runs):
    if "tmpfs" not in runs:
        pytest.skip("set RAPIDS_LIBCUFILE to a libcufile of 1.16 or later")
    report, evidence = finished(runs["tmpfs"])
    assert evidence["kvikio_gds_bytes"] >= 7 * ROWS
    assert evidence["cufile_direct_reads"] == 0 < evidence["cufile_posix_reads"]
    assert len(report["notices"]) == 1


def test_io_compat_never_enters_cufile_even_where_that_would_fail(runs):
    report, evidence = finished(runs["compat"])
    assert (evidence["kvikio_gds_bytes"], evidence["cufile_posix_reads"], report["notices"]) == (0, None, [])


def test_nothing_is_left_in_the_working_folder(runs, home):
    assert not list(home.iterdir())
