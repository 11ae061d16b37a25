import hashlib
import json
import os
import signal
import tempfile
from pathlib import Path

import distributed
import numpy as np
import pytest

from gdspipe._bench import cache
from gdspipe._bench import worker as bench_worker
from gdspipe._bench.advice import advise, totals
from gdspipe._bench.cases import CASES, GPU_PATHS, MIB, PAGE, Case, Extent, requests, share_out
from gdspipe._bench.measure import Bench
from gdspipe._bench.readers import HostReader
from gdspipe._bench.worker import BenchWorker
from gdspipe._errors import GdspipeError
from gdspipe._job.options import check_options
from gdspipe._topology import read_host
from tests.support import HAS_GPU, cli, write_files

NO_GPU = os.environ | {"CUDA_VISIBLE_DEVICES": ""}


def noise(size, seed=0):
    return np.random.default_rng(seed).bytes(size)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_files(tmp_path_factory.mktemp("data"), {"a.bin": noise(20 * MIB + 5), "b.bin": noise(MIB, 1)})


def fingerprint(folder):
    return {path: (hashlib.sha256(path.read_bytes()).digest(), path.stat().st_mtime_ns) for path in folder.iterdir()}


def bench(*args, **kwargs):
    done = cli("bench", *args, "--json", **kwargs)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_with_no_gpu_the_host_path_runs_and_the_files_stay_as_they_were(data):
    before = fingerprint(data)
    result = bench(data, "--seconds", 0.3, env=NO_GPU)
    (worker,) = result["workers"]
    assert fingerprint(data) == before
    assert worker["unavailable"] == dict.fromkeys(GPU_PATHS, "no NVIDIA GPU is visible")
    assert (worker["files"], worker["bytes"]) == (2, 21 * MIB)
    rows = worker["measurements"]
    assert {row["pattern"] for row in rows} == {"sequential", "random"}
    assert {PAGE, 16 * MIB} < {row["request_bytes"] for row in rows}
    for row in rows:
        assert (row["path"], row["io_path"], row["wrong_bytes"]) == ("host", "host", None)
        assert 0 < row["bytes_verified"] <= row["bytes_read"] <= 21 * MIB  # a cold read is never repeated
        assert row["gib_per_second"] == pytest.approx(row["bytes_read"] / row["seconds"] / 2**30, rel=0.02)
        assert 0 < row["p50_microseconds"] <= row["p99_microseconds"]
    assert result["advice"]["options"] == ["--engine", "cpu"]


def test_the_table_states_the_cache_and_what_did_not_run(data):
    shown = cli("bench", data, "--seconds", 0.2, "--cache", "warm", env=NO_GPU).stdout
    for part in ("p99", "filled before each measurement, and then held 100%", "Not run", "no NVIDIA GPU is visible"):
        assert part in shown


def test_bad_input_is_named(tmp_path):
    write_files(tmp_path, {"tiny.csv": "a\n1\n"})
    for args, status, words in (
        ([tmp_path / "gone"], 1, "no such file or folder"),
        ([tmp_path], 1, "large enough"),
        ([tmp_path, "--seconds", "nan"], 2, "--seconds"),
    ):
        done = cli("bench", *args)
        assert (done.returncode, words in done.stderr) == (status, True), done.stderr


