"""Against a stock scheduler that was running before gdspipe came."""

import contextlib
import json
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import distributed
import pyarrow as pa
import pytest

import gdspipe
from gdspipe import ops
from gdspipe._dashboard.publisher import receive
from gdspipe._report.tally import Tally
from tests.report.browser import eventually, fetch
from tests.report.test_tally import TMPFS, add
from tests.support import cli, write_files

pytest.importorskip("bokeh")
parser = pytest.importorskip("prometheus_client.parser")
ROWS = "n\n" + "".join(f"{n}\n" for n in range(2000))


@contextlib.contextmanager
def stock_cluster(home, *options, env=None):
    dask, file = [sys.executable, "-m", "dask"], home / "scheduler.json"
    local = ["--scheduler-file", file, "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
    commands = [["scheduler", "--port", "0", *options], ["worker", "--no-nanny", "--nthreads", "1", "--name", "<i>w"]]
    processes = [subprocess.Popen([*dask, *one, *local], env=env, stderr=subprocess.DEVNULL) for one in commands]
    try:
        with distributed.Client(scheduler_file=str(file), set_as_default=False, timeout=60) as client:
            yield client, f"http://127.0.0.1:{client.scheduler_info()['services']['dashboard']}"
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    with stock_cluster(tmp_path_factory.mktemp("stock"), "--dashboard-prefix", "dask") as (client, address):
        yield client, f"{address}/dask"


def metric(address, name, **labels):
    families = parser.text_string_to_metric_families(fetch(f"{address}/metrics"))
    samples = (sample for family in families for sample in family.samples)
    return sum(sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items())


def test_the_page_shows_an_exchange_as_a_phase_with_its_bytes(stock, tmp_path):
    (client, address), gate = stock, tmp_path / "gate"

    def wait(frame):
        while not gate.exists():
            time.sleep(0.05)
        return frame

    source = write_files(tmp_path / "in", {"a.csv": ROWS})
    pipeline = gdspipe.Pipeline([ops.Map(wait, pa.schema({"n": pa.int64()}), by="n")])
    with ThreadPoolExecutor() as pool:
        running = pool.submit(gdspipe.ingest, source, tmp_path / "out", client, pipeline)
        try:
            eventually(lambda: metric(address, "gdspipe_remaining_bytes"))
            eventually(lambda: re.search(r"(?s)Exchange: 0 \w+ of [\d.]+ kB.*exchanged, ", fetch(f"{address}/gdspipe")))
        finally:
            gate.touch()
        assert running.result().rows_written == 2000


def test_the_page_follows_a_run_and_is_linked_from_dasks(stock, browser, tmp_path):
    (client, address), gate = stock, tmp_path / "gate"

    def wait_near_the_end(frame):
        while (frame["n"] == 1990).any() and not gate.exists():
            time.sleep(0.05)
        return frame

    source = write_files(tmp_path / "<img src=x onerror=alert(1)>", {"a.csv": ROWS})
    pipeline = gdspipe.Pipeline([ops.Map(wait_near_the_end)])
    with ThreadPoolExecutor() as pool:
        running = pool.submit(gdspipe.ingest, source, tmp_path / "out", client, pipeline, shard_size="1kB")
        try:
            eventually(lambda: metric(address, "gdspipe_remaining_bytes") and metric(address, "gdspipe_shards_total"))
            browser.open(f"{address}/gdspipe")
            assert browser.each("h1") == [f"{source} running"]
            assert 0 < browser.each(".progress div", "parseFloat(node.style.width)")[0] < 100
        finally:
            gate.touch()
    report = running.result()
    eventually(lambda: browser.each(".state") == ["finished"])
    assert browser.each("#workers td")[:5] == ["<i>w", report.workers[0]["host"], "-", "host", str(report.shards)]
    assert browser.each("#drives td")[0] == report.drives[0]["drive"]
    assert browser.each("#workers path", "node.getBoundingClientRect().height")[0] > 1
    assert (browser.each("main img, main i"), browser.errors()) == ([], [])
    assert 'href="gdspipe"' in fetch(f"{address}/status")
    names = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.task_prefixes))
    assert {"gdspipe-list", "gdspipe-inspect", "gdspipe-ingest"} <= set(names)


def test_metrics_add_up_over_runs_and_a_failure_is_shown(stock, tmp_path):
    client, address = stock
    write_files(tmp_path, {"good.csv": ROWS, "bad.csv": "a,b\n1,2\n3\n4,5\n"})
    before = metric(address, "gdspipe_read_bytes_total", worker="<i>w")
    scans = [cli("ingest", tmp_path / "good.csv", "--scheduler", client.scheduler.address, "--json") for _ in range(2)]
    size = sum(json.loads(scan.stdout)["bytes_read"] for scan in scans)
    assert metric(address, "gdspipe_read_bytes_total", worker="<i>w") - before == size > 0
    assert metric(address, "gdspipe_io_path", io_path="host") == 1
    with pytest.raises(gdspipe.GdspipeError):
        gdspipe.ingest(tmp_path / "bad.csv", client=client)
    assert eventually(lambda: metric(address, "gdspipe_runs_total", state="failed")) == 1
    assert "bad.csv, line 3" in fetch(f"{address}/gdspipe")


def test_a_fallback_is_shown_and_a_run_whose_client_has_gone_says_so(stock, browser):
    (client, address), tally = stock, Tally()
    cause = add(tally, TMPFS, TMPFS.cufile_bytes).fallback()
    progress = {"stage": "scan", "total_bytes": 10**9, "done_bytes": 1, "rows": 0, "rows_in_flight": 0}
    run = {"id": "recorded", "client": "gone", "sources": ["/data"], "engine": "gpu", "state": "running", "error": None}
    run |= tally.summary() | {"progress": progress, "notices": [cause], "fallback": cause}
    client.run_on_scheduler(receive, run, tally.timeline)
    browser.open(f"{address}/gdspipe")
    assert (browser.each(".state"), browser.each("#workers .path")) == (["abandoned"], ["compat"])
    assert browser.each("main")[0].count("138 of 138 reads through host memory") == 1
    assert metric(address, "gdspipe_fallbacks_total") == 1


def test_without_bokeh_ingest_runs_and_the_page_is_there(tmp_path):
    hidden = write_files(tmp_path / "hidden", {"bokeh.py": "raise ImportError('No module named bokeh')"})
    env = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, (str(hidden), os.environ.get("PYTHONPATH"))))}
    source = write_files(tmp_path / "in", {"a.csv": ROWS})
    with stock_cluster(tmp_path, env=env) as (client, address):
        done = cli("ingest", source, "--scheduler", client.scheduler.address, "--json", env=env)
        assert json.loads(done.stdout)["rows_read"] == 2000
        assert "Dask needs bokeh" in fetch(f"{address}/status")
        assert "2,000" in fetch(f"{address}/gdspipe")
