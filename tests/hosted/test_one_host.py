"""`--parts-dir` on one host, on each engine: the promises of a plain folder, and how readers find the parts."""

import shutil
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gdspipe
from gdspipe import GdspipeError, Pipeline, UsageError, ops
from gdspipe._output.drives import Drives
from tests.support import cli, job_notices, read_output, write_files


def on_drive(folder):
    return sorted(n for part in folder.rglob("*.parquet") for n in pq.ParquetFile(part).read()["n"].to_pylist())


@pytest.fixture
def gather(cpu_client, tmp_path_factory):
    def run(source, column="n"):
        gdspipe.ingest(source, out := tmp_path_factory.mktemp("gathered"), client=cpu_client, engine="cpu")
        return read_output(out)[column].to_pylist()

    return run


def test_from_a_source_through_two_drives_into_training(data_on_each_engine, engine, ingest, tmp_path):
    torch = pytest.importorskip("torch")
    from gdspipe.torch import Loader

    data, drives = data_on_each_engine, [tmp_path / "nvme0", tmp_path / "nvme1"]
    data.put("a.csv", range(500))
    report = data.run(parts_dir=drives, shard_size=1000, pipeline=Pipeline([ops.Categorify("s")]))
    assert list(report.rows_by_host.values()) == [500] and not job_notices(report) and not data.parts()
    assert all(map(on_drive, drives)) and sorted(on_drive(drives[0]) + on_drive(drives[1])) == list(range(500))
    ingest(data.out, tmp_path / "gathered")
    assert read_output(tmp_path / "gathered")["n"].to_pylist() == list(range(500))

    def loader(**place):
        return Loader(data.out, 64, {"n": "n"}, device="cuda" if engine == "gpu" else "cpu", **place)

    first = loader()
    batches = [next(iter(first))]
    for rank in (0, 1):  # One host's parts resume on other ranks, as a plain folder's do.
        resumed = loader(rank=rank, world_size=2)
        resumed.load_state_dict(first.state_dict())
        batches += resumed
    assert sorted(torch.cat([batch["n"] for batch in batches]).tolist()) == list(range(500))


def test_outputs_share_a_parts_folder_with_each_other_and_with_other_files(data, tmp_path, gather):
    parts = write_files(tmp_path / "parts", {"part-0000001-00000.parquet": pa.table({"n": [-1]})})
    data.put("a.csv", [1, 2])
    data.run(parts_dir=parts)
    (own,) = parts.glob("out-*")
    write_files(own, {"notes.parquet": pa.table({"n": [-2]})})
    moved, data.source = data.out.rename(tmp_path / "moved"), tmp_path / "other"
    data.put("b.csv", [3])
    data.run(parts_dir=parts)
    first, data.out = data.out, shutil.copytree(data.out, tmp_path / "copy")
    data.put("b.csv", [4])
    data.run(parts_dir=parts, overwrite=True)
    assert [gather(out) for out in (moved, first, data.out)] == [[1, 2], [3], [4]]
    assert on_drive(parts) == [-2, -1, 1, 2, 3, 4]


def test_an_overwrite_keeps_the_old_parts_until_it_ends_and_then_frees_the_drive(data, tmp_path, gather):
    data.put("a.csv", range(100))
    data.run(parts_dir=tmp_path / "one")
    for given in ({}, {"parts_dir": tmp_path / "two"}):
        assert not data.cut_short(5, tidy=False, overwrite=True, shard_size=200, filter="n < 50", **given)
        assert gather(data.out) == list(range(100))
    data.run(parts_dir=tmp_path / "two", filter="n < 50")
    assert gather(data.out) == on_drive(tmp_path / "two") == list(range(50)) and not list((tmp_path / "one").iterdir())
    data.run(overwrite=True)
    assert data.numbers() == gather(data.out) == list(range(100)) and not list((tmp_path / "two").iterdir())
    assert [path.name for path in data.out.iterdir() if path.suffix == ".txt"] == []


