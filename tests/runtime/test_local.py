"""The command with no scheduler: its own cluster, its terminal and its disk."""

import asyncio
import json
import os
import signal
import ssl
import subprocess
import sys
import time
from pathlib import Path

import dask
import distributed
import pytest
from distributed.batched import BatchedSend

import gdspipe
from gdspipe._runtime.security import throwaway_security
from tests.runtime.gates import PRELOAD, Gate
from tests.runtime.hosts import UNSHARE, commits, needs_namespaces, numbered, numbers, until

ROWS = list(range(1000, 1100))


@pytest.fixture
def source(tmp_path):
    return numbered(tmp_path / "in", {f"{n}.csv": ROWS[10 * n : 10 * n + 10] for n in range(10)})


def resumed(cpu_client, source, out):
    finished = commits(out)
    return gdspipe.ingest(source, out, client=cpu_client).shards_reused == finished and numbers(out) == ROWS


@pytest.mark.parametrize(
    ("workers", "send", "number"),
    [
        (1, os.killpg, signal.SIGINT),
        (2, os.killpg, signal.SIGINT),
        (2, os.kill, signal.SIGINT),
        (1, os.kill, signal.SIGTERM),
    ],
)
def test_ctrl_c_waits_for_no_shard_and_leaves_no_process(site, source, cpu_client, workers, send, number):
    gate, out = Gate(source / "9.csv"), site.home / "out"
    site.env |= PRELOAD
    run = site.ingest(source, "--out", out, "--engine", "cpu", "--workers", workers, "--shard-size", 80)
    run.reach(out, 9)
    until(gate.holder, "the last shard")
    assert run.listening() == {"127.0.0.1"}
    send(run.pid, number)
    assert run.failure(130).split()[-1] == "Interrupted."
    until(lambda: not run.family(), "its processes to end", 20)
    assert len([line for line in run.said.splitlines() if line]) == 2, run.said
    assert not (out / "_SUCCESS").exists() and not (out / "_gdspipe/staging").exists()
    assert resumed(cpu_client, source, out)


def test_ctrl_c_while_workers_start(site, source):
    run = site.ingest(source, "--out", site.home / "out", "--engine", "cpu", "--workers", 2)
    until(lambda: len(run.family()) == 4, "two workers and multiprocessing's tracker")
    os.killpg(run.pid, signal.SIGINT)
    run.wait()
    until(lambda: not run.family(), "its processes to end", 20)
    assert run.failure(130).split() == ["Interrupted."]
    assert not (site.home / "out").exists()


def test_a_killed_command_takes_its_workers_along(site, source, cpu_client):
    gate, out = Gate(source / "9.csv"), site.home / "out"
    site.env |= PRELOAD
    run = site.ingest(source, "--out", out, "--engine", "cpu", "--workers", 2, "--shard-size", 80)
    until(gate.holder, "the last shard")
    run.kill()
    until(lambda: not run.family(), "its processes to end", 20)
    assert resumed(cpu_client, source, out)


def test_a_worker_that_is_slow_to_restart_is_kept(site, source):
    """Dask would close its nanny after 15 s, which a GPU worker can need. Here that deadline has always passed."""
    gate, out = Gate(source / "9.csv"), site.home / "out"
    site.env |= PRELOAD | {"DASK_DISTRIBUTED__DEPLOY__LOST_WORKER_TIMEOUT": "10ms"}
    run = site.ingest(source, "--out", out, "--engine", "cpu", "--workers", 2, "--shard-size", 80, lost_host="30s")
    run.reach(out, 9)
    killed = []
    for _ in range(2):
        killed.append(until(lambda: (holder := gate.holder()) not in killed and holder, "the last shard"))
        os.kill(killed[-1], signal.SIGKILL)
    gate.open()
    run.report()
    assert (numbers(out), commits(out)) == (ROWS, 10)


