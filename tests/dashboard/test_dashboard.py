"""The live page in a real browser, and the metrics, as an operator meets them on good and bad runs."""

import contextlib
import gzip
import json
import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

import gdspipe
from gdspipe import ops
from tests.dashboard.stock import Turnstile, metric, stock_cluster
from tests.report.browser import eventually, fetch
from tests.runtime.gates import PRELOAD, Gate
from tests.runtime.hosts import Site, environment, numbered, until
from tests.support import cli, write_files

ROWS = "n\n" + "".join(f"{n}\n" for n in range(2000))
NUMBERS = pa.schema({"n": pa.int64()})


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with stock_cluster(tmp_path_factory.mktemp("stock"), "--dashboard-prefix", "/dask") as found:
        yield found


@pytest.fixture
def stock(cluster):
    return cluster[0], f"{cluster[1]}/dask"


@contextlib.contextmanager
def held(stock, browser, turnstile, source, out, *steps, **options):
    """A run that stays at its turnstile until the block ends, with the page open on it."""
    pipeline = gdspipe.Pipeline([ops.Map(turnstile, NUMBERS, by=options.pop("by", None)), *steps])
    with ThreadPoolExecutor() as pool:
        running = pool.submit(gdspipe.ingest, source, out, stock[0], pipeline, **options)
        try:
            eventually(lambda: metric(stock[1], "gdspipe_remaining_bytes") or (running.done() and running.result()))
            browser.open(f"{stock[1]}/gdspipe")
            yield running
        finally:
            turnstile.allow()
        running.result()


@contextlib.contextmanager
def frozen(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def bar(browser):
    return browser.each(".progress div", "parseFloat(node.style.width)")[0]


def states(browser):
    return browser.each("article .state")


def test_a_fit_of_one_gzip_file_shows_the_whole_jobs_progress_from_within_its_shard(stock, browser, tmp_path):
    numbers = np.random.default_rng(1).integers(10**17, 10**18, 1_700_000)  # four blocks of text
    text = "n\n" + "\n".join(map(str, numbers.tolist()))
    source = write_files(tmp_path / "<img onerror>", {"a.csv.gz": gzip.compress(text.encode(), 1)})
    turnstile = Turnstile(tmp_path / "turnstile", 2)
    with held(stock, browser, turnstile, source, tmp_path / "out", ops.Normalize("n")) as running:
        eventually(lambda: bar(browser) > 20)
        assert browser.each("h1") == [f"{source} running"]
        said = browser.text("#progress")
        done, total = re.fullmatch(
            r"2\d%, 0:00:\d\d left\. Fitting \(pass 1 of 2\): (.+) MB of (.+) MB\.", said
        ).groups()
        assert 0.45 < float(done) / float(total) < 0.6
        assert browser.each("#workers td")[3:5] == ["0", "1"]  # shards that are done, and open
        read = float(browser.each("#workers td")[5].removesuffix(" MB"))
        assert 0.45 < read / float(total) < 1.01  # the worker reads ahead of the rows that it has handled
        seen = [bar(browser)]
        for batches in (4, 6):
            turnstile.allow(batches)
            eventually(lambda: seen.append(bar(browser)) or seen[-1] > 12 * batches - 3)  # noqa: B023
        assert seen == sorted(seen) and seen[-1] < 80
        assert "Reading and writing (pass 2 of 2)" in browser.text("#progress")
    eventually(lambda: states(browser) == ["finished"])
    report = running.result()
    assert bar(browser) == 100
    assert browser.each("#workers td")[:4] == ["<i>w", "-", "host", "1"]
    assert browser.each("#drives td")[0] == report.drives[0]["drive"]
    assert browser.each("#workers path", "node.getBoundingClientRect().height")[0] > 1
    assert (browser.each("main img, main i"), browser.errors()) == ([], [])
    assert 'href="gdspipe"' in fetch(f"{stock[1]}/status")
    names = stock[0].run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.task_prefixes))
    assert {"gdspipe-list", "gdspipe-inspect", "gdspipe-ingest"} <= set(names)