def test_one_output_cannot_have_parts_in_both_places(data, tmp_path):
    data.put("a.csv", [1])
    data.run()
    with pytest.raises(UsageError, match="written without --parts-dir"):
        data.run(parts_dir=tmp_path / "parts")
    data.run(parts_dir=tmp_path / "parts", overwrite=True)
    with pytest.raises(UsageError, match="written with --parts-dir"):
        data.run()
    assert not data.parts()
    with pytest.raises(pa.ArrowInvalid, match="PARTS-ARE-ON-EACH-HOST"):  # It must not pass for an empty table.
        pq.read_table(data.out)


def test_a_parts_folder_inside_the_source_is_not_read_and_one_named_as_source_is_refused(data, gather):
    data.put("a.csv", [1, 2])
    for _ in range(2):
        assert data.run(parts_dir=data.source).rows_read == 2
    (own,) = data.source.glob("out-*")
    for source in (own, *own.glob("*.parquet")):
        with pytest.raises(GdspipeError, match=f"only this host's share of the output {data.out}"):
            gather(source)
    with pytest.raises(UsageError, match="read by this run"):
        data.run(data.out, parts_dir=data.source, overwrite=True)


def test_globs_partitions_and_folders_above_find_what_they_would_in_a_plain_output(data, tmp_path, gather):
    data.put("a.csv", "n,k\n1,01\n2,x y\n3,01\n")
    data.out = tmp_path / "all" / "day=7"
    data.run(parts_dir=tmp_path / "parts", partition_by="k")
    assert gather(data.out, "k") == ["01", "01", "x y"] and gather(data.out.parent, "day") == [7, 7, 7]
    assert gather(data.out / "k=01") == gather(data.out / "k=0*/*.parquet") == gather(tmp_path / "all/*/k=01") == [1, 3]
    assert gather([data.out / "k=x*", data.out / "**/*.parquet"]) == [2, 1, 3]
    with pytest.raises(GdspipeError, match="no file matches"):
        gather(data.out / "*.csv")
    data.out = tmp_path / "deep" / "day=7" / "out"
    data.run(parts_dir=tmp_path / "parts")
    with pytest.raises(GdspipeError, match="key=value folders would be lost"):
        gather(tmp_path / "deep")


def test_an_unfinished_output_is_refused_and_its_rejects_can_be_read(data, tmp_path, gather):
    data.put("a.csv", range(100), tail="1,too,many\n")
    with pytest.raises(GdspipeError, match="--max-rejects"):
        data.run(parts_dir=tmp_path / "parts", on_error="quarantine", max_rejects="0.1%")
    for source in (data.out, data.out / "train", tmp_path / "o*"):
        with pytest.raises(GdspipeError, match="no _SUCCESS"):
            gather(source)
    data.run(parts_dir=tmp_path / "parts", on_error="quarantine")
    assert gather(data.out / "_gdspipe/rejects", "text") == ["1,too,many"]


def test_an_output_with_no_rows_keeps_its_schema(data, tmp_path, gather):
    data.put("a.csv", [1])
    assert list(data.run(parts_dir=tmp_path / "parts", filter="n < 0").rows_by_host.values()) == [0]
    assert gather(data.out, "s") == data.numbers() == []


def test_a_late_sweep_of_a_run_that_has_ended_deletes_nothing(tmp_path):
    (staging := tmp_path / "staging").mkdir()
    drives = Drives((str(tmp_path / "parts"),), tmp_path / "out", staging, lambda: None)
    with drives.create("part-0000001-00000.parquet"):
        pass
    replace(drives, staging=tmp_path / "gone").sweep(drives.folders, ())
    assert list(tmp_path.rglob("*.parquet"))
    drives.sweep(drives.folders, ())
    assert not list(tmp_path.rglob("*.parquet"))


def test_mistakes_on_the_command_line(data, tmp_path):
    data.put("a.csv", [1])
    (file := tmp_path / "file").touch()
    for arguments, message in [
        (["--parts-dir", tmp_path / "parts"], "needs --out"),
        (["--out", data.out, "--parts-dir", data.out / "parts"], "lies in --out"),
        (["--out", data.out, "--parts-dir", file], f"Cannot write to {file} on "),
    ]:
        done = cli("ingest", data.source, *arguments)
        assert done.returncode and message in done.stderr and not data.out.exists()
