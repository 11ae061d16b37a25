"""Delimited text as programs and people write it."""

import bz2
import gzip
import io
import lzma
import zipfile

import pyarrow as pa
import pytest

PLAIN = "id,city,price\n1,Zürich,2.5\n2,Oslo,30.25\n3,Lima,4.0\n"
ROWS = {"id": [1, 2, 3], "city": ["Zürich", "Oslo", "Lima"], "price": [2.5, 30.25, 4.0]}


def zipped(data, *others):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in ("table.csv", *others):
            archive.writestr(name, data)
    return buffer.getvalue()


def zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


SAME_ROWS = {
    "tabs": PLAIN.replace(",", "\t"),
    "pipes": PLAIN.replace(",", "|"),
    "hive": PLAIN.replace(",", "\1"),
    "decimal commas": PLAIN.replace(",", ";").replace(".", ","),
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "no last line end": PLAIN.strip(),
    "blank rows": "\n" + PLAIN.replace("\n2", "\n\n,,\n  \n2") + ",,\n\n",
    "title": "Prices in March\n\n" + PLAIN,
    "padded title": "Prices,,\n,,\n" + PLAIN,
    "comments": "# made by hand, twice\n# unit: EUR\n" + PLAIN,
    "excel hint": "sep=;\n" + PLAIN.replace(",", ";"),
    "spaces": PLAIN.replace(",", ", "),
    "all quoted": '"' + PLAIN.strip().replace(",", '","').replace("\n", '"\n"') + '"\n',
    "trailing separator": PLAIN.replace("\n", ",\n"),
    "concatenated": PLAIN.replace("\n3", "\nid,city,price\n3"),
    "bom": PLAIN.encode("utf-8-sig"),
    "utf-16": PLAIN.encode("utf-16"),
    "utf-16 without a mark": PLAIN.encode("utf-16-be"),
    "windows-1252": PLAIN.encode("cp1252"),
    "gzip members": gzip.compress(PLAIN.encode()[:20]) + gzip.compress(PLAIN.encode()[20:]),
    "zstd frames": zstd(PLAIN.encode()[:20]) + zstd(PLAIN.encode()[20:]),
    "bz2": bz2.compress(PLAIN.encode()),
    "xz": lzma.compress(PLAIN.encode()),
    "zip": zipped(PLAIN, "__MACOSX/._table.csv"),
}


@pytest.mark.parametrize("name", SAME_ROWS)
def test_the_same_table_saved_another_way(rows_of, name):
    table, _ = rows_of({"day_0": SAME_ROWS[name]}, shard_size="20B")
    assert table.to_pydict() == ROWS


def test_no_header(rows_of):
    table, report = rows_of({"day_0": "1\t\t68fd1e64\n0\t7\t05db9164\n"})
    assert table.to_pydict() == {"column_0": [1, 0], "column_1": [None, 7], "column_2": ["68fd1e64", "05db9164"]}
    assert not [notice for notice in report["notices"] if "first row" in notice]


def test_a_doubtful_header_is_a_notice(rows_of):
    files = {"a.csv": "ann,red\nbob,blue\n"}
    table, report = rows_of(files)
    assert table.num_rows == 1
    assert "--no-header" in " ".join(report["notices"])
    assert rows_of(files, header=False, names="who,hue")[0].to_pydict() == {
        "who": ["ann", "bob"],
        "hue": ["red", "blue"],
    }


def test_empty_and_repeated_names(rows_of):
    table, report = rows_of({"a.csv": ",x,x,x_1\n0,1,2,3\n1,4,5,6\n"})
    assert table.to_pydict() == {"column_0": [0, 1], "x": [1, 4], "x_2": [2, 5], "x_1": [3, 6]}
    assert "--names" in " ".join(report["notices"])


def test_quotes(rows_of):
    text = 'id,t\n1,"a,b"\n2,"say ""hi"""\n3,5" nail\n4,""\n5,\n6,"two\r\nlines"\n'
    assert rows_of({"a.csv": text})[0]["t"].to_pylist() == ["a,b", 'say "hi"', '5" nail', "", None, "two\r\nlines"]


def test_backslash_escapes(rows_of):
    table, _ = rows_of({"a.csv": 'id,t\n1,"say \\"hi\\", twice"\n2,"a\\\\b"\n'})
    assert table["t"].to_pylist() == ['say "hi", twice', "a\\b"]


def test_a_backslash_escapes_nothing_outside_quotes(rows_of):
    table, _ = rows_of({"a.csv": 'id,t\n1,"a \\"b\\""\n2,\\"\n3,\\"\\"\n'}, quoting="backslash")
    assert table["t"].to_pylist() == ['a "b"', '\\"', '\\"\\"']


def test_a_quoted_line_end_beyond_the_sample_looks_like_rows(rows_of):
    texts = ["plain"] * 200 + ["\n".join(f"{n},inner" for n in range(300))] + ["plain"] * 20
    text = "id,t\n" + "".join(f'{n},"{t}"\n' for n, t in enumerate(texts))
    assert rows_of({"a.csv": text}, shard_size="1kB")[0]["t"].to_pylist() == texts


def test_windows_1252_that_shows_only_at_the_end(rows_of):
    table, report = rows_of({"a.csv": ("id,t\n" + "1,abcdefghijklmnopq\n" * 60_000 + "2,café €\n").encode("cp1252")})
    assert table["t"][-1].as_py() == "café €"
    assert "Windows-1252" in " ".join(report["notices"])


@pytest.mark.parametrize("long", [0, 3 << 20])
def test_megabytes_of_crlf_rows_with_one_far_longer_than_the_rest(rows_of, long):
    texts = [f"w{n}" * (n % 4 + 1) for n in range(150_000)]
    texts[90_000] += "x" * long
    table, _ = rows_of({"a.csv": "id,text\r\n" + "".join(f"{n},{text}\r\n" for n, text in enumerate(texts))})
    assert table.to_pydict() == {"id": list(range(len(texts))), "text": texts}
