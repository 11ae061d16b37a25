"""What the output folder holds, refuses and survives."""

import json

import pyarrow.parquet as pq
import pytest

from gdspipe import GdspipeError, UsageError
from gdspipe._output.folder import Folder


def test_the_folder_is_a_plain_dataset(data):
    data.put("a.csv", range(50), tail="1,2,3\n")
    report = data.run(shard_size=100, on_error="quarantine")
    assert pq.read_table(data.out)["n"].to_pylist() == list(range(50))
    duckdb = pytest.importorskip("duckdb")
    assert duckdb.sql(f"SELECT count(*), sum(n) FROM '{data.out}/**/*.parquet'").fetchall() == [(50, 1225)]
    assert json.loads((data.out / "_gdspipe/report.json").read_text()) == json.loads(json.dumps(report))


def test_an_empty_result_is_one_empty_part_until_there_are_rows(data_on_each_engine):
    data = data_on_each_engine
    for rows, expected in [(range(50), []), ([5, 100], [100]), ([6], [])]:
        data.put("a.csv", rows)
        data.run(filter="n >= 100", shard_size=100)
        assert len(data.parts()) == 1
        assert pq.read_table(data.out).schema.names == ["n", "s"]
        assert data.numbers() == expected


@pytest.mark.parametrize(
    "other", [{"filter": "n > 1"}, {"columns": "n"}, {"types": {"n": "string"}}, {"null": "s1"}, {"header": False}]
)
def test_options_that_change_the_rows_need_overwrite(data, other):
    data.put("a.csv", [1, 2])
    data.run()
    before, table = data.snapshot(), pq.read_table(data.out)
    with pytest.raises(UsageError, match="--overwrite"):
        data.run(**other)
    assert data.snapshot() == before
    assert data.run(overwrite=True, **other).shards_reused == 0
    assert pq.read_table(data.out) != table


def test_options_that_leave_the_rows_alone_resume(data):
    data.put("a.csv", [1, 2])
    data.run()
    assert data.run(compression="zstd", shard_size=4, affinity="off", on_error="quarantine").shards_reused == 1


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_folder_of_other_peoples_files_is_refused(data, overwrite):
    data.put("a.csv", [1])
    data.out.mkdir()
    (data.out / "thesis.txt").write_text("mine")
    with pytest.raises(GdspipeError, match=r"thesis\.txt"):
        data.run(overwrite=overwrite)
    assert [path.name for path in data.out.iterdir()] == ["thesis.txt"]


def test_overwrite_deletes_only_what_gdspipe_wrote(data):
    data.put("a.csv", range(50))
    data.run(shard_size=100)
    (data.out / "other").mkdir()
    (data.out / "notes.txt").write_text("mine")
    (data.out / "part-0000099-00000.parquet").write_text("mine")
    pq.write_table(pq.read_table(data.parts()[0])[:0], data.out / "other/part-0000000-00000.parquet")
    report = data.run(overwrite=True)
    names = {name for name in data.snapshot() if not name.startswith("_")}
    strangers = {"notes.txt", "part-0000099-00000.parquet", "other/part-0000000-00000.parquet"}
    assert names == {"part-0000001-00000.parquet", *strangers}
    assert any("notes.txt" in notice for notice in report.notices)


def test_a_strangers_file_with_the_name_of_the_next_part_is_not_replaced(data):
    data.put("a.csv", [1])
    data.run()
    data.put("b.csv", [2])
    (data.out / "part-0000002-00000.parquet").write_text("mine")
    with pytest.raises(GdspipeError, match="in the way"):
        data.run()
    assert (data.out / "part-0000002-00000.parquet").read_text() == "mine"


def test_overwrite_with_a_wrong_source_or_column_deletes_nothing(data):
    data.put("a.csv", [1])
    data.run()
    with pytest.raises(GdspipeError, match="no such file"):
        data.run(data.source / "typo", overwrite=True)
    with pytest.raises(UsageError, match="typo"):
        data.run(columns="typo", overwrite=True)
    assert data.numbers() == [1]


