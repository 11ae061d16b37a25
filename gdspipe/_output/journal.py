"""The journal's records and the state that they add up to. docs/formats.md describes them.

A run with no output folder keeps the same state in memory.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import pyarrow as pa

from gdspipe._model import Piece, Shard, SourceFile
from gdspipe._stored import decode_schema, encode_schema
from gdspipe._text import shapes
from gdspipe._text.shapes import Shapes

VERSION = 1
Record = dict[str, Any]


@dataclass(frozen=True)
class Output:
    """A part, or a file of rejects."""

    name: str  # from the output folder
    staged: str  # from `_gdspipe`
    size: int
    subset: str | None  # None for rejects
    rows: int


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


@dataclass
class Change:
    """One step from a plan to the next."""

    files: dict[int, SourceFile] = field(default_factory=dict)
    shards: list[Shard] = field(default_factory=list)
    dropped: list[int] = field(default_factory=list)
    retiring: list[int] = field(default_factory=list)  # stay until the run finishes
    replacing: list[int] = field(default_factory=list)  # are held back until then
    commits: list[Commit] = field(default_factory=list)


class Journal:
    def __init__(self, persist: Callable[[Record], None] = lambda record: None) -> None:
        self.persist = persist
        self.options: dict[str, Any] | None = None
        self.sources: list[str] = []
        self.files: dict[int, SourceFile] = {}
        self.shards: dict[int, Shard] = {}
        self.commits: dict[int, Commit] = {}
        self.retiring: set[int] = set()
        self.replacing: set[int] = set()
        self.schema: pa.Schema | None = None  # of the source
        self.shapes: dict[str, Shapes] = {}
        self.learned: bool | None = None  # whether the stored pipeline has statistics; None if there is none yet
        self.frozen = False
        self.empty: list[str] = []  # the parts that stand in for subsets with no rows
        self.owned: set[str] = set()  # names that may still lie in the folder
        self.next_file = self.next_shard = 0

    @property
    def live(self) -> list[Shard]:
        """The shards of the dataset as it will be, in order."""
        return sorted((s for s in self.shards.values() if s.id not in self.retiring), key=lambda s: s.ordinal)

    @property
    def pending(self) -> list[Shard]:
        return [shard for shard in self.live if shard.id not in self.commits]

    def begin(self, options: Mapping[str, Any], sources: Iterable[str]) -> None:
        self._add({"record": "run", "version": VERSION, "options": options, "sources": list(sources)})

    def change(self, change: Change) -> None:
        files = [[id, f.path, f.name, f.size, f.copies, f.uncut, f.encoding, f.fault] for id, f in change.files.items()]
        shards = [
            [s.id, s.ordinal, s.stored_bytes, [[p.file, p.start, p.stop] for p in s.pieces]] for s in change.shards
        ]
        ids = {"dropped": change.dropped, "retiring": change.retiring, "replacing": change.replacing}
        if files or shards or any(ids.values()):
            self._add(
                {"record": "plan", "files": files, "shards": shards, "commits": list(map(asdict, change.commits))} | ids
            )

    def fix_schema(self, schema: pa.Schema, evidence: Mapping[str, Shapes]) -> None:
        if self.schema is None or not schema.equals(self.schema) or evidence != self.shapes:
            stored = {family: shapes.to_json(found) for family, found in evidence.items()}
            self._add({"record": "schema", "arrow": encode_schema(schema), "evidence": stored})

    def commit(self, commit: Commit) -> None:
        self._add({"record": "commit", **vars(commit), "outputs": [vars(output) for output in commit.outputs]})

    def fitted(self, *, learned: bool) -> None:
        self._add({"record": "fitted", "learned": learned})

    def mark(self, what: str) -> None:
        """`restart` forgets every commit and the fit; `undo` puts retiring shards back."""
        self._add({"record": what})

    def finish(self, empty: list[str]) -> None:
        self._add({"record": "finish", "empty": empty})

    def forget(self, shard: int) -> None:
        self._add({"record": "forget", "shard": shard})

    def _add(self, record: Record) -> None:
        self.persist(record)
        self.apply(record)

    def apply(self, record: Record) -> None:
        match record["record"]:
            case "run":
                self.options, self.sources = record["options"], record["sources"]
            case "plan":
                self._apply_plan(record)
            case "schema":
                self.schema = decode_schema(record["arrow"])
                self.shapes = {family: shapes.from_json(found) for family, found in record["evidence"].items()}
            case "commit":
                self._apply_commit(record)
            case "forget":
                del self.commits[record["shard"]]
            case "fitted":
                self.learned = record["learned"]
            case "restart":
                self._settle(self.retiring)
                self.commits, self.learned, self.empty = {}, None, []
            case "undo":
                self._settle(self.replacing)
            case "finish":
                self._settle(self.retiring)
                self.frozen, self.empty = True, record["empty"]
                self.owned.update(self.empty)
            case unknown:
                raise ValueError(f"unknown record {unknown!r}")

    def _apply_plan(self, record: Record) -> None:
        self._drop(record["dropped"])
        for id, path, name, size, copies, uncut, encoding, fault in record["files"]:
            self.files[id] = SourceFile(path, name, size, tuple(map(tuple, copies)), uncut, encoding, fault)
            self.next_file = max(self.next_file, id + 1)
        for id, ordinal, stored_bytes, pieces in record["shards"]:
            self.shards[id] = Shard(id, tuple(ordinal), tuple(Piece(*piece) for piece in pieces), stored_bytes)
            self.next_shard = max(self.next_shard, id + 1)
        self.retiring.update(record["retiring"])
        self.replacing.update(record["replacing"])
        for commit in record["commits"]:
            self._apply_commit(commit)

    def _apply_commit(self, record: Record) -> None:
        outputs = [Output(**output) for output in record["outputs"]]
        counts = (record[key] for key in ("read", "rejected", "written", "rows", "unseen"))
        self.commits[record["shard"]] = Commit(record["shard"], outputs, *counts)
        self.owned.update(output.name for output in outputs)

    def _settle(self, losers: set[int]) -> None:
        self._drop(list(losers))
        self.retiring, self.replacing = set(), set()

    def _drop(self, shards: Iterable[int]) -> None:
        for shard in shards:
            del self.shards[shard]
            self.commits.pop(shard, None)
            self.replacing.discard(shard)
