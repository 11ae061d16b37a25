"""The morning after: is the output intact, and what happened to each run?"""

import json
import random
import shutil
import zlib

import pytest

from gdspipe import GdspipeError, Pipeline, _cli, ops
from tests.stored.test_version_1 import HERE as STORED


@pytest.fixture
def command(capsys):
    """Runs a command with --json. Returns its status, its document and what it said."""

    def run(*args):
        capsys.readouterr()
        status = _cli.run([*map(str, args), "--json"])
        printed, said = capsys.readouterr()
        return status, json.loads(printed), said

    return run


def flip(path, bit):
    content = bytearray(path.read_bytes())
    content[bit // 8] ^= 1 << bit % 8
    path.write_bytes(content)


def test_each_part_has_the_checksum_of_its_bytes_and_every_flipped_bit_is_found(data_on_each_engine, command):
    data, chance = data_on_each_engine, random.Random(1)
    data.put("a.csv", range(3000))
    data.run(shard_size="16kB")
    journal = (data.out / "_gdspipe/journal.jsonl").read_text()
    assert all(f'"{zlib.crc32(part.read_bytes()):08x}"' in journal for part in data.parts())
    for part in chance.choices(data.parts(), k=20):
        flip(part, bit := chance.randrange(8 * part.stat().st_size))
        status, found, _ = command("verify", data.out)
        assert (status, found["damaged"]) == (1, [part.name])
        flip(part, bit)
    assert command("verify", data.out)[0] == 0


@pytest.mark.parametrize("hosted", [False, True])
def test_readers_refuse_what_verify_has_found_and_a_repeat_rebuilds_only_that(data, command, tmp_path, hosted):
    options = {"shard_size": 100, "parts_dir": tmp_path / "nvme" if hosted else None}
    for number in range(1, 5):
        data.put(f"{number}.csv", range(10 * number, 10 * number + 10))
    data.run(**options)
    parts = sorted((options["parts_dir"] or data.out).rglob("*.parquet"), key=lambda part: part.name)
    flip(parts[0], 200)
    parts[1].write_bytes(parts[1].read_bytes()[:-1])
    parts[2].unlink()
    status, found, said = command("verify", data.out)
    assert (status, found["damaged"]) == (1, [f"part-000000{n}-00000.parquet" for n in (1, 2, 3)])
    assert all(
        reason in said for reason in ("checksum has changed", "was written with", "missing", "Repeat the ingest")
    )
    with pytest.raises(GdspipeError, match="has found damaged parts"):
        data._ingest(data.out)
    assert data.run(**options).shards_reused == 1
    assert command("verify", data.out)[0] == 0
    data._ingest(data.out, tmp_path / "copy")
    data.out = tmp_path / "copy"
    assert data.numbers() == list(range(10, 50))


def test_a_damaged_fit_is_named_and_never_used(data, command):
    data.put("a.csv", range(100))
    data.run(pipeline=(pipeline := Pipeline([ops.Categorify("s")])))
    assert command("verify", data.out)[1]["fit"] == "checksums"
    (table,) = (data.out / "_gdspipe/fitted").glob("*.arrow")
    table.write_bytes(table.read_bytes().replace(b"s17", b"s71"))
    status, found, _ = command("verify", data.out)
    assert (status, found["damaged"]) == (1, [f"_gdspipe/fitted/{table.name}"])
    for use in (lambda: Pipeline.load(data.out), lambda: data.run(pipeline=pipeline)):
        with pytest.raises(GdspipeError, match="is damaged: its checksum has changed"):
            use()
    assert data.run(pipeline=pipeline, overwrite=True).rows_written == 100
    assert command("verify", data.out)[0] == 0


def test_an_unfinished_folder_a_stray_part_and_a_damaged_journal_do_not_pass(data, command):
    data.put("a.csv", range(100))
    assert not data.cut_short(4, tidy=True, shard_size=300)
    status, found, _ = command("verify", data.out)
    assert (status, found["complete"], found["damaged"]) == (1, False, [])
    data.run(shard_size=300)
    shutil.copy(data.parts()[0], data.out / "copy.parquet")
    status, found, _ = command("verify", data.out)
    assert (status, found["foreign"]) == (1, ["copy.parquet"])
    flip(data.out / "_gdspipe/journal.jsonl", 0)
    assert command("verify", data.out)[1]["damaged"] == ["_gdspipe/journal.jsonl"]


@pytest.mark.parametrize("sample", ["v1", "v3", "v3_exchanged"])
def test_an_older_folder_verifies_as_far_as_it_can_and_has_its_last_run_as_history(command, tmp_path, sample):
    out = shutil.copytree(STORED / sample, tmp_path / "out")
    status, found, said = command("verify", out)
    assert (status, found["parts_without_checksum"], found["fit"]) == (0, found["parts"], "readable")
    assert "can miss a changed value" in said
    assert [run["status"] for run in command("report", out, "--history")[1]["runs"]] == ["done"]
    flip(part := sorted(out.glob("*/*.parquet"))[0], 8 * part.stat().st_size - 1)
    assert command("verify", out)[1]["damaged"] == [str(part.relative_to(out))]


def test_plan_notices_a_deleted_part_and_changes_nothing(data, command):
    data.put("a.csv", range(100))
    shards = data.run(shard_size=300).shards
    (part := data.parts()[0]).unlink()
    before = data.snapshot()
    _, plan, said = command("plan", data.source, "--out", data.out, "--engine", "cpu", "--shard-size", 300)
    assert plan["shards_reused"] == shards - 1 and part.name in said
    assert data.snapshot() == before


def test_the_history_has_every_run_and_the_report_stays_that_of_the_real_one(data, command, tmp_path, capsys):
    data.put("a.csv", range(100))
    assert not data.cut_short(3, tidy=True)
    first = data.run()
    assert data.run().bytes_read == 0
    data.put("b.csv", range(100, 200), tail="1,2,3\n")
    status, printed, said = command("ingest", data.source, "--out", data.out, "--engine", "cpu")
    assert (status, list(printed), printed["version"]) == (1, ["version", "error"], 1)
    assert "b.csv, line 102" in (message := printed["error"]["message"]) and message in said

    runs = command("report", data.out, "--history")[1]["runs"]
    assert [run["status"] for run in runs] == ["interrupted", "done", "done", "failed"]
    assert (runs[1]["report"], runs[3]["error"]) == (first, message)
    assert [run["started"] for run in runs] == sorted(run["started"] for run in runs)
    _, report, said = command("report", data.out, "--html", tmp_path / "run.html")
    assert report == first and "A later run, started at 20" in said
    page = (tmp_path / "run.html").read_text()
    assert all(text in page for text in ("failed. The output is", "line 102", first.started[:10], str(data.source)))
    assert _cli.run(["report", str(data.out), "--history"]) == 0
    assert "Run 4, on " in capsys.readouterr().out


def test_a_usage_error_is_a_json_object_too(command):
    for wrong in (["ingest"], ["ingest", "a", "--engine", "tpu"], ["verify", "--nonsense"]):
        status, printed, said = command(*wrong)
        assert status == 2 and printed["error"]["message"] in said
