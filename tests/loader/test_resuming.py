"""A loader's state, on the same ranks and on others."""

import itertools
import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gdspipe._errors import GdspipeError, UsageError
from tests.loader.parts import COLUMNS, flat, ids, write

torch = pytest.importorskip("torch", reason="needs the torch extra")

from gdspipe.torch import Loader  # noqa: E402

STORED = Path(__file__).parents[1] / "stored"


@pytest.mark.parametrize("taken", [0, 1, 4, 8, 9])
def test_a_state_resumes_exactly_on_another_rank_and_copy(data, tmp_path, device, taken):
    def make(folder, rank):
        loader = Loader(folder, 12, COLUMNS, rank=rank, world_size=2, device=device, buffer_size="2kB")
        loader.set_epoch(3)
        return loader

    first = make(data, 0)
    batches = iter(first)
    for _ in range(taken):
        next(batches)
    state = json.loads(json.dumps(first.state_dict()))
    whole = ids(make(data, 1))
    resumed = make(shutil.copytree(data, tmp_path / "copy"), 1)
    resumed.set_epoch(0)
    resumed.load_state_dict(state)
    resumed.set_epoch(3)
    assert resumed.state_dict() == state
    assert ids(resumed) == whole[taken:]
    resumed.set_epoch(3)
    assert ids(resumed) == whole


def test_another_epoch_starts_at_its_beginning(data):
    loader = Loader(data, 50, COLUMNS)
    next(iter(loader))
    loader.load_state_dict(loader.state_dict())
    loader.set_epoch(1)
    assert sorted(flat(ids(loader))) == list(range(200))


def test_only_the_parts_near_the_place_are_read(tmp_path):
    """Resuming skips what is done, and prefetching is bounded: a missing part is noticed only when it is due."""
    loader = Loader(write(tmp_path, [10] * 8), 10, COLUMNS, shuffle=False, buffer_size=1)
    loader.load_state_dict({**loader.state_dict(), "batches": 2})
    for index in (0, 1):
        (tmp_path / f"part-{index:03}.parquet").unlink()
    (tmp_path / "part-005.parquet").rename(tmp_path / "away")
    (tmp_path / "part-007.parquet").rename(tmp_path / "back")
    batches = iter(loader)
    assert ids([next(batches)]) == [list(range(20, 30))]
    (tmp_path / "back").rename(tmp_path / "part-007.parquet")
    assert flat(ids([next(batches), next(batches)])) == list(range(30, 50))
    with pytest.raises(GdspipeError, match=r"part-005\.parquet changed or went away"):
        next(batches)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "seed=0, not 1"),
        ({"rank": 0, "world_size": 2, "shuffle": False}, "shuffle=True, not False"),
        ({}, "other files"),
    ],
)
def test_a_state_of_another_loader_is_refused(data, tmp_path, change, message):
    other = Loader(data if change else write(tmp_path, [200]), 8, COLUMNS, **change)
    with pytest.raises(UsageError, match=message):
        other.load_state_dict(Loader(data, 8, COLUMNS).state_dict())
    with pytest.raises(UsageError, match="not a state"):
        other.load_state_dict({})


def world(folder, size, batch_size, state=None, **options):
    loaders = [Loader(folder, batch_size, COLUMNS, rank=rank, world_size=size, **options) for rank in range(size)]
    for loader in loaders if state else ():
        loader.load_state_dict(json.loads(json.dumps(state)))
    return loaders


@settings(max_examples=40)
@given(
    sizes=st.lists(st.integers(0, 60), min_size=1, max_size=4).filter(lambda sizes: sum(sizes) >= 5),
    stints=st.lists(st.tuples(st.integers(1, 5), st.integers(0, 5)), min_size=2, max_size=4),
    shuffle=st.booleans(),
    drop_last=st.booleans(),
    buffer_size=st.sampled_from([1, 2000, 10**6]),
)
@pytest.mark.filterwarnings("ignore:.*yields nothing")
def test_an_epoch_has_each_row_once_however_often_its_ranks_change(
    tmp_path_factory, device, sizes, stints, shuffle, drop_last, buffer_size
):
    options = {"shuffle": shuffle, "drop_last": drop_last, "buffer_size": buffer_size}
    folder, total = write(tmp_path_factory.mktemp("parts"), sizes), sum(sizes)
    seen, state, widest = [], None, 0
    for place, (size, steps) in enumerate(stints, 1):
        batch_size = 2 + 6 // size
        if not options["drop_last"] and 0 < total - len(seen) < size:
            with pytest.raises(UsageError, match="left in the epoch cannot give"):
                world(folder, size, batch_size, state, **options)
            return
        loaders = world(folder, size, batch_size, state, device=device, **options)
        ranks = [ids(itertools.islice(loader, None if place == len(stints) else steps)) for loader in loaders]
        state, widest = loaders[0].state_dict(), max(widest, size * batch_size)
        assert len({*map(len, ranks)}) == 1
        assert all(loader.state_dict() == state for loader in loaders)
        assert all((batch_size if options["drop_last"] else 1) <= len(batch) <= batch_size for batch in flat(ranks))
        seen += flat(flat(ranks))
    assert len(seen) == len(set(seen))
    assert total - len(seen) < (widest if options["drop_last"] else 1)


@pytest.mark.parametrize("taken", [0, 3, 9])
def test_the_epoch_after_a_change_of_ranks_is_an_ordinary_one(data, taken):
    before = Loader(data, 12, COLUMNS, rank=0, world_size=2)
    before.set_epoch(4)
    assert len(list(itertools.islice(before, taken))) == taken
    resumed, fresh = world(data, 3, 8, before.state_dict())[1], world(data, 3, 8)[1]
    resumed.set_epoch(4)
    assert len(list(resumed)) == 9 - taken
    fresh.set_epoch(5)
    assert ids(resumed) == ids(fresh)
    assert resumed.state_dict() == fresh.state_dict()


def test_a_state_taken_after_a_change_of_ranks_resumes_exactly(data):
    before = Loader(data, 12, COLUMNS, buffer_size="2kB")
    next(iter(before))
    changed = world(data, 2, 5, before.state_dict(), buffer_size="2kB")[1]
    batches = iter(changed)
    next(batches)
    state = changed.state_dict()
    assert ids(world(data, 2, 5, state, buffer_size="2kB")[1]) == ids(batches)
    with pytest.raises(UsageError, match="batch_size=5, not 6"):
        world(data, 2, 6, state, buffer_size="2kB")


def test_a_stored_state_of_version_1_resumes():
    """The first release wrote it after one batch, and then yielded the ids below. Never make it again."""
    state = json.loads((STORED / "loader_state_v1.json").read_text())

    def rest(batch_size, **place):
        loader = Loader(STORED / "v1" / "train", batch_size, {"id": "id"}, seed=5, **place)
        loader.load_state_dict(state)
        return [batch["id"].tolist() for batch in loader]

    assert rest(1) == [[1], [3], [4]]
    assert [rest(2, rank=rank, world_size=2) for rank in (0, 1)] == [[[1, 3]], [[4]]]