def test_slow_rates_have_fitting_units_and_fall_to_zero_when_the_workers_are_stopped(cluster, stock, browser, tmp_path):
    source, turnstile = write_files(tmp_path / "in", {"a.csv": ROWS}), Turnstile(tmp_path / "turnstile", 4)
    with held(stock, browser, turnstile, source, tmp_path / "out", shard_size="1kB"):
        eventually(lambda: re.match(r"[1-9][\d.]* k?B/s", browser.text(".tile b")))
        before = browser.each(".chart .axis:not(.y) span")[-1]
        with frozen(cluster[2][1]):
            eventually(lambda: states(browser) == ["waiting"])
            assert re.fullmatch(r"Waiting for workers that have fallen silent: <i>w on .+", browser.text("#waiting"))
            assert {*browser.each(".rate"), browser.each(".tile b")[0]} == {"0 B/s"}
            assert "time left unknown" in browser.text("#progress")
            assert float(browser.each(".chart .axis:not(.y) span")[-1][:-2]) > float(before[:-2]) + 6
            assert browser.value("document.querySelector('.rates path').isPointInFill(new DOMPoint(900, 99))") is False
            assert metric(stock[1], "gdspipe_active_runs", state="waiting") == 1
        eventually(lambda: states(browser) == ["running"])


