"""Codecs and encodings."""

import zlib

import cramjam
import pyarrow as pa
import pytest

from gdspipe import GdspipeError
from gdspipe._plan.planner import Planner

TEXT = ("id,town\n" + "".join(f"{n},town {n}\n" for n in range(9000))).encode()


def hadoop(compress):
    """Blocks of 50 kB, each in two chunks."""

    def block(data):
        chunks = (bytes(compress(half)) for half in (data[:999], data[999:]))
        return len(data).to_bytes(4) + b"".join(len(chunk).to_bytes(4) + chunk for chunk in chunks)

    return b"".join(block(TEXT[at : at + 50_000]) for at in range(0, len(TEXT), 50_000))


PACKED = {
    "a.csv.deflate": zlib.compress(TEXT),
    "a.csv.snappy": hadoop(cramjam.snappy.compress_raw),
    "a.csv.lz4": hadoop(lambda data: cramjam.lz4.compress_block(data, store_size=False)),
    "b.csv.lz4": pa.compress(TEXT, "lz4", asbytes=True),
    "a.csv.sz": bytes(cramjam.snappy.compress(TEXT)),
    "a.csv.br": pa.compress(TEXT, "brotli", asbytes=True),
}


@pytest.mark.parametrize("name", PACKED)
def test_a_codec_gives_every_row_or_says_that_the_file_is_cut_short(rows_of, name):
    table, _ = rows_of({name: PACKED[name]})
    assert table.to_pydict() == {"id": list(range(9000)), "town": [f"town {n}" for n in range(9000)]}
    with pytest.raises(GdspipeError, match="damaged or cut short"):
        rows_of({name: PACKED[name][:-9]})


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", ["Zürich", "Malmö"]),
        ("cp1252", ["£12.50"]),
        ("cp1252", ["naïve résumé", "São Paulo"]),
        ("cp1251", ["Москва", "Казань"]),
        ("cp1250", ["Łódź", "Kraków", "Gdańsk", "Wrocław", "Poznań"]),
        ("cp1253", ["Αθήνα", "Θεσσαλονίκη", "Πάτρα"]),
        ("cp932", ["東京都", "大阪府", "注文は配達されました"]),
        ("gbk", ["北京", "上海", "订单已经送达"]),
        ("utf-16-le", ["Zürich", "Москва"]),
    ],
)
def test_text_keeps_its_letters(rows_of, encoding, words):
    text = "id,town\r\n" + "".join(f"{n},{word}\r\n" for n, word in enumerate(words))
    assert rows_of({"a.csv": text.encode(encoding)})[0]["town"].to_pylist() == words


def test_too_few_letters_to_tell_are_refused_until_the_encoding_is_named(rows_of):
    files = {"a.csv": "id,town\n1,Köln\n2,München\n".encode("cp850")}
    with pytest.raises(GdspipeError, match="--encoding"):
        rows_of(files)
    assert rows_of(files, encoding="cp850")[0]["town"].to_pylist() == ["Köln", "München"]


def test_files_that_each_show_their_encoding_late_are_planned_again_once(rows_of, monkeypatch):
    revisions, revise = [], Planner.next_plan
    monkeypatch.setattr(Planner, "next_plan", lambda *args: revisions.append(args) or revise(*args))
    plain = "1,abcdefghijklmnopqrstuvwxyz0123456789\n" * 2000
    table, _ = rows_of({f"{n:02}.csv": f"id,town\n{plain}2,Zürich\n".encode("cp1252") for n in range(20)})
    assert (table["town"].to_pylist().count("Zürich"), len(revisions)) == (20, 1)
