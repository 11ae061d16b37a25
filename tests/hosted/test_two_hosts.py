"""`--parts-dir` on hosts that share no data drive: real workers, real ranks and real kills."""

import contextlib
import itertools
import random
import shutil

import pyarrow.parquet as pq
import pytest

import gdspipe
from gdspipe import GdspipeError, Pipeline, UsageError, ops
from tests.output.dataset import Dataset
from tests.runtime.hosts import needs_namespaces, numbers, until

pytestmark = needs_namespaces
ROWS = list(range(1000, 1900))
SPLIT = Pipeline([], split={"fractions": {"train": 0.8, "valid": 0.2}, "by": ["n"]})


def two_to_one(site):
    site.put("a", {"1.csv": ROWS[:350], "2.csv": ROWS[350:600]})
    site.put("b", {"3.csv": ROWS[600:]})


def flat(batches):
    return [n for batch in batches for n in batch]


def assert_even_and_whole(site, rows=ROWS):
    assert site.listed() == rows and site.everywhere() == sorted(rows)
    assert abs(len(site.on_drives("a")) - len(site.on_drives("b"))) <= 0.01 * len(rows) / 2


def test_even_data_stays_where_it_was_read_and_uses_both_drives(site):
    site.put("a", {"1.csv": ROWS[:450]})
    site.put("b", {"2.csv": ROWS[450:]})
    report = site.run()
    assert (report.rows_by_host, report.bytes_moved) == ({"node-a": 450, "node-b": 450}, 0)
    assert (site.on_drives("a"), site.on_drives("b")) == (ROWS[:450], ROWS[450:])
    assert all(site.files(host, drive) for host in "ab" for drive in ("nvme0", "nvme1"))
    assert not list(site.out.rglob("*.parquet")) and not site.parts_dirs[0].exists()


def test_only_the_surplus_of_each_subset_moves_and_a_repeat_moves_nothing(site):
    two_to_one(site)
    report = site.run(pipeline=SPLIT)
    assert site.everywhere() == ROWS and report.rows_by_host == {f"node-{h}": len(site.on_drives(h)) for h in "ab"}
    for subset, rows in report.subsets.items():
        here, there = site.on_drives("a", subset), site.on_drives("b", subset)
        assert len(here) + len(there) == rows and abs(len(here) - len(there)) <= 1
    assert max(site.on_drives("a")) < ROWS[600] and report.bytes_moved
    files = site.files("a") + site.files("b")
    again = site.run(pipeline=SPLIT)
    assert (again.bytes_read, again.bytes_moved, site.files("a") + site.files("b")) == (0, 0, files)


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_run_cut_short_at_any_record_leaves_each_row_in_one_place(site, overwrite):
    site.put("a", {"1.csv": ROWS[:300]})
    site.put("b", {"2.csv": ROWS[300:340]})
    old = [*ROWS[:300], *ROWS[300:340]]
    data = Dataset(site.out.parent, lambda source, out, **options: site.run(**options))
    for records in itertools.count(1):
        if not overwrite:
            shutil.rmtree(site.out, ignore_errors=True)
            for host in "ab":
                for folder in (site.home / host).glob(f"*/{site.case}/parts"):
                    shutil.rmtree(folder)
        elif records == 1:
            site.run()
        finished = data.cut_short(records, tidy=False, overwrite=overwrite)
        assert not (site.out / "_SUCCESS").exists() or site.listed() == old
        site.run()
        assert_even_and_whole(site, old)
        if finished:
            break
    assert records > 10


def test_killed_at_seeded_moments_it_resumes_and_trains_on_every_row(site):
    pytest.importorskip("torch")
    rows, chance = list(range(10_000, 16_000)), random.Random(19)
    site.put("a", {"1.csv": rows[:4000]})
    site.put("b", {"2.csv": rows[4000:]})
    journal = site.out / "_gdspipe/journal.jsonl"

    def records(kind):
        with contextlib.suppress(FileNotFoundError):
            return journal.read_bytes().count(b'{"record":"%s"' % kind)
        return 0

    for kind, least, victim in [(b"commit", 10, None), (b"commit", 30, "b"), (b"move", 1, None), (b"move", 3, "a")]:
        run, count = site.command(), least + chance.randrange(3)
        until(lambda: records(kind) >= count or run.poll() is not None, "the moment")  # noqa: B023
        if victim:
            site.lose(victim)
        run.end()
        site.boot_all()
    report = site.command().report()
    assert report["rows_by_host"] == {"node-a": 3000, "node-b": 3000} and report["shards_reused"]
    assert_even_and_whole(site, rows)

    (ranks,) = site.train("abab", [{"path": site.out, "batch_size": 128}])
    for epoch in (0, 1):
        for host, own in (("a", ranks[::2]), ("b", ranks[1::2])):
            assert sorted(flat(batch for rank in own for batch in rank["epochs"][epoch])) == site.on_drives(host)
    for rank in ranks:
        assert [len(batch) for batch in rank["epochs"][0]] == [128] * 11 + [92] and rank["length"] == 12
        assert rank["epochs"][0] != rank["epochs"][1] and rank["resumed"] == rank["epochs"][1][2:]
        assert rank["report"]["rows"] == 1500 and not rank["warnings"] and "same ranks on each" in rank["resized"]


