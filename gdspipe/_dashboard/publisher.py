"""Tell the scheduler how a run is going, without ever waiting for it."""

import asyncio
import concurrent.futures
import contextlib
import queue
import time
import uuid
from typing import Any

import distributed

from gdspipe._dashboard.board import VIEW_SECONDS, Board, Page
from gdspipe._model import JsonObject
from gdspipe._runtime import dask_internals

_BEAT_SECONDS = 1


def receive(run: JsonObject, spans: list[JsonObject], dask_scheduler: Any) -> None:
    """Runs on the scheduler. The first update installs the page, so a scheduler needs no restart or plugin."""
    board = dask_scheduler.extensions.get("gdspipe")
    if board is None:
        from gdspipe._dashboard import metrics

        board = dask_scheduler.extensions["gdspipe"] = Board(dask_scheduler.clients)
        dask_internals.add_page(dask_scheduler, "gdspipe", Page, board=board)
        metrics.install(board)
    board.update(run, spans)


async def _let_viewers_see(dask_scheduler: Any) -> None:
    await dask_scheduler.extensions["gdspipe"].seen()


class Publisher:
    """Sends from the client's own thread. While the run's thread is busy it repeats itself, to show that it lives."""

    def __init__(self, client: distributed.Client, about: JsonObject, started: float) -> None:
        self._client, self._started = client, started
        self._about = about | {"id": uuid.uuid4().hex, "client": client.id}
        self._offers: queue.SimpleQueue[tuple[JsonObject, list[JsonObject]]] = queue.SimpleQueue()
        self._offered = asyncio.Event()
        self._sending: concurrent.futures.Future[None] | None = None

    def offer(self, run: JsonObject, spans: list[JsonObject]) -> None:
        """A slow scheduler gets fewer updates, not a queue of them. The last is the one that is not `running`."""
        if self._client.status == "running":
            self._offers.put((run, spans))
            self._client.loop.add_callback(self._offered.set)
            self._sending = self._sending or dask_internals.in_background(self._client, self._send())

    async def _send(self) -> None:
        run = {"state": "running"}
        while run["state"] == "running" and self._client.status == "running":
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._offered.wait(), _BEAT_SECONDS)
            self._offered.clear()
            spans = []
            while not self._offers.empty():
                run, more = self._offers.get()
                spans += more
            update = run | self._about | {"now": time.monotonic() - self._started}
            with contextlib.suppress(Exception):  # A fault of the dashboard must never fail the run.
                await dask_internals.on_scheduler(self._client, receive, update, spans)

    def flush(self, *, until_seen: bool) -> None:
        """For a client that is about to close. If its scheduler goes too, an open page gets a moment to see the end."""
        patience = VIEW_SECONDS if until_seen else 1
        if self._sending and concurrent.futures.wait([self._sending], patience).done and until_seen:
            seen = dask_internals.on_scheduler(self._client, _let_viewers_see)
            concurrent.futures.wait([dask_internals.in_background(self._client, seen)], patience)
