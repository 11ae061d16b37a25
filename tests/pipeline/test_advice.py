"""An error about a column's type suggests a conversion. Following it leads to a pipeline that fits."""

import re

import pyarrow as pa
import pytest

from gdspipe import Pipeline, UsageError, ops
from gdspipe._expr import parse
from tests.profile.tables import of_every_type

TYPES = {field.name: field.type for field in of_every_type()[0].schema} | {"lists": pa.list_(pa.list_(pa.date32()))}
UNCONVERTIBLE = {"bytes", "fixed", "uuid", "longer", "clock", "map"}


@pytest.mark.parametrize("use", ["sqrt({})", "lower({})", "year({})"])
@pytest.mark.parametrize("name", TYPES)
def test_in_an_expression(name, use):
    value, schema = "x", pa.schema({"x": TYPES[name]})
    for _ in range(5):
        try:
            assert parse(use.format(value)).bind(schema)
            return
        except UsageError as error:
            if not (found := re.search(r"as in `(.*?)`", str(error))):
                assert name in UNCONVERTIBLE or (name, use) in (("bool", "year({})"), ("wait", "year({})"))
                return
            value = re.sub(r"\bx\b", f"({value})", found[1])
    pytest.fail(f"The advice goes round in circles: {value}")


@pytest.mark.parametrize("step", [ops.Normalize, ops.Categorify])
@pytest.mark.parametrize("name", ["bool", "half", "price", "zoned", "wait", "struct"])
def test_in_a_step(data, name, step):
    data.put("a.parquet", of_every_type()[0].select([name]))
    before = []
    while len(before) < 3:
        try:
            assert data.run(pipeline=Pipeline([*before, step(name)]))["rows_written"] == 4
            return
        except UsageError as error:
            before.append(ops.Derive({name: re.search(r"such as `(.*?)`", str(error))[1]}))
    pytest.fail(f"The advice goes round in circles: {before}")
