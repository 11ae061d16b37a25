import gzip
import json
from unittest import mock

import pyarrow as pa
import pytest

from gdspipe import GdspipeError
from gdspipe._engines import text_reader
from gdspipe._text import delimited, json_lines
from gdspipe._text.records import Grammar
from tests.local import read
from tests.text.test_dialects import zipped

GOOD = [f"{n},é{n},{n}\n".encode() for n in range(60)]
BAD = {
    b"1,short": "2 fields, not 3",
    b"1,a,2,long": "4 fields, not 3",
    b"1,a,x": "'x' in column 'n'",
    b"1,\xff,2": "UTF-8",
}


def rejects(tmp_path):
    files = sorted(tmp_path.glob("run0/out/_gdspipe/rejects/*.jsonl"))
    return [json.loads(line) for file in files for line in file.read_text().splitlines()]


@pytest.mark.parametrize("row", BAD)
def test_a_bad_row_stops_the_run(rows_of, tmp_path, row):
    before = b"id,t,n\n" + b"".join(GOOD)
    with pytest.raises(GdspipeError, match=rf"(?s)a\.csv, line 62, byte {len(before)}: .*{BAD[row]}.*quarantine"):
        rows_of({"a.csv": before + row + b"\n" + GOOD[0]}, types={"n": "int64"}, shard_size="300B")
    assert not (tmp_path / "run0/out/_SUCCESS").exists()


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_quarantine_keeps_place_reason_and_text(rows_of, tmp_path, pack):
    data = b"id,t,n\n" + b"".join(b"".join(GOOD) + row + b"\n" for row in BAD)
    options = {"types": {"n": "int64"}, "filter": "id < 50", "shard_size": "700B"}
    table, report = rows_of({"a.csv": pack(data)}, on_error="quarantine", **options)
    assert table["id"].to_pylist() == list(range(50)) * 4
    assert [report[f"rows_{kind}"] for kind in ("read", "written", "filtered", "rejected")] == [244, 200, 40, 4]
    for reject, (row, reason) in zip(rejects(tmp_path), BAD.items(), strict=True):
        assert reject["file"].endswith("a.csv")
        assert reject["offset"] == data.index(b"\n" + row + b"\n") + 1
        assert reason in reject["reason"]
        assert reject["text"] == row.decode(errors="backslashreplace")


def test_bad_json_lines(rows_of, tmp_path):
    bad = ['{"id": 2', "[1]", '{"id": 1} x', "nonsense"]
    text = "".join(f'{{"id": {n}}}\n{line}\n' for n, line in enumerate(bad))
    table, _ = rows_of({"a.jsonl": text}, on_error="quarantine")
    assert table["id"].to_pylist() == [0, 1, 2, 3]
    assert [(r["offset"], r["text"]) for r in rejects(tmp_path)] == [(text.index(f"\n{b}\n") + 1, b) for b in bad]


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("a.jsonl", "\r\n\n {'id': 1}\n", "line 3: .* at character 2"),
        ("a.jsonl", "1\n2\n", "line 1: .*not an object"),
        ("a.json", "[[1, 2],\n[3, 4]]", "record 1: .*not an object"),
    ],
)
def test_json_with_no_good_record_names_the_first_bad_one(rows_of, name, text, said):
    with pytest.raises(GdspipeError, match=f"{name}, {said}"):
        rows_of({name: text})


def test_an_unclosed_quote_costs_one_row(rows_of):
    table, report = rows_of(
        {"a.csv": b"id,t,n\n" + b"".join(GOOD) + b'1,"oops,2\n' + b"".join(GOOD)}, on_error="quarantine"
    )
    assert (table.num_rows, report["rows_rejected"]) == (120, 1)


def test_short_rows_may_be_padded(rows_of):
    table, _ = rows_of({"a.csv": "a,b,c\n1,2,3\n4,5\n6\n"}, short_rows="pad")
    assert table.to_pydict() == {"a": [1, 4, 6], "b": [2, 5, None], "c": [3, None, None]}


def test_too_many_rejects(rows_of):
    files = {"a.csv": b"id,t,n\n" + b"".join(GOOD) + b"1,2\n"}
    assert rows_of(files, on_error="quarantine", max_rejects="2%")[1]["rows_rejected"] == 1
    with pytest.raises(GdspipeError, match="--max-rejects 1%"):
        rows_of(files, on_error="quarantine", max_rejects="1%")


BAD_FILES = {
    "b.parquet": b"PAR1\x15\x04\x15\0 and no footer",
    "b.csv.gz": gzip.compress(b"id\n" + b"".join(b"%d\n" % n for n in range(300_000)), 1)[:-20],
    "b.json": '[{"id": 5}, {"id": 6',
    "b.zip": zipped("id\n1\n", "second.csv"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_is_refused_or_set_aside_whole(rows_of, tmp_path, name):
    files = {"a.parquet": pa.table({"id": [1]}), name: BAD_FILES[name]}
    table, report = rows_of(files, on_error="quarantine")
    assert (table["id"].to_pylist(), report["rows_rejected"]) == ([1], 1)
    assert [(r["file"].rpartition("/")[2], r["offset"]) for r in rejects(tmp_path)] == [(name, None)]
    with pytest.raises(GdspipeError, match=rf"(?s){name}: .*--on-error quarantine"):
        rows_of(files)


def test_quotes_that_reopen_on_every_line_are_walked_once():
    data, used = b'5","wide\n' * 3000, Grammar(",", "double", skip_spaces=False)
    used._field = mock.Mock(wraps=used._field)
    assert sum(bool(record.fault) for record in used.records(data, last=True)) == 3000
    assert used._field.match.call_count < 4 * 3000


@pytest.mark.parametrize("form", ["{},a\n", '{{"id": {}, "s": "a"}}\n'], ids=["csv", "json"])
def test_irregular_text_is_read_a_little_at_a_time_and_loses_nothing(tmp_path, monkeypatch, form):
    for module in (delimited, json_lines, text_reader):
        monkeypatch.setattr(module, "SLOW_BYTES", 100)
    rows = [form.format(n) if n % 50 != 49 else '"open\n' if n == 249 else "x,y,z\n" for n in range(300)]
    (tmp_path / "a").write_text("id,s\n" * ("," in form[:3]) + "".join(rows))
    result = read(tmp_path / "a", on_error="quarantine")
    assert (result.table["id"].to_pylist(), len(result.rejects)) == ([n for n in range(300) if n % 50 != 49], 6)
