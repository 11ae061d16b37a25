"""The journal's records and the state that they add up to. docs/formats.md describes them.

A run with no output folder keeps the same state in memory.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa

from gdspipe._model import Copy, Fingerprint, JsonObject, Piece, Shard, SourceFile
from gdspipe._text import shapes
from gdspipe._text.shapes import Shapes
from gdspipe._types import FieldPath, decode_schema, encode_schema

VERSION = 4
Record = JsonObject


@dataclass(frozen=True)
class Output:
    """A part, or a file of rejects."""

    name: str  # from the output folder
    staged: str  # from `_gdspipe`; with a `host`, the absolute path there, where it stays
    size: int
    subset: str | None  # None for rejects
    rows: int
    host: str = ""  # set for a hosted part, which lies on that host's own drive
    checksum: str = ""  # Parts of formats 1 to 3 have none.


class Move(NamedTuple):
    """The part that was staged at `path` gives way to others that hold its rows, in order."""

    shard: int
    path: str
    outputs: list[Output]


@dataclass(frozen=True)
class Commit:
    """The one attempt at a shard that counts."""

    shard: int
    outputs: list[Output]
    read: list[int]  # rows, for each piece
    rejected: list[int]
    written: dict[str, list[int]] | None  # by subset, for each piece; None where they cannot be told apart
    rows: dict[str, int]  # by subset
    unseen: dict[str, tuple[int, int]]
    added: int = 0  # rows that steps made beyond those they were given
    unmatched: dict[str, tuple[int, int]] = field(default_factory=dict)
    leader: int | None = None
    """Set if the rows of several shards were exchanged. This one's commit has the parts and the totals of them all."""
    items_dropped: dict[str, int] = field(default_factory=dict)  # by `pack`, by subset

    @property
    def in_folder(self) -> list[Output]:
        """The files that belong in the output folder."""
        return [output for output in self.outputs if not output.host]


@dataclass
class Change:
    """One step from a plan to the next."""

    files: dict[int, SourceFile] = field(default_factory=dict)
    shards: list[Shard] = field(default_factory=list)
    dropped: list[int] = field(default_factory=list)
    retiring: list[int] = field(default_factory=list)  # These shards stay until the run finishes,
    replacing: list[int] = field(default_factory=list)  # and these then take their place.
    commits: list[Commit] = field(default_factory=list)
    hold: bool = False  # If the folder has a complete output, the new shards' files wait until the run finishes.


@dataclass(frozen=True)
class Update:
    """All that a plan asks to have recorded, in this order."""

    forget: Collection[int]  # shards whose parts were removed or changed
    restart: bool
    change: Change
    trims: Sequence[tuple[Shard, Shard]]  # Each pair is an old shard, and a new one that takes some of its rows.
    schema: pa.Schema


