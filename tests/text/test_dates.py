"""Dates that are not ISO stay on the fast path, and have the values that Python gives them."""

import datetime as dt
import random

import pyarrow as pa
import pytest

GUESSED = ["%d/%m/%Y", "%m/%d/%Y %I:%M:%S %p", "%Y/%m/%d %H:%M", "%d-%b-%Y, %H:%M:%S.%f", "%B %d, %Y"]
DECLARED = ["%y%m%d%H%M%S", "%d/%b/%Y:%H:%M:%S %z", "%a, %d %B %Y %I%p", "%A %d.%m.%y", "%Y年%m月", "%Y%m%d"]


def spelled(rng, form):
    zone = dt.timezone(dt.timedelta(minutes=rng.choice([0, 330, -480])))
    return (dt.datetime(1970, 1, 2, tzinfo=zone) + dt.timedelta(seconds=rng.random() * 3e9)).strftime(form)


def parsed(text, form):
    found = dt.datetime.strptime(text, form)
    return found if "%H" in form or "%I" in form else found.date()


@pytest.mark.parametrize("form", GUESSED + DECLARED)
def test_a_spelling_is_read_by_every_lane(rows_of, form):
    rng = random.Random(form)
    texts = [None if rng.random() < 0.05 else spelled(rng, form) for _ in range(4000)]
    data = "n\twhen\n" + "".join(f"{n}\t{text or ''}\n" for n, text in enumerate(texts))
    table, report = rows_of(
        {"a.tsv": data}, date_format=form if form in DECLARED else None, shard_size=len(data.encode()) // 16
    )
    assert table["when"].equals(pa.chunked_array([[text and parsed(text, form) for text in texts]], table["when"].type))
    assert (report.shards, report.off_fast_path) == (16, {})


def test_dates_in_json(rows_of):
    table, report = rows_of({"a.jsonl": '{"on": "31/1/2024"}\n{"on": null}\n{"on": "1.2.2024"}\n'})
    assert (table["on"].to_pylist(), report.off_fast_path) == ([dt.date(2024, 1, 31), None, dt.date(2024, 2, 1)], {})


def test_times_that_do_not_exist_are_bad_rows(rows_of):
    wrong = ["02/30/2024 01:00 AM", "13/01/2024 01:00 AM", "01/01/2024 13:00 PM", "01/01/2024 01:60 AM", "01/01/2024"]
    data = "n,when\n" + "".join(f"{n},{text}\n" for n, text in enumerate(["2/29/2024 12:05 am", *wrong]))
    options = {"date_format": "%m/%d/%Y %I:%M %p", "types": {"when": "timestamp"}, "on_error": "quarantine"}
    table, report = rows_of({"a.csv": data}, **options)
    assert (table["when"].to_pylist(), report.rows_rejected) == ([dt.datetime(2024, 2, 29, 0, 5)], len(wrong))
