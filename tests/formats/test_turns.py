"""Tasks that inspect files run one at a time, unless their files are slow. The clock and the disk are made up."""

import threading
from types import SimpleNamespace

import pytest

from gdspipe._formats import inspection

QUICK, SLOW = 100e-6, 2e-3


@pytest.fixture
def files_in_turn(monkeypatch):
    """Go through files that take these seconds each, and count those during which no other task could start."""

    def go_through(seconds, first_cold=None):
        now, blocks, in_turn, turn = 0.0, 0, 0, threading.Lock()
        monkeypatch.setattr(inspection, "_turn", turn)
        monkeypatch.setattr(inspection, "time", SimpleNamespace(monotonic=lambda: now))
        monkeypatch.setattr(inspection, "_blocks_read", lambda: blocks)
        for place in inspection._taking_turns(range(len(seconds))):
            in_turn += turn.locked()
            now += seconds[place]
            blocks += first_cold is not None and place >= first_cold
        assert not turn.locked()
        return in_turn

    return go_through


@pytest.mark.parametrize("place", [0, 1, 100, 1998])
def test_one_long_pause_does_not_end_a_turn(files_in_turn, place):
    seconds = [QUICK] * 2000
    seconds[place] = 0.5
    assert files_in_turn(seconds) == 2000


def test_slow_files_soon_let_the_other_tasks_start(files_in_turn):
    assert files_in_turn([SLOW] * 2000) < 50
    assert files_in_turn([0.1] * 2000) < 10


def test_reading_from_a_disk_lets_the_other_tasks_start(files_in_turn):
    assert 500 < files_in_turn([QUICK] * 2000, first_cold=500) <= 516


def test_a_task_that_hangs_does_not_stop_the_others(monkeypatch):
    monkeypatch.setattr(inspection, "_turn", threading.Lock())
    monkeypatch.setattr(inspection, "_STUCK_SECONDS", 0.01)
    hanging = inspection._taking_turns("ab")
    next(hanging)
    assert list(inspection._taking_turns("cd")) == ["c", "d"]
    assert inspection._turn.locked()