@pytest.mark.parametrize(("name", "message"), [("absent", "no such file"), ("*.orc", "no file matches")])
def test_a_source_with_no_files_leaves_no_folder(data, name, message):
    data.put("a.csv", [1])
    with pytest.raises(GdspipeError, match=message):
        data.run(data.source / name)
    assert not data.out.exists()


def test_an_output_folder_inside_the_source_is_not_read(data):
    data.put("a.parquet", [1])
    data.out = data.source / "out"
    data.run()
    data.run()
    assert data.numbers() == [1]


@pytest.mark.parametrize("harm", [lambda part: part.unlink(), lambda part: part.write_bytes(b"PAR1")])
def test_a_lost_part_is_written_again(data, harm):
    data.put("a.csv", range(50))
    shards = data.run(shard_size=100).shards
    harm(data.parts()[1])
    assert data.run().shards_reused == shards - 1
    assert data.numbers() == list(range(50))


def test_a_lost_part_whose_source_is_gone_is_an_error(data):
    data.put("a.csv", [1])
    data.put("b.csv", [2])
    data.run(shard_size=8)
    data.remove("a.csv")
    data.parts()[0].unlink()
    with pytest.raises(GdspipeError, match=r"gone or out of reach: .*a\.csv"):
        data.run()
    assert not (data.out / "_SUCCESS").exists()


@pytest.mark.parametrize("tail", [b'{"record":"commit","shard":3,"outp', b"\0" * 4000 + b'"unseen":{}}\n'])
def test_a_torn_last_record_is_ignored(data, tail):
    data.put("a.csv", range(100))
    data.cut_short(3 + 2, tidy=True, shard_size=100)
    with (data.out / "_gdspipe/journal.jsonl").open("ab") as journal:
        journal.write(tail)
    assert data.run().shards_reused == 2
    assert data.run().bytes_read == 0
    assert data.numbers() == list(range(100))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text.replace('"record":"plan"', '"record:'), "line 2: the journal is damaged"),
        (lambda text: text.replace('"version":', '"version":9'), "newer gdspipe"),
        (lambda text: None, "no journal"),
    ],
)
def test_an_unusable_journal_is_an_error_that_deletes_nothing(data, edit, message):
    data.put("a.csv", [1])
    data.run()
    journal = data.out / "_gdspipe/journal.jsonl"
    journal.write_text(text) if (text := edit(journal.read_text())) else journal.unlink()
    before = data.snapshot()
    with pytest.raises(GdspipeError, match=message):
        data.run(overwrite=True)
    assert data.snapshot() == before


def test_a_folder_in_use_is_refused(data):
    data.put("a.csv", [1])
    with Folder(data.out).opened(str, print) as first:
        with pytest.raises(GdspipeError, match="in use"):
            data.run(overwrite=True)
        assert first.staging.is_dir()
    data.run()
    assert data.numbers() == [1]


def test_counts_cover_the_whole_dataset(data_on_each_engine):
    data, options = data_on_each_engine, {"on_error": "quarantine", "filter": "n % 2 = 0", "shard_size": 100}
    first = data.put("a.csv", range(40), tail="1,2,3\n")
    data.run(**options)
    data.put("b.parquet", range(40, 50))
    second = data.put("c.parquet", b"PAR1\0\0 cut short")
    report = data.run(**options)
    assert (report.rows_written, report.rows_filtered, report.rows_rejected) == (25, 25, 2)
    places = [(reject["file"], reject["offset"]) for reject in data.rejects()]
    assert places == [(str(first), first.stat().st_size - 6), (str(second), None)]


@pytest.mark.parametrize(("strict", "lenient"), [(1, 2), ("1%", "2%")])
def test_too_many_rejects_fail_until_the_limit_is_raised_or_the_file_mended(data, strict, lenient):
    data.put("a.csv", range(98), tail="1,2,3\n" * 2)
    for _ in range(2):
        with pytest.raises(GdspipeError, match="--max-rejects"):
            data.run(on_error="quarantine", max_rejects=strict)
        assert not (data.out / "_SUCCESS").exists()
    assert data.run(on_error="quarantine", max_rejects=lenient).bytes_read == 0
    data.put("a.csv", range(100))
    assert data.run(on_error="quarantine", max_rejects=strict).rows_rejected == 0
    assert (data.numbers(), data.rejects()) == (list(range(100)), [])
