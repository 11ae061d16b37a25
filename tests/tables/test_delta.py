import datetime
import decimal
import itertools
import shutil

import pyarrow as pa
import pytest

from gdspipe import GdspipeError, Pipeline, UsageError, ops
from tests.support import job_notices, read_output
from tests.tables.writers import Delta, column, field

deltalake = pytest.importorskip("deltalake")
N = [column("n", "long")]
NOON = datetime.datetime(2024, 1, 1, 12, tzinfo=datetime.UTC)


def numbers(values):
    return pa.table({"n": pa.array(values, pa.int64())})


def rows(values):
    return [{"n": n} for n in values]


@pytest.mark.filterwarnings("ignore:The pyarrow engine")
@pytest.mark.parametrize("place", ["drive", "bucket"])
def test_every_version_of_a_table_that_deltalake_wrote_is_mirrored(mirror, tmp_path, place, request):
    root = tmp_path / "a table"
    days = [datetime.date(2024, 1, 1 + n % 2) for n in range(12)]
    data = pa.table({"n": range(12), "day": days, "tag": ["a/b%20", None, "007"] * 4, "at": [NOON] * 12})
    data = data.append_column("price", pa.array([decimal.Decimal(n) / 4 for n in range(12)], pa.decimal128(5, 2)))
    deltalake.write_deltalake(root, data[:6], partition_by=["day", "tag"])
    deltalake.write_deltalake(root, data[6:], mode="append")
    table = deltalake.DeltaTable(root)
    table.delete("n = 3")
    table.optimize.compact()
    table.create_checkpoint()
    table.update({"n": "n + 100"}, predicate="n = 7")
    source = request.getfixturevalue("bucket").upload(root, "t") if place == "bucket" else root
    for version in (0, 1, 2, 3, None, 1):
        expected = deltalake.DeltaTable(root, version).to_pyarrow_table().sort_by("n")
        assert mirror(source, snapshot=version, shard_size=1) == expected.to_pylist()
        assert read_output(tmp_path / "out").schema.types == expected.schema.types
    assert mirror.report.snapshots == {str(source): 1}
    with pytest.raises(GdspipeError, match=r"(?s)no version 9.*current version is 4"):
        mirror(source, snapshot=9)


def test_deletion_vectors_count_pruned_groups_and_only_what_changed_is_read_again(mirror, tmp_path):
    table, options = Delta(tmp_path / "t", N), {"filter": "n >= 250", "shard_size": "3kB"}
    table.commit(
        table.add("a.parquet", numbers(range(1000)), row_group_size=100),
        table.add("b.parquet", numbers(range(1000, 2000))),
    )
    assert mirror(table.root, **options) == rows(range(250, 2000))
    table.commit(*table.delete("a.parquet", [0, 199, 250, 299, 300, 999]))
    assert mirror(table.root, **options) == rows(n for n in range(250, 2000) if n not in (250, 299, 300, 999))
    assert (mirror.report.rows_read, mirror.report.shards_reused, mirror.report.off_fast_path) == (1994, 1, {})
    table.commit(*table.delete("b.parquet", range(1000), inline=True), table.remove("a.parquet"))
    assert mirror(table.root, **options) == []
    table.commit(*table.delete("b.parquet", [5]))
    (vector,) = sorted(table.root.glob("dv/*"), key=lambda path: path.stat().st_mtime_ns)[-1:]
    vector.write_bytes(vector.read_bytes()[:-6] + b"\7" + vector.read_bytes()[-5:])
    with pytest.raises(GdspipeError, match="what rows are deleted, is damaged"):
        mirror(table.root, on_error="quarantine", **options)


