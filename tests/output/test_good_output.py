"""A complete output stays, with its `_SUCCESS`, until its replacement is complete. No run deletes what it reads."""

import gzip
import itertools
import pathlib

import pyarrow as pa
import pytest

import gdspipe
from gdspipe import GdspipeError, Pipeline, UsageError, ops
from gdspipe._store.log import local_lock_notice
from tests.support import cli, read_output

BROKEN = "1,too,many\n"
CATEGORIES = Pipeline([ops.Categorify("s")])


def visible(data):
    return {name: content for name, content in data.snapshot().items() if not name.startswith("_gdspipe/")}


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("b.parquet", lambda old: old[: len(old) // 2]),
        ("b.parquet", lambda old: b""),
        ("b.csv", lambda old: b""),
        ("b.csv", lambda old: b"n,s\n"),
        ("b.csv", lambda old: old[: len(old) // 2 + 1]),
        ("b.csv", lambda old: old.replace(b"150,s150", b"15\0\0\0\0\0\0")),
        ("b.csv", lambda old: gzip.compress(old)[:-20]),
    ],
)
@pytest.mark.parametrize("then", ["mended", "deleted"])
def test_rows_outlive_a_source_that_becomes_damaged_or_empty(data, name, spoil, then):
    data.put("a.csv", [1])
    path = data.put(name, range(100, 200))
    data.run(on_error="quarantine")
    data.put(name, spoil(path.read_bytes()))
    before = visible(data)
    with pytest.raises(GdspipeError, match="100 rows that it gave before stay"):
        data.run(on_error="quarantine")
    assert visible(data) == before
    data.put(name, [7]) if then == "mended" else data.remove(name)
    data.run(on_error="quarantine")
    assert data.numbers() == [1, *([7] if then == "mended" else range(100, 200))]


def test_new_rows_wait_for_the_run_to_finish_and_are_not_read_twice(data):
    data.put("a.csv", [1])
    data.run()
    data.put("b.csv", range(100, 200))
    data.put("c.csv", range(200, 300), tail=BROKEN)
    before = visible(data)
    with pytest.raises(GdspipeError, match=r"c\.csv"):
        data.run(shard_size=200)
    assert visible(data) == before and not list(data.out.glob("_gdspipe/**/*.parquet"))
    data.put("c.csv", [300])
    assert data.run(shard_size=200).shards_reused > 2
    assert data.numbers() == [1, *range(100, 200), 300]


@pytest.fixture
def overwritten(data):
    """A finished output with a fit, and another source for it."""
    data.put("a.csv", [1, 2])
    data.run(pipeline=CATEGORIES)
    data.old_source, data.source = data.source, data.source.with_name("other")
    data.put("b.csv", range(100, 130))
    return data


def test_a_failed_overwrite_leaves_the_old_rows_and_fit_and_can_be_resumed(overwritten):
    data, before = overwritten, visible(overwritten)
    data.put("c.csv", range(200, 230), tail=BROKEN)
    with pytest.raises(GdspipeError, match=r"c\.csv"):
        data.run(overwrite=True, shard_size=100)
    assert visible(data) == before and Pipeline.load(data.out).cardinalities == {"s": 4}
    data.put("c.csv", [200])
    assert data.run(shard_size=100).shards_reused
    assert data.numbers() == [*range(100, 130), 200]
    assert {path.name for path in (data.out / "_gdspipe").iterdir()} == {
        "journal.jsonl",
        "lock",
        "report.json",
        "runs",
        "timeline.json",
    }


def test_the_old_command_drops_an_unfinished_overwrite(overwritten):
    data = overwritten
    assert not data.cut_short(4, tidy=False, overwrite=True, shard_size=100)
    assert "did not finish" in data.run(data.old_source, pipeline=CATEGORIES).notices[0]
    assert data.numbers() == [1, 2] and not (data.out / "_gdspipe/next").exists()


@pytest.mark.parametrize("tidy", [False, True])
def test_an_overwrite_cut_short_at_any_record_leaves_one_whole_output(overwritten, tidy):
    data, options = overwritten, {"pipeline": CATEGORIES, "shard_size": 150}
    for records in itertools.count(1):
        finished = data.cut_short(records, tidy=tidy, overwrite=True, **options)
        if finished or not (data.out / "_SUCCESS").exists():
            break
        assert data.numbers() == [1, 2] and Pipeline.load(data.out).cardinalities == {"s": 4}
    assert data.run(**options).bytes_read == 0
    assert data.numbers() == list(range(100, 130)) and Pipeline.load(data.out).cardinalities == {"s": 32}


@pytest.mark.parametrize("step", range(12))
def test_an_overwrite_killed_among_its_renames_is_completed_by_the_next_run(overwritten, monkeypatch, step):
    data, options, left = overwritten, {"pipeline": CATEGORIES, "shard_size": 150}, itertools.count(step, -1)

    def dying(call):
        def counted(path, *arguments, **keywords):
            if not (data.out / "_SUCCESS").exists() and path.is_relative_to(data.out) and not next(left):
                raise KeyboardInterrupt
            return call(path, *arguments, **keywords)

        return counted

    with monkeypatch.context() as patch:
        for name in ("rename", "replace", "unlink"):
            patch.setattr(pathlib.Path, name, dying(getattr(pathlib.Path, name)))
        data.cut_short(1000, tidy=False, overwrite=True, **options)
    assert data.run(**options).bytes_read == 0
    assert data.numbers() == list(range(100, 130)) and Pipeline.load(data.out).cardinalities == {"s": 32}


@pytest.mark.parametrize("way", ["folder", "part", "glob", "linked folder", "linked part", "fit", "table"])
def test_a_run_never_deletes_what_it_reads(overwritten, tmp_path, way):
    data, before, part = overwritten, overwritten.snapshot(), overwritten.parts()[0]
    (tmp_path / "latest").symlink_to(data.out)
    if way.startswith("linked"):
        (data.source / "old").symlink_to(part if "part" in way else data.out)
    more = {"folder": [data.out], "part": [part], "glob": [tmp_path / "latest/*.parquet"]}.get(way, [])
    table = Pipeline([ops.Drop("s"), ops.Join(tmp_path / "latest" / part.name, "n")])
    options = {"fit": {"fitted": tmp_path / "latest"}, "table": {"pipeline": table}}.get(way, {})
    with pytest.raises(UsageError, match="another --out"):
        data.run([data.source, *more], overwrite=True, **options)
    assert data.snapshot() == before


@pytest.mark.parametrize(
    "wrong",
    [
        {"overwrite": "false"},
        {"header": "no"},
        {"workers": True},
        {"filter": 1},
        {"columns": 3},
        {"delimiter": b","},
        {"shard_size": [1]},
        {"pipeline": [ops.Drop("s")]},
        {"client": "tcp://127.0.0.1:1"},
        {"sources": None},
        {"sources": b"in"},
        {"out": 1},
    ],
    ids=str,
)
def test_an_option_of_the_wrong_type_is_refused(overwritten, cpu_client, wrong):
    given = {"sources": overwritten.source, "out": overwritten.out, "client": cpu_client, "overwrite": True}
    with pytest.raises(UsageError):
        gdspipe.ingest(**given | wrong)
    assert overwritten.numbers() == [1, 2]


@pytest.mark.parametrize("option", ["out", "pipeline", "fitted", "scheduler_file"])
def test_a_path_that_the_system_refuses_is_a_plain_error(data, option):
    with pytest.raises(GdspipeError):
        gdspipe.ingest(data.put("a.csv", [1]), **{option: "x" * 300})
    done = cli("ingest", data.source, f"--{option.replace('_', '-')}", "x" * 300)
    assert done.returncode in (1, 2) and "--debug" not in done.stderr


@pytest.mark.parametrize(
    ("first", "later"),
    [
        ("n,x\n1,\n", "n,x\n2,9.5\n"),
        ("n,x\n1,\n", "n,x\n" + "2,\n" * 400_000 + "2,9.5\n"),
        (pa.table({"n": [1], "x": [None]}), pa.table({"n": [2], "x": [9.5]})),
    ],
    ids=["text", "deep in text", "parquet"],
)
def test_a_column_that_had_no_value_does_not_turn_numbers_into_text(data_on_each_engine, first, later):
    data, suffix = data_on_each_engine, "csv" if isinstance(first, str) else "parquet"
    data.put(f"a.{suffix}", first)
    data.run()
    data.put(f"b.{suffix}", later)
    with pytest.raises(GdspipeError, match=r"'x' is double here.*no value"):
        data.run()
    data.run(types="x=string")
    assert read_output(data.out)["x"].drop_null().to_pylist() == ["9.5"]


def test_a_column_that_had_no_value_takes_text_and_is_then_settled(data):
    for name, value in (("a", ""), ("b", ""), ("c", "late"), ("d", "7")):
        data.put(f"{name}.csv", f"n,x\n1,{value}\n")
        data.run()
    assert read_output(data.out)["x"].to_pylist() == [None, None, "late", "7"]


def test_a_field_that_had_no_value_does_not_either(data):
    data.put("a.jsonl", '{"n": 1, "m": {"tags": []}}\n')
    data.run()
    data.put("b.jsonl", '{"n": 2, "m": {"tags": [5]}}\n')
    with pytest.raises(GdspipeError, match=r"'m\.tags' is int64 here"):
        data.run()


def test_nothing_is_fitted_on_no_rows(data):
    data.put("a.csv", [])
    with pytest.raises(GdspipeError, match="it has none"):
        data.run(pipeline=CATEGORIES)
    data.put("b.csv", [5, 6, 5])
    data.run(pipeline=CATEGORIES)
    assert read_output(data.out)["s"].to_pylist() == [2, 3, 2]


def test_a_lock_that_holds_on_one_node_only_is_pointed_out(tmp_path):
    assert "localflock" in local_lock_notice(tmp_path, ("rw", "localflock"))
    assert local_lock_notice(tmp_path, ("rw", "flock", "local_lock=none")) is None
