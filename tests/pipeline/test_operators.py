"""Each operator against an answer worked out in plain Python."""

import datetime as dt
import math
import statistics
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from gdspipe import Pipeline, ops
from gdspipe._errors import GdspipeError, UsageError
from gdspipe._frame import ORIGIN
from tests.compute.lane import reference_hash, same
from tests.pipeline.local import bind, encoded, ranked

NAN = float("nan")


def test_filter_derive_select_and_drop(run):
    data = {"a": [1, 2, None, 4], "b1": ["w", "x", "y", "z"], "b2": [0, 0, 0, 0]}
    derive = ops.Derive({"twice": "a * 2", "a": "twice + 1"})
    result = run(data, ops.Filter("a > 1"), derive, ops.Drop("b2"), ops.Select(["twice", "b*", "a"]))
    assert list(result.to_pydict().items()) == [("twice", [4, 8]), ("b1", ["x", "z"]), ("a", [5, 9])]


def test_a_filter_may_leave_nothing(run):
    result = run({"a": [1, 2], "c": ["x", "y"]}, ops.Filter("a > 5"), ops.Log1p("a"), ops.HashBucket("c", 9))
    assert result == pa.schema([("a", pa.float64()), ("c", pa.int32())]).empty_table()


@pytest.mark.parametrize(
    ("values", "operator", "expected"),
    [
        (pa.array([None, 2**62 + 1]), ops.FillMissing("x", 0), pa.array([0, 2**62 + 1])),
        (pa.array([None, 1]), ops.FillMissing("x", 0.5), pa.array([0.5, 1])),
        (pa.array([None, NAN, 2], "f4"), ops.FillMissing("x", -1), pa.array([-1, -1, 2], "f4")),
        (pa.array([None, "", "a"]), ops.FillMissing("x", "none"), pa.array(["none", "", "a"])),
        (pa.array([None, False]), ops.FillMissing("x", True), pa.array([True, False])),
        (pa.array([None], pa.date32()), ops.FillMissing("x", "2024-02-29"), pa.array([dt.date(2024, 2, 29)])),
        (pa.array([None, Decimal("1.5")]), ops.FillMissing("x", 2), pa.array([Decimal("2.0"), Decimal("1.5")])),
        (pa.array([-5, None, 3, 99], "i1"), ops.Clip("x", 0, 1000), pa.array([0, None, 3, 99], "i1")),
        (pa.array([2**64 - 1, 0], "u8"), ops.Clip("x", -1, 2**63 + 1), pa.array([2**63 + 1, 0], "u8")),
        (pa.array([NAN, -math.inf, 9, None]), ops.Clip("x", min=0, max=1), pa.array([NAN, 0, 1, None])),
        (pa.array([0, 3]), ops.Clip("x", max=2.5), pa.array([0, 2.5])),
        (pa.array([0, None, 9]), ops.Log1p("x"), pa.array([0, None, math.log(10)])),
        (pa.array([1e-20, NAN], "f4"), ops.Log1p("x"), pa.array([1e-20, NAN], "f4")),
        (pa.array([Decimal("0.5")]), ops.Log1p("x"), pa.array([math.log(1.5)])),
        (pa.array([1, None, 2**24 + 1]), ops.Cast("x", "float32"), pa.array([1, None, 2**24], "f4")),
        (pa.array([2.5, -3.5, None]), ops.Cast("x", pa.int8()), pa.array([2, -4, None], "i1")),
        (pa.array(["2024-01-02"]), ops.Cast("x", "date"), pa.array([dt.date(2024, 1, 2)])),
        (pa.array([-1, 0, 9, 10, None]), ops.Bucketize("x", [0, 9.5]), pa.array([0, 1, 1, 2, None], "i4")),
        (pa.array([2**53, 2**53 + 1]), ops.Bucketize("x", [2**53 + 1, 1e30]), pa.array([0, 1], "i4")),
        (pa.array([0.7, NAN, math.inf], "f4"), ops.Bucketize("x", [0.7, 1]), pa.array([1, None, 2], "i4")),
        (pa.array(["a|b", "", None, "|"]), ops.SplitText("x", "|"), pa.array([["a", "b"], [""], None, ["", ""]])),
        (pa.array([0.1] * 7), ops.Normalize("x"), pa.array([0.0] * 7)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_one_column(run, values, operator, expected):
    result = run({"x": values}, operator)["x"]
    assert result.type == expected.type
    assert same(result.to_pylist(), expected.to_pylist(), 1e-15)


@pytest.mark.parametrize(
    ("values", "operator", "message"),
    [
        ([3, -1], ops.Log1p("x"), "log1p of 'x'.*clip"),
        ([1e300], ops.Cast("x", "float32"), "'x' has values too large for float32"),
        ([1, 300], ops.Cast("x", "int8"), "300 does not fit int8"),
        ([1.0, math.inf], ops.Normalize("x"), "'x' has infinite or huge values"),
        (pa.array([None, NAN], "f8"), ops.Normalize("x"), "no value in x"),
        (pa.array([None, None], "str"), ops.Categorify("x"), "no value in x"),
    ],
)
def test_values_that_would_become_nonsense_fail(run, values, operator, message):
    with pytest.raises(GdspipeError, match=message):
        run({"x": values}, operator)


def test_what_lies_under_a_null_is_no_fault(run):
    hidden = pa.array(np.array([-9.0, 1e300, 0.0]), mask=np.array([True, True, False]))
    assert run({"x": hidden}, ops.Log1p("x"))["x"].to_pylist() == [None, None, 0]
    assert run({"x": hidden}, ops.Cast("x", "float32"))["x"].to_pylist() == [None, None, 0]
    assert run({"x": hidden}, ops.Cast("x", "uint8"))["x"].to_pylist() == [None, None, 0]


def test_numeric_operators_fuse_into_one_step_a_column(runner):
    values = [None if n % 7 == 0 else n * n % 1000 - 50 for n in range(1000)]
    steps = [
        ops.FillMissing("I*", 0),
        ops.Clip("I*", 0),
        ops.Log1p("I*"),
        ops.Normalize("I*"),
        ops.Cast("I*", "float32"),
    ]
    local = runner({"I1": values, "I2": values[::-1]}, shards=3, batch_rows=100)
    program = local.fit(steps)
    logs = [math.log1p(max(value or 0, 0)) for value in values]
    expected = (np.array(logs) - statistics.mean(logs)) / statistics.stdev(logs)
    assert len(program.chain.steps) == 2
    np.testing.assert_allclose(local.apply(program)[""]["I2"].to_numpy()[::-1], expected, rtol=1e-6)


def test_fusing_keeps_the_order_of_steps(run):
    steps = [ops.FillMissing("x", -5), ops.Derive({"seen": "x"}), ops.Clip("x", -3), ops.Filter("y"), ops.Log1p("x")]
    assert run({"x": [None, 0], "y": [False, True]}, *steps).to_pylist() == [{"x": 0, "y": True, "seen": 0}]
    assert run({"x": [None, 0], "y": [True, True]}, *steps[:3])["seen"].to_pylist() == [-5, 0]


def test_normalize_far_from_zero_and_skipping_missing_values(run):
    result = run({"x": [1e15 + 1, None, 1e15 + 2, NAN, 1e15 + 3, None]}, ops.Normalize("x"))["x"]
    assert same(result.to_pylist(), [-1.0, None, 0.0, NAN, 1.0, None], 1e-9)


KEYS = [
    pa.array(["b", "a", None, "é", "Z", "b", "", "a"]),
    pa.array([b"\xff", b"\x01", None, b"\xff\x00"]),
    pa.array([10, -3, 2, None, 2], pa.int8()),
    pa.array([2**64 - 1, 1, None], pa.uint64()),
    pa.array([0.0, -0.0, NAN, None, -2.5, 1.5], pa.float32()),
    pa.array([True, False, None, True]),
]


@pytest.mark.parametrize("values", KEYS, ids=lambda values: str(values.type))
def test_ids_and_buckets(run, values):
    result = run({"c": values, "h": values}, ops.Categorify("c"), ops.HashBucket("h", 97))
    assert result.schema.types == [pa.int32()] * 2
    assert result["c"].to_pylist() == encoded(values.to_pylist(), ranked(values.to_pylist()))
    assert result["h"].to_pylist() == [reference_hash(value) % 97 for value in values.to_pylist()]


def test_dates_as_categories(run):
    days = [dt.date(2024, 1, 2), dt.date(1960, 1, 1), None]
    assert run({"c": days}, ops.Categorify("c"))["c"].to_pylist() == [3, 2, 0]


def test_lists_are_encoded_item_by_item(run):
    data = {"c": [["b", "a"], None, ["b", None], [], [], None], "t": ["x y", None, "y", "", "y", "x"]}
    result = run(data, ops.Categorify("c"), ops.SplitText("t"), ops.HashBucket("t", 50))
    assert result["c"].to_pylist() == [[2, 3], None, [2, 0], [], [], None]
    expected = [None if text is None else [reference_hash(word) % 50 for word in text.split(" ")] for text in data["t"]]
    assert result["t"].to_pylist() == expected


@pytest.mark.parametrize("engine", ["cpu"])
def test_layouts_that_the_gpu_does_not_hold(runner):
    local = runner({"c": pa.array(["x", "y", "y"]).dictionary_encode(), "n": pa.nulls(3), "t": [dt.time(1)] * 3})
    program = local.fit([ops.Categorify("c"), ops.FillMissing("n", 1)])
    assert local.apply(program)[""].to_pydict() == {"c": [3, 2, 2], "n": [1, 1, 1], "t": [dt.time(1)] * 3}


def test_origin_follows_its_rows_and_stays_last(compute):
    table = pa.table({"x": [1, 2, 3], ORIGIN: pa.array([7, 8, 9], pa.int32())})
    steps = [ops.Filter("x > 1"), ops.Derive({"y": "x"}), ops.Cast("*", "float32"), ops.Drop("x")]
    program = bind(Pipeline(steps, split={"fractions": {"all": 1}, "by": "x"}), table.schema)
    result = compute.to_host(program.apply(compute, compute.from_host(table)).frames["all"])
    assert list(result.to_pydict().items()) == [("y", [2, 3]), (ORIGIN, [8, 9])]


def test_only_needed_columns_are_read_and_globs_are_shown():
    schema = pa.schema([("I1", pa.int64()), ("I2", pa.int64()), ("user", pa.string()), ("text", pa.string())])
    steps = [ops.Derive({"n": r"regexp_matches(text, '\pL')"}), ops.Clip("I*", min=0), ops.Select("I1")]
    program = bind(Pipeline(steps, split={"fractions": {"a": 0.5, "b": 0.5}, "by": "u*"}, shuffle={"seed": 3}), schema)
    assert (program.needs, program.subsets, program.shuffle_seed) == (("I1", "user"), ("a", "b"), 3)
    assert list(program.lines) == [
        "split a 0.5, b 0.5 by user (seed=0)",
        r"derive n = regexp_matches(text, '\pL') [computed on the host, on either engine]",
        "clip I1, I2 (min=0)",
        "select I1",
        "shuffle within each part (seed=3)",
    ]


@pytest.mark.parametrize(
    ("operator", "message"),
    [
        (ops.Log1p("C*"), "No column matches 'C\\*'"),
        (ops.Log1p("smal"), "Did you mean 'small'"),
        (ops.Normalize("text"), "takes numbers, but 'text' is string"),
        (ops.FillMissing("*", 0), "'text' is string, which cannot be filled with 0"),
        (ops.FillMissing("small", "0"), "cannot be filled with '0'"),
        (ops.FillMissing("small", -1), "-1 does not fit 'small'"),
        (ops.SplitText("small"), "takes text"),
        (ops.Filter("small"), "true or false"),
        (ops.Derive({"Small": "1"}), "only in case"),
        (ops.Drop("*"), "every column"),
    ],
)
def test_mistakes_are_found_without_data(operator, message):
    with pytest.raises(UsageError, match=f"Step 1 .*{message}"):
        bind(Pipeline([operator]), pa.schema([("small", pa.uint8()), ("text", pa.string())]))
