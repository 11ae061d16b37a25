"""The files that a pipeline with folds was fitted on. Their rows must never see their own fold, in any later run."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa

from gdspipe._formats.hive import key_name
from gdspipe._model import Shard, SourceFile

TABLE = "files"  # its key in the fit
_SCHEMA = pa.schema(
    {"name": pa.binary(), "rows": pa.int64(), "size": pa.int64(), "head": pa.string(), "whole": pa.string()}
)


class FittedFile(NamedTuple):
    name: str  # which decided each row's fold and subset
    rows: int
    size: int
    head: str  # This and the next are from its fingerprint.
    whole: str | None

    def has_content_of(self, file: SourceFile) -> bool:
        if not (known := file.fingerprint) or known.head != self.head:
            return False
        is_digested = known.whole and self.whole and not file.table_id  # A table's deletes move no row in its file.
        return known.whole == self.whole if is_digested else file.size == self.size


def describe(files: Mapping[int, SourceFile], read: Iterable[tuple[Shard, Sequence[int]]]) -> pa.Table:
    """`read` has each shard with the records of its pieces."""
    rows = Counter[int]()
    for shard, counts in read:
        rows.update({piece.file: count for piece, count in zip(shard.pieces, counts, strict=True)})
    found = [
        (os.fsencode(key_name(file)), count, file.size, known.head, known.whole)
        for id, count in rows.items()
        if (known := (file := files[id]).fingerprint)
    ]
    return pa.Table.from_pylist([dict(zip(_SCHEMA.names, each, strict=True)) for each in found], _SCHEMA)


def recognise(files: Mapping[int, SourceFile], table: pa.Table, *, by_name: bool) -> dict[int, FittedFile]:
    """A file is known by its content, or by its name and its start if it has grown.

    `by_name` is for the folder that holds the fit, where a file that has changed anywhere keeps its name.
    """
    fitted = [FittedFile(**row | {"name": os.fsdecode(row["name"])}) for row in table.to_pylist()]
    by_head, named, found = defaultdict(list), {each.name: each for each in fitted if by_name}, {}
    for each in fitted:
        by_head[each.head].append(each)
    for id, file in files.items():
        name, alike = key_name(file), by_head.get(file.fingerprint.head, []) if file.fingerprint else []
        same = [each for each in alike if each.has_content_of(file)]
        if match := next((each for each in (*same, *alike) if each.name == name), same[0] if same else named.get(name)):
            found[id] = match
    return found
