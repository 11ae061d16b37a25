"""The page at /gdspipe. It is plain Tornado, so it is there without Bokeh too."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any

from tornado import web

if TYPE_CHECKING:
    from gdspipe._dashboard.board import Board

NAME = "gdspipe"


class _Page(web.RequestHandler):
    def initialize(self, board: Board, pages: list[str]) -> None:
        self._board, self._pages = board, pages

    def get(self) -> None:
        from gdspipe._report.html import live_page

        self.set_header("Cache-Control", "no-store")
        self.write(live_page(self._board.shown(), self._pages))


def install(scheduler: Any, board: Board) -> None:
    prefix, pages = "", [NAME]
    for application in scheduler.http_application.applications:
        with contextlib.suppress(AttributeError, LookupError):  # Dask has no public way into its navigation bar
            prefix = application.prefix
            pages = application.applications["/status"].application.handlers[0]._func.args[1]["pages"]
            pages.insert(1, NAME)
    scheduler.http_application.add_handlers(".*$", [(f"{prefix}/{NAME}", _Page, {"board": board, "pages": pages})])
