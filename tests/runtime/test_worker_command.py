"""`gdspipe worker`, and clusters that users start themselves."""

import os
import shutil
import signal
import subprocess

import distributed
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gdspipe
from gdspipe import ops
from tests.runtime.gates import Gate, dask_setup
from tests.runtime.hosts import MODULE, ROOT, commits, numbered, numbers, until
from tests.support import COMMAND

ROWS = list(range(1000, 1100))


@pytest.fixture
def source(tmp_path):
    return numbered(tmp_path / "in", {f"{n}.csv": ROWS[10 * n : 10 * n + 10] for n in range(10)})


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_a_tls_cluster_serves_only_a_client_with_a_certificate(site, source):
    subprocess.run(["bash", ROOT / "cluster/make-certs.sh", site.home / "tls"], check=True, capture_output=True)
    ca, cert, key = (str(site.home / "tls" / f"{name}.pem") for name in ("ca", "cert", "key"))
    files = ["--tls-ca-file", ca, "--tls-cert", cert, "--tls-key", key]
    security = distributed.Security(tls_ca_file=ca, tls_client_cert=cert, tls_client_key=key)
    site.start_scheduler("--protocol", "tls", *files, security=security)
    worker = site.start_worker(*files)
    command, setting = (
        [source, "--out", site.home / "out", "--scheduler", site.address],
        "DASK_DISTRIBUTED__COMM__TLS__",
    )
    site.env[f"{setting}CA_FILE"] = ca
    assert "certificate and key" in site.ingest(*command).failure()
    assert not (site.home / "out").exists()
    site.env |= {f"{setting}CLIENT__CERT": cert, f"{setting}CLIENT__KEY": key}
    site.ingest(*command).report()
    assert numbers(site.home / "out") == ROWS

    os.killpg(worker.pid, signal.SIGINT)
    until(lambda: not worker.family(), "the worker to stop", 30)
    assert worker.wait() == 130 and "Traceback" not in worker.said, worker.said


def test_a_worker_with_no_scheduler_gives_up(site):
    command = [*COMMAND, "worker", "--scheduler-file", site.home / "absent", "--engine", "cpu", "--host", "127.0.0.1"]
    assert "Cannot join the scheduler" in site.start(*command, env={"DASK_GDSPIPE__TIMEOUTS__WORKERS": "1s"}).failure()


def test_a_job_finishes_exactly_once_after_its_only_worker_is_killed(site, source, engine):
    site.start_scheduler()
    worker = site.start_worker(engine=engine)
    until(lambda: worker.poll() is not None or site.client.nthreads(), "the worker")
    assert worker.poll() is None, worker.said
    site.client.run(dask_setup, None)  # dask-cuda ignores preloads in the configuration
    gate, out = Gate(source / "9.csv"), site.home / "out"
    # A worker that is slow to start must not count as lost: the shards would then queue behind the held one.
    can_read_more = {"lost_host": "120s", "silent_worker": "120s"}
    run = site.ingest(source, "--out", out, "--scheduler", site.address, "--shard-size", 80, **can_read_more)
    run.reach(out, 9)
    os.kill(until(gate.holder, "the last shard"), signal.SIGKILL)
    gate.open()
    report = run.report()
    assert report["engine"] == engine and sum(worker["shards"] for worker in report["workers"]) == 10
    assert (numbers(out), commits(out)) == (ROWS, 10)


def ingest_with_faults(site, faults):
    """A kernel faults in the first attempts at one file. Each leaves a dot in `faulted`."""
    faulted = site.home / "faulted"
    faulted.touch()

    def fault(frame):
        import cupy

        if len(so_far := faulted.read_text()) < faults:
            faulted.write_text(so_far + ".")
            cupy.RawKernel('extern "C" __global__ void fault() { __trap(); }', "fault")((1,), (1,), ())
        return frame

    site.start_scheduler()
    site.start_worker(engine="gpu")
    table = pa.table({"n": ROWS})
    pq.write_table(table, site.home / "a.parquet")
    pipeline = gdspipe.Pipeline([ops.Map(fault, schema=table.schema)])
    gdspipe.ingest(site.home / "a.parquet", site.home / "out", site.client, pipeline, engine="gpu")


@pytest.mark.gpu
def test_a_worker_whose_kernel_faulted_is_restarted(site):
    ingest_with_faults(site, 1)
    assert (site.home / "faulted").read_text() == "."
    assert pq.read_table(site.home / "out")["n"].to_pylist() == ROWS


@pytest.mark.gpu
def test_a_file_that_always_faults_is_named(site):
    with pytest.raises(gdspipe.GdspipeError, match=r"a\.parquet: 4 workers died"):
        ingest_with_faults(site, 99)
    assert (site.home / "faulted").read_text() == "...."
    assert not (site.home / "out" / "_SUCCESS").exists()


def test_a_stock_worker_works(site, source, engine):
    site.start_scheduler()
    stock = ["dask_cuda.cli"] if engine == "gpu" else ["distributed.cli.dask_worker", "--no-nanny"]
    place = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker = site.start(*MODULE, *stock, site.address, *place)
    until(lambda: worker.poll() is not None or site.client.nthreads(), "the worker")
    assert worker.poll() is None, worker.said
    assert gdspipe.ingest(source, site.home / "out", client=site.client, shard_size=80).engine == engine
    assert numbers(site.home / "out") == ROWS
