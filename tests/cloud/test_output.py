"""An output in a bucket keeps the promises of a folder."""

import functools
import itertools
import json
import random
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

import gdspipe
from gdspipe import GdspipeError, Pipeline, _cli, ops
from gdspipe._store import lease, objects
from tests.cloud import servers
from tests.runtime.gates import PRELOAD, Gate
from tests.runtime.hosts import Site, bind, needs_namespaces, numbered, until
from tests.support import read_output


def csv(rows):
    return "n,s\n" + "".join(f"{n},s{n % 7}\n" for n in rows)


def fill(bucket, files=4, rows=100):
    bucket.put({f"in/{n:02}.csv": csv(range(n * rows, (n + 1) * rows)) for n in range(files)})
    return f"{bucket.url}/in", f"{bucket.url}/out"


def command(capsys, *args):
    capsys.readouterr()
    return _cli.run([*map(str, args), "--json"]), json.loads(capsys.readouterr().out)


def test_a_fitted_output_is_reported_verified_served_applied_and_trained_on(ingest, engine, bucket, tmp_path, capsys):
    torch = pytest.importorskip("gdspipe.torch")
    (source, out), split = fill(bucket), {"where": {"train": "n < 300", "valid": "true"}}
    report = ingest(source, out, pipeline=Pipeline([ops.Categorify("s")], split=split), shard_size=500)
    assert (bucket.numbers("out/train"), bucket.numbers("out/valid")) == (list(range(300)), list(range(300, 400)))
    assert not bucket.names("out/_gdspipe/staging") and not bucket.names("out/_gdspipe/journal.jsonl.d")
    assert command(capsys, "report", out, "--html", tmp_path / "run.html") == (0, report)
    assert command(capsys, "verify", out)[0] == 0
    ids = bucket.rows("out/train")["s"].to_pylist()
    assert Pipeline.load(out).transform({"n": 1, "s": "s3"})["s"] == ids[3]
    ingest(source, tmp_path / "again", fitted=out)
    assert read_output(tmp_path / "again" / "train")["s"].to_pylist() == ids
    assert ingest(f"{out}/valid").rows_read == 100
    loader = torch.Loader(f"{out}/train", 64, {"n": "n"}, device="cuda" if engine == "gpu" else "cpu")
    assert sorted(n for batch in loader for n in batch["n"].tolist()) == list(range(300))


def test_appending_changing_damage_overwriting_and_other_peoples_objects(on_cpu, bucket, capsys):
    run = functools.partial(on_cpu, *fill(bucket), shard_size=500)
    run()
    bucket.put({"in/01.csv": csv([7]), "in/09.csv": csv([900]) + "1,2,3\n"})
    with pytest.raises(GdspipeError, match="line 3"):
        run()
    assert bucket.numbers() == list(range(400))
    assert run(on_error="quarantine").rows_rejected == 1
    assert bucket.numbers() == (rows := [*range(100), 7, *range(200, 400), 900])
    part = bucket.parts()[0]
    bucket.put({part: bucket.get(part)[:-9] + b"x" + bucket.get(part)[-8:], "out/notes.txt": "mine"})
    assert command(capsys, "verify", f"{bucket.url}/out")[1]["damaged"] == [part.removeprefix("out/")]
    run(on_error="quarantine")
    assert bucket.numbers() == rows
    run(overwrite=True, on_error="quarantine", filter="n < 10")
    assert (bucket.numbers(), bucket.get("out/notes.txt")) == ([*range(10), 7], b"mine")
    statuses = [run["status"] for run in command(capsys, "report", f"{bucket.url}/out", "--history")[1]["runs"]]
    assert statuses == ["done", "failed", "done", "done", "done"]
    with pytest.raises(GdspipeError, match="holds files that gdspipe did not write"):
        on_cpu(f"{bucket.url}/out", f"{bucket.url}/in")
    with pytest.raises(GdspipeError, match="no such file"):
        on_cpu(f"{bucket.url}/absent", f"{bucket.url}/new")
    assert not bucket.names("new")


def test_rows_are_exchanged_through_the_bucket_and_parts_may_stay_on_a_drive(on_cpu, bucket, tmp_path, monkeypatch):
    monkeypatch.setattr("gdspipe._job.across.chunks.Depot.hold", lambda *_: None)
    monkeypatch.setattr(objects, "_BATCH_BYTES", 500)
    source, out = fill(bucket)
    assert on_cpu(source, out, pipeline=Pipeline([ops.Dedup("s")]), partition_by="s", shard_size=900).bytes_spilled
    on_cpu(out, tmp_path / "back")
    assert read_output(tmp_path / "back").to_pylist() == [{"n": n, "s": f"s{n}"} for n in range(7)]
    on_cpu(source, f"{out}2", parts_dir=tmp_path / "nvme")
    on_cpu(f"{out}2", tmp_path / "gathered")
    assert read_output(tmp_path / "gathered")["n"].to_pylist() == list(range(400)) and not bucket.parts("out2")


