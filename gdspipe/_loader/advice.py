"""Errors for columns that no tensor can hold. Each spells out a pipeline step that mends its column."""

import json

import pyarrow as pa

from gdspipe._compute.conversions import conversion, quoted
from gdspipe._compute.types import is_bytes
from gdspipe._errors import DataError, UsageError


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def null_error(path: str, column: str, is_boolean: bool) -> DataError:
    """For a null number, in a list or not."""
    step = _on_column("fill_missing", column, f", value: {'false' if is_boolean else 0}")
    return DataError(f"{path}: column {column!r} has nulls, which a tensor cannot hold.\n{_advice(step)}")


def null_list_error(path: str, column: str, is_boolean: bool) -> DataError:
    padded = _on_column("slice_list", column, f", first: 16, pad: {'false' if is_boolean else 0}")
    return DataError(
        f"{path}: column {column!r} has nulls in place of lists, which a tensor cannot hold.\n"
        f"Add the step `filter: {_yaml(f'{quoted(column)} IS NOT NULL')}` to the pipeline, which drops those rows, "
        f"or `{padded}`, which gives every row a list of that size."
    )


def type_error(column: str, kind: pa.DataType) -> UsageError:
    return UsageError(
        f"Column {column!r} is {kind}, and the loader takes integers, float32, float64, booleans and lists of them.\n"
        + _advice(_step_towards_numbers(column, kind))
    )


def _step_towards_numbers(column: str, kind: pa.DataType) -> str | None:
    item = kind.value_type if is_list(kind) else kind
    item = item.value_type if pa.types.is_dictionary(item) else item
    if is_bytes(item) or pa.types.is_large_string(item) or pa.types.is_large_binary(item):
        return _on_column("categorify", column)
    if pa.types.is_decimal128(item) or pa.types.is_float16(item):
        return _on_column("cast", column, ", to: float32")
    expression = conversion("number", kind, quoted(column))
    return expression and f"derive: {{{_yaml(column)}: {_yaml(expression)}}}"


def _advice(step: str | None) -> str:
    leave = "the column out of the loader's `columns`."
    return f"Add a step such as `{step}` to the pipeline, or leave {leave}" if step else f"Leave {leave}"


def _on_column(operator: str, column: str, options: str = "") -> str:
    return f"{operator}: {{columns: [{_yaml(column)}]{options}}}"


def _yaml(text: str) -> str:
    return "'{}'".format(text.replace("'", "''")) if text.isprintable() else json.dumps(text)
