"""The default size of shards."""

import pyarrow as pa
import pytest

from gdspipe import Pipeline
from gdspipe._model import Contents, Group, Layout
from gdspipe._plan.cutting import cut, default_shard_size
from tests.support import read_output, write_files

MIB = 1 << 20
TEXT, GZIP = Contents(Layout("csv"), cuttable=True), Contents(Layout("csv", "gzip"))


def shards(files, lanes):
    target = default_shard_size(files, lanes)
    return list(cut([(id, size, contents, None) for id, (size, contents) in enumerate(files)], target))


def parquet(size):
    groups = (Group(1, 4 * MIB, 0),) * (size // (4 * MIB))
    return Contents(Layout("parquet", schema=pa.schema([])), groups=groups, cuttable=True)


@pytest.mark.parametrize("lanes", [2, 8, 64])
@pytest.mark.parametrize("count", [1, 3, 11, 1000])
@pytest.mark.parametrize("kind", ["text", "parquet"])
def test_a_small_job_fills_every_lane(kind, count, lanes):
    size = 2000 * MIB // count // (4 * MIB) * (4 * MIB) or 4 * MIB
    found = shards([(size, TEXT if kind == "text" else parquet(size))] * count, lanes)
    assert lanes <= len(found) <= max(4 * lanes, 12)
    assert sum(stored for _, stored in found) == size * count


def test_shards_are_neither_tiny_nor_huge():
    assert len(shards([(5 * MIB, TEXT)], 64)) == 1
    assert {stored for _, stored in shards([(100 << 30, TEXT)], 8)} == {512 * MIB}


def test_compressed_files_are_packed_by_their_unpacked_size():
    assert [len(pieces) for pieces, _ in shards([(64 * MIB, GZIP)] * 1000, 8)] == [2] * 500


def test_a_shuffle_is_cut_alike_on_any_cluster(ingest, tmp_path, monkeypatch):
    monkeypatch.setattr("gdspipe._plan.cutting._LEAST_BYTES", 1)
    source = write_files(tmp_path / "in", {"a.csv": "n,m\n" + "".join(f"{n},0\n" for n in range(4000))})
    report = ingest(source, tmp_path / "out", pipeline=Pipeline(shuffle={"seed": 1}))
    assert report.shards == 16
    assert sorted(read_output(tmp_path / "out")["n"].to_pylist()) == list(range(4000))


def test_a_very_wide_table_gets_fewer_shards_on_gpus_but_one_for_each():
    def shards(gpus, columns):
        files = [(n, 64 << 20, Contents(), None) for n in range(16)]
        return len(list(cut(files, default_shard_size([file[1:3] for file in files], 16, gpus, columns))))

    assert [shards(0, 4000), shards(1, 40), shards(1, 4000), shards(4, 4000)] == [16, 16, 2, 4]


def test_a_profile_gets_large_shards_on_gpus_unless_its_files_must_be_unpacked():
    plain, packed = ([(64 << 20, contents)] * 16 for contents in (Contents(), GZIP))
    sizes = [
        default_shard_size(files, 8, gpus, 40, is_profile=True) for files, gpus in [(plain, 1), (plain, 0), (packed, 1)]
    ]
    assert sizes == [512 * MIB, 64 * MIB, 256 * MIB]
