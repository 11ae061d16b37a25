"""Real processes that die, and a disk that fills up, in the middle of an exchange."""

import os
import signal
import tempfile
from pathlib import Path

import pytest

import gdspipe
from gdspipe import Pipeline, ops
from gdspipe._job.scratch import scratch_folder
from tests.runtime.gates import PRELOAD, Gate
from tests.runtime.hosts import UNSHARE, needs_namespaces, numbered, numbers, until
from tests.support import read_output, write_files

FILES = {f"{n:02}.csv": range(1000 + 10 * n, 1020 + 10 * n) for n in range(12)}
DISTINCT = list(range(1000, 1130))
YAML = "version: 1\nsteps:\n  - dedup\nshuffle: {scope: global}\n"


def dying_once(marker):
    def function(frame):
        if (frame["n"] == 1055).any() and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return frame

    return function


@pytest.mark.parametrize("workers", [1, 2])
def test_a_worker_that_dies_after_the_exchange_changes_nothing(site, cpu_client, tmp_path, workers):
    """A lone worker takes the rows in its memory with it. The files of several outlive them."""
    site.start_scheduler()
    site.start_worker(workers=workers)
    site.await_workers(workers)
    source, options = numbered(tmp_path / "in", FILES), {"shard_size": 150}
    steps, shuffle = [ops.Dedup(), ops.Map(dying_once(tmp_path / "died"))], {"scope": "global"}
    report = gdspipe.ingest(source, tmp_path / "out", site.client, Pipeline(steps, shuffle=shuffle), **options)
    assert (tmp_path / "died").exists() and (report.rows_read, report.rows_filtered) == (240, 110)
    assert any("held in memory were lost" in notice for notice in report.notices) == (workers == 1)
    gdspipe.ingest(source, tmp_path / "calm", cpu_client, Pipeline(steps[:1], shuffle=shuffle))
    assert (
        read_output(tmp_path / "out") == read_output(tmp_path / "calm")
        and sorted(numbers(tmp_path / "out")) == DISTINCT
    )


def test_a_killed_client_is_repeated_and_its_scratch_files_are_swept(site, tmp_path):
    site.start_scheduler()
    site.start_worker(workers=2, env=PRELOAD)
    site.await_workers(2)
    source, out = numbered(tmp_path / "in", FILES), tmp_path / "out"
    gate, pipeline = Gate(source / "11.csv"), write_files(tmp_path, {"p.yaml": YAML}) / "p.yaml"
    run = site.ingest(source, "--out", out, "--pipeline", pipeline, "--shard-size", 150, "--scheduler", site.address)
    until(lambda: gate.holder() and list(out.glob("_gdspipe/staging/*/exchange-*/*")), "some chunks")
    run.kill()
    run.wait()
    gate.open()
    assert gdspipe.ingest(source, out, site.client, pipeline).bytes_spilled > 0
    assert sorted(numbers(out)) == DISTINCT and not (out / "_gdspipe/staging").exists()


@needs_namespaces
def test_a_full_disk_leaves_the_old_output_whole(site, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    host = site.start(*UNSHARE, "sh", "-c", f"mount -t tmpfs -o size=600k small {disk} && touch {disk}/up && sleep 600")
    seen, inside = Path(f"/proc/{host.pid}/root{disk}"), ["nsenter", "--target", host.pid, "--mount"]
    until((seen / "up").exists, "the mount")
    source, pipeline = numbered(tmp_path / "in", FILES), write_files(tmp_path, {"p.yaml": YAML}) / "p.yaml"
    command = source, "--out", disk / "out", "--pipeline", pipeline, "--engine", "cpu", "--workers", 2
    site.ingest(*command, inside=inside).report()
    numbered(source, {"large.csv": [1000] * 90_000})
    assert "being exchanged" in (said := site.ingest(*command, inside=inside).failure()) and "No space left" in said
    assert sorted(numbers(seen / "out")) == DISTINCT and not (seen / "out/_gdspipe/staging").exists()


def test_the_scratch_folder_of_a_killed_run_is_swept_and_that_of_a_live_one_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    dead = write_files(tmp_path / "gdspipe-scratch-dead", {"locked": "", "chunk": "rows"})
    with scratch_folder() as live, scratch_folder() as other:
        assert set(tmp_path.iterdir()) == {live, other} and not dead.exists()
    assert not list(tmp_path.iterdir())
