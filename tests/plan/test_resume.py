"""Repeating a command after its source files have changed."""

import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gdspipe
from gdspipe import GdspipeError, UsageError
from gdspipe._runtime.cluster import start_local
from tests.support import read_output

BROKEN = "1,too,many\n"


def told(report, *words):
    return any(all(word in notice for word in words) for notice in report.notices)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_new_changed_and_deleted_files_of_one_pack(data_on_each_engine, suffix):
    data = data_on_each_engine
    for place, name in enumerate("bcde"):
        data.put(f"{name}.{suffix}", range(10 * place, 10 * place + 3))
    assert data.run().shards == 1
    data.remove(f"b.{suffix}")
    data.remove(f"d.{suffix}")
    data.put(f"c.{suffix}", [100, 101])
    data.put(f"a.{suffix}", [200])
    report = data.run()
    assert data.numbers() == [0, 1, 2, 100, 101, 20, 21, 22, 30, 31, 32, 200]
    assert (report.files, report.rows_read) == (5, 12)
    assert told(report, "deleted", f"b.{suffix}") and told(report, "changed", f"c.{suffix}")
    assert data.run().bytes_read == 0


def test_an_interrupted_run_keeps_its_finished_shards(data_on_each_engine):
    data = data_on_each_engine
    data.put("a.csv", range(300))
    assert not data.cut_short(3 + 4, tidy=False, shard_size=256)
    assert not (data.out / "_SUCCESS").exists()
    assert data.run(shard_size=256).shards_reused == 4
    assert data.numbers() == list(range(300))


def test_a_run_resumes_with_other_workers_and_another_shard_size(data):
    data.put("a.csv", range(300))
    data.cut_short(3 + 2, tidy=True, shard_size=256)
    kept = {part: part.stat().st_ino for part in data.parts()}
    with start_local("cpu", 2, small=True) as client:
        report = gdspipe.ingest(data.source, data.out, client=client, shard_size="1MiB")
    assert (report.shards_reused, len(kept), len(report.workers)) == (2, 2, 2)
    assert {part: part.stat().st_ino for part in kept} == kept
    assert data.numbers() == list(range(300))


def test_parts_keep_source_order_as_files_grow_and_shrink(data):
    files = {"a.csv": range(40), "b/a.csv": range(1000, 1040), "c.csv": range(2000, 2040)}
    for name, rows in files.items():
        data.put(name, rows)
    data.run(shard_size=128)
    for name, rows in [("b/a.csv", range(3000, 3200)), ("a.csv", [7]), ("b/a.csv", range(4000, 4400))]:
        files[name] = rows
        data.put(name, rows)
        data.run(shard_size=128)
        assert data.numbers() == [n for rows in files.values() for n in rows]


def test_a_file_that_keeps_growing_keeps_short_part_names(data):
    data.put("z.csv", [-1])
    for rows in range(10, 80, 10):
        data.put("a.csv", range(1000, 1000 + rows))
        data.run(shard_size=100)
    assert data.numbers() == [*range(1000, 1070), -1]
    assert max(part.name.count("-") for part in data.parts()) == 3


@pytest.mark.parametrize("then", ["mended", "deleted"])
def test_old_rows_outlive_a_broken_replacement(data, then):
    data.put("a.csv", range(100))
    data.put("b.csv", [500])
    data.run(shard_size=256)
    data.put("a.csv", range(200, 300), tail=BROKEN)
    with pytest.raises(GdspipeError, match=r"a\.csv"):
        data.run(shard_size=256)
    assert data.numbers() == [*range(100), 500]
    data.put("a.csv", range(300, 400)) if then == "mended" else data.remove("a.csv")
    data.run(shard_size=256)
    assert data.numbers() == [*(range(300, 400) if then == "mended" else range(100)), 500]


def test_a_deleted_file_that_was_half_read_is_left_out_whole(data):
    data.put("a.csv", [1])
    data.run()
    data.put("b.csv", range(100, 200), tail=BROKEN)
    with pytest.raises(GdspipeError):
        data.run(shard_size=128)
    data.remove("b.csv")
    assert told(data.run(), "left out", "b.csv")
    assert data.numbers() == [1]


