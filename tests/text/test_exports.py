"""Text as other systems export it. Each case is read whole and in tiny shards, on both engines."""

import gzip
import json
import math
import uuid
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from gdspipe import GdspipeError, Pipeline, ops

IDS = [str(uuid.uuid5(uuid.NAMESPACE_DNS, str(n))) for n in range(6)]
PLAIN_TSV = "".join(f"{n}\t5\tfine\n" for n in range(9000))
NOON = datetime(2024, 1, 1, 12, tzinfo=UTC)


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


CASES = {
    "a long id beside an exponent": (
        {"a.csv": "id,x\n731205448190234625,1\n7.31205E+17,2\n"},
        {"id": ["731205448190234625", "7.31205E+17"], "x": [1, 2]},
    ),
    "a long id beside a fraction": (
        {"a.csv": "id,x\n9007199254740993,1\n1.5,2\n"},
        {"id": [Decimal(9007199254740993), Decimal("1.5")], "x": [1, 2]},
    ),
    "long decimals": (
        {"a.csv": "sum,rate\n1250000.000000000000000001,0.30000000000000004\n17.5,1.000000000000000056e-01\n"},
        {"sum": [Decimal("1250000.000000000000000001"), Decimal("17.5")], "rate": [0.1 + 0.2, 0.1]},
    ),
    "long decimals in JSON": (
        {"a.jsonl": '{"x":0.5,"m":{"y":1.5}}\n{"x":1250000.000000000000000001,"m":{"y":9007199254740993}}\n'},
        {"x": [Decimal("0.5"), Decimal("1250000.000000000000000001")], "m": [{"y": Decimal("1.5")}, {"y": 2**53 + 1}]},
    ),
    "a header that changes case": (
        {"a.csv": "UserID,n\n1,2\n", "b.csv": "userid,N\n3,4.5\n", "c.parquet": pa.table({"USERID": [5], "n": [6]})},
        {"UserID": [1, 3, 5], "n": [2.0, 4.5, 6.0]},
    ),
    "keys that change case": (
        {"a.jsonl": lines({"Id": 1}, {"Id": 2}), "b.jsonl": lines({"id": 3}, {"id": 4})},
        {"Id": [1, 2, 3, 4]},
    ),
    "two names in one file that differ in case": (
        {"a.csv": "e,E\n1,2\n", "b.csv": "E\n3\n"},
        {"e": [1, None], "E": [2, 3]},
    ),
    "UUIDs with no header": (
        {"a.csv": "".join(f"{one},{other}\n" for one, other in zip(IDS[:3], IDS[3:], strict=True))},
        {"column_0": IDS[:3], "column_1": IDS[3:]},
    ),
    "codes and addresses with no header": (
        {"a.csv": "U104,ann@example.com\nU221,bob@example.org\nU307,cy@example.net\n"},
        {"column_0": ["U104", "U221", "U307"], "column_1": ["ann@example.com", "bob@example.org", "cy@example.net"]},
    ),
    "a year above words": (
        {"a.csv": "town,2024\nBern,gold\nOslo,silver\n"},
        {"town": ["Bern", "Oslo"], "2024": ["gold", "silver"]},
    ),
    "R's bare NA": ({"a.csv": '"id","land"\n1,"NO"\n2,NA\n3,"NA"\n'}, {"id": [1, 2, 3], "land": ["NO", None, "NA"]}),
    "NA among unquoted words": ({"a.csv": '"id","land"\n1,NO\n2,NA\n'}, {"id": [1, 2], "land": ["NO", "NA"]}),
    "R's row names": (
        {"a.tsv": "x\ty\ngene_a\t1\t2\ngene_b\t3\t4\n"},
        {"column_0": ["gene_a", "gene_b"], "x": [1, 3], "y": [2, 4]},
    ),
    "a dump's nulls": (
        {"a.tsv": 'id\ttown\n1\tBern\n2\t\\N\n3\t"\\N"\n'},
        {"id": [1, 2, 3], "town": ["Bern", None, "\\N"]},
    ),
    "sqlcmd": (
        {"a.csv": "id,item\r\n--,----\r\n1,hinge\r\n2,NULL\r\n\r\n(2 rows affected)\r\n"},
        {"id": [1, 2], "item": ["hinge", None]},
    ),
    "sqlcmd with one column": ({"a.csv": "total\n-----\n7\n9\n\n(2 rows affected)\n"}, {"total": [7, 9]}),
    "psql": ({"a.csv": "id|item\n1|hinge\n2|nut\n(2 rows)\n"}, {"id": [1, 2], "item": ["hinge", "nut"]}),
    "a total": (
        {"a.csv": "id,item,x\n1,bolt,10\n2,nut,20.5\n3,pin,30\nTotal,,60.5\n"},
        {"id": [1, 2, 3], "item": ["bolt", "nut", "pin"], "x": [10.0, 20.5, 30.0]},
    ),
    "a total among words": (
        {"a.csv": "town;x\nBern;10\nOslo;20\nGrand Total;30\n"},
        {"town": ["Bern", "Oslo"], "x": [10, 20]},
    ),
    "a total with no label": ({"a.csv": "town,x\na,10\nb,20\nc,30\n,60\n"}, {"town": [*"abc"], "x": [10, 20, 30]}),
    "a company named Total": (
        {"a.csv": "firm,x\nBP,10\nShell,20\nTotal,25\n"},
        {"firm": ["BP", "Shell", "Total"], "x": [10, 20, 25]},
    ),
    "spaced time zones": (
        {"a.csv": "id,at\n1,2024-01-01 12:00:00 Z\n2,2024-01-01 12:00:00 GMT\n3,2024-01-01 13:00:00.000 +0100\n"},
        {"id": [1, 2, 3], "at": [NOON] * 3},
    ),
    "a bar after every field": (
        {"a.tbl": "1|Maker|2.5|\n2|Taker|3.5|\n"},
        {"column_0": [1, 2], "column_1": ["Maker", "Taker"], "column_2": [2.5, 3.5]},
    ),
    "double colons": (
        {"a.dat": "1::Alien: Covenant::Horror|Space\n2::Up, Up::Family\n3::Heat::Crime\n"},
        {"column_0": [1, 2, 3], "column_1": ["Alien: Covenant", "Up, Up", "Heat"]}
        | {"column_2": ["Horror|Space", "Family", "Crime"]},
    ),
    "double bars, also inside quotes": (
        {"a.txt": "id||note\n" + "1||x\n" * 50 + '2||"a||b"\n'},
        {"id": [1] * 50 + [2], "note": ["x"] * 50 + ["a||b"]},
    ),
    "stray quotes": (
        {"a.tsv": 'id\tbody\n1\t"Quiet it is not\n2\tfine\n3\tabout 20"\n'},
        {"id": [1, 2, 3], "body": ['"Quiet it is not', "fine", 'about 20"']},
    ),
    "a quoted line end between tabs": (
        {"a.tsv": 'id\tbody\tn\n1\t"two\nlines"\t3\n2\t"a\tb"\t4\n'},
        {"id": [1, 2], "body": ["two\nlines", "a\tb"], "n": [3, 4]},
    ),
    "nulls in one column": (
        {"a.csv": "label\n\n1\n\n0\n\n\n1\n\n"},
        {"label": [None, 1, None, 0, None, None, 1, None]},
    ),
    "nulls in one column, from Windows": (
        {"a.csv": "label\r\n" + "1\r\n\r\n22\r\n" * 9},
        {"label": [1, None, 22] * 9},
    ),
    "bare NaN": (
        {"a.jsonl": '{"t":"a","b":true,"l":[1]}\n{"t":NaN,"b":NaN,"l":NaN}\n'},
        {"t": ["a", None], "b": [True, None], "l": [[1], None]},
    ),
    "quoted infinities": (
        {"a.jsonl": '{"x":1}\n{"x":"Infinity"}\n{"x":"-Infinity"}\n'},
        {"x": [1.0, math.inf, -math.inf]},
    ),
    "records back to back": (
        {"events-1": '{"id":1,"s":"}{"}{"id":2,"s":"b"}\n{"id":3,"s":"c"} {"id":4,"s":"d"}'},
        {"id": [1, 2, 3, 4], "s": ["}{", "b", "c", "d"]},
    ),
    "a description beside the records": (
        {
            "about.json": '{\n "id": "cafes",\n "licence": "cc0",\n "size": 2\n}',
            "a.jsonl": lines(*[{"id": 1, "t": "a", "n": 2}] * 2),
        },
        {"id": [1, 1], "t": ["a", "a"], "n": [2, 2]},
    ),
    "files of one record each": ({"a.json": '{"id": 1}', "b.json": '{"id": 2}'}, {"id": [1, 2]}),
    "versions as folders": (
        {"v=1.1/a.csv": "id\n1\n", "v=1.10/a.csv": "id\n2\n"},
        {"id": [1, 2], "v": ["1.1", "1.10"]},
    ),
    "rates as folders": ({"r=0.5/a.csv": "id\n1\n", "r=1/a.csv": "id\n2\n"}, {"id": [1, 2], "r": [0.5, 1.0]}),
    "empty text as a folder": (
        {"c=/a.csv": "id\n1\n", "c=None/a.csv": "id\n2\n", "c=SPRING/a.csv": "id\n3\n"},
        {"id": [1, 2, 3], "c": ["", "None", "SPRING"]},
    ),
    "nulls among dated folders": (
        {"_d=2025-04-01/a.csv": "id\n1\n", "_d=NaT/a.csv": "id\n2\n", "_d=null/a.csv": "id\n3\n"},
        {"id": [1, 2, 3], "_d": [date(2025, 4, 1), None, None]},
    ),
}


