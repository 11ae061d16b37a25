"""The cost of an expression grows with its length, and one that is too deep is refused."""

import pickle

import pyarrow as pa
import pytest

from gdspipe import Pipeline, UsageError, ops
from gdspipe._expr import parse
from gdspipe._expr.nodes import MOST_DEPTH
from tests.expr.cases import ours

X = [0, 3, None, 299, 1000]


def nested(form, inner, times):
    for n in range(times):
        inner = form.format(inner, n=n)
    return inner


LARGE = {
    "case": (f"CASE {' '.join(f'WHEN x = {n} THEN {n + 1}' for n in range(900))} END", [1, 4, None, 300, None]),
    "case of text": (
        "CASE x + 0 " + " ".join(f"WHEN {n} THEN 'v{n}'" for n in range(300)) + " END",
        ["v0", "v3", None, "v299", None],
    ),
    "wide greatest": (f"greatest({', '.join(f'x - {n}' for n in range(500))})", X),
    "nested greatest": (nested("greatest({}, {n})", "x", 30), [29, 29, 29, 299, 1000]),
    "nested nullif": (nested("nullif({}, {n})", "x", 30), [None, None, None, 299, 1000]),
    "nested simple case": (nested("CASE {} WHEN 0 THEN 0 WHEN 1 THEN 1 ELSE 1 END", "x", 25), [0, 1, 1, 1, 1]),
    "nested between": (nested("({}) BETWEEN true AND true", "x > 0", 30), [False, True, None, True, True]),
    "nested distinct": (nested("({}) IS NOT DISTINCT FROM true", "x > 0", 30), [False, True, False, True, True]),
    "nested in": (nested("({}) IN (true, x < 0)", "x >= 0", 25), [True, True, None, True, True]),
}


@pytest.mark.parametrize("name", LARGE)
def test_a_large_expression_is_computed_once(compute, name):
    """Each of the nested ones would take hours if a part that is used twice were computed twice."""
    text, expected = LARGE[name]
    table = pa.table({"x": X})
    assert ours(compute, text, table).to_pylist() == expected
    assert len(pickle.dumps(parse(text).bind(table.schema))) < 1 << 20


def test_the_deepest_expression_runs_and_a_deeper_one_is_refused(rows_of):
    def summing(terms):
        return Pipeline([ops.Derive({"x": " + ".join(["x"] * terms)}), ops.Normalize("x")])

    table, _ = rows_of({"a.csv": "x\n1\n2\n3\n"}, pipeline=summing(MOST_DEPTH))
    assert table["x"].to_pylist() == [-1, 0, 1]
    for terms in (MOST_DEPTH + 1, 5000):
        with pytest.raises(UsageError, match="nested too deeply"):
            rows_of({"a.csv": "x\n1\n"}, pipeline=summing(terms))