def test_a_deleted_row_moves_no_other_to_another_subset(ingest, tmp_path):
    table, pipeline = Delta(tmp_path / "t", N), Pipeline(split={"fractions": {"train": 0.5, "valid": 0.5}})
    table.commit(table.add("a.parquet", numbers(range(200))))
    ingest(table.root, tmp_path / "out", pipeline=pipeline)
    before = read_output(tmp_path / "out/valid")["n"].to_pylist()
    table.commit(*table.delete("a.parquet", range(0, 200, 3)))
    ingest(table.root, tmp_path / "out", pipeline=pipeline)
    assert read_output(tmp_path / "out/valid")["n"].to_pylist() == [n for n in before if n % 3]


@pytest.mark.parametrize(
    "options", [{"shard_size": 1}, {}, {"rows_per_file": 3}, {"pipeline": Pipeline([ops.Dedup()])}]
)
def test_a_compaction_that_is_cut_short_anywhere_never_shows_rows_twice_or_too_few(data, tmp_path, options):
    table = Delta(tmp_path / "t", N)
    table.commit(*(table.add(f"{n}.parquet", numbers([n])) for n in range(3)))
    table.commit(table.remove("0.parquet"), table.remove("1.parquet"), table.add("both.parquet", numbers([0, 1])))
    table.commit(table.remove("2.parquet"), table.add("new.parquet", numbers([7])))
    for records in itertools.count(1):
        data.out = tmp_path / f"out{records}"
        data.run(table.root, snapshot=1, **options)
        finished = data.cut_short(records, tidy=False, source=table.root, snapshot=2, **options)
        assert not (data.out / "_SUCCESS").exists() or sorted(data.numbers()) == [0, 1, 2]
        data.run(table.root, snapshot=1 + 2 * (records % 2), **options)
        assert sorted(data.numbers()) == [0, 1, 7 if records % 2 else 2]
        if finished:
            break


@pytest.mark.parametrize("mode", ["name", "id"])
def test_columns_that_were_renamed_swapped_dropped_and_added_at_any_depth(mirror, engine, tmp_path, mode):
    def columns(first, second, inner):
        point = {"type": "struct", "fields": [column(name, "long", id, f"c{id}") for name, id in inner.items()]}
        places = {"type": "array", "elementType": point, "containsNull": True}
        return [column("n", "long", 1, "c1"), column(*first), column(*second), column("places", places, 4, "c4")]

    table = Delta(tmp_path / "t", columns(("a", "long", 2, "c2"), ("b", "long", 3, "c3"), {"x": 5, "y": 6}), mode=mode)
    point = pa.struct([field("c5", pa.int64(), 5), field("c6", pa.int64(), 6)])
    schema = pa.schema([*(field(f"c{id}", pa.int64(), id) for id in (1, 2, 3)), field("c4", pa.list_(point), 4)])
    stats = {"minValues": {"c2": 20, "c3": 30}, "maxValues": {"c2": 21, "c3": 31}}
    stored = pa.table([[1, 2], [20, 21], [30, 31], [[{"c5": 5, "c6": 6}, None], None]], schema)
    table.commit(table.add("a.parquet", stored, stats=stats))
    assert mirror(table.root)[0] == {"n": 1, "a": 20, "b": 30, "places": [{"x": 5, "y": 6}, None]}
    assert not job_notices(mirror.report)
    table.commit(table.schema(columns(("b", "long", 2, "c2"), ("a", "long", 3, "c3"), {"y": 5, "x": 6})))
    assert mirror(table.root)[0] == {"n": 1, "b": 20, "a": 30, "places": [{"y": 5, "x": 6}, None]}
    assert "so the output is built again" in mirror.report.notices[0]
    assert len(mirror(table.root, "filtered", filter="a > 25")) == 2
    table.commit(table.schema(columns(("b", "long", 2, "c2"), ("a", "long", 7, "c7"), {"z": 8, "x": 6})))
    assert mirror(table.root) == [
        {"n": 1, "b": 20, "a": None, "places": [{"z": None, "x": 6}, None]},
        {"n": 2, "b": 21, "a": None, "places": None},
    ]
    assert any("has other fields now" in reason for reason in mirror.report.off_fast_path) == (engine == "gpu")


