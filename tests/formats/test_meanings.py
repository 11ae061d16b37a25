"""Parquet and ORC columns that mean more than their stored type."""

import io
import uuid
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gdspipe import GdspipeError
from gdspipe._formats.parquet import Parquet, host
from gdspipe._model import SourceFile

LEGACY = {"org.apache.spark.version": "3.5.0", "org.apache.spark.legacyDateTime": ""}
# Each day as it was written, and as the Gregorian calendar names the same day.
JULIAN = {date(1455, 2, 23): date(1455, 3, 4), date(1582, 10, 4): date(1582, 10, 14), date(150, 1, 2): date(150, 1, 1)}
JULIAN |= {day: day for day in (date(1582, 10, 15), date(2019, 6, 30))}


def parquet(table, metadata=None, **options):
    sink = io.BytesIO()
    pq.write_table(table.replace_schema_metadata(metadata) if metadata else table, sink, **options)
    return sink.getvalue()


@pytest.mark.parametrize("about", [LEGACY, {"org.apache.spark.version": "2.4.8"}])
def test_sparks_old_calendar_gives_the_days_that_were_written(rows_of, about):
    def table(days):
        noons = pa.array([datetime(d.year, d.month, d.day, 12, tzinfo=UTC) for d in days], pa.timestamp("us", "UTC"))
        return pa.table({"day": days, "at": noons, "inside": [{"days": [day, None]} for day in days]})

    files = {
        "a.parquet": parquet(table([date(2020, 1, 1)]), about),
        "b.parquet": parquet(table([*JULIAN.values()]), about),
    }
    assert rows_of(files)[0].to_pylist() == table([date(2020, 1, 1), *JULIAN]).to_pylist()
    assert rows_of(files, filter="day = DATE '1455-02-23'", columns="day")[0]["day"].to_pylist() == [date(1455, 2, 23)]


def test_later_spark_and_recent_days_are_left_alone(rows_of):
    early, recent = (pa.table({"day": [day]}) for day in (date(1455, 3, 4), date(2020, 1, 1)))
    files = {"a.parquet": parquet(early, {"org.apache.spark.version": "3.5.0"}), "b.parquet": parquet(recent, LEGACY)}
    table, report = rows_of(files)
    assert (table, report.off_fast_path) == (pa.concat_tables([early, recent]), {})


@pytest.mark.parametrize("options", [{}, {"shard_size": 64}, {"columns": "order"}, {"filter": "n > 3"}])
def test_a_named_range_index_is_a_column(rows_of, options):
    frame = pd.DataFrame({"n": range(9)}, pd.RangeIndex(100, 127, 3, name="order"))
    files = {"a.parquet": frame.to_parquet(row_group_size=2), "b.parquet": frame[7:].to_parquet()}
    expected = [*range(112 if "filter" in options else 100, 127, 3), 121, 124]
    assert rows_of(files, **options)[0]["order"].to_pylist() == expected


def test_an_unnamed_or_outdated_range_index_is_not(rows_of):
    stale = pa.Table.from_pandas(pd.DataFrame({"n": [1, 2]}, pd.RangeIndex(2, name="order")))[:1]
    files = {"a.parquet": pd.DataFrame({"n": [0]}).to_parquet(), "b.parquet": parquet(stale)}
    assert rows_of(files)[0].to_pydict() == {"n": [0, 1]}


def test_a_period_is_its_start(rows_of):
    frame = pd.DataFrame(
        {"m": pd.PeriodIndex(["2024-02", None], freq="M"), "h": pd.period_range("2024", periods=2, freq="h")}
    )
    table, _ = rows_of({"a.parquet": frame.to_parquet()})
    assert table.to_pydict() == {"m": [date(2024, 2, 1), None], "h": [datetime(2024, 1, 1), datetime(2024, 1, 1, 1)]}