def test_every_worker_of_a_cluster_takes_part(data):
    settings = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0", "processes": False}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster:
        result = bench(data, "--seconds", 0.3, "--scheduler", cluster.scheduler_address)
    assert sorted(worker["name"] for worker in result["workers"]) == ["0", "1"]
    assert [worker["bytes"] for worker in result["workers"]] == [21 * MIB // 2] * 2
    firsts = [worker["measurements"][0]["gib_per_second"] for worker in result["workers"]]
    assert (result["totals"][0]["workers"], result["totals"][0]["gib_per_second"]) == (2, pytest.approx(sum(firsts)))


@pytest.mark.parametrize("pattern", ["sequential", "random"])
def test_workers_and_threads_read_each_block_once(pattern):
    files, case, read = [("a", 60 * PAGE + 1), ("b", 13 * PAGE), ("c", 100)], Case(pattern, PAGE, 4), []
    for rank in range(2):
        extents = share_out(files, rank, 2, MIB)
        read += [(extents[place].path, at) for thread in range(4) for place, at in requests(extents, case, thread)]
    assert sorted(read) == [("a", n * PAGE) for n in range(60)] + [("b", n * PAGE) for n in range(12)]
    assert (read[:36] == sorted(read[:36])) == (pattern == "sequential")


def test_the_page_cache_is_filled_and_dropped(data):
    extents = [Extent(str(data / "a.bin"), 0, 20 * MIB)]
    cache.prepare(extents, "cold")
    on_disk = read_host().locate(str(data)).mount.fstype in ("ext4", "xfs")
    assert cache.cached_share(extents) < 0.1 or not on_disk
    cache.prepare(extents, "warm")
    assert cache.cached_share(extents) == 1


def test_other_bytes_and_short_reads_are_caught(tmp_path):
    write_files(tmp_path, {"a": noise(MIB), "b": noise(MIB, 1)})
    extents = [Extent(str(tmp_path / "a"), 0, MIB)]
    measured = Bench(HostReader(extents, "warm"), extents, "cold")
    assert measured.measure(Case("random", PAGE, 2), 0.01)["wrong_bytes"] is None
    with open(tmp_path / "a", "r+b") as first:
        (tmp_path / "b").replace(tmp_path / "a")  # the reader keeps the old file, and the check opens the new
        assert "a at offset" in measured.measure(Case("random", PAGE, 2), 0.01)["wrong_bytes"]
        first.truncate(0)
    with pytest.raises(GdspipeError, match="gave 0 of 4096 bytes"):
        measured.measure(Case("random", PAGE, 2), 0.01)


@pytest.mark.parametrize(("fate", "words"), [(signal.SIGSTOP, "it hung"), (signal.SIGKILL, "ended (Killed)")])
def test_a_hang_or_crash_ends_only_that_path(data, monkeypatch, fate, words):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(bench_worker, "GRACE_SECONDS", 0.5)
    one = BenchWorker(str(data), "warm", 0, 1)
    try:
        one.start()
        process = one.children["host"].process
        process.send_signal(fate)
        assert words in one.measure("host", CASES[0], 0.01)["error"]
        assert process.poll() is not None
        assert one.measure("host", CASES[0], 0.01) is None
    finally:
        one.close()


def measured(path, rate, io_path="compat", case=None, wrong=None):
    numbers = {"p50_microseconds": 1, "p99_microseconds": 2, "cpu_seconds": 0.5, "bytes_read": 10**9}
    checks = {"cached_share": 0, "bytes_verified": 1, "wrong_bytes": wrong, "io_path": io_path}
    return (
        {"path": path, **(case or Case("sequential", 4 * MIB, 16))._asdict(), "gib_per_second": rate} | numbers | checks
    )


@pytest.mark.parametrize(
    ("cufile", "io", "words"),
    [
        (measured("cufile", 12, "gds"), "gds", "GDS gave 12.00 GiB/s for 0.50 CPU s/GB: 2.00 times"),
        (measured("cufile", 3, "gds"), "compat", "0.50 times"),
        (measured("cufile", 12, "compat"), "compat", "no direct read was proved"),
        (measured("cufile", 12, "unverified"), "auto", "no counters"),
        (measured("cufile", 12, "gds", wrong="a at offset 0"), "compat", "no direct read was proved"),
    ],
)
def test_advice_follows_the_proof_and_suits_ingest(cufile, io, words):
    unlike_ingest = measured("compat-buffered", 99, case=Case("random", MIB, 16))
    rows = [cufile, measured("compat-direct", 6), measured("compat-buffered", 4), unlike_ingest]
    advice = advise(totals([{"measurements": rows}]))
    assert words in advice["summary"]
    assert advice["options"] == ["--io", check_options("x", {"io": io}).io]
    direct_io = {"KVIKIO_AUTO_DIRECT_IO_READ": "1"} if io == "compat" else {}
    assert advice["environment"] == {"KVIKIO_NTHREADS": "16", "KVIKIO_TASK_SIZE": "4194304"} | direct_io


@pytest.mark.gpu
def test_gpu_paths_run_on_a_worker_or_say_why_not(gpu_client, tmp_path):
    write_files(tmp_path, {"a.bin": noise(64 * MIB)})
    security = gpu_client.security
    tls = {
        "CA_FILE": security.tls_ca_file,
        "CLIENT__CERT": security.tls_client_cert,
        "CLIENT__KEY": security.tls_client_key,
    }
    env = os.environ | {f"DASK_DISTRIBUTED__COMM__TLS__{name}": pem for name, pem in tls.items()}
    result = bench(tmp_path, "--seconds", 1, "--scheduler", gpu_client.scheduler.address, env=env)
    (worker,) = result["workers"]
    rows = [row for row in worker["measurements"] if row["path"].startswith("compat")]
    assert worker["gpu"], worker["unavailable"]
    assert "compat-buffered" not in worker["unavailable"], worker["unavailable"]
    assert {row["submission"] for row in rows} == {"sync", "stream"}
    for row in rows:
        assert (row["io_path"], row["evidence"]["kvikio_posix_bytes"]) == ("compat", row["bytes_read"]), row
        assert row["bytes_verified"] > 0
    assert "cufile" in worker["unavailable"].keys() | {row["path"] for row in worker["measurements"]}
    assert result["advice"]["options"][0] == "--io"


@pytest.mark.gpu
@pytest.mark.skipif(HAS_GPU and "RAPIDS_LIBCUFILE" not in os.environ, reason="set RAPIDS_LIBCUFILE to libcufile 1.16+")
def test_cufile_on_tmpfs_is_proved_to_fall_back():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        write_files(Path(folder), {"a.bin": noise(64 * MIB)})
        result = bench(folder, "--seconds", 1, env=os.environ | {"LD_PRELOAD": os.environ["RAPIDS_LIBCUFILE"]})
    (worker,) = result["workers"]
    rows = [row for row in worker["measurements"] if (row["path"], row["submission"]) == ("cufile", "sync")]
    assert {row["io_path"] for row in rows} == {"compat"}, worker["unavailable"]
    assert all(row["evidence"]["kvikio_gds_bytes"] == row["bytes_read"] for row in rows)
    assert result["advice"]["options"] == ["--io", "compat"]