class Journal:
    def __init__(self, persist: Callable[[Record], None] = lambda record: None) -> None:
        self.persist = persist
        self.first_version = self.version = VERSION  # of the runs that began it, and that last wrote to it
        self.options: JsonObject | None = None
        self.sources: list[str] = []
        self.tables: dict[str, JsonObject] = {}  # by root, as `Table.record` gives them
        self.files: dict[int, SourceFile] = {}
        self.shards: dict[int, Shard] = {}
        self.commits: dict[int, Commit] = {}
        self.retiring: set[int] = set()
        self.replacing: set[int] = set()
        self.held: set[int] = set()  # shards whose files are not in the dataset until the run finishes
        self.schema: pa.Schema | None = None  # of the source
        self.untyped: frozenset[FieldPath] = frozenset()
        self.shapes: dict[str, Shapes] = {}
        self.learned: bool | None = None  # whether the stored pipeline has statistics; None if there is none yet
        self.frozen = False
        self.finished_schema: pa.Schema | None = None  # `schema` has more columns while a run is adding some.
        self.empty: list[str] = []  # the files that stand in for subsets with no part in the folder
        self.empty_checksum = ""  # of each of those that is Parquet
        self.owned: set[str] = set()  # names that may still lie in the folder
        self.next_file = self.next_shard = 0

    @property
    def live(self) -> list[Shard]:
        """The shards of the dataset as it will be, in order."""
        return sorted((s for s in self.shards.values() if s.id not in self.retiring), key=lambda s: s.ordinal)

    @property
    def unfinished_files(self) -> set[int]:
        return {piece.file for shard in self.pending for piece in shard.pieces}

    @property
    def pending(self) -> list[Shard]:
        return [shard for shard in self.live if shard.id not in self.commits]

    def hosted(self, shards: Iterable[int]) -> list[tuple[int, Output]]:
        """The hosted parts of those of these shards that are committed, each with its shard."""
        commits = (self.commits[id] for id in shards if id in self.commits)
        return [(commit.shard, output) for commit in commits for output in commit.outputs if output.host]

    def good_rows(self, shards: Iterable[Shard]) -> Counter[int]:
        """By file, the rows that these shards have read and not rejected."""
        rows: Counter[int] = Counter()
        for shard in shards:
            if commit := self.commits.get(shard.id):
                for piece, read, rejected in zip(shard.pieces, commit.read, commit.rejected, strict=True):
                    rows[piece.file] += read - rejected
        return rows

    def check_complete(self) -> None:
        """Before `_SUCCESS`: every shard is committed, and each file's pieces meet end to end."""
        reached: dict[int, int | None] = {}
        for shard in self.live:
            for piece in shard.pieces:
                if shard.id not in self.commits or reached.get(piece.file, 0) != piece.start:
                    raise AssertionError(f"the shards of {self.files[piece.file].path} do not tile it")
                reached[piece.file] = piece.stop
        if any(stop is not None for stop in reached.values()):
            raise AssertionError("a file's last shard is missing")

    def begin(self, options: JsonObject, sources: Iterable[str]) -> None:
        self._add({"record": "run", "version": VERSION, "options": options, "sources": list(sources)})

    def change(self, change: Change) -> None:
        ids = {"dropped": change.dropped, "retiring": change.retiring, "replacing": change.replacing}
        if change.files or change.shards or change.commits or any(ids.values()):
            files = [[id, *file[:-3]] for id, file in change.files.items()]
            shards = [[shard.id, shard.ordinal, shard.stored_bytes, shard.pieces] for shard in change.shards]
            commits = list(map(asdict, change.commits))
            record = {"record": "plan", "files": files, "shards": shards, "commits": commits, "hold": change.hold} | ids
            self.persist(record)
            self._apply_plan(record, change.files, change.shards)

    def fix_schema(self, schema: pa.Schema, evidence: Mapping[str, Shapes], untyped: Collection[FieldPath]) -> None:
        same_types = self.schema is not None and schema.equals(self.schema)
        if not (same_types and (evidence, {*untyped}) == (self.shapes, self.untyped)):
            stored = {family: shapes.to_json(found) for family, found in evidence.items()}
            arrow = encode_schema(schema)
            self._add({"record": "schema", "arrow": arrow, "evidence": stored, "untyped": sorted(untyped)})

    def note_tables(self, tables: Mapping[str, JsonObject]) -> None:
        if any(self.tables.get(root) != table for root, table in tables.items()):
            self._add({"record": "tables", "tables": dict(tables)})

    def commit(self, commit: Commit) -> None:
        self._add({"record": "commit", **vars(commit), "outputs": [vars(output) for output in commit.outputs]})

    def move(self, moves: Sequence[Move]) -> None:
        if moves:
            self._add({"record": "move", "moves": _as_data(moves)})

    def fitted(self, *, learned: bool) -> None:
        self._add({"record": "fitted", "learned": learned})

    def mark(self, what: str) -> None:
        """`restart` forgets every commit and the fit; `undo` puts retiring shards back."""
        self._add({"record": what})

    def finish(self, empty: list[str], empty_checksum: str, moves: Sequence[Move]) -> None:
        self._add({"record": "finish", "empty": empty, "empty_checksum": empty_checksum, "moves": _as_data(moves)})

    def forget(self, shard: int) -> None:
        self._add({"record": "forget", "shard": shard})

    def _add(self, record: Record) -> None:
        self.persist(record)
        self.apply(record)

    def apply(self, record: Record) -> None:
        match record["record"]:
            case "run":
                self.version = record["version"]
                self.first_version = self.version if self.options is None else self.first_version
                self.options, self.sources = record["options"], record["sources"]
            case "plan":
                files = {id: _file(*fields) for id, *fields in record["files"]}
                self._apply_plan(record, files, list(itertools.starmap(_shard, record["shards"])))
            case "schema":
                self.schema = decode_schema(record["arrow"])
                self.shapes = {family: shapes.from_json(found) for family, found in record["evidence"].items()}
                untyped = record["untyped"] if "untyped" in record else shapes.untyped(self.schema, self.shapes)
                self.untyped = frozenset(map(tuple, untyped))
            case "tables":
                self.tables |= record["tables"]
            case "commit":
                self._apply_commit(record)
            case "move":
                self._apply_moves(record["moves"])
            case "forget":
                del self.commits[record["shard"]]
            case "fitted":
                self.learned = record["learned"]
            case "restart":
                self.held -= self.replacing if self.version == 1 else set()
                self._settle(self.retiring)
                self.commits, self.learned, self.empty = {}, None, []
            case "undo":
                self._settle(self.replacing)
            case "finish":
                self._settle(self.retiring)
                self._apply_moves(record.get("moves", ()))
                self.frozen, self.finished_schema = True, self.schema
                self.empty, self.empty_checksum = record["empty"], record.get("empty_checksum", "")
                self.owned.update(self.empty, (o.name for id in self.held for o in self.commits[id].in_folder))
                self.held = set()
            case unknown:
                raise ValueError(f"unknown record {unknown!r}")

    def _apply_plan(self, record: Record, files: Mapping[int, SourceFile], shards: list[Shard]) -> None:
        self._drop(record["dropped"])
        self.files.update(files)
        self.shards.update((shard.id, shard) for shard in shards)
        self.next_file = max(self.next_file, max(files, default=-1) + 1)
        self.next_shard = max([self.next_shard, *(shard.id + 1 for shard in shards)])
        self.retiring.update(record["retiring"])
        self.replacing.update(record["replacing"])
        self.held.update(record["replacing"], (shard.id for shard in shards if record.get("hold")))
        for commit in record["commits"]:
            self._apply_commit(commit)

    def _apply_commit(self, record: Record) -> None:
        outputs = [Output(**output) for output in record["outputs"]]
        fields: Record = {name: value for name, value in record.items() if name != "record"} | {"outputs": outputs}
        if "added" not in record:  # Format 1 did not count what a Map added.
            fields["added"] = max(0, sum(record["rows"].values()) + sum(record["rejected"]) - sum(record["read"]))
        self.commits[record["shard"]] = Commit(**fields)  # Older formats have fewer fields.
        if record["shard"] not in self.held:
            self.owned.update(output.name for output in outputs if not output.host)

    def _apply_moves(self, moves: Iterable[Any]) -> None:
        for shard, path, pieces in moves:
            outputs = self.commits[shard].outputs
            place = [output.staged for output in outputs].index(path)
            outputs[place : place + 1] = [Output(**piece) for piece in pieces]

    def _settle(self, losers: set[int]) -> None:
        self._drop(list(losers))
        self.retiring, self.replacing = set(), set()

    def _drop(self, shards: Iterable[int]) -> None:
        for shard in shards:
            del self.shards[shard]
            self.commits.pop(shard, None)
            self.replacing.discard(shard)
            self.held.discard(shard)


def _as_data(moves: Iterable[Move]) -> list[Any]:
    return [[shard, path, list(map(vars, outputs))] for shard, path, outputs in moves]


def _file(*fields: Any) -> SourceFile:
    file = SourceFile(*fields)  # Format 1 has fewer fields, and the others keep their defaults.
    fingerprint = Fingerprint(*file.fingerprint) if file.fingerprint else None
    return file._replace(copies=tuple(Copy(*copy) for copy in file.copies), fingerprint=fingerprint)


def _shard(id: int, ordinal: list[int], stored_bytes: int, pieces: list[Any]) -> Shard:
    return Shard(id, tuple(ordinal), tuple(Piece(*piece) for piece in pieces), stored_bytes)