@pytest.mark.parametrize("shard_size", [None, 7], ids=["whole", "cut"])
@pytest.mark.parametrize("name", CASES)
def test_an_export_gives_its_rows(rows_of, name, shard_size):
    files, expected = CASES[name]
    got = rows_of(files, shard_size=shard_size)[0].to_pydict()
    assert got == expected
    assert [type(values[0]) for values in got.values()] == [type(values[0]) for values in expected.values()]


@pytest.mark.parametrize("shard_size", [None, "400kB"], ids=["whole", "cut"])
@pytest.mark.parametrize("closing", ['about 20"', "never closed"])
def test_stray_quotes_deep_in_a_file_join_no_rows(rows_of, shard_size, closing):
    text = f'id\tstars\tbody\n{PLAIN_TSV * 15}1\t2\t"Quiet it is not\n2\t3\tfine\n3\t4\t{closing}\n{PLAIN_TSV}'
    table, _ = rows_of({"a.tsv": text}, shard_size=shard_size)
    assert table["body"].to_pylist() == ["fine"] * 135_000 + ['"Quiet it is not', "fine", closing] + ["fine"] * 9000


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzip"])
def test_a_total_below_many_rows_is_left_out(rows_of, pack):
    text = "town,x\n" + "Bern,3\n" * 200_000 + "Total,600000\n"
    table, report = rows_of({"a": pack(text.encode())})
    assert table["x"].to_pylist() == [3] * 200_000
    assert any("totals" in notice for notice in report.notices)


