import datetime as dt

import pandas as pd
import pyarrow as pa
import pytest

from gdspipe import Pipeline, ops
from gdspipe._compute.cpu import CpuCompute
from gdspipe._errors import GdspipeError, UsageError
from tests.compute.lane import reference_hash
from tests.pipeline.local import LocalRunner

ROW = {"x": 4, "item": 20, "user": 5, "share": 0.1, "at": "2024-05-06 07:08:09"}
SERVED = {"x": 2.0, "item": 2, "user": reference_hash(5) % 1000, "share": pytest.approx(0.1), "hour": 7}


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    data = {"tip": [0, 1, 2], "clicked": [0, 1, 0], "x": [1, 2, 3], "item": [10, 20, 20], "user": [1, 2, 3]}
    data |= {"share": pa.array([0.5] * 3, pa.float32()), "at": [dt.datetime(2024, 1, 1)] * 3}
    steps = [ops.Filter("clicked >= 0 AND x < 4"), ops.Derive({"hour": 'hour("at")', "label": "tip > 0"})]
    steps += [ops.Cast("clicked", "float32"), ops.Normalize("x"), ops.Categorify("item"), ops.HashBucket("user", 1000)]
    local = LocalRunner(CpuCompute(), tmp_path_factory.mktemp("served"), pa.table(data))
    local.fit(Pipeline([*steps, ops.Drop(["at", "tip"])], split={"where": {"train": "tip >= 0"}}, shuffle=True))
    return Pipeline.load(local.out)


def test_one_row_without_labels(fitted):
    assert fitted.transform(pa.Table.from_pylist([ROW])).to_pylist() == [SERVED]
    assert isinstance(fitted.transform(pa.RecordBatch.from_pylist([ROW])), pa.RecordBatch)
    assert fitted.cardinalities == {"item": 4}


def test_labels_are_kept_when_given_and_no_row_is_filtered(fitted):
    served = fitted.transform(pa.Table.from_pylist([ROW | {"tip": -1, "clicked": -1, "unknown": "?"}]))
    assert served.to_pylist() == [SERVED | {"clicked": -1, "label": False}]


def test_pandas_floats_that_stand_for_integers_get_the_same_ids(fitted):
    frame = pd.DataFrame([ROW, ROW | {"item": None, "user": None, "at": None}], index=["p", "q"])
    assert frame["user"].dtype == float
    served = fitted.transform(frame)
    assert served.loc[["p"]].to_dict("records") == [SERVED]
    assert served.loc["q", ["item", "user"]].tolist() == [0, 0]
    assert (str(served["item"].dtype), str(served["hour"].dtype)) == ("int32", "Int64")
    assert fitted.transform(frame[:0]).shape == (0, 5)


def test_a_row_of_nothing_but_nulls(fitted):
    served = fitted.transform(pd.DataFrame([dict.fromkeys(ROW)]))
    assert served.isna().iloc[0].to_dict() == {"x": True, "item": False, "user": False, "share": True, "hour": True}


@pytest.mark.parametrize("wrong", [{"item": 1.5}, {"item": "twenty"}, {"at": "yesterday"}, {"x": 2**70}])
def test_a_value_of_the_wrong_type_names_its_column(fitted, wrong):
    with pytest.raises(GdspipeError, match=f"The column '{next(iter(wrong))}'"):
        fitted.transform(pd.DataFrame([ROW | wrong]))


def test_wrong_use(fitted):
    with pytest.raises(UsageError, match="lacks: at, item"):
        fitted.transform(pd.DataFrame([ROW]).drop(columns=["item", "at"]))
    with pytest.raises(UsageError, match="not tuple"):
        fitted.transform((ROW,))
    with pytest.raises(UsageError, match="not fitted"):
        Pipeline([ops.Log1p("x")]).transform(pd.DataFrame([ROW]))


@pytest.mark.gpu
def test_cudf_in_cudf_out(fitted):
    import cudf

    served = fitted.transform(cudf.from_pandas(pd.DataFrame([ROW], index=[9])))
    assert isinstance(served, cudf.DataFrame)
    assert served.to_pandas().to_dict("index") == {9: SERVED}


def test_a_few_pandas_rows_give_the_frame_that_many_do():
    frame = pd.DataFrame({"n": range(40), "x": [0.5, None] * 20, "c": ["a", None, "b", "a"] * 10}, index=range(9, 49))
    frame["small"] = frame["n"].astype("Int8")
    fitted = Pipeline([ops.FillMissing("x", 1), ops.Cast("x", "float32"), ops.Categorify("c")]).fit(frame)
    few = fitted.transform(frame[:3])
    pd.testing.assert_frame_equal(few, fitted.transform(frame)[:3])
    few.iloc[0, 0], few.columns.name = 7, "changed"
    pd.testing.assert_frame_equal(fitted.transform(frame[:3]), fitted.transform(frame)[:3])
