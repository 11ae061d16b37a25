"""Follow a run: its progress, totals and notices, the dashboard, and the verdict on the I/O path."""

import contextlib
from collections.abc import Iterator

from gdspipe._dashboard.publisher import Publisher
from gdspipe._errors import GdspipeError
from gdspipe._model import Shard
from gdspipe._plan.options import Options
from gdspipe._report.tally import Tally
from gdspipe._report.watch import PREPARING, Progress, Watcher
from gdspipe._report.workers import WorkerTally
from gdspipe._runtime.cluster import Client
from gdspipe._runtime.workers import Finished, Workers


class Observer:
    def __init__(self, options: Options, workers: Workers, watcher: Watcher) -> None:
        self._options, self._workers, self._watcher = options, workers, watcher
        self.tally = Tally()
        self.notices: dict[str, None] = {}
        self.fallback: str | None = None
        for member in workers.members.values():
            self.tally.register(member.info.name, member.reader.host, member.reader.gpu)
        self._progress = Progress("listing", 0)
        self._publisher: Publisher | None = None
        self._last_paths: dict[tuple[str, str], str] = {}  # by worker

    @contextlib.contextmanager
    def published(self, client: Client) -> Iterator[None]:
        """Show the run on the dashboard, from its start to however it ends."""
        self._publisher = Publisher(client, self.tally, self._options.sources, self._workers.setup.engine)
        self._publish("running")
        try:
            yield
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
        if self._publisher:
            self._publisher.send(state=state, error=error, **news)

    def notice(self, *texts: str) -> None:
        for text in texts:
            if text not in self.notices:
                self.notices[text] = None
                self._watcher.notice(text)

    def start_pass(self, stage: str, size: int) -> None:
        self._progress, self._last_paths = Progress(stage, size), {}
        self.tick()

    def advance(self, size: int) -> None:
        self._progress.done_bytes += size

    def tick(self) -> None:
        progress = self._progress
        progress.rows_in_flight = self._workers.rows_in_flight if progress.done_bytes < progress.total_bytes else 0
        self._watcher.progress(progress)
        if self._publisher and self._publisher.due:
            self._publish("running")

    def shard_done(self, shard: Shard, path: str, finished: Finished) -> None:
        done, progress = finished.result, self._progress
        name, reader = finished.member.info.name, finished.member.reader
        worker = self.tally.add(name, finished.assignment, done.usage, done.before, done.after, progress.stage)
        self._last_paths[reader.host, name] = path
        self.judge(worker, path, unfinished=2 * reader.lanes)  # So many may be running, or on their way here.
        self.advance(shard.stored_bytes)
        progress.rows += 0 if progress.stage in PREPARING else done.rows

    def end_pass(self) -> None:
        for key, path in self._last_paths.items():
            self.judge(self.tally.workers[key], path, unfinished=0)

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