@pytest.mark.parametrize("fault", [429, 503, "drop", "landed"])
def test_a_passing_fault_on_any_request_changes_nothing(on_cpu, bucket, proxy, fault):
    seen, methods = Counter(), {"drop": ("GET",), "landed": ("PUT", "POST", "DELETE")}.get(fault)

    def first_of_each(method, path):
        seen[method, path] += 1
        is_chosen = seen[method, path] == 1 and (not methods or method in methods)
        return fault if is_chosen and (methods or seen.total() % 3 == 0) else None

    proxy.fault = first_of_each
    on_cpu(*fill(bucket, 2), shard_size=800)
    assert bucket.numbers() == list(range(200))


@pytest.mark.parametrize(
    ("fault", "method", "words"),
    [
        (403, "GET", "access is denied"),
        (404, "GET", "no such object"),
        (503, "GET", "answers 503"),
        (403, "PUT", "denied"),
    ],
)
def test_a_lasting_fault_is_a_clear_error_and_nothing_is_set_aside_or_lost(on_cpu, bucket, proxy, fault, method, words):
    run = functools.partial(on_cpu, *fill(bucket), shard_size=800, on_error="quarantine")
    proxy.fault = lambda asked, path: (
        fault if asked == method and path.endswith(("02.csv", "3-00000.parquet")) else None
    )
    with pytest.raises(GdspipeError, match=words) as error:
        run()
    assert servers.KEY not in str(error.getrepr(chain=True, style="native")) and "out/_SUCCESS" not in bucket.names()
    proxy.fault = lambda *_: None
    assert not run().rows_rejected
    assert bucket.numbers() == list(range(400))


@pytest.mark.parametrize("change", ["first", "append", "overwrite"])
def test_cut_off_from_the_store_at_any_write_it_shows_old_or_new_rows_and_resumes(
    on_cpu, bucket, proxy, monkeypatch, change
):
    """From that write on every request fails, so it can tidy up no more than if it had been killed."""
    monkeypatch.setattr(lease, "_may_be_held", lambda body: False)
    pipeline, (source, _) = Pipeline([ops.Categorify("s")]), fill(bucket, 1, 5)
    old, new = list(range(5)), [*range(5), 9]
    for allowed in itertools.count(random.Random(change).randrange(3), 11 if change == "overwrite" else 6):
        run, writes = (
            functools.partial(on_cpu, source, f"{bucket.url}/o{allowed}", pipeline=pipeline, shard_size=50),
            [],
        )
        proxy.fault = lambda *_: None
        if change != "first":
            bucket.delete("in/more.csv")
            run()
        bucket.put({"in/more.csv": csv([9])})

        def fault(method, path, writes=writes, allowed=allowed):
            writes.extend([path] * (method not in ("GET", "HEAD")))
            return 403 if len(writes) > allowed else None

        proxy.fault = fault
        try:
            run(overwrite=change == "overwrite")
            break
        except GdspipeError:
            proxy.fault = lambda *_: None
        assert f"o{allowed}/_SUCCESS" not in bucket.names() or bucket.numbers(f"o{allowed}") in (old, new)
        run()
        assert bucket.numbers(f"o{allowed}") == new
        assert Pipeline.load(f"{bucket.url}/o{allowed}").cardinalities == {"s": 7}
    assert allowed > 12


def test_killed_at_seeded_moments_from_bucket_to_bucket_it_resumes_to_exactly_its_rows(bucket, tmp_path):
    (source, out), chance = fill(bucket, 8, 3000), random.Random(2)
    with Site(tmp_path) as site:
        start = functools.partial(site.ingest, source, "--out", out, "--shard-size", "6kB", "--engine", "cpu")
        for parts in sorted(chance.sample(range(1, 25), 2)):
            run = start("--cache-dir", tmp_path / "cache")
            until(lambda: len(bucket.parts()) >= parts or run.poll() is not None, "some parts")  # noqa: B023
            run.end()
            assert "out/_SUCCESS" not in bucket.names(), run.said
        assert start("--cache-dir", tmp_path / "cache").report()["shards_reused"]
    assert bucket.numbers() == list(range(24_000))


