"""A Delta Lake table. deltalake replays its log, and nothing else."""

import contextlib
import datetime
import functools
import json
import os
import re
import uuid
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from gdspipe._datasets.tables import DataFile, Listed, followed, reading_metadata, unsupported
from gdspipe._errors import GdspipeError
from gdspipe._expr import Stats
from gdspipe._model import Deletion, JsonObject, Table, TableField
from gdspipe._store import clients, store
from gdspipe._store.urls import split

LOG = "_delta_log"
_FEATURES = {"columnMapping", "deletionVectors", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"}
_FEATURES |= {f"{name}{ending}" for name in ("typeWidening", "variantType") for ending in ("", "-preview")}
_TYPES = {"byte": pa.int8(), "short": pa.int16(), "integer": pa.int32(), "long": pa.int64(), "boolean": pa.bool_()}
_TYPES |= {"float": pa.float32(), "double": pa.float64(), "string": pa.string(), "binary": pa.binary()}
_TYPES |= {"date": pa.date32(), "timestamp": pa.timestamp("us", "UTC"), "timestamp_ntz": pa.timestamp("us")}
_Z85 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"


def read_snapshot(root: str, version: int | None) -> Listed:
    library = clients.needed("deltalake", "delta", f"The Delta Lake table {root}")
    with reading_metadata(root):
        log = _opened(library, root, version)
        protocol, about = log.protocol(), log.metadata()
        if unknown := sorted({*(protocol.reader_features or ())} - _FEATURES):
            raise unsupported(root, f"the Delta Lake feature {unknown[0]}")
        if protocol.min_reader_version > 3:
            raise unsupported(root, f"version {protocol.min_reader_version} of Delta Lake's protocol")
        mode, fields, unreadable = about.configuration.get("delta.columnMapping.mode", "none"), [], []
        for column in json.loads(log.schema().to_json())["fields"]:
            try:
                fields.append(_field(column, is_mapped=mode != "none"))
            except LookupError as error:
                fields.append(TableField(column["name"], pa.null(), None, ()))
                unreadable.append((column["name"], str(error.args[0])))
        in_log = frozenset(about.partition_columns)
        table = Table(root, about.id, log.version(), tuple(fields), mode == "id", in_log, tuple(unreadable))
        actions, by_name = pa.table(log.get_add_actions(flatten=False)), {field.name: field for field in fields}
        columns = {name: actions[name].combine_chunks() for name in actions.column_names} if len(actions) else {}
        return Listed(table, [_file(table, by_name, columns, row) for row in range(len(actions))], [])


def _opened(library: Any, root: str, version: int | None) -> Any:
    options = {}
    if store.is_url(root):
        scheme = split(root)[0]
        options = clients.settings(scheme) | ({"allow_http": "true"} if clients.allows_http(scheme) else {})
    try:
        return library.DeltaTable(_location(root), version=version, storage_options=options)
    except library.exceptions.DeltaError as error:
        if version is None or isinstance(error, library.exceptions.DeltaProtocolError):
            raise
    latest = library.DeltaTable(_location(root), storage_options=options).version()
    raise GdspipeError(
        f"{root} has no version {version}, or its log has been cleaned up since.\nIts current version is {latest}."
    )


def _location(root: str) -> str:
    """deltalake takes a URL, in which `%`, `#` and `?` must be escaped."""
    return re.sub(r"[%#? ]", lambda found: f"%{ord(found[0]):02X}", root if store.is_url(root) else f"file://{root}")


def _field(column: JsonObject, *, is_mapped: bool) -> TableField:
    """Raises a LookupError with the name of a type that Arrow lacks."""
    kind, about = column["type"], column.get("metadata", {}) if is_mapped else {}
    inner = functools.partial(_field, is_mapped=is_mapped)
    if isinstance(kind, str):
        decimal, children = re.fullmatch(r"decimal\((\d+), ?(\d+)\)", kind), []
        dtype = pa.decimal128(int(decimal[1]), int(decimal[2])) if decimal else _TYPES[kind]
    elif kind["type"] == "struct":
        children = list(map(inner, kind["fields"]))
        dtype = pa.struct([(child.name, child.dtype) for child in children])
    elif kind["type"] == "array":
        children = [inner({"name": "element", "type": kind["elementType"]})]
        dtype = pa.list_(pa.field("element", children[0].dtype))
    else:
        children = [inner({"name": name, "type": kind[f"{name}Type"]}) for name in ("key", "value")]
        dtype = pa.map_(children[0].dtype, children[1].dtype)
    stored = str(about.get("delta.columnMapping.physicalName", column["name"]))
    return TableField(column["name"], dtype, about.get("delta.columnMapping.id"), (stored,), tuple(children))


def _file(table: Table, fields: dict[str, TableField], actions: dict[str, pa.Array], row: int) -> DataFile:
    def entry(column: str, name: str) -> Any:
        with contextlib.suppress(KeyError, TypeError):
            return actions[column][row][name].as_py()
        return None

    def stats(name: str) -> Stats:
        """Writers cut long text short, round times down to milliseconds, and may pass decimals through floats."""
        (stored,), dtype = fields[name].stored_names, fields[name].dtype
        low, high, nulls = (entry(column, stored) for column in ("min", "max", "null_count"))
        if high is None or pa.types.is_decimal(dtype) or pa.types.is_nested(dtype):
            low = high = None
        elif pa.types.is_timestamp(dtype):
            high += datetime.timedelta(milliseconds=1)
        elif pa.types.is_string(dtype):
            high += "\U0010ffff"
        return Stats(low, high, nulls if isinstance(nulls, int) else None, actions["num_records"][row].as_py())

    constants = {name: actions["partition"][row][name].cast(fields[name].dtype) for name in table.not_stored}
    vector = actions["deletion_vector"][row].as_py() if "deletion_vector" in actions else None
    path = _path(table.root, actions["path"][row].as_py())
    return DataFile(path, constants, (_deletion(table.root, vector),) if vector else (), stats)


def _path(root: str, stored: str) -> str:
    is_full = re.match(r"/|file:/|\w+://", stored)
    return followed(root, unquote(stored)) if is_full else os.path.join(root, unquote(stored))


def _deletion(root: str, vector: JsonObject) -> Deletion:
    kind, text, size = vector["storageType"], vector["pathOrInlineDv"], vector["sizeInBytes"]
    if kind == "i":
        return Deletion("vector", "", inline=_from_z85(text)[:size])
    if kind == "u":
        path = os.path.join(root, text[:-20], f"deletion_vector_{uuid.UUID(bytes=_from_z85(text[-20:]))}.bin")
    else:
        path = _path(root, text)
    return Deletion("vector", path, (vector["offset"] or 1, size + 8))  # with its length before it, and its checksum


def _from_z85(text: str) -> bytes:
    """Python has this only from 3.13."""
    words = (text[at : at + 5] for at in range(0, len(text), 5))
    return b"".join(functools.reduce(lambda n, c: 85 * n + _Z85.index(c), word, 0).to_bytes(4) for word in words)
