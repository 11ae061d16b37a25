"""A file whose footer matches the template of another must come out exactly as if Arrow had parsed its footer."""

import random
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gdspipe import GdspipeError
from gdspipe._formats.inspection import inspect_files
from gdspipe._formats.parquet import Parquet
from gdspipe._model import ReadOptions, SourceFile
from tests.formats.test_columnar import parquet
from tests.support import write_files


def table(rows, name="text", number="int64"):
    words = [None if n % 7 == 3 else "\x16\x06\x19\x1c\x00\x16"[: n % 7] * (n % 5) for n in range(rows)]  # like Thrift
    lists = pa.array([[n] * (n % 3) for n in range(rows)], pa.list_(pa.int32()))
    return pa.table({"n": pa.array(range(rows), pa.int64()).cast(number), name: pa.array(words, "string"), "l": lists})


def inspected(paths):
    """What one task finds, and how many footers it parsed."""
    files = [SourceFile(str(path), path.name, path.stat().st_size, ()) for path in paths]
    with mock.patch.object(Parquet, "parse", autospec=True, side_effect=Parquet.parse) as parse:
        return inspect_files(files, ReadOptions())[0], parse.call_count


def one_by_one(paths):
    return [inspected([path])[0][0] for path in paths]


@pytest.mark.parametrize("writer", ["snappy", "zstd", "lz4", "gzip", "none", "duckdb"])
def test_one_footer_is_parsed_for_many_files(tmp_path, writer):
    sizes = [5, 1, 3, 63, 64, 65, 8191, 8192, 20_000]
    paths = [tmp_path / f"{rows}.parquet" for rows in sizes]
    for rows, path in zip(sizes, paths, strict=True):
        if writer == "duckdb":
            pytest.importorskip("duckdb").from_arrow(table(rows)).write_parquet(str(path))
        else:
            pq.write_table(table(rows), path, compression=writer)
    found, parsed = inspected(paths)
    assert [contents.groups[0].rows for contents in found] == sizes
    assert (found, parsed) == (one_by_one(paths), 1)


def test_likeness_is_found_again_after_files_that_all_differ(tmp_path):
    files = {f"a{place}": parquet(table(3).replace_schema_metadata({"place": str(place)})) for place in range(5)}
    files |= {f"b{rows}": parquet(table(rows)) for rows in range(10, 50)}
    paths = sorted(write_files(tmp_path, files).iterdir())
    found, parsed = inspected(paths)
    assert found == one_by_one(paths)
    assert parsed <= 2 * 5


def test_any_number_of_row_groups(tmp_path):
    counts = [20, 1, 2, 14, 15, 16, 33]
    files = {f"{place}": parquet(table(10 * count - 3), row_group_size=10) for place, count in enumerate(counts)}
    paths = sorted(write_files(tmp_path, files).iterdir())
    found, parsed = inspected(paths)
    assert [[group.rows for group in contents.groups] for contents in found] == [[10] * (n - 1) + [7] for n in counts]
    assert (found, parsed) == (one_by_one(paths), 1)


@pytest.mark.parametrize("text", [b"\x00\x16\x02\x16\x02\x00", b"\x16\x02\x19\x1c", b"\x00\x16\x02\x16\x00\x00"])
def test_names_and_values_that_look_like_a_footer(tmp_path, text):
    plain, posing = pa.table({"v": [b"x"]}), pa.table({"v": [text]})
    named = [pa.table({text.decode(): [b"x"], "v": column}) for column in ([1], [1.0])]
    tables = [plain, posing, plain, posing, *named, *named]
    files = {f"{place}": parquet(one, store_schema=False) for place, one in enumerate(tables)}
    paths = sorted(write_files(tmp_path, files).iterdir())
    assert inspected(paths)[0] == one_by_one(paths)


def test_any_difference_is_seen(tmp_path):
    kinds = [
        lambda rows: parquet(table(rows)),
        lambda rows: parquet(table(rows), store_schema=False),
        lambda rows: parquet(table(rows, name="tex_"), store_schema=False),
        lambda rows: parquet(table(rows, number="uint64"), store_schema=False),
        lambda rows: parquet(table(rows, number=pa.duration("s"))),  # only the stored Arrow schema tells these apart
        lambda rows: parquet(table(rows, number=pa.duration("ms"))),
        lambda rows: parquet(table(rows), row_group_size=40),
        lambda rows: parquet(table(rows), compression="brotli"),
        lambda rows: parquet(table(rows), compression={"n": "snappy", "text": "brotli", "l.list.element": "snappy"}),
        lambda rows: parquet(table(rows), write_page_index=True, sorting_columns=[pq.SortingColumn(0)]),
        lambda rows: parquet(table(rows), write_statistics=False),
        lambda rows: parquet(table(rows))[:-1],
        lambda rows: parquet(table(rows))[:-4] + b"PARE",
    ]
    noise = random.Random(0)
    files = {f"{n:03}": noise.choice([*kinds, *kinds[:1] * 6])(noise.choice([0, 1, 3, 40, 100])) for n in range(400)}
    paths = sorted(write_files(tmp_path, files).iterdir())
    found, parsed = inspected(paths)
    assert found == one_by_one(paths)
    assert parsed < len(paths) - 30


def test_no_footer_passes_that_arrow_would_refuse(tmp_path):
    """cuDF would crash on some of those."""
    good = parquet(table(50), row_group_size=25, store_schema=False)
    inspector, noise, passed = Parquet(ReadOptions()), random.Random(0), 0
    file = SourceFile(str(write_files(tmp_path, {"good": good}) / "good"), "good", len(good), ())
    inspector.parse(file)
    inspector.parse = lambda file: None  # From now on, only the template can answer.
    footer = range(len(good) - 8 - int.from_bytes(good[-8:-4], "little"), len(good) - 8)
    for place in [*footer] * 20:
        size = min(noise.choice([1, 1, 2, 8]), footer.stop - place)
        damaged = good[:place] + noise.choice([noise.randbytes(size), bytes(size)]) + good[place + size :]
        if found := inspector.inspect(file, damaged[-inspector.tail_bytes :]):
            arrow = pq.read_metadata(pa.BufferReader(damaged))
            assert [group.rows for group in found.groups] == [arrow.row_group(n).num_rows for n in range(2)]
            passed += 1
    assert 0 < passed < 10 * len(footer)


def test_damage_inside_a_footer_that_looks_alike(rows_of):
    good = parquet(table(50))
    at = good.rindex(b"\x19\x18\x04text")
    files = {"a.parquet": good, "b.parquet": good[:at] + b"\xff" * 6 + good[at + 6 :], "c.parquet": good}
    with pytest.raises(GdspipeError, match=r"b\.parquet: it is damaged"):
        rows_of(files)
    got, report = rows_of(files, on_error="quarantine")
    assert (got["n"].to_pylist(), report["rows_rejected"]) == ([*range(50)] * 2, 1)
