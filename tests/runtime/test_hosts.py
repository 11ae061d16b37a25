"""Two hosts that see different files under `data`, where the client sees none."""

import itertools
import os
import shutil
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import dask
import pyarrow.parquet as pq
import pytest

import gdspipe
from gdspipe import GdspipeError, UsageError
from tests.across import recipes
from tests.runtime import filer
from tests.runtime.gates import Gate
from tests.runtime.hosts import Site, bind, commits, needs_namespaces, numbered, numbers, until
from tests.support import write_files

pytestmark = needs_namespaces
ADDRESSES = {"a": "127.0.0.2", "b": "127.0.0.3"}
EXPORTED = list(range(9000, 9100))


class TwoHosts(Site):
    def __init__(self, home):
        super().__init__(home)
        self.hosts, self.data, self.filer, self._cases = {}, home / "data", home / "filer", itertools.count()
        numbered(home / "export", {f"{n}.csv": EXPORTED[10 * n : 10 * n + 10] for n in range(10)})
        self.filer.mkdir()

    def boot(self, name):
        shared = f"mount -t tmpfs filer:/export {self.filer} && cp -a {self.home}/export/. {self.filer}"
        mounts = bind(self.home / name, self.data), shared
        self.hosts[name] = self.start_host(f"node-{name}", ADDRESSES[name], *mounts, env=filer.PRELOAD)

    def lose(self, name):
        self.hosts.pop(name).end()
        self.await_workers(len(self.hosts))

    def next_case(self):
        for name in ADDRESSES.keys() - self.hosts.keys():
            self.boot(name)
        self.await_workers(2)
        self._case = f"case{next(self._cases)}"
        self.source, self.out = self.data / self._case, self.home / f"out-{self._case}"

    def put(self, host, files):
        return numbered(self.home / host / self._case, files)

    def run(self, *more, **options):
        return gdspipe.ingest([self.source, *more], self.out, client=self.client, shard_size=80, **options)


@pytest.fixture(scope="module")
def shared_site(tmp_path_factory):
    with TwoHosts(tmp_path_factory.mktemp("hosts")) as site:
        site.start_scheduler()
        yield site


@pytest.fixture
def two(shared_site):
    shared_site.next_case()
    return shared_site


def shards_by_host(report):
    workers = report["workers"]
    return {host: sum(w["shards"] for w in workers if w["host"] == host) for host in ("node-a", "node-b")}


def tens(*starts):
    return {f"{start}.csv": range(start, start + 10) for start in starts}


@pytest.mark.parametrize("kind", recipes.ALL)
def test_a_recipe_that_looks_across_the_rows_of_both(two, kind):
    recipe = kind()
    for number, (name, text) in enumerate(recipe.files.items()):
        write_files(two.home / "ab"[number % 2] / two.source.name, {name: text})
    report = gdspipe.ingest(two.source, two.out, two.client, recipe.pipeline, shard_size="10kB")
    assert all(shards_by_host(report).values()) and report.bytes_spilled == report.bytes_exchanged
    recipe.check(two.out, "cpu")


def test_each_host_reads_its_own_files_for_a_client_that_sees_none(two):
    two.put("a", tens(1000, 1020))
    two.put("b", tens(1010))
    assert not two.source.exists()
    run = two.ingest(two.source, "--out", two.out, "--scheduler", two.address, "--workers", 2, "--shard-size", 80)
    assert shards_by_host(run.report()) == {"node-a": 2, "node-b": 1}
    assert numbers(two.out) == list(range(1000, 1030))


def test_shared_files_are_read_once_by_any_host_beside_local_ones(two):
    two.put("b", tens(1000))
    report = two.run(two.filer)
    assert numbers(two.out) == [*range(1000, 1010), *EXPORTED]
    assert report.shards == 11 and all(shards_by_host(report).values())


def test_one_path_on_two_hosts_is_read_once_or_twice_as_the_user_says(two):
    for host, start in (("a", 1000), ("b", 2000)):
        two.put(host, {"x.csv": range(start, start + 10)})
    with pytest.raises(UsageError, match=r"x\.csv exists on 2 hosts \(node-a, node-b\)(.|\n)*--same-path"):
        two.run()
    two.run(same_path="distinct")
    assert numbers(two.out) == [*range(1000, 1010), *range(2000, 2010)]
    with pytest.raises(UsageError, match="written with --same-path distinct"):
        two.run(same_path="replicas")
    two.put("b", {"x.csv": [3]})
    two.run(same_path="distinct")
    assert numbers(two.out) == [*range(1000, 1010), 3]
    with pytest.raises(GdspipeError, match="not replicas"):
        two.run(same_path="replicas", overwrite=True)
    two.put("a", {"x.csv": [3]})
    two.run(same_path="replicas", overwrite=True)
    with pytest.raises(UsageError, match="written with --same-path replicas"):
        two.run(same_path="distinct")
    assert numbers(two.out) == [3]


def test_a_pipeline_is_fitted_over_both_hosts(two, tmp_path):
    (tmp_path / "p.yaml").write_text("version: 1\nsteps:\n- normalize: {columns: n}\n- categorify: {columns: s}")
    two.put("a", {"1.csv": [0, 10]})
    two.put("b", {"2.csv": [20]})
    two.run(pipeline=tmp_path / "p.yaml")
    assert numbers(two.out) == pytest.approx([-1, 0, 1])


def test_an_output_folder_that_a_worker_does_not_see_is_an_error(two):
    two.put("a", tens(1000))
    two.out = two.data / "out"
    with pytest.raises(GdspipeError, match="cannot write to the output folder"):
        two.run()
    assert not two.out.exists()


