"""Planning is pure."""

import copy
from pathlib import Path

import pyarrow as pa

from gdspipe._formats.reading import Findings
from gdspipe._journal import Journal
from gdspipe._model import Contents, Copy, Group, Layout, Piece, SourceFile
from gdspipe._placement import Route
from gdspipe._plan.catalog import Catalog
from gdspipe._plan.matching import Snapshot
from gdspipe._plan.options import Options
from gdspipe._plan.planner import Planner


def test_a_plan_needs_no_file_and_leaves_the_journal_alone():
    def listed(*sizes):
        files = [
            SourceFile(f"/nowhere/{n}.parquet", f"{n}.parquet", size, (Copy("", 1),)) for n, size in enumerate(sizes)
        ]
        return Snapshot(files, [(Route("host", "nvme0n1", ()),)] * len(files), ["host"], 1)

    def planned(snapshot):
        planner = Planner(options, snapshot, journal, {}, None)
        layout, ids = Layout("parquet", schema=pa.schema([("n", pa.int64())])), planner.files_to_inspect()
        contents = {
            id: Contents(layout, 0, (Group(1, 100, 100),) * (planner.files[id].size // 100), True) for id in ids
        }
        return planner.first_plan(Catalog(planner.files, options.read, contents), {})

    options, journal = Options(("/nowhere",), Path("/nowhere/out"), shard_size=200), Journal()
    change = planned(listed(400, 100)).update.change
    assert [shard.pieces for shard in change.shards] == [(Piece(0, 0, 2),), (Piece(0, 2),), (Piece(1),)]
    assert vars(journal) == vars(Journal())

    journal.change(change)
    before = copy.deepcopy(vars(journal))
    change = planned(listed(400, 200)).update.change
    assert (change.dropped, [(shard.ordinal, shard.pieces) for shard in change.shards]) == ([2], [((3,), (Piece(2),))])
    assert vars(journal) == before


def test_a_resumed_file_is_cut_again_by_its_own_size():
    file = SourceFile("/nowhere/a.csv", "a.csv", 100 << 30, (Copy("", 1),))
    snapshot, journal = Snapshot([file], [(Route("host", "nvme0n1", ()),)], ["host"], 8), Journal()
    options, layout = Options(("/nowhere",), Path("/nowhere/out")), Layout("csv", schema=pa.schema([("n", pa.int64())]))
    catalog = Catalog({0: file}, options.read, {0: Contents(layout, cuttable=True)})
    for _ in range(2):
        plan = (planner := Planner(options, snapshot, journal, {}, None)).first_plan(catalog, {})
        journal.change(plan.update.change)
    again = planner.next_plan(plan, journal, catalog, Findings({0: file}))
    assert len(again.update.change.shards) == len(journal.shards) == 200