def test_stdout_is_only_json_and_stderr_only_ours(site, source):
    run = site.ingest(source, "--engine", "cpu", "--workers", 2)
    assert run.report()["rows_read"] == len(ROWS)
    until(lambda: not run.family(), "its processes to end", 20)
    assert len(run.said.splitlines()) == 1 and "CPU engine" in run.said


def test_a_local_cluster_leaves_the_callers_environment_alone(site, source, engine):
    """Training that follows in this process would have one OpenMP thread."""
    script = """
import os, sys
import gdspipe
from gdspipe._runtime.cluster import start_local

source, engine, *names = sys.argv[1:]

def settings():
    return " ".join(os.environ.get(name, "unset") for name in names)

with start_local(engine, 2 if engine == "cpu" else 1, small=True) as client:
    print(settings())
    client.restart()
    print(*set(client.run(settings).values()))
    print(gdspipe.ingest(source, client=client).rows_read)
print(settings())
"""
    names = ["OMP_NUM_THREADS", "MKL_NUM_THREADS", "CUDA_DEVICE_MAX_CONNECTIONS", "PYTHONHASHSEED"]
    env = {name: value for name, value in site.env.items() if name not in names} | {"MKL_NUM_THREADS": "3"}
    command = [sys.executable, "-c", script, source, engine, *names]
    before, on_workers, rows, after = subprocess.check_output(command, env=env, text=True, timeout=240).splitlines()
    assert before == after == "unset 3 unset unset"
    assert (on_workers.split()[:3], int(rows)) == (["1", "3", "32"], len(ROWS))


@needs_namespaces
def test_a_full_disk_is_an_error_and_the_run_resumes_once_there_is_room(site, source):
    disk = site.home / "disk"
    disk.mkdir()
    host = site.start(*UNSHARE, "sh", "-c", f"mount -t tmpfs -o size=28k small {disk} && touch {disk}/up && sleep 600")
    seen, inside = Path(f"/proc/{host.pid}/root{disk}"), ["nsenter", "--target", host.pid, "--mount"]
    until((seen / "up").exists, "the mount")
    command = [source, "--out", disk / "out", "--engine", "cpu", "--shard-size", 80]
    assert f"Cannot write to {disk / 'out'}: No space left" in site.ingest(*command, inside=inside).failure()
    finished = commits(seen / "out")
    assert 0 < finished < 10 and not (seen / "out/_SUCCESS").exists()
    assert site.start(*inside, "mount", "-o", "remount,size=1m", disk).wait() == 0
    assert site.ingest(*command, inside=inside).report()["shards_reused"] == finished
    assert site.start(*inside, "cp", "-r", disk / "out", site.home).wait() == 0
    assert numbers(site.home / "out") == ROWS


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_pinning_moves_every_thread_and_stays_within_the_allowed_cores():
    script = """
import json, os, sys, threading
from gdspipe._runtime.worker import pin_threads

first, second = sorted(os.sched_getaffinity(0))[:2]
earlier = threading.Thread(target=threading.Event().wait, daemon=True)
earlier.start()
found = []
for near, allowed in [({first, 9999}, {first, second}), ({first}, {second}), (set(), {first, second})]:
    pin_threads(frozenset(near), allowed)
    later = threading.Thread(target=threading.Event().wait, daemon=True)
    later.start()
    found.append([sorted(os.sched_getaffinity(id)) for id in (0, earlier.native_id, later.native_id)])
print(json.dumps(found))
"""
    first, second = sorted(os.sched_getaffinity(0))[:2]
    found = json.loads(subprocess.check_output([sys.executable, "-c", script]))
    assert found == [[[first]] * 3, [[second]] * 3, [[first, second]] * 3]