def test_names_need_none_for_a_last_bar(rows_of):
    assert rows_of({"a.tbl": "1|a|\n2|b|\n"}, names="id,name")[0].to_pydict() == {"id": [1, 2], "name": ["a", "b"]}


def test_keys_take_the_order_in_which_they_first_appear_whatever_the_shards(rows_of):
    slow = '{"id":1}\n' * 200_000 + '{"id":1,"first":1}\n'
    files = {"a.jsonl": slow + lines({"id": 2, "second": "x" * 9000}) * 200}
    for size in (None, len(slow)):
        assert rows_of(files, shard_size=size)[0].column_names == ["id", "first", "second"]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a.csv": "version https://git-lfs.github.com/spec/v1\noid sha256:76\nsize 4\n"}, "Git LFS"),
        ({"a.parquet": "version https://git-lfs.github.com/spec/v1\noid sha256:76\nsize 4\n"}, "Git LFS"),
        ({"a.csv": "<!DOCTYPE html>\n<html><body>Sign in</body></html>\n"}, "failed download"),
        ({"a.csv": "id,x\n1,10\n2,20\n3,5\nTotal,99\n"}, "looks like a total"),
        ({"a.csv": "name,age\nSmith, John,34\nJones, Ann,41\n"}, "3 fields, not 2"),
        ({"a.jsonl": lines(*({"id": n, f"key{n}": n} for n in range(3000)))}, "--columns picks"),
    ],
)
def test_what_only_passes_for_data_is_refused_by_name(rows_of, files, cause):
    with pytest.raises(GdspipeError, match=cause):
        rows_of(files)


def test_a_few_of_very_many_keys_can_be_read(rows_of):
    table, _ = rows_of({"a.jsonl": lines(*({"id": n, f"key{n}": n} for n in range(3000)))}, columns="id")
    assert table.to_pydict() == {"id": list(range(3000))}


PRICES = Pipeline([ops.Derive({"x": "regexp_replace(x, '[^0-9.-]', '', 'g')::DOUBLE"})])


@pytest.mark.parametrize(
    ("files", "advice", "options", "settled"),
    [
        ({"a.jsonl": lines({"x": 1}, {"x": "n/a"}, {"x": 2})}, "--null", {"null": "n/a"}, [1, None, 2]),
        ({"a.csv": 'id,x\n1,$5.25\n2,"$1,200.00"\n'}, "regexp_replace", {"pipeline": PRICES}, [5.25, 1200]),
        ({"a.csv": "id,x\n1,5 kg\n2,7.5 kg\n"}, "regexp_replace", {"pipeline": PRICES}, [5, 7.5]),
        ({"a.tsv": "id\tx\n1\ta\\tb\\nc\\\\n\n"}, "--quoting escaped", {"quoting": "escaped"}, ["a\tb\nc\\n"]),
        ({"a.csv": "id,x\n1,0.1234567890123456789\n"}, "NAME=float64", {"types": "x=float64"}, [0.12345678901234568]),
        (
            {"a.jsonl": lines({"x": 1}, {"x": 2}), "b.jsonl": lines(*[{"x": 3, "y": 4}] * 2)},
            "--columns",
            {"columns": "x"},
            [1, 2, 3, 3],
        ),
    ],
)
def test_a_notice_names_the_option_that_settles_a_doubt(rows_of, files, advice, options, settled):
    assert any(advice in notice for notice in rows_of(files)[1].notices)
    table, report = rows_of(files, **options)
    assert table["x"].to_pylist() == settled
    assert "pipeline" in options or not any(advice in notice for notice in report.notices)


def test_pandas_split_form_is_pointed_out(rows_of):
    _, report = rows_of({"a.json": '{"columns":["a"],"index":[0,1],"data":[[1],[2]]}'})
    assert any('orient="records"' in notice for notice in report.notices)
