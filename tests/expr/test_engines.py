"""What needs no DuckDB: the GPU against the CPU, and mistakes."""

import pickle
from pathlib import Path

import pyarrow as pa
import pytest

from gdspipe._compute.cpu import CpuCompute
from gdspipe._errors import GdspipeError, UsageError
from gdspipe._expr import parse
from gdspipe._expr.binding import FUNCTIONS
from tests.compute.lane import download, same
from tests.expr.cases import AGREED, FAULT, FAULTS, TABLE, listed, ours


@pytest.mark.parametrize("text", listed(AGREED))
def test_any_engine_and_any_chunks_give_the_same(compute, text):
    expected = ours(CpuCompute(), text).to_pylist()
    result = ours(compute, text, pa.concat_tables([TABLE[3:], TABLE[:3]])).to_pylist()
    assert same(result, expected[3:] + expected[:3], 1e-14), (result, expected)


@pytest.mark.parametrize("text", listed(FAULTS))
def test_faults(compute, text):
    assert ours(compute, text) is FAULT


def test_a_fault_shows_the_values(compute):
    with pytest.raises(GdspipeError, match=r"`tiny \+ 1`: 127 \+ 1 overflows int8"):
        parse("tiny + 1").bind(TABLE.schema).evaluate(compute, compute.from_host(TABLE.select(["tiny"])))


def test_a_guard_protects_what_follows_it(compute):
    assert ours(compute, "z <> 0 AND i // z > 2").to_pylist() == [False, False, False, False, True, None, True, False]


@pytest.mark.parametrize("text", ["length(s) + i", "s || t", "tags", "upper(s) LIKE '_%' OR s IN ('a')"])
def test_no_rows_and_only_nulls(compute, text):
    assert len(ours(compute, text, TABLE[:0])) == 0
    assert ours(compute, text, TABLE[2:3]).to_pylist() == [None]


def test_dictionaries_and_large_strings():
    table = pa.table({"a": pa.array(["x", None]).dictionary_encode(), "b": pa.array(["x", "y"], pa.large_string())})
    assert ours(CpuCompute(), "a = b", table).to_pylist() == [True, None]


def test_bound_expressions_travel_by_pickle(compute):
    expression = pickle.loads(pickle.dumps(parse("I + length(regexp_replace(T, 'a', '', 'g')) + i")))
    assert expression.bind(TABLE.schema).columns == ("i", "t")
    column = pickle.loads(pickle.dumps(expression.bind(TABLE.schema))).evaluate(compute, compute.from_host(TABLE[:2]))
    assert download(compute, column, pa.int64(), 2).to_pylist() == [16, -13]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "i >",
        "(i",
        "'open",
        "i j",
        "1; 2",
        "SELECT 1",
        "i IN (SELECT 1)",
        "i AS x",
        "*",
        "0 < i < 5",
        "x -> 1",
        "i::BLOB",
        "__import__('os').system('true')",
        "count(DISTINCT x)",
        "(" * 900 + "1" + ")" * 900,
    ],
)
def test_syntax_errors_need_no_schema(text):
    with pytest.raises(UsageError, match="In the expression"):
        parse(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("digit > 0", "no column 'digit'. Did you mean 'digits'"),
        ("meta.idd", "no field 'idd'. Did you mean 'id'"),
        ("lenght(s)", "no function 'lenght'. Did you mean 'length'"),
        ("random()", "no function 'random'"),
        ("sqrt(i, j)", "does not take 2 arguments"),
        ("s + 1", "needs a number"),
        ("s = 1", "mixes string with int32"),
        ("i > 'a'", "'a' is not a valid int64"),
        ("day > '2024-13-01'", "not a valid date32"),
        ("length(i)", "needs text"),
        ("i AND b", "must be true or false"),
        ("hour(s)", "needs a date or a timestamp"),
        ("hour(later - ts)", "epoch"),
        ("ts + INTERVAL 1 MONTH", "not supported"),
        ("contains(s, t)", "must be a constant"),
        ("regexp_matches(s, '(')", "Invalid regular expression"),
        ("d::VARCHAR", "no cast from double to string"),
        ("ubig + i", "Cast both"),
        ("s[1]", "needs a list"),
        ("tags[d]", "whole number"),
        ("strftime(ts, '%c')", "%c is not supported"),
        ("strptime(s, '%H')", "needs one year and one month"),
        ("1 // 0", "divides by zero"),
    ],
)
def test_mistakes_are_found_at_binding(text, message):
    with pytest.raises(UsageError, match=message):
        parse(text).bind(TABLE.schema)


@pytest.mark.parametrize(
    "text", ["lag(i) over (order by j)", "sum(i) filter (where b)", "tags[1:2]", "s COLLATE nocase"]
)
def test_valid_sql_that_is_not_supported_is_called_that(text):
    with pytest.raises(UsageError, match="not supported"):
        parse(text)


def test_names_that_differ_only_in_case():
    schema = pa.schema([("ab", pa.int8()), ("AB", pa.string())])
    assert parse("AB").bind(schema).dtype == pa.string()
    with pytest.raises(UsageError, match="exact case"):
        parse("Ab").bind(schema)


def test_hundreds_of_alternatives(compute):
    text = " OR ".join(f"i = {n}" for n in range(3, 600))
    assert ours(compute, text).to_pylist() == [True, False, None, False, True, False, True, False]


@pytest.mark.parametrize("name", ["row", "list", "date", "text", "timestamp", "index", "values", "left", "key"])
def test_columns_named_like_sql_words(name):
    assert ours(CpuCompute(), f"{name} < 10 AND {name} - 1 > 0", pa.table({name: [1, 2]})).to_pylist() == [False, True]


def test_every_function_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "expressions.md").read_text()
    assert [name for name in FUNCTIONS if f"`{name}`" not in page] == []
