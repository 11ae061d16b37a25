"""Follow a run: its progress, totals and notices, the dashboard, and the verdict on the I/O path."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator

from gdspipe._dashboard.publisher import Publisher
from gdspipe._errors import GdspipeError, describe_failure
from gdspipe._model import JsonObject, Shard
from gdspipe._placement import Assignment
from gdspipe._plan.options import Options
from gdspipe._proof.usage import SoFar
from gdspipe._report.history import timestamp
from gdspipe._report.pace import Pace, Place, Task
from gdspipe._report.tally import Tally
from gdspipe._report.watch import Watcher
from gdspipe._report.workers import WorkerTally
from gdspipe._runtime.cluster import Client
from gdspipe._runtime.workers import Finished, Member, Workers

_TICK_SECONDS = 0.45  # Workers' heartbeats bring news every half second.
_PATIENCE_SECONDS = 3  # A shorter wait is not worth a word.


class Observer:
    def __init__(self, options: Options, watcher: Watcher) -> None:
        self._options, self.watcher = options, watcher
        self.started, self.tally, self.pace = timestamp(), Tally(), Pace()
        self.notices: dict[str, None] = {}
        self.fallback: str | None = None
        self.report: JsonObject | None = None  # once the run has one
        self.workers: Workers | None = None
        self._publisher: Publisher | None = None
        self._last_paths: dict[tuple[str, str], str] = {}  # by worker
        self._next_tick = self._last_unhindered = time.monotonic()
        self._announced: str | None = None

    def begin(self, workers: Workers) -> None:
        """The workers are there, and the report's clock starts."""
        self.workers, self.tally = workers, Tally()
        for member in workers.members.values():
            self.tally.register(member.info.name, member.reader.host, member.reader.gpu)
        self.phase("plan")

    @contextlib.contextmanager
    def published(self, client: Client, *, closes_client: bool, closes_scheduler: bool = False) -> Iterator[None]:
        """Show the run on the dashboard, however it ends."""
        options, ending = self._options, {"state": "finished"}
        about = {
            "started": self.started,
            "sources": list(map(str, options.sources)),
            "out": options.out and str(options.out),
        }
        publisher = self._publisher = Publisher(client, about, self.pace.started)
        try:
            self._refresh()
            yield
        except BaseException as error:
            ending = dict(zip(("state", "error"), describe_failure(error), strict=True))
            raise
        finally:
            publisher.offer(*self._news(ending))
            self._publisher = None
            if closes_client:
                publisher.flush(until_seen=closes_scheduler)

    def notice(self, *texts: str) -> None:
        for text in texts:
            if text not in self.notices:
                self.notices[text] = None
                self.watcher.notice(text)

    def phase(self, name: str) -> None:
        self.pace.start_phase(name)
        self.tick()

    def start_pass(self, stage: str, size: int, rows_before: int | None = None) -> None:
        self.pace.start_pass(stage, size, rows_before)
        self._last_paths = {}
        self.tick()

    def tick(self) -> None:
        if time.monotonic() >= self._next_tick:
            self._refresh()

    def _refresh(self) -> None:
        self._next_tick = time.monotonic() + _TICK_SECONDS
        run, spans = self._news({"state": "running"})
        if self._publisher:
            self._publisher.offer(run, spans)
        if (what := self._progress.waiting_for) and what != self._announced:
            self.watcher.waits(what)
        self._announced = what
        self.watcher.progress(self._progress)

    def _news(self, state: JsonObject) -> tuple[JsonObject, list[JsonObject]]:
        pace, workers, now = self.pace, self.workers, time.monotonic()
        underway = workers.underway() if workers else ()
        tasks = {
            where.shard: Task(_place(where, member), size, so_far) for where, member, size, so_far in underway if so_far
        }
        spans, waiting_for = pace.update(tasks), workers.waiting_for() if workers else None
        self._last_unhindered = self._last_unhindered if waiting_for else now
        self._progress = pace.progress(waiting_for if now - self._last_unhindered > _PATIENCE_SECONDS else None)
        run = {"engine": workers.setup.engine if workers and workers.hosts else None, "error": None} | state
        run |= {"progress": dataclasses.asdict(self._progress), "unfinished": pace.unfinished()}
        run |= {"reading_since": pace.reading_since, "fallback": self.fallback, "notices": list(self.notices)}
        figures = {"rows_read": self._progress.rows, "shards_reused": pace.shards_reused} | self.tally.summary()
        return figures | (self.report or {}) | run, spans

    def shard_done(self, shard: Shard, path: str, finished: Finished) -> None:
        done, where, member = finished.result, finished.assignment, finished.member
        worker = self.tally.add(member.info.name, where, done.usage, done.before, done.after, self.pace.phase)
        self._last_paths[worker.host, worker.name] = path
        self.judge(worker, path, unfinished=2 * member.reader.lanes)  # So many may be running, or on their way here.
        whole = SoFar(done.rows, done.usage.bytes_read, 1)
        self.pace.finish(where.shard, Task(_place(where, member), shard.stored_bytes, whole))

    def end_pass(self) -> None:
        for key, path in self._last_paths.items():
            self.judge(self.tally.workers[key], path, unfinished=0)
        if self.pace.phase == "fit":
            self.phase("merge")

    def judge(self, worker: WorkerTally, path: str, unfinished: int) -> None:
        """A fallback ends a run with `--io gds`, and is announced once with `--io auto`."""
        if self._options.io == "compat" or self.fallback:
            return
        cause = self.fallback = worker.fallback(unfinished)
        if self._options.io == "gds" and (cause or worker.usage.host_read_bytes):
            raise GdspipeError(
                f"--io gds: worker {worker.name} on {worker.host} did not read directly, at or before {path}.\n"
                f"{cause or next(iter(worker.usage.off_fast_path))}\nUse --io auto to allow that."
            )
        if cause:
            self.notice(cause)


def _place(where: Assignment, member: Member) -> Place:
    return Place(member.reader.host, member.info.name, where.route.drive)