def test_a_deleted_pack_mate_keeps_its_rejects_and_counts_after_a_move(data):
    options = {"on_error": "quarantine", "filter": "n <> 2"}
    data.put("a.csv", [1, 2, 3], tail="4,a,a\n")
    data.put("b.csv", [11], tail="12,b,b\n")
    data.run(**options)
    data.source = data.source.rename(data.source.with_name("elsewhere"))
    data.run(new_source="moved", **options)
    data.remove("a.csv")
    data.put("b.csv", [21])
    report = data.run(**options)
    assert data.numbers() == [1, 3, 21]
    assert [reject["text"] for reject in data.rejects()] == ["4,a,a"]
    assert (report.rows_read, report.rows_filtered, report.rows_rejected) == (5, 1, 1)


def test_a_deleted_pack_mate_keeps_its_rows_in_each_subset(data, tmp_path):
    (tmp_path / "p.yaml").write_text("version: 1\nsplit: {where: {train: n % 2 = 0, valid: n % 2 = 1}}")
    data.put("a.csv", range(4))
    data.put("b.csv", range(10, 14))
    data.run(pipeline=tmp_path / "p.yaml")
    data.put("a.csv", [20])
    data.remove("b.csv")
    data.run(pipeline=tmp_path / "p.yaml")
    assert [read_output(data.out / name)["n"].to_pylist() for name in ("train", "valid")] == [[20, 10, 12], [11, 13]]


def test_shuffled_rows_of_a_deleted_pack_mate_are_never_dropped(data, tmp_path):
    (tmp_path / "p.yaml").write_text("version: 1\nshuffle: {seed: 1}")
    data.put("a.csv", range(4))
    data.put("b.csv", range(10, 14))
    data.run(pipeline=tmp_path / "p.yaml")
    data.put("a.csv", [20])
    data.remove("b.csv")
    with pytest.raises(GdspipeError, match=r"b\.csv is gone"):
        data.run(pipeline=tmp_path / "p.yaml")
    assert sorted(data.visible()) == [0, 1, 2, 3, 10, 11, 12, 13]


def test_a_new_link_to_a_file_is_not_a_new_file(data):
    target = data.put("day1.csv", [1])
    data.run()
    (data.source / "current.csv").symlink_to(target)
    data.run()
    assert data.numbers() == [1]


def test_another_source_is_refused_until_it_is_explained(data):
    data.put("a.csv", [1])
    data.run()
    before, other = data.snapshot(), shutil.copytree(data.source, data.source.with_name("other"))
    with pytest.raises(UsageError, match="--new-source"):
        data.run(other)
    assert data.snapshot() == before
    data.run(other, new_source="more")
    data.run(other, new_source="more")
    data.run(other)
    assert data.numbers() == [1, 1]


def test_moved_files_are_not_read_again(data):
    data.put("a.csv", [1])
    data.put("sub/b.csv", [2])
    data.run(shard_size=8)
    data.source = shutil.copytree(data.source, data.source.with_name("other"), copy_function=shutil.copyfile)
    assert data.run(new_source="moved").bytes_read == 0
    data.put("a.csv", [3])
    data.run()
    assert data.numbers() == [3, 2]


def test_moved_is_refused_for_other_data(data):
    data.put("a.csv", [1])
    data.run()
    data.source = data.source.with_name("other")
    data.put("b.csv", [2, 3])
    with pytest.raises(UsageError, match="no file here"):
        data.run(new_source="moved")
    assert data.numbers() == [1]


def test_moved_means_the_last_source_and_not_its_older_namesakes(data):
    data.put("a.csv", [1])
    data.put("b.csv", [2])
    data.run()
    data.source = data.source.with_name("second")
    data.put("a.csv", [3])
    data.run(new_source="more")
    data.source = data.source.with_name("third")
    data.put("a.csv", [40])
    data.put("b.csv", [50])
    data.run(new_source="moved")
    assert data.numbers() == [1, 2, 40, 50]


def test_a_moved_file_that_was_broken_and_is_mended_is_not_doubled(data):
    data.put("a.csv", [1])
    data.run()
    data.source = data.source.rename(data.source.with_name("other"))
    data.put("a.csv", [2, 3], tail=BROKEN)
    with pytest.raises(GdspipeError):
        data.run(new_source="moved")
    data.put("a.csv", [4])
    data.run()
    assert data.numbers() == [4]


