"""Passes over shards, watched: progress, the tally, notices, the dashboard and the verdict on the I/O path."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from gdspipe._dashboard.publisher import Publisher
from gdspipe._errors import GdspipeError
from gdspipe._job import tasks
from gdspipe._job.options import Options
from gdspipe._job.passes import run_pass
from gdspipe._job.planner import Planner
from gdspipe._model import Shard
from gdspipe._output.journal import Commit
from gdspipe._report.tally import Tally
from gdspipe._report.watch import Progress, Watcher
from gdspipe._report.workers import WorkerTally
from gdspipe._runtime.session import Session


class Measured:
    def __init__(self, options: Options, session: Session, watcher: Watcher) -> None:
        self._options, self._session, self._watcher = options, session, watcher
        self.tally = Tally()
        self.notices: dict[str, None] = {}
        self.fallback: str | None = None
        session.tell(self.notice)
        for member in session.members.values():
            self.tally.enrol(member.greeting.name, member.reader.host, member.reader.gpu)
        self._progress = Progress("listing", 0)
        self._publisher = Publisher(session.client, self.tally, options.sources, session.setup.engine)

    @contextlib.contextmanager
    def published(self) -> Iterator[Measured]:
        """Show the run on the dashboard, from its start to however it ends."""
        self._publish("running")
        try:
            yield self
        except BaseException as error:
            self._publish("failed", str(error) or "Interrupted.")
            raise
        else:
            self._publish("finished")
        finally:
            if self._options.scheduler or self._options.scheduler_file:
                self._publisher.flush()

    def _publish(self, state: str, error: str | None = None) -> None:
        news = {"progress": dict(vars(self._progress)), "notices": list(self.notices), "fallback": self.fallback}
        self._publisher.send(state=state, error=error, **news)

    def notice(self, text: str) -> None:
        if text not in self.notices:
            self.notices[text] = None
            self._watcher.notice(text)

    def over(
        self, planner: Planner, job: tasks.Job, shards: Sequence[Shard], stage: str
    ) -> Iterator[tuple[Shard, tasks.Done, str]]:
        """Each shard that ends well, with its worker's address. See `run_pass`."""
        session = self._session
        progress = self._progress = Progress(stage, sum(shard.stored_bytes for shard in shards))

        def tick() -> None:
            progress.rows_in_flight = session.rows_in_flight if progress.done_bytes < progress.total_bytes else 0
            self._watcher.progress(progress)
            if self._publisher.due:
                self._publish("running")

        tick()
        last_paths: dict[tuple[str, str], str] = {}
        results = run_pass(session, planner, job, shards, self._options.affinity, f"gdspipe-{stage}", tick)
        with contextlib.closing(results):  # type: ignore[type-var]
            for shard, finished in results:
                done: tasks.Done = finished.result
                name, reader = finished.member.greeting.name, finished.member.reader
                worker = self.tally.add(name, finished.assignment, done.usage, done.before, done.after, stage)
                path = last_paths[reader.host, name] = planner.catalog.files[shard.pieces[0].file].path
                self.judge(worker, path, unfinished=2 * reader.lanes)  # running, or done and on their way here
                progress.done_bytes += shard.stored_bytes
                progress.rows += sum(done.value.read) if isinstance(done.value, Commit) else 0
                yield shard, done, reader.name
        for key, path in last_paths.items():
            self.judge(self.tally.workers[key], path, unfinished=0)

    def judge(self, worker: WorkerTally, path: str, unfinished: int) -> None:
        """A fallback ends a run with `--io gds`, and is announced once with `--io auto`."""
        if self._options.io == "compat" or self.fallback:
            return
        cause = self.fallback = worker.fallback(unfinished)
        if self._options.io == "gds" and (cause or worker.usage.host_read_bytes):
            raise GdspipeError(
                f"--io gds: worker {worker.name} on {worker.host} did not read directly, at or before {path}.\n"
                f"{cause or next(iter(worker.usage.detours))}\nUse --io auto to allow that."
            )
        if cause:
            self.notice(cause)