@pytest.mark.parametrize("workers", [1, 2])
def test_ctrl_z_and_fg_lose_nothing(site, source, workers):
    """Every deadline passes while the command and its workers are stopped."""
    gate, out = Gate(source / "9.csv"), site.home / "out"
    site.env |= PRELOAD | {"DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL": "2s"}
    options = "--engine", "cpu", "--workers", workers, "--shard-size", 80
    run = site.ingest(source, "--out", out, *options, silent_worker="4s", lost_host="4s")
    run.reach(out, 9)
    until(gate.holder, "the last shard")
    os.killpg(run.pid, signal.SIGSTOP)
    time.sleep(6)
    os.killpg(run.pid, signal.SIGCONT)
    time.sleep(1)
    gate.open()
    assert run.report()["notices"] == []
    assert (numbers(out), commits(out)) == (ROWS, 10)


@pytest.mark.parametrize("credentials", ["none", "another cluster's"])
def test_a_local_cluster_refuses_a_client_without_its_credentials(client, credentials):
    addresses = [client.scheduler.address, *client.nthreads()]
    security = distributed.Security() if credentials == "none" else throwaway_security()

    async def ask(address, arguments):
        async with distributed.core.rpc(address, connection_args=arguments, timeout=2) as remote:
            return await remote.identity()

    for address in addresses:
        assert address.startswith("tls://127.0.0.1:")
        assert asyncio.run(ask(address, client.security.get_connection_args("client")))
        arguments = security.get_connection_args("client")
        if arguments["ssl_context"]:
            arguments["ssl_context"].verify_mode = ssl.CERT_NONE  # so that only the cluster's own check can refuse it
        with pytest.raises(OSError):
            asyncio.run(ask(address if arguments["ssl_context"] else address.replace("tls", "tcp"), arguments))


@pytest.mark.parametrize("who", ["the scheduler", "worker"])
def test_no_code_is_sent_to_another_python(cpu_client, source, monkeypatch, who):
    scheduler, sent = cpu_client.cluster.scheduler, []
    other = {"packages": {"python": "3.99.0.final.0"}}
    if who == "worker":
        for state in scheduler.workers.values():
            monkeypatch.setattr(state, "versions", other)
    else:
        monkeypatch.setitem(scheduler.handlers, "versions", lambda: other)
        monkeypatch.setattr(cpu_client, "_run_on_scheduler", lambda *arguments: sent.append(arguments))
    monkeypatch.setattr(cpu_client, "submit", lambda *arguments, **options: sent.append(arguments))
    with pytest.raises(gdspipe.GdspipeError, match=rf"{who}.* has Python 3\.99"):
        gdspipe.ingest(source, client=cpu_client)
    assert not sent


def test_a_worker_whose_threads_are_all_taken_is_named(cpu_client, source, tmp_path):
    release = tmp_path / "release"

    def wait():
        while not release.exists():
            time.sleep(0.02)

    others = [cpu_client.submit(wait, pure=False) for _ in range(sum(cpu_client.nthreads().values()))]
    try:
        with dask.config.set({"gdspipe.timeouts.workers": "1s"}), pytest.raises(gdspipe.GdspipeError, match="no free"):
            gdspipe.ingest(source, client=cpu_client)
    finally:
        release.touch()
        cpu_client.gather(others)


@pytest.mark.gpu
def test_workers_that_share_a_gpu_are_named(site, source):
    site.env |= {"CUDA_DEVICE_MAX_CONNECTIONS": "8"}
    site.start_scheduler()
    for _ in range(2):
        site.start_worker(engine="gpu")
    report = gdspipe.ingest(source, client=site.client, workers=2)
    (notice,) = [notice for notice in report.notices if "all use GPU" in notice]
    assert all(worker["name"] in notice for worker in report.workers)


def test_no_timer_of_dasks_is_running_when_a_local_cluster_ends(source, monkeypatch):
    """One that rang just then would print "Future exception was never retrieved" in the caller's program."""
    streams, start = [], BatchedSend.start
    monkeypatch.setattr(BatchedSend, "start", lambda stream, comm: streams.append(stream) or start(stream, comm))
    for _ in range(3):
        gdspipe.ingest(source, engine="cpu")
    assert len(streams) >= 3
    assert not [stream for stream in streams if stream.next_deadline and not stream.stopped.is_set()]
