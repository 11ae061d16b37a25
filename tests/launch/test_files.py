"""The launch files, really run on loopback. A stand-in for `ssh` runs its command on this host."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

ROOT = Path(__file__).parents[2]
CLUSTER = ROOT / "cluster"
COMMANDS = {
    "ssh": 'exec env -i PATH=/usr/bin:/bin sh -c "${@: -1}"',
    "gdspipe": f'PYTHONPATH="{ROOT}" exec "{sys.executable}" -m gdspipe "$@"',
    "dask": f'PYTHONPATH="{ROOT}" exec "{sys.executable}" -m dask "$@"',
}


@pytest.fixture
def start(tmp_path):
    """Start a command in a session of its own, so that whatever it leaves behind can be found and ended."""
    (tmp_path / "bin").mkdir()
    for name, body in COMMANDS.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/bash\n{body}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    pq.write_table(pa.table({"n": range(100)}), tmp_path / "in put.parquet")
    started = []

    def start(command, variables):
        variables = {**os.environ, "PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}", **variables}
        options = {"stdout": subprocess.PIPE, "text": True, "start_new_session": True}
        started.append(subprocess.Popen(command, env=variables, cwd=tmp_path, **options))
        return started[-1]

    yield start
    for process in started:
        if members(process):
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


def members(leader):
    found = []
    for process in psutil.process_iter(["status"]):
        try:
            if os.getpgid(process.pid) == leader.pid and process.info["status"] != psutil.STATUS_ZOMBIE:
                found.append(process)
        except ProcessLookupError:
            continue
    return found


def check_job(client, folder):
    report = json.loads(client.communicate(timeout=200)[0])
    assert client.returncode == 0
    assert report["rows_written"] == 100
    assert pq.read_table(folder / "out")["n"].to_pylist() == list(range(100))


def test_keys_are_private_and_never_replaced(tls):
    before = {path.name: path.read_bytes() for path in tls.iterdir()}
    assert sorted(before) == ["ca.pem", "cert.pem", "key.pem"]
    assert not (tls / "key.pem").stat().st_mode & 0o077
    assert subprocess.run([CLUSTER / "make-certs.sh", tls], capture_output=True).returncode
    assert {path.name: path.read_bytes() for path in tls.iterdir()} == before


@pytest.mark.parametrize("engine", ["cpu", "no-such-engine"])
def test_the_ssh_script_runs_the_job_or_gives_up_and_leaves_nothing_running(start, tls, tmp_path, engine):
    variables = {
        "HOSTS": "127.0.0.1",
        "WORKERS_PER_HOST": "1",
        "INTERFACE": "lo",
        "TLS_DIR": str(tls),
        "ENGINE": engine,
    }
    job = start([CLUSTER / "ssh.sh", "in put.parquet", "--out", "out", "--json"], variables)
    if engine == "cpu":
        check_job(job, tmp_path)
    else:
        assert job.wait(60) == 1  # The ingest would have refused that engine with 2.
    assert wait_until(lambda: not members(job))


@pytest.mark.parametrize("script", ["slurm.sbatch", "ssh.sh"])
def test_a_script_starts_nothing_without_keys(script):
    variables = {"PATH": os.environ["PATH"], "INTERFACE": "lo", "HOSTS": "127.0.0.1", "WORKERS_PER_HOST": "1"}
    done = subprocess.run([CLUSTER / script, "data"], env=variables, capture_output=True, text=True, timeout=60)
    assert done.returncode
    assert "make-certs.sh" in done.stderr


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.1)
    return condition()


def test_the_commands_of_the_kubernetes_job_work_together(start, tls, tmp_path):
    spec = yaml.safe_load((CLUSTER / "kubernetes.yaml").read_text())["spec"]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    here = {
        "gdspipe-scheduler": "127.0.0.1",
        "8786": str(port),
        "8787": "0",
        "/tls/": f"{tls}/",
        "/mnt/nvme/clicks": "in put.parquet",
        "/shared/clicks": "out",
        "--engine=gpu": "--engine=cpu",
        "--workers=16": "--workers=1",
    }

    def local(text):
        return re.sub("|".join(here), lambda match: here[match[0]], text)

    def pod(part, *more):
        (container,) = part["spec"]["containers"]
        assert {mount["name"] for mount in container["volumeMounts"]} == {
            one["name"] for one in part["spec"]["volumes"]
        }
        variables = {one["name"]: local(one.get("value", "127.0.0.1")) for one in container["env"]}
        args = [re.sub(r"\$\((\w+)\)", lambda match: variables[match[1]], local(arg)) for arg in container["args"]]
        return start([*container["command"], *args, *more], variables)

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    pod(spec["cluster"]["spec"]["scheduler"])
    pod(spec["cluster"]["spec"]["worker"], "--workers=1")
    assert wait_until(listening)
    check_job(pod(spec["job"], "--json"), tmp_path)
