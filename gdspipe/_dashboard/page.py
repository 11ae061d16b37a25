"""The page at /gdspipe. It is plain Tornado, so it is there without Bokeh too."""

from __future__ import annotations

from typing import Any

from tornado import web

from gdspipe._dashboard.board import Board
from gdspipe._runtime import dask_internals

NAME = "gdspipe"


class _Page(web.RequestHandler):
    def initialize(self, board: Board, pages: list[str]) -> None:
        self._board, self._pages = board, pages

    def get(self) -> None:
        from gdspipe._report.html import live_page

        self.set_header("Cache-Control", "no-store")
        self.write(live_page(self._board.shown(), self._pages))


def install(scheduler: Any, board: Board) -> None:
    dask_internals.add_page(scheduler, NAME, _Page, board=board)