def test_runs_that_fail_or_are_refused_beside_an_active_one_are_listed(stock, browser, tmp_path):
    client, address = stock
    write_files(tmp_path, {"good.csv": ROWS, "bad.csv": "a,b\n1,2\n3\n4,5\n"})
    failures, turnstile = metric(address, "gdspipe_runs_total", state="failed"), Turnstile(tmp_path / "turnstile", 0)
    with held(stock, browser, turnstile, tmp_path / "good.csv", tmp_path / "out", by="n"):
        eventually(lambda: re.search(r"Exchanging rows \(pass 2 of 3\): 0 \w+ of [\d.]+ kB", browser.text("#progress")))
        assert "exchanged, " in browser.text(".tiles")
        with pytest.raises(gdspipe.GdspipeError, match="line 3"):
            gdspipe.ingest(tmp_path / "bad.csv", client=client)
        with pytest.raises(gdspipe.GdspipeError, match=f"in use by another run, which process {os.getpid()} on"):
            gdspipe.ingest(tmp_path / "good.csv", tmp_path / "out", client)
        eventually(lambda: browser.each("#recent .state")[:3] == ["failed", "failed", "running"])
        assert states(browser) == ["running"]
        select = "getSelection().selectAllChildren(document.querySelector('article h1').firstChild.parentNode)"
        browser.value(select)
    eventually(lambda: browser.each("#recent .state")[:3] == ["failed", "failed", "finished"])
    eventually(lambda: "Text is not renewed while it is selected" in browser.text("#stale"))
    assert "good.csv" in browser.value("String(getSelection())")
    browser.value("getSelection().removeAllRanges()")
    eventually(lambda: states(browser) == ["failed"] and browser.each("#stale", "node.hidden") == [True])
    refused, failed = browser.each("#recent tr")[1:3]
    assert re.match(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d UTC\s+failed(?s:.*)in use by another run", refused)
    assert "bad.csv, line 3" in failed
    browser.open(browser.each("#recent a", "node.href")[1])
    assert "bad.csv, line 3" in browser.text("#error")
    assert metric(address, "gdspipe_runs_total", state="failed") == failures + 2


def test_a_frozen_client_or_scheduler_then_a_kill_and_a_resume(cluster, stock, browser, tmp_path):
    (client, address), out = stock, tmp_path / "out"
    source = numbered(tmp_path / "in", {f"{n}.csv": range(1000 * n, 1000 * n + 1000) for n in range(1, 5)})
    gate, command = Gate(source / "4.csv"), [source, "--out", out, "--scheduler", client.scheduler.address]
    before = metric(address, "gdspipe_read_bytes_total", worker="<i>w")
    with Site(tmp_path) as site:
        run = site.ingest(*command, "--shard-size", "8kB")
        run.reach(out, 3)
        browser.open(re.search(r"Dashboard: (\S+)", run.said)[1])
        eventually(lambda: "3,000\nrows read" in browser.text(".tile"))
        with frozen(cluster[2][0]):
            eventually(lambda: re.search(r"data is \d+ s old. The scheduler does not answer", browser.text("#stale")))
            assert states(browser) == ["unknown"]
            run.send_signal(signal.SIGSTOP)
        eventually(lambda: states(browser) == ["silent"])
        assert re.match(r"Its client has sent nothing for \d+ s", browser.text("#silent"))
        assert metric(address, "gdspipe_remaining_bytes") == 0
        run.end()
        eventually(lambda: states(browser) == ["interrupted"])
        assert metric(address, "gdspipe_active_runs") == 0
        assert metric(address, "gdspipe_runs_total", state="interrupted") == 1

        run = site.ingest(*command, "--shard-size", "8kB")
        eventually(lambda: "3,000\nrows read, with 3 shards kept from before" in browser.text(".tile"))
        assert 70 < bar(browser) < 76
        gate.open()
        report = run.report()
    eventually(lambda: states(browser) == ["finished"])
    assert f"{report['rows_read']:,}\nrows read, with 3 shards kept" in browser.text(".tile")
    assert metric(address, "gdspipe_read_bytes_total", worker="<i>w") - before == 4 * report["bytes_read"]
    assert metric(address, "gdspipe_io_path", io_path="host") == 1
    history = json.loads(cli("report", out, "--history", "--json").stdout)["runs"]
    assert [run["status"] for run in history] == ["interrupted", "done"]


def test_an_open_page_sees_the_end_of_a_run_on_a_local_cluster(browser, tmp_path):
    source = numbered(tmp_path / "in", {"a.csv": range(10)})
    gate = Gate(source / "a.csv")
    with Site(tmp_path) as site:
        site.env |= PRELOAD
        run = site.ingest(source, "--engine", "cpu")
        until(gate.holder, "the shard")

        def serves_page(port):
            with contextlib.suppress(OSError):
                return "<title>Dask: gdspipe" in fetch(f"http://127.0.0.1:{port}/gdspipe")

        ports = [each.laddr.port for each in run.family()[0].net_connections() if each.status == "LISTEN"]
        browser.open(f"http://127.0.0.1:{next(filter(serves_page, ports))}/gdspipe")
        assert states(browser) == ["running"]
        gate.open()
        run.report()
    eventually(lambda: "A local cluster ends with its run" in browser.text("#stale"))
    assert states(browser) == ["finished"]


def test_a_run_says_that_it_waits_for_workers(stock, browser, tmp_path):
    (client, address), source = stock, write_files(tmp_path / "in", {"a.csv": ROWS})
    with Site(tmp_path) as site:
        run = site.ingest(source, "--scheduler", client.scheduler.address, "--workers", 3)
        until(lambda: "Waiting for workers: 1 of 3 have joined." in run.said, "the line in the terminal")
        browser.open(f"{address}/gdspipe")
        eventually(lambda: browser.text("#waiting") == "Waiting for workers: 1 of 3 have joined.")


def test_without_bokeh_ingest_runs_and_the_page_is_there(tmp_path):
    hidden = write_files(tmp_path / "hidden", {"bokeh.py": "raise ImportError('No module named bokeh')"})
    env = environment() | {"PYTHONPATH": os.pathsep.join([str(hidden), environment()["PYTHONPATH"]])}
    source = write_files(tmp_path / "in", {"a.csv": ROWS})
    with stock_cluster(tmp_path, env=env) as (client, address, _):
        done = cli("ingest", source, "--scheduler", client.scheduler.address, "--json", env=env)
        assert json.loads(done.stdout)["rows_read"] == 2000
        assert "Dask needs bokeh" in fetch(f"{address}/status")
        assert "2,000" in fetch(f"{address}/gdspipe")
