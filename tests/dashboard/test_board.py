"""A local cluster ends with its run, but not before an open page has shown that end. The clock is made up."""

import asyncio
from types import SimpleNamespace

import pytest

from gdspipe._dashboard import board


@pytest.mark.parametrize(
    ("last_view", "next_view", "leaves_at"),
    [(-0.5, 0.5, 0.5), (-1, 2, 2), (-2.5, 0.5, 0.5), (-1, None, 3), (-60, None, 0), (float("-inf"), None, 0)],
    ids=["on time", "late", "overdue already", "just closed", "long closed", "never opened"],
)
def test_it_waits_for_a_page_that_is_open_even_if_that_is_late(monkeypatch, last_view, next_view, leaves_at):
    runs, now = board.Board({}), 0.0
    runs.last_viewed = last_view

    async def sleep(seconds):
        nonlocal now
        now += seconds
        if next_view is not None and now >= next_view:
            runs.last_viewed = now

    monkeypatch.setattr(board, "time", SimpleNamespace(monotonic=lambda: now))
    monkeypatch.setattr(board, "asyncio", SimpleNamespace(sleep=sleep))
    asyncio.run(runs.seen())
    assert now == pytest.approx(leaves_at, abs=0.1)
