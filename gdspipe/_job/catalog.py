"""The files of this run, what inspection found in them, and the schema that follows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

import pyarrow as pa

from gdspipe import _pipeline
from gdspipe._engines.reader import bad_file
from gdspipe._errors import GdspipeError
from gdspipe._job import survey
from gdspipe._job.binding import Binding, bind
from gdspipe._job.options import Options
from gdspipe._job.survey import Routes
from gdspipe._model import FOLDERS, Contents, Layout, Piece, Source, SourceFile
from gdspipe._runtime.session import Session
from gdspipe._sources.inspect import PACKED
from gdspipe._sources.listing import partition_of
from gdspipe._sources.schema import SourceSchema, disputed_columns, fix_schema, missing_columns
from gdspipe._text import shapes, values
from gdspipe._text.dialect import GUESSED_HEADER
from gdspipe._text.shapes import Shape, Shapes
from gdspipe._words import counted, listed


class Catalog:
    def __init__(
        self,
        session: Session,
        options: Options,
        files: dict[int, SourceFile],
        routes: dict[int, Routes],
        notice: Callable[[str], None],
    ) -> None:
        self._session, self._options, self._notice = session, options, notice
        self.files, self.routes = files, routes
        self.contents: dict[int, Contents] = {}
        self.evidence: dict[str, Shapes] = {}
        self.layouts: dict[Layout, str] = {}  # each with its first file
        self._guesses: dict[str, list[str]] = defaultdict(list)
        self._strays: dict[str, str] = {}
        self._bad_start: str | None = None

    def inspect(self, ids: Iterable[int]) -> None:
        self._inspect({id: self.files[id] for id in ids})
        if disputed := disputed_columns(self.layouts):  # an all-null column has whatever type its writer guessed
            parquet = (id for id, found in self.contents.items() if found.layout and found.layout.format == "parquet")
            self._inspect({id: self.files[id]._replace(disputed=disputed) for id in parquet})

    def _inspect(self, files: Mapping[int, SourceFile]) -> None:
        wanted = {id: (file, self.routes[id]) for id, file in files.items()}
        for chunk, found in survey.inspect(self._session, wanted, self._options.read):
            self.contents.update(zip(chunk, found.contents, strict=True))
            self.learn(found.shapes)
            self._strays |= found.strays
            self._bad_start = self._bad_start or found.bad_start
            for guess, paths in found.guesses.items():
                self._guesses[guess] += paths
        self.layouts, seen = {}, set()
        for file_id, file in self.files.items():
            layout = file_id in self.contents and self.contents[file_id].layout
            if layout and (key := id(layout)) not in seen:  # comparing schemas is slow
                seen.add(key)
                self.layouts.setdefault(layout, file.path)

    def learn(self, found: Mapping[str, Shapes]) -> None:
        self.evidence = shapes.merge_families(self.evidence, found)

    def source(self, piece: Piece) -> Source:
        file = self.files[piece.file]
        return Source(piece, file, self.contents[piece.file], partition_of(file.path, file.name))

    def bind(self, remembered: Mapping[str, Shapes], frozen: pa.Schema | None) -> tuple[Binding, SourceSchema]:
        self._refuse_mixtures()
        self._refuse_false_headers()
        folders: dict[str, dict[str | None, str]] = defaultdict(dict)
        for id, file in self.files.items():
            for key, text in partition_of(file.path, file.name) if id in self.contents else ():
                folders[key].setdefault(text, file.path)
        pipeline = self._options.pipeline
        expected = frozen if frozen is not None else pipeline and _pipeline.input_schema(pipeline)
        evidence = {family: found for family, found in remembered.items() if family != FOLDERS}
        evidence = (shapes.merge_families if frozen is None else _recall)(evidence, self.evidence)
        source = fix_schema(self.layouts, evidence, folders, self._options.read, expected, keep=frozen is not None)
        if not source.types or not (self.layouts or frozen is not None):
            faulty = next((id for id, contents in self.contents.items() if contents.fault), None)
            if faulty is not None:
                raise GdspipeError(bad_file(self.files[faulty].path, str(self.contents[faulty].fault)))
            paths = listed((file.path for file in self.files.values()), 3)
            hint = " A JSON record is an object, on a line of its own or in one array." * ("json" in self.evidence)
            cause = self._bad_start or f"There are no columns or rows in {paths}"
            raise GdspipeError(f"{cause}.\nCheck SOURCE and --format.{hint}")
        return bind(self._options, source, frozen), source

    def skips(self, binding: Binding, id: int) -> bool:
        if not (binding.reading.filter and binding.reading.folders):
            return False
        file, layout = self.files[id], self.contents[id].layout
        return binding.skips(partition_of(file.path, file.name), set(self._names(layout)) if layout else set())

    def require_readable(self, ids: Iterable[int]) -> None:
        faults = [(self.files[id].path, fault) for id in ids if (fault := self.contents[id].fault)]
        if faults and not self._options.quarantine:
            others = f"\nAlso unreadable: {listed((path for path, _ in faults[1:]), 3)}." if faults[1:] else ""
            raise GdspipeError(bad_file(*faults[0]) + others)

    def tell_guesses(self, binding: Binding, source: SourceSchema) -> None:
        for guess, paths in self._guesses.items():
            more = f" and {counted(len(set(paths)) - 1, 'other file')}" if len(set(paths)) > 1 else ""
            self._notice(f"{paths[0]}{more}: {guess}.")
        names = binding.reading.schema.names
        doubts: dict[str, list[str]] = defaultdict(list)
        for name in names:
            if name in source.notices:
                doubts[source.notices[name]].append(repr(name))
            elif name in self._strays and name not in source.declared:
                why = f"has {self._strays[name][:40]!r} among its numbers, so it is text (--null names a missing value)"
                doubts[why].append(repr(name))
        for doubt, columns in doubts.items():
            self._notice(f"{'Column' if len(columns) == 1 else 'Each of'} {listed(columns, 10)} {doubt}.")
        for doubt in binding.program.doubts if binding.program else ():
            self._notice(doubt)
        if lacking := missing_columns(self.layouts, source, names):
            self._notice(lacking)
        every = {file.path for file in self.files.values()}
        if twins := sorted(path for path in every if path.endswith(PACKED) and path.rpartition(".")[0] in every):
            self._notice(f"These lie beside unpacked files of the same name, and both are read: {listed(twins, 3)}.")
        if empty := [
            file.path for file in self.files.values() if not file.size and file.path.endswith((".parquet", ".orc"))
        ]:
            self._notice(f"These have no bytes, as if their writer died, and add no rows: {listed(empty, 3)}.")

    def _names(self, layout: Layout) -> Iterable[str]:
        if layout.schema is not None:
            return layout.schema.names
        return layout.dialect.names if layout.dialect else self.evidence.get(layout.family, ())

    def _refuse_mixtures(self) -> None:
        """Files that share no column, and are of different kinds, are not one dataset."""
        kinds: dict[str, tuple[set[str], str]] = {}
        for layout, path in self.layouts.items():
            kind = "JSON" if layout.format.startswith("json") else layout.format.upper()
            if layout.dialect:
                kind = "text with no header" if layout.dialect.header is None else "text with a header"
            kinds.setdefault(kind, (set(), path))[0].update(self._names(layout))
        for kind, (names, path) in kinds.items():
            others = [(other, found) for other, found in kinds.items() if other != kind and found[0]]
            if names and others and not any(names & found[0] for _, found in others):
                raise GdspipeError(
                    f"{path} ({kind}) and {others[0][1][1]} ({others[0][0]}) have no column in common.\n"
                    "If one is not data, leave it out with a glob. For text, give --header, --no-header or --names."
                )

    def _refuse_false_headers(self) -> None:
        """Files of nothing but words, whose first rows have no word in common, may well have no header."""
        guessed = set(self._guesses.get(GUESSED_HEADER, ()))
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
