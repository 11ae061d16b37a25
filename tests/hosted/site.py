"""Two hosts that share only the output folder. Each has two drives, which the client cannot see."""

import itertools
import json
import os
import sys

import pyarrow.parquet as pq

import gdspipe
from tests.runtime.hosts import UNSHARE, Site, bind, numbered

ADDRESSES = {"a": "127.0.0.2", "b": "127.0.0.3"}
DRIVES = ("nvme0", "nvme1")


class DriveSite(Site):
    def __init__(self, home):
        super().__init__(home)
        self.hosts, self._cases = {}, itertools.count()

    def _mounts(self, host):
        return [bind(self.home / host / drive, self.home / drive) for drive in DRIVES]

    def boot(self, host, name=None):
        self.hosts[host] = self.start_host(name or f"node-{host}", ADDRESSES[host], *self._mounts(host))

    def lose(self, host):
        self.hosts.pop(host).end()
        self.await_workers(len(self.hosts))

    def boot_all(self):
        for host in ADDRESSES.keys() - self.hosts.keys():
            self.boot(host)
        self.await_workers(2)

    def next_case(self):
        self.boot_all()
        self.case = f"case{next(self._cases)}"
        self.source, self.out = self.home / "nvme0" / self.case / "in", self.home / self.case / "out"
        self.parts_dirs = [self.home / drive / self.case / "parts" for drive in DRIVES]

    def put(self, host, files):
        return numbered(self.home / host / "nvme0" / self.case / "in", files)

    def run(self, source=None, out=None, **options):
        options = {"shard_size": 700, "parts_dir": self.parts_dirs} | options
        return gdspipe.ingest(source or self.source, out or self.out, client=self.client, **options)

    def command(self, **timeouts):
        dirs = [word for folder in self.parts_dirs for word in ("--parts-dir", folder)]
        cluster = ["--scheduler", self.address, "--workers", 2]
        return self.ingest(self.source, "--out", self.out, *dirs, "--shard-size", 700, *cluster, **timeouts)

    def files(self, host, drive="*"):
        """Every Parquet file on a host's drives, whatever any journal says."""
        return sorted((self.home / host).glob(f"{drive}/{self.case}/parts/**/*.parquet"))

    def on_drives(self, host, subset=""):
        files = (file for file in self.files(host) if not subset or subset in file.parts)
        return sorted(n for file in files for n in pq.ParquetFile(file).read()["n"].to_pylist())

    def everywhere(self):
        return sorted(self.on_drives("a") + self.on_drives("b"))

    def listed(self, out=None):
        """The rows in the order of the manifest."""
        assert ((out or self.out) / "_SUCCESS").exists()
        parts = json.loads(((out or self.out) / "_gdspipe/parts.json").read_text())["parts"]
        paths = (self.home / part["host"][-1] / os.path.relpath(part["path"], self.home) for part in parts)
        return [n for path in paths for n in pq.ParquetFile(path).read()["n"].to_pylist()]

    def train(self, hosts, jobs, names=None):
        """Run a rank on each of these hosts. Returns what each job gave, by rank. See `ranks.py`."""
        meeting, ranks = self.home / f"meeting{next(self._cases)}", []
        for rank, host in enumerate(hosts):
            script = " && ".join(
                [f"hostname {names[rank] if names else f'node-{host}'}", *self._mounts(host), 'exec "$@"']
            )
            command = [
                sys.executable,
                "-m",
                "tests.hosted.ranks",
                meeting,
                rank,
                len(hosts),
                json.dumps(jobs, default=str),
            ]
            ranks.append(self.start(*UNSHARE, "sh", "-c", script, "sh", *command, env={"GLOO_SOCKET_IFNAME": "lo"}))
        return list(zip(*(rank.report() for rank in ranks), strict=True))