def test_an_interval_is_a_duration_unless_it_has_months(rows_of, tmp_path):
    duckdb = pytest.importorskip("duckdb")

    def written(interval):
        duckdb.sql(f"copy (from (values (interval '{interval}'), (null)) t(wait)) to '{tmp_path}/a.parquet'")
        return {"a.parquet": (tmp_path / "a.parquet").read_bytes()}

    assert rows_of(written("2 days 90 minutes"))[0]["wait"].to_pylist() == [timedelta(2, minutes=90), None]
    with pytest.raises(GdspipeError, match="months"):
        rows_of(written("1 month"))


def test_uuids_become_their_usual_text(rows_of):
    ids = [uuid.UUID(int=7 << 99), None, uuid.UUID(int=2**128 - 1)]
    files = {"a.parquet": pa.table({"u": pa.array([one and one.bytes for one in ids], pa.uuid())})}
    assert rows_of(files, types="u=string")[0]["u"].to_pylist() == [one and str(one) for one in ids]


def test_integers_and_decimals_of_any_width_are_one_exact_column(rows_of):
    columns = [
        pa.array([5]),
        pa.array([Decimal("0.25")], pa.decimal128(38, 18)),
        pa.array([Decimal("12.50")], pa.decimal128(38, 2)),
    ]
    files = {f"{n}.parquet": pa.table({"x": column}) for n, column in enumerate(columns)}
    assert rows_of(files, filter="x > 1")[0]["x"].to_pylist() == [5, Decimal("12.5")]
    with pytest.raises(GdspipeError, match="without loss"):
        rows_of(files | {"3.parquet": pa.table({"x": pa.array([10**30], pa.decimal128(38, 2))})})


@pytest.mark.parametrize("suffix", ["orc", "parquet"])
def test_names_go_by_position(rows_of, suffix):
    files = {f"a.{suffix}": pa.table({"_col0": [1, 2], "_col1": ["a", "b"], "_col2": [0.5, 1.5]})}
    table, _ = rows_of(files, names="id,item,price", columns="price,id", filter="item = 'b'")
    assert table.to_pydict() == {"price": [1.5], "id": [2]}
    with pytest.raises(GdspipeError, match="3 columns, but --names gives 2"):
        rows_of(files, names="id,item")


def test_null_markers_apply_to_typed_files_too(rows_of):
    table = pa.table({"i": [1, -999], "x": [-999.0, None], "s": ["?", "a"], "flag": [True, False]})
    got, _ = rows_of({"a.parquet": table}, null=["-999", "?"])
    assert got.to_pydict() == {"i": [1, None], "x": [None, None], "s": [None, "a"], "flag": [True, False]}
    assert rows_of({"a.parquet": table}, null=["-999"], filter="i IS NULL")[0]["s"].to_pylist() == ["a"]


@pytest.mark.parametrize("nested", [False, True])
def test_a_long_text_that_is_stored_once_counts_for_every_row(tmp_path, nested):
    texts = pa.DictionaryArray.from_arrays(pa.array([0] * 2000 + [1] * 20_000), ["a", "x" * 100_000])
    column = pa.ListArray.from_arrays(range(22_001), texts) if nested else texts
    pq.write_table(pa.table({"id": range(22_000), "t": column}), path := str(tmp_path / "a"), store_schema=False)
    with host.open_parquet(path) as file:
        assert 100_000 < host.widest_row(file, path, [0], ["id", "t"]) < 101_000
        assert host.widest_row(file, path, [0], ["id"]) < 30


def test_metadata_is_all_that_follows_the_last_row_group(tmp_path):
    table, sizes = pa.table({f"c{n}": range(5000) for n in range(20)}), []
    for indexed in (False, True):
        pq.write_table(table, path := tmp_path / "a", max_rows_per_page=100, write_page_index=indexed)
        footer = pq.read_metadata(path)
        chunks = sum(footer.row_group(0).column(leaf).total_compressed_size for leaf in range(20))
        sizes.append(Parquet.metadata_bytes(SourceFile(str(path), "a", path.stat().st_size, ())))
        assert sizes[-1] == path.stat().st_size - chunks - len(b"PAR1")
    assert sizes[1] > 3 * sizes[0]
