"""What a scheduler remembers of runs: the latest few for the page, and running totals for the metrics."""

import asyncio
import time
from collections import Counter, defaultdict, deque
from typing import Any

from tornado import web

from gdspipe._model import JsonObject
from gdspipe._report.charts import LIVE_SECONDS

_ENDED_RUNS = 16
_SILENT_SECONDS = 5  # A client sends something every second.
VIEW_SECONDS = 4  # An open page asks every second, but a browser on a busy machine is late.
Run = JsonObject


class Board:
    def __init__(self, clients: Any) -> None:
        self._clients = clients  # the scheduler's own, so it shows who is still connected
        self._runs: dict[str, Run] = {}  # in the order of their starts
        self.totals: dict[str, Counter[tuple[str, ...]]] = defaultdict(Counter)  # by measure, then by labels
        self.io_paths: dict[tuple[str, str], str] = {}
        self.last_viewed = float("-inf")

    def update(self, run: Run, spans: list[JsonObject]) -> None:
        earlier = self._runs.get(run["id"])
        if earlier and earlier["state"] != "running":
            return
        kept = earlier["spans"] if earlier else deque()
        kept.extend(spans)
        while kept and kept[0]["stop"] < run["now"] - LIVE_SECONDS:
            kept.popleft()
        self._runs[run["id"]] = run | {"spans": kept, "heard": time.monotonic()}
        self._count(run, 1)
        if earlier:
            self._count(earlier, -1)
        self.io_paths |= {(w["host"], w["name"]): w["io_path"] for w in run["workers"] if w["bytes_read"]}
        ended = sorted((one["heard"], id) for id, one in self._runs.items() if one["state"] != "running")
        for _, id in ended[:-_ENDED_RUNS]:
            del self._runs[id]

    def _count(self, run: Run, sign: int) -> None:
        for worker in run["workers"]:
            for measure in ("bytes_read", "shards", "cpu_seconds"):
                self.totals[measure][worker["host"], worker["name"]] += sign * worker[measure]
        for drive in run["drives"]:
            self.totals["drive_bytes"][drive["host"], drive["drive"]] += sign * drive["bytes_read"]
        self.totals["fallbacks"][()] += sign * bool(run["fallback"])
        for state in ("finished", "failed", "interrupted"):
            self.totals["runs"][(state,)] += sign * (run["state"] == state)

    def runs(self) -> list[Run]:
        """Newest first. One that has not ended is `running`, `waiting`, or `silent` if its client has said nothing."""
        for run in list(self._runs.values()):
            if run["state"] == "running" and run["client"] not in self._clients:
                self.update(
                    run | {"state": "interrupted", "error": "Its client was killed, or lost the scheduler."}, []
                )
        return [_as_of_now(run) for run in reversed(self._runs.values())]

    async def seen(self) -> None:
        """If a page is open, wait until it has asked again."""
        last = self.last_viewed
        while self.last_viewed == last and time.monotonic() - last < VIEW_SECONDS:
            await asyncio.sleep(0.05)


def _as_of_now(run: Run) -> Run:
    if run["state"] != "running":
        return run | {"has_ended": True}
    age = time.monotonic() - run["heard"]
    state = "silent" if age > _SILENT_SECONDS else "waiting" if run["progress"]["waiting_for"] else "running"
    return run | {"has_ended": False, "state": state, "age": age, "now": run["now"] + age}


class Page(web.RequestHandler):
    """The page at /gdspipe. It is plain Tornado, so it is there without Bokeh too."""

    def initialize(self, board: Board, pages: list[str]) -> None:
        self._board, self._pages = board, pages

    def get(self) -> None:
        from gdspipe._report.live import live_page  # Jinja is loaded only if someone looks.

        self._board.last_viewed = time.monotonic()
        self.set_header("Cache-Control", "no-store")
        self.write(live_page(self._board.runs(), self.get_argument("run", None), self._pages))
