"""Read the columns of a frame to transform as `ingest` reads those of a file."""

import decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gdspipe._compute.cpu import CpuCompute
from gdspipe._compute.protocol import null_where_in
from gdspipe._compute.types import is_float, is_instant, simplest, types
from gdspipe._errors import DataError, GdspipeError
from gdspipe._expr.nodes import Fault
from gdspipe._expr.parsing import parse_column
from gdspipe._model import JsonObject, ReadOptions
from gdspipe._pipeline import lossless
from gdspipe._pipeline.storage import SourceFacts
from gdspipe._text import shapes, values
from gdspipe._types import cast_column

_PYTHON_TYPES = {pa.int64().id: int, pa.float64().id: float, pa.string().id: str}


class RequestReader:
    def __init__(self, options: JsonObject, facts: SourceFacts) -> None:
        """`options` are the reader options of the fit."""
        nulls, mark, date_format = tuple(options.get("null", ())), options.get("decimal"), options.get("date_format")
        self._options, self._facts = ReadOptions(null=nulls, decimal=mark, date_format=date_format), facts

    def column(self, given: Any, field: pa.Field) -> pa.ChunkedArray:
        """A pandas, cuDF or Arrow column, or a list of values, in its stored type."""
        try:
            arrow = _of_values(given, field.type) if isinstance(given, list) else _as_arrow(given)
            if arrow.type == field.type and not self._options.null:
                return arrow
            column = arrow.combine_chunks()
            if markers := self._options.null:
                marked = pa.chunked_array([column.cast(simplest(column.type))])
                nulls = shapes.typed_markers(markers, marked.type)
                column = null_where_in(CpuCompute(), marked, marked.type, len(marked), nulls).combine_chunks()
            shape = next((found[field.name] for found in self._facts.evidence.values() if field.name in found), None)
            return pa.chunked_array([self._converted(column, field, shape)])
        except (pa.ArrowException, OverflowError, Fault, DataError, decimal.DecimalException) as error:
            raise GdspipeError(f"The column {field.name!r} must be {field.type}: {error}") from None

    def _converted(self, column: pa.Array, field: pa.Field, shape: shapes.Shape) -> pa.Array:
        have, want = simplest(column.type), field.type
        if column.type == want:
            return column
        if column.null_count == len(column):
            return pa.nulls(len(column), want)
        if types.is_struct(have) and types.is_struct(want):
            return self._struct(column, field)
        if types.is_list(have) and types.is_list(want):
            column = column.cast(have)
            items = self._converted(column.values, pa.field(field.name, want.value_type), None)
            own = column.buffers()[:2]
            return pa.Array.from_buffers(want, len(column), own, offset=column.offset, children=[items])
        if have == pa.string() and not (values.is_text(want) or types.is_nested(want)):
            return self._parsed(column.cast(have), field, shape)
        if is_float(have) and is_float(want):
            return column.cast(want)
        if is_float(have) and types.is_decimal(want):  # a request has no decimals, and 19.99 means what it says
            typed = [text and decimal.Decimal(text) for text in column.cast(pa.string()).to_pylist()]
            return pa.array(typed, want)
        if have == pa.uuid():
            return cast_column(pa.chunked_array([column]), want, field.name).combine_chunks()
        return lossless.convert_arrow(pa.chunked_array([column]), field).combine_chunks()

    def _struct(self, column: pa.StructArray, field: pa.Field) -> pa.Array:
        """Fields go by name. One that is missing is null, and one that the fit never saw is left out."""
        given = dict(zip((inner.name for inner in column.type), column.flatten(), strict=True))
        if given.keys().isdisjoint(inner.name for inner in field.type) and given:
            raise DataError(f"it has none of those fields, but {', '.join(given)}")
        absent = pa.nulls(len(column))
        pairs = ((given.get(inner.name, absent), inner.with_name(f"{field.name}.{inner.name}")) for inner in field.type)
        children = [self._converted(child, inner, None) for child, inner in pairs]
        return pa.StructArray.from_arrays(children, fields=list(field.type), mask=column.is_null())

    def _parsed(self, texts: pa.Array, field: pa.Field, shape: shapes.Shape) -> pa.Array:
        """Text is spelled as the fitted files spelled it. A time may always be ISO."""
        options = self._options
        if options.date_format:
            shape = (shape if isinstance(shape, frozenset) else frozenset({"text"})) | {"--date-format"}
        typed, broken = values.convert(texts, shapes.fixed_rule(field.type, shape, options, declared=True), options)
        if broken is None:
            return typed
        others = pc.if_else(broken, texts, None)
        if is_instant(field.type) and pc.all(pc.match_substring_regex(others, r"^\s*\d{4}-")).as_py():
            return pc.coalesce(typed, parse_column(pa.chunked_array([others]), field.type, False).combine_chunks())
        raise DataError(f"{others.drop_null()[0].as_py()!r} is not spelled as in the data that it was fitted on")


def _of_values(values: list[Any], wanted: pa.DataType) -> pa.ChunkedArray:
    """Inferring a type is slow. Told one, Arrow would truncate floats, so it is told only if the values have it."""
    kind = _PYTHON_TYPES.get(wanted.id)
    if all(value is None or type(value) is kind for value in values):
        return pa.chunked_array([pa.array(values, wanted, from_pandas=True)])
    return _as_arrow(values)


def _as_arrow(given: Any) -> pa.ChunkedArray:
    if not isinstance(given, pa.Array | pa.ChunkedArray):
        try:
            given = given.to_arrow() if hasattr(type(given), "to_arrow") else pa.array(given, from_pandas=True)
        except (pa.ArrowInvalid, pa.ArrowTypeError):  # numbers beside words such as NA, as text would have them
            if not all(isinstance(value, str | int | float | None) for value in given):
                raise
            given = pa.array([None if value is None or value != value else str(value) for value in given], pa.string())
    return given if isinstance(given, pa.ChunkedArray) else pa.chunked_array([given])
