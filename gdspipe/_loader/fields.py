"""Which columns make which tensor, and of what type."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from gdspipe._errors import UsageError
from gdspipe._loader.advice import is_list, type_error
from gdspipe._messages import expand, listed

Selection = Mapping[str, str | Sequence[str]]

# PyTorch can barely compute with unsigned types wider than a byte.
_SIGNED = {"uint16": "int32", "uint32": "int64", "uint64": "int64"}


@dataclass(frozen=True)
class Field:
    """One entry of a batch: a vector, a matrix with one column for each of `columns`, or a column of lists."""

    key: str
    columns: tuple[str, ...]
    dtype: str  # A name that NumPy and PyTorch share.
    matrix: bool
    lists: bool
    may_wrap: tuple[int, ...]  # The places in `columns` of uint64, whose upper half int64 cannot hold.
    width: int | None = None  # If the lists have a fixed size, they come as a matrix with so many columns.

    @property
    def is_ragged(self) -> bool:
        return self.lists and self.width is None


def choose_fields(selection: Selection | None, schema: pa.Schema) -> tuple[Field, ...]:
    """Expand names and globs, and refuse what no tensor can hold. No selection means every column by itself."""
    if selection is None:
        selection = {name: name for name in schema.names}
    if not isinstance(selection, Mapping) or not selection:
        raise UsageError(f"columns maps each key of a batch to columns, as in {{'dense': 'I*'}}, not {selection!r}.")
    present = Counter(schema.names)
    return tuple(_field(key, wanted, schema, present) for key, wanted in selection.items())


def column_names(fields: Sequence[Field]) -> list[str]:
    return list(dict.fromkeys(name for field in fields for name in field.columns))


def _field(key: str, wanted: str | Sequence[str], schema: pa.Schema, present: Counter[str]) -> Field:
    patterns = [wanted] if isinstance(wanted, str) else wanted
    if not (isinstance(patterns, Sequence) and patterns and all(isinstance(one, str) for one in patterns)):
        raise UsageError(f"columns[{key!r}] takes a name, a glob or a list of them, not {wanted!r}.")
    names = tuple(expand(patterns, present, f"columns[{key!r}]"))
    if twice := [name for name in names if present[name] > 1]:
        raise UsageError(f"columns[{key!r}]: the data has several columns named {twice[0]!r}. Rename all but one.")
    matrix = not (isinstance(wanted, str) and wanted in present)
    lists = [name for name in names if is_list(schema.field(name).type)]
    if lists and matrix:
        raise UsageError(
            f"columns[{key!r}] includes {lists[0]!r}, a column of lists, which does not fit in a matrix. "
            f"Give it a key of its own: {{{lists[0]!r}: {lists[0]!r}}}."
        )
    stored = [_number_type(name, schema.field(name).type) for name in names]
    types = [_SIGNED.get(dtype, dtype) for dtype in stored]
    common = np.result_type(*types)
    if common.kind == "f" and "int64" in types:
        wide = [name for name, dtype in zip(names, types, strict=True) if dtype == "int64"]
        raise UsageError(
            f"columns[{key!r}] mixes floats with 64-bit integers ({listed(wide)}), and no tensor type holds both "
            "without loss. Give them separate keys, or add a cast step to the pipeline."
        )
    may_wrap = tuple(place for place, dtype in enumerate(stored) if dtype == "uint64")
    width = getattr(schema.field(lists[0]).type, "list_size", None) if lists else None
    return Field(key, names, common.name, matrix, bool(lists), may_wrap, width)


def _number_type(name: str, kind: pa.DataType) -> str:
    item = kind.value_type if is_list(kind) else kind
    if pa.types.is_integer(item) or item in (pa.bool_(), pa.float32(), pa.float64()):
        return np.dtype(item.to_pandas_dtype()).name
    raise type_error(name, kind)
