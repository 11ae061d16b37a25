"""What Delta Lake and Iceberg have in common: finding a table, and listing the data files of one snapshot."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from gdspipe._errors import GdspipeError, UsageError
from gdspipe._expr import Expression, Stats
from gdspipe._model import Deletion, Table
from gdspipe._store import store
from gdspipe._store.clients import harmless
from gdspipe._store.urls import is_web, split


@dataclass(frozen=True)
class DataFile:
    path: str
    constants: Mapping[str, pa.Scalar]
    deletions: tuple[Deletion, ...]
    stats: Callable[[str], Stats]  # by column


class Listed(NamedTuple):
    table: Table
    files: list[DataFile]
    notices: list[str]


def matching(listed: Listed, expression: Expression | None) -> Iterator[DataFile]:
    """The files that may have a row for which the filter is true. One that is wrong is refused later."""
    condition = None
    with contextlib.suppress(UsageError):
        schema = pa.schema([(field.name, field.dtype) for field in listed.table.fields])
        condition = expression.bind_condition(schema) if expression else None
    for file in listed.files:
        if not condition or condition.may_match({name: _stats(file, name) for name in condition.columns}):
            yield file


def _stats(file: DataFile, name: str) -> Stats:
    with contextlib.suppress(ValueError, OverflowError, pa.ArrowException):  # such as a date that Python lacks
        if (value := file.constants.get(name)) is not None:
            return Stats(value.as_py(), value.as_py(), int(not value.is_valid), 1)
        return file.stats(name)
    return Stats()


def unsupported(root: str, feature: str) -> GdspipeError:
    return GdspipeError(
        f"{root} uses {feature}, which gdspipe cannot read.\n"
        "Export the table as plain Parquet, with the engine that wrote it."
    )


def followed(root: str, path: str) -> str:
    """A path that a table gives in full. It must not lead from a bucket to this host's files, or the other way."""
    with contextlib.suppress(UsageError):
        found = store.absolute("/" + path.removeprefix("file:").lstrip("/") if path.startswith("file:") else path)
        kinds = [split(each)[0] if store.is_url(each) else "" for each in (root, found)]
        if kinds[0] == kinds[1] and not is_web(found) and (kinds[0] or os.path.isabs(path.removeprefix("file:"))):
            return str(found)
    raise GdspipeError(f"{root} names {harmless(path)}, which is in another kind of store.\nCopy the table whole.")


@contextlib.contextmanager
def reading_metadata(root: str) -> Iterator[None]:
    try:
        yield
    except (GdspipeError, OSError, MemoryError):
        raise
    except Exception as error:  # Each library has errors of its own, and damaged metadata can cause any.
        cause = harmless(f"{type(error).__name__}: {error}")
        raise GdspipeError(f"The metadata of the table {root} cannot be read: {cause}") from None
