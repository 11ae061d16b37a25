"""Tell the scheduler how a run is going, without ever waiting for it."""

import asyncio
import concurrent.futures
import contextlib
import time
import uuid
from collections.abc import Sequence
from typing import Any

import distributed

from gdspipe._dashboard.board import Board, Page
from gdspipe._model import JsonObject
from gdspipe._report.tally import Tally
from gdspipe._runtime import dask_internals

_INTERVAL = 0.5


def receive(run: JsonObject, spans: list[JsonObject], dask_scheduler: Any) -> None:
    """Runs on the scheduler. The first update installs the page, so a scheduler needs no restart or plugin."""
    board = dask_scheduler.extensions.get("gdspipe")
    if board is None:
        from gdspipe._dashboard import metrics

        board = dask_scheduler.extensions["gdspipe"] = Board(dask_scheduler.clients)
        dask_internals.add_page(dask_scheduler, "gdspipe", Page, board=board)
        metrics.install(board)
    board.update(run, spans)


class Publisher:
    def __init__(self, client: distributed.Client, tally: Tally, sources: Sequence[str], engine: str) -> None:
        self._client, self._tally = client, tally
        self._run = {"id": uuid.uuid4().hex, "client": client.id, "sources": list(sources), "engine": engine}
        self._in_order = asyncio.Lock()
        self._sending: concurrent.futures.Future[None] | None = None
        self._sent_at, self._spans_sent = 0.0, 0

    @property
    def due(self) -> bool:
        """A slow scheduler gets fewer updates, not a queue of them."""
        return time.monotonic() - self._sent_at >= _INTERVAL and not (self._sending and not self._sending.done())

    def send(self, **status: Any) -> None:
        spans = self._tally.timeline[self._spans_sent :]
        self._sent_at, self._spans_sent = time.monotonic(), self._spans_sent + len(spans)
        if self._client.status == "running":
            update = self._deliver(self._run | self._tally.summary() | status, spans)
            self._sending = asyncio.run_coroutine_threadsafe(update, self._client.loop.asyncio_loop)

    async def _deliver(self, run: JsonObject, spans: list[JsonObject]) -> None:
        async with self._in_order:
            with contextlib.suppress(Exception):  # A fault of the dashboard must never fail the run.
                await dask_internals.on_scheduler(self._client, receive, run, spans)

    def flush(self) -> None:
        """For a client that is about to close."""
        concurrent.futures.wait([self._sending] if self._sending else [], timeout=1)
