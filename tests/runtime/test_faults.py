"""Processes that die or freeze in the middle of a run. Afterwards every row is there once, and nothing is redone."""

import json
import os
import random
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import dask
import pyarrow as pa
import pytest

import gdspipe
from gdspipe import GdspipeError, ops
from tests.runtime.gates import PRELOAD, Gate, marker
from tests.runtime.hosts import Site, commits, numbered, numbers, until

FILES, ROWS = 40, list(range(1000, 1400))


@pytest.fixture(scope="module")
def shared_site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site")) as site:
        site.start_scheduler()
        site.workers = site.start_worker(workers=2, env=PRELOAD)
        yield site


class Job:
    """Forty files of one shard each. The last is held back, so the run cannot end before its fault."""

    def __init__(self, site, home):
        self.site, self.out = site, home / "out"
        self.source = numbered(home / "in", {f"{n:02}.csv": ROWS[10 * n : 10 * n + 10] for n in range(FILES)})
        self.last = self.source / f"{FILES - 1}.csv"
        self.gate = Gate(self.last)

    def run(self):
        return gdspipe.ingest(self.source, self.out, client=self.site.client, shard_size=80)

    def start(self):
        return self.site.ingest(self.source, "--out", self.out, "--shard-size", 80, "--scheduler", self.site.address)

    def repeat(self):
        finished = commits(self.out)
        assert self.run().shards_reused == finished
        self.check()

    def check(self):
        assert numbers(self.out) == ROWS
        assert commits(self.out) == FILES


@pytest.fixture
def job(shared_site, tmp_path):
    shared_site.await_workers(2)
    job = Job(shared_site, tmp_path)
    yield job
    marker(job.last, "hold").unlink(missing_ok=True)


@pytest.fixture
def background():
    pool = ThreadPoolExecutor()
    yield pool.submit
    pool.shutdown(wait=False)


@pytest.mark.parametrize("seed", range(2))
def test_a_run_outlives_killed_workers(job, background, seed):
    rng, pids = random.Random(seed), sorted(job.site.await_workers(2).values())
    run = background(job.run)
    for pid, moment in zip(pids, sorted(rng.sample(range(1, FILES - 2), 2)), strict=True):
        until(lambda: commits(job.out) >= moment or run.done(), "the moment")  # noqa: B023 (called at once)
        os.kill(pid, signal.SIGKILL)
    job.gate.open()
    assert run.result().shards_reused == 0
    job.check()


def test_a_killed_client_is_resumed(job):
    for moment in sorted(random.Random(0).sample(range(1, FILES), 3)):
        run = job.start()
        run.reach(job.out, moment)
        run.kill()
        run.wait()
        assert not (job.out / "_SUCCESS").exists()
    job.gate.open()
    job.repeat()


def test_a_killed_scheduler_is_an_error_and_the_run_resumes_on_another(site, job):
    site.start_scheduler()
    worker = site.start_worker(env=PRELOAD)
    job.site, shared = site, job.site
    run = job.start()
    run.reach(job.out, random.Random(0).randrange(1, FILES))
    site.scheduler.kill()
    assert "Lost the scheduler" in run.failure()
    assert not (job.out / "_SUCCESS").exists()
    job.gate.open()
    job.site = shared
    job.repeat()
    until(lambda: not worker.family(), "the workers to leave")


@pytest.mark.parametrize("wakes", ["beside its retry", "after the run"])
def test_a_frozen_worker_that_wakes_adds_nothing(job, background, wakes):
    with dask.config.set({"gdspipe.timeouts.silent-worker": "4s"}):
        run = background(job.run)
        sleeper = until(job.gate.holder, "the last shard")
        os.kill(sleeper, signal.SIGSTOP)
        try:
            until(lambda: job.gate.holder() not in (0, sleeper), "the retry")
            if wakes == "beside its retry":
                os.kill(sleeper, signal.SIGCONT)
            job.gate.open()
            assert run.result().shards == FILES
            assert any("was silent for 4 s" in notice for notice in run.result()["notices"])
        finally:
            os.kill(sleeper, signal.SIGCONT)
    until(lambda: not any(job.site.client.run(lambda dask_worker: len(dask_worker.active_threads)).values()), "idling")
    job.repeat()


def test_a_shard_that_kills_every_worker_is_named(job):
    job.gate.open()
    marker(job.source / "20.csv", "crash").touch()
    with pytest.raises(GdspipeError, match=r"^\S+/20\.csv: 4 workers died"):
        job.run()
    assert commits(job.out) >= 19 and not (job.out / "_SUCCESS").exists()
    marker(job.source / "20.csv", "crash").unlink()
    job.repeat()


@pytest.mark.parametrize("change", ["append", "rewrite", "truncate"])
def test_a_source_that_changes_while_it_is_read_is_an_error(job, background, change):
    original = job.last.read_text()
    run = background(job.run)
    until(lambda: job.gate.holder() and commits(job.out) == FILES - 1, "the last shard")
    job.last.write_text({"append": original + "7,s\n", "rewrite": original.replace("9", "8"), "truncate": "n"}[change])
    job.gate.open()
    with pytest.raises(GdspipeError, match=r"39\.csv: it changed while"):
        run.result()
    job.last.write_text(original)
    job.repeat()


def test_a_second_run_on_one_folder_is_refused(job, background):
    first = background(job.run)
    until(job.gate.holder, "the first run")
    assert "in use by another run" in job.start().failure()
    job.gate.open()
    first.result()
    job.check()


def test_nothing_listens_beyond_loopback(job):
    assert job.site.workers.listening() == {"127.0.0.1"}


@pytest.mark.parametrize("fault", ["killed", "frozen", "out of memory"])
def test_a_fit_counts_each_row_once_after_a_fault(job, background, fault):
    """The fault comes in the last shard, after its values have gone into the counts of `c`."""
    job.gate.open()
    struck = marker(job.last, "struck")

    marker(job.last, "late").write_text(fault)
    steps = [ops.Derive({"c": "n % 7"}), ops.Select(["n", "c"]), ops.Categorify("c"), ops.Normalize("n")]
    with dask.config.set({"gdspipe.timeouts.silent-worker": "4s"}):
        run = background(gdspipe.ingest, job.source, job.out, job.site.client, gdspipe.Pipeline(steps), shard_size=80)
        try:
            assert run.result().rows_written == len(ROWS)
        finally:
            victim = int(struck.read_text())
            if fault == "frozen":
                os.kill(victim, signal.SIGCONT)
    found = json.loads((job.out / "_gdspipe/fitted/pipeline.json").read_text())["statistics"]
    counts = pa.ipc.open_file(job.out / "_gdspipe/fitted/step-3-0.arrow").read_all().to_pydict()
    assert dict(zip(*counts.values(), strict=True)) == Counter(n % 7 for n in ROWS)
    assert (found["step-4-0"]["count"], found["step-4-0"]["mean"]) == (len(ROWS), pytest.approx(sum(ROWS) / len(ROWS)))


def test_each_worker_writes_the_shards_that_it_has_kept_from_the_fit(job):
    job.gate.open()
    steps = [ops.Derive({"c": "n % 7"}), ops.Categorify("c")]
    report = gdspipe.ingest(job.source, job.out, job.site.client, gdspipe.Pipeline(steps), shard_size=80)
    job.check()
    assert all(worker["shards"] for worker in report.workers)
    assert report.bytes_read == sum(path.stat().st_size for path in job.source.glob("*.csv"))