def test_a_version_mismatch_is_an_error(two):
    two.put("a", tens(1000))

    def set_version(version):
        from gdspipe import _version

        _version.VERSION = version

    worker = next(address for address in two.client.nthreads() if ADDRESSES["b"] in address)
    two.client.run(set_version, "0.0.1", workers=[worker])
    try:
        with pytest.raises(GdspipeError, match=f"Version mismatch.* worker {worker} has gdspipe 0.0.1"):
            two.run()
    finally:
        two.client.run(set_version, gdspipe.__version__)


def test_a_frozen_host_is_not_left_out_of_the_listing(two):
    two.put("a", tens(1000))
    os.killpg(two.hosts["b"].pid, signal.SIGSTOP)
    try:
        hurry = {"gdspipe.timeouts.silent-worker": "2s", "gdspipe.timeouts.lost-host": "2s"}
        with dask.config.set(hurry), pytest.raises(GdspipeError, match="does not answer"):
            two.run()
    finally:
        os.killpg(two.hosts["b"].pid, signal.SIGCONT)


def test_hosts_of_one_name_are_not_taken_for_each_other(two):
    two.put("a", {"x.csv": [1]})
    two.put("b", {"x.csv": [20]})
    worker = next(address for address in two.client.nthreads() if ADDRESSES["b"] in address)
    two.client.run(socket.sethostname, "node-a", workers=[worker])  # in that host's own namespace
    try:
        two.run(same_path="distinct")
        two.lose("a")
        with pytest.raises(GdspipeError, match="Several hosts are named node-a"):
            two.run(same_path="distinct")
    finally:
        two.client.run(socket.sethostname, "node-b", workers=[worker])
    assert pq.read_table(two.out)["n"].to_pylist() == [1, 20]


def test_a_replica_takes_over_from_a_lost_host(two):
    files = two.put("a", tens(*range(1000, 1100, 10)))
    copies = shutil.copytree(files, two.home / "b" / files.name, copy_function=shutil.copyfile)
    gates = [Gate(path) for path in copies.glob("*.csv")]
    with ThreadPoolExecutor() as pool:
        run = pool.submit(two.run, same_path="replicas")
        until(lambda: any(gate.holder() for gate in gates), "host b to start a shard")
        two.lose("b")
        assert shards_by_host(run.result()) == {"node-a": 10, "node-b": 0}
    assert two.run().bytes_read == 0
    assert numbers(two.out) == list(range(1000, 1100))


def test_a_lost_host_is_an_error_that_names_its_files_and_never_a_deletion(two):
    two.put("a", tens(1000, 1020))
    gate = Gate(two.put("b", tens(1010, 1030)) / "1030.csv")
    with dask.config.set({"gdspipe.timeouts.lost-host": "3s"}), ThreadPoolExecutor() as pool:
        run = pool.submit(two.run)
        until(lambda: gate.holder() and commits(two.out) == 3, "the last shard")
        two.lose("b")
        with pytest.raises(GdspipeError, match=r"No worker on node-b for 3 s.*1030\.csv"):
            run.result()
    with pytest.raises(GdspipeError, match=r"node-b is not in the cluster.*1030\.csv"):
        two.run()
    with dask.config.set({"gdspipe.timeouts.workers": "0.5s"}), pytest.raises(GdspipeError, match="Only 1 of 2"):
        two.run(workers=2)
    assert not (two.out / "_SUCCESS").exists()

    gate.open()
    two.boot("b")
    assert two.run(workers=2).shards_reused == 3
    two.lose("b")
    assert any("not in the cluster, and the rows stay" in notice for notice in two.run().notices)
    assert numbers(two.out) == list(range(1000, 1040))


def test_a_host_that_restarts_takes_its_old_place(two):
    gate = Gate(two.put("b", tens(1000)) / "1000.csv")
    with dask.config.set({"gdspipe.timeouts.lost-host": "120s"}), ThreadPoolExecutor() as pool:
        run = pool.submit(two.run, allow_empty=True)
        with open(f"/proc/{until(gate.holder, 'the run')}/ns/mnt"):  # or the new namespace may get the same number
            two.lose("b")
            gate.open()
            two.boot("b")
            assert shards_by_host(run.result())["node-b"] == 1
    assert numbers(two.out) == list(range(1000, 1010))


def test_a_host_that_joins_after_the_listing_with_files_of_its_own_fails_the_run(two, caplog):
    caplog.set_level("WARNING")  # the shared local cluster silences every handler on Dask's logger, and so this one
    two.lose("b")
    gate = Gate(two.put("a", tens(1000)) / "1000.csv")
    two.put("b", tens(1010))
    with ThreadPoolExecutor() as pool:
        run = pool.submit(two.run)
        try:
            until(gate.holder, "the run")
            two.boot("b")
            until(lambda: "node-b joined after" in caplog.text, "the notice")
        finally:
            gate.open()
        with pytest.raises(GdspipeError, match=r"node-b joined after.*1010\.csv"):
            run.result()
    assert not (two.out / "_SUCCESS").exists()
    assert two.run().shards_reused
    assert numbers(two.out) == list(range(1000, 1020))


@pytest.mark.parametrize("mount_point", [False, True])
def test_a_host_without_the_source_stops_the_run_until_that_is_allowed(two, mount_point):
    two.put("a", tens(1000))
    if mount_point:
        (two.home / "b" / two.source.name).mkdir()
    with pytest.raises(GdspipeError, match="no data files on node-b"):
        two.run()
    assert any("node-b" in notice for notice in two.run(allow_empty=True).notices)
    assert numbers(two.out) == list(range(1000, 1010))
