"""The plain values that one stage hands to the next. This module imports nothing of ours.

Those made for every file are tuples, which are several times quicker to build and to pickle than frozen dataclasses.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    import pyarrow as pa

PARTITIONS = "partitions.json"  # Beside the journal, it has the types of the columns that name an output's folders.
MANIFEST = "parts.json"  # Beside the journal, it lists the parts that lie on the hosts' own drives.
DRIVES = "drives.json"  # Beside the journal, it lists the folders that such parts have been written to.
LOCK, RUNS = "lock", "runs"  # beside the journal: the file that a run locks, and the folder of the history
METADATA_DIR = "_gdspipe"  # in an output folder
PART_NAME = re.compile(r"part-\d{7}(-\d{5,})+(?P<token>_[0-9a-f]{16})?\.parquet")  # The token marks a hosted part.
FOLDERS, JSON = "folders", "json"  # the families of the values in Hive folder names, and in JSON files
StrPath = str | os.PathLike[str]
JsonObject = dict[str, Any]
"""An object that is parsed from, or written as, JSON or YAML."""


def part_name(ordinal: Sequence[int], number: int, folder: str) -> str:
    stem = "-".join([f"{ordinal[0]:07d}", *(f"{place:05d}" for place in (*ordinal[1:], number))])
    return os.path.join(folder, f"part-{stem}.parquet")


def is_hosted_part(path: str) -> bool:
    return bool((found := PART_NAME.fullmatch(os.path.basename(path))) and found["token"])


@dataclass(frozen=True)
class ReadOptions:
    """What the user said about the files. None leaves a thing to detection."""

    format: str | None = None
    delimiter: str | None = None
    header: bool | None = None
    names: tuple[str, ...] | None = None
    types: tuple[tuple[str, str], ...] = ()
    null: tuple[str, ...] = ()
    encoding: str | None = None
    decimal: str | None = None
    date_format: str | None = None
    quoting: str | None = None
    short_rows: str | None = None


class Cache(NamedTuple):
    """Where one run keeps what it downloads, on each host."""

    run: str  # a random name
    folder: str | None = None  # None for a temporary one, which goes when the run ends
    size: int | None = None


class Copy(NamedTuple):
    """What one host's filesystem says of a file. The host is "" on a shared filesystem."""

    host: str
    mtime_ns: int
    ctime_ns: int = 0  # No program can set this back, unlike the modification time. It is 0 if not recorded.
    inode: int = 0


class Fingerprint(NamedTuple):
    """Digests of a file's uncompressed bytes. What would have taken too long to read is None."""

    head: str
    length: int | None
    tail: str  # of the stored bytes instead, if the length is unknown
    whole: str | None
    packing: str | None
    closed: bool  # whether it is known to end in a line end


class TableField(NamedTuple):
    """A column of a table, or a field inside one."""

    name: str
    dtype: pa.DataType
    id: int | None
    stored_names: tuple[str, ...]  # what a data file that has no ids may call it
    children: tuple[TableField, ...] = ()  # a struct's fields, a list's item, or a map's key and value
    default: pa.Scalar | None = None  # its value in files that were written before it was added


@dataclass(frozen=True, eq=False)
class Table:
    """One snapshot of a Delta Lake or Iceberg table."""

    root: str
    id: str
    snapshot: int | None  # None for an Iceberg table that has had no commit
    fields: tuple[TableField, ...]
    by_id: bool  # whether a data file's columns are known by their ids, if it has any
    not_stored: frozenset[str] = frozenset()  # columns whose values only the metadata has
    unreadable: tuple[tuple[str, str], ...] = ()  # columns of a type that Arrow lacks, each with that type

    @property
    def record(self) -> JsonObject:
        """What the journal keeps. A column's entry changes when its stored rows would."""

        def identity(field: TableField) -> list[Any]:
            return [field.id, *map(identity, field.children)]

        columns = {field.name: [str(field.dtype), identity(field)] for field in self.fields}
        return {"id": self.id, "snapshot": self.snapshot, "columns": columns}


class Deletion(NamedTuple):
    """Something that deletes rows of one data file."""

    kind: Literal["vector", "positions", "equality"]
    path: str  # "" for a vector that is in the metadata itself
    span: tuple[int, int] = (0, 0)  # a vector's offset and length in its file
    inline: bytes = b""
    target: str = ""  # what a file of positions calls the data file
    keys: tuple[int, ...] = ()  # the ids of the columns that must be equal


class TableFile(NamedTuple):
    """What a table's metadata says of one data file."""

    table: Table
    constants: Mapping[str, pa.Scalar]  # its partition's values
    deletions: tuple[Deletion, ...] = ()


