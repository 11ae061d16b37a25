"""What real exports look like, and the limits. Detection runs on the host whatever the engine."""

import json

import pytest

from gdspipe import GdspipeError
from tests.local import read
from tests.support import write_files

EXPORTS = {  # the file, its last row, and a word of the notice
    "pandas": (",0,1\n0,0.5,1.5\n1,2.5,3.5\n", {"column_0": 1, "0": 2.5, "1": 3.5}, "--no-header"),
    "numbered": ("k,1,2,3\na,.5,1,2\nb,.5,3,4\n", {"k": "b", "1": 0.5, "2": 3, "3": 4}, "--no-header"),
    "R": ('"x" "y"\n"1" 1.5 "a b"\n"2" NA "c"\n', {"column_0": 2, "x": None, "y": "c"}, "space"),
    "Spark": ("id,t\n" + '1,"a,b"\n' * 99 + '2,"x \\"y\\""\n', {"id": 2, "t": 'x "y"'}, "backslash"),
    "no quoting": ("id\tt\n" + "1\ta\n" * 99 + '2\t"Al" Y\n3\t"Up"\n', {"id": 3, "t": '"Up"'}, "plain text"),
    "comments": ('##a=<b,"c\n' * 99 + "#ID\tPOS\n1\t5\n", {"#ID": 1, "POS": 5}, "above the table"),
    "missing first": ("ann,NA\nbob,3\n", {"column_0": "bob", "column_1": 3}, "--header"),
    "thousands": ("n;x\n10;1,5\n2.000;1.003,5\n", {"n": "2.000", "x": "1.003,5"}, "--decimal"),
    "spaced thousands": ("n;x\n1;1,5\n2;1\xa0003,5\n", {"n": 2, "x": "1\xa0003,5"}, "--decimal"),
    "stray word": ("id,n\n1,2\n2,3\n3,n/a\n", {"id": 3, "n": "n/a"}, "'n/a' among its numbers"),
    "wrapped": ('{"data": [{"a": 1}, {"a": 2}]}', {"data": [{"a": 1}, {"a": 2}]}, "one row"),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_a_guess_is_right_and_told(tmp_path, name):
    text, last, notice = EXPORTS[name]
    result = read(write_files(tmp_path, {"a": text}))
    assert result.table.to_pylist()[-1] == last
    assert notice in " ".join(result.notices)


def test_rows_may_start_like_comments(tmp_path):
    assert read(write_files(tmp_path, {"a": "#tag,n\n" + "#x,1\n" * 50 + "y,2\n"})).table.num_rows == 51


def test_dates_in_both_orders_stay_text(tmp_path):
    days = ["01/02/2024"] * 99 + ["13/02/2024"] + ["01/02/2024"] * 99_000 + ["02/13/2024"]
    assert read(write_files(tmp_path, {"a": "\n".join(["d", *days])})).table["d"].to_pylist() == days


def test_an_unseparated_date_format_needs_every_digit(tmp_path):
    table = read(write_files(tmp_path, {"a": "day,month\n20240115,202411\n"}), date_format="%Y%m%d").table
    assert [str(value) for value in table.to_pylist()[0].values()] == ["2024-01-15", "202411"]


def test_objects_keyed_by_data_stay_text(tmp_path):
    objects = [{f"u{n % 60}": {f"v{n // 60}": 1}} for n in range(3000)]
    table = read(write_files(tmp_path, {"a": "\n".join(json.dumps({"m": one}) for one in objects)})).table
    assert list(map(json.loads, table["m"].to_pylist())) == objects


REFUSALS = {
    "no name in common": {"part-0": "ann,red\nbob,blue\n", "part-1": "cy,green\ndi,pink\n"},
    "metadata of the table": {f"_delta_log/{0:020}.json": '{"remove": {}}', "a": "id\n1\n"},
    "Avro": {"a": b"Obj\1\4\x16avro.schema"},
    "more columns than the limit of 20,000": {"a": "c," * 30_000 + "\n"},
    "more keys than the limit of 20,000": {"a": "".join(f'{{"k{n}": 1}}\n' for n in range(21_000))},
    "deeper than the limit of 48": {"a": '{"a": 1}\n{"a": ' + "[" * 9999 + "]" * 9999 + "}\n"},
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_refusals_name_their_cause(tmp_path, cause):
    with pytest.raises(GdspipeError, match=cause):
        read(write_files(tmp_path, REFUSALS[cause]))


def test_a_quote_left_open_past_the_limit_costs_one_row(tmp_path, monkeypatch):
    monkeypatch.setattr("gdspipe._text.stream.MAX_RECORD_BYTES", 1 << 17)
    files = {"a": 'a,b\n1,"x\n' + ("2," + "y" * 99 + "\n") * 20_000}
    result = read(write_files(tmp_path, files), block_bytes=50_000, on_error="quarantine")
    assert (result.table.num_rows, [reject.text for reject in result.rejects]) == (20_000, ['1,"x'])


def test_a_record_past_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("gdspipe._text.stream.MAX_RECORD_BYTES", 1 << 17)
    with pytest.raises(GdspipeError, match="record at byte 11 is longer than the limit"):
        read(write_files(tmp_path, {"a": "id\n1\n2\n3\n4\n" + "x" * 2_000_000}), block_bytes=1000)
