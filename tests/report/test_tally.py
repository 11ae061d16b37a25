"""Totals and verdicts from counters. Those of `TMPFS` were recorded on a GPU; no direct read has been, so the
others are what cuFile's documentation says that it would count."""

import pytest

from gdspipe._errors import GdspipeError
from gdspipe._job.observer import Observer
from gdspipe._job.options import check_options
from gdspipe._placement import Assignment, Reader, Route
from gdspipe._proof import Evidence
from gdspipe._proof.usage import Meter, Usage
from gdspipe._report.tally import Tally
from gdspipe._report.watch import Watcher

GB, FOOTER = 10**9, 65536
TMPFS = Evidence(posix_bytes=FOOTER, cufile_bytes=574_000_000, direct_reads=0, posix_reads=138)
DIRECT = Evidence(posix_bytes=FOOTER, cufile_bytes=GB, direct_reads=239, posix_reads=0)
START = Evidence(direct_reads=0, posix_reads=0)


def add(tally, evidence, size=GB, *, name="0", drive="nvme0n1", process="p", before=START, stage="ingest", **usage):
    """A shard that took two seconds, and one of CPU time."""
    gpu = "0000:17:00.0" if evidence else None
    where = Assignment(0, Reader(name, "node", gpu, 8), Route("node", drive, ()), 4.0, True)
    used = Usage(bytes_read=size, decoded_bytes=3 * size, metadata_bytes=FOOTER)
    used.seconds.update(usage.pop("seconds", {}))
    vars(used).update(usage)
    meters = Meter(process, 10, 5, before if evidence else None), Meter(process, 12, 6, evidence)
    return tally.add(name, where, used, *meters, stage)


def test_totals_by_path_worker_drive_and_run():
    tally = Tally()
    add(tally, DIRECT)
    add(tally, TMPFS, 574_000_000, name="1", drive="tmpfs")
    tally.register("2", "node", "0000:65:00.0")
    run = tally.summary()
    direct, fell_back, idle = run["workers"]
    assert [worker["io_path"] for worker in run["workers"]] == ["gds", "compat", "unverified"]
    assert (direct["gb_per_second"], direct["gb_per_second_by_path"]) == (0.5, {"gds": 0.5})
    assert (direct["cpu_seconds_per_gb"], idle["cpu_seconds_per_gb"]) == (1, None)
    assert fell_back["evidence"] == {
        "kvikio_posix_bytes": FOOTER,
        "kvikio_gds_bytes": 574_000_000,
        "cufile_direct_reads": 0,
        "cufile_posix_reads": 138,
        "cufile_unaligned_reads": None,
        "nvidia_fs_mib": None,
        "causes": [],
    }
    assert run["bytes_by_path"] == {"gds": GB, "compat": 574_000_000 + FOOTER}
    assert (run["bytes_read"], run["bytes_decoded"]) == (1_574_000_000, 4_722_000_000)
    assert run["cpu_seconds_per_gb"] == pytest.approx(2 / 1.574, abs=1e-4)
    assert {d["drive"]: d["bytes_by_path"] for d in run["drives"]} == {
        "nvme0n1": {"gds": GB},
        "tmpfs": {"compat": 574_000_000},
    }


@pytest.mark.parametrize(
    ("evidence", "usage", "paths"),
    [
        (Evidence(cufile_bytes=GB), {}, {"unverified": GB}),
        (Evidence(cufile_bytes=GB, nvidia_fs_mib=954), {}, {"unverified": GB}),
        (Evidence(cufile_bytes=GB, direct_reads=238, posix_reads=1), {}, {"mixed": GB}),
        (DIRECT, {"size": 2 * GB, "host_read_bytes": GB}, {"gds": GB, "compat": GB}),
        (DIRECT, {"size": 2 * GB}, {"gds": GB, "compat": FOOTER, "unverified": GB - FOOTER}),
        (Evidence(GB, GB, 0, 239, 0), {"size": 2 * GB, "metadata_bytes": GB}, {"gds": GB, "compat": GB}),
    ],
    ids=["no counters", "the host's counters", "one fell back", "decoded on the host", "unseen", "small reads"],
)
def test_bytes_that_were_not_proved_direct_are_never_called_so(evidence, usage, paths):
    tally = Tally()
    add(tally, evidence, **usage)
    run = tally.summary()
    assert run["bytes_by_path"] == paths
    assert run["workers"][0]["io_path"] != "gds"
    assert "gds" not in run["drives"][0]["bytes_by_path"]


def test_only_this_runs_interval_counts_and_a_restarted_worker_keeps_both():
    tally = Tally()
    later = Evidence(posix_bytes=2 * FOOTER, cufile_bytes=574_000_000 + GB, direct_reads=239, posix_reads=138)
    worker = add(tally, later, before=TMPFS)
    assert (worker.io_path, worker.fallback()) == ("gds", None)
    add(tally, TMPFS, 574_000_000, process="restarted")
    assert (worker.io_path, worker.seconds) == ("mixed", 4)
    assert "138 of 138 reads" in worker.fallback()


def test_footers_of_shards_in_flight_are_no_fallback_until_the_pass_ends():
    worker = add(Tally(), Evidence(posix_bytes=8 * FOOTER, cufile_bytes=GB, direct_reads=239, posix_reads=0))
    assert worker.fallback(unfinished=7) is None
    assert "through host memory" in worker.fallback()


@pytest.mark.parametrize(
    ("reading", "seconds", "bottleneck"),
    [
        (1.9, {"decode": 9, "write": 4}, "read"),
        (1.2, {"decode": 9, "write": 4}, "decode"),
        (1.9, {"decode": 3, "transform": 2, "write": 4}, "write"),
        (None, {"read": 5, "decode": 3}, "read"),
    ],
)
def test_the_bottleneck_is_the_stage_with_most_lane_time(reading, seconds, bottleneck):
    tally = Tally()
    add(tally, reading and Evidence(posix_bytes=GB, read_seconds=reading), seconds=seconds)
    assert tally.summary()["bottleneck"] == bottleneck


def test_a_fallback_is_announced_once_or_ends_the_run():
    auto, compat, gds = (Observer(check_options("x", {"io": io}), Watcher()) for io in ("auto", "compat", "gds"))
    for observer in (auto, compat):
        for name, evidence in enumerate((DIRECT, TMPFS, Evidence(posix_bytes=GB, causes=("no-udev",)))):
            observer.judge(add(observer.tally, evidence, name=str(name)), "a.parquet", unfinished=0)
    (notice,) = auto.notices
    assert "138 of 138 reads" in notice
    assert "gdspipe doctor" in notice
    assert not compat.notices
    gds.judge(add(gds.tally, DIRECT), "a.parquet", unfinished=0)
    with pytest.raises(GdspipeError, match=r"(?s)--io gds.*b\.parquet.*138 of 138.*--io auto"):
        gds.judge(add(gds.tally, TMPFS, name="1"), "b.parquet", unfinished=8)
