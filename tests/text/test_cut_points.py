"""CSV whose quoted values hold line ends is cut, and gives the rows that Python's csv module wrote."""

import csv
import io
import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gdspipe._model import Dialect
from gdspipe._text.cut_points import record_starts
from tests import local
from tests.support import job_notices

WORDS = st.sampled_from(["a", "word", " ", ",", '"', "\n", "\r\n", '",', ',"', "\n1,2,3\n", "é"])
TEXTS = st.lists(WORDS, max_size=12).map("".join)


def written(rows, **how):
    """Each row's bytes."""
    lines = []
    for row in rows:
        csv.writer(text := io.StringIO(), **how).writerow(row)
        lines.append(text.getvalue().encode())
    return lines


def reviews(count, plain=0):
    texts = (f'line {n}\n"so, it goes"\n\n{n},x,y\nend' if n >= plain else f"plain {n}" for n in range(count))
    return [[n, text, f"tag {n % 7}"] for n, text in enumerate(texts)]


@settings(max_examples=300)
@given(st.lists(st.tuples(TEXTS, TEXTS), min_size=1, max_size=30), st.integers(2, 60), st.booleans())
def test_every_point_of_standard_csv_starts_a_record(pairs, shard_size, quote_all):
    lines = written([[n, *pair] for n, pair in enumerate(pairs)], quoting=csv.QUOTE_ALL if quote_all else 0)
    data, dialect = b"".join(lines), Dialect(",", ("n", "a", "b"), None)
    starts = record_starts(lambda at, size: data[at : at + size], 0, len(data), dialect, shard_size)
    assert set(starts) <= set(itertools.accumulate(map(len, lines))) and list(starts) == sorted(set(starts))


@settings(max_examples=60)
@given(st.lists(TEXTS, min_size=1, max_size=30), st.integers(20, 200))
def test_cut_text_gives_the_rows_that_were_written(tmp_path_factory, texts, shard_size):
    path, rows = tmp_path_factory.mktemp("csv") / "a.csv", [[n, f"<{text}>"] for n, text in enumerate(texts)]
    path.write_bytes(b"".join(written([["n", "text"], *rows])))
    table = local.read(path, shard_size=shard_size, delimiter=",", header=True, quoting="double").table
    assert [list(row.values()) for row in table.to_pylist()] == rows


@pytest.mark.parametrize("plain", [0, 90_000], ids=["from the start", "only after the sample"])
@pytest.mark.parametrize("how", [{}, {"lineterminator": "\n", "quoting": csv.QUOTE_NONNUMERIC}], ids=["CRLF", "LF"])
def test_many_lanes_read_one_file(rows_of, plain, how):
    rows = reviews(120_000, plain)
    table, report = rows_of({"a.csv": b"".join(written([["n", "text", "tag"], *rows], **how))}, shard_size="256KiB")
    assert [list(row.values()) for row in table.to_pylist()] == rows
    assert report.shards >= 12 and not job_notices(report)


def test_a_cut_that_was_misled_costs_no_row(rows_of):
    """One value is a long table with no quote in it, which looks like rows."""
    rows = [[0, "a\nb", "x"], [1, "".join(f"{n},a,b\n" for n in range(20_000)), "y"], [2, "c", "z"]]
    data = b"".join(written([["n", "text", "tag"], *rows]))
    table, report = rows_of({"a.csv": data}, shard_size="32KiB", quoting="double")
    assert [list(row.values()) for row in table.to_pylist()] == rows
    assert report.shards == 1 and "one lane reads it" in job_notices(report)[0]


def test_backslash_escapes_are_followed(tmp_path):
    (tmp_path / "a.csv").write_text("n,text\n" + "".join(f'{n},"say \\"a\\",\n\\\\ {n}"\n' for n in range(500)))
    result = local.read(tmp_path / "a.csv", shard_size=500, quoting="backslash")
    assert result.table["text"].to_pylist() == [f'say "a",\n\\ {n}' for n in range(500)]