def test_a_fitted_output_refuses_a_changed_column_and_any_output_another_table(mirror, tmp_path):
    table, pipeline = Delta(tmp_path / "t", [*N, column("x", "integer")]), Pipeline([ops.Normalize("x")])
    table.commit(table.add("a.parquet", pa.table({"n": [1, 2], "x": pa.array([1, 3], pa.int32())})))
    mirror(table.root, pipeline=pipeline)
    table.commit(table.schema([*N, column("x", "long")]))
    with pytest.raises(UsageError, match=r"(?s)changed since.*: x\..*--overwrite"):
        mirror(table.root, pipeline=pipeline)
    shutil.rmtree(table.root)
    Delta(table.root, [*N, column("x", "integer")])
    with pytest.raises(UsageError, match="is now another table"):
        mirror(table.root, pipeline=pipeline)
    assert mirror(table.root, overwrite=True) == []
    assert read_output(tmp_path / "out").schema == pa.schema({"n": pa.int64(), "x": pa.int32()})


def test_statistics_and_partitions_keep_files_from_being_opened_but_cut_bounds_lose_no_row(mirror, tmp_path):
    table = Delta(
        tmp_path / "t", [*N, column("s", "string"), column("at", "timestamp"), column("p", "integer")], partition=["p"]
    )
    late, bounds = NOON + datetime.timedelta(microseconds=700), {"n": 1, "s": "abc", "at": "2024-01-01T12:00:00.000Z"}
    data, stats = pa.table({"n": [1], "s": ["abcd"], "at": [late]}), {"minValues": bounds, "maxValues": bounds}
    table.commit(table.add("a.parquet", data, {"p": "1"}, stats, use_deprecated_int96_timestamps=True))
    table.commit(
        table.add("b.parquet", data, {"p": "2"}),
        table.add("c.parquet", data, {"p": "1"}, {"minValues": {"n": 5}, "maxValues": {"n": 9}}),
    )
    for name in ("b.parquet", "c.parquet"):
        (table.root / name).unlink()
    wanted = "p = 1 AND n < 3 AND s = 'abcd' AND \"at\" > TIMESTAMPTZ '2024-01-01 12:00:00.0005+00'"
    assert mirror(table.root, filter=wanted) == [{"n": 1, "s": "abcd", "at": late, "p": 1}]
    assert not mirror.report.off_fast_path
    with pytest.raises(GdspipeError, match=r"(?s)is gone.*vacuumed"):
        mirror(table.root, "all")


def test_what_cannot_be_read_is_refused_by_name(mirror, tmp_path):
    table = Delta(tmp_path / "future", N, features=["timeMachine"])
    with pytest.raises(GdspipeError, match="timeMachine"):
        mirror(table.root)
    table = Delta(tmp_path / "t", [*N, column("v", "variant")], features=["variantType"])
    table.commit(table.add("part/a.parquet", numbers([1, 2])))
    with pytest.raises(GdspipeError, match="column 'v' is variant"):
        mirror(table.root)
    table.commit(*table.delete("part/a.parquet", [0]))
    assert mirror(table.root, columns="n") == rows([2])
    for source in (table.root / "part", table.root / "*/*.parquet"):
        with pytest.raises(GdspipeError, match="Give that folder itself as SOURCE"):
            mirror(source, "inner")
    with pytest.raises(UsageError, match="--snapshot is for a table"):
        mirror(tmp_path / "out", "other", snapshot=1)


def test_a_table_in_a_bucket_cannot_name_a_file_of_this_host(mirror, bucket, tmp_path):
    table = Delta(tmp_path / "t", N)
    action = table.add("a.parquet", numbers([1]))
    action["add"]["path"] = (table.root / "a.parquet").as_uri()
    table.commit(action)
    assert mirror(table.root) == rows([1])
    with pytest.raises(GdspipeError, match="another kind of store"):
        mirror(bucket.upload(table.root, "t"), "remote")
