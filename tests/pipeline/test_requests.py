"""`transform` and `--fitted` read a value as the run that made the fit did."""

import functools
from datetime import date
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pytest

import gdspipe
from gdspipe import GdspipeError, Pipeline, ops
from tests.support import read_output, write_files


@pytest.fixture
def ingest(cpu_client):
    return functools.partial(gdspipe.ingest, client=cpu_client, engine="cpu")


@pytest.fixture
def fit(ingest, tmp_path):
    def run(content, *steps, functions=(), **options):
        name = "a.parquet" if isinstance(content, pa.Table) else "a"
        ingest(write_files(tmp_path / "in", {name: content}), tmp_path / "out", pipeline=Pipeline(steps), **options)
        return Pipeline.load(tmp_path / "out", functions=functions)

    return run


def served(fitted, values):
    return fitted.transform(pa.table({"y": values}) if isinstance(values, pa.Array) else pd.DataFrame({"y": values}))


@pytest.mark.parametrize("request_", [[-999, 4], [-999.0, 4.0], ["-999", "4"], ["NA", 4], ["?", " 4"]], ids=str)
def test_null_markers(fit, request_):
    fitted = fit("y,z\n1,a\n-999,b\n", ops.FillMissing("y", 0), ops.Select("y"), null=["-999", "?"])
    assert served(fitted, request_)["y"].tolist() == [0, 4]


def test_null_markers_in_text(fit):
    fitted = fit("y,z\na,1\n?,2\n", ops.Categorify("y"), ops.Select("y"), null="?")
    assert served(fitted, ["?", "a", "NA"])["y"].tolist() == [0, 2, 1]


@pytest.mark.parametrize(
    ("trained", "options", "asked"),
    [
        ("05/03/24", {"date_format": "%d/%m/%y"}, "05/03/24"),
        ("25/03/2024", {}, "05/03/2024"),
        ("03/25/2024", {}, "3/5/2024"),
    ],
)
def test_dates_are_spelled_as_in_training_or_as_iso(fit, ingest, tmp_path, trained, options, asked):
    fitted = fit(f"y,z\n{trained},1\n", ops.Select("y"), **options)
    assert served(fitted, [asked, "2024-03-05"])["y"].tolist() == [date(2024, 3, 5)] * 2
    with pytest.raises(GdspipeError, match="not spelled as"):
        served(fitted, ["5 March"])
    ingest(write_files(tmp_path / "new", {"a": f"y,z\n{asked},1\n"}), tmp_path / "scored", fitted=tmp_path / "out")
    assert read_output(tmp_path / "scored")["y"].to_pylist() == [date(2024, 3, 5)]


def test_decimal_commas(fit):
    assert served(fit("y;z\n1,5;a\n", ops.Select("y")), ["2,25"])["y"].tolist() == [2.25]


@pytest.mark.parametrize("price", [19.99, "19.99", Decimal("19.990")], ids=repr)
def test_decimals(fit, price):
    fitted = fit(pa.table({"y": pa.array([Decimal("5.10")], pa.decimal128(10, 2))}))
    assert served(fitted, [price])["y"].tolist() == [Decimal("19.99")]
    with pytest.raises(GdspipeError, match="'y'"):
        served(fitted, [19.999])


def test_struct_fields_go_by_name(fit):
    fitted = fit('{"y": {"a": 1, "b": [{"c": 0.5, "d": "x"}]}}\n')
    got = served(fitted, pa.array([{"b": [{"d": "z"}], "more": 1}, None, {"b": [{"d": None, "c": 2}], "a": 3}]))
    assert got["y"].to_pylist() == [
        {"a": None, "b": [{"c": None, "d": "z"}]},
        None,
        {"a": 3, "b": [{"c": 2, "d": None}]},
    ]


def test_a_column_with_no_value_in_the_fit_does_not_turn_numbers_into_text(fit, ingest, tmp_path):
    fit("y,z\n,1\n", ops.Log1p("z"))
    with pytest.raises(GdspipeError, match="no value at all"):
        ingest(write_files(tmp_path / "new", {"a": "y,z\n9.5,1\n"}), fitted=tmp_path / "out")


def test_a_map_that_sorts_leaves_each_answer_beside_its_request(fit):
    def descending(frame):
        return frame.assign(y=frame["y"] * 10).sort_values("y", ascending=False)

    fitted = fit("y\n1\n2\n", ops.Map(descending), functions=[descending])
    assert fitted.transform(pd.DataFrame({"y": [1, 3, 2]}, list("abc")))["y"].to_dict() == {"a": 10, "b": 30, "c": 20}


def test_a_map_that_sorts_and_drops_the_index_is_refused(fit):
    def descending(frame):
        return frame.sort_values("y", ascending=False, ignore_index=True)

    with pytest.raises(GdspipeError, match="reordered"):
        served(fit("y\n1\n2\n", ops.Map(descending), functions=[descending]), [1, 3, 2])
