"""--partition-by and --rows-per-file."""

import datetime
import os

import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest

from gdspipe import GdspipeError, Pipeline, UsageError, ops
from tests.pipeline.made_up import sql
from tests.support import read_output, write_files

TEXTS = ["../x", "a/b", "", None, "..", "a=b", "50%", "%2F", " é ", "null", "NULL", "nan", "a\\b", "line\nbreak", "a+b"]


def sizes(folder):
    return [pq.read_metadata(part).num_rows for part in sorted(folder.glob("*.parquet"))]


def test_any_text_reads_back_with_gdspipe_duckdb_and_pyarrow(ingest, tmp_path):
    data = pa.table({"id": range(2 * len(TEXTS)), "_k": TEXTS * 2})
    out = tmp_path / "deep" / "out"
    ingest(write_files(tmp_path / "in", {"a.parquet": data}), out, partition_by="_k")
    assert os.listdir(out.parent) == ["out"] and len(list(out.glob("*/*.parquet"))) == len(TEXTS)
    ingest(out, tmp_path / "back")
    assert read_output(tmp_path / "back").sort_by("id") == data
    by_arrow = pa.dataset.dataset(out, format="parquet", partitioning="hive").to_table()
    assert by_arrow.sort_by("id").to_pydict() == data.to_pydict()
    assert sql(f"FROM '{out}/*/*.parquet' ORDER BY id")[1].to_pylist() == TEXTS * 2


def test_gdspipe_reads_back_the_types_too(ingest, tmp_path):
    day = datetime.date(2024, 1, 31)
    data = pa.table({"id": range(4), "code": ["7", "8", None, "7"], "n": pa.array([-1, None, 3, -1], pa.int8())})
    data = data.append_column("day", [[day, day, None, day]]).append_column("flag", [[True, False, None, True]])
    source, split = write_files(tmp_path / "in", {"a.parquet": data}), {"where": {"train": "true", "none": "true"}}
    ingest(source, tmp_path / "out", pipeline=Pipeline(split=split), partition_by="code,n,day,flag")
    assert sizes(tmp_path / "out/train/code=7/n=-1/day=2024-01-31/flag=true") == [2]
    ingest(tmp_path / "out" / "train", tmp_path / "back")
    assert read_output(tmp_path / "back").sort_by("id") == data
    with pytest.raises(GdspipeError, match="was split into subsets"):
        ingest(tmp_path / "out", tmp_path / "mixed")
    (tmp_path / "out" / "_SUCCESS").unlink()
    with pytest.raises(GdspipeError, match="failed or is still going"):
        ingest(tmp_path / "out" / "train", tmp_path / "half")


@pytest.mark.parametrize(("most", "expected"), [(250, [250] * 4), (400, [333, 333, 334]), (10**9, [1000])])
def test_parts_are_as_few_as_the_limit_allows_and_even(job, memory, most, expected):
    assert job({"id": range(1000)}, rows_per_file=most, shard_size="2kB")["id"].to_pylist() == list(range(1000))
    assert sizes(job.out) == expected


def test_each_partition_of_each_subset_is_cut_and_shuffled_by_itself(ingest, tmp_path):
    source = write_files(
        tmp_path / "in", {f"{n}.csv": "id\n" + "".join(f"{id}\n" for id in range(n, 600, 6)) for n in range(6)}
    )
    pipeline = Pipeline(
        [ops.Derive({"k": "id % 2"})], split={"where": {"train": "id < 500", "valid": "true"}}, shuffle=True
    )
    report = ingest(source, tmp_path / "out", pipeline=pipeline, partition_by=["k"], rows_per_file=100, shard_size=500)
    assert report.subsets == {"train": 500, "valid": 100} and report.shards > 3
    assert [sizes(tmp_path / "out" / folder) for folder in ("train/k=1", "valid/k=0")] == [[83, 83, 84], [50]]
    ids = pq.read_table(tmp_path / "out/valid/k=0", partitioning=None)["id"].to_pylist()
    assert sorted(ids) == list(range(500, 600, 2)) and ids[:10] != list(range(504, 564, 6))


def test_a_later_run_reads_only_its_own_files_and_those_that_share_parts_with_a_changed_one(ingest, tmp_path):
    source, out = write_files(tmp_path / "in", {"a.csv": "id,k\n1,x\n", "b.csv": "id,k\n2,y\n"}), tmp_path / "out"

    def run(files):
        report = ingest(write_files(source, files), out, partition_by="k", shard_size=10)
        return report.shards_reused, [tuple(row.values()) for row in pq.read_table(out).sort_by("id").to_pylist()]

    assert run({}) == (0, [(1, "x"), (2, "y")])
    assert run({"c.csv": "id,k\n3,x\n"}) == (2, [(1, "x"), (2, "y"), (3, "x")])
    assert run({"b.csv": "id,k\n22,z\n"}) == (1, [(1, "x"), (3, "x"), (22, "z")])
    assert not (out / "k=y").exists()
    (source / "c.csv").unlink()
    assert run({"a.csv": "id,k\n11,x\n"}) == (1, [(3, "x"), (11, "x"), (22, "z")])
    with pytest.raises(UsageError, match="another --partition-by"):
        ingest(source, out)


@pytest.mark.parametrize(
    ("values", "options", "error", "message"),
    [
        (["a"], {"partition_by": "kk"}, UsageError, "Did you mean 'k'"),
        (["a"], {"partition_by": "*"}, UsageError, "leaves none for the parts"),
        ([0.5], {"partition_by": "k"}, UsageError, "'k' is double"),
        (["a"], {"rows_per_file": 0}, UsageError, "above zero"),
        (["é" * 50], {"partition_by": "k"}, GdspipeError, "too long for a folder's name"),
        (["__HIVE_DEFAULT_PARTITION__"], {"partition_by": "k"}, GdspipeError, "means null"),
    ],
)
def test_what_cannot_be_a_folder_is_refused(ingest, tmp_path, values, options, error, message):
    source = write_files(tmp_path / "in", {"a.parquet": pa.table({"id": [1], "k": values})})
    with pytest.raises(error, match=message):
        ingest(source, tmp_path / "out", **options)
    assert not list(tmp_path.glob("out/**/*.parquet"))


def test_the_loader_reads_the_folders_with_their_values(ingest, engine, tmp_path):
    torch = pytest.importorskip("gdspipe.torch")
    data = pa.table({"id": range(60), "day": [n % 3 for n in range(60)], "flag": [n < 9 for n in range(60)]})
    ingest(write_files(tmp_path / "in", {"a.parquet": data}), tmp_path / "out", partition_by="day,flag")

    def rows(folder, **options):
        (batch,) = torch.Loader(tmp_path / folder, 100, device="cuda" if engine == "gpu" else "cpu", **options)
        return sorted(zip(*(tensor.tolist() for tensor in batch.values()), strict=True))

    assert rows("out") == [tuple(row.values()) for row in data.to_pylist()]
    assert rows("out/day=1/flag=true", columns={"both": ["id", "day"]}) == [([1, 1],), ([4, 1],), ([7, 1],)]
    assert rows("out/day=2", columns={"day": "day"}) == [(2,)] * 20