def test_a_crash_in_a_move_leaves_it_done_or_still_to_be_explained(data):
    data.put("a.csv", [1])
    data.run()
    data.source = data.source.rename(data.source.with_name("other"))
    data.cut_short(1, tidy=False, new_source="moved")
    with pytest.raises(UsageError, match="--new-source"):
        data.run()
    data.run(new_source="moved")
    assert data.numbers() == [1]


def test_new_data_is_cast_to_the_frozen_schema(data_on_each_engine):
    data = data_on_each_engine
    data.put("a.csv", "n,x,s\n1,0.5,a\n")
    data.run()
    data.put("b.csv", "s,x,n\n007,2,2\n")
    data.put("c.parquet", pa.table({"n": pa.array([3], pa.int8()), "x": pa.array([4], pa.int32())}))
    data.run()
    assert read_output(data.out) == pa.table({"n": [1, 2, 3], "x": [0.5, 2.0, 4.0], "s": ["a", "007", None]})


@pytest.mark.parametrize(
    ("name", "content", "column"),
    [
        ("b.csv", "n,x,extra\n2,1.5,new\n", "extra"),
        ("b.csv", "n,x\n2.5,1.5\n", "'n'"),
        ("b.csv", "n,x\n" + "2,1.5\n" * 300_000 + "two,1.5\n", "'n'"),
        ("b.parquet", pa.table({"n": [2.5]}), "'n'"),
        ("b.parquet", pa.table({"n": pa.array([2**63], pa.uint64())}), "'n'"),
        ("b.parquet", pa.table({"x": [2**53 + 1]}), "'x'"),
    ],
    ids=["new column", "fraction", "late text", "stored fraction", "too large", "too precise"],
)
def test_data_that_the_frozen_schema_cannot_hold_is_an_error(data, name, content, column):
    data.put("a.csv", "n,x\n1,0.5\n")
    data.run()
    data.put(name, content)
    with pytest.raises(GdspipeError, match=column):
        data.run()
    assert read_output(data.out) == pa.table({"n": [1], "x": [0.5]})
    data.remove(name)
    data.run()
    assert pq.read_table(data.out) == pa.table({"n": [1], "x": [0.5]})


def test_the_schema_may_widen_until_the_first_success(data):
    data.put("a.csv", "n\n" + "".join(f"{n}\n" for n in range(100)))
    data.cut_short(3 + 2, tidy=False, shard_size=64)
    data.put("b.csv", "n\n007\n")
    data.run(shard_size=64)
    assert data.numbers() == [*map(str, range(100)), "007"]


def test_statistics_are_frozen_by_the_first_success_and_not_before(data, tmp_path):
    (tmp_path / "p.yaml").write_text("version: 1\nsteps:\n- normalize: {columns: n}")
    options = {"pipeline": tmp_path / "p.yaml", "shard_size": 8}
    data.put("a.csv", [0])
    data.put("b.csv", [10])
    data.cut_short(4 + 1, tidy=False, **options)
    assert len(data.visible()) == 0 and (data.out / "_gdspipe/fitted").exists()
    data.put("c.csv", [20])
    data.run(**options)
    data.put("d.csv", [40])
    data.run(**options)
    assert data.numbers() == pytest.approx([-1, 0, 1, 3])


@pytest.mark.parametrize("layouts", [({"rows_per_file": 10}, {"rows_per_file": 20}), ({"shard_size": 128}, {})])
def test_a_source_that_gdspipe_rewrote_into_fewer_parts_does_not_double_rows(data, cpu_client, tmp_path, layouts):
    def copy(**options):
        gdspipe.ingest(data.out, tmp_path / "copy", client=cpu_client, engine="cpu", **options)
        return sorted(read_output(tmp_path / "copy").column(0).to_pylist())

    data.put("a.csv", range(60))
    data.run(**layouts[0])
    rows = copy()
    data.run(overwrite=True, **layouts[1])
    with pytest.raises(UsageError, match="may hold its rows again"):
        copy()
    assert copy(overwrite=True) == rows
    assert len(rows) == 60
    data.put("b.csv", range(60, 70))
    data.run(**layouts[1])
    assert len(copy()) == 70
