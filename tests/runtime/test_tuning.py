import gc

import pytest

from gdspipe._runtime.tuning import seldom_collecting


@pytest.fixture(autouse=True)
def thresholds_put_back():
    before = gc.get_threshold()
    yield
    gc.set_threshold(*before)


def test_two_threads_that_overlap_leave_the_garbage_collector_as_it_was():
    gc.set_threshold(500, 7, 9)
    first, second = seldom_collecting(), seldom_collecting()
    first.__enter__()
    second.__enter__()
    assert gc.get_threshold()[0] > 500
    first.__exit__(None, None, None)
    second.__exit__(None, None, None)
    assert gc.get_threshold() == (500, 7, 9)


@pytest.mark.parametrize("chosen", [0, 1_000_000])
def test_a_program_that_collects_seldom_or_never_keeps_its_setting(chosen):
    gc.set_threshold(chosen)
    with seldom_collecting():
        assert gc.get_threshold()[0] == chosen
    assert gc.get_threshold()[0] == chosen
