"""The files of this run, what inspection found in them, and the schema that follows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

from gdspipe._errors import GdspipeError, bad_file
from gdspipe._model import FOLDERS, Contents, Layout, Piece, ReadOptions, Source, SourceFile
from gdspipe._sources.inspect import Inspection
from gdspipe._sources.partitions import partition_of
from gdspipe._sources.schema import Frozen, SourceSchema, column_names, disputed_columns, fix_schema, missing_columns
from gdspipe._text import shapes, values
from gdspipe._text.dialect import GUESSED_HEADER
from gdspipe._text.shapes import MAX_FIELDS, SPARSE_KEYS, Shape, Shapes
from gdspipe._words import counted, listed

Inspect = Callable[[Mapping[int, SourceFile]], Iterable[tuple[list[int], Inspection]]]
"""Inspects files wherever they can be read, and gives each finding with the ids of its files."""


class Catalog:
    def __init__(self, files: dict[int, SourceFile], options: ReadOptions, inspect: Inspect) -> None:
        self.files, self._options, self._inspect_files = files, options, inspect
        self.contents: dict[int, Contents] = {}
        self.layouts: dict[Layout, str] = {}  # each with its first file
        self.sidecars: set[int] = set()  # JSON files that describe the data
        self.first_rows: dict[Piece, int] = {}  # see `Source.first_row`
        self._found = Inspection()

    def study(self, ids: Iterable[int], known: Collection[str] = ()) -> None:
        """Inspect these files for the first time. `known` are the columns of the files that were read before."""
        ids = list(ids)
        self.inspect(ids)
        columns = {name for layout in self.layouts for name in column_names(layout) or ()}
        columns = columns.union(known, *self._found.json_keys)
        lone = ((id, self._found.lone_objects.get(self.files[id].path)) for id in ids if self._found.lone_objects)
        self.sidecars = {
            id for id, keys in lone if keys and columns and 2 * len(keys & columns) < min(len(keys), len(columns))
        }
        if self.sidecars:  # their keys and values are mixed into the evidence by now
            self.contents, self._found = dict.fromkeys(self.sidecars, Contents()), Inspection()
            self.inspect(id for id in ids if id not in self.sidecars)

    def inspect(self, ids: Iterable[int]) -> None:
        self._inspect({id: self.files[id] for id in ids})
        if disputed := disputed_columns(self.layouts):  # an all-null column has whatever type its writer guessed
            parquet = (id for id, found in self.contents.items() if found.layout and found.layout.format == "parquet")
            self._inspect({id: self.files[id]._replace(disputed=disputed) for id in parquet})

    def _inspect(self, files: Mapping[int, SourceFile]) -> None:
        total = self._found
        for chunk, found in self._inspect_files(files) if files else ():
            self.contents.update(zip(chunk, found.contents, strict=True))
            self.learn(found.shapes)
            total.strays |= found.strays
            total.lone_objects |= found.lone_objects
            total.json_keys = total.json_keys | found.json_keys | total.json_keys
            total.bad_start, total.sparse = total.bad_start or found.bad_start, total.sparse or found.sparse
            for guess, paths in found.guesses.items():
                total.guesses[guess] += paths
        self.layouts, seen = {}, set()
        for file_id, file in self.files.items():
            layout = file_id in self.contents and self.contents[file_id].layout
            if layout and (key := id(layout)) not in seen:  # comparing schemas is slow
                seen.add(key)
                self.layouts.setdefault(layout, file.path)

    def learn(self, found: Mapping[str, Shapes]) -> None:
        self._found.shapes = shapes.merge_families(self._found.shapes, found)

    def source(self, piece: Piece) -> Source:
        file = self.files[piece.file]
        return Source(
            piece, file, self.contents[piece.file], partition_of(file.path, file.name), self.first_rows.get(piece, 0)
        )

    def schema(self, remembered: Mapping[str, Shapes], frozen: Frozen | None) -> SourceSchema:
        """`remembered` is the evidence of earlier runs."""
        self._refuse_mixtures()
        self._refuse_false_headers()
        folders: dict[str, dict[str | None, str]] = defaultdict(dict)
        for id, file in self.files.items():
            for key, text in partition_of(file.path, file.name) if id in self.contents else ():
                folders[key].setdefault(text, file.path)
        evidence = {family: found for family, found in remembered.items() if family != FOLDERS}
        sampled, keep = self._found.shapes, bool(frozen and frozen.keep)
        if frozen and not keep:  # a fit's evidence must not conjure up columns that these files lack
            evidence = {
                family: {name: shape for name, shape in evidence.get(family, {}).items() if name in found}
                for family, found in sampled.items()
            }
        evidence = (_recall if frozen else shapes.merge_families)(evidence, sampled)
        json_keys = {*self._found.json_keys, *self._found.lone_objects.values()}
        source = fix_schema(self.layouts, evidence, folders, json_keys, self._options, frozen)
        if not source.types or not (self.layouts or keep):
            faulty = next((id for id, contents in self.contents.items() if contents.fault), None)
            if faulty is not None:
                raise GdspipeError(bad_file(self.files[faulty].path, str(self.contents[faulty].fault)))
            paths = listed((file.path for file in self.files.values()), 3)
            hint = " A JSON record is an object, on a line of its own or in one array." * ("json" in sampled)
            cause = self._found.bad_start or f"There are no columns or rows in {paths}"
            raise GdspipeError(f"{cause}.\nCheck SOURCE and --format.{hint}")
        return source

    def require_readable(self, ids: Iterable[int]) -> None:
        faults = [(self.files[id].path, fault) for id in ids if (fault := self.contents[id].fault)]
        if faults:
            others = f"\nAlso unreadable: {listed((path for path, _ in faults[1:]), 3)}." if faults[1:] else ""
            raise GdspipeError(bad_file(*faults[0]) + others)

    def require_dense(self, names: Collection[str]) -> None:
        if self._found.sparse and len(names) > MAX_FIELDS:
            raise GdspipeError(f"{self._found.sparse}: {SPARSE_KEYS}.")

    def notices(self, source: SourceSchema, names: list[str]) -> Iterator[str]:
        """The guesses that could matter to a job that reads these columns."""
        for guess, paths in self._found.guesses.items():
            more = f" and {counted(len(set(paths)) - 1, 'other file')}" if len(set(paths)) > 1 else ""
            yield f"{paths[0]}{more}: {guess}."
        doubts: dict[str, list[str]] = defaultdict(list)
        strays = self._found.strays
        for name in names:
            if name in source.notices:
                doubts[source.notices[name]].append(repr(name))
            elif name in strays and name not in source.declared:
                why = f"has {strays[name][:40]!r} among its numbers, so it is text (--null names a missing value)"
                doubts[why].append(repr(name))
        for doubt, columns in doubts.items():
            yield f"{'Column' if len(columns) == 1 else 'Each of'} {listed(columns, 10)} {doubt}."
        if lacking := missing_columns(self.layouts, self._found.json_keys, source, names):
            yield lacking
        if sidecars := sorted(self.files[id].path for id in self.sidecars):
            yield f"Not read as data, as each is one JSON object with keys unlike the rows': {listed(sidecars, 3)}."
        if empty := [
            file.path for file in self.files.values() if not file.size and file.path.endswith((".parquet", ".orc"))
        ]:
            yield f"These have no bytes, as if their writer died, and add no rows: {listed(empty, 3)}."

    def names(self, layout: Layout) -> Iterable[str]:
        return column_names(layout) or self._found.shapes.get(layout.family, ())

    def _refuse_mixtures(self) -> None:
        """Files that share no column, and are of different kinds, are not one dataset."""
        kinds: dict[str, tuple[set[str], str]] = {}
        for layout, path in self.layouts.items():
            kind = "JSON" if layout.format.startswith("json") else layout.format.upper()
            if layout.dialect:
                kind = "text with no header" if layout.dialect.header is None else "text with a header"
            kinds.setdefault(kind, (set(), path))[0].update(self.names(layout))
        for kind, (names, path) in kinds.items():
            others = [(other, found) for other, found in kinds.items() if other != kind and found[0]]
            if names and others and not any(names & found[0] for _, found in others):
                raise GdspipeError(
                    f"{path} ({kind}) and {others[0][1][1]} ({others[0][0]}) have no column in common.\n"
                    "If one is not data, leave it out with a glob. For text, give --header, --no-header or --names."
                )

    def _refuse_false_headers(self) -> None:
        """Files of nothing but words, whose first rows have no word in common, may well have no header."""
        guessed = set(self._found.guesses.get(GUESSED_HEADER, ()))
        rows = {path: layout.dialect.names for layout, path in self.layouts.items() if layout.dialect}
        if len(rows) > 1 and rows.keys() <= guessed and not set.intersection(*map(set, rows.values())):
            raise GdspipeError(
                f"{listed(rows, 3)}: their first rows have no name in common, so they may be data.\n"
                "Say --no-header if they are, or --header if they name the columns."
            )


def _recall(remembered: Mapping[str, Shapes], sampled: Mapping[str, Shapes]) -> dict[str, Shapes]:
    """Types are frozen, so evidence only tells spellings. New files may spell their own way, if they leave no doubt."""

    def settled(both: Shape, new: Shape) -> Shape:
        at_odds = isinstance(both, frozenset) and values.first(both) in ("text", *values.ONLY_TEXT)
        return new if at_odds else both

    merged = shapes.merge_families(remembered, sampled)
    return {
        family: {name: settled(shape, sampled.get(family, {}).get(name, shape)) for name, shape in found.items()}
        for family, found in merged.items()
    }