class SourceFile(NamedTuple):
    """A file as listed, and what reading it has shown that its first bytes could not."""

    path: str
    name: str  # below the SOURCE that listed it, so the same after a move
    size: int
    copies: tuple[Copy, ...]
    uncut: bool = False  # Its records could not be told from its quoted line ends, so it must be read in sequence.
    encoding: str | None = None  # set if the file proved not to be UTF-8
    fault: str | None = None  # why it cannot be read
    quoting: str | None = None  # set if its quotes proved to be plain text
    fingerprint: Fingerprint | None = None
    first_name: str | None = None  # the name that it was first read under, which a split by row goes by
    gone: bool = False  # whether a run has found it deleted
    table_id: str | None = None  # set for a data file of a table
    # The rest guide inspection and reading, and are not stored.
    in_table: TableFile | None = None
    disputed: tuple[str, ...] = ()  # columns that have no type here if they have no value
    multiline: bool = False  # whether a cut at a line end has proved to be inside quotes


@dataclass(frozen=True)
class Dialect:
    """How a delimited file is written."""

    delimiter: str
    names: tuple[str, ...]
    header: bytes | None  # the header's own line, to know it if it comes again
    quoting: str = "double"  # or "backslash", "none"
    skip_spaces: bool = False  # after a separator
    spare: int = 0  # how many of the last columns have no name
    bare_nulls: tuple[str, ...] = ("\\N",)  # null in text columns too, unless quoted
    escapes: bool = False  # whether text has \t for a tab, and so on
    stray_quotes: bool = False  # A quote may be plain text, so one that would join whole rows is an error.
    underlined: bool = False  # whether dashes follow the header, as a database's shell prints them
    total: bytes | None = None  # the last line, if it adds up the others
    line_end: bytes | None = None  # set where an empty line is a row: the null of the only column


@dataclass(frozen=True)
class Layout:
    """What files of one kind have in common."""

    format: str  # its name in `gdspipe._formats`
    compression: str | None = None
    encoding: str = "utf-8"
    dialect: Dialect | None = None
    schema: pa.Schema | None = field(default=None, hash=False)  # Parquet and ORC only, with the job's names
    host_columns: tuple[tuple[str, str], ...] = ()  # Each that cuDF must not decode, with words that go on to say why.
    int96: tuple[str, ...] = ()  # the names of the leaf columns that have Parquet's old type of timestamp
    separator: str | None = None  # one of several characters, which the stream turns into the dialect's delimiter
    stored_names: tuple[str, ...] | None = None  # the file's own names for the schema's columns, if they differ
    conversions: tuple[tuple[str, str], ...] = ()  # columns that are not what is stored, each with its kind

    @property
    def family(self) -> str:
        """Text files of one family are taken to spell their numbers and dates alike."""
        return delimited_family(self.dialect.delimiter) if self.dialect else JSON

    @property
    def names(self) -> Sequence[str] | None:
        """The columns, or None where each record has keys of its own."""
        return self.schema.names if self.schema is not None else self.dialect.names if self.dialect else None

    def stored(self, names: Sequence[str]) -> list[str]:
        """What a Parquet or ORC file itself calls these columns."""
        if self.stored_names is None or self.schema is None:
            return list(names)
        return [self.stored_names[self.schema.get_field_index(name)] for name in names]


def delimited_family(delimiter: str) -> str:
    return f"csv{delimiter}"


class Group(NamedTuple):
    """A Parquet row group or an ORC stripe."""

    rows: int
    stored_bytes: int
    decoded_bytes: int  # an estimate


class Contents(NamedTuple):
    """A file as inspected. It has no layout if it is empty or faulty."""

    layout: Layout | None = None
    start: int = 0  # of the first record, in uncompressed bytes
    groups: tuple[Group, ...] = ()
    cuttable: bool = False
    fault: str | None = None
    record_starts: tuple[int, ...] = ()  # If there are any, text may be cut only at these, and not at any line end.


class Piece(NamedTuple):
    """The records that start in bytes [start, stop) of a text file, or those row groups of a binary one."""

    file: int
    start: int = 0
    stop: int | None = None  # None: to the end

    @property
    def whole(self) -> bool:
        return self.start == 0 and self.stop is None


@dataclass(frozen=True, slots=True)
class Shard:
    """The unit of work and of commit: one piece of a large file, or a pack of whole small ones."""

    id: int  # never used twice in one output folder
    ordinal: tuple[int, ...]  # its place among the parts, which those that replace it take over or subdivide
    pieces: tuple[Piece, ...]
    stored_bytes: int


class Source(NamedTuple):
    """A piece with all that a worker needs to read it."""

    piece: Piece
    file: SourceFile
    contents: Contents
    partition: tuple[tuple[str, str | None], ...]  # from Hive folders
    first_row: int = 0  # the file's rows before the piece, where a split needs them and no footer has them
    fitted_rows: int | None = None  # how many of the file's first rows the pipeline was fitted on; None for all

    @property
    def layout(self) -> Layout:
        assert self.contents.layout, "an empty or faulty file is never decoded"
        return self.contents.layout

    @property
    def schema(self) -> pa.Schema:
        """The columns of a file in a columnar format."""
        return self.layout.schema


@dataclass(frozen=True, slots=True)
class Reject:
    """A bad row, or with no offset a bad file."""

    offset: int | None
    reason: str
    text: str | None
    rows_before: int = 0  # the good rows of its block that come before it
