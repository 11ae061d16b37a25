"""The files of this run, what inspection found in them, and the schema that follows."""

import functools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa

from gdspipe import _formats
from gdspipe._errors import GdspipeError, bad_file
from gdspipe._formats.hive import folders_of
from gdspipe._formats.inspection import Inspection
from gdspipe._formats.parquet import Parquet
from gdspipe._formats.reading import Findings
from gdspipe._formats.text import TextEvidence
from gdspipe._messages import counted, listed
from gdspipe._model import FOLDERS, JSON, Contents, Layout, ReadOptions, SourceFile, Table
from gdspipe._plan.schema import Frozen, SourceSchema, disputed_columns, fix_schema, missing_columns
from gdspipe._text import shapes, values
from gdspipe._text.dialect import GUESSED_HEADER
from gdspipe._text.shapes import MAX_FIELDS, SPARSE_KEYS, Shape, Shapes


@dataclass(frozen=True)
class Catalog:
    files: Mapping[int, SourceFile]
    options: ReadOptions
    contents: Mapping[int, Contents] = field(default_factory=dict)
    evidence: TextEvidence = field(default_factory=TextEvidence)
    sidecars: frozenset[int] = frozenset()  # JSON files that describe the data
    shard_size: int | None = None  # If the user has given one, inspection finds enough places to cut text for it.
    tables: Sequence[Table] = ()

    def with_inspections(self, inspections: Iterable[tuple[list[int], Inspection]]) -> "Catalog":
        contents, evidence = dict(self.contents), self.evidence
        for ids, (found, sampled) in inspections:
            contents.update(zip(ids, found, strict=True))
            evidence = evidence.merged(sampled)
        return replace(self, contents=contents, evidence=evidence)

    def with_findings(self, findings: Findings) -> "Catalog":
        """The files that the findings name must then be inspected again."""
        widened = functools.reduce(shapes.merge_families, findings.shapes, self.evidence.shapes)
        return replace(self, files={**self.files, **findings.files}, evidence=replace(self.evidence, shapes=widened))

    @functools.cached_property
    def stored_layouts(self) -> dict[Layout, str]:
        """Each layout, with the path of the first file that has it."""
        return self._layouts_of(self.files)

    @functools.cached_property
    def layouts(self) -> dict[Layout, str]:
        """Those that decide the schema. A table's own stands for its files'."""
        if not self.tables:
            return self.stored_layouts
        schemas = ((pa.schema([(field.name, field.dtype) for field in each.fields]), each.root) for each in self.tables)
        plain = self._layouts_of({id: file for id, file in self.files.items() if not file.in_table})
        return {Layout(Parquet.name, schema=schema): root for schema, root in schemas} | plain

    def _layouts_of(self, files: Mapping[int, SourceFile]) -> dict[Layout, str]:
        layouts, seen = dict[Layout, str](), set()
        for file_id, file in files.items():
            layout = file_id in self.contents and self.contents[file_id].layout
            if layout and (key := id(layout)) not in seen:  # Comparing schemas is slow, and most are one object.
                seen.add(key)
                layouts.setdefault(layout, file.path)
        return layouts

    def find_sidecars(self, known: Collection[str]) -> frozenset[int]:
        """Files of one JSON object whose keys are mostly not columns, either here or among those `known` already."""
        if not (lone := self.evidence.lone_objects):
            return frozenset()
        columns = set(known).union(*(layout.names or () for layout in self.layouts), *self.evidence.json_keys)
        found = ((id, lone.get(self.files[id].path)) for id in self.contents)
        return frozenset(id for id, keys in found if keys and 2 * len(keys & columns) < min(len(keys), len(columns)))

    def disputed_files(self) -> dict[int, SourceFile]:
        """Files to inspect again, since their types disagree. An all-null column has any type that its writer chose."""
        disputed = disputed_columns(self.layouts)
        typed = (id for id, found in self.contents.items() if _formats.columnar(found.layout)) if disputed else ()
        return {id: self.files[id]._replace(disputed=disputed) for id in typed if not self.files[id].in_table}

    def schema(self, remembered: Mapping[str, Shapes], frozen: Frozen | None) -> SourceSchema:
        """`remembered` is the evidence of earlier runs."""
        self._refuse_mixtures()
        self._refuse_false_headers()
        folders: dict[str, dict[str | None, str]] = defaultdict(dict)
        for id, file in self.files.items():
            for key, text in folders_of(file) if id in self.contents else ():
                folders[key].setdefault(text, file.path)
        evidence = {family: found for family, found in remembered.items() if family != FOLDERS}
        sampled, keep = self.evidence.shapes, bool(frozen and frozen.keep)
        if frozen and not keep:  # A fit's evidence must not add columns that these files lack.
            evidence = {
                family: {name: shape for name, shape in evidence.get(family, {}).items() if name in found}
                for family, found in sampled.items()
            }
        evidence = (_with_remembered if frozen else shapes.merge_families)(evidence, sampled)
        json_keys = {*self.evidence.json_keys, *self.evidence.lone_objects.values()}
        source = fix_schema(self.layouts, evidence, folders, json_keys, self.options, frozen)
        for table in self.tables:
            for name, kind in table.unreadable:
                source.errors[name] = (
                    f"{table.root}: column {name!r} is {kind}, which gdspipe cannot read.\n--columns leaves it out."
                )
        if not source.types or not (self.layouts or keep):
            faulty = next((id for id, contents in self.contents.items() if contents.fault), None)
            if faulty is not None:
                raise GdspipeError(bad_file(self.files[faulty].path, str(self.contents[faulty].fault)))
            paths = listed((file.path for file in self.files.values()), 3)
            hint = " A JSON record is an object, on a line of its own or in one array." * (JSON in sampled)
            cause = self.evidence.bad_start or f"There are no columns or rows in {paths}"
            raise GdspipeError(f"{cause}.\nCheck SOURCE and --format.{hint}")
        return source

    def require_readable(self, ids: Iterable[int]) -> None:
        faults = [(self.files[id].path, fault) for id in ids if (fault := self.contents[id].fault)]
        if faults:
            others = f"\nAlso unreadable: {listed((path for path, _ in faults[1:]), 3)}." if faults[1:] else ""
            raise GdspipeError(bad_file(*faults[0]) + others)

    def require_dense(self, names: Collection[str]) -> None:
        if self.evidence.sparse and len(names) > MAX_FIELDS:
            raise GdspipeError(f"{self.evidence.sparse}: {SPARSE_KEYS}.")

    def notices(self, source: SourceSchema, names: list[str]) -> Iterator[str]:
        """The guesses that could matter to a job that reads these columns."""
        for guess, paths in self.evidence.guesses.items():
            more = f" and {counted(len(set(paths)) - 1, 'other file')}" if len(set(paths)) > 1 else ""
            yield f"{paths[0]}{more}: {guess}."
        by_notice: dict[str, list[str]] = defaultdict(list)
        strays = self.evidence.strays
        for name in names:
            if name in source.notices:
                by_notice[source.notices[name]].append(repr(name))
            elif name in strays and name not in source.declared:
                why = f"has {strays[name][:40]!r} among its numbers, so it is text (--null names a missing value)"
                by_notice[why].append(repr(name))
        for notice, columns in by_notice.items():
            yield f"{'Column' if len(columns) == 1 else 'Each of'} {listed(columns, 10)} {notice}."
        if lacking := missing_columns(self.layouts, self.evidence.json_keys, source, names):
            yield lacking
        if sidecars := sorted(self.files[id].path for id in self.sidecars):
            yield f"Not read as data, as each is one JSON object with keys unlike the rows': {listed(sidecars, 3)}."
        typed = tuple(_formats.COLUMNAR_SUFFIXES)
        if empty := [file.path for file in self.files.values() if not file.size and file.path.endswith(typed)]:
            yield f"These have no bytes, as if their writer died, and add no rows: {listed(empty, 3)}."

    def names(self, layout: Layout) -> Iterable[str]:
        return layout.names or self.evidence.shapes.get(layout.family, ())

    def _refuse_mixtures(self) -> None:
        """Files that share no column, and are of different kinds, are not one dataset."""
        kinds: dict[str, tuple[set[str], str]] = {}
        for layout, path in self.layouts.items():
            kinds.setdefault(_formats.title(layout), (set(), path))[0].update(self.names(layout))
        for kind, (names, path) in kinds.items():
            others = [(other, found) for other, found in kinds.items() if other != kind and found[0]]
            if names and others and not any(names & found[0] for _, found in others):
                raise GdspipeError(
                    f"{path} ({kind}) and {others[0][1][1]} ({others[0][0]}) have no column in common.\n"
                    "If one is not data, leave it out with a glob. For text, give --header, --no-header or --names."
                )

    def _refuse_false_headers(self) -> None:
        """Files of nothing but words, whose first rows have no word in common, may well have no header."""
        guessed = set(self.evidence.guesses.get(GUESSED_HEADER, ()))
        rows = {path: layout.dialect.names for layout, path in self.layouts.items() if layout.dialect}
        if len(rows) > 1 and rows.keys() <= guessed and not set.intersection(*map(set, rows.values())):
            raise GdspipeError(
                f"{listed(rows, 3)}: their first rows have no name in common, so they may be data.\n"
                "Say --no-header if they are, or --header if they name the columns."
            )


def _with_remembered(remembered: Mapping[str, Shapes], sampled: Mapping[str, Shapes]) -> dict[str, Shapes]:
    """With frozen types, evidence only chooses spellings. New files may have their own, if it is not ambiguous."""

    def settled(both: Shape, new: Shape) -> Shape:
        disagree = isinstance(both, frozenset) and values.first(both) in ("text", *values.ONLY_TEXT)
        return new if disagree else both

    merged = shapes.merge_families(remembered, sampled)
    return {
        family: {name: settled(shape, sampled.get(family, {}).get(name, shape)) for name, shape in found.items()}
        for family, found in merged.items()
    }
