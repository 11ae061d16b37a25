"""A stock scheduler that was running before gdspipe came, and runs that can be held still in front of a browser."""

import contextlib
import subprocess
import sys
import time

import distributed
from prometheus_client import parser

from tests.report.browser import fetch
from tests.runtime.hosts import environment


@contextlib.contextmanager
def stock_cluster(home, *options, env=None):
    """Yields a client, the dashboard's address, and the processes of the scheduler and the worker."""
    dask, file = [sys.executable, "-m", "dask"], home / "scheduler.json"
    local = ["--scheduler-file", file, "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
    worker = ["worker", "--no-nanny", "--nthreads", "2", "--name", "<i>w", "--preload", "tests.runtime.gates"]
    processes = [
        subprocess.Popen([*dask, *one, *local], env=env or environment(), stderr=subprocess.DEVNULL)
        for one in (["scheduler", "--port", "0", *options], worker)
    ]
    try:
        with distributed.Client(scheduler_file=str(file), set_as_default=False, timeout=60) as client:
            client.wait_for_workers(1)
            yield client, f"http://127.0.0.1:{client.scheduler_info()['services']['dashboard']}", processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


def metric(address, name, **labels):
    families = parser.text_string_to_metric_families(fetch(f"{address}/metrics"))
    samples = (sample for family in families for sample in family.samples)
    return sum(sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items())


class Turnstile:
    """A function for `ops.Map` that lets so many batches through, and then waits."""

    def __init__(self, folder, batches):
        self._folder = folder
        folder.mkdir()
        self.allow(batches)

    def allow(self, batches=10**6):
        (self._folder / "new").write_text(str(batches))
        (self._folder / "new").rename(self._folder / "allowed")

    def __call__(self, frame):
        with (self._folder / "seen").open("a") as seen:
            seen.write(".")
            number = seen.tell()
        while number > int((self._folder / "allowed").read_text()):
            time.sleep(0.02)
        return frame
