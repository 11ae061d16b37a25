"""What a scheduler remembers of runs: the latest few for the page, and running totals for the metrics."""

from collections import Counter, defaultdict, deque
from typing import Any

from tornado import web

from gdspipe._model import JsonObject

_RUNS, _SPANS = 16, 20_000
Run = JsonObject


class Board:
    def __init__(self, clients: Any) -> None:
        self._clients = clients  # the scheduler's own, so it shows who is still connected
        self._runs: dict[str, Run] = {}
        self.totals: dict[str, Counter[tuple[str, ...]]] = defaultdict(Counter)  # by measure, then by labels
        self.io_paths: dict[tuple[str, str], str] = {}

    def update(self, run: Run, spans: list[JsonObject]) -> None:
        earlier = self._runs.pop(run["id"], None)
        self._runs[run["id"]] = run | {"spans": earlier["spans"] if earlier else deque(maxlen=_SPANS)}
        self._runs[run["id"]]["spans"].extend(spans)
        self._count(run, 1)
        if earlier:
            self._count(earlier, -1)
        self.io_paths |= {(w["host"], w["name"]): w["io_path"] for w in run["workers"] if w["bytes_read"]}
        ended = [id for id, one in self._runs.items() if self._state(one) != "running"]
        for id in ended[:-_RUNS]:
            del self._runs[id]

    def _count(self, run: Run, sign: int) -> None:
        for worker in run["workers"]:
            for measure in ("bytes_read", "shards", "cpu_seconds"):
                self.totals[measure][worker["host"], worker["name"]] += sign * worker[measure]
        for drive in run["drives"]:
            self.totals["drive_bytes"][drive["host"], drive["drive"]] += sign * drive["bytes_read"]
        self.totals["fallbacks"][()] += sign * bool(run["fallback"])
        for state in ("finished", "failed"):
            self.totals["runs"][(state,)] += sign * (run["state"] == state)

    def _state(self, run: Run) -> str:
        return "abandoned" if run["state"] == "running" and run["client"] not in self._clients else run["state"]

    def shown(self) -> list[Run]:
        """Those that are running, or else the last that ended."""
        runs = [run | {"state": self._state(run)} for run in self._runs.values()]
        return sorted((run for run in runs if run["state"] == "running"), key=lambda run: run["id"]) or runs[-1:]


class Page(web.RequestHandler):
    """The page at /gdspipe. It is plain Tornado, so it is there without Bokeh too."""

    def initialize(self, board: Board, pages: list[str]) -> None:
        self._board, self._pages = board, pages

    def get(self) -> None:
        from gdspipe._report.html import live_page

        self.set_header("Cache-Control", "no-store")
        self.write(live_page(self._board.shown(), self._pages))