def test_ranks_under_other_names_in_other_numbers_and_with_lost_parts(site):
    pytest.importorskip("torch")
    two_to_one(site)
    site.run(out=(broken := site.out.with_name("broken")))
    lost = site.files("b")[0]
    lost.unlink()
    site.run(partition_by="s")
    jobs = [{"path": site.out, "batch_size": 100}, {"path": site.out / "s=s", "batch_size": 100, "drop_last": True}]
    jobs += [{"path": broken, "batch_size": 100}, {"path": site.out, "batch_size": 100, "world_size": 1, "rank": 0}]
    whole, full, damaged, alone = site.train("aab", jobs, names=["pod-1", "pod-2", "node-b"])
    assert sorted(flat(batch for rank in whole for batch in rank["epochs"][0])) == ROWS
    assert [list(map(len, rank["epochs"][0])) for rank in whole] == [[50] * 4 + [25]] * 2 + [[100] * 4 + [50]]
    assert all("from 225 to 450 rows" in rank["warnings"][0] for rank in whole)
    assert [list(map(len, rank["epochs"][0])) for rank in full] == [[100, 100]] * 3
    assert all("lost parts on node-b" in rank["error"] and lost.name in rank["error"] for rank in damaged)
    assert "on the drives of node-b, where this job has no rank" in alone[0]["error"]


def test_read_and_ingest_take_the_folder_and_read_each_part_on_its_host(site):
    two_to_one(site)
    site.run(pipeline=SPLIT)
    site.run(out=(plain := site.out.with_name("plain")), pipeline=SPLIT, parts_dir=None)
    gathered = site.out.with_name("gathered")
    report = site.run(site.out / "train", gathered, parts_dir=None)
    assert numbers(gathered) == pq.read_table(plain / "train")["n"].to_pylist()
    assert all(worker["bytes_read"] for worker in report.workers) and not report.notices
    frame = gdspipe.read(site.out / "v*", client=site.client)
    assert site.client.compute(frame).result()["n"].tolist() == pq.read_table(plain / "valid")["n"].to_pylist()
    with pytest.raises(GdspipeError, match="split into subsets"):
        site.run(site.out, site.out.with_name("mixed"))


def test_changed_new_and_deleted_files(site):
    site.put("a", {f"{n}.csv": ROWS[20 * n : 20 * n + 20] for n in range(4)})
    site.put("b", {"9.csv": ROWS[80:90]})
    site.run()
    assert len(site.files("a")) == 1 and len(site.files("b")) == 2  # The pack of four files was cut in two.
    (site.put("a", {"1.csv": [1, 2], "x.csv": range(5000, 5100)}) / "2.csv").unlink()
    site.run()
    assert_even_and_whole(site, [*ROWS[:20], 1, 2, *ROWS[40:90], *range(5000, 5100)])


def test_rows_that_were_exchanged_are_evened_out_too(site):
    site.put("a", {"1.csv": ROWS[:800]})
    site.put("b", {"2.csv": ROWS[700:]})
    site.run(pipeline=Pipeline([ops.Dedup(by=["n"])]), rows_per_file=400)
    assert_even_and_whole(site)


def test_a_lost_host_s_parts_are_rebuilt_if_their_sources_can_be_reached(site):
    for host in "ab":
        site.put(host, {"1.csv": ROWS})
    site.run(same_path="replicas")
    site.run(site.out, gathered := site.out.with_name("gathered"), parts_dir=None)
    site.lose("b")
    with pytest.raises(GdspipeError, match="on the drives of node-b, where this cluster has no worker"):
        site.run(site.out, gathered, parts_dir=None)
    report = site.run(same_path="replicas")
    assert report.rows_by_host == {"node-a": 900} and report.shards_reused and "node-b (not in" in report.notices[0]
    assert site.listed() == site.on_drives("a") == ROWS
    with pytest.raises(UsageError, match="may hold its rows again"):
        site.run(site.out, gathered, parts_dir=None)
    site.boot_all()  # What it still holds no longer counts.
    site.run(same_path="replicas")
    assert_even_and_whole(site)


def test_otherwise_they_are_named_and_nothing_changes(site):
    two_to_one(site)
    site.put("b", {"4.csv": [1], "5.csv": [2]})
    site.run()
    site.lose("b")
    with pytest.raises(GdspipeError, match=r"node-b \(not in the cluster\).*3\.csv.*4\.csv.*5\.csv"):
        site.run()
    assert site.listed() == [*ROWS, 1, 2]
    site.boot("b", "pod-b")  # It is known by its parts.
    site.await_workers(2)
    report = site.run()
    assert (report.bytes_read, report.bytes_moved, report.rows_by_host) == (0, 0, {"node-a": 451, "pod-b": 451})
    site.lose("b")


def test_a_wiped_drive_is_named_to_readers_and_filled_again(site):
    two_to_one(site)
    site.run()
    shutil.rmtree(site.home / "b" / "nvme1" / site.case)
    with pytest.raises(GdspipeError, match=r"has lost \d+ parts? on node-b"):
        gdspipe.ingest(site.out, client=site.client)
    assert site.run().shards_reused
    assert_even_and_whole(site)


def test_a_sender_that_dies_is_waited_for(site):
    site.put("a", {"1.csv": range(10_000, 16_000)})
    site.put("b", {"2.csv": [1]})
    run, journal = site.command(silent_worker="6s"), site.out / "_gdspipe/journal.jsonl"
    until(lambda: journal.exists() and b'"move"' in journal.read_bytes(), "the first move")
    site.lose("a")
    site.boot_all()
    assert sorted(run.report()["rows_by_host"].values()) == [3000, 3001]
    assert site.listed() == [*range(10_000, 16_000), 1]
