"""A join's table is read as a source is, and one that has changed since the fit stops the run."""

import gzip
import io
import itertools
from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gdspipe import Pipeline, UsageError, ops
from tests.support import read_output, write_files

TOWNS = "id,town\n1,Zürich\n2,Malmö\n"


def spark(table):
    pq.write_table(table, sink := io.BytesIO(), use_deprecated_int96_timestamps=True)
    return sink.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(TOWNS.encode()),
        TOWNS.encode("cp1252"),
        TOWNS.replace(",", "\t").encode("utf-16"),
        "Towns of 2024\n\nid;town;n\n1;Zürich;2,5\n2;Malmö;NA\n",
        '{"id": 1, "town": "Zürich"}\n{"id": 2, "town": "Malmö", "tags": ["a"]}\n',
        spark(pa.table({"id": [1, 2], "until": [datetime(9999, 12, 31), datetime(2024, 1, 1)]})),
    ],
    ids=["gzip", "cp1252", "utf-16", "report", "json", "int96"],
)
def test_a_table_gives_what_it_gives_as_a_source(rows_of, tmp_path, content):
    path = write_files(tmp_path, {"table": content}) / "table"
    joined, _ = rows_of({"a.csv": "id\n1\n2\n"}, pipeline=Pipeline([ops.Join(path, "id")]))
    assert joined.to_pylist() == rows_of({"table": content})[0].to_pylist()
    assert joined[0:1].to_pylist()[0].get("town", "Zürich") == "Zürich"


def test_a_join_takes_any_number_of_keys(rows_of, tmp_path):
    keys = list(itertools.product(range(3), repeat=8))
    table = pa.table({f"k{n}": [key[n] if n else str(key[n]) for key in keys] for n in range(8)})
    path = write_files(tmp_path, {"t.parquet": table.append_column("row", [range(len(keys))])}) / "t.parquet"
    strangers = table[:2].set_column(7, "k7", [[5, None]])
    data = pa.concat_tables([table.take(list(range(len(keys)))[::-1]), strangers])
    joined, _ = rows_of({"a.parquet": data}, pipeline=Pipeline([ops.Join(path, table.column_names)]))
    assert joined["row"].to_pylist() == [*range(len(keys))[::-1], None, None]


@pytest.fixture
def grown(ingest, tmp_path):
    """A fit whose table has since gained a row, and a new file that needs it."""
    write_files(tmp_path, {"towns.csv": TOWNS, "in/a.csv": "id\n1\n3\n"})
    pipeline = Pipeline([ops.Join(tmp_path / "towns.csv", "id")])
    ingest(tmp_path / "in", tmp_path / "out", pipeline=pipeline)
    write_files(tmp_path, {"towns.csv": TOWNS + "3,Riga\n", "in/b.csv": "id\n3\n"})
    return pipeline


@pytest.mark.parametrize(("choice", "town"), [("stored", None), ("current", "Riga")])
def test_the_user_chooses_between_a_changed_table_and_the_stored_one(grown, ingest, tmp_path, choice, town):
    source, out, request = tmp_path / "in", tmp_path / "out", pa.table({"id": [3]})
    uses = [
        lambda **said: ingest(source, out, pipeline=grown, **said) and read_output(out)[2:],
        lambda **said: ingest(source / "b.csv", tmp_path / "new", fitted=out, **said) and read_output(tmp_path / "new"),
        lambda **said: Pipeline.load(out, **said).transform(request),
    ]
    for use in uses:
        with pytest.raises(UsageError, match=r"towns\.csv has changed.*\n.*--tables"):
            use()
        assert use(tables=choice)["town"].to_pylist() == [town]
    assert read_output(out)["town"].to_pylist() == ["Zürich", None, town]


def test_a_table_that_is_saved_again_or_gone_asks_nothing(grown, ingest, tmp_path):
    write_files(tmp_path, {"towns.csv": TOWNS.replace("\n", "\r\n")})
    ingest(tmp_path / "in", tmp_path / "out", pipeline=grown)
    (tmp_path / "towns.csv").unlink()
    ingest(write_files(tmp_path / "in", {"c.csv": "id\n2\n"}), tmp_path / "out", pipeline=grown)
    assert read_output(tmp_path / "out")["town"].to_pylist() == ["Zürich", None, None, "Malmö"]
    with pytest.raises(UsageError, match="no current table"):
        Pipeline.load(tmp_path / "out", tables="current")
