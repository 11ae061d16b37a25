import pickle

import pandas as pd
import pyarrow as pa
import pytest

from gdspipe._runtime import pickling

PLAIN = [pa.field("a.b", pa.timestamp("ns", "Asia/Tokyo"), False, {"k": "v"}), pa.field("", pa.decimal128(9, 2))]
PERIOD = pa.array(pd.period_range("2024", periods=1, freq="M").array).type


@pytest.mark.parametrize("dumps", [pickling.dumps, pickling.dumps_with_code])
@pytest.mark.parametrize("more", [pa.null(), PERIOD, pa.list_(PERIOD), pa.dictionary(pa.int8(), pa.string(), True)])
def test_a_schema_comes_back_whole(dumps, more):
    schema = pa.schema([*PLAIN, ("more", more)], {"made by": "me"})
    assert pickle.loads(dumps([schema]))[0].equals(schema, check_metadata=True)