def test_one_writer_at_a_time_and_one_that_was_suspended_stops(on_cpu, bucket, tmp_path, monkeypatch, caplog):
    source, out = numbered(tmp_path / "in", {"a.csv": range(9), "b.csv": range(9, 20)}), f"{bucket.url}/out"
    gate = Gate(source / "b.csv")
    caplog.set_level("WARNING")
    with Site(tmp_path) as site:
        site.env |= PRELOAD
        first = site.ingest(source, "--out", out, "--shard-size", 50, "--engine", "cpu")
        until(gate.holder, "the held shard")
        with pytest.raises(GdspipeError, match=f"in use by another run, which process {first.pid}"):
            on_cpu(source, out)
        first.send_signal(signal.SIGSTOP)
        trusts_its_lock_until = time.monotonic() + lease.LAPSE_SECONDS / 2  # No real takeover comes so soon.
        monkeypatch.setattr(lease, "LAPSE_SECONDS", 4)
        on_cpu(source, out)
        assert "Waiting for the lock" in caplog.text
        time.sleep(max(0, trusts_its_lock_until - time.monotonic()))
        gate.open()
        first.send_signal(signal.SIGCONT)
        assert "Another run has taken" in first.failure()
    assert bucket.numbers() == list(range(20))
    assert on_cpu(source, out).bytes_read == 0


def test_of_several_that_race_for_the_lock_one_gets_it(bucket):
    def take(_):
        try:
            return lease.Lease(f"{bucket.url}/lock", bucket.url, LookupError, print)
        except LookupError:
            return None

    with ThreadPoolExecutor(6) as pool:
        (winner,) = filter(None, pool.map(take, range(6)))
    winner.__exit__()
    assert not lease.is_held(f"{bucket.url}/lock")


@needs_namespaces
def test_two_hosts_that_share_nothing_fit_and_each_reads_again_what_it_has_cached(bucket, tmp_path):
    source, out = fill(bucket, 6, 30_000)
    with Site(tmp_path) as site:
        site.start_scheduler()
        hosts = [
            site.start_host(f"node{n}", f"127.0.0.{n}", bind(tmp_path / str(n), tmp_path / "nvme")) for n in (2, 3)
        ]
        site.await_workers(2)
        run = functools.partial(
            gdspipe.ingest, source, client=site.client, cache_dir=tmp_path / "nvme", shard_size="150kB"
        )
        first = run(out, pipeline=Pipeline([ops.Categorify("s")]))
        assert bucket.numbers() == list(range(180_000)) and all(worker["shards"] for worker in first.workers)
        second = run()
        assert [worker["shards"] for worker in second.workers] == [worker["shards"] for worker in first.workers]
        assert second.bytes_downloaded < first.bytes_downloaded / 2  # A file's sample may span both hosts' shards.
        assert run().bytes_downloaded == 0
        hosts[1].end()
        site.await_workers(1)
        assert run().rows_read == 180_000


def test_with_a_cache_each_rank_downloads_its_share_once(on_cpu, bucket, tmp_path):
    torch = pytest.importorskip("gdspipe.torch")
    on_cpu(*fill(bucket, 8, 40_000), shard_size="400kB")
    total = sum(len(bucket.get(key)) for key in bucket.parts())
    make = functools.partial(torch.Loader, f"{bucket.url}/out", 5000, {"n": "n"}, world_size=2, device="cpu")
    ranks, epochs = [make(rank=rank, cache_dir=tmp_path / str(rank)) for rank in (0, 1)], []
    for epoch in range(2):
        epochs.append([[n for batch in loader for n in batch["n"].tolist()] for loader in ranks])
        assert sorted(itertools.chain(*epochs[-1])) == list(range(320_000))
        assert all(loader.report()["bytes_downloaded"] <= (0 if epoch else 0.6 * total) for loader in ranks)
    assert epochs[0][0] != epochs[1][0] and sorted(epochs[0][0]) == sorted(epochs[1][0])
    taken = [next(iter(loader))["n"].tolist() for loader in ranks]
    alone = make(world_size=1, cache_dir=tmp_path / "0")
    alone.load_state_dict(ranks[0].state_dict())
    assert sorted(itertools.chain(*taken, *(batch["n"].tolist() for batch in alone))) == list(range(320_000))
    with pytest.raises(gdspipe.UsageError, match="cache_dir"):
        make(rank=0).load_state_dict(ranks[0].state_dict())
