"""How far a run has come, how fast it is reading, and how long it will take."""

import time
from collections import Counter, deque
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from gdspipe._model import JsonObject
from gdspipe._proof.usage import SoFar
from gdspipe._report.charts import RECENT_SECONDS, Span, recent_rate
from gdspipe._report.watch import Progress

_BEFORE_THE_END = 0.99  # A run is never shown as complete until it is.


class Place(NamedTuple):
    host: str
    worker: str
    drive: str


class Task(NamedTuple):
    place: Place
    size: int  # its part of the pass's bytes
    so_far: SoFar


class Pace:
    """A job is a number of passes. Each takes an equal share of what is left, so progress never goes back."""

    def __init__(self) -> None:
        self.started = time.monotonic()
        self.phase, self.passes_left = "start", 0
        self.shards_reused = 0
        self._passes_begun = self._total = self._done = self._rows = 0
        self._fraction = self._pass_start = self._pass_width = self._pass_began = 0.0
        self._origin: tuple[float, float] | None = None  # the time and the fraction at which the first pass began
        self._tasks: Mapping[int, Task] = {}
        self._shards: Counter[tuple[str, str]] = Counter()  # those of this pass, by host and worker
        self._counted: Counter[tuple[Place, int]] = Counter()  # the bytes of each task that are in a span, or `_new`
        self._new: Counter[Place] = Counter()
        self._last_read: dict[Place, float] = {}
        self._recent: deque[Span] = deque()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    def expect(self, passes: int, shards_reused: int, share_reused: float) -> None:
        self.passes_left = passes
        if not self._origin:
            self.shards_reused, self._fraction = shards_reused, share_reused * _BEFORE_THE_END

    def start_phase(self, name: str) -> None:
        """One that has no size."""
        self.phase, self._total, self._done, self._tasks = name, 0, 0, {}

    def start_pass(self, name: str, size: int, rows_before: int | None) -> None:
        """`rows_before` are those that it need not read, or None if it does not read the source."""
        self.start_phase(name)
        self._total, self._rows = size, self._rows if rows_before is None else rows_before
        self._pass_start, self._pass_began = self._fraction, self.seconds
        self._pass_width = (_BEFORE_THE_END - self._fraction) / (self.passes_left or 2)
        self._passes_begun, self.passes_left = self._passes_begun + 1, max(0, self.passes_left - 1)
        self._origin = self._origin or (self._pass_began, self._fraction)
        self._shards.clear()
        self._counted.clear()

    def advance(self, size: int) -> None:
        self._done += size
        self._move_to(self._done)

    def finish(self, key: int, task: Task) -> None:
        self._count(key, task)
        del self._counted[task.place, key]
        self._shards[task.place[:2]] += 1
        self._rows += task.so_far.rows
        self.advance(task.size)

    def _count(self, key: int, task: Task) -> None:
        if (more := task.so_far.bytes_read - self._counted[task.place, key]) > 0:
            self._counted[task.place, key] += more
            self._new[task.place] += more

    def _move_to(self, done: float) -> None:
        if self._total:
            self._fraction = max(self._fraction, self._pass_start + self._pass_width * min(1, done / self._total))

    def update(self, underway: Mapping[int, Task]) -> list[Span]:
        """Returns what has been read since the last update, as one span for each place."""
        self._tasks, now, spans = underway if self._total else {}, self.seconds, []
        for key, task in self._tasks.items():
            self._count(key, task)
        for place, size in self._new.items():
            start = max(self._last_read.get(place, self._origin[0] if self._origin else 0), now - RECENT_SECONDS / 2)
            spans.append(place._asdict() | {"start": start, "stop": now, "bytes_read": size})
            self._last_read[place] = now
        self._new.clear()
        self._recent += spans
        while self._recent and self._recent[0]["stop"] < now - RECENT_SECONDS:
            self._recent.popleft()
        return spans

    def progress(self, waiting_for: str | None) -> Progress:
        done = self._done + round(sum(task.size * task.so_far.share for task in self._tasks.values()))
        self._move_to(done)
        now, left = self.seconds, None
        if self._origin and self._fraction > self._origin[1] and not waiting_for:
            left = (now - self._origin[0]) * (1 - self._fraction) / (self._fraction - self._origin[1])
            left = max(left, (now - self._pass_began) * (self._total - done) / done) if done else left
        return Progress(
            phase=self.phase,
            fraction=self._fraction,
            seconds_left=left,
            pass_number=self._passes_begun,
            passes=self._passes_begun + self.passes_left,
            done_bytes=done,
            total_bytes=self._total,
            rows=self._rows + sum(task.so_far.rows for task in self._tasks.values()),
            bytes_per_second=recent_rate(self._recent, now, self.reading_since),
            waiting_for=waiting_for,
        )

    @property
    def reading_since(self) -> float:
        return self._origin[0] if self._origin else 0.0

    def unfinished(self) -> JsonObject:
        """What a report's figures lack: the shards of this pass by worker, and the bytes of the tasks under way."""
        tasks: Iterable[Task] = self._tasks.values()
        return {
            "shards": [[*worker, count] for worker, count in self._shards.items()],
            "tasks": [task.place._asdict() | {"bytes_read": task.so_far.bytes_read} for task in tasks],
        }
