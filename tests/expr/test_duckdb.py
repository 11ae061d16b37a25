"""An expression means what it means in DuckDB: the same type, values and faults."""

import itertools

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gdspipe._compute.cpu import CpuCompute
from gdspipe._errors import UsageError
from tests.compute.lane import same
from tests.expr.cases import AGREED, FAULT, FAULTS, TABLE, listed, ours

duckdb = pytest.importorskip("duckdb")
CPU = CpuCompute()


@pytest.fixture(scope="module")
def theirs():
    connection = duckdb.connect(config={"threads": 1})
    connection.execute("SET TimeZone = 'UTC'")

    def evaluate(text, table=TABLE):
        connection.register("rows_under_test", table)
        try:
            return pa.table(connection.sql(f"SELECT {text} FROM rows_under_test")).column(0)
        except (duckdb.Error, OSError, pa.ArrowException) as error:
            assert not isinstance(error, duckdb.BinderException | duckdb.ParserException), error
            return FAULT

    return evaluate


def agree(mine, other):
    if mine is FAULT or other is FAULT:
        assert mine is other
        return
    if pa.types.is_interval(other.type):
        spans = [span and span.days * 86_400 * 10**6 + span.nanoseconds // 1000 for span in other.to_pylist()]
        other = pa.chunked_array([spans], pa.duration("us"))
    assert mine.type == other.type
    assert same(mine.to_pylist(), other.to_pylist(), 1e-14), (mine.to_pylist(), other.to_pylist())


@pytest.mark.parametrize("text", listed(AGREED))
def test_same_values(theirs, text):
    mine = ours(CPU, text)
    assert mine is not FAULT
    agree(mine, theirs(text))


@pytest.mark.parametrize("text", listed(FAULTS))
def test_same_faults(theirs, text):
    assert ours(CPU, text) is theirs(text) is FAULT


@pytest.mark.parametrize(
    "text", ["xs[n]", "fixed[n]", "list_contains(xs, x)", "list_contains(xs, 1)", "list_contains(fixed, n)"]
)
def test_lists_with_nulls_and_nan(theirs, text):
    rng, choices = np.random.default_rng(0), np.array([None, float("nan"), -0.0, 0.0, 1.0, 2.5])
    lists = [None if size == 4 else rng.choice(choices, size).tolist() for size in rng.integers(0, 5, 300)]
    fixed = pa.FixedSizeListArray.from_arrays(rng.integers(-3, 3, 600), 2, mask=pa.array(rng.random(300) < 0.2))
    table = pa.table(
        {"xs": lists, "fixed": fixed, "x": rng.choice(choices, 300).tolist(), "n": rng.integers(-4, 5, 300)}
    )
    agree(ours(CPU, text, table[7:]), theirs(text, table[7:]))


@pytest.mark.parametrize("form", ["{} * {}", "{} / {}", "coalesce({}, {})"])
def test_every_pair_of_number_types(theirs, form):
    types = [pa.int8(), pa.int32(), pa.int64(), pa.uint8(), pa.uint32(), pa.uint64(), pa.float32(), pa.float64()]
    table = pa.table({f"x{n}": pa.array([3, None], dtype) for n, dtype in enumerate([*types, pa.decimal128(9, 2)])})
    for pair in itertools.combinations([*table.column_names, "2", "2.5"], 2):
        try:
            mine = ours(CPU, form.format(*pair), table)
        except UsageError:
            assert "x5" in pair  # DuckDB takes a signed integer and a uint64 to 128 bits.
            continue
        other = theirs(form.format(*pair), table)
        agree(mine, other.cast(mine.type) if other.type == pa.decimal128(38, 0) else other)


EDGES = st.sampled_from([-(2**63), -(2**63) + 1, -(2**32), -3037000500, -2, -1, 0, 1, 2, 3037000500, 2**62, 2**63 - 1])


@settings(max_examples=150)
@given(a=EDGES, b=EDGES, symbol=st.sampled_from(["+", "-", "*", "//", "%"]))
def test_integers_at_their_limits(theirs, a, b, symbol):
    table = pa.table({"a": [a], "b": [b]})
    agree(ours(CPU, f"a {symbol} b", table), theirs(f"a {symbol} b", table))


@pytest.mark.parametrize("part", ["year", "quarter", "month", "week", "day", "isodow", "dayofyear"])
def test_every_day_of_four_centuries(theirs, part):
    table = pa.table({"x": pa.array(np.arange(-80_000, 80_000, dtype=np.int32), pa.date32())})
    assert ours(CPU, f"{part}(x)", table).equals(theirs(f"{part}(x)", table))
