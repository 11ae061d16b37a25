"""Types read from text are as if every value had been looked at."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from gdspipe import GdspipeError

TEXT = object()
COLUMNS = {
    "int": (["1", "", "-9223372036854775808", "9007199254740993"], [1, None, -(2**63), 2**53 + 1]),
    "uint": (["1", "NA", "18446744073709551615", "0"], pa.array([1, None, 2**64 - 1, 0], pa.uint64())),
    "huge": (["-1", "2", "18446744073709551615", "3"], TEXT),
    "float": (["1", "N/A", "2.5", "-1e3"], [1.0, None, 2.5, -1000.0]),
    "infinite": (["inf", "-Infinity", ".5", "5."], [float("inf"), float("-inf"), 0.5, 5.0]),
    "zeros": (["1", "2", "007", "3"], TEXT),
    "one word": (["1.50", "+2", "x", "1e3"], TEXT),
    "hex": (["0x10", "1", "2", "3"], TEXT),
    "phones": (["+4917012345", "+4917012346", "+4917012347", "+4917012348"], TEXT),
    "tokens": (["NA", "NULL", "null", "Chad"], TEXT),
    "bool": (["true", "FALSE", "\\N", "True"], [True, False, None, True]),
    "date": (["2024-02-29", "NULL", "0001-01-01", "9999-12-31"], [date(2024, 2, 29), None, date.min, date.max]),
    "no date": (["2024-02-29", "2023-02-29", "2024-01-01", "2024-13-45"], TEXT),
    "time": (
        ["2024-01-01 00:00:05.5", "2024-01-02", "9999-12-31T23:59:59.999999", "2024-01-01T10:30"],
        [datetime(2024, 1, 1, 0, 0, 5, 500000), datetime(2024, 1, 2), datetime.max, datetime(2024, 1, 1, 10, 30)],
    ),
    "offsets": (
        ["2024-01-01T10:00:00+02:00", "2024-01-01T08:00:00Z", "2024-01-01 08:00:00 UTC", "2024-01-01 03:00:00-05"],
        [datetime(2024, 1, 1, 8, tzinfo=UTC)] * 4,
    ),
    "nanos": (["1970-01-01 00:00:00.000000001", "", "", ""], pa.array([1, None, None, None], pa.timestamp("ns"))),
    "day first": (["01/02/2024", "13/02/2024", "", ""], [date(2024, 2, 1), date(2024, 2, 13), None, None]),
    "month first": (
        ["1/2/2024 1:05 PM", "2/13/2024", "", ""],
        [datetime(2024, 1, 2, 13, 5), datetime(2024, 2, 13), None, None],
    ),
    "either": (["01/02/2024", "03/04/2024", "05/06/2024", "07/08/2024"], TEXT),
}


def test_each_column_takes_the_type_of_its_values(rows_of):
    lines = [COLUMNS, *zip(*(texts for texts, _ in COLUMNS.values()), strict=True)]
    table, report = rows_of({"a.csv": "".join(",".join(line) + "\n" for line in lines)})
    for name, (texts, expected) in COLUMNS.items():
        assert table[name].combine_chunks() == pa.array(texts if expected is TEXT else expected), name
    assert any("'either'" in notice and "--date-format" in notice for notice in report["notices"])


def test_a_type_that_changes_in_the_last_row(rows_of):
    text = "a,b,c,d,e,f\n" + "1,1.50,1,,2024-01-01,01/02/2024\n" * 40_000 + "0.5,x,007,3,2024-01-01 10:00,13/02/2024\n"
    table, _ = rows_of({"a.csv": text}, shard_size="400kB")
    assert table.num_rows == 40_001
    assert [tuple(table.slice(row, 1).to_pylist()[0].values()) for row in (0, 40_000)] == [
        (1.0, "1.50", "1", None, datetime(2024, 1, 1), date(2024, 2, 1)),
        (0.5, "x", "007", 3, datetime(2024, 1, 1, 10), date(2024, 2, 13)),
    ]


def test_declared_types(rows_of):
    text = "C1,C2,n,money,flag,day,gone\n1,2.50,007,12.30,yes,03.04.24,-\n2,3,-8,-0.05,N,05.06.24,x\n"
    types = {"C*": "string", "n": "int8", "money": "decimal(6, 2)", "flag": "bool"}
    table, _ = rows_of({"a.csv": text}, types=types, date_format="%d.%m.%y", null="-")
    assert table.schema.field("n").type == pa.int8()
    assert [tuple(row.values()) for row in table.to_pylist()] == [
        ("1", "2.50", 7, Decimal("12.30"), True, date(2024, 4, 3), None),
        ("2", "3", -8, Decimal("-0.05"), False, date(2024, 6, 5), "x"),
    ]


@pytest.mark.parametrize(
    ("dtype", "value"), [("int32", "99999999999"), ("int64", "1.5"), ("decimal(4, 1)", "1.25"), ("float32", "1e99")]
)
def test_declared_types_never_widen(rows_of, dtype, value):
    with pytest.raises(GdspipeError, match=rf"a\.csv, line 3.*'{value}' in column 'n'"):
        rows_of({"a.csv": f"id,n\n1,1\n2,{value}\n"}, types={"n": dtype})


def test_thousands_marks_stay_text_until_the_decimal_mark_is_given(rows_of):
    files = {"a.csv": "id;n\n1;1,234\n2;12,500\n"}
    table, report = rows_of(files)
    assert table["n"].to_pylist() == ["1,234", "12,500"]
    assert "--decimal" in " ".join(report["notices"])
    assert rows_of(files, decimal=",")[0]["n"].to_pylist() == [1.234, 12.5]
    assert rows_of(files, decimal=".")[0]["n"].to_pylist() == [1234, 12500]


def test_text_files_are_matched_by_column_name(rows_of):
    table, report = rows_of(
        {"a.csv": "id,x,y\n1,2,\n", "b.csv": "y,id,z\n0.5,2,k\n", "c.jsonl": '{"id": 3, "x": 1.5}\n'}
    )
    assert table.to_pydict() == {"id": [1, 2, 3], "x": [2, None, 1.5], "y": [None, 0.5, None], "z": [None, "k", None]}
    assert any("lack" in notice and "z" in notice for notice in report["notices"])
