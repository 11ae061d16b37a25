"""What a format has to provide if its files store typed columns in groups of rows, and what such formats share."""

import abc
import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import ClassVar, NamedTuple

import pyarrow as pa

from gdspipe._errors import DataError
from gdspipe._formats.reading import Reading
from gdspipe._frame import Frame
from gdspipe._messages import counted
from gdspipe._model import Contents, Layout, ReadOptions, Source, SourceFile
from gdspipe._types import standard


class Selection(NamedTuple):
    """The row groups or stripes to read from one file."""

    source: Source
    groups: Sequence[int]
    stored_bytes: int = 0  # of the columns that are read
    skipped_rows: int = 0  # in the groups that a filter rules out


class ColumnarFormat(abc.ABC):
    """An instance inspects the files of one task, so it may remember what the earlier ones showed."""

    name: ClassVar[str]  # for `--format`
    title: ClassVar[str]  # for messages
    suffixes: ClassVar[tuple[str, ...]]
    magic: ClassVar[bytes | tuple[bytes, ...]]  # A file starts with these bytes.
    counts_rows: ClassVar[bool] = False  # whether each group's number of rows is exact, and not an estimate

    def __init__(self, options: ReadOptions) -> None:
        self.options = options
        self.tail_bytes = 4  # how much of the next file's end `inspect` wants

    @classmethod
    @abc.abstractmethod
    def recognises(cls, head: bytes, tail: bytes) -> bool:
        """Whether a file that starts with `magic` has this format. A line of text may start so too."""

    @abc.abstractmethod
    def inspect(self, file: SourceFile, tail: bytes) -> Contents:
        """The file's schema and groups. Raises `DataError` for a file that is damaged."""

    @classmethod
    @abc.abstractmethod
    def batches(cls, selection: Selection, schema: pa.Schema, batch_bytes: int) -> Iterator[pa.RecordBatch]:
        """Decode at least these columns on the host, under the names that the file has for them."""

    @classmethod
    @abc.abstractmethod
    def metadata_bytes(cls, file: SourceFile) -> int:
        """The bytes after the last group: the footer, statistics and indexes."""

    @classmethod
    def select(cls, source: Source, names: Sequence[str], reading: Reading) -> Selection:
        """Every group of a piece. A format that has statistics may leave out those that cannot match the filter."""
        groups, (_, start, stop) = source.contents.groups, source.piece
        stored = sum([group.stored_bytes for group in groups[start:stop]])
        return Selection(source, range(len(groups))[start:stop], stored * len(names) // (len(source.schema) or 1))

    @classmethod
    def byte_ranges(cls, selection: Selection, names: Sequence[str]) -> list[tuple[int, int]] | None:
        """All that decoding these columns reads of the file, for downloading it first. None if that is unknown."""
        return None

    @classmethod
    def read_host(cls, selection: Selection, schema: pa.Schema, batch_bytes: int) -> Iterator[Frame]:
        """These columns in exactly these types, in frames of about that size."""
        layout = selection.source.layout
        with damage(cls.title):
            for batch in cls.batches(selection, schema, batch_bytes) if selection.groups else ():
                table = pa.Table.from_batches([batch]).select(layout.stored(schema.names))
                table = table.rename_columns(schema.names) if layout.stored_names and schema.names else table
                table = table if table.schema.equals(schema) else table.cast(schema)
                yield Frame(schema, tuple(table.columns), batch.num_rows)


@contextlib.contextmanager
def damage(kind: str) -> Iterator[None]:
    """Turn what Arrow raises for a broken file into a `DataError`. An error with an errno is the disk's, and stays."""
    try:
        yield
    except (OSError, pa.ArrowException, UnicodeError) as error:
        if getattr(error, "errno", None) or isinstance(error, MemoryError):
            raise
        if "out of range for nanosecond" in str(error):
            raise DataError(
                "it has a timestamp outside the years 1678 to 2261, which Arrow cannot read from ORC "
                "(--columns leaves the column out; Parquet has no such limit)"
            ) from None
        cause = " ".join(str(error).split()).removeprefix("Could not open Parquet input source '<Buffer>': ")
        raise DataError(f"it is damaged or cut short as {kind} ({cause[:200]})") from None


def with_names(layout: Layout, names: tuple[str, ...] | None) -> Layout:
    """`--names` goes by position, as for the `_col0`, `_col1`... of Hive. A file that has those names keeps its own."""
    assert layout.schema is not None
    own = layout.schema.names
    if not names or set(own) <= set(names) or set(names) <= set(own):
        return layout
    if len(own) != len(names):
        raise DataError(f"it has {counted(len(own), 'column')}, but --names gives {len(names)}")
    if moved := [name for name, old in zip(names, own, strict=True) if name != old and name in own]:
        raise DataError(f"its column {moved[0]!r} is not where --names has it")
    return renamed(layout, names)


def renamed(layout: Layout, names: Sequence[str]) -> Layout:
    assert layout.schema is not None
    own = layout.schema.names
    schema = pa.schema([field.with_name(name) for field, name in zip(layout.schema, names, strict=True)])
    needed = tuple((names[own.index(name)], kind) for name, kind in layout.conversions)
    on_host = tuple((names[own.index(name)], why) for name, why in layout.host_columns)
    return dataclasses.replace(layout, schema=schema, stored_names=tuple(own), conversions=needed, host_columns=on_host)


def with_host_columns(layout: Layout, reasons: Iterable[tuple[str, str | None]]) -> Layout:
    """Leave the columns that have a reason to the host. A column keeps its first reason."""
    found = dict(layout.host_columns)
    for name, reason in reasons:
        if reason:
            found.setdefault(name, reason)
    if len(found) == len(layout.host_columns):
        return layout
    return dataclasses.replace(layout, host_columns=tuple(found.items()))


def type_trouble(schema: pa.Schema, decodes: Callable[[pa.DataType], bool]) -> Iterator[tuple[str, str]]:
    """The columns whose standard type is not one that cuDF `decodes` from this format."""
    for field in schema:
        with contextlib.suppress(DataError):  # The plan refuses such a column, if it is read.
            if not (pa.types.is_null(field.type) or decodes(standard(field.type))):
                yield field.name, f"is {field.type}, which cuDF does not decode"


def require_distinct(schema: pa.Schema) -> pa.Schema:
    if len(set(schema.names)) < len(schema):
        twice = next(name for name in schema.names if schema.names.count(name) > 1)
        raise DataError(f"it has two columns named {twice!r}, and files are matched by column name")
    return schema
