import datetime as dt
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gdspipe import Pipeline, ingest, ops
from gdspipe._errors import GdspipeError, UsageError
from gdspipe._frame import ORIGIN
from tests.pipeline.local import bind, restore


@pytest.fixture
def table(tmp_path):
    def write(content):
        path = tmp_path / "table"
        path.write_text(content) if isinstance(content, str) else pq.write_table(pa.table(content), path)
        return path

    return write


def test_a_left_join_keeps_every_row_in_order(run, table):
    path = table(
        {"id": pa.array([2, None, 1, None], pa.int16()), "tags": [["b"], ["n"], [], ["n"]], "n": [20, 0, 10, 0]}
    )
    result = run({"id": [1, 3, None, 2, 1]}, ops.Join(path, "id"))
    assert result["tags"].to_pylist() == [[], None, None, ["b"], []]
    assert result["n"].to_pylist() == [10, None, None, 20, 10]


def test_a_join_on_two_columns(run, table):
    path = table("a\tb\tv\tother\nx\t1\t10\t0\nx\t2\t20\t0\ny\t1\t30\t0\n")
    result = run({"a": ["y", "y", "x", None, "q"], "b": [1, 2, 2, 1, 1]}, ops.Join(path, ["a", "b"], columns="v"))
    assert result.column_names == ["a", "b", "v"]
    assert result["v"].to_pylist() == [30, None, 20, None, None]


def test_a_text_table_keeps_leading_zeros_and_long_numbers(run, table):
    path = table(f'id,zip,n,share,day,long\n007,01234,NA,1,2024-01-02,{2**70}\n7,"99",5,.5,,1\n')
    assert run({"id": ["007", "7"]}, ops.Join(path, "id")).to_pydict() == {
        "id": ["007", "7"],
        "zip": ["01234", "99"],
        "n": [None, 5],
        "share": [1, 0.5],
        "day": [dt.date(2024, 1, 2), None],
        "long": [str(2**70), "1"],
    }


def test_a_text_table_is_typed_as_a_source_is(run, rows_of, table):
    text = f"id,big,day,empty,price\n1,{2**64 - 1},31/01/2024,,1.234\n2, 5 ,01/02/2024,,N/A\n"
    joined = run({"id": [1, 2]}, ops.Join(table(text), "id"))
    assert joined["day"].to_pylist() == [dt.date(2024, 1, 31), dt.date(2024, 2, 1)]
    assert joined == rows_of({"a.csv": text})[0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("id;a;b\n1;1.234;1,5\n", {"a": "1.234", "b": 1.5}),
        ('id,a,b\n1,1.234,"1,5"\n', {"a": "1.234", "b": "1,5"}),
        ("id\ta\tb\n1\t1.5\t1,5\n", {"a": 1.5, "b": "1,5"}),
    ],
)
def test_a_text_table_has_the_decimal_mark_that_a_source_would(run, rows_of, table, text, expected):
    joined = run({"id": [1]}, ops.Join(table(text), "id"))
    assert joined.to_pylist() == [{"id": 1, **expected}] == rows_of({"a.csv": text})[0].to_pylist()


def test_one_odd_value_deep_in_a_text_table_is_not_lost(run, rows_of, table):
    prices = ["1.234"] * 100 + ["1.234.567"] + ["1.234"] * 100
    text = "id,price\n" + "".join(f"{id},{price}\n" for id, price in enumerate(prices))
    joined = run({"id": range(len(prices))}, ops.Join(table(text), "id"))
    assert joined["price"].to_pylist() == prices == rows_of({"a.csv": text})[0]["price"].to_pylist()


def test_doubts_about_the_joined_columns_are_told(cpu_client, table, tmp_path):
    path = table("id;price;day;unused\n1;1.234;01/02/2024;01/02/2024\n")
    pq.write_table(pa.table({"id": [1]}), tmp_path / "a.parquet")
    pipeline = Pipeline([ops.Join(path, "id", columns=["price", "day"])])
    price, day = ingest(tmp_path / "a.parquet", tmp_path / "out", cpu_client, pipeline)["notices"]
    assert price.startswith(
        f"In the table {path}: Column 'price' has only numbers such as 1.234, and the point is taken as"
    )
    assert day.startswith(f"In the table {path}: Column 'day' has dates that may be day first or month first")


