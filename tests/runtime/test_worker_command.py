"""`gdspipe worker`, and clusters that users start themselves."""

import os
import shutil
import signal
import subprocess

import distributed
import pytest

import gdspipe
from tests.runtime.gates import PRELOAD, Gate
from tests.runtime.hosts import DASK, ROOT, commits, numbered, numbers, until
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


@pytest.mark.gpu
def test_a_gpu_job_finishes_exactly_once_after_its_worker_is_killed(site, source):
    site.start_scheduler()
    site.start_worker(engine="gpu", env=PRELOAD)
    gate, out = Gate(source / "9.csv"), site.home / "out"
    run = site.ingest(source, "--out", out, "--scheduler", site.address, "--shard-size", 80, lost_host="120s")
    run.reach(out, 9)
    os.kill(until(gate.holder, "the last shard"), signal.SIGKILL)
    gate.open()
    report = run.report()
    assert report["engine"] == "gpu" and all(worker["gpu"] for worker in report["workers"])
    assert (numbers(out), commits(out)) == (ROWS, 10)


@pytest.mark.parametrize("kind", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_a_stock_worker_works(site, source, kind):
    site.start_scheduler()
    stock = ["cuda", "worker"] if kind == "gpu" else ["worker", "--no-nanny"]
    place = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    site.start(*DASK, *stock, site.address, *place)
    assert gdspipe.ingest(source, site.home / "out", client=site.client, shard_size=80).engine == kind
    assert numbers(site.home / "out") == ROWS
