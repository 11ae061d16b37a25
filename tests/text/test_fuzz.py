"""Damaged and odd files never crash the reader, and never read two ways."""

import contextlib
import csv
import io
import random
from unittest import mock

import pytest

from gdspipe import GdspipeError
from gdspipe._formats.text import TextInspector
from gdspipe._text import delimited, json_lines
from tests.formats.tables import random_csv, random_json
from tests.local import read

NOISE = [
    b'"',
    b'""',
    b'\\"',
    b"\\",
    b",",
    b";",
    b"\t",
    b" ",
    b"\n",
    b"\r",
    b"\r\n",
    b"\0",
    b"\xff",
    b"\xef\xbb\xbf",
    b"#",
]
NOISE += [b"{", b"}", b"[", b"]", b":", b"null", b"NA", b"0", b"-", b".", b"e9", b"9" * 20, b"\\ud800", b"\xc3\xa9"]
NOISE += [b"\\N", b"::", b"(2 rows)\n", b"Total", b"---", b"}{", b"\n\n", b"NaN", b"12345678901234567.5"]
VALUES = [
    "",
    "NA",
    "1",
    "-0",
    "+3",
    "007",
    "1.5",
    "2,5",
    "1.234",
    "1,234",
    "1e5",
    "inf",
    "9" * 19,
    "9" * 25,
    " 4 ",
    "x",
]
VALUES += ["true", "2024-01-31", "2024-01-31 10:00", "2024-01-31T10:00Z", "01/02/2024", "13/02/2024", "02/13/2024 1:00"]
VALUES += ["02/13/2024", "13/02/2024 1:00", "9999-01-01 00:00:00.1234567"]
VALUES += ["9007199254740993", "0.12345678901234567890", "0.30000000000000004", "null", "\\N", "$5"]
JSON_VALUES = [
    "null",
    "1",
    "-0",
    "1.5",
    "1e400",
    "NaN",
    "9" * 19,
    "9" * 25,
    "true",
    '""',
    '"NA"',
    '"7"',
    '"2024-01-31"',
]
JSON_VALUES += [
    "[]",
    "[null]",
    "[1]",
    "[1.5]",
    '["a"]',
    "[[]]",
    "{}",
    '{"k":null}',
    '{"k":1}',
    '{"j":[{}]}',
    '[{"k":"x"}]',
]
JSON_VALUES += ["9007199254740993", "9" * 20, "0.123456789012345678", "1e5", '"NaN"', "[NaN]", "[9007199254740993]"]
OPTIONS = [{}, {}, {}, {"short_rows": "pad"}, {"header": False}, {"null": "0"}, {"decimal": ","}, {"types": "*=int8"}]
OPTIONS += [{"quoting": "backslash"}, {"quoting": "none"}, {"types": "*=float32"}, {"types": "*=timestamp"}]


def damaged(rng):
    data = bytearray(rng.choice([random_csv, random_csv, random_json])(rng)[0][: rng.choice([100, 600, 2000])])
    for _ in range(rng.randrange(6)):
        at = rng.randrange(len(data) + 1)
        data[at : at + rng.randrange(3)] = rng.choice(NOISE)
    return bytes(data)


def noise(rng):
    start = rng.choice([b"", b"a,b\n1,2\n3,4\n", b"a\n", b'{"a":1}\n', b'[{"a":', b"a, b\n1, 2\n"])
    return start + b"".join(rng.choices([*rng.sample(NOISE, 4), b"1", b",", b"\n", b'"'], k=rng.randrange(60)))


def drifting(rng):
    """Well-formed, with columns that change their spelling as they go."""
    as_json, mark = rng.random() < 0.5, rng.choice(";\t")
    kinds = [rng.sample(JSON_VALUES if as_json else VALUES, rng.randrange(1, 4)) for _ in range(2)]
    rows = [(str(n), *(kind[n * len(kind) // 6] for kind in kinds)) for n in range(6)]
    if as_json:
        return "".join('{{"id":{},"a":{},"b":{}}}\n'.format(*row) for row in rows).encode()
    return "".join(mark.join(row) + "\n" for row in [("id", "a", "b"), *rows]).encode()


def outcome(path, **options):
    try:
        result = read(path, on_error="quarantine", **options)
    except GdspipeError:
        return None
    columns = {name: result.table[name] for name in sorted(result.table.column_names)}
    shown = {
        name: (column.type, [c.to_string(window=999) for c in [column.combine_chunks()]])
        for name, column in columns.items()
    }
    return shown, [(reject.offset, reject.text) for reject in result.rejects]


@contextlib.contextmanager
def one_by_one():
    with (
        mock.patch.object(delimited, "_split_plain", return_value=None),
        mock.patch.object(json_lines, "_decode_plain", return_value=None),
        mock.patch("gdspipe._text.values._plain_numbers", return_value=None),
    ):
        yield


def check_one_reading(path, rng):
    path.write_bytes(data := rng.choice([damaged, noise, drifting])(rng))
    options = rng.choice(OPTIONS)
    whole = outcome(path, **options)
    sizes = {"block_bytes": rng.randrange(1, len(data) + 2), "shard_size": len(data) // rng.randrange(1, 6) + 1}
    assert outcome(path, **options, **sizes) == whole, (data, options, sizes)
    with one_by_one():
        assert outcome(path, **options) == whole, (data, options)


def check_any_sample(path, rng):
    data = drifting(rng)
    if b"," in data and not data.startswith(b"{"):  # a sample with decimal points rules decimal commas out for good
        data = data.replace(b"1e5", b"1").replace(b"inf", b"1").replace(b"1.", b"1")
    path.write_bytes(data)
    whole, keep = outcome(path), TextInspector._keep_sample

    def first_record(self, layout, records):
        keep(self, layout, records.lstrip().partition(b"\n")[0])

    with mock.patch.object(TextInspector, "_keep_sample", first_record):
        assert outcome(path, block_bytes=rng.choice([1, 40, 999])) == whole, data


def check_against_python(path, rng):
    rows = [["".join(rng.choices('a",\n\r \\', k=rng.randrange(5))) for _ in range(2)] + [str(n)] for n in range(8)]
    text = io.StringIO()
    csv.writer(text).writerows([["a", "b", "n"], *rows])
    path.write_bytes(text.getvalue().encode())
    table = read(path, types="*=string", block_bytes=rng.randrange(1, 99), shard_size=rng.randrange(9, 99)).table
    assert [[value or "" for value in row.values()] for row in table.to_pylist()] == rows, text.getvalue()


@pytest.mark.parametrize("check", [check_one_reading, check_any_sample, check_against_python])
def test_seeded_files(tmp_path, check):
    for seed in range(80):
        check(tmp_path / str(seed), random.Random(seed))
