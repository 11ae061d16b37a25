"""Pickle calls and their results. Arrow pickles a schema field by field, which is slow for a very wide table."""

import copyreg
import io
import pickle
from collections import ChainMap
from typing import Any, ClassVar

import cloudpickle
import pyarrow as pa


def _reduce_schema(schema: pa.Schema) -> Any:
    """An extension type, at any depth, comes back from Arrow's own encoding only where it has been registered."""
    if any(dtype.num_fields or isinstance(dtype, pa.BaseExtensionType | pa.DictionaryType) for dtype in schema.types):
        return schema.__reduce__()
    return pa.ipc.read_schema, (schema.serialize(),)


class _CodePickler(cloudpickle.Pickler):
    dispatch_table: ClassVar[Any] = ChainMap({pa.Schema: _reduce_schema}, cloudpickle.Pickler.dispatch_table)


def dumps(value: Any) -> bytes:
    pickler = pickle.Pickler(pickled := io.BytesIO())
    pickler.dispatch_table = {**copyreg.dispatch_table, pa.Schema: _reduce_schema}
    pickler.dump(value)
    return pickled.getvalue()


def dumps_with_code(value: Any) -> bytes:
    """For a value that may hold a user's function. This is slower."""
    _CodePickler(pickled := io.BytesIO()).dump(value)
    return pickled.getvalue()
