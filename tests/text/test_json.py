import gzip
import json

import pyarrow as pa
import pytest

RECORDS = [
    {"id": 1, "tags": ["a", 'q"\\', "é\U0001f600"], "meta": {"x": 1.5, "deep": [{"k": [1, 2]}, {"k": []}]}},
    {"id": 2**62 + 1, "tags": [], "meta": None},
    {"id": 3, "tags": None, "meta": {"x": None, "deep": None}},
]
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)
FORMS = {
    "lines": LINES,
    "windows": LINES.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "utf-16": LINES.encode("utf-16"),
    "gzip": gzip.compress(LINES.encode()),
    "array": json.dumps(RECORDS, ensure_ascii=False),
    "indented array": json.dumps(RECORDS, indent=2),
    "indented records": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
}


@pytest.mark.parametrize("form", FORMS)
def test_records_in_any_form(rows_of, form):
    assert rows_of({"events": FORMS[form]}, shard_size="64B")[0].to_pylist() == RECORDS


def test_mixed_types_become_text_as_typed(rows_of):
    table, _ = rows_of(
        {"a.jsonl": '{"v": 1.50, "n": "7"}\n{"v": "x", "n": "8"}\n{"v": true}\n{"v": [1, {"a": null}]}\n'}
    )
    assert table.to_pydict() == {"v": ["1.50", "x", "true", '[1, {"a": null}]'], "n": ["7", "8", None, None]}


def test_keys_and_types_that_appear_in_the_last_record(rows_of):
    last = {"n": 0.5, "o": {"a": 2, "b": "new"}, "l": [1], "late": True}
    text = '{"n": 1, "o": {"a": 1}, "l": []}\n' * 40_000 + json.dumps(last)
    table, _ = rows_of({"a.jsonl": text}, shard_size="300kB")
    assert table.take([0, 40_000]).to_pylist() == [{"n": 1.0, "o": {"a": 1, "b": None}, "l": [], "late": None}, last]


def test_a_very_long_record(rows_of):
    texts = ["a", "x" * 9_000_000, "b"]
    table, _ = rows_of({"a.jsonl": "".join(json.dumps({"t": text}) + "\n" for text in texts)}, shard_size="3MB")
    assert table["t"].to_pylist() == texts


def test_large_integers(rows_of):
    table, _ = rows_of({"a.jsonl": f'{{"u": {2**64 - 1}, "big": {10**30}}}\n{{"u": 1, "big": 2}}\n'})
    assert table == pa.table({"u": pa.array([2**64 - 1, 1], pa.uint64()), "big": [str(10**30), "2"]})
