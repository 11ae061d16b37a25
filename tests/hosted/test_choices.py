"""The pure choices behind hosted parts: which drive, which rows move, and which rows a rank reads."""

import itertools
import math
from collections import Counter

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gdspipe import UsageError
from gdspipe._datasets.hosted import HostedPart
from gdspipe._loader.shares import Sighting, share_out
from gdspipe._output.drives import nearest, on_data_drives
from gdspipe._plan.balance import rebalance
from gdspipe._topology import Sysroot, read_host
from tests.loader.parts import write
from tests.topology.machine import Machine


def test_a_worker_writes_to_the_drives_nearest_its_gpu_and_never_to_a_missing_one(tmp_path):
    box = Machine(tmp_path)
    box.mount("/near", "xfs", box.nvme("nvme0", box.NEAR))
    box.mount("/far", "xfs", box.nvme("nvme1", box.FAR))
    host = read_host(Sysroot(box.root))
    storages = on_data_drives(host, ["/near/a", "/near/b", "/far/a", "/missing/a"])
    assert [nearest(storages, gpu) for gpu in box.GPUS] == [["/near/a", "/near/b"], ["/far/a"]]
    assert nearest(storages, None) == ["/near/a", "/near/b", "/far/a"]
    assert list(on_data_drives(host, ["/missing/a"])) == ["/missing/a"]


@given(
    st.lists(st.tuples(st.sampled_from("abc"), st.integers(1, 5000)), min_size=1, max_size=30),
    st.fixed_dictionaries({host: st.integers(1, 4) for host in "abcd"}),
)
def test_only_the_surplus_moves_and_few_parts_are_cut(parts, workers):
    def rows_by_host(pieces):
        return sum((Counter({host: rows}) for host, rows in pieces), Counter())

    changes = rebalance(parts, workers)
    after = [piece for place, part in enumerate(parts) for piece in changes.get(place, [part])]
    assert all(sum(rows for _, rows in pieces) == parts[place][1] for place, pieces in changes.items())
    assert all(rows for _, rows in after) and len(after) - len(parts) < 2 * len(workers)
    was, now = rows_by_host(parts), rows_by_host(after)
    fair = {host: was.total() * count / sum(workers.values()) for host, count in workers.items()}
    assert all(abs(now[host] - fair[host]) < 1 for host in workers)
    moved = sum(rows for place, pieces in changes.items() for host, rows in pieces if host != parts[place][0])
    assert moved == (was - now).total() <= sum(max(0, was[host] - math.floor(fair[host])) for host in workers)
    assert not rebalance(after, workers)


def test_shares_within_one_percent_are_left_alone():
    assert not rebalance([("a", 1010), ("b", 2000)], {"a": 1, "b": 2})
    assert rebalance([("a", 1015), ("b", 2000)], {"a": 1, "b": 2}) == {0: [("a", 1005), ("b", 10)]}


def part(host, drive, rows):
    return HostedPart("part.parquet", host, f"/{drive}/{host}{rows}.parquet", 1, rows)


def test_a_rank_reads_its_nearest_drive_as_far_as_the_counts_allow():
    parts = [part("a", "near", 70), part("a", "far", 30), part("b", "near", 100)]
    ranks = [
        Sighting(0, "a", {"b": "x"}, {"/near": 5, "/far": 1}),
        Sighting(1, "b", {"a": "x"}, {}),
        Sighting(2, "a", {"b": "x"}, {"/near": 1, "/far": 5}),
    ]
    found = [dict(zip(share.pools, share.rows, strict=True)) for share in share_out("out", parts, ranks)]
    assert found == [
        {("/near/a70.parquet",): range(50, 70), ("/far/a30.parquet",): range(30)},
        {("/near/b100.parquet",): range(100)},
        {("/near/a70.parquet",): range(50), ("/far/a30.parquet",): range(0)},
    ]


def test_a_host_that_has_ranks_but_no_parts_is_refused():
    with pytest.raises(UsageError, match="b has ranks, but no part of out"):
        share_out("out", [part("a", "near", 9)], [Sighting(0, "a", {}, {}), Sighting(1, "b", {"a": "x"}, {})])


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    pytest.importorskip("torch")
    from gdspipe._loader.dataset import open_dataset

    paths = sorted(map(str, write(tmp_path_factory.mktemp("data"), [70, 1, 100, 29, 33]).iterdir()))
    return open_dataset(paths, pa.schema([]), {"id": "id"})


@given(st.lists(st.tuples(st.sampled_from("ab"), st.sampled_from("xy")), min_size=5, max_size=5), st.data())
def test_every_rank_has_equally_many_batches_and_each_row_comes_once(dataset, places, choices):
    from gdspipe._loader.schedule import HostSchedule, Settings

    sizes = Counter()
    for group in dataset.row_groups:
        sizes[group.part.path] += group.rows
    parts = [
        HostedPart("p", host, path, 1, rows) for (host, _), (path, rows) in zip(places, sizes.items(), strict=True)
    ]
    hosts = [*{host: None for host, _ in places}] * choices.draw(st.integers(1, 3))
    far = {part.path: drive for part, (_, drive) in zip(parts, places, strict=True)}

    class Placed(HostedPart):
        drive = property(lambda self: far[self.path])

    ranks = [Sighting(n, host, {}, {"x": n % 3, "y": 1}) for n, host in enumerate(hosts)]
    shares = share_out("out", [Placed(*part) for part in parts], ranks)
    size = choices.draw(st.integers(2, 90))
    try:
        schedule = HostSchedule(dataset.row_groups, Settings(size, True, 3, len(ranks), False, 300), shares)
    except UsageError:
        assert min(share.size for share in shares) * size < max(share.size for share in shares)
        return
    read = Counter()
    for rank, host in enumerate(hosts):
        edges = [schedule.boundary(rank, batch) for batch in range(schedule.batches + 1)]
        assert all(0 < stop - start <= size for start, stop in itertools.pairwise(edges))
        windows = schedule.windows(1, rank, 0)
        assert sum(window.rows for window in windows) == edges[-1] == shares[rank].size
        for piece in (piece for window in windows for piece in window.pieces):
            assert any(part.path == piece.group.part.path and part.host == host for part in parts)
            read.update((piece.group.part.path, piece.group.index, row) for row in range(piece.start, piece.stop))
    assert len(read) == read.total() == 233
