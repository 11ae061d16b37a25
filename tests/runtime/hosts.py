"""Real schedulers, workers and clients on loopback. A host is a pair of mount and UTS namespaces."""

import contextlib
import itertools
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import distributed
import psutil
import pyarrow.parquet as pq
import pytest

from tests.support import COMMAND, read_output, write_files

MODULE = [sys.executable, "-m"]  # console scripts may not be installed
UNSHARE = ["unshare", "--mount", "--uts", "--propagation", "private"]
ROOT = Path(__file__).parents[2]


def _may_unshare():
    with contextlib.suppress(OSError):
        probe = [*UNSHARE, "sh", "-c", "hostname probe && mount -t tmpfs probe /tmp"]
        return not subprocess.run(probe, capture_output=True).returncode
    return False


needs_namespaces = pytest.mark.skipif(not _may_unshare(), reason="needs the privilege to make mount and UTS namespaces")


def until(condition, what, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.01)
    return found


def numbered(folder, files):
    """Make CSV files from {name: row numbers}."""
    return write_files(folder, {name: "n,s\n" + "".join(f"{n},s\n" for n in rows) for name, rows in files.items()})


def numbers(out):
    table = read_output(out)
    assert pq.read_table(out).num_rows == table.num_rows
    assert not list((out / "_gdspipe").rglob("*.tmp"))
    return table["n"].to_pylist()


def commits(out):
    """How many shards the journal holds as finished."""
    with contextlib.suppress(FileNotFoundError):
        lines = (out / "_gdspipe/journal.jsonl").read_bytes().split(b"\n")[:-1]
        return sum(line.startswith(b'{"record":"commit"') for line in lines)
    return 0


def environment(**timeouts):
    """A child's environment. It can import these tests, and `lost_host="1s"` sets that timeout."""
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    given = {f"DASK_GDSPIPE__TIMEOUTS__{name.upper()}": value for name, value in timeouts.items()}
    return os.environ | {"PYTHONPATH": path} | given


class Process(subprocess.Popen):
    """A command in a process group of its own, as a shell starts it."""

    def __init__(self, command, logs, env=None):
        self._out, self._err = logs.with_suffix(".out"), logs.with_suffix(".err")
        with self._out.open("w") as out, self._err.open("w") as err:
            command = list(map(str, command))
            super().__init__(command, stdout=out, stderr=err, env=env or environment(), start_new_session=True)

    @property
    def said(self):
        return self._err.read_text()

    def family(self):
        """The live processes of its group, orphans too."""
        found = []
        for process in psutil.process_iter(["status"]):
            with contextlib.suppress(ProcessLookupError):
                if os.getpgid(process.pid) == self.pid and process.info["status"] != psutil.STATUS_ZOMBIE:
                    found.append(process)
        return found

    def listening(self):
        sockets = (socket for process in self.family() for socket in process.net_connections())
        return {socket.laddr.ip for socket in sockets if socket.status == psutil.CONN_LISTEN}

    def end(self):
        if self.family():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
        self.wait()

    def reach(self, out, count):
        """Wait until this run's journal holds so many finished shards."""
        with contextlib.suppress(AssertionError):  # what the run said explains more
            until(lambda: commits(out) >= count or self.poll() is not None, f"{count} shards")
        assert self.poll() is None and commits(out) >= count, f"{commits(out)} of {count} shards: {self.said}"

    def report(self):
        assert self.wait(180) == 0, self.said
        assert "Traceback" not in self.said and " - distributed" not in self.said, self.said
        return json.loads(self._out.read_text())

    def failure(self, status=1):
        assert self.wait(180) == status, self.said
        assert "Traceback" not in self.said and " - distributed" not in self.said, self.said
        if printed := self._out.read_text():
            assert json.loads(printed)["error"]["message"].splitlines()[0] in self.said
        return self.said


class Site(contextlib.ExitStack):
    """Starts processes, and ends them all."""

    def __init__(self, home):
        super().__init__()
        self.home, self.env, self._count = home, environment(), itertools.count()
        self.env["DASK_TEMPORARY_DIRECTORY"] = self.env["TMPDIR"] = str(home)

    def start(self, *command, env=None):
        process = Process(command, self.home / f"process{next(self._count)}", self.env | (env or {}))
        self.callback(process.end)
        return process

    def ingest(self, *args, inside=(), **timeouts):
        given = {name: value for name, value in environment(**timeouts).items() if "GDSPIPE" in name}
        return self.start(*inside, *COMMAND, "ingest", *args, "--json", env=given)

    def start_scheduler(self, *options, security=None):
        file = self.home / f"scheduler{next(self._count)}.json"
        place = ["--host", "127.0.0.1", "--port", 0, "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        self.scheduler = self.start(
            *MODULE, "distributed.cli.dask_scheduler", *place, "--scheduler-file", file, *options
        )
        until(lambda: file.exists() and file.read_text().endswith("}"), "the scheduler")
        self.address = json.loads(file.read_text())["address"]
        self.client = distributed.Client(self.address, security=security, set_as_default=False)
        self.callback(self.client.close, timeout=1)

    def start_worker(self, *options, engine="cpu", workers=1, ip="127.0.0.1", inside=(), env=None):
        given = ["--engine", engine, "--workers", workers, "--host", ip, *options]
        return self.start(*inside, *COMMAND, "worker", self.address, *given, env=env)

    def start_host(self, name, ip, *mounts, env=None):
        """`mounts` are shell commands, which only this host sees the effect of."""
        script = " && ".join([f"hostname {name}", *mounts, 'exec "$@"'])
        return self.start_worker(ip=ip, inside=[*UNSHARE, "sh", "-c", script, "sh"], env=env)

    def await_workers(self, count):
        """Returns each worker's process id."""
        until(lambda: len(self.client.nthreads()) == count, f"{count} workers")
        return self.client.run(os.getpid)


def bind(folder, onto):
    for path in (folder, onto):
        path.mkdir(parents=True, exist_ok=True)
    return shlex.join(["mount", "--bind", str(folder), str(onto)])