def test_the_table_is_stored_with_the_fit(runner, table):
    local, path = runner({"id": [1]}), table("id,v\n1,a\n")
    pipeline = Pipeline([ops.Join(path, "id"), ops.Categorify("v")])
    local.fit(pipeline)
    path.unlink()
    assert local.apply(restore(local.fitted, local.schema))[""].to_pylist() == [{"id": 1, "v": 2}]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,v\n1,a\n2,b\n2,c\n", "duplicate keys: id = 2 is in 2 rows"),
        ("Id,v\n1,a\n", "no column 'id'. Did you mean 'Id'"),
        ("id,x\n1,a\n", "Both sides of the join have 'x'"),
        ("id,v\nabc,a\n", "key of .* does not suit the data"),
        ("id,v\n1,a,b\n", "line 2.*3 fields"),
        ("", "no columns"),
    ],
)
def test_a_bad_table_fails_before_any_data_is_read(table, content, message):
    with pytest.raises(GdspipeError, match=message):
        bind(Pipeline([ops.Join(table(content), "id")]), pa.schema([("id", pa.int64()), ("x", pa.int64())]))


def test_a_function_gets_the_frame_of_its_engine(run, engine):
    library = "cudf" if engine == "gpu" else "pandas"

    def enrich(frame):
        assert type(frame).__module__.startswith(library)
        frame["next"] = frame["id"] + 1
        frame["size"] = frame["text"].str.len()
        return frame.drop(columns="text")

    schema = pa.schema([("id", pa.int64()), ("next", pa.int64()), ("size", pa.int32())])
    result = run({"id": [2**60 + 1, None], "text": ["abc", None]}, ops.Map(enrich, schema))
    assert result == pa.table([[2**60 + 1, None], [2**60 + 2, None], [3, None]], schema=schema)


@pytest.mark.parametrize(
    "values",
    [
        pa.array(["a", None]),
        pa.array([True, None]),
        pa.array([1.5, None], pa.float32()),
        pa.array([1, None], pa.timestamp("ms")),
        pa.array([1, None], pa.timestamp("us", "UTC")),
        pa.array([Decimal("123.45"), None]),
        pa.array([["a", "b"], None]),
    ],
    ids=lambda values: str(values.type),
)
def test_a_function_keeps_the_types_it_does_not_touch(run, values):
    assert run({"x": values}, ops.Map(lambda frame: frame)) == pa.table({"x": values})


def test_statistics_are_fitted_on_what_a_function_returns(run):
    steps = [ops.Map(lambda frame: frame[frame["x"] > 0].assign(y=1)), ops.Normalize("x")]
    assert run({"x": [-9, -9, -9, 1, 2, 3]}, *steps).to_pydict() == {"x": [-1, 0, 1], "y": [1, 1, 1]}


def test_origin_is_hidden_from_a_function_and_lost_since_it_may_reorder_rows(compute):
    def keep(frame):
        assert list(frame.columns) == ["x"]
        return frame[::-1]

    table = pa.table({"x": [1, 2], ORIGIN: pa.array([0, 1], pa.int32())})
    applied = bind(Pipeline([ops.Map(keep)]), table.schema).apply(compute, compute.from_host(table))
    assert applied.frames[""].schema.names == ["x"]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda frame: frame["nope"], "failed with KeyError"),
        (lambda frame: frame["x"], "not a DataFrame"),
        (lambda frame: frame.assign(y=1), "other columns than planned: y"),
        (lambda frame: frame / 2, "'x' is double and must be int64"),
    ],
)
def test_a_function_that_breaks_its_word(run, function, message):
    with pytest.raises(GdspipeError, match=message):
        run({"x": [1]}, ops.Map(function, pa.schema([("x", pa.int64())])))


def test_functions_are_not_stored(runner):
    def double(frame):
        return frame.assign(x=frame["x"] * 2)

    local = runner({"x": [1], "label": [0]})
    local.fit([ops.Map(double)])
    with pytest.raises(UsageError, match="functions are never stored"):
        restore(local.fitted, local.schema)
    with pytest.raises(UsageError, match="functions are never stored"):
        Pipeline.load(local.out).transform(pa.table({"x": [4]}))
    assert Pipeline.load(local.out, functions=[double]).transform(pa.table({"x": [4]})).to_pylist() == [{"x": 8}]


def test_a_shard_that_runs_out_of_memory_is_read_again_and_reported(cpu_client, tmp_path):
    marker, table = tmp_path / "failed", pa.table({"n": range(100)})

    def fail_once(frame):
        if not marker.exists():
            marker.touch()
            raise MemoryError
        return frame

    pq.write_table(table, tmp_path / "a.parquet")
    pipeline = Pipeline([ops.Map(fail_once, schema=table.schema)])
    report = ingest(tmp_path / "a.parquet", tmp_path / "out", cpu_client, pipeline)
    assert pq.read_table(tmp_path / "out") == table
    assert ["ran out of memory" in reason for reason in report["off_fast_path"]] == [True]
